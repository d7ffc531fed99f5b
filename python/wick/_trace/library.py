"""Builtins and libraries, as a traced function sees them.

A function of theirs either knows about symbols, or gives the same answer every time, or is refused.
What the user has put in its place is traced as any other function is.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from .._errors import CannotFuse, as_in_eager
from . import scalars, spellings
from .modes import check_module_class, guard_settings
from .numbers import Number
from .origins import is_library, is_replacement, module_of
from .proxy import Capturing, Proxy
from .recording import Symbol, symbols_in
from .symbols import Tensor

_WITH_STATE = ("numpy.random", "torch.random", "torch.distributions", "torch.backends")
# PyTorch's functions that take no tensors, and whose answers the guards cover.
_PURE = {
    "promote_types", "broadcast_shapes", "get_default_dtype", "is_autocast_enabled",
    "is_compiling", "is_scripting", "is_tracing",
}  # fmt: skip
_IMPURE_IN_NUMPY = {
    "load", "loadtxt", "fromfile", "genfromtxt", "memmap", "save", "savez", "savetxt", "seterr",
    "seterrcall", "geterrcall", "set_printoptions", "get_printoptions",
}  # fmt: skip
_CHANGES_MODES = {"enable_grad", "set_grad_enabled", "autocast", "Generator"}
_IMPURE_BUILTINS = ("open", "input", "eval", "exec", "globals", "id", "setattr", "delattr", "vars")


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
        return self._library.attribute(self._module, name)


class _Ufunc:
    """Called by name, it keeps to NumPy's rules whatever its operands are."""

    def __init__(self, ufunc: Any) -> None:
        self._ufunc = ufunc

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from . import arrays

        symbols = symbols_in((args, kwargs))
        if not symbols:
            return self._ufunc(*args, **kwargs)
        args, out = args[: self._ufunc.nin], kwargs.get("out", args[self._ufunc.nin :] or None)
        kwargs["out"] = out if isinstance(out, tuple) else (out,)
        return arrays.call_ufunc(symbols[0].trace, self._ufunc, "__call__", args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ufunc, name)


class _Overloads:
    """One of torch.ops, which may be called as it is or by the name of an overload."""

    def __init__(self, library: "Library", packet: Any, call: Callable[..., Any]) -> None:
        self._library, self._packet, self._call = library, packet, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return self._library.show(getattr(self._packet, name))


class Library:
    def __init__(self, captures: Capturing) -> None:
        self._captures, self._trace = captures, captures.trace
        self._shown: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}

    def attribute(self, module: types.ModuleType, name: str) -> Any:
        guards = self._trace.guards
        if not hasattr(module, name):
            guards.require("not hasattr({}, {})", module, name)
            raise as_in_eager(AttributeError(f"{module.__name__} has no attribute {name!r}"))
        value = getattr(module, name)
        if is_replacement(value):
            return self._captures.show(guards.compute("getattr({}, {})", module, name), name)
        if self._trace.is_user_code:
            guards.pin_attribute(module, name)
        return self.show(value) if is_library(value) else value

    def show(self, value: Any) -> Any:
        """Always the same object for one value, so that `is` works."""
        if id(value) not in self._shown:
            shown = self._shown[id(value)] = self._stand_in(value)
            self._originals[id(shown)] = value
        return self._shown[id(value)]

    def _stand_in(self, value: Any) -> Any:
        module, name = module_of(value), getattr(value, "__name__", "")
        is_numpys, is_torchs = module.startswith("numpy"), module.startswith("torch")
        if is_numpys:
            self._trace.guard_errstate()
        if isinstance(value, types.ModuleType):
            return _Module(self, value)
        if is_torchs:
            guard_settings(self._trace)
        if module.startswith("torch.nn.modules") and hasattr(value, "forward"):
            check_module_class(self._trace, value, "forward")
        if is_torchs and name == "inference_mode":
            return lambda mode=True: (value if mode is True else _refusal(f"{name}(False)"))()
        if module == "contextlib" and name in ("suppress", "ExitStack"):
            self._trace.catches = True
        if type(value).__name__ == "ufunc":
            return _Ufunc(value)
        if module.startswith(_WITH_STATE) or (is_torchs and name in _CHANGES_MODES):
            return _refusal(f"{module}.{name}")
        if module == "builtins":
            return _refusal(name) if name in _IMPURE_BUILTINS else self._builtins().get(name, value)
        if is_numpys and name in _IMPURE_IN_NUMPY:
            return _refusal(f"numpy.{name}")
        if is_numpys and name in _ON_SYMBOLS:
            own = _ON_SYMBOLS[name]
            return lambda x, *a, **k: (own if isinstance(x, Symbol) else value)(x, *a, **k)
        if module == "math":
            return functools.partial(scalars.call_math, value)
        if is_torchs and not isinstance(value, type) and name not in _PURE:

            def call(*args: Any, **kwargs: Any) -> Any:
                return spellings.call(self._trace, value, args, kwargs)

            return _Overloads(self, value, call) if hasattr(value, "overloads") else call
        return value

    def _builtins(self) -> dict[str, Any]:
        return {
            "isinstance": self._isinstance,
            "type": lambda *args: self._type(*args) if len(args) == 1 else type(*args),
            "hasattr": _has_attribute,
            "callable": lambda x: callable(x.wick_value() if isinstance(x, Proxy) else x),
            "max": functools.partial(scalars.choose, max, "gt"),
            "min": functools.partial(scalars.choose, min, "lt"),
            "pow": scalars.power,
        }

    def _type(self, value: Any) -> Any:
        if isinstance(value, Proxy):
            return value.wick_class()
        kind = _exact_type_of(value)
        return self.show(kind) if is_library(kind) else kind

    def _isinstance(self, value: Any, kinds: Any) -> bool:
        if isinstance(kinds, tuple):
            return any(self._isinstance(value, kind) for kind in kinds)
        kind = kinds.wick_contents() if isinstance(kinds, Proxy) else kinds
        kind = self._originals.get(id(kind), kind)
        if isinstance(kind, types.UnionType):
            return self._isinstance(value, kind.__args__)
        # Only a test for a kind of tensor, such as Parameter, needs a guard at each position.
        is_narrower = isinstance(value, Tensor) and issubclass(kind, _type_of(value))
        return issubclass(_type_of(value), kind) or (
            is_narrower and issubclass(_exact_type_of(value), kind)
        )


def _type_of(value: Any) -> type:
    kind: type = type(value)
    if isinstance(value, Tensor) and value.is_number:
        kind = float
    elif isinstance(value, Tensor) and value.is_numpy_scalar:
        kind = value.dtype.type
    elif isinstance(value, Tensor):
        kind = sys.modules["numpy"].ndarray if value.is_array else sys.modules["torch"].Tensor
    elif isinstance(value, Number):
        kind = value.kind if value.numpy_dtype is None else value.numpy_dtype.type
    return type(value.wick_value()) if isinstance(value, Proxy) else kind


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
