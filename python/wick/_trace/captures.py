"""Shows a traced function its arguments, globals, closure and defaults, and all that they lead to.

Tensors and numbers become inputs, which are fetched again for every call. Other plain values are
guarded. An object is shown through a proxy that does the same for what is read from it, and refuses
to change it. A Python function is shown as a copy whose own globals and closure are treated so.
"""

import builtins
import enum
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import CannotFuse
from .._values import (
    NUMBERS,
    UNLIKE,
    PerPosition,
    is_numpy_number,
    is_tensor,
    is_torch,
    sequence_like,
)
from .graph import Trace
from .guards import Register
from .library import Library, is_library, module_of
from .symbols import Number, StandIn, Tensor

_BY_VALUE = (str, bytes, range, slice, frozenset)
_BY_VALUE_IN_LIBRARIES = ("dtype", "device", "memory_format", "layout", "Size", "finfo", "iinfo")
_GRAD_MODES = ("torch.utils._contextlib", "torch.autograd.grad_mode")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Inlined:
    """A callable that, inside a traced function, is traced as its `__wrapped__`."""

    __wrapped__: Callable[..., Any]


def _compares_by_value(value: Any) -> bool:
    kind = type(value)
    if kind.__module__.startswith(("torch", "numpy")):
        return kind.__name__ in _BY_VALUE_IN_LIBRARIES or kind.__name__.endswith("DType")
    return kind in _BY_VALUE


def _item(value: Any) -> Any:
    return value.item() if is_numpy_number(value) else value


