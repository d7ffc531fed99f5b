"""How traced results differ from those of eager's kernel, in dtype and in layout."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .calls import Layout, as_sequence, has_known_layout
from .miniatures import Miniature, Outcome


class Correction(NamedTuple):
    """The dtype to cast to, and the order to put the axes in. Each is None if it is right."""

    dtype: torch.dtype | None = None
    order: list[int] | None = None


def _correction(traced: Any, wanted: Miniature | None, casts: bool) -> Correction:
    if wanted is None or not isinstance(traced, Tensor) or not has_known_layout(traced):
        return Correction()
    layout, order = Layout.of(traced), wanted.layout.order
    # An axis that is short only in the miniature could be anywhere in its order.
    sizes = itertools.zip_longest(layout.sizes, wanted.layout.sizes)
    if any(real is None or small is None or small < min(real, 2) for real, small in sizes):
        return Correction()
    return Correction(
        wanted.dtype if casts and traced.dtype != wanted.dtype else None,
        order if wanted.layout.is_dense and not layout.is_dense_in(order) else None,
    )


def corrections_of(traced: Any, wanted: Outcome) -> list[Correction]:
    """Only the first result is cast. A norm's backward pass takes its statistics as they are."""
    results = as_sequence(traced)
    pairs = enumerate(itertools.zip_longest(results, wanted.results[: len(results)]))
    found = [_correction(x, y, casts=i == 0) for i, (x, y) in pairs]
    return found if wanted.tells_order else [x._replace(order=None) for x in found]
