"""The moves of float8s that the engine has, but for which eager may have no kernel.

That depends on the device, on PyTorch's version and even on the strides, so eager is asked.
"""

from typing import Any

import torch

from .. import _core
from .._aten.calls import aten
from .._aten.miniatures import error_of
from .._errors import TraceFailed
from .._tables import dtypes_of
from .._values import dtype_name, is_torch, map_tree
from .graph import Detail, Trace
from .numbers import Number
from .placeholders import Placeholder
from .symbols import Tensor, tensors_in

_FLOAT8S = dtypes_of(float, size=1)
_Call = tuple[Any, tuple[Any, ...]]  # One of ATen's operators, and its arguments.


def _flip(input: Any, dims: Any) -> _Call:
    return aten.flip.default, (input, dims if isinstance(dims, list | tuple) else [dims])


def _gather(input: Any, dim: Any, index: Any, **_: Any) -> _Call:
    return aten.gather.default, (input, dim, index)


def _take_along_dim(input: Any, indices: Any, dim: Any) -> _Call:
    return aten.take_along_dim.default, (input, indices, dim)


def _scatter(input: Any, dim: Any, index: Any, src: Any, **_: Any) -> _Call:
    return aten.scatter.src if is_torch(src) else aten.scatter.value, (input, dim, index, src)


def _index_put(input: Any, indices: Any, values: Any, **_: Any) -> _Call:
    if not is_torch(values):
        values = torch.empty((), dtype=input.dtype, device="cpu")
    return aten.index_put.default, (input, indices, values)


_CALLS: dict[str, Any] = {
    "flip": _flip,
    "gather": _gather,
    "take_along_dim": _take_along_dim,
    "scatter": _scatter,
    "index_put": _index_put,
}


def _may_have_float8s(trace: Trace) -> bool:
    """This spares most traces a question to the engine, which would pin the numbers in sizes."""
    trace.detail = max(trace.detail, Detail.KINDS)
    codes = [_core.DTYPES[name] for name in _FLOAT8S]
    if any(kind == "constant" and detail in codes for kind, detail, _ in trace.nodes):
        return True
    return any(dtype_name(trace.example(x).dtype) in _FLOAT8S for x in trace.tensors)


def _example(value: Any) -> Any:
    if isinstance(value, Tensor):
        return Placeholder.of(value, None).example
    return value.example if isinstance(value, Number) else value


def _guard_sizes_and_strides(trace: Trace) -> None:
    trace.detail = Detail.SIZES
    for register in trace.inputs:
        if is_torch(trace.example(register)):
            trace.decide(trace.guards.apply(torch.Tensor.stride, register))


def check_eager_has_kernel(trace: Trace, op: str, operands: dict[str, Any]) -> None:
    """If it has none, the function runs eagerly, and so raises eager's own error."""
    x = operands.get("input")
    if op not in _CALLS or not isinstance(x, Tensor) or x.is_array or trace.is_remote():
        return
    if not _may_have_float8s(trace) or dtype_name(x.dtype) not in _FLOAT8S:
        return
    masks = (torch.bool, torch.uint8)
    if op == "index_put" and not any(y.dtype in masks for y in tensors_in(operands["indices"])):
        return
    # A CPU flips whole rows of any dtype, and fills by a mask only if the value is one element.
    if trace.device().type == "cpu":
        _guard_sizes_and_strides(trace)
    function, arguments = _CALLS[op](**map_tree(_example, operands))
    error = error_of(function, arguments, {})
    # Any other error may come only of the miniatures' sizes.
    if "not implemented for" in error:
        raise TraceFailed(error, (NotImplementedError,))
