"""The derivatives of the operators that choose one of their operands.

PyTorch's versions differ on who gets the gradient when operands are equal, so the installed one is
asked, with an example of each order that they can be in.
"""

import functools
import itertools
import math
import operator
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from .rules import derivative
from .tape import Value

# For each pair of operands: -1, 0 or 1, as the first is less, equal or greater.
Order = tuple[int, ...]
Example = tuple[float, ...]

_COMPARISONS = {(-1,): "lt", (0,): "eq", (1,): "gt", (-1, 0): "le", (0, 1): "ge"}
_ONE_SIDED = {
    "clamp_from_below": lambda x, bound: torch.clamp(x, min=bound),
    "clamp_from_above": lambda x, bound: torch.clamp(x, max=bound),
}


def _order_of(example: Example) -> Order:
    return tuple((a > b) - (a < b) for a, b in itertools.combinations(example, 2))


@functools.cache
def _examples(count: int) -> dict[Order, Example]:
    return {_order_of(x): x for x in itertools.product((0.0, 1.0, 2.0), repeat=count)}


def _examples_with_nan(count: int) -> Iterator[Example]:
    """With NaNs in each choice of places, and the other operands in each order."""
    for nans in itertools.product((True, False), repeat=count):
        for others in _examples(nans.count(False)).values() if any(nans) else ():
            remaining = iter(others)
            yield tuple(math.nan if is_nan else next(remaining) for is_nan in nans)


def _has_nan(example: Example) -> bool:
    return any(map(math.isnan, example))


def _shares_in_pytorch(name: str, are_tensors: tuple[bool, ...], example: Example) -> list[float]:
    options: dict[str, Any] = {"dtype": torch.float32, "device": "cpu"}
    operands: list[Any] = [
        torch.tensor(x, requires_grad=True, **options) if is_tensor else x
        for x, is_tensor in zip(example, are_tensors, strict=True)
    ]
    result = (_ONE_SIDED.get(name) or getattr(torch, name))(*operands)
    result.backward()
    return [float(x.grad) if torch.is_tensor(x) and x.grad is not None else 0.0 for x in operands]


@functools.cache
def _shares(name: str, are_tensors: tuple[bool, ...]) -> dict[Example, list[float]]:
    """By example: each operand's share of the gradient."""
    count = len(are_tensors)
    examples = [*_examples(count).values(), *_examples_with_nan(count)]
    ask = functools.partial(_shares_in_pytorch, name, are_tensors)
    # A new thread has none of the caller's modes, nor the hooks by which a checkpoint counts saves.
    with ThreadPoolExecutor(1) as thread:
        return dict(zip(examples, thread.map(ask, examples), strict=True))


def _any_of(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, conditions)


def _compared(first: Value, second: Value, signs: tuple[int, ...]) -> Value:
    if signs in _COMPARISONS:
        return first.tape.apply(_COMPARISONS[signs], first, second)
    return _any_of(_compared(first, second, (sign,)) for sign in signs)


def _is_in(orders: Collection[Order], operands: tuple[Value, ...]) -> Value:
    """One comparison for each pair says it, if that lets no other order in."""
    signs = [tuple(sorted(set(column))) for column in zip(*orders, strict=True)]
    admitted = _examples(len(operands)).keys() & set(itertools.product(*signs))
    if len(admitted) > len(orders):
        column = max(i for i, each in enumerate(signs) if len(each) > 1)
        parts = ([x for x in orders if x[column] == sign] for sign in signs[column])
        return _any_of(_is_in(part, operands) for part in parts)
    pairs = zip(itertools.combinations(operands, 2), signs, strict=True)
    return functools.reduce(operator.and_, (_compared(*pair, each) for pair, each in pairs))


def _is_like_one_with_nan(example: Example, operands: tuple[Value, ...]) -> Value:
    pairs = list(zip(example, operands, strict=True))
    conditions = [x.ne(x) for number, x in pairs if math.isnan(number)]
    numbers = tuple(number for number in example if not math.isnan(number))
    others = tuple(x for number, x in pairs if not math.isnan(number))
    if len(others) == 1:
        conditions.append(others[0].eq(others[0]))
    elif others:
        conditions.append(_is_in([_order_of(numbers)], others))
    return functools.reduce(operator.and_, conditions)


def _are_like_pairs_with_nan(examples: list[Example], operands: tuple[Value, ...]) -> list[Value]:
    """Fewer conditions than one for each example, since `maximum` and its kin are common."""
    places = {tuple(map(math.isnan, x)) for x in examples}
    has = [x in places for x in ((True, False), (False, True), (True, True))]
    first, second = (x.ne(x) for x in operands)
    conditions = []
    if has[0]:
        conditions.append(first if has[2] else first & second.logical_not())
    if has[1]:
        conditions.append(second if has[2] else second & first.logical_not())
    if has[2] and not (has[0] or has[1]):
        conditions.append(first & second)
    return conditions


def _is_like(examples: list[Example], operands: tuple[Value, ...]) -> Value:
    orders = [_order_of(x) for x in examples if not _has_nan(x)]
    conditions = [_is_in(orders, operands)] if orders else []
    if len(operands) == 2:
        return _any_of(conditions + _are_like_pairs_with_nan(examples, operands))
    with_nan = [_is_like_one_with_nan(x, operands) for x in examples if _has_nan(x)]
    return _any_of(conditions + with_nan)


def shared_out(name: str, g: Value, *operands: Value) -> tuple[Value, ...]:
    """The gradients of PyTorch's function of that name."""
    has_numbers = name.startswith("clamp") and not any(x.is_tensor for x in operands[1:])
    shares = _shares(name, (True, *[not has_numbers] * (len(operands) - 1)))
    gradients = []
    for index in range(len(operands)):
        gradient = None
        for share in sorted({each[index] for each in shares.values()} - {0}):
            examples = [example for example, each in shares.items() if each[index] == share]
            own, others = g if share == 1 else g * share, 0 if gradient is None else gradient
            gradient = _is_like(examples, operands).where(own, others)
        gradients.append(g.zeros_like() if gradient is None else gradient)
    return tuple(gradients)


@derivative("maximum", "minimum", "fmax", "fmin", "clamp_min", "clamp_max")
def _of_two(g: Value, y: Value, x: Value, other: Value) -> Any:
    return shared_out(y.op, g, x, other)


@derivative("clamp")
def _clamp(g: Value, y: Value, x: Value, low: Value, high: Value) -> Any:
    if high.is_none:
        return shared_out("clamp_from_below", g, x, low)
    if low.is_none:
        of_input, of_high = shared_out("clamp_from_above", g, x, high)
        return of_input, None, of_high
    return shared_out("clamp", g, x, low, high)
