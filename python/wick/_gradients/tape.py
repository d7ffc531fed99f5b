"""The values of a graph's forward and backward passes, on which the rules are written.

Every operator of ops.def is a method of a value, which becomes its first operand.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._errors import CannotFuse
from .._tables import REQUIRED, parameters_of
from . import facts
from .facts import Answer, Facts, Position

Operand = Any  # A value, a constant, or a list of those.


class Source(NamedTuple):
    """An input that a value has a gradient from."""

    input: int
    is_through_total: bool  # So from every position, and not only from the value's own.


def _operator(name: str) -> Callable[["Value", Operand], "Value"]:
    return lambda own, other: own.tape.apply(name, own, other)


def _reflected(name: str) -> Callable[["Value", Operand], "Value"]:
    return lambda own, other: own.tape.apply(name, other, own)


class Value:
    """A node, as in _values.py. `==` is identity: the operator is `eq`."""

    def __init__(self, tape: "Tape", kind: str, detail: Any, operands: tuple["Value", ...]) -> None:
        self.tape, self.kind, self.detail, self.operands = tape, kind, detail, operands
        self.order = len(tape.values)
        # The node of the user's graph that has this one's dtype and shape. Facts are known of that.
        self.origin: int | None = None
        self.sources: frozenset[Source] = frozenset()
        self.is_of_backward: bool = any(x.is_of_backward for x in operands)

    def __getattr__(self, name: str) -> Callable[..., "Value"]:
        if name not in _core.OPERATORS:
            raise AttributeError(name)
        return functools.partial(self.tape.apply, name, self)

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("true_divide"), _reflected("true_divide")
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")

    def __neg__(self) -> "Value":
        return self.neg()

    def __bool__(self) -> bool:
        raise TypeError("a value of a graph is not known while it is differentiated")

    @property
    def op(self) -> str:
        return str(self.detail).removesuffix("_") if self.kind == "op" else ""

    @functools.cached_property
    def arguments(self) -> dict[str, "Value"]:
        names = (name.lstrip("*") for name in parameters_of(self.op))
        return dict(zip(names, self.operands, strict=True))

    def item(self, index: int) -> "Value":
        return self.operands[index] if self.kind == "list" else self.getitem(index)

    # ---- Facts ----

    def ask(self, question: Callable[[Position, int], Answer]) -> Answer:
        assert self.origin is not None, "a rule asked about a value that is not of the user's graph"
        return self.tape.facts.ask(question, self.origin)

    def _is_a(self, kind: str) -> bool:
        return self.kind not in ("constant", "list") and self.ask(facts.kind_of) == kind

    @property
    def is_tensor(self) -> bool:
        return self._is_a("tensor")

    @property
    def is_list(self) -> bool:
        return self.kind == "list" or self._is_a("list")

    @property
    def is_none(self) -> bool:
        return self.detail is None if self.kind == "constant" else self._is_a("other")

    @property
    def is_flag(self) -> bool:
        if self.kind == "constant":
            return isinstance(self.detail, bool)
        return self._is_a("number") and self.ask(facts.is_bool)

    @property
    def is_complex(self) -> bool:
        if self.kind == "constant":
            return isinstance(self.detail, complex)
        return self.kind != "list" and self.ask(facts.is_complex)

    @property
    def rank(self) -> int:
        return self.ask(facts.rank_of)

    @property
    def items(self) -> list["Value"]:
        """Of a list. A lone number is taken for a list of one, as sizes and axes are."""
        if not self.is_list:
            return [self]
        count = len(self.operands) if self.kind == "list" else self.ask(facts.item_count_of)
        return [self.item(i) for i in range(count)]

    @property
    def item_index(self) -> int:
        """Of an item that was taken from a list: its place from the start."""
        whole, index = self.operands
        return int(index.constant) % len(whole.items)

    @property
    def constant(self) -> Any:
        """What a flag, an axis or a string is, in every call that the derivation serves."""
        if self.kind == "constant":
            return self.detail
        if self.is_none:
            return None
        number = self.ask(facts.number_of)
        if number is None:
            raise CannotFuse("its gradient depends on a number that may change at every call")
        return number


class Statistic(NamedTuple):
    """A reduction, which the forward pass could save."""

    reduced: Value  # Of the user's graph.
    is_scalar: bool


class Tape:
    def __init__(self, known: Facts) -> None:
        self.facts = known
        self.values: list[Value] = []
        self.statistics: dict[Value, Statistic] = {}  # Those that rules have made.
        # How the backward pass computes a value from its statistics, in place of repeating it.
        self.recomputations: dict[Value, Value] = {}
        # The copies that stand for updates under no_grad, where the gradient goes to the old value.
        self.unseen_updates: set[Value] = set()
        self._known: dict[object, Value] = {}

    def add(self, kind: str, detail: Any, operands: tuple[Value, ...] = ()) -> Value:
        """A new value, even if there is an equal one."""
        made = Value(self, kind, detail, operands)
        self.values.append(made)
        self._known.setdefault((kind, repr(detail), operands), made)
        return made

    def _find_or_add(self, kind: str, detail: Any, operands: tuple[Value, ...] = ()) -> Value:
        found = self._known.get((kind, repr(detail), operands))
        return self.add(kind, detail, operands) if found is None else found

    def value_of(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, list | tuple):
            return self._find_or_add("list", None, tuple(map(self.value_of, operand)))
        return self._find_or_add("constant", operand)

    def dtype_named(self, name: str) -> Value:
        return self.value_of(_core.DTYPES[name])

    def bind(self, name: str, *args: Operand, **kwargs: Operand) -> tuple[Value, ...]:
        """An operand for each parameter. One that gathers must be given as a list."""
        rest = list(parameters_of(name).items())[len(args) :]
        operands = [*args, *(kwargs.pop(key, default) for key, default in rest)]
        assert not kwargs, name
        assert not any(x is REQUIRED for x in operands), name
        return tuple(map(self.value_of, operands))

    def apply(self, name: str, *args: Operand, **kwargs: Operand) -> Value:
        return self._find_or_add("op", name, self.bind(name, *args, **kwargs))

    def statistic(self, value: Value, of: Value, is_scalar: bool = False) -> Value:
        self.statistics[value] = Statistic(of, is_scalar)
        return value