class Captures:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.guards, self.library = trace, trace.guards, Library(trace)
        self._shown: dict[Register, Any] = {}
        self._first_paths: dict[int, Register] = {}
        self._unchanged: list[Callable[[], bool]] = []

    def show(self, register: Register, label: str) -> Any:
        if register not in self._shown:
            self._shown[register] = self._stand_in(register, label)
        return self._shown[register]

    def show_function(self, function: Callable[..., Any]) -> Any:
        """The traced function itself, which is copied even if a library wrote it."""
        if isinstance(function, types.FunctionType) and not module_of(function).startswith(
            "torch.nn"
        ):
            return self.rebind(function)
        return self.show(self.guards.constant(function), "the function")

    def show_list(self, register: Register, label: str) -> Any:
        """A list with an item for each position, as the item."""
        guards, items = self.guards, self.guards.value(register)
        guards.pin_type(register)
        if not items:
            guards.require("not {}", register)
        else:
            guards.require("type({}[0]) is {}", register, type(items[0]))
        listed = Register(register.name, per_position=True)
        if not items or is_tensor(items[0]):
            symbol: Tensor | Number = self._tensor(listed, label, items[0] if items else None)
        else:
            is_numpys = is_numpy_number(items[0])
            symbol = Number(
                self.trace, "input", guards.apply(_item, listed) if is_numpys else listed, label
            )
        # Even if it is not used, it makes this a call on lists, of its length.
        self.trace.input(listed if isinstance(symbol, Tensor) else symbol.register, label)
        return symbol

    def _tensor(self, register: Register, label: str, example: Any) -> Tensor:
        if is_torch(example):
            torch = sys.modules["torch"]
            self.guards.require("{}() is {}", torch.get_default_dtype, torch.get_default_dtype())
            is_casting = torch._C._is_any_autocast_enabled
            self.guards.require("{}() is {}", is_casting, is_casting())
            for device in ("cpu", "cuda") if is_casting() else ():
                self.guards.pin(self.guards.apply(torch.is_autocast_enabled, device))
        return Tensor.of_input(self.trace, register, label)

    def _stand_in(self, register: Register, label: str) -> Any:
        guards, value = self.guards, self.guards.value(register)
        if value is UNLIKE:
            guards.pin_identity(register)
            raise CannotFuse(f"{label} differs by position")
        if type(value) is PerPosition:
            return self.show_list(register, label)
        if value is None or value is ... or isinstance(value, bool | enum.Enum):
            return guards.pin_identity(register)
        if is_library(value):
            return self.library.show(guards.pin_identity(register))
        if isinstance(value, types.FunctionType):
            return self.rebind(guards.pin_identity(register))
        guards.pin_type(register)
        if is_tensor(value):
            return self._tensor(register, label, value)
        if is_numpy_number(value):
            number = Number(self.trace, "input", guards.apply(_item, register), label)
            number.numpy_dtype = value.dtype
            return number
        if type(value) in NUMBERS:
            return Number(self.trace, "input", register, label)
        if _compares_by_value(value):
            return guards.pin(register)
        return self._composite(register, label)

    def _composite(self, register: Register, label: str) -> Any:
        value = self.guards.value(register)
        if isinstance(value, tuple):
            return sequence_like(value, self.items_of(register, label))
        if isinstance(value, types.MethodType) and module_of(value.__func__) in _GRAD_MODES:
            return self._grad_mode(register)
        if isinstance(value, types.MethodType):
            function = self.attribute(register, label, "__func__")
            return types.MethodType(
                function,
                self.show(self.guards.compute("{}.__self__", register), label.rpartition(".")[0]),
            )
        if isinstance(value, functools.partial):
            function, args, keywords = (
                self.attribute(register, label, name) for name in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)
        if isinstance(value, Inlined):
            return self.attribute(register, label, "__wrapped__")
        # One object that is reached in two ways must be one proxy, so that `is` works.
        first = self._first_paths.setdefault(id(value), register)
        if first != register:
            self.guards.require("{} is {}", register, first)
            return self._shown[first]
        return Proxy(self, register, label)

    def _grad_mode(self, register: Register) -> Any:
        """What a function decorated with torch.no_grad calls to enter that mode."""
        method = self.guards.pin_identity(register)
        self.library.show(type(method.__self__))()  # This refuses the modes that cannot be fused.
        return method

    def attribute(self, register: Register, label: str, name: str) -> Any:
        value = self.guards.value(register)
        if not hasattr(value, name):
            self.guards.require("not hasattr({}, {})", register, name)
            raise AttributeError(f"{label} has no attribute {name!r}")
        # A method of the class is called on the proxy, so that what it reads is seen too.
        found = getattr(value, name)
        if (
            isinstance(found, types.MethodType)
            and found.__self__ is value
            and not isinstance(value, types.MethodType)
        ):
            function = self.guards.pin_identity(
                self.guards.compute("getattr({}, {}).__func__", register, name)
            )
            return types.MethodType(self.rebind(function), self._shown[register])
        return self.show(self.guards.compute("getattr({}, {})", register, name), f"{label}.{name}")

    def item(self, register: Register, label: str, key: Any) -> Any:
        return self.show(self.guards.compute("{}[{}]", register, key), f"{label}[{key!r}]")

    def items_of(self, register: Register, label: str) -> list[Any]:
        length = self.guards.pin(self.guards.compute("len({})", register))
        return [self.item(register, label, i) for i in range(length)]

    def rebind(self, function: Any) -> types.FunctionType:
        """A copy of a function that sees stand-ins for all that it does not make itself."""
        guards, code = self.guards, function.__code__
        key = guards.constant(function)
        if key in self._shown:
            known: types.FunctionType = self._shown[key]
            return known
        cells = tuple(types.CellType() for _ in code.co_freevars)
        scope = _Globals(self, function.__globals__)
        copy = self._shown[key] = types.FunctionType(code, scope, function.__name__, None, cells)
        for name, cell, original in zip(
            code.co_freevars, cells, function.__closure__ or (), strict=True
        ):
            if _is_filled(original):
                cell.cell_contents = self.show(guards.compute("{}.cell_contents", original), name)
        if function.__defaults__:
            names = code.co_varnames[
                code.co_argcount - len(function.__defaults__) : code.co_argcount
            ]
            copy.__defaults__ = tuple(map(self._default, function.__defaults__, names))
        copy.__kwdefaults__ = {
            k: self._default(v, k) for k, v in (function.__kwdefaults__ or {}).items()
        }
        before = [id(cell.cell_contents) for cell in cells if _is_filled(cell)]
        self._unchanged.append(
            lambda: (
                len(scope) == 1 and before == [id(c.cell_contents) for c in cells if _is_filled(c)]
            )
        )
        return copy

    def _default(self, value: Any, name: str) -> Any:
        return value if type(value) in NUMBERS else self.show(self.guards.constant(value), name)

    def check_unchanged(self) -> None:
        if not all(check() for check in self._unchanged):
            raise CannotFuse("it assigns to a global or a captured variable")


