"""PyTorch's functions and methods, as operators. Most are the row of ops.def of the same name."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .._aliases import VIEWS
from .._errors import CannotFuse, InvalidArgument, as_in_eager, blaming_symbols, forgiven, noticed
from .._tables import FACTORIES, operators_with
from .._values import is_torch
from .arithmetic import BINARY, ON_NUMBERS
from .composites import HANDLERS
from .dtypes import conditions_of
from .graph import Trace
from .modes import as_autocast, check_default_device, check_device
from .numbers import Number, is_number
from .origins import is_replacement, module_of
from .recording import StandIn, require
from .signatures import check_signature
from .symbols import Tensor, apply, constant_tensor
from .updates import check_reads_no_view_of, count_updates, update

# PyTorch's functions of these names are not wick's operators: they mean something else, or must
# draw from PyTorch's own generator.
_NOT_TRACED = operators_with("RANDOM") | {"copy", "dtype", "slice", "index", "sum_to_size"}
# These take their operands in another order than torch's functions of the same names.
_OF_FUNCTIONAL = ("batch_norm", "embedding", "embedding_bag")
_KEYWORDS = {keyword: parameter for keyword, (parameter, _) in _core.KEYWORDS.items()}
# The modules whose functions are the operators of the same names.
_OPERATOR_MODULES = (
    "torch", "torch.functional", "torch.nn.functional", "torch._tensor", "torch._jit_internal",
)  # fmt: skip
# The packages whose functions do nothing but call operators.
_FUNCTIONAL_MODULES = (
    "torch.functional", "torch.nn.functional", "torch._jit_internal", "torch.masked",
    "torch.signal",
)  # fmt: skip
_REFLECTED = {f"__r{name}__" for name in (*BINARY, "div")}
# These cast their result to an `out` of another dtype. The others refuse one, or compute in it.
_CAST_TO_OUT = ON_NUMBERS.keys() - {"neg", "abs", "positive", "where"} | {
    "div", "addcmul", "addcdiv", "maximum", "minimum", "sigmoid", "rsqrt", "reciprocal", "cat",
    "stack", "logical_and", "logical_or", "logical_xor", "logical_not",
}  # fmt: skip
_FACTORIES = FACTORIES | {"tensor", "as_tensor"}
_NEUTRAL = {"requires_grad": False, "pin_memory": False, "generator": None}


def call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """By its name if that fits a row or a handler, and otherwise as PyTorch takes it apart."""
    name = getattr(function, "__name__", repr(function))
    if inspect.isfunction(function):
        _check_python_function(trace, function, name)
    updates = count_updates(trace)
    try:
        with forgiven():
            return _call_directly(trace, function, name.removeprefix("special_"), args, kwargs)
    except (CannotFuse, InvalidArgument) as error:
        may_retry = isinstance(error, CannotFuse) and count_updates(trace) == updates
        if not (may_retry and trace.is_user_code and _is_made_of_operators(function, name)):
            raise noticed(error) from None
    from . import dispatch  # It imports PyTorch, which is optional.

    return dispatch.call(trace, function, args, kwargs)


def _is_made_of_operators(function: Any, name: str) -> bool:
    """As against those that do something else, such as torch.save."""
    is_in_aten = _is_operator(function) or hasattr(sys.modules["torch"].ops.aten, name)
    return is_in_aten or _is_functional(function) or name in _REFLECTED


def _is_functional(function: Any) -> bool:
    return inspect.isfunction(function) and module_of(function).startswith(_FUNCTIONAL_MODULES)


def _is_operator(function: Any) -> bool:
    """Whether it is from torch.ops, and so takes ATen's arguments and not those of Python."""
    return type(function).__module__ == "torch._ops"


