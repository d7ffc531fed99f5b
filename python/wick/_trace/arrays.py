"""NumPy's ufuncs, functions and methods, as operators. Casts keep to NumPy's promotion."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._errors import CannotFuse, TraceFailed, blaming_symbols
from .._values import is_numpy_number, is_tensor
from . import array_indexing, errstate
from .arithmetic import ON_NUMBERS
from .composites import linalg_norm
from .graph import Detail, Trace
from .numbers import Number, computed, is_number, on_numbers
from .recording import require
from .symbols import Tensor, apply, constant_tensor
from .updates import update

# The ufuncs that ops.def does not know by NumPy's name.
_UFUNCS = {name: op for name, (op, _) in _core.NUMPY_NAMES.items()} | {"divide": "true_divide"}
_DIFFERENT_IN_NUMPY = {"heaviside"}


def operator_of(ufunc: np.ufunc) -> str | None:
    name = _UFUNCS.get(ufunc.__name__, ufunc.__name__)
    is_known = name in _core.OPERATORS and name not in _DIFFERENT_IN_NUMPY and ufunc.nout == 1
    return _core.OPERATORS[name][0] if is_known else None


_OF_OPERATOR = {
    operator_of(ufunc): ufunc
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and name != "fabs"
}


def _symbol(trace: Trace, value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = np.asarray(value)
    return constant_tensor(trace, value) if is_tensor(value) else value


def _dtype_of(value: Any) -> Any:
    """A dtype, or for a Python number, which only has a say in the kind, its type."""
    if isinstance(value, Tensor) and value.is_number:
        return float
    if isinstance(value, Tensor):
        return np.dtype(value.trace.layout(value.node, Detail.KINDS)[0])
    if is_numpy_number(value):
        return value.dtype
    if isinstance(value, Number) and value.numpy_dtype is not None:
        return value.numpy_dtype
    kind = value.kind if isinstance(value, Number) else type(value)
    return np.dtype(bool) if kind is bool else kind


def _is_between(number: Any, low: int, high: int) -> bool:
    return bool(low <= number <= high)


def _check_range(trace: Trace, number: Any, dtype: Any) -> None:
    """NumPy refuses a Python number that an integer dtype cannot hold, where PyTorch wraps it."""
    kind = _dtype_of(number)
    if dtype.kind not in "iu" or kind not in (int, float) or (kind is int and dtype == np.int64):
        return
    limits = np.iinfo(dtype).min, np.iinfo(dtype).max
    if not isinstance(number, Number):
        fits = _is_between(number, *limits)
    elif number.varies and number.is_of_sizes:
        require(on_numbers(trace, "ge", number, limits[0]))
        require(on_numbers(trace, "le", number, limits[1]))
        return
    else:
        fits = trace.decide(trace.guards.apply(_is_between, number.register, *limits))
    if not fits:
        raise TraceFailed(f"a number is out of bounds for {dtype}", (OverflowError, ValueError))


def _number_for(trace: Trace, number: Any, dtype: Any) -> Any:
    """Beside floats, an int may be of any size."""
    _check_range(trace, number, dtype)
    if dtype.kind not in "fc" or _dtype_of(number) is not int:
        return number
    if not isinstance(number, Number):
        return number if abs(number) < 2**63 else float(number)
    trace.took_shortcut = True
    return computed(trace, float, number) if trace.is_careful else number


def _cast(trace: Trace, value: Any, dtype: Any) -> Tensor:
    if isinstance(value, Tensor) and not value.is_number and _dtype_of(value) == dtype:
        return value
    if is_number(value):
        value = _number_for(trace, value, np.dtype(dtype))
    cast = apply(trace, "to", value, np.dtype(dtype), isinstance(value, Tensor))
    cast.is_array |= not isinstance(value, Tensor) or value.is_number
    return cast


def to_store(trace: Trace, value: Any, dtype: Any) -> Any:
    """A value that is assigned to an array, or fills one. NumPy reads it all before it writes."""
    value = _symbol(trace, value)
    if isinstance(value, Tensor):
        stored = value.apply("to", dtype, True)
        errstate.watch_cast(value, stored)
        return stored
    if _dtype_of(value) is complex and dtype.kind != "c":
        raise TraceFailed(f"a complex number does not go in an array of {dtype}", (TypeError,))
    return _number_for(trace, value, dtype)


def _promoted(trace: Trace, *values: Any) -> list[Tensor]:
    values = tuple(_symbol(trace, value) for value in values)
    return [_cast(trace, value, _common_dtype(*values)) for value in values]


def _common_dtype(*values: Any) -> Any:
    kinds = map(_dtype_of, values)
    return np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in kinds))


def _store(result: Tensor, out: Any) -> Tensor:
    if out is None:
        return result
    if not np.can_cast(_dtype_of(result), _dtype_of(out), "same_kind"):
        reason = f"a {_dtype_of(result)} result does not go in an array of {_dtype_of(out)}"
        raise TraceFailed(reason, (TypeError,))
    if _dtype_of(result) != _dtype_of(out):
        result = to_store(result.trace, result, _dtype_of(out))
    return update("copy_", out, result)


def python_operator(trace: Trace, op: str, operands: tuple[Any, ...], out: Any) -> Any:
    base, exponent = operands[0], operands[-1]
    is_power = op == "pow" and isinstance(base, Tensor) and not base.is_numpy_scalar
    # An array's ** 2 is np.square, whose dtype for bools is not np.power's.
    if is_power and base.dtype == bool and _is_python_int(exponent) and exponent == 2:
        return operate(trace, "square", (base,), out)
    return operate(trace, op, operands, out)


def _is_python_int(value: Any) -> bool:
    return is_number(value) and _dtype_of(value) is int


def _on_integers(trace: Trace, op: str, first: Any, second: Any, dtype: Any) -> Tensor:
    """Where PyTorch takes a negative power, NumPy raises. For a divisor of 0, it is the reverse."""
    if op == "pow":
        if isinstance(second, Tensor):
            require(second.apply("ge", 0))
        return apply(trace, op, first, second)
    is_fixed = not isinstance(second, Tensor) and not getattr(second, "is_of_sizes", False)
    if is_fixed and second != 0:
        return apply(trace, op, first, second)
    divisor = _cast(trace, second, dtype)
    is_zero = divisor.apply("eq", 0)
    errstate.note_division(_OF_OPERATOR[op].__name__, is_zero)
    result = apply(trace, op, first, apply(trace, "where", is_zero, 1, divisor))
    return apply(trace, "where", is_zero, 0, result)


def _on_numbers(trace: Trace, op: str, operands: tuple[Any, ...], dtype: Any) -> Number | None:
    if not any(isinstance(x, Number) and x.varies for x in operands):
        return computed(trace, _OF_OPERATOR[op], *operands)
    if op not in ON_NUMBERS:
        return None
    return on_numbers(trace, op, *operands, function=_OF_OPERATOR[op], dtype=dtype)


def operate(trace: Trace, op: str, operands: tuple[Any, ...], out: Any) -> Any:
    operands = tuple(_symbol(trace, value) for value in operands)
    *dtypes, result_dtype = _OF_OPERATOR[op].resolve_dtypes((*map(_dtype_of, operands), None))
    if all(map(is_number, operands)) and out is None:
        number = _on_numbers(trace, op, operands, result_dtype)
        if number is not None:
            return number
    if op == "reciprocal" and result_dtype.kind not in "fc":
        raise CannotFuse("NumPy's reciprocal of integers is not PyTorch's")
    # NumPy compares an integer with one that the array's dtype cannot hold.
    if result_dtype.kind == "b" and dtypes[0].kind in "iu" and any(map(is_number, operands)):
        dtypes = [np.dtype(np.int64)] * len(dtypes)
    # A number stays one beside an array with dimensions, which keeps the fast paths of powers.
    stays = any(isinstance(x, Tensor) for x in operands) and len(set(dtypes)) == 1
    cast = [
        (_number_for if stays and is_number(x) else _cast)(trace, x, dtype)
        for x, dtype in zip(operands, dtypes, strict=True)
    ]
    if result_dtype.kind in "iu" and op in ("pow", "floor_divide", "remainder", "fmod"):
        result = _on_integers(trace, op, cast[0], cast[1], result_dtype)
    else:
        result = apply(trace, op, *cast)
    if op in ("positive", "conj"):  # NumPy's are copies, and PyTorch's are not.
        result = result.apply("clone")
    if op == "sign" and result_dtype.kind == "f":
        result = apply(trace, "where", cast[0].apply("isnan"), cast[0], result)
    result = _cast(trace, result, result_dtype)
    errstate.watch(op, result, cast)
    return _store(result, out)


def call_ufunc(
    trace: Trace, ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    op, (out, *_) = operator_of(ufunc), kwargs.pop("out", (None,))
    if method == "reduce" and op in _REDUCES:
        return call_function(trace, _REDUCES[op], args, {"axis": 0, "out": out, **kwargs})
    if method == "at" and len(args) == 3 and isinstance(args[0], Tensor):
        values = _symbol(trace, args[2])
        if _common_dtype(args[0], values) == args[0].dtype:
            values = _cast(trace, values, args[0].dtype).apply("clone")
            array_indexing.ufunc_at(ufunc.__name__, args[0], args[1], values)
            return None
    if op not in _OF_OPERATOR or op is None or method != "__call__" or kwargs:
        raise CannotFuse(f"numpy.{ufunc.__name__}, called so, is not an operator that wick fuses")
    return operate(trace, op, args, out)


_REDUCES: dict[str | None, str] = {"add": "sum", "mul": "prod", "maximum": "max", "minimum": "min"}


# ---- Functions and methods ----


def _axes(axis: Any) -> Any:
    if isinstance(axis, list):
        raise TraceFailed("NumPy takes a tuple of axes, and not a list", (TypeError,))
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


def _cumulative(op: str, a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None) -> Tensor:
    dtype = np.cumsum(np.zeros(0, _dtype_of(a)), dtype=dtype).dtype
    if dtype.kind == "b":
        raise CannotFuse(f"{op} gives bools")
    line = a.apply("reshape", -1) if axis is None or a.ndim == 0 else a
    return _store(line.apply(op, 0 if axis is None else axis, dtype), out)


def _extreme(
    op: str, a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False
) -> Tensor:
    source = _cast(a.trace, a, bool) if op in ("any", "all") else a
    return _store(source.apply(op, _axes(axis), keepdims), out)


def _variance(
    op: str,
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Tensor:
    result = _floating(a, dtype).apply(op, _axes(axis), keepdim=keepdims, correction=ddof)
    return _store(result, out)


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
    # NumPy drops a bound that an integer array is sure to be within.
    if a.dtype.kind in "iu":
        limits = np.iinfo(a.dtype)
        low = None if _is_python_int(low) and low < limits.min else low
        high = None if _is_python_int(high) and high > limits.max else high
    bounds = {"maximum": low, "minimum": high}
    bounds = {op: _symbol(a.trace, bound) for op, bound in bounds.items() if bound is not None}
    result = _cast(a.trace, a, _common_dtype(a, *bounds.values()))
    for op, bound in bounds.items():
        result = operate(a.trace, op, (result, bound), None)
    return _store(result.apply("clone"), out)


def _squeeze(a: Tensor, axis: Any = None) -> Tensor:
    axes = () if axis is None else (axis,) if is_number(axis) else axis
    if any(int(a.shape[int(x)]) != 1 for x in axes):
        raise CannotFuse("numpy.squeeze takes only axes of size 1")
    return a.apply("squeeze", axis)


def _like(op: str, a: Tensor, *args: Any, dtype: Any = None) -> Tensor:
    if len(args) > (op == "full_like"):
        args, dtype = args[:-1], args[-1]
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    return a.apply(op, *(to_store(a.trace, x, dtype) for x in args), dtype=dtype)


def _astype(a: Tensor, dtype: Any, copy: Any = True) -> Tensor:
    cast = a.apply("to", np.dtype(dtype), copy)
    errstate.watch_cast(a, cast)
    return cast


def _copy(a: Tensor, order: str = "K") -> Tensor:
    if order not in ("C", "K"):
        raise CannotFuse(f"a copy is fused only in the orders C and K, not {order}")
    return a.apply("clone", "contiguous_format" if order == "C" else None)


def _broadcast_to(a: Tensor, shape: Any) -> Tensor:
    view = a.apply("expand", shape)
    view.is_read_only = True
    return view


def _transpose(a: Tensor, *order: Any, axes: Any = None) -> Tensor:
    axes = order if len(order) > 1 else order[0] if order else axes
    return a.apply("permute", list(range(a.ndim))[::-1] if axes is None else axes)


def _round(a: Tensor, decimals: Any = 0) -> Tensor:
    """NumPy leaves integers as they are, where PyTorch takes no decimals for them."""
    is_whole = a.dtype.kind in "iu" and decimals > 0
    return a.apply("round", 0 if is_whole else decimals)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: functools.partial(_sum, op) for op in ("sum", "prod", "mean")},
    **{op: functools.partial(_cumulative, op) for op in ("cumsum", "cumprod")},
    **{op: functools.partial(_extreme, op) for op in ("argmax", "argmin", "any", "all")},
    **dict.fromkeys(("max", "amax"), functools.partial(_extreme, "amax")),
    **dict.fromkeys(("min", "amin"), functools.partial(_extreme, "amin")),
    **{op: functools.partial(_variance, op) for op in ("var", "std")},
    **{op: functools.partial(_like, op) for op in ("zeros_like", "ones_like", "full_like")},
    "norm": _norm,
    "clip": _clip,
    "transpose": _transpose,
    "astype": _astype,
    "copy": _copy,
    "real": lambda a: a.part("real"),
    "imag": lambda a: a.part("imag"),
    **dict.fromkeys(("conj", "conjugate"), lambda a: np.conj(a) if a.dtype.kind == "c" else a),
    **dict.fromkeys(("round", "around"), _round),
    "nan_to_num": lambda a, *, nan=0.0, posinf=None, neginf=None: a.apply(
        "nan_to_num", nan, posinf, neginf
    ),
    "reshape": lambda a, *shape: a.apply("reshape", *shape),
    "ravel": lambda a: a.apply("contiguous").apply("reshape", -1),
    "flatten": lambda a: a.apply("reshape", -1).apply("clone"),
    "squeeze": _squeeze,
    "swapaxes": lambda a, first, second: a.apply("transpose", first, second),
    "expand_dims": lambda a, axis: a.apply("unsqueeze", axis),
    "broadcast_to": _broadcast_to,
    "take": array_indexing.take,
    "take_along_axis": array_indexing.take_along_axis,
    "put_along_axis": lambda arr, indices, values, axis: array_indexing.put_along_axis(
        arr, indices, to_store(arr.trace, values, arr.dtype), axis
    ),
    "fill": lambda a, value: a.__setitem__(..., value),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a: Number(a.trace, "numel", a),
}
METHODS = {name for name in _FUNCTIONS if hasattr(np.ndarray, name)} | {"view", "data"}
_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "norm", "cumsum", "cumprod")
# With no dimensions, these give an array where the others give a scalar. Or they do if given one.
_GIVE_ARRAYS = ("zeros_like", "ones_like", "full_like", "broadcast_to")
_KEEP_ARRAYS = ("astype", "copy", "reshape", "squeeze", "transpose", "real", "imag")


def attribute(x: Tensor, name: str) -> Any:
    if name in ("size", "real", "imag"):
        return call_function(x.trace, name, (x,), {})
    if name == "copy":
        return lambda order="C": call_function(x.trace, name, (x, order), {})
    return lambda *args, **kwargs: call_function(x.trace, name, (x, *args), kwargs)


@blaming_symbols()
def call_function(trace: Trace, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # PyTorch's keywords are taken too, so that one function serves for both.
    kwargs = {{"dim": "axis", "keepdim": "keepdims"}.get(k, k): v for k, v in kwargs.items()}
    if name == "where" and len(args) == 3:
        condition = _cast(trace, _symbol(trace, args[0]), bool)
        chosen = apply(trace, "where", condition, *_promoted(trace, *args[1:]))
        chosen.stays_array = True
        return chosen
    if name in ("concatenate", "stack") and kwargs.keys() <= {"axis"}:
        pieces = _promoted(trace, *args[0])
        if len({piece.ndim for piece in pieces}) > 1:  # PyTorch passes over an empty one.
            raise TraceFailed("the arrays differ in their number of dimensions", (ValueError,))
        return apply(trace, name, pieces, *args[1:], *kwargs.values())
    if name not in _FUNCTIONS:
        raise CannotFuse(f"numpy.{name} is not an operator that wick fuses")
    first = _promoted(trace, args[0])[0]
    result = _FUNCTIONS[name](first, *args[1:], **kwargs)
    has_axis = kwargs.get("axis", args[1] if args[1:] else None) is not None
    if name in ("mean", "var", "std") and has_axis and first.ndim == 0:
        raise TraceFailed("an array with no dimensions has no axis", (ValueError, IndexError))
    if name in _REDUCTIONS:
        errstate.watch_reduction(result)
    if name in _GIVE_ARRAYS or (name in _KEEP_ARRAYS and not first.is_numpy_scalar):
        result.stays_array = True
    return result
