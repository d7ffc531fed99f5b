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

from .nodes import Layout, aten, has_hints, laid_out, tensors_in
from .rehearsal import Miniature, Outcome, rehearse

_thread = threading.local()


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and has_hints(tensor)


class _Correction(NamedTuple):
    dtype: torch.dtype | None = None
    order: list[int] | None = None

    def applied_to(self, traced: Any) -> Any:
        if self.dtype:
            traced = aten._to_copy.default(traced, dtype=self.dtype)
        return laid_out(traced, self.order) if self.order else traced


def _correction(traced: Any, eagers: Miniature | None, casts: bool) -> _Correction:
    if eagers is None or not isinstance(traced, Tensor) or not _is_plain(traced):
        return _Correction()
    layout, order = Layout.of(traced), eagers.layout.order
    # An axis that is short only in the miniature could be anywhere in its order.
    sizes = itertools.zip_longest(layout.sizes, eagers.layout.sizes)
    if any(real is None or small is None or small < min(real, 2) for real, small in sizes):
        return _Correction()
    return _Correction(
        eagers.dtype if casts and traced.dtype != eagers.dtype else None,
        order if eagers.layout.is_dense_in(order) and not layout.is_dense_in(order) else None,
    )


def _corrections(traced: Any, eagers: Outcome) -> list[_Correction]:
    """Only the first result is cast. A norm's backward pass takes its statistics as they are."""
    results = traced if isinstance(traced, list | tuple) else [traced]
    pairs = enumerate(itertools.zip_longest(results, eagers.results[: len(results)]))
    return [_correction(x, y, casts=i == 0) for i, (x, y) in pairs]


def _conformed(traced: Any, eagers: Outcome) -> Any:
    corrections = _corrections(traced, eagers)
    if not isinstance(traced, list | tuple):
        return corrections[0].applied_to(traced)
    return tuple(x.applied_to(y) for x, y in zip(corrections, traced, strict=True))


def taken_apart(op: OpOverload, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """A call that eager refuses is left whole, for ATen to refuse."""

    def trace(*args: Any, **kwargs: Any) -> Any:
        eagers = rehearse(op, args, kwargs)
        traced = NotImplemented if eagers.error else decomposition(*args, **kwargs)
        return traced if traced is NotImplemented else _conformed(traced, eagers)

    return trace


def _leave_no_choice(operands: Sequence[Tensor]) -> bool:
    """Whether they are contiguous, and of one dtype."""
    are_contiguous = all(Layout.of(x).is_dense_in(range(x.ndim)) for x in operands)
    return are_contiguous and len({x.dtype for x in operands}) <= 1


def kept_whole(op: OpOverload) -> Callable[..., Any]:
    def trace(*args: Any, **kwargs: Any) -> Any:
        # The call below comes here again.
        if vars(_thread).pop("tracing", None) is op:
            return NotImplemented
        operands = [x for value in (*args, *kwargs.values()) for x in tensors_in(value)]
        if not all(map(_is_plain, operands)) or _leave_no_choice(operands):
            return NotImplemented
        _thread.tracing = op
        try:
            traced = op(*args, **kwargs)
        finally:
            _thread.tracing = None
        if not any(map(any, _corrections(traced, rehearse(op, args, kwargs, on_cpu=True)))):
            return traced
        return _conformed(traced, rehearse(op, args, kwargs))

    return trace
