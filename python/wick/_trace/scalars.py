"""Python's own functions of numbers, `math`, `max` and `min`, on symbols."""

import functools
import sys
from typing import Any

from .._errors import CannotFuse
from .._values import NUMBERS
from .arithmetic import NEVER_FAIL, ON_NUMBERS
from .numbers import Number, computed, is_number, on_numbers
from .recording import Symbol, require, symbols_in, trace_of
from .symbols import Tensor, apply, operate

_OF_TWO = ("pow", "atan2", "hypot", "copysign", "fmod")


def call_math(function: Any, *args: Any, **kwargs: Any) -> Any:
    symbols = list(symbols_in(args))
    if not symbols or kwargs or not all(is_number(x) or isinstance(x, Tensor) for x in args):
        return function(*args, **kwargs)
    trace, name = symbols[0].trace, {"fabs": "abs"}.get(function.__name__, function.__name__)
    is_operator = name in ON_NUMBERS and len(args) == (2 if name in _OF_TWO else 1)
    if any(isinstance(x, Tensor) for x in symbols):
        if not is_operator:
            return function(*args)
        return _on_tensors(name, args) if trace.is_plain else apply(trace, name, *args)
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
    if all(map(is_number, operands)) and list(symbols_in(operands)):
        return computed(trace_of(operands), pow, *operands)
    return pow(*operands)


# ---- Numbers that are read from tensors ----


def _check_one_element(x: Tensor) -> None:
    if x.ndim and (x.is_array or operate("ne", Number(x.trace, "numel", x), 1)):
        x.needs_values()


def _read(x: Any) -> Any:
    """As the double that Python would hold."""
    if not isinstance(x, Tensor) or x.is_number:
        return x
    _check_one_element(x)
    if "complex" in str(x.dtype):
        x.needs_values()
    library = sys.modules["numpy"].dtype if x.is_array else vars(sys.modules["torch"]).get
    return x.apply("detach").apply("reshape", []).apply("to", library("float64"))


def _on_tensors(op: str, operands: tuple[Any, ...]) -> Tensor:
    """Python raises only where the result would not be finite, so such a call runs eagerly."""
    trace = trace_of(operands)
    if op not in NEVER_FAIL and "torch" in sys.modules and trace.device().type != "cpu":
        raise CannotFuse("it reads a tensor's data, as a number that Python must check")
    result = apply(trace, op, *map(_read, operands))
    if op not in NEVER_FAIL:
        require(result.apply("isfinite"))
    result.is_number = True
    return result


def operate_on_read(op: str, operands: tuple[Any, ...], in_place: bool) -> Any:
    """An operator of Python's, one of whose operands was read from a tensor."""
    tensors = [x for x in operands if isinstance(x, Tensor) and not x.is_number]
    if not tensors:
        return _on_tensors(op, operands)
    (tensor,) = tensors

    def as_tensor(x: Tensor) -> Tensor:
        """A number has a say in the kind of the result, and none in its precision."""
        if tensor.is_array:
            dtype = sys.modules["numpy"].result_type(tensor.dtype, 1.0)
        elif tensor.dtype.is_floating_point or tensor.dtype.is_complex:
            dtype = x.dtype if tensor.ndim else tensor.dtype
        else:
            dtype = sys.modules["torch"].get_default_dtype()
        made = x.apply("to", dtype, True)
        made.is_array = tensor.is_array
        return made

    mixed = (x if x is tensor else as_tensor(x) for x in operands)
    return operate(op, *mixed, in_place=in_place and operands[0] is tensor)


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
        for tensor in tensors if wins.trace.is_plain else ():
            _check_one_element(tensor)
            if tensor.dtype != chosen.dtype:  # The winner would keep its own.
                tensor.needs_values()
        chosen.is_number = all(x.is_number for x in tensors)
        return chosen

    return functools.reduce(pick, args)
