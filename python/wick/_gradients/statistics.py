"""Which reductions the forward pass saves, so that the backward pass need not repeat them."""

from collections.abc import Sequence

from .._tables import operators_with
from . import facts
from .extraction import Extraction
from .functional import TOTALS
from .tape import Statistic, Value

MOST_SAVED = 2

_ELEMENTWISE, _REDUCTIONS = operators_with("ELEMENTWISE"), operators_with("REDUCES")
# Their gradients look for the elements that equal the result.
_EXTREMES = {"amax", "amin", "max", "min", "total_max", "total_min"}
# These give the same bits in whatever kernel they are computed.
_REPEATABLE = _ELEMENTWISE.union(
    *map(operators_with, ("VIEW", "RESHAPES", "MOVES", "METADATA", "LIKE_INPUT", "CREATES"))
)


def _is_repeatable(value: Value) -> bool:
    return all(x.op in _REPEATABLE for x in Extraction([value]).read if x.kind == "op")


def _as_statistic(value: Value) -> Statistic | None:
    if value in value.tape.statistics:
        return value.tape.statistics[value]
    if value.origin is None or not value.is_tensor:
        return None
    reduction = value.operands[0] if value.op == "getitem" else value
    if reduction is not value and not reduction.is_list:
        return None
    if reduction.op not in _REDUCTIONS or reduction.origin is None:
        return None
    given = reduction.arguments
    if any(x.is_tensor for name, x in given.items() if name in ("dim", "other")):
        return None  # It is the elementwise max or min.
    if reduction is value and value.op in _EXTREMES and not _is_repeatable(given["input"]):
        return None
    if not given["input"].is_tensor:
        return None
    return Statistic(given["input"], reduction.op in TOTALS or given["dim"].is_none)


def _is_number(value: Value) -> bool:
    return value.kind == "constant" or (value.origin is not None and not value.is_tensor)


def _finished(value: Value, backward: Extraction) -> Value:
    """What is worked out from a statistic alone is saved in its place, such as a norm's scale."""
    while len(readers := backward.readers_of(value)) == 1:
        (reader,) = readers
        if reader.op not in _ELEMENTWISE or reader.is_of_backward:
            break
        if not all(x is value or _is_number(x) for x in reader.operands):
            break
        value = reader
    return value


def choose_statistics(gradients: Sequence[Value]) -> list[Value]:
    """The latest come first, since they make earlier ones needless. Scalars come last."""
    chosen: list[Value] = []
    while gradients and len(chosen) < MOST_SAVED:
        backward = Extraction(gradients, chosen, gradients[0].tape.recomputations)
        found = [
            (not statistic.is_scalar, value.order, value)
            for value in backward.read
            if value not in chosen and not value.is_of_backward
            if (statistic := _as_statistic(value))
            # A reduction of a broadcast could be larger than all the inputs.
            if not statistic.reduced.ask(facts.outgrows_inputs)
        ]
        if not found:
            break
        chosen.append(_finished(max(found)[2], backward))
    return chosen
