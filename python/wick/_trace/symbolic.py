"""The trace's numbers as PyTorch's SymInts and SymFloats, so that its own code can work on them.

Arithmetic on them stays arithmetic in the graph, and a branch on them becomes a check there. The
engine settles a check of sizes when it plans a call, so one trace serves every size that passes.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.fx.experimental.sym_node  # Importing it gives SymInt its operators.

from .._aten.calls import SYMBOLIC
from .arithmetic import ON_NUMBERS
from .graph import Trace
from .numbers import Number, on_numbers
from .recording import require

_BY_KIND: dict[type, Any] = {int: torch.SymInt, float: torch.SymFloat}


class Assumptions:
    """The branches that PyTorch's code has taken, which later calls must take too."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.gave_plain_number = False
        self._made: set[object] = set()

    @property
    def are_of_sizes(self) -> bool:
        return bool(self._made)

    def assume(self, condition: "_Node") -> bool:
        number, trace = condition.value, self.trace
        if not isinstance(number, Number) or not number.varies:
            return bool(number)
        if condition.key not in self._made:
            self._made.add(condition.key)
            require(number if condition.hint else Number(trace, "eq", number, False))
        if trace.is_careful:  # It has the checks too, so that its graph is no new one to compile.
            return bool(number)
        trace.took_shortcut = True
        return bool(condition.hint)

    def fix(self, size: "_Node") -> Any:
        """For code that needs one size as a plain number. The other sizes may still change."""
        trace = self.trace
        trace.distrusts_literals = True
        plain = Number.of_register(trace, trace.guards.constant(size.hint), "a number")
        self.assume(_computed("eq", size, _Node(self, plain, size.hint, plain.key)))
        return size.hint


def symbolic(assumptions: Assumptions, number: Number) -> Any:
    if number.kind not in _BY_KIND:
        return number.concrete()
    return _BY_KIND[number.kind](_Node(assumptions, number, number.hint, number.key))


def number_of(value: Any) -> Any:
    """The reverse of `symbolic`. Anything else is given back as it is."""
    return value.node.value if isinstance(value, SYMBOLIC) else value


def _operator(op: str) -> Callable[..., "_Node"]:
    return lambda *operands: _computed(op, *operands)


def _computed(op: str, *operands: "_Node") -> "_Node":
    assumptions, values = operands[0].assumptions, [x.value for x in operands]
    hint = ON_NUMBERS[op](*(x.hint for x in operands))
    numbers = [x for x in values if isinstance(x, Number)]
    compares_itself = op in ("eq", "ne") and operands[0].key == operands[1].key
    if not numbers or (compares_itself and operands[0].is_int()):
        return _constant(operands[0], hint)
    if any(x.varies for x in numbers):
        # Unlike the user's own arithmetic, this is not computed unless something needs it.
        value = Number(assumptions.trace, op, *values)
    else:
        value = on_numbers(assumptions.trace, op, *values)
    return _Node(assumptions, value, hint, (op, *(x.key for x in operands)))


def _constant(like: "_Node", value: Any) -> "_Node":
    return _Node(like.assumptions, value, value, repr(value))


class _Node:
    """What a SymInt holds. PyTorch names the methods, and calls them from Python and from C++.

    One that is missing here fails the attempt, which is then made again with plain numbers.
    """

    expr = None  # There is no sympy expression, so nothing is known of it without a guard.

    def __init__(self, assumptions: Assumptions, value: Any, hint: Any, key: object) -> None:
        """`hint` is its value in this call. Nodes with equal keys are equal in every call."""
        self.assumptions, self.value, self.hint, self.key = assumptions, value, hint, key

    add, sub, mul, neg, abs = map(_operator, ("add", "sub", "mul", "neg", "abs"))
    eq, ne, lt, le, gt, ge = map(_operator, ("eq", "ne", "lt", "le", "gt", "ge"))
    truediv = int_truediv = float_truediv = _operator("true_divide")
    floordiv = int_floordiv = _operator("floor_divide")
    mod = _operator("remainder")
    sym_and = and_ = _operator("bitwise_and")
    sym_or = or_ = _operator("bitwise_or")
    sym_ite = _operator("where")
    wrap_int = wrap_float = wrap_bool = _constant

    def _either(self, better: str, other: "_Node") -> "_Node":
        return _computed("where", _computed(better, other, self), other, self)

    sym_min = functools.partialmethod(_either, "lt")
    sym_max = functools.partialmethod(_either, "gt")

    def sym_not(self) -> "_Node":
        return _computed("eq", self, _constant(self, False))

    def sym_float(self) -> "_Node":
        return _computed("mul", self, _constant(self, 1.0))

    def clone(self) -> "_Node":
        return self

    def guard_bool(self, *_: Any) -> bool:
        return self.assumptions.assume(self)

    bool_ = expect_true = guard_size_oblivious = guard_or_false = guard_or_true = guard_bool

    def guard_int(self, *_: Any) -> int:
        return int(self._plain())

    int_ = guard_int

    def guard_float(self, *_: Any) -> float:
        return float(self._plain())

    def _plain(self) -> Any:
        self.assumptions.gave_plain_number = True
        is_varying = isinstance(self.value, Number) and self.value.varies
        return self.assumptions.fix(self) if is_varying else self.value

    def statically_known_true(self, *_: Any) -> bool:
        return self.is_constant() and bool(self.value)

    def maybe_as_int(self) -> Any:
        return self.value if self.is_constant() and self.is_int() else None

    def is_constant(self) -> bool:
        return not isinstance(self.value, Number)

    def is_int(self) -> bool:
        return type(self.hint) is int

    def is_float(self) -> bool:
        return type(self.hint) is float

    def is_bool(self) -> bool:
        return type(self.hint) is bool

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def _graph_repr(self) -> Any:
        return repr(self.hint)

    __repr__ = str = _graph_repr
