"""Running a graph, on lists whose positions may need different devices or different graphs."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from . import _core
from ._aliases import MAY_BE_SAME, bases_of_results, root_of
from ._errors import CannotFuse, InvalidArgument, MixedDevices, OutOfRange, message_of
from ._refusals import is_overlap
from ._tables import operators_with
from ._values import Graph, Node, check_lengths, devices_of, grouped

Inputs = tuple[Any, ...]
Combiner = Callable[[Any, int], object]

MOST_RESULTS = 1024  # Of a graph.
_TOTALS, _CHECK_ELEMENTS = operators_with("LIST_WIDE"), operators_with("CHECKS_ELEMENTS")


class TrackedCall(Protocol):
    def check(self, inputs: Inputs, /) -> None: ...
    def run(self, inputs: Inputs, /) -> Inputs: ...


class Kernel:
    """A graph. `tracked` is the inputs that a gradient would flow from: by default, all.

    `unversioned` is those that it updates through `.data`. With `takes_turns`, positions that
    overlap in memory run one after another, where otherwise the call is refused.
    """

    def __init__(
        self,
        source: bytes | Graph,
        tracked: tuple[int, ...] | None = None,
        combine: Combiner | None = None,
        unversioned: tuple[int, ...] = (),
        takes_turns: bool = False,
    ) -> None:
        self.function = _core.Function(source, combine)
        self.graph = nodes, results = self.function.nodes()
        self.names: list[str] = [name for kind, name, _ in nodes if kind == "input"]
        self.tracked = tuple(range(len(self.names))) if tracked is None else tracked
        self.operators: set[str] = {name for kind, name, _ in nodes if kind == "op"}
        self.stems = {name.removesuffix("_") for name in self.operators}  # In place or not.
        self.takes_turns, self.unversioned = takes_turns, unversioned
        self.bases = bases = bases_of_results(self.graph)[: MOST_RESULTS - len(results)]
        origins = tuple(root_of(nodes, index, MAY_BE_SAME) for index in (*results, *bases))
        self.function.declare_sharing(bases, origins, unversioned)

    def in_order(self, args: Inputs, kwargs: dict[str, Any], callee: str) -> Inputs:
        rest = self.names[len(args) :]
        if len(args) > len(self.names) or kwargs.keys() != set(rest):
            given = ", ".join([f"{len(args)} by position", *kwargs])
            raise TypeError(f"{callee} takes ({', '.join(self.names)}), but was given {given}")
        return (*args, *(kwargs[name] for name in rest))

    def tracked_call(self, key: bytes, inputs: Inputs) -> TrackedCall:
        """For a call that needs gradients, and has that key."""
        raise CannotFuse("an input requires a gradient, and this is not under torch.no_grad()")

    def check_piece(self, inputs: Inputs) -> list[bool]:
        """Raises what `run_piece` would. Gives whether each input is written."""
        written = self.function.check(inputs, ())
        if key := self.function.key(inputs, self.tracked):
            self.tracked_call(key, inputs).check(inputs)
        return written

    def run_piece(self, inputs: Inputs) -> Inputs:
        """On positions that the engine takes in one call."""
        results = self.function.run(inputs, self.tracked)
        if isinstance(results, tuple):
            return results
        return self.tracked_call(results, inputs).run(inputs)

    def run(self, inputs: Inputs) -> Inputs:
        try:
            return self.run_piece(inputs)
        except MixedDevices:
            pass
        except InvalidArgument as error:
            if not self.takes_turns or not is_overlap(error):
                raise
        return run_parts([Part.whole(self, inputs)])


class Part(NamedTuple):
    """Some positions of a call. Its lists hold those alone."""

    kernel: Kernel
    inputs: Inputs
    positions: Sequence[int]
    all_inputs: Inputs

    @classmethod
    def whole(cls, kernel: Kernel, inputs: Inputs) -> "Part":
        lists = {name: x for name, x in zip(kernel.names, inputs, strict=True) if _is_list(x)}
        check_lengths(lists)
        return cls(kernel, inputs, range(max(map(len, lists.values()), default=1)), inputs)

    def at(self, indices: Sequence[int]) -> "Part":
        inputs = tuple([x[i] for i in indices] if _is_list(x) else x for x in self.inputs)
        return Part(self.kernel, inputs, [self.positions[i] for i in indices], self.all_inputs)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _by_devices(part: Part) -> list[Part]:
    def devices_at(index: int) -> tuple[str, ...]:
        row = (x[index] if _is_list(x) else x for x in part.inputs)
        position = index if any(map(_is_list, part.inputs)) else None
        return devices_of(zip(part.kernel.names, row, strict=True), position)

    return [part.at(indices) for indices in grouped(range(len(part.positions)), devices_at)]


def _check(part: Part) -> Iterator[tuple[Part, list[bool]]]:
    """The part in pieces that the engine takes, with whether each of their inputs is written."""
    pieces: list[Part] = []
    count = len(part.positions)
    try:
        try:
            written = part.kernel.check_piece(part.inputs)
        except MixedDevices:
            pieces = _by_devices(part)
        except InvalidArgument as error:
            if not part.kernel.takes_turns or not is_overlap(error) or count < 2:
                raise
            pieces = [part.at(range(count // 2)), part.at(range(count // 2, count))]
    except (InvalidArgument, CannotFuse, TypeError) as error:
        # The engine counts positions within the part, and the user within the whole call.
        raise type(error)(message_of(error).with_positions(part.positions.__getitem__)) from None
    if not pieces:
        yield part, written
    for piece in pieces:
        yield from _check(piece)


@functools.lru_cache
def _eraser(inputs: tuple[tuple[str, bool], ...]) -> Kernel:
    """A graph that writes some inputs. It is only checked, to find overlaps between parts."""
    nodes: list[Node] = [("input", name, ()) for name, _ in inputs]
    nodes += [("op", "zero_", (i,)) for i, (_, is_written) in enumerate(inputs) if is_written]
    return Kernel((tuple(nodes), ()), tracked=())


def check_parts(parts: list[Part]) -> list[tuple[Part, list[bool]]]:
    checked = [each for part in parts for each in _check(part)]
    inputs: dict[int, tuple[str, Any]] = {}
    written: set[int] = set()
    for part, writes in checked:
        for name, value, is_written in zip(part.kernel.names, part.all_inputs, writes, strict=True):
            inputs[id(value)] = name, value
            if is_written:
                written.add(id(value))
    has_total = any(part.kernel.stems & _TOTALS for part in parts)
    if checked[1:] and (has_total or not all(_is_list(inputs[key][1]) for key in written)):
        raise CannotFuse(
            "its positions overlap, are on several devices or take different branches, "
            "but share a total or a tensor that is written"
        )
    if parts[1:] and written:
        eraser = _eraser(tuple((name, key in written) for key, (name, _) in inputs.items()))
        check_parts([Part.whole(eraser, tuple(value for _, value in inputs.values()))])
    return checked


def run_parts(parts: list[Part]) -> Inputs:
    """Checks them all before any runs, and puts their results back in order."""
    checked = check_parts(parts)
    parts = [part for part, _ in checked]
    results = _run_all_or_none(checked)
    return tuple(_merge(parts, pieces) for pieces in zip(*results, strict=True))


@functools.cache
def _copier() -> Kernel:
    return Kernel(b"return x.clone()", tracked=())


@functools.cache
def _restorer() -> Kernel:
    return Kernel(b"x.copy_(saved); return", tracked=(), unversioned=(0,))


def _run_all_or_none(checked: list[tuple[Part, list[bool]]]) -> list[Inputs]:
    """A bad element cancels its own part's updates, so those of earlier parts are put back."""
    may_fail = any(part.kernel.stems & _CHECK_ELEMENTS for part, _ in checked[1:])
    results, saved = [], []
    try:
        for part, writes in checked:
            if may_fail:
                written = itertools.compress(part.inputs, writes)
                saved += [(x, *_copier().run((x,))) for x in written]
            results.append(part.kernel.run_piece(part.inputs))
    except OutOfRange:
        for pair in reversed(saved):
            _restorer().run(pair)
        raise
    return results


def _merge(parts: list[Part], pieces: tuple[Any, ...]) -> Any:
    is_shared = not any(map(_is_list, pieces))
    if is_shared and all(part.kernel is parts[0].kernel for part in parts):
        return pieces[0]
    merged: list[Any] = [None] * sum(len(part.positions) for part in parts)
    for part, piece in zip(parts, pieces, strict=True):
        for index, position in enumerate(part.positions):
            merged[position] = piece[index] if _is_list(piece) else piece
    return merged
