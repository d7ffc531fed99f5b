"""PyTorch's functions and methods, as operators. Most are the row of ops.def of the same name."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._errors import CannotFuse
from .._values import dtype_name, is_tensor, is_torch
from .graph import Detail, Trace
from .symbols import (
    Number,
    StandIn,
    Tensor,
    apply,
    bind,
    constant_tensor,
    is_number,
    record,
    symbols_in,
)

# Rows that PyTorch lacks, or that would not draw from its generator.
_NOT_PYTORCHS = {"rand", "randn", "rand_like", "randn_like", "copy", "dtype", "slice"}
_KEYWORDS = {
    "axis": "dim",
    "keepdims": "keepdim",
    "self": "input",
    "split_size": "split_size_or_sections",
}
_NEUTRAL = {"requires_grad": False, "pin_memory": False, "generator": None}
_CASTS = {
    "float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16",
    "bool": "bool", "byte": "uint8", "char": "int8", "short": "int16", "int": "int32",
    "long": "int64", "cfloat": "complex64", "cdouble": "complex128",
}  # fmt: skip
_FACTORIES = {"zeros", "ones", "full", "arange", "scalar_tensor"}

Handler = Callable[..., Any]
_SPECIAL: dict[str, Handler] = {}


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _SPECIAL.update(dict.fromkeys(names, handler))
        return handler

    return register


def call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", repr(function)).removeprefix("special_")
    if name == "batch_norm" and not inspect.isfunction(function):
        raise CannotFuse("torch.batch_norm is fused only as torch.nn.functional.batch_norm")
    if name.startswith("__") and hasattr(Tensor, name) and args and is_tensor(args[0]):
        return getattr(constant_tensor(trace, args[0]), name)(*args[1:], **kwargs)
    if name == "where" and function is sys.modules["torch"].Tensor.where:
        return attribute(
            args[0] if isinstance(args[0], Tensor) else constant_tensor(trace, args[0]), name
        )(*args[1:], **kwargs)
    # Functions written in Python have parameters of their own, such as `inplace`, among ours.
    if (
        inspect.isfunction(function)
        and not inspect.getfullargspec(inspect.unwrap(function)).varargs
    ):
        first, *others = inspect.signature(function).bind(*args, **kwargs).arguments.items()
        args, kwargs = (first[1],), dict(others)
    return call_by_name(
        trace, name.removeprefix("_") if name == "_threshold" else name, args, kwargs
    )


def _check_device(trace: Trace, device: Any) -> None:
    wanted, own = sys.modules["torch"].device(device), trace.device()
    if wanted.type != own.type or wanted.index not in (None, own.index):
        raise CannotFuse(f"it moves a tensor from {own} to {wanted}")


def _tidy(trace: Trace, name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Drops the keywords that change nothing here."""
    tidied = {}
    for key, value in kwargs.items():
        spelling = str(value) if key in ("layout", "memory_format") else None
        if key == "device" and value is not None:
            _check_device(trace, value)
        elif not (
            key in ("device", "_stacklevel", "non_blocking")
            or (key in _NEUTRAL and value is _NEUTRAL[key])
            or spelling == "torch.strided"
            or (spelling == "torch.preserve_format" and name.endswith("_like"))
        ):
            tidied[_KEYWORDS.get(key, key)] = value
    return tidied


