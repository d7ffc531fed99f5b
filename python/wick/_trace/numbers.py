"""What stands for numbers while a function is traced."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from .._values import NUMBERS, is_numpy_number
from .arithmetic import GIVE_BOOLS, KEEP_INTEGERS, NEVER_FAIL, ON_NUMBERS, evaluate, plain
from .graph import Detail, Trace
from .guards import Register
from .recording import Operand, Symbol, record


class Number(Symbol):
    """A value in a register, a size, or arithmetic that is left to the engine.

    Python does the arithmetic that it can do once a call. What differs by size or position joins
    the graph, or the guards, when it is needed. The engine refuses where it would not be Python's.
    """

    def __init__(self, trace: Trace, op: str, *operands: Operand) -> None:
        self.trace, self._op, self._operands = trace, op, operands
        self._node: int | None = None
        self._register: Register | None = operands[0] if op == "input" else None
        self._kind: type | None = None
        self.function = ON_NUMBERS.get(op)
        self.is_of_sizes = op in ("size", "numel")
        # A NumPy scalar promotes arrays, where a Python number does not.
        self.numpy_dtype: Any = None

    @classmethod
    def of_register(cls, trace: Trace, register: Register, label: str) -> "Number":
        made, example = cls(trace, "input", register, label), trace.example(register)
        if is_numpy_number(example):
            made.numpy_dtype = example.dtype
            made.guard_type()
            trace.guard_errstate()
        return made

    @property
    def varies(self) -> bool:
        return self._op != "input" or self.register.per_position

    @property
    def example(self) -> Any:
        """Some number of its kind, or else 1. Asking guards nothing."""
        return self.trace.example(self.register) if self._op == "input" else 1

    @property
    def hint(self) -> Any:
        """Its value in this call. Asking holds later calls only to the dtypes and ranks."""
        if self._op == "input":
            return plain(self.example)
        if self.function:
            return self.function(*(x.hint if isinstance(x, Number) else x for x in self._operands))
        shape = self.trace.layout(self._operands[0].node, Detail.KINDS)[1]
        return shape[self._operands[1]] if self._op == "size" else math.prod(shape)

    @property
    def key(self) -> object:
        """Numbers with equal keys are equal in every call."""
        if self._op == "input":
            return self.register
        return self._op, *(
            x.key if isinstance(x, Number) else x.node if isinstance(x, Symbol) else repr(x)
            for x in self._operands
        )

    @property
    def node(self) -> int:
        if self._op == "input":
            register, label = self._operands
            if not isinstance(self.example, NUMBERS):
                register = self.trace.guards.apply(plain, register)
            return self.trace.input(register, label)
        if self._node is None:
            self._node = record(self.trace, self._op, *self._operands)
        return self._node

    @property
    def register(self) -> Register:
        if self._register is None:
            self._register = self._compute()
        return self._register

    def _compute(self) -> Register:
        if self.function:
            return evaluate(self.trace, self.function, _registers(self._operands))
        shape = self.trace.layout(self._operands[0].node, Detail.SIZES)[1]
        size = shape[self._operands[1]] if self._op == "size" else math.prod(shape)
        return self.trace.guards.constant(size)

    def compute_if_unused(self) -> None:
        """The plain function fails on it, whether or not anything needs the result."""
        if self._node is None and self._register is None:
            self._register = self._compute()

    def guard_type(self) -> None:
        guards, register = self.trace.guards, self.register
        if not register.per_position:
            guards.pin_type(register)
        elif len(kinds := set(map(type, guards.value(register)))) == 1:
            guards.require("{{*map(type, {})}} == {}", register, kinds)
        else:
            guards.pin(guards.apply(type, register))

    @property
    def kind(self) -> type:
        """The Python type of its value."""
        if self._kind is None:
            self._kind = self._kind_by_rule()
        if self._kind is None:
            self.guard_type()
            self._kind = type(plain(self.trace.example(self.register)))
        return self._kind

    def _kind_by_rule(self) -> type | None:
        if self._op in ("input", "size", "numel"):
            return None if self._op == "input" else int
        if self._op in GIVE_BOOLS:
            return bool
        operands = self._operands[self._op == "where" :]
        kinds = {x.kind if isinstance(x, Number) else type(plain(x)) for x in operands}
        if kinds == {int} and self._op in KEEP_INTEGERS:
            return int
        is_real = kinds <= {int, float} and (float in kinds or self._op == "true_divide")
        return float if is_real else None

    def concrete(self) -> Any:
        self.trace.distrusts_literals = True
        return self.trace.decide(self.register)

    def __bool__(self) -> bool:
        return bool(self.trace.decide(self.trace.guards.apply(bool, self.register)))

    def __index__(self) -> int:
        return operator.index(self.concrete())

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __complex__(self) -> complex:
        return complex(self.concrete())

    def __round__(self, digits: Any = None) -> Any:
        return computed(self.trace, round, self, digits)

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.trace.guards.run_as_eager(getattr, self.concrete(), name)

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __repr__(self) -> str:
        return repr(self.concrete())

    def __format__(self, specification: str) -> str:
        return format(self.concrete(), specification)


def _registers(operands: tuple[Operand, ...]) -> list[Any]:
    return [x.register if isinstance(x, Number) else x for x in operands]


def computed(trace: Trace, function: Callable[..., Any], *operands: Operand) -> Number:
    """What Python itself makes of some numbers, at every call."""
    made = Number.of_register(trace, evaluate(trace, function, _registers(operands)), "a number")
    made.is_of_sizes = any(isinstance(x, Number) and x.is_of_sizes for x in operands)
    if function is operator.pow:
        made.guard_type()  # It alone gives an int, a float or a complex by its operands' values.
    return made


def on_numbers(
    trace: Trace, op: str, *operands: Operand, function: Any = None, dtype: Any = None
) -> Number:
    """`function` is how the program spelt the operator, and `dtype` is NumPy's for the result."""
    function = function or ON_NUMBERS[op]
    numbers = [x for x in operands if isinstance(x, Number)]
    strong = [x.dtype for x in operands if is_numpy_number(x)]
    strong += [x.numpy_dtype for x in numbers if x.numpy_dtype is not None]
    is_narrow = any(x != "float64" and x != "int64" for x in strong) or dtype == "float16"
    needs_python = trace.is_careful or is_narrow or (trace.catches and op not in NEVER_FAIL)
    if needs_python or not any(x.varies for x in numbers):
        return computed(trace, function, *operands)
    made = Number(trace, op, *operands)
    made.function, made.is_of_sizes = function, any(x.is_of_sizes for x in numbers)
    if dtype is None and strong and op not in GIVE_BOOLS and function.__module__ != "math":
        dtype = sys.modules["numpy"].result_type(made.kind(0), *strong)
    made.numpy_dtype = dtype
    trace.took_shortcut = True
    if op not in NEVER_FAIL:
        trace.deferred.append(made)
    return made


def is_number(value: object) -> bool:
    return isinstance(value, (Number, *NUMBERS)) or is_numpy_number(value)