def _is_filled(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False


class _Globals(dict[str, Any]):
    """Stays empty but for the builtins, so that Python asks `__missing__` for every name."""

    def __init__(self, captures: Captures, real: dict[str, Any]) -> None:
        super().__init__(
            __builtins__={"__import__": self._import, "__build_class__": builtins.__build_class__}
        )
        self._captures, self._real = captures, real

    def __missing__(self, name: str) -> Any:
        captures = self._captures
        if name in self._real:
            return captures.show(captures.guards.compute("{}[{}]", self._real, name), name)
        captures.guards.require("{} not in {}", name, self._real)
        if not hasattr(builtins, name):
            raise KeyError(name)
        return self._super if name == "super" else captures.library.builtin(name)

    def _import(self, name: str, _: Any, __: Any, names: Any, level: int) -> Any:
        module = builtins.__import__(name, self._real, None, names, level)
        return self._captures.show(self._captures.guards.constant(module), name)

    def _super(self, *args: Any) -> Any:
        frame = sys._getframe(1)
        kind, own = args or (
            frame.f_locals["__class__"],
            frame.f_locals[frame.f_code.co_varnames[0]],
        )
        return _Super(
            self._captures, kind.wick_contents() if isinstance(kind, StandIn) else kind, own
        )


class _Super:
    def __init__(self, captures: Captures, kind: type, own: "Proxy") -> None:
        self._captures, self._kind, self._own = captures, kind, own

    def __getattr__(self, name: str) -> Any:
        real = super(self._kind, self._own.wick_type())
        return types.MethodType(self._captures.rebind(getattr(real, name)), self._own)


class Proxy(StandIn):
    """Any other object. Its own attributes have names that the object's will not."""

    wick_captures: Captures
    wick_register: Register
    wick_label: str

    def __init__(self, captures: Captures, register: Register, label: str) -> None:
        vars(self).update(wick_captures=captures, wick_register=register, wick_label=label)

    def _wick_value(self) -> Any:
        return self.wick_captures.guards.value(self.wick_register)

    def _wick_pin(self, template: str, *operands: Any) -> Any:
        guards = self.wick_captures.guards
        return guards.pin(guards.compute(template, self.wick_register, *operands))

    def wick_type(self) -> type:
        return type(self._wick_value())

    def wick_contents(self) -> Any:
        value = self._wick_value()
        if isinstance(value, list):
            return list(self)
        if isinstance(value, type):
            return self.wick_captures.guards.pin_identity(self.wick_register)
        raise CannotFuse(f"it gives {self.wick_label}, a {type(value).__name__}, to an operator")

    def __getattr__(self, name: str) -> Any:
        value = self._wick_value()
        if isinstance(value, dict) and name == "get":
            return lambda key, default=None: self[key] if key in self else default  # noqa: SIM401
        if isinstance(value, dict) and name in ("keys", "values", "items"):
            return getattr({key: self[key] for key in self}, name)
        return self.wick_captures.attribute(self.wick_register, self.wick_label, name)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return list(self)[key]
        key = key.concrete() if isinstance(key, Number) else key
        if (
            isinstance(self._wick_value(), dict)
            and key not in self._wick_value()
            and key not in self
        ):
            raise KeyError(key)
        return self.wick_captures.item(self.wick_register, self.wick_label, key)

    def __iter__(self) -> Iterator[Any]:
        value, captures = self._wick_value(), self.wick_captures
        if isinstance(value, dict | set):
            return iter(list(self._wick_pin("list({})")))
        if not hasattr(value, "__len__"):
            raise CannotFuse(f"it takes items from {self.wick_label}, which would use them up")
        return iter(
            captures.items_of(
                captures.guards.compute("list({})", self.wick_register), self.wick_label
            )
        )

    def __len__(self) -> int:
        return int(self._wick_pin("len({})"))

    def __bool__(self) -> bool:
        return bool(self._wick_pin("bool({})"))

    def __contains__(self, item: Any) -> bool:
        return bool(
            self._wick_pin("{1} in {0}", item.concrete() if isinstance(item, Number) else item)
        )

    def __eq__(self, other: object) -> bool:
        return bool(
            self._wick_pin("{} == {}", other.wick_register if isinstance(other, Proxy) else other)
        )

    def __hash__(self) -> int:
        return hash(self.wick_captures.guards.pin_identity(self.wick_register))

    def __repr__(self) -> str:
        return str(self._wick_pin("repr({})"))

    def __str__(self) -> str:
        return str(self._wick_pin("str({})"))

    def __setattr__(self, name: str, value: Any) -> None:
        # `self.average += x` ends by assigning the tensor that it has updated.
        if not isinstance(value, Tensor) or getattr(self, name, None) is not value:
            raise CannotFuse(f"it assigns to {self.wick_label}.{name}")

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(value, Tensor) or self[key] is not value:
            raise CannotFuse(f"it assigns to an item of {self.wick_label}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        value, torch = self._wick_value(), sys.modules.get("torch")
        if torch and isinstance(value, torch.nn.Module):
            if any(getattr(self, hooks) for hooks in _HOOKS):
                raise CannotFuse(f"it calls {self.wick_label}, which has hooks")
            return self.forward(*args, **kwargs)
        if isinstance(value, type) and issubclass(value, tuple | BaseException):
            return self.wick_contents()(*args, **kwargs)
        if isinstance(value, type) or not isinstance(type(value).__call__, types.FunctionType):
            raise CannotFuse(f"it calls {self.wick_label}, whose effects wick cannot see")
        return self.wick_captures.attribute(self.wick_register, self.wick_label, "__call__")(
            *args, **kwargs
        )