def call_by_name(trace: Trace, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args = tuple(x.wick_contents() if isinstance(x, StandIn) else x for x in args)
    kwargs = _tidy(trace, name, kwargs)
    if not args and "input" in kwargs:
        args = (kwargs.pop("input"),)
    out, in_place = kwargs.pop("out", None), kwargs.pop("inplace", False)
    if out is not None:
        return apply(trace, "copy_", out, call_by_name(trace, name, args, kwargs))
    if name in _SPECIAL:
        return _SPECIAL[name](trace, name, *args, **kwargs)
    plain = name if name.endswith("__") else name.removesuffix("_")
    if plain not in _core.OPERATORS or name in _NOT_PYTORCHS:
        raise CannotFuse(f"{name} is not an operator that wick fuses")
    op = _core.OPERATORS[plain][0]
    if op in _FACTORIES and "dtype" not in kwargs:
        require_usual_default_dtype()
    return apply(
        trace, op + "_" * (in_place or plain != name), *_as_autocast(trace, op, args), **kwargs
    )


def require_usual_default_dtype() -> None:
    torch = sys.modules["torch"]
    if torch.get_default_dtype() != torch.float32:
        raise CannotFuse("it makes floats of PyTorch's default dtype, which is not float32")


def _as_autocast(trace: Trace, op: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Of the operators that wick has, autocast either runs one in float32 or only promotes."""
    torch = sys.modules.get("torch")
    if not torch or not torch._C._is_any_autocast_enabled() or op in _PROMOTED_BY_AUTOCAST:
        return args
    if not args or not isinstance(args[0], Tensor) or args[0].is_array:
        return args
    device = trace.device().type
    if not torch.is_autocast_enabled(device) or not _has_autocast(op, device):
        return args
    halves = (torch.float16, torch.bfloat16)
    return tuple(x.float() if isinstance(x, Tensor) and x.dtype in halves else x for x in args)


_PROMOTED_BY_AUTOCAST = {"addcmul", "addcdiv", "atan2", "cat", "stack"}


@functools.cache
def _has_autocast(op: str, device: str) -> bool:
    torch = sys.modules["torch"]
    packet = getattr(torch.ops.aten, "linalg_vector_norm" if op == "vector_norm" else op, None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    has_kernel, key = torch._C._dispatch_has_kernel_for_dispatch_key, f"Autocast{device.upper()}"
    return any(
        torch._C._dispatch_has_kernel(x.name()) and has_kernel(x.name(), key) for x in overloads
    )


# ---- Attributes ----


def _data(x: Tensor) -> Tensor:
    detached = x.apply("detach")
    detached.label = f"{x.label}.data"
    return detached


def _grad(x: Tensor) -> Tensor | None:
    if x.source is None:
        raise CannotFuse("it reads the gradient of a tensor that it made")
    trace, register = x.trace, x.trace.guards.apply(getattr, x.source, "grad")
    if not trace.decide(trace.guards.apply(is_torch, register)):
        return None
    if register.per_position and not all(map(is_torch, trace.guards.value(register))):
        raise CannotFuse("only some of its tensors have gradients")
    return Tensor.of_input(trace, register, f"{x.label}.grad")


_ATTRIBUTES: dict[str, Callable[[Tensor], Any]] = {
    "T": lambda x: x.apply("permute", list(range(x.ndim))[::-1]),
    "mT": lambda x: x.apply("transpose", -2, -1),
    "real": lambda x: x.apply("real"),
    "imag": lambda x: x.apply("imag"),
    "device": lambda x: x.trace.device(),
    "is_cuda": lambda x: x.trace.device().type == "cuda",
    "is_cpu": lambda x: x.trace.device().type == "cpu",
    "is_sparse": lambda x: False,
    "itemsize": lambda x: x.dtype.itemsize,
    "data": _data,
    "grad": _grad,
}


def attribute(x: Tensor, name: str) -> Any:
    if x.is_array:
        from . import arrays

        if name in arrays.METHODS:
            return arrays.attribute(x, name)
    if name in _ATTRIBUTES:
        return _ATTRIBUTES[name](x)
    if name in ("item", "tolist", "numpy"):
        return x.needs_values
    if name == "where":
        return lambda condition, other: apply(x.trace, "where", condition, x, other)
    method = None if x.is_array else getattr(sys.modules["torch"].Tensor, name)
    if inspect.isfunction(method):
        return lambda *args, **kwargs: call(x.trace, method, (x, *args), kwargs)
    if method is not None and not callable(method):
        raise CannotFuse(f"it reads a tensor's .{name}")
    return lambda *args, **kwargs: call_by_name(x.trace, name, (x, *args), kwargs)


# ---- What is not one row ----


@_handles(*_CASTS)
def _cast(trace: Trace, name: str, x: Tensor, **kwargs: Any) -> Tensor:
    return x.apply("to", trace_dtype(_CASTS[name]), **kwargs)


def trace_dtype(name: str) -> Any:
    torch = sys.modules.get("torch")
    return getattr(torch, name) if torch else sys.modules["numpy"].dtype(name)


@_handles("to", "type", "cpu", "cuda")
def _to(trace: Trace, name: str, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if name in ("cpu", "cuda"):
        args = args or (name,)
    if name == "type" and not (args and dtype_name(args[0])):
        raise CannotFuse("type is fused only with a dtype")
    flags = [value for value in args if isinstance(value, bool)]
    for value in args[: len(args) - len(flags)]:
        if isinstance(value, (Tensor, sys.modules["torch"].dtype)):
            kwargs["dtype"] = value
        else:
            _check_device(trace, value)
    return x.apply("to", **{"copy": any(flags[1:]), **kwargs})


@_handles("size")
def _size(trace: Trace, _: str, x: Tensor, dim: Any = None) -> Any:
    return x.shape if dim is None else Number(trace, "size", x, int(dim))


@_handles("numel", "nelement")
def _numel(trace: Trace, _: str, x: Tensor) -> Number:
    return Number(trace, "numel", x)


@_handles("dim", "ndimension")
def _dim(trace: Trace, _: str, x: Tensor) -> int:
    return x.ndim


@_handles("is_floating_point", "is_complex")
def _is_of_kind(trace: Trace, name: str, x: Tensor) -> bool:
    return bool(getattr(x.dtype, name))


@_handles("is_tensor")
def _is_tensor(trace: Trace, _: str, x: Any) -> bool:
    return isinstance(x, Tensor) and not x.is_array


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


def _items(x: Tensor, node: int, count: int) -> list[Tensor]:
    whole = Tensor(x.trace, node, x.is_array)
    return [whole.apply("getitem", i) for i in range(count)]


@_handles("max", "min")
def _extreme(trace: Trace, name: str, *args: Any, **kwargs: Any) -> Any:
    if not is_number(bind(name, args, kwargs)["dim"]):
        return apply(trace, name, *args, **kwargs)
    return Extremes(*_items(args[0], record(trace, name, *args, **kwargs), 2))


@_handles("var_mean", "std_mean")
def _spread_and_mean(trace: Trace, name: str, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _items(args[0], record(trace, "var_mean", *args, **kwargs), 2)
    return variance if name == "var_mean" else variance.apply("sqrt"), mean


@_handles("native_layer_norm", "native_batch_norm")
def _with_statistics(trace: Trace, name: str, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    return tuple(_items(args[0], record(trace, name, *args, **kwargs), 3))


@_handles("chunk", "split", "split_with_sizes", "unbind")
def _pieces(trace: Trace, name: str, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    x, *operands, dim = bind(name, args, kwargs).values()
    node = record(trace, name, *args, **kwargs)
    if operands and not is_number(operands[0]):
        return tuple(_items(x, node, len(operands[0])))
    # Only how many pieces there are is decided here.
    length: Any = Number(trace, "size", x, int(dim))
    each = 1 if name == "unbind" else -(-length // operands[0]) if name == "chunk" else operands[0]
    return tuple(_items(x, node, trace.decide((-(-length // each)).register)))


@_handles("softmax", "log_softmax")
def _softmax(trace: Trace, name: str, x: Tensor, dim: Any = None, dtype: Any = None) -> Tensor:
    if dim is None:
        raise CannotFuse(f"{name} is fused only with a 'dim'")
    return apply(trace, name, *_as_autocast(trace, name, (x,)), dim, dtype)


@_handles("addcdiv", "addcdiv_")
def _addcdiv(trace: Trace, name: str, x: Any, *args: Any, **kwargs: Any) -> Tensor:
    has_value_first = len(args) == 3 and is_number(args[0])
    return apply(trace, name, x, *((*args[1:], args[0]) if has_value_first else args), **kwargs)


@_handles("dropout")
def _dropout(trace: Trace, _: str, x: Tensor, p: Any = 0.5, training: Any = True) -> Tensor:
    if training and p != 0:
        raise CannotFuse("dropout draws from PyTorch's generator")
    return x


@_handles("normalize")
def _normalize(
    trace: Trace, _: str, x: Tensor, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12
) -> Any:
    return x / x.norm(p, dim, keepdim=True).clamp_min(eps)


@_handles("glu")
def _glu(trace: Trace, _: str, x: Tensor, dim: Any = -1) -> Any:
    first, second = _items(x, record(trace, "chunk", x, 2, dim), 2)
    return first.apply("mul", second.apply("sigmoid"))


@_handles("new_zeros", "new_ones", "new_full")
def _new(
    trace: Trace, name: str, x: Tensor, *args: Any, dtype: Any = None, **kwargs: Any
) -> Tensor:
    return apply(trace, name.removeprefix("new_"), *args, dtype=dtype or x, **kwargs)


@_handles("tensor", "as_tensor")
def _tensor(trace: Trace, name: str, data: Any, dtype: Any = None) -> Tensor:
    if isinstance(data, Tensor):
        return (
            data.apply("to", dtype)
            if name == "as_tensor"
            else data.apply("detach").apply("to", dtype, True)
        )
    if is_number(data):
        if dtype is None:
            require_usual_default_dtype()
        return apply(trace, "full", [], data, dtype)
    if any(True for _ in symbols_in(data)):
        raise CannotFuse(f"{name} is fused only on one number, or on constants")
    trace.look(Detail.KINDS)
    return constant_tensor(
        trace, sys.modules["torch"].tensor(data, dtype=dtype, device=trace.device())
    )
