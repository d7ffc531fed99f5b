"""NumPy's ufuncs, functions and methods, as operators. Casts keep to NumPy's promotion."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._errors import CannotFuse
from .._values import is_numpy_number, is_tensor
from .composites import linalg_norm
from .graph import Detail, Trace
from .symbols import ON_NUMBERS, Number, Tensor, apply, constant_tensor, is_number, on_numbers

# The ufuncs that ops.def does not know by NumPy's name.
_UFUNCS = {
    "divide": "true_divide", "power": "pow", "equal": "eq", "fabs": "abs", "rint": "round",
    "conjugate": "conj", "invert": "bitwise_not", "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift", "radians": "deg2rad", "degrees": "rad2deg",
}  # fmt: skip
_UNLIKE_PYTORCHS = {"heaviside"}


def _operator_of(ufunc: np.ufunc) -> str | None:
    name = _UFUNCS.get(ufunc.__name__, ufunc.__name__)
    is_known = name in _core.OPERATORS and name not in _UNLIKE_PYTORCHS and ufunc.nout == 1
    return _core.OPERATORS[name][0] if is_known else None


_OF_OPERATOR = {
    _operator_of(ufunc): ufunc
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and name != "fabs"
}


def _symbol(trace: Trace, value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = np.asarray(value)
    return constant_tensor(trace, value) if is_tensor(value) else value


def _dtype_of(value: Any) -> Any:
    """A dtype, or for a Python number, which only has a say in the kind, its type."""
    if isinstance(value, Tensor):
        return np.dtype(value.trace.layout(value.node, Detail.KINDS)[0])
    if is_numpy_number(value):
        return value.dtype
    if isinstance(value, Number) and value.numpy_dtype is not None:
        return value.numpy_dtype
    kind = value.kind if isinstance(value, Number) else type(value)
    return np.dtype(bool) if kind is bool else kind


def _cast(trace: Trace, value: Any, dtype: Any) -> Tensor:
    is_ready = isinstance(value, Tensor) and _dtype_of(value) == dtype
    cast: Tensor = value if is_ready else apply(trace, "to", value, np.dtype(dtype))
    cast.is_array |= not isinstance(value, Tensor)
    return cast


def _promoted(trace: Trace, *values: Any) -> list[Tensor]:
    values = tuple(_symbol(trace, value) for value in values)
    kinds = [_dtype_of(value) for value in values]
    common = np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in kinds))
    return [_cast(trace, value, common) for value in values]


def _store(result: Tensor, out: Any) -> Tensor:
    if out is None:
        return result
    if not np.can_cast(_dtype_of(result), _dtype_of(out), "same_kind"):
        raise CannotFuse(
            f"a {_dtype_of(result)} result does not go in an array of {_dtype_of(out)}"
        )
    return apply(result.trace, "copy_", out, result)


def operate(trace: Trace, op: str, operands: tuple[Any, ...], out: Any) -> Any:
    operands = tuple(_symbol(trace, value) for value in operands)
    ufunc = _OF_OPERATOR[op]
    *dtypes, result_dtype = ufunc.resolve_dtypes((*map(_dtype_of, operands), None))
    if op == "reciprocal" and result_dtype.kind != "f" and result_dtype.kind != "c":
        raise CannotFuse("NumPy's reciprocal of integers is not PyTorch's")
    if all(map(is_number, operands)) and op in ON_NUMBERS and out is None:
        number = on_numbers(trace, op, *operands)
        number.numpy_dtype = result_dtype
        return number
    # NumPy compares an integer with one that the array's dtype cannot hold.
    if result_dtype.kind == "b" and dtypes[0].kind in "iu" and any(map(is_number, operands)):
        dtypes = [np.dtype(np.int64)] * len(dtypes)
    # A number stays one beside an array with dimensions, which keeps the fast paths of powers.
    stays = any(isinstance(x, Tensor) for x in operands) and len(set(dtypes)) == 1
    cast = [
        x if stays and is_number(x) else _cast(trace, x, dtype)
        for x, dtype in zip(operands, dtypes, strict=True)
    ]
    # NumPy's +x is a copy, and PyTorch's is x itself.
    result = apply(trace, "clone" if op == "positive" else op, *cast)
    if op == "sign" and result_dtype.kind == "f":
        result = apply(trace, "where", cast[0].apply("isnan"), cast[0], result)
    return _store(_cast(trace, result, result_dtype), out)


def call_ufunc(
    trace: Trace, ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    op, (out, *_) = _operator_of(ufunc), kwargs.pop("out", (None,))
    if method == "reduce" and op in _REDUCES:
        return call_function(trace, _REDUCES[op], args, {"axis": 0, "out": out, **kwargs})
    if op not in _OF_OPERATOR or op is None or method != "__call__" or kwargs:
        raise CannotFuse(f"numpy.{ufunc.__name__}, called so, is not an operator that wick fuses")
    return operate(trace, op, args, out)


_REDUCES: dict[str | None, str] = {"add": "sum", "mul": "prod", "maximum": "max", "minimum": "min"}


# ---- Functions and methods ----


def _axes(axis: Any) -> Any:
    if isinstance(axis, tuple) and not axis:
        raise CannotFuse("it reduces over no axes")
    return axis


def _floating(x: Tensor, dtype: Any = None) -> Tensor:
    if dtype is None:
        dtype = _dtype_of(x) if _dtype_of(x).kind in "fc" else np.float64
    return _cast(x.trace, x, dtype)


def _sum(
    op: str, a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Tensor:
    if op == "mean":
        return _store(_floating(a, dtype).apply(op, _axes(axis), keepdims), out)
    dtype = np.sum(np.zeros(0, _dtype_of(a)), dtype=dtype).dtype
    return _store(a.apply(op, _axes(axis), keepdims, dtype), out)


def _extreme(
    op: str, a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False
) -> Tensor:
    source = _cast(a.trace, a, bool) if op in ("any", "all") else a
    return _store(source.apply(op, _axes(axis), keepdims), out)


def _spread(
    op: str,
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Tensor:
    return _store(
        _floating(a, dtype).apply(op, _axes(axis), keepdim=keepdims, correction=ddof), out
    )


def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Tensor:
    return linalg_norm(_floating(x), ord, axis, keepdims)


def _clip(
    a: Tensor,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tensor:
    low, high = (a_min, a_max) if min is None and max is None else (min, max)

    def between(x: Tensor) -> Tensor:
        x = x if low is None else operate(a.trace, "maximum", (x, low), None)
        return x if high is None else operate(a.trace, "minimum", (x, high), None)

    result = between(a)
    # A bound may lie outside the range of an integer array.
    if a.dtype.kind in "iu" and (is_number(low) or is_number(high)):
        result = between(a.apply("to", np.dtype(np.int64))).apply("to", result.dtype)
    return _store(result.apply("clone"), out)


def _round(a: Tensor, decimals: Any = 0) -> Tensor:
    return a.apply("round", decimals)


def _squeeze(a: Tensor, axis: Any = None) -> Tensor:
    axes = () if axis is None else (axis,) if is_number(axis) else axis
    if any(int(a.shape[int(x)]) != 1 for x in axes):
        raise CannotFuse("numpy.squeeze takes only axes of size 1")
    return a.apply("squeeze", axis)


def _like(op: str, a: Tensor, *args: Any, dtype: Any = None) -> Tensor:
    if len(args) > (op == "full_like"):
        args, dtype = args[:-1], args[-1]
    return a.apply(op, *args, dtype=dtype and np.dtype(dtype))


def _transpose(a: Tensor, *order: Any, axes: Any = None) -> Tensor:
    axes = order if len(order) > 1 else order[0] if order else axes
    return a.apply("permute", list(range(a.ndim))[::-1] if axes is None else axes)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: functools.partial(_sum, op) for op in ("sum", "prod", "mean")},
    **{
        op: functools.partial(_extreme, op)
        for op in ("amax", "amin", "argmax", "argmin", "any", "all")
    },
    **{op: functools.partial(_extreme, f"a{op}") for op in ("max", "min")},
    **{op: functools.partial(_spread, op) for op in ("var", "std")},
    **{op: functools.partial(_like, op) for op in ("zeros_like", "ones_like", "full_like")},
    "norm": _norm,
    "clip": _clip,
    "transpose": _transpose,
    "astype": lambda a, dtype, copy=True: a.apply("to", np.dtype(dtype), copy),
    "copy": lambda a: a.apply("clone"),
    "real": lambda a: a.apply("real"),
    "imag": lambda a: a.apply("imag"),
    "around": _round,
    "nan_to_num": lambda a, *, nan=0.0, posinf=None, neginf=None: a.apply(
        "nan_to_num", nan, posinf, neginf
    ),
    "round": _round,
    "reshape": lambda a, *shape: a.apply("reshape", *shape),
    "ravel": lambda a: a.apply("reshape", -1),
    "flatten": lambda a: a.apply("reshape", -1).apply("clone"),
    "squeeze": _squeeze,
    "swapaxes": lambda a, first, second: a.apply("transpose", first, second),
    "expand_dims": lambda a, axis: a.apply("unsqueeze", axis),
    "broadcast_to": lambda a, shape: a.apply("expand", shape),
    "fill": lambda a, value: a.__setitem__(..., value),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a: Number(a.trace, "numel", a),
}
METHODS = {name for name in _FUNCTIONS if hasattr(np.ndarray, name)} | {"view", "data"}


def attribute(x: Tensor, name: str) -> Any:
    if name in ("size", "real", "imag"):
        return _FUNCTIONS[name](x)
    return lambda *args, **kwargs: call_function(x.trace, name, (x, *args), kwargs)


def call_function(trace: Trace, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # PyTorch's keywords are taken too, so that one function serves for both.
    kwargs = {{"dim": "axis", "keepdim": "keepdims"}.get(k, k): v for k, v in kwargs.items()}
    if name == "where" and len(args) == 3:
        condition = _cast(trace, _symbol(trace, args[0]), bool)
        return apply(trace, "where", condition, *_promoted(trace, *args[1:]))
    if name in ("concatenate", "stack") and kwargs.keys() <= {"axis"}:
        return apply(trace, name, _promoted(trace, *args[0]), *args[1:], *kwargs.values())
    if name not in _FUNCTIONS:
        raise CannotFuse(f"numpy.{name} is not an operator that wick fuses")
    first = _promoted(trace, args[0])[0]
    return _FUNCTIONS[name](first, *args[1:], **kwargs)
