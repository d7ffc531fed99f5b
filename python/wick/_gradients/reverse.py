"""The chain rule, from the results back to the inputs.

In a call on lists, a value that all positions share gets a gradient from each of them, and perhaps
one more from a shared result. Derivatives are linear, so these flow back apart, as streams, and are
added up at a total or at an input.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._aliases import RESHAPES, VIEWS
from .._errors import CannotFuse
from .._tables import operators_with
from .functional import TOTALS
from .rules import RULES, UNDEFINED, passes_gradient
from .tape import Value

_ELEMENTWISE = operators_with("ELEMENTWISE")


class Stream(NamedTuple):
    is_per_position: bool
    # A number that is false at the positions which have no gradient. What flows there is not used.
    gate: Value | None = None

    def total_of(self, gradient: Value) -> Value:
        return (gradient if self.gate is None else self.gate.where(gradient, 0)).total()


SHARED, EACH = Stream(False), Stream(True)


class Flow(NamedTuple):
    """Where a gradient belongs: to a value, or to one of its items."""

    value: Value
    stream: Stream
    item: int | None = None


class Reverse:
    def __init__(self, seeds: Sequence[tuple[Flow, Value]], is_listed: bool) -> None:
        self._is_listed = is_listed
        self._streams = dict.fromkeys([SHARED, EACH, *(flow.stream for flow, _ in seeds)])
        self._gradients: dict[Flow, Value] = {}
        for flow, gradient in seeds:
            self._accumulate(flow, gradient)
        tape = seeds[0][1].tape
        for value in reversed([x for x in tape.values if x.sources and x.kind == "op"]):
            for stream, gradient in self._flows_into(value):
                self._step(value, gradient, stream)

    def of(self, value: Value) -> dict[Stream, Value]:
        flows = (Flow(value, stream) for stream in self._streams)
        return {x.stream: self._gradients[x] for x in flows if x in self._gradients}

    def total_of(self, scalar: Value) -> Value:
        """All the gradients of a shared tensor with no dimensions. There must be some."""
        found = self.of(scalar).items()
        first, *rest = (x if stream == SHARED else stream.total_of(x) for stream, x in found)
        return sum(rest, first)

    def _accumulate(self, flow: Flow, gradient: Value) -> None:
        earlier = self._gradients.get(flow)
        self._gradients[flow] = gradient if earlier is None else earlier + gradient

    def _flows_into(self, value: Value) -> Iterator[tuple[Stream, Any]]:
        if value.is_list:
            for stream in self._streams:
                flows = (Flow(value, stream, i) for i in range(len(value.items)))
                items = [self._gradients.get(flow) for flow in flows]
                if any(x is not None for x in items):
                    yield stream, items
        elif value.op in TOTALS and self._is_listed and self.of(value):
            yield EACH, self.total_of(value)
        else:
            yield from self.of(value).items()

    def _step(self, value: Value, gradient: Any, stream: Stream) -> None:
        first = value.operands[0]
        if value.op == "getitem" and first.is_list:
            self._accumulate(Flow(first, stream, value.item_index), gradient)
            return
        if value.op not in RULES:
            raise CannotFuse(f"{value.op} has no gradient in wick")
        found = RULES[value.op](gradient, value, *value.operands)
        gradients = found if isinstance(found, tuple) else (found,)
        for place, (name, operand) in enumerate(value.arguments.items()):
            if not operand.sources or not passes_gradient(value.op, name):
                continue
            own = gradients[place] if place < len(gradients) else None
            if own is None or (operand.is_list and operand.kind != "list"):
                raise CannotFuse(f"{value.op} has no gradient in wick for its '{name}'")
            pairs = zip(operand.operands, own, strict=True) if operand.is_list else [(operand, own)]
            for tensor, each in pairs:
                if tensor.sources and each is not UNDEFINED:
                    self._accumulate(Flow(tensor, stream), _fitted(each, tensor, value))


def _fitted(gradient: Value, operand: Value, result: Value) -> Value:
    """With the operand's shape and dtype."""
    if result.op in VIEWS | RESHAPES:
        return gradient
    if not operand.is_complex and result.is_complex:
        gradient = gradient.real()
    if result.op not in _ELEMENTWISE:
        return gradient.unrounded_as(operand)
    is_alone = not any(x.is_tensor for x in result.operands if x is not operand)
    if is_alone and operand.is_complex == result.is_complex:
        return gradient
    return gradient.sum_to_size(operand.size()).unrounded_as(operand)
