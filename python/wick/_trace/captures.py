"""Shows a traced function its arguments, globals, closure and defaults, and all that they lead to.

Tensors and numbers become inputs, which are fetched again for every call. Other plain values are
guarded. An object is shown through a proxy that does the same for what is read from it, and refuses
to change it. A Python function is shown as a copy whose own globals and closure are treated so.
"""

import enum
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

from .._errors import CannotFuse, Repeated, as_in_eager
from .._values import (
    NUMBERS,
    UNLIKE,
    PerPosition,
    is_numpy_number,
    is_tensor,
    is_torch,
    sequence_like,
)
from .functions import Copy
from .graph import Trace
from .guards import Register
from .library import Library
from .modes import guard_settings
from .numbers import Number
from .origins import is_library, module_of
from .proxy import Proxy
from .symbols import Tensor

_BY_VALUE = (str, bytes, range, slice, frozenset)
_BY_VALUE_IN_LIBRARIES = ("dtype", "device", "memory_format", "layout", "Size", "finfo", "iinfo")
_GRAD_MODES = ("torch.utils._contextlib", "torch.autograd.grad_mode")


class Inlined:
    """A callable that, inside a traced function, is traced as its `__wrapped__`."""

    __wrapped__: Callable[..., Any]


def _compares_by_value(value: Any) -> bool:
    kind = type(value)
    if kind.__module__.startswith(("torch", "numpy")):
        return kind.__name__ in _BY_VALUE_IN_LIBRARIES or kind.__name__.endswith("DType")
    return kind in _BY_VALUE


def _is_method_of(value: Any, kinds: Any) -> bool:
    return isinstance(value, types.MethodType) and isinstance(value.__func__, kinds)


