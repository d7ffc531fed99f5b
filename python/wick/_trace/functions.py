"""Copies of Python functions that see stand-ins for all that they do not make themselves."""

import builtins
import dis
import sys
import types
from typing import TYPE_CHECKING, Any

from .._errors import CannotFuse
from .._values import NUMBERS
from .guards import Register
from .proxy import Proxy
from .symbols import StandIn

if TYPE_CHECKING:
    from .captures import Captures

# These ask an object for its real type, which a symbol cannot feign.
_PATTERNS = {dis.opmap[name] for name in ("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE")}


def _matches_types(code: types.CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return not _PATTERNS.isdisjoint(code.co_code[::2]) or any(map(_matches_types, inner))


def _is_filled(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False


class Copy:
    """It is guarded by its code, so a closure that is made afresh for each call is no new case."""

    def __init__(self, captures: "Captures", register: Register) -> None:
        self._captures, self._register = captures, register
        guards = captures.guards
        self._original = original = guards.value(register)
        if not guards.is_constant(register):
            guards.require(
                "{0}.__code__ is {1} and {0}.__globals__ is {2}",
                register,
                original.__code__,
                original.__globals__,
            )
        self._cells = tuple(types.CellType() for _ in original.__code__.co_freevars)
        self._scope = _Globals(captures, original.__globals__)
        self.function = types.FunctionType(
            original.__code__, self._scope, original.__name__, None, self._cells
        )
        self._at_first: list[Any] = []

    def fill(self) -> None:
        """A second step, since a function may lead back to itself."""
        captures, original, copy = self._captures, self._original, self.function
        if _matches_types(copy.__code__):
            raise CannotFuse("it has a match statement with a pattern of a class, a list or a dict")
        for i, (name, cell) in enumerate(zip(copy.__code__.co_freevars, self._cells, strict=True)):
            if _is_filled(original.__closure__[i]):
                contents = captures.guards.compute(
                    f"{{}}.__closure__[{i}].cell_contents", self._register
                )
                cell.cell_contents = captures.show(contents, name)
        if original.__defaults__:
            copy.__defaults__ = self._defaults("__defaults__")
        if original.__kwdefaults__:
            copy.__kwdefaults__ = dict(self._defaults("__kwdefaults__"))
        self._at_first = self._variables()

    def _defaults(self, name: str) -> Any:
        """Plain ones count as literals."""
        guards = self._captures.guards
        register = guards.compute(f"{{}}.{name}", self._register)
        found = guards.value(register)
        values = found.values() if isinstance(found, dict) else found
        if all(x is None or isinstance(x, (str, *NUMBERS)) for x in values):
            guards.require("{} == {}", register, type(found)(found))
            items = "{}.values()" if isinstance(found, dict) else "{}"
            guards.require(f"[*map(type, {items})] == {{}}", register, [*map(type, values)])
            return found
        return self._captures.show(register, "the defaults")

    def fill_attributes(self) -> None:
        guards = self._captures.guards
        attributes = guards.compute("{}.__dict__", self._register)
        for name in guards.pin(guards.compute("[*{}]", attributes)):
            if not name.startswith("__"):
                vars(self.function)[name] = self._captures.item(
                    attributes, self.function.__name__, name
                )
        self._at_first = self._variables()

    def _variables(self) -> list[Any]:
        cells = (cell.cell_contents for cell in self._cells if _is_filled(cell))
        return [*cells, *self._scope.values(), *vars(self.function).values()]

    def check_unchanged(self) -> None:
        if list(map(id, self._variables())) != list(map(id, self._at_first)):
            raise CannotFuse("it assigns to a global or a captured variable")


class _Globals(dict[str, Any]):
    """Stays empty but for the builtins, so that Python asks `__missing__` for every name."""

    def __init__(self, captures: "Captures", real: dict[str, Any]) -> None:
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
    def __init__(self, captures: "Captures", kind: type, own: Proxy) -> None:
        self._captures, self._kind, self._own = captures, kind, own

    def __getattr__(self, name: str) -> Any:
        real = super(self._kind, self._own.wick_type())
        return types.MethodType(self._captures.show_function(getattr(real, name)), self._own)
