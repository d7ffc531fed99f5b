"""Gives traced results the dtypes and layouts that eager's kernels would.

This is done while AOTAutograd traces, since all that follows a result is traced from its layout.
"""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from .miniatures import Miniature, Outcome, run_on_miniatures
from .nodes import Layout, as_sequence, aten, has_known_layout, laid_out, tensors_in

_thread = threading.local()


class _Correction(NamedTuple):
    dtype: torch.dtype | None = None
    order: list[int] | None = None

    def applied_to(self, traced: Any) -> Any:
        if self.dtype:
            traced = aten._to_copy.default(traced, dtype=self.dtype)
        return laid_out(traced, self.order) if self.order else traced


def _correction(traced: Any, wanted: Miniature | None, casts: bool) -> _Correction:
    if wanted is None or not isinstance(traced, Tensor) or not has_known_layout(traced):
        return _Correction()
    layout, order = Layout.of(traced), wanted.layout.order
    # An axis that is short only in the miniature could be anywhere in its order.
    sizes = itertools.zip_longest(layout.sizes, wanted.layout.sizes)
    if any(real is None or small is None or small < min(real, 2) for real, small in sizes):
        return _Correction()
    return _Correction(
        wanted.dtype if casts and traced.dtype != wanted.dtype else None,
        order if wanted.layout.is_dense and not layout.is_dense_in(order) else None,
    )


def _corrections(traced: Any, wanted: Outcome) -> list[_Correction]:
    """Only the first result is cast. A norm's backward pass takes its statistics as they are."""
    results = as_sequence(traced)
    pairs = enumerate(itertools.zip_longest(results, wanted.results[: len(results)]))
    found = [_correction(x, y, casts=i == 0) for i, (x, y) in pairs]
    return found if wanted.tells_order else [x._replace(order=None) for x in found]


def _corrected(traced: Any, wanted: Outcome) -> Any:
    corrections = _corrections(traced, wanted)
    if not isinstance(traced, list | tuple):
        return corrections[0].applied_to(traced)
    return tuple(x.applied_to(y) for x, y in zip(corrections, traced, strict=True))


def decomposed(op: OpOverload, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Corrects a decomposition's results. A call that eager refuses is left whole, for ATen."""

    def trace(*args: Any, **kwargs: Any) -> Any:
        wanted = run_on_miniatures(op, args, kwargs)
        traced = NotImplemented if wanted.error else decomposition(*args, **kwargs)
        return traced if traced is NotImplemented else _corrected(traced, wanted)

    return trace


def _leave_no_choice(operands: Sequence[Tensor]) -> bool:
    """Whether they are contiguous and of one dtype, so that eager's results must be so too."""
    are_contiguous = all(Layout.of(x).is_dense_in(range(x.ndim)) for x in operands)
    return are_contiguous and len({x.dtype for x in operands}) <= 1


def kept_whole(op: OpOverload) -> Callable[..., Any]:
    """A decomposition in name only: it gives the operator itself, then corrects its results."""

    def trace(*args: Any, **kwargs: Any) -> Any:
        # The call of `op` below comes here again. NotImplemented lets PyTorch trace it as it is.
        if vars(_thread).pop("tracing", None) is op:
            return NotImplemented
        operands = [x for value in (*args, *kwargs.values()) for x in tensors_in(value)]
        if not all(map(has_known_layout, operands)) or _leave_no_choice(operands):
            return NotImplemented
        _thread.tracing = op
        try:
            traced = op(*args, **kwargs)
        finally:
            _thread.tracing = None
        on_cpu = run_on_miniatures(op, args, kwargs, on_cpu=True)
        if all(x == _Correction() for x in _corrections(traced, on_cpu)):
            return traced
        return _corrected(traced, run_on_miniatures(op, args, kwargs))

    return trace
