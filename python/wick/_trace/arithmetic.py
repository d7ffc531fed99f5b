"""Arithmetic on numbers, done by Python itself in a call's guards."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._tables import operators_with
from .._values import is_numpy_number
from .graph import Trace
from .guards import Register


def _where(condition: Any, yes: Any, no: Any) -> Any:
    return yes if condition else no


# By the name of Python's special method, without its underscores: the operator.
BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "true_divide", "pow": "pow",
    "floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
}  # fmt: skip
_UNARY = {"neg": "neg", "pos": "positive", "abs": "abs", "invert": "bitwise_not"}
SPECIAL_METHODS = BINARY | _UNARY | {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_OF_MATH = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh
    tanh asinh acosh atanh erf erfc lgamma hypot copysign fmod isnan isinf isfinite"""

# By operator: how Python computes it.
ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, f"__{name}__") for name, op in SPECIAL_METHODS.items()},
    **{name: getattr(math, name) for name in _OF_MATH.split()},
    "where": _where,
}

KEEP_INTEGERS = ("add", "sub", "mul", "floor_divide", "remainder", "neg", "abs", "where")
GIVE_BOOLS = operators_with("INTEGRAL") & ON_NUMBERS.keys()
NEVER_FAIL = ("add", "sub", "mul", "neg", "abs", "positive", "where", *GIVE_BOOLS)


def plain(number: Any) -> Any:
    return number.item() if is_numpy_number(number) else number


class _Failed(int):
    """Holds the place of a result, at a position that goes on by another branch."""

    kind: type[Exception]


def _outcome(function: Callable[..., Any], *operands: Any) -> Any:
    try:
        return function(*operands)
    except Exception as error:
        failed = _Failed()
        failed.kind = type(error)
        return failed


def _failure_of(outcome: Any) -> type[Exception] | None:
    return outcome.kind if type(outcome) is _Failed else None


def _under(settings: dict[str, Any], function: Callable[..., Any], *operands: Any) -> Any:
    with sys.modules["numpy"].errstate(**settings):
        return function(*operands)


def evaluate(trace: Trace, function: Callable[..., Any], operands: Sequence[Any]) -> Register:
    """Raises what the function does, in the traced function and for just the calls that would."""
    guards = trace.guards
    if settings := trace.own_errstate():
        function, operands = _under, (settings, function, *operands)
    is_listed = any(isinstance(x, Register) and x.per_position for x in operands)
    if not is_listed or not (trace.catches or trace.is_careful):
        return guards.apply(function, *operands)
    outcomes = guards.apply(_outcome, function, *operands)
    if trace.decide(guards.apply(_failure_of, outcomes)):
        examples = (trace.example(x) if isinstance(x, Register) else x for x in operands)
        guards.run_as_eager(function, *examples)
    return outcomes