class Captures:
    def __init__(self, trace: Trace, arguments: list[Register]) -> None:
        self.trace, self.guards = trace, trace.guards
        self.library = Library(self)
        self._tensors: dict[Register, Tensor] = {}
        self._arguments = set(arguments)
        self._shown: dict[Register, Any] = {}
        self._first_paths: dict[int, Register] = {}
        self._copies: dict[Register, Copy] = {}

    def show(self, register: Register, label: str) -> Any:
        if register not in self._shown:
            self._shown[register] = self._stand_in(register, label)
        return self._shown[register]

    def show_function(self, function: Callable[..., Any]) -> Any:
        """The traced function itself, or a method. It is copied even if a library wrote it."""
        register = self.guards.constant(function)
        is_operator = module_of(function) == "torch.nn.functional"
        if isinstance(function, types.FunctionType) and not is_operator:
            return self._copy(register).function
        return self.show(register, getattr(function, "__name__", "the function"))

    def _first_path(self, register: Register) -> Register:
        """One object that is reached in two ways has one stand-in, so `is` and updates work."""
        first = self._first_paths.setdefault(id(self.guards.value(register)), register)
        if first != register:
            self.guards.require("{} is {}", register, first)
        return first

    def _copy(self, register: Register) -> Copy:
        register = self._first_path(register)
        if register not in self._copies:
            self._copies[register] = Copy(self, register)
            self._copies[register].fill()
        return self._copies[register]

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
            symbol = Number.of_register(self.trace, listed, label)
        # Even if it is not used, it makes this a call on lists, of its length.
        _ = self.trace.input(listed, label) if isinstance(symbol, Tensor) else symbol.node
        return symbol

    def _tensor(self, register: Register, label: str, example: Any) -> Tensor:
        if is_torch(example):
            guard_settings(self.trace)
        if self.trace.compares_identities and example is not None:
            same = self._same_tensor(register, list(self._tensors))
            if same is not None:
                return same
        self._tensors[register] = Tensor.of_input(self.trace, register, label)
        return self._tensors[register]

    def _same_tensor(self, register: Register, earlier: list[Register]) -> Tensor | None:
        """Two that are both captured are left to `guard_identities`, since they may be many."""
        for other in earlier:
            if any(x.per_position or x in self._arguments for x in (register, other)):
                is_same = self.guards.apply(operator.is_, register, other)
                if self.trace.decide(is_same):
                    return self._tensors[other]
        return None

    def compare_identities(self) -> None:
        """From here on one tensor is one symbol. Otherwise only the engine asks, and for less."""
        if self.trace.compares_identities or not self.trace.is_user_code:
            return
        self.trace.compares_identities = True
        shown = [x for x in self._tensors if not x.per_position or self.guards.value(x)]
        if any(self._same_tensor(x, shown[:i]) is not None for i, x in enumerate(shown)):
            raise Repeated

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
            copy = self._copy(register)
            self._shown[register] = copy.function
            copy.fill_attributes()
            return copy.function
        guards.pin_type(register)
        if is_tensor(value):
            return self._tensor_by_any_path(register, label)
        if type(value) in NUMBERS or is_numpy_number(value):
            return Number.of_register(self.trace, register, label)
        if _compares_by_value(value):
            return guards.pin(register)
        return self._composite(register, label)

    def _tensor_by_any_path(self, register: Register, label: str) -> Any:
        value = self.guards.value(register)
        first = self._first_paths.get(id(value))
        if first is not None and {first, register} <= self._arguments:
            return self._tensor(register, label, value)
        first = self._first_path(register)
        return self._tensor(register, label, value) if first == register else self._shown[first]

    def _composite(self, register: Register, label: str) -> Any:
        value = self.guards.value(register)
        if isinstance(value, tuple):
            return sequence_like(value, self.items_of(register, label))
        if isinstance(value, types.MethodType) and module_of(value.__func__) in _GRAD_MODES:
            return self._grad_mode(register)
        if _is_method_of(value, types.FunctionType | Inlined):
            function = self.show(self.guards.compute("{}.__func__", register), label)
            owner = self.guards.compute("{}.__self__", register)
            return types.MethodType(function, self.show(owner, label.rpartition(".")[0]))
        if isinstance(value, functools.partial):
            function, args, keywords = (
                self.attribute(register, label, name) for name in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)
        if isinstance(value, Inlined):
            return self.attribute(register, label, "__wrapped__")
        first = self._first_path(register)
        return Proxy(self, register, label) if first == register else self._shown[first]

    def _grad_mode(self, register: Register) -> Any:
        """What a function decorated with torch.no_grad calls to enter that mode."""
        method = self.guards.pin_identity(register)
        # This refuses the modes that cannot be fused.
        mode = method.__self__
        self.library.show(type(mode))(*[mode.mode] if hasattr(mode, "mode") else ())
        return method

    def attribute(self, register: Register, label: str, name: str) -> Any:
        value = self.guards.value(register)
        if not hasattr(value, name):
            self.guards.require("not hasattr({}, {})", register, name)
            raise as_in_eager(AttributeError(f"{label} has no attribute {name!r}"))
        # A method of the class is called on the proxy, so that what it reads is seen too.
        found = getattr(value, name)
        if _is_method_of(found, types.FunctionType) and found.__self__ is value:
            function = self.guards.compute("getattr({}, {}).__func__", register, name)
            return types.MethodType(self._copy(function).function, self._shown[register])
        return self.show(self.guards.compute("getattr({}, {})", register, name), f"{label}.{name}")

    def item(self, register: Register, label: str, key: Any) -> Any:
        return self.show(self.guards.compute("{}[{}]", register, key), f"{label}[{key!r}]")

    def items_of(self, register: Register, label: str) -> list[Any]:
        length = self.guards.pin(self.guards.compute("len({})", register))
        return [self.item(register, label, i) for i in range(length)]

    def check_unchanged(self) -> None:
        for copy in self._copies.values():
            copy.check_unchanged()

    def guard_identities(self) -> None:
        captured = [x for x in self._tensors if not x.per_position and x not in self._arguments]
        if self.trace.compares_identities and captured[1:]:
            template = "len({{" + "id({}), " * len(captured) + "}})"
            self.guards.pin(self.guards.compute(template, *captured))