@blaming_symbols()
def _call_directly(
    trace: Trace, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    is_python = inspect.isfunction(function)
    if _is_operator(function) or (is_python and module_of(function) not in _OPERATOR_MODULES):
        raise CannotFuse(f"{name} is not an operator that wick fuses")
    if name in _OF_FUNCTIONAL and not is_python:
        raise CannotFuse(f"torch.{name} is fused only as torch.nn.functional.{name}")
    if function is sys.modules["torch"].Tensor.where:
        return _where(*args, **kwargs)
    if name.startswith("__") and args and not isinstance(args[0], Tensor):
        constant_tensor(trace, args[0])
    # Functions written in Python have parameters of their own, such as `inplace`, among ours.
    given, keywords = args, kwargs
    has_parameters = is_python and (args or kwargs)
    if has_parameters and not inspect.getfullargspec(inspect.unwrap(function)).varargs:
        first, *others = inspect.signature(function).bind(*args, **kwargs).arguments.items()
        given, keywords = (first[1],), dict(others)
    result = call_by_name(trace, "threshold" if name == "_threshold" else name, given, keywords)
    check_signature(trace, function, args, kwargs)
    return result


def _check_python_function(trace: Trace, function: Any, name: str) -> None:
    """Other modules have functions of the same names. Most of these end in torch's namesake."""
    if module_of(function) not in _OPERATOR_MODULES and not _is_functional(function):
        raise CannotFuse(f"{module_of(function)}.{name} is not an operator that wick fuses")
    torch = sys.modules["torch"]
    is_passed_on = trace.is_user_code and name in function.__code__.co_names and name in vars(torch)
    if is_passed_on and is_replacement(trace.guards.pin_attribute(torch, name)):
        raise CannotFuse(f"torch.{name} has been replaced")


def python_operator(trace: Trace, op: str, operands: tuple[Any, ...], in_place: bool) -> Any:
    if op == "true_divide" and not isinstance(operands[0], Tensor):
        operands = operands[0], *as_autocast(trace, "reciprocal", operands[1:])
    return call_by_name(trace, op + "_" * in_place, operands, {})


def _tidy(trace: Trace, name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Drops the keywords that change nothing here."""
    tidied = {}
    for key, value in kwargs.items():
        spelling = str(value) if key in ("layout", "memory_format") else None
        if key == "device" and value is not None:
            check_device(trace, value)
        elif not (
            key in ("device", "_stacklevel", "non_blocking")
            or (key in _NEUTRAL and value is _NEUTRAL[key])
            or spelling == "torch.strided"
            or (spelling == "torch.preserve_format" and name.endswith("_like"))
        ):
            tidied[_KEYWORDS.get(key, key)] = value
    return tidied


def _check_place_of_new(trace: Trace, name: str, args: tuple[Any, ...]) -> None:
    first = args[0] if args else None
    if name in ("tensor", "as_tensor", "scalar_tensor"):
        is_scalar = is_number(first) or isinstance(first, Tensor)
    else:
        is_scalar = isinstance(first, list | tuple) and not first
    check_default_device(trace, is_scalar)


def call_by_name(trace: Trace, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args = tuple(x.wick_contents() if isinstance(x, StandIn) else x for x in args)
    if name in _FACTORIES and kwargs.get("device") is None and trace.is_user_code:
        _check_place_of_new(trace, name, args)
    kwargs = _tidy(trace, name, kwargs)
    if not args and "input" in kwargs and name != "where":
        args = (kwargs.pop("input"),)
    out, in_place = kwargs.pop("out", None), kwargs.pop("inplace", False)
    if out is not None:
        result = call_by_name(trace, name, args, kwargs)
        if result.shape != out.shape:
            raise CannotFuse(f"{name} would resize its 'out'")
        casts = name in _CAST_TO_OUT and sys.modules["torch"].can_cast(result.dtype, out.dtype)
        if result.dtype != out.dtype and not casts:
            raise CannotFuse(f"{name} gives {result.dtype}, and its 'out' is {out.dtype}")
        check_reads_no_view_of(out, (args, kwargs))
        return update("copy_", out, result)
    if name in HANDLERS:
        name += "_" * bool(in_place)
        return HANDLERS[name](trace, name, *args, **kwargs)
    plain = name if name.endswith("__") else name.removesuffix("_")
    if plain not in _core.OPERATORS or name in _NOT_TRACED:
        raise CannotFuse(f"{name} is not an operator that wick fuses")
    op = _core.OPERATORS[plain][0]
    in_place = in_place or plain != name
    if not in_place:
        args, kwargs = as_autocast(trace, op, args), as_autocast(trace, op, kwargs)
    for condition in conditions_of(trace, op, args, kwargs):
        require(condition)
    return update(f"{op}_", *args, **kwargs) if in_place else apply(trace, op, *args, **kwargs)


# ---- Attributes ----


def _data(x: Tensor) -> Tensor:
    detached = x.apply("detach")
    detached.is_data, detached.data_of = True, x
    return detached


def _grad(x: Tensor) -> Tensor | None:
    if x.input_register is None:
        raise CannotFuse("it reads the gradient of a tensor that it made")
    trace, register = x.trace, x.trace.guards.apply(getattr, x.input_register, "grad")
    if not trace.decide(trace.guards.apply(is_torch, register)):
        return None
    if register.per_position and not all(map(is_torch, trace.guards.value(register))):
        raise CannotFuse("only some of its tensors have gradients")
    return Tensor.of_input(trace, register, f"{x.input_label}.grad")


def _own_attribute(x: Tensor, name: str) -> Any:
    """One that the program has set on a tensor, such as a parameter's own scale of the rate."""
    trace, source, apply_guard = x.trace, x.input_register, x.trace.guards.apply
    if source is None or not trace.decide(apply_guard(hasattr, source, name)):
        raise as_in_eager(AttributeError(f"the tensor has no attribute {name!r}"))
    register = apply_guard(getattr, source, name, 0.0)
    kind = trace.decide(apply_guard(type, register))
    if kind is float and not register.per_position:
        return Number.of_register(trace, register, f"{x.input_label}.{name}")
    if kind not in (float, int, bool, str, type(None)):
        raise CannotFuse(f"it reads {x.input_label}.{name}, which is a {kind.__name__}")
    trace.distrusts_literals = True
    return trace.decide(register)


_ATTRIBUTES: dict[str, Callable[[Tensor], Any]] = {
    "real": lambda x: x.part("real"),
    "imag": lambda x: x.part("imag"),
    "device": lambda x: x.trace.device(),
    "is_cuda": lambda x: x.trace.device().type == "cuda",
    "is_cpu": lambda x: x.trace.device().type == "cpu",
    "is_sparse": lambda x: False,
    "itemsize": lambda x: x.dtype.itemsize,
    "data": _data,
    "grad": _grad,
}


def attribute(x: Tensor, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if x.is_array:
        from . import arrays

        if name in arrays.METHODS:
            return arrays.attribute(x, name)
    if name in _ATTRIBUTES:
        return _ATTRIBUTES[name](x)
    op, integers = _core.ATTRIBUTES.get(name, ("", ""))
    if op in VIEWS:
        return x.apply(op, *map(int, integers.split()))
    if name in ("item", "tolist", "numpy"):
        return x.needs_values
    if x.is_array and name == "where":
        return functools.partial(_where, x)
    if x.is_array:
        return lambda *args, **kwargs: call_by_name(x.trace, name, (x, *args), kwargs)
    method = x.trace.guard_method(name)
    if method is None:
        return _own_attribute(x, name)
    if not callable(method):
        raise CannotFuse(f"it reads a tensor's .{name}")
    return lambda *args, **kwargs: call(x.trace, method, (x, *args), kwargs)


def _where(x: Tensor, condition: Any, other: Any) -> Tensor:
    return apply(x.trace, "where", condition, x, other)
