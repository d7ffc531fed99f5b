"""A compiled graph as plain data: calls over numbered values. It holds no node and no fake tensor.

So it can be stored, and cut into stretches. wrapper.py makes it callable.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

Kind = Literal["inference", "forward", "backward", "subgraph"]


@dataclass(frozen=True)
class Value:
    """An input, or a result of a call. All but its number is as it was traced."""

    number: int
    device: torch.device | None = field(default=None, compare=False)  # If it is one tensor.
    bytes: int = field(default=0, compare=False)  # 0 if there is no telling.
    base: int = field(default=-1, compare=False)  # The number of the value that owns its memory.
    depends_on_data: bool = field(default=False, compare=False)  # Its size does, or a number.


@dataclass(frozen=True)
class Call:
    """Values may be anywhere in its arguments' lists, tuples, dicts and slices."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Value | None, ...]  # None for one that is not used.
    is_unpacked: bool = False  # It gives a sequence, and the results are its first items.
    updates: tuple[Value, ...] = ()  # The operands that it writes to, as far as ATen's schemas say.
    donors: tuple[Value, ...] = ()  # The operands that a group may write its results over.
    saved: tuple[Value, ...] = ()  # Those donors that something outside may still hold.

    @functools.cached_property
    def reads(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys(values_in((self.args, self.kwargs))))


@dataclass(frozen=True)
class Program:
    inputs: tuple[Value, ...]
    calls: tuple[Call, ...]
    outputs: Any  # Like a call's argument.
    kind: Kind = "subgraph"
    static: frozenset[Value] = frozenset()  # The inputs that are parameters or buffers.
    result_count: int = 0  # A forward pass's outputs after these are saved for the backward pass.
    # Of a backward pass's saved tensors that are not contiguous: the index, and the axes' order.
    saved_orders: tuple[tuple[int, list[int]], ...] = ()

    def updated(self) -> frozenset[Value]:
        """The inputs whose memory some call writes to."""
        bases = {x.base for call in self.calls for x in call.updates}
        return frozenset(x for x in self.inputs if x.number in bases)

    def stretch(self, start: int, stop: int) -> "Program":
        """Those calls alone. It gives a tuple of their results that are needed afterwards."""
        calls = self.calls[start:stop]
        made = dict.fromkeys(x for call in calls for x in call.results if x)
        inputs = dict.fromkeys(x for call in calls for x in call.reads if x not in made)
        needed = {*values_in(self.outputs), *(x for call in self.calls[stop:] for x in call.reads)}
        outputs = tuple(x for x in made if x in needed)
        return dataclasses.replace(
            self,
            inputs=tuple(inputs),
            calls=calls,
            outputs=outputs,
            static=self.static.intersection(inputs),
            result_count=len(outputs),
        )


def values_in(argument: Any) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, list | tuple | dict | slice):
        for item in items_of(argument):
            yield from values_in(item)


def items_of(container: Any) -> Any:
    if isinstance(container, slice):
        return container.start, container.stop, container.step
    return container.values() if isinstance(container, dict) else container


def substituted(argument: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """The argument, with what `function` gives for each object of that kind in it."""
    if isinstance(argument, kind):
        return function(argument)
    if not isinstance(argument, list | tuple | dict | slice):
        return argument
    items = [substituted(x, kind, function) for x in items_of(argument)]
    if isinstance(argument, list):
        return items
    if isinstance(argument, dict):
        return dict(zip(argument, items, strict=True))
    if isinstance(argument, slice) or hasattr(argument, "_fields"):
        return type(argument)(*items)
    return tuple(items)
