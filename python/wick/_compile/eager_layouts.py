"""Gives traced results the dtypes and layouts that eager's kernels would.

This is done while AOTAutograd traces, since all that follows a result is traced from its layout.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch._ops import OpOverload

from .._aten.corrections import Correction, corrections_of
from .._aten.miniatures import Outcome, run_on_miniatures
from .nodes import Layout, aten, has_known_layout, laid_out, tensors_in

_thread = threading.local()


def _applied(correction: Correction, traced: Any) -> Any:
    if correction.dtype:
        traced = aten._to_copy.default(traced, dtype=correction.dtype)
    return laid_out(traced, correction.order) if correction.order else traced


def _corrected(traced: Any, wanted: Outcome) -> Any:
    corrections = corrections_of(traced, wanted)
    if not isinstance(traced, list | tuple):
        return _applied(corrections[0], traced)
    return tuple(_applied(x, y) for x, y in zip(corrections, traced, strict=True))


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
        if all(x == Correction() for x in corrections_of(traced, on_cpu)):
            return traced
        return _corrected(traced, run_on_miniatures(op, args, kwargs))

    return trace
