"""Builtins and libraries, as a traced function sees them.

What they hold is taken never to change, so it is not guarded. A function of theirs either knows
about symbols, or gives the same answer every time, or is refused.
"""

import builtins
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from .._errors import CannotFuse
from . import spellings
from .graph import Trace
from .symbols import (
    ON_NUMBERS,
    Number,
    StandIn,
    Symbol,
    Tensor,
    apply,
    on_numbers,
    operate,
    symbols_in,
)

_LIBRARIES = {
    "torch", "numpy", "math", "cmath", "builtins", "operator", "_operator", "functools",
    "_functools", "itertools", "contextlib", "typing",
}  # fmt: skip
_WITH_STATE = ("numpy.random", "torch.random", "torch.distributions", "torch.backends")
# PyTorch's functions that take no tensors, and whose answers the guards cover.
_PURE = {
    "promote_types", "broadcast_shapes", "get_default_dtype", "is_autocast_enabled",
    "is_compiling", "is_scripting", "is_tracing",
}  # fmt: skip
_READS_FILES = ("load", "loadtxt", "fromfile", "genfromtxt", "memmap", "save", "savez", "savetxt")
_CHANGES_MODES = {"enable_grad", "set_grad_enabled", "autocast", "Generator"}
_IMPURE_BUILTINS = ("open", "input", "eval", "exec", "globals", "id", "setattr", "delattr", "vars")


def module_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__"))
    owner = getattr(value, "__objclass__", value)
    return getattr(owner, "__module__", None) or type(value).__module__


def is_library(value: Any) -> bool:
    """Whether it is a library's module, function or class, and not an object made with them."""
    is_method = (
        isinstance(value, types.BuiltinMethodType)
        and not isinstance(value.__self__, types.ModuleType | type | None)
        and type(value.__self__).__name__ != "PyCapsule"
    )
    kinds = (
        types.ModuleType,
        types.FunctionType,
        types.BuiltinFunctionType,
        types.MethodDescriptorType,
        type,
    )
    is_numpys = type(value).__name__ in ("ufunc", "_ArrayFunctionDispatcher")
    if is_method or not (isinstance(value, kinds) or is_numpys) or _is_decorated(value):
        return False
    module = module_of(value)
    return module.partition(".")[0] in _LIBRARIES or module == "wick" or module.startswith("wick._")


def _is_decorated(value: Any) -> bool:
    """A library's wrapper, such as that of torch.no_grad, around the user's own function."""
    inner = getattr(value, "__wrapped__", None) if isinstance(value, types.FunctionType) else None
    return inner is not None and not is_library(inner)


def _refusal(what: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise CannotFuse(f"it calls {what}, which is not an operator that wick fuses")

    return refuse


class _Module:
    def __init__(self, library: "Library", module: types.ModuleType) -> None:
        self._library, self._module = library, module

    def __getattr__(self, name: str) -> Any:
        if self._module.__name__.startswith(_WITH_STATE):
            return _refusal(f"{self._module.__name__}.{name}")()
        value = getattr(self._module, name)
        return self._library.show(value) if is_library(value) else value


class Library:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._shown: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}

    def show(self, value: Any) -> Any:
        """Always the same object for one value, so that `is` works."""
        if id(value) not in self._shown:
            shown = self._shown[id(value)] = self._stand_in(value)
            self._originals[id(shown)] = value
        return self._shown[id(value)]

    def _stand_in(self, value: Any) -> Any:
        module, name = module_of(value), getattr(value, "__name__", "")
        if isinstance(value, types.ModuleType):
            return _Module(self, value)
        if module.startswith(_WITH_STATE) or (
            module.startswith("torch") and name in _CHANGES_MODES
        ):
            return _refusal(f"{module}.{name}")
        if module == "builtins":
            return _refusal(name) if name in _IMPURE_BUILTINS else self._builtins().get(name, value)
        if module.startswith("numpy") and name in _READS_FILES:
            return _refusal(f"numpy.{name}")
        if module.startswith("numpy") and name in _ON_SYMBOLS:
            return lambda x, *rest, **more: (_ON_SYMBOLS[name] if isinstance(x, Symbol) else value)(
                x, *rest, **more
            )
        if module == "math":
            return functools.partial(_math, value)
        if module.startswith("torch") and not isinstance(value, type) and name not in _PURE:
            return lambda *args, **kwargs: spellings.call(self._trace, value, args, kwargs)
        return value

    def _builtins(self) -> dict[str, Any]:
        return {
            "isinstance": self._isinstance,
            "type": lambda *args: self._type(*args) if len(args) == 1 else type(*args),
            "hasattr": _has_attribute,
            "callable": lambda x: x.wick_is_callable() if isinstance(x, StandIn) else callable(x),
            "max": functools.partial(_choose, max, "gt"),
            "min": functools.partial(_choose, min, "lt"),
            "pow": lambda *args: operator.pow(*args) if len(args) == 2 else pow(*args),
        }

    def _type(self, value: Any) -> Any:
        if isinstance(value, StandIn):
            return value.wick_class()
        kind = _exact_type_of(value)
        return self.show(kind) if is_library(kind) else kind

    def _isinstance(self, value: Any, kinds: Any) -> bool:
        if isinstance(kinds, tuple):
            return any(self._isinstance(value, kind) for kind in kinds)
        kind = (
            kinds.wick_contents()
            if isinstance(kinds, StandIn)
            else self._originals.get(id(kinds), kinds)
        )
        if isinstance(kind, types.UnionType):
            return self._isinstance(value, kind.__args__)
        # Only a test for a kind of tensor, such as Parameter, needs a guard at each position.
        is_narrower = isinstance(value, Tensor) and issubclass(kind, _type_of(value))
        return issubclass(_type_of(value), kind) or (
            is_narrower and issubclass(_exact_type_of(value), kind)
        )

    def builtin(self, name: str) -> Any:
        value = getattr(builtins, name)
        return self.show(value) if callable(value) else value


