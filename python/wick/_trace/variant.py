"""One way that a function runs: its graphs, and the guards under which they are right."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core
from .._errors import CannotFuse, InvalidArgument, TraceFailed, uncatchable
from .._kernel import Inputs, Kernel, Part, run_parts
from .._values import NUMBERS, Graph, find_lists, is_remote, map_tree
from .captures import Captures
from .graph import Detail, Trace
from .guards import ARGS, KWARGS, Fetch, Guards, Register
from .modes import check_default_dtype
from .proxy import Proxy
from .symbols import Number, Tensor

KernelMaker = Callable[[Graph, tuple[int, ...]], Kernel]


@dataclass(frozen=True)
class _Result:
    """The graph's result `index`. An array with no dimensions becomes a scalar, as in NumPy."""

    index: int
    is_array: bool


class _Recording(NamedTuple):
    """All of a trace. Positions whose recordings are equal run together."""

    graph: Graph
    inputs: tuple[Register, ...]
    tracked: tuple[int, ...]
    returned: Any  # A tree of _Result, Register and constants.


class _Branch(NamedTuple):
    kernel: Kernel
    slots: list[int]  # Where its inputs are among the fetched values.
    positions: list[int] | None  # None for all.


class _Failure(NamedTuple):
    """Not the exception itself, whose traceback would keep the call's tensors alive."""

    kind: type[CannotFuse]
    reason: str


Builder = Callable[[Inputs, Inputs], Any]


class Variant:
    """`fetch` gives the values of a call that suits. They can be run, unless it has failed."""

    def __init__(
        self, fetch: Fetch, branches: list[_Branch], build: Builder, failure: _Failure | None = None
    ) -> None:
        self.fetch, self._failure = fetch, failure
        self._branches, self._build = branches, build
        self._only = branches[0].kernel if len(branches) == 1 else None
        self._count = len(branches[0].slots) if branches else 0

    def parts(self, values: Inputs) -> list[Part]:
        if self._failure:
            raise self._failure.kind(self._failure.reason)
        parts = []
        for kernel, slots, positions in self._branches:
            part = Part.whole(kernel, tuple(values[slot] for slot in slots))
            parts.append(part if positions is None else part.at(positions))
        return parts

    def run(self, values: Inputs) -> Any:
        if self._only:
            return self._build(self._only.run(values[: self._count]), values)
        return self._build(run_parts(self.parts(values)), values)


@contextlib.contextmanager
def _recording_gradients() -> Iterator[None]:
    """The trace must see which inputs a gradient would flow from, whatever this call's mode."""
    torch = sys.modules.get("torch")
    with torch.enable_grad() if torch else contextlib.nullcontext():
        yield


def may_be_a_gap(error: InvalidArgument) -> bool:
    """Whether an operator refused what eager's might take. Shapes that clash are bad there too."""
    found = re.match(r"(?:position \d+: )?(\w+?)_?: ", str(error))
    return bool(found and found[1] in _core.OPERATORS) and not re.search(
        "broadcast|be stored", str(error)
    )


