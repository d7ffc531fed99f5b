"""Copies of Python functions that see stand-ins for all that they do not make themselves."""

import builtins
import dis
import functools
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._errors import CannotFuse, TraceFailed, is_eagers
from .._values import NUMBERS
from .guards import Register
from .proxy import Capturing, Proxy

# These ask an object for its real type, which a symbol cannot feign.
_PATTERNS = ("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE")


class _Features(NamedTuple):
    matches_types: bool
    catches: bool
    compares_identities: bool


def _pairs_of_instructions(code: types.CodeType) -> Iterator[tuple[dis.Instruction, ...]]:
    yield from itertools.pairwise(dis.get_instructions(code))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _pairs_of_instructions(inner)


@functools.lru_cache(maxsize=1024)
def _features_of(code: types.CodeType) -> _Features:
    pairs = [(first.opname, second.opname) for first, second in _pairs_of_instructions(code)]
    return _Features(
        matches_types=any(name in _PATTERNS for name, _ in pairs),
        # A `with` has a handler too, but what could swallow an error there is noted by itself.
        catches=any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in pairs),
        compares_identities=any(a != "LOAD_CONST" and b == "IS_OP" for a, b in pairs),
    )


def _is_filled(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False


class Copy:
    """It is guarded by its code, so a closure that is made afresh for each call is no new case."""

    def __init__(self, captures: Capturing, register: Register) -> None:
        self._captures, self._register = captures, register
        guards = captures.guards
        self._original = original = guards.value(register)
        if not guards.is_constant(register):
            guards.require("{}.__code__ is {}", register, original.__code__)
            guards.require("{}.__globals__ is {}", register, original.__globals__)
        self._cells = tuple(types.CellType() for _ in original.__code__.co_freevars)
        self._scope = _Globals(captures, original.__globals__)
        self.function = types.FunctionType(
            original.__code__, self._scope, original.__name__, None, self._cells
        )
        self._at_first: list[Any] = []

    def fill(self) -> None:
        """A second step, since a function may lead back to itself."""
        captures, original, copy = self._captures, self._original, self.function
        guards, features = captures.guards, _features_of(copy.__code__)
        if features.matches_types:
            raise CannotFuse("it has a match statement with a pattern of a class, a list or a dict")
        captures.trace.catches |= features.catches
        if features.compares_identities:
            captures.compare_identities()
        for i, (name, cell) in enumerate(zip(copy.__code__.co_freevars, self._cells, strict=True)):
            if _is_filled(original.__closure__[i]):
                path = f"{{}}.__closure__[{i}].cell_contents"
                cell.cell_contents = captures.show(guards.compute(path, self._register), name)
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
        guards, copy = self._captures.guards, self.function
        attributes = guards.compute("{}.__dict__", self._register)
        for name in guards.pin(guards.compute("[*{}]", attributes)):
            if not name.startswith("__"):
                vars(copy)[name] = self._captures.item(attributes, copy.__name__, name)
        self._at_first = self._variables()

    def _variables(self) -> list[Any]:
        cells = (cell.cell_contents for cell in self._cells if _is_filled(cell))
        return [*cells, *self._scope.values(), *vars(self.function).values()]

    def check_unchanged(self) -> None:
        if list(map(id, self._variables())) != list(map(id, self._at_first)):
            raise CannotFuse("it assigns to a global or a captured variable")


class _Globals(dict[str, Any]):
    """Stays empty but for the builtins, so that Python asks `__missing__` for every name."""

    def __init__(self, captures: Capturing, real: dict[str, Any]) -> None:
        super().__init__(
            __builtins__={"__import__": self._import, "__build_class__": builtins.__build_class__}
        )
        self._captures, self._real = captures, real
        self._callers_error = sys.exception()

    def _check_caught(self) -> None:
        """An `except` looks its class up while an error is in hand. A symbol may be the cause."""
        error = sys.exception()
        is_new = error is not None and error is not self._callers_error
        if is_new and isinstance(error, TypeError | AttributeError) and not is_eagers(error):
            raise TraceFailed(f"it catches a {type(error).__name__}: {error}")

    def __missing__(self, name: str) -> Any:
        captures = self._captures
        self._check_caught()
        if name in self._real:
            return captures.show(captures.guards.compute("{}[{}]", self._real, name), name)
        captures.guards.require("{} not in {}", name, self._real)
        if not hasattr(builtins, name):
            raise KeyError(name)
        return self._super if name == "super" else captures.library.attribute(builtins, name)

    def _import(self, name: str, _: Any, __: Any, names: Any, level: int) -> Any:
        module = builtins.__import__(name, self._real, None, names, level)
        return self._captures.show(self._captures.guards.constant(module), name)

    def _super(self, *args: Any) -> Any:
        frame = sys._getframe(1)
        kind, own = args or [frame.f_locals[x] for x in ("__class__", frame.f_code.co_varnames[0])]
        kind = kind.wick_contents() if isinstance(kind, Proxy) else kind
        return _Super(self._captures, kind, own)


class _Super:
    def __init__(self, captures: Capturing, kind: type, own: Proxy) -> None:
        self._captures, self._kind, self._own = captures, kind, own

    def __getattr__(self, name: str) -> Any:
        real = super(self._kind, type(self._own.wick_value()))
        return types.MethodType(self._captures.show_function(getattr(real, name)), self._own)