def _type_of(value: Any) -> type:
    kind: type = type(value)
    if isinstance(value, Tensor):
        kind = sys.modules["numpy"].ndarray if value.is_array else sys.modules["torch"].Tensor
    elif isinstance(value, Number):
        kind = value.kind if value.numpy_dtype is None else value.numpy_dtype.type
    return value.wick_type() if isinstance(value, StandIn) else kind


def _exact_type_of(value: Any) -> type:
    if not isinstance(value, Tensor) or value.input_register is None:
        return _type_of(value)
    kind: type = value.trace.decide(value.trace.guards.apply(type, value.input_register))
    return kind


def _has_attribute(value: Any, name: str) -> bool:
    if isinstance(value, Tensor) and not value.is_array and not hasattr(_type_of(value), name):
        return hasattr(value, name)
    return hasattr(_type_of(value) if isinstance(value, Symbol) else value, name)


def _as_array(x: Any, dtype: Any = None) -> Any:
    if not isinstance(x, Tensor) or not x.is_array:
        raise CannotFuse("it makes an array of a tensor, or of a number that is an argument")
    return x if dtype is None else x.astype(dtype, copy=False)


# NumPy's functions that do not ask their argument what to do.
_ON_SYMBOLS: dict[str, Callable[..., Any]] = {
    "asarray": _as_array,
    "isscalar": lambda x: isinstance(x, Number) or x.is_numpy_scalar,
}


def _choose(builtin: Any, better: str, *args: Any, **kwargs: Any) -> Any:
    """Python's max or min, which keep the first unless a later one is better."""
    if kwargs or len(args) < 2 or not any(isinstance(x, Symbol) for x in args):
        return builtin(*args, **kwargs)

    def pick(best: Any, other: Any) -> Any:
        # Of an int and a float, which one wins decides the type too. So that is a branch.
        if not any(isinstance(x, Tensor) for x in (best, other)) and (
            _type_of(best) is not _type_of(other) or not list(symbols_in((best, other)))
        ):
            return builtin(best, other)
        wins = operate(better, other, best)
        record = apply if isinstance(wins, Tensor) else on_numbers
        return record(wins.trace, "where", wins, other, best)

    return functools.reduce(pick, args)


def _math(function: Any, *args: Any, **kwargs: Any) -> Any:
    name = {"fabs": "abs"}.get(function.__name__, function.__name__)
    symbols = list(symbols_in(args))
    is_plain = name in ON_NUMBERS and len(args) == (2 if name in _OF_TWO else 1)
    if not symbols or kwargs or not is_plain:
        return function(*args, **kwargs)
    if any(isinstance(x, Tensor) for x in symbols):
        return apply(symbols[0].trace, name, *args)
    return on_numbers(symbols[0].trace, name, *(x * 1.0 for x in args))


_OF_TWO = ("pow", "atan2", "hypot", "copysign", "fmod")
