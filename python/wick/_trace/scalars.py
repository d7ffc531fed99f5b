"""Python's own functions of numbers, `math`, `max` and `min`, on symbols."""

import functools
from typing import Any

from .._values import NUMBERS
from .arithmetic import ON_NUMBERS
from .numbers import Number, computed, is_number, on_numbers
from .operators import check_one_element, on_read_numbers, operate
from .recording import Symbol, symbols_in, trace_of
from .symbols import Tensor, apply

_OF_TWO = ("pow", "atan2", "hypot", "copysign", "fmod")


def call_math(function: Any, *args: Any, **kwargs: Any) -> Any:
    symbols = symbols_in(args)
    if not symbols or kwargs or not all(is_number(x) or isinstance(x, Tensor) for x in args):
        return function(*args, **kwargs)
    trace, name = symbols[0].trace, {"fabs": "abs"}.get(function.__name__, function.__name__)
    is_operator = name in ON_NUMBERS and len(args) == (2 if name in _OF_TWO else 1)
    if any(isinstance(x, Tensor) for x in symbols):
        if not is_operator:
            return function(*args)
        return on_read_numbers(name, args) if trace.is_user_code else apply(trace, name, *args)
    varies = any(isinstance(x, Number) and x.varies for x in symbols)
    if varies and is_operator and not trace.is_careful:
        return on_numbers(trace, name, *(x * 1.0 for x in args), function=function)
    if name in ("frexp", "modf"):  # They give pairs.
        return function(*args)
    return computed(trace, function, *args)


def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    operands = base, exp, mod
    if all(map(is_number, operands)) and symbols_in(operands):
        return computed(trace_of(operands), pow, *operands)
    return pow(*operands)


# ---- max and min ----


def _type_of_number(x: Any) -> Any:
    return (x.kind, x.numpy_dtype) if isinstance(x, Number) else (type(x), None)


def choose(builtin: Any, better: str, *args: Any, **kwargs: Any) -> Any:
    """Python's max or min, which keep the first unless a later one is better."""
    if kwargs or len(args) < 2 or not any(isinstance(x, Symbol) for x in args):
        return builtin(*args, **kwargs)

    def pick(best: Any, other: Any) -> Any:
        tensors = [x for x in (best, other) if isinstance(x, Tensor)]
        # Of an int and a float, which one wins decides the type too. So that is a branch.
        is_known = isinstance(best, NUMBERS) and isinstance(other, NUMBERS)
        if not tensors and (is_known or _type_of_number(best) != _type_of_number(other)):
            return builtin(best, other)
        wins = operate(better, other, best)
        if not tensors:
            return on_numbers(wins.trace, "where", wins, other, best)
        chosen = apply(wins.trace, "where", wins, other, best)
        for tensor in tensors if wins.trace.is_user_code else ():
            check_one_element(tensor)
            if tensor.dtype != chosen.dtype:  # The winner would keep its own.
                tensor.needs_values()
        chosen.is_number = all(x.is_number for x in tensors)
        return chosen

    return functools.reduce(pick, args)
