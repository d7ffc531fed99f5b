"""The dtypes that PyTorch refuses, though the engine's operators take them.

They are checks in the graph, which are settled when it is planned, and so cost a call nothing.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

from .. import _core
from .._errors import TraceFailed
from .._tables import dtypes_of
from .graph import Trace
from .numbers import Number
from .recording import bind
from .symbols import Tensor

_HALVES = dtypes_of(float, size=2)
_FLOATS = [name for name in dtypes_of(float) if name not in dtypes_of(float, size=1)]


def _dtype(x: Tensor) -> Number:
    return Number(x.trace, "dtype", x)


def _same(x: Tensor, other: Tensor) -> Number:
    return Number(x.trace, "eq", _dtype(x), _dtype(other))


def _either(*conditions: Number) -> Number:
    return functools.reduce(lambda a, b: Number(a.trace, "bitwise_or", a, b), conditions)


def _is_among(x: Tensor, *names: str) -> Number:
    return _either(*(Number(x.trace, "eq", _dtype(x), _core.DTYPES[name]) for name in names))


def _lerp(input: Tensor, end: Any, weight: Any) -> list[Number]:
    conditions = []
    if isinstance(end, Tensor):
        conditions.append(_same(input, end))
    if isinstance(weight, Tensor):
        is_scalar = Number(input.trace, "eq", Number(input.trace, "dim", weight), 0)
        conditions.append(_either(is_scalar, _same(input, weight)))
    return conditions


def _normalised(input: Tensor, **others: Any) -> list[Number]:
    """The parameters have one dtype: the input's, or float32 beside a half."""
    first, *rest = [x for x in others.values() if isinstance(x, Tensor)] or [input]
    halves, floats = _is_among(input, *_HALVES), _is_among(first, "float32")
    is_mixed = Number(input.trace, "bitwise_and", halves, floats)
    return [_either(_same(input, first), is_mixed), *(_same(first, x) for x in rest)]


def _like_output(grad_output: Tensor, output: Tensor, **_: Any) -> list[Number]:
    return [_same(grad_output, output)]


_CONDITIONS: dict[str, Callable[..., list[Number]]] = {
    "lerp": _lerp,
    "heaviside": lambda input, values: [_same(input, values)],
    **dict.fromkeys(("_softmax_backward_data", "_log_softmax_backward_data"), _like_output),
    "layer_norm": _normalised,
    "batch_norm": _normalised,
}


def conditions_of(trace: Trace, op: str, args: Any, kwargs: dict[str, Any]) -> list[Number]:
    if op == "arange" and re.search("bool|complex", str(kwargs.get("dtype"))):
        raise TraceFailed(f"arange makes no {kwargs['dtype']}")
    if op == "round" and "decimals" in kwargs and args and not args[0].is_array:
        return [_is_among(args[0], *_FLOATS)]  # The engine cannot tell a 0 from the default.
    if op not in _CONDITIONS or not trace.is_user_code:
        return []
    bound = bind(op, args, kwargs)
    tensors = [x for x in bound.values() if isinstance(x, Tensor)]
    first = next(iter(bound.values()))
    is_torch_tensor = isinstance(first, Tensor) and not any(x.is_array for x in tensors)
    return _CONDITIONS[op](**bound) if is_torch_tensor else []
