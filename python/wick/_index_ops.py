"""The engine's indexing operators that PyTorch lacks, or spells otherwise, in eager PyTorch."""

import sys
from typing import Any

from ._values import is_torch


def _subscript(x: Any, indices: list[Any]) -> list[Any]:
    """ATen's list, which has None for each axis that a '...' skips."""
    masks = sys.modules["torch"].bool, sys.modules["torch"].uint8
    named = (
        y.ndim if is_torch(y) and y.dtype in masks else not isinstance(y, str) for y in indices
    )
    skipped = [None] * (x.ndim - sum(named))
    return [y for item in indices for y in (skipped if isinstance(item, str) else [item])]


def index(x: Any, indices: list[Any]) -> Any:
    return sys.modules["torch"].ops.aten.index(x, _subscript(x, indices))


def index_put(x: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Any:
    values = values if is_torch(values) else x.new_full((), values)
    return sys.modules["torch"].ops.aten.index_put(x, _subscript(x, indices), values, accumulate)


def segments(keys: Any, count: int, dtype: Any = None) -> Any:
    torch = sys.modules["torch"]
    keys = keys.flatten().long()
    ordered, order = keys.where((keys >= 0) & (keys < count), count).sort(stable=True)
    starts = torch.searchsorted(ordered, torch.arange(count + 1, device=keys.device))
    return torch.cat([order, starts]).to(dtype=dtype)


def with_segments(index: Any, _: Any) -> Any:
    return index.view_as(index)
