"""Straight-line Python that fetches a call's inputs, and checks what its trace assumed.

Each line runs once as it is added, which gives the trace its example values. The source holds only
this package's templates, numbered names and the names of libraries' functions. Whatever is the
user's, even an attribute's name, goes in as a constant.
"""

import keyword
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import as_in_eager

Fetch = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | None]


@dataclass(frozen=True)
class Register:
    name: str
    per_position: bool = False  # It holds a list, with the value for each position.


ARGS, KWARGS = Register("args"), Register("kwargs")


def _each(function: Callable[..., Any], listed: tuple[bool, ...], *operands: Any) -> list[Any]:
    length = len(operands[listed.index(True)])
    columns = [x if is_list else [x] * length for x, is_list in zip(operands, listed, strict=True)]
    return list(map(function, *columns))


def _raises(work: Callable[[], Any], kind: type) -> bool:
    try:
        work()
    except Exception as error:
        return type(error) is kind
    return False


# These are quicker written out than called.
_SIGNS: dict[object, str] = {
    operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/",
    operator.floordiv: "//", operator.mod: "%", operator.pow: "**", operator.eq: "==",
    operator.ne: "!=", operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=",
    operator.is_: "is",
}  # fmt: skip


class Guards:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._lines: dict[str, None] = {}
        self._constants: dict[str, Any] = {}
        self._values: dict[str, Any] = {"args": args, "kwargs": kwargs}
        self._known: dict[object, Register] = {}
        self.decisions: list[Register] = []  # The guarded ones that are per position.

    def value(self, register: Register) -> Any:
        return self._values[register.name]

    def constant(self, value: Any) -> Register:
        is_flags = type(value) is tuple and all(type(item) is bool for item in value)
        by_value = is_flags or type(value) in (int, float, str)
        key = (type(value), repr(value)) if by_value else id(value)
        if key not in self._known:
            name = f"k{len(self._constants)}"
            self._constants[name] = self._values[name] = value
            self._known[key] = Register(name)
        return self._known[key]

    def is_constant(self, register: Register) -> bool:
        return register.name in self._constants

    def _fill(self, template: str, operands: Sequence[Any]) -> str:
        registers = (x if isinstance(x, Register) else self.constant(x) for x in operands)
        return template.format(*(register.name for register in registers))

    def compute(self, template: str, *operands: Any) -> Register:
        """An operand is a register, or else a constant."""
        expression = self._fill(template, operands)
        if expression not in self._known:
            name = f"v{len(self._values)}"
            try:
                self._values[name] = eval(expression, {}, self._values)
            except Exception as error:
                # What follows from the error holds only for calls that meet it too.
                escaped = expression.replace("{", "{{").replace("}", "}}")
                self.require(f"{{}}(lambda: {escaped}, {{}})", _raises, type(error))
                as_in_eager(error)
                raise
            self._lines[f"{name} = {expression}"] = None
            self._known[expression] = Register(name)
        return self._known[expression]

    def call(self, function: Callable[..., Any], *operands: Any) -> Register:
        """Calls a function once, on whole lists."""
        return self.compute("{}(" + "{}, " * len(operands) + ")", function, *operands)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Register:
        """Calls a function, at each position if an operand differs by position."""
        listed = tuple(isinstance(x, Register) and x.per_position for x in operands)
        if any(listed):
            return Register(self.call(_each, function, listed, *operands).name, per_position=True)
        if function in _SIGNS:
            return self.compute(f"{{}} {_SIGNS[function]} {{}}", *operands)
        return self.call(function, *operands)

    @staticmethod
    def run_as_eager(function: Callable[..., Any], *operands: Any) -> Any:
        """For a call whose outcome is guarded already."""
        try:
            return function(*operands)
        except Exception as error:
            as_in_eager(error)
            raise

    def require(self, template: str, *operands: Any) -> None:
        self._lines[f"if not ({self._fill(template, operands)}): return None"] = None

    def pin(self, register: Register) -> Any:
        """Holds a register to its present value, which must compare by value, and gives that."""
        value = self.value(register)
        if register.per_position:
            self.require("{} == {}", register, list(value))
            if register not in self.decisions:
                self.decisions.append(register)
        elif value is None or type(value) is bool:
            self.require("{} is {}", register, value)
        elif isinstance(value, float) and value == 0:
            sign = math.copysign(1, value)
            self.require("{0} == 0 and {1}(1, {0}) == {2}", register, math.copysign, sign)
        else:
            self.require("{} == {}" if value == value else "{0} != {0}", register, value)
        return value

    def pin_identity(self, register: Register) -> Any:
        self.require("{} is {}", register, self.value(register))
        return self.value(register)

    def pin_attribute(self, owner: Any, name: str) -> Any:
        """Of a library's module or class. Such a name is safe to write out, and quickest so."""
        value = getattr(owner, name)
        is_safe = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        if is_safe and getattr(owner, name) is value:
            self.require(f"{{}}.{name} is {{}}", owner, value)
        return value

    def pin_type(self, register: Register) -> None:
        self.require("type({}) is {}", register, type(self.value(register)))

    def compile(self, outputs: Sequence[Register]) -> Fetch:
        """A function of a call's arguments that gives the outputs, or None if a guard fails."""
        result = "".join(f"{register.name}, " for register in outputs)
        body = "".join(f"  {line}\n" for line in (*self._lines, f"return ({result})"))
        # A lookup or a sum that fails is a guard that fails. The next trace meets the error itself.
        source = f"def fetch(args, kwargs):\n try:\n{body} except Exception:\n  return None\n"
        namespace = dict(self._constants)
        exec(compile(source, "<wick guards>", "exec"), namespace)
        fetch: Fetch = namespace["fetch"]
        return fetch

    def forget_examples(self) -> None:
        """Symbols form cycles, which must not keep the call's tensors alive."""
        self._values.clear()
