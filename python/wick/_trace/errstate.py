"""NumPy's handling of floating-point errors, as np.errstate and the warning filters set it.

Where an error would raise, the graph checks its results, and a call that fails runs in NumPy.
"""

import functools
import operator
import warnings
from typing import Any

import numpy as np

from .recording import require
from .symbols import Tensor, apply

_NEVER_UNDERFLOW = {
    "add", "sub", "neg", "positive", "abs", "maximum", "minimum", "fmax", "fmin", "sign", "floor",
    "ceil", "trunc", "round", "floor_divide", "remainder", "fmod", "log", "log2", "log10", "acos",
    "acosh", "copysign", "conj",
}  # fmt: skip


def _warnings_raise() -> bool:
    for action, message, category, module, line in warnings.filters:
        is_general = not (message or module or line)
        if issubclass(RuntimeWarning, category) and (is_general or action == "error"):
            return action == "error"
    return False


def _is_fatal(*errors: str) -> bool:
    modes = {mode for error, mode in np.geterr().items() if error in errors}
    return bool(modes - {"ignore", "warn"}) or ("warn" in modes and _warnings_raise())


def _of_any(test: str, operands: list[Tensor]) -> Tensor:
    found = (x.apply("eq", 0) if test == "zero" else x.apply(test) for x in operands)
    return functools.reduce(operator.or_, found)


def _forbid(fault: Tensor, unless: Tensor) -> None:
    require(fault.apply("logical_not").apply("logical_or", unless))


def watch(op: str, result: Tensor, operands: list[Any]) -> None:
    """Of an elementwise result. A NaN or an infinity that was there before is no error."""
    if not _is_fatal("divide", "over", "under", "invalid") or result.dtype.kind not in "fc":
        return
    tensors = [
        x if isinstance(x, Tensor) else apply(result.trace, "to", x, result.dtype) for x in operands
    ]
    given = [x for x in operands if isinstance(x, Tensor)]
    for tensor in tensors:
        tensor.is_array = True
    if _is_fatal("invalid"):
        _forbid(result.apply("isnan"), unless=_of_any("isnan", tensors))
    if _is_fatal("divide", "over"):
        _forbid(result.apply("isinf"), unless=_of_any("isinf", given))
    if _is_fatal("under") and op not in _NEVER_UNDERFLOW:
        is_tiny = result.apply("abs").apply("lt", float(np.finfo(result.dtype).tiny))
        is_exact = _of_any("zero", tensors).apply("logical_or", _of_any("isinf", given))
        _forbid(is_tiny, unless=is_exact)


def watch_reduction(result: Tensor) -> None:
    if _is_fatal("divide", "over", "invalid") and result.dtype.kind in "fc":
        require(result.apply("isfinite"))


def watch_cast(source: Tensor, result: Tensor) -> None:
    if result.dtype.kind not in "iu":
        watch("to", result, [source])
    elif source.dtype.kind in "fc" and _is_fatal("invalid"):
        require(source.apply("abs").apply("lt", float(np.iinfo(result.dtype).max)))


def note_division(name: str, is_zero: Tensor) -> None:
    """Integers that are divided by zero give 0, and a warning."""
    if _is_fatal("divide"):
        require(is_zero.apply("logical_not"))
    elif np.geterr()["divide"] == "warn" and not is_zero.trace.is_remote():
        message = f"divide by zero encountered in {name}"
        is_zero.trace.warnings.append((is_zero.apply("any").node, message))