class Tracer:
    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        names: list[str],
    ) -> None:
        self._function, self._keywords, self._names = function, list(kwargs), names
        self._guards = guards = Guards(args, kwargs)
        self._lists = find_lists(dict(zip(names, (*args, *kwargs.values()), strict=True)))
        self._length = max(map(len, self._lists.values()), default=1)
        self._traces: list[Trace] = []
        guards.require("len({}) == {}", ARGS, len(args))
        if kwargs:
            guards.require("{}.keys() == {}", KWARGS, set(kwargs))
        else:
            guards.require("not {}", KWARGS)
        self._arguments = [guards.compute(f"{{}}[{i}]", ARGS) for i in range(len(args))]
        self._arguments += [guards.compute("{}[{}]", KWARGS, key) for key in kwargs]

    def trace(self, make_kernel: KernelMaker) -> Variant:
        try:
            return self._variant(self._record_all(), make_kernel)
        except Exception as error:
            if isinstance(error, InvalidArgument) and not may_be_a_gap(error):
                raise
            failure = _Failure(CannotFuse, str(error))
            if not isinstance(error, CannotFuse):
                failure = _Failure(TraceFailed, f"{type(error).__name__}: {error}")
            self._guard_layouts()
            return Variant(self._guards.compile([]), [], lambda *_: None, failure)
        finally:
            self._guards.forget_examples()
            self._lists.clear()

    # ---- Recording ----

    def _record(self, position: int) -> _Recording:
        trace = Trace(self._guards, position)
        self._traces.append(trace)
        captures = Captures(trace, self._arguments)
        shown = [
            (captures.show_list if name in self._lists else captures.show)(register, name)
            for register, name in zip(self._arguments, self._names, strict=True)
        ]
        count = len(shown) - len(self._keywords)
        function = captures.show_function(self._function)
        with _recording_gradients(), uncatchable():
            returned = function(
                *shown[:count], **dict(zip(self._keywords, shown[count:], strict=True))
            )
        captures.check_unchanged()
        captures.guard_aliases()
        results: dict[int, _Result] = {}
        returned = map_tree(lambda leaf: self._returned(leaf, results), returned)
        check_default_dtype(trace)
        inputs = tuple(trace.inputs)
        tracked = tuple(i for i, register in enumerate(inputs) if register in trace.tracked)
        return _Recording((tuple(trace.nodes), tuple(results)), inputs, tracked, returned)

    def _returned(self, leaf: Any, results: dict[int, _Result]) -> Any:
        if isinstance(leaf, Tensor):
            if not leaf.is_writable:
                leaf = leaf.apply("clone")
            return leaf.input_register or results.setdefault(
                leaf.node, _Result(len(results), leaf.is_array)
            )
        if isinstance(leaf, Number):
            if self._lists and leaf.is_of_sizes:
                raise CannotFuse("it returns a size, which differs by position")
            return leaf.register
        if isinstance(leaf, Proxy):
            return leaf.wick_register
        is_plain = leaf is None or isinstance(leaf, (str, *NUMBERS))
        if not is_plain and type(leaf).__name__ not in ("dtype", "device"):
            raise CannotFuse(f"it returns a {type(leaf).__name__}")
        return leaf

    def _detail(self) -> Detail:
        return max((trace.detail for trace in self._traces), default=Detail.NOTHING)

    def _tensors(self) -> list[Register]:
        return list(dict.fromkeys(each for trace in self._traces for each in trace.tensors))

    def _classes(self) -> list[list[int]]:
        """The positions that nothing looked at so far tells apart."""
        guards, detail = self._guards, self._detail()
        lists = [guards.value(x) for x in self._tensors() if x.per_position and detail]
        decisions = [guards.value(register) for register in guards.decisions]
        if not lists and not decisions:
            return [list(range(self._length))]
        classes: dict[object, list[int]] = {}
        for position in range(self._length):
            layouts = _core.describe(detail == Detail.SIZES, *(x[position] for x in lists))
            key = layouts, *(repr(values[position]) for values in decisions)
            classes.setdefault(key, []).append(position)
        return list(classes.values())

    def _record_all(self) -> list[tuple[_Recording, list[int]]]:
        """Traces one position of each class, until that shows no more differences."""
        recordings = {0: self._record(0)}
        while new := [
            first for first, *_ in filter(None, self._classes()) if first not in recordings
        ]:
            recordings.update({position: self._record(position) for position in new})
        merged: dict[str, tuple[_Recording, list[int]]] = {}
        for positions in self._classes():
            recording = recordings[positions[0] if positions else 0]
            merged.setdefault(repr(recording), (recording, []))[1].extend(positions)
        return list(merged.values())

    def _guard_layouts(self) -> None:
        if not self._detail():
            return
        operands = self._detail() == Detail.SIZES, *self._tensors()
        template = "{}(" + "{}, " * len(operands) + ")"
        try:
            self._guards.pin(self._guards.compute(template, _core.describe, *operands))
        except CannotFuse:
            self._guards.pin(self._guards.compute(template, _describe_any, *operands))

    # ---- Assembling ----

    def _variant(
        self, found: list[tuple[_Recording, list[int]]], make_kernel: KernelMaker
    ) -> Variant:
        first = found[0][0]
        if any(repr(recording.returned) != repr(first.returned) for recording, _ in found):
            raise CannotFuse("what it returns differs in kind between positions")
        self._guard_layouts()
        slots: dict[Register, int] = {}
        branches = [
            _Branch(
                make_kernel(recording.graph, recording.tracked),
                [slots.setdefault(register, len(slots)) for register in recording.inputs],
                sorted(positions) if len(found) > 1 else None,
            )
            for recording, positions in found
        ]
        build = _builder(first.returned, slots)
        return Variant(self._guards.compile(list(slots)), branches, build)


def _describe_any(with_sizes: bool, *inputs: Any) -> Any:
    """As _core.describe, for tensors that the extension cannot read."""
    return map_tree(lambda x: (type(x), x.dtype, x.shape if with_sizes else x.ndim), inputs)


def _scalars(result: Any) -> Any:
    if isinstance(result, list):
        return [_scalars(each) for each in result]
    return result if is_remote(result) or result.ndim else result[()]


def _builder(tree: Any, slots: dict[Register, int]) -> Builder:
    """A function of the graph's results and the fetched values that gives what was returned."""
    if isinstance(tree, _Result):
        index = tree.index
        if tree.is_array:
            return lambda results, _: _scalars(results[index])
        return lambda results, _: results[index]
    if isinstance(tree, Register):
        slot = slots.setdefault(tree, len(slots))
        return lambda _, values: values[slot]
    if not isinstance(tree, list | tuple | dict):
        return lambda *_: tree
    items = [_builder(x, slots) for x in (tree.values() if isinstance(tree, dict) else tree)]
    if isinstance(tree, dict):
        return lambda *both: {key: item(*both) for key, item in zip(tree, items, strict=True)}
    make = getattr(tree, "_make", type(tree))
    return lambda results, values: make([item(results, values) for item in items])
