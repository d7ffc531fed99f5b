"""One way that a function runs: its graphs, and the guards under which they are right."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import _core
from .._errors import CannotFuse, InvalidArgument, Repeated, TraceFailed, message_of, uncatchable
from .._kernel import Inputs, Kernel, Part, check_parts, run_parts
from .._refusals import (
    as_trace_failure,
    can_repeat,
    is_overlap,
    is_too_large,
    may_be_a_gap,
    may_pass_eagerly,
)
from .._values import Graph, find_lists, grouped, map_tree
from .bit_casts import guard_storage_offsets
from .captures import Captures
from .dropout import with_drawn_seeds
from .graph import Detail, Options, Trace
from .guards import ARGS, KWARGS, Fetch, Guards, Register
from .modes import check_default_dtype
from .returns import Builder, Returned, Returns, builder_of

KernelMaker = Callable[[Graph, tuple[int, ...], tuple[int, ...], tuple[int, ...]], Kernel]
# Makes an error anew. One that was kept would keep the call's tensors alive, by its traceback.
_Failure = Callable[[], CannotFuse]


def _check_move(trace: Trace, op: str, operands: dict[str, Any]) -> None:
    from .float8 import check_eager_has_kernel  # It imports PyTorch, which is optional.

    check_eager_has_kernel(trace, op, operands)


class _Recording(NamedTuple):
    """All of a trace. Positions whose recordings are equal run together."""

    graph: Graph
    inputs: tuple[Register, ...]
    tracked: tuple[int, ...]
    unversioned: tuple[int, ...]
    untracked: tuple[int, ...]
    returned: Returned
    infers: bool  # It enters inference mode itself.


class _Branch(NamedTuple):
    kernel: Kernel
    slots: list[int]  # Where its inputs are among the fetched values.
    positions: list[int] | None  # None for all.


class _Facts(NamedTuple):
    """What decides whether a call that the engine refuses is traced again, or run eagerly."""

    is_user_code: bool
    is_careful: bool
    has_lists: bool
    catches: bool
    took_shortcut: bool

    def is_in_doubt(self, error: Exception, values: object, operators: set[str]) -> bool:
        """Whether only an eager run can tell if the call is bad."""
        if may_be_a_gap(error):
            return True
        if not self.is_user_code or not can_repeat(error, values):
            return False
        if isinstance(error, InvalidArgument):
            return self.catches or may_pass_eagerly(error, operators, self.has_lists)
        return self.catches or "check" in operators


class Variant:
    """`fetch` gives the values of a call that suits. They can be run, unless it has failed."""

    def __init__(
        self,
        fetch: Fetch,
        facts: _Facts,
        branches: list[_Branch],
        build: Builder,
        failure: _Failure | None = None,
        seeds: tuple[int, ...] = (),
    ) -> None:
        """`seeds` are the slots among the values that each call draws anew."""
        self._seeds = seeds
        self.fetch, self.facts, self._failure = fetch, facts, failure
        self._branches, self._build = branches, build
        self._only = branches[0].kernel if len(branches) == 1 else None
        self._count = len(branches[0].slots) if branches else 0

    def _parts(self, values: Inputs) -> list[Part]:
        if self._failure:
            raise self._failure()
        parts = []
        for kernel, slots, positions in self._branches:
            part = Part.whole(kernel, tuple(values[slot] for slot in slots))
            parts.append(part if positions is None else part.at(positions))
        return parts

    def run(self, values: Inputs) -> Any:
        if self._seeds:
            if self.facts.took_shortcut:
                self.check(values)  # A careful trace would draw again, and the stream would shift.
            values = with_drawn_seeds(values, self._seeds)
        if self._only:
            return self._build(self._only.run(values[: self._count]), values)
        return self._build(run_parts(self._parts(values)), values)

    def check(self, values: Inputs) -> None:
        check_parts(self._parts(values))

    def verdict(self, error: Exception, values: Inputs) -> Exception:
        """What to raise for the engine's refusal: TraceFailed, if only an eager run can tell."""
        if isinstance(error, CannotFuse) and is_too_large(error):
            return TraceFailed(message_of(error), (OverflowError,))
        if isinstance(error, CannotFuse):
            return error
        operators = {name for branch in self._branches for name in branch.kernel.operators}
        is_in_doubt = self.facts.is_in_doubt(error, values, operators)
        return as_trace_failure(error) if is_in_doubt else error

    def may_blame_shortcut(self, error: Exception, values: Inputs) -> bool:
        """Whether a careful trace, which takes no shortcut, might not be refused."""
        if not self.facts.took_shortcut or is_overlap(error):
            return False
        return isinstance(self.verdict(error, values), TraceFailed | InvalidArgument)


class _Inferring(Variant):
    def run(self, values: Inputs) -> Any:
        with sys.modules["torch"].inference_mode():
            return super().run(values)


@contextlib.contextmanager
def _recording_gradients() -> Iterator[None]:
    """The trace must see the modes that the function enters itself, whatever this call's are."""
    torch = sys.modules.get("torch")
    with contextlib.ExitStack() as modes:
        if torch:
            modes.enter_context(torch.inference_mode(False))
            modes.enter_context(torch.enable_grad())
        yield


class Tracer:
    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        names: list[str],
        options: Options,
    ) -> None:
        self._options = options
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
            facts = self._facts()
            is_refusal = isinstance(error, InvalidArgument) or is_too_large(error)
            if isinstance(error, InvalidArgument) and not facts.took_shortcut:
                examples = [self._guards.value(register) for register in self._arguments]
                if not facts.is_in_doubt(error, examples, operators=set()):
                    raise
            self._guard_layouts()
            facts = facts._replace(took_shortcut=facts.took_shortcut and is_refusal)
            return Variant(self._guards.compile([]), facts, [], lambda *_: None, _failure_of(error))
        finally:
            self._guards.forget_examples()
            self._lists.clear()

    def _facts(self) -> _Facts:
        return _Facts(
            *self._options,
            has_lists=bool(self._lists),
            catches=any(trace.catches for trace in self._traces),
            took_shortcut=any(trace.took_shortcut for trace in self._traces),
        )

    # ---- Recording ----

    def _record(self, position: int) -> _Recording:
        with contextlib.suppress(Repeated):
            return self._record_once(position, compares_identities=False)
        return self._record_once(position, compares_identities=True)

    def _record_once(self, position: int, compares_identities: bool) -> _Recording:
        trace = Trace(self._guards, position, self._options, _check_move)
        trace.compares_identities = compares_identities
        self._traces.append(trace)
        captures = Captures(trace, self._arguments)
        shown = [
            (captures.show_list if name in self._lists else captures.show)(register, name)
            for register, name in zip(self._arguments, self._names, strict=True)
        ]
        count = len(shown) - len(self._keywords)
        keywords = dict(zip(self._keywords, shown[count:], strict=True))
        function = captures.show_function(self._function)
        with _recording_gradients(), uncatchable():
            returned = function(*shown[:count], **keywords)
        captures.check_unchanged()
        captures.guard_identities()
        if len(trace.inference_modes) > 1:
            raise CannotFuse("only a part of it is in inference mode")
        returns = Returns(trace, bool(self._lists))
        described = returns.describe(returned)
        for number in trace.deferred:
            number.compute_if_unused()
        check_default_dtype(trace)
        guard_storage_offsets(trace)
        unversioned = trace.updated_as_data - trace.updated
        return _Recording(
            graph=(tuple(trace.nodes), tuple(returns.nodes)),
            inputs=tuple(trace.inputs),
            tracked=tuple(i for i, x in enumerate(trace.inputs) if x in trace.tracked),
            unversioned=tuple(i for i, x in enumerate(trace.inputs.values()) if x in unversioned),
            untracked=tuple(trace.untracked),
            returned=described,
            infers=True in trace.inference_modes,
        )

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

        def what_was_seen(position: int) -> object:
            layouts = _core.describe(detail == Detail.SIZES, *(x[position] for x in lists))
            return layouts, *(repr(values[position]) for values in decisions)

        return grouped(range(self._length), what_was_seen)

    def _record_all(self) -> list[tuple[_Recording, list[int]]]:
        """Traces one position of each class, until that shows no more differences."""
        recordings = {0: self._record(0)}
        while new := [x[0] for x in self._classes() if x and x[0] not in recordings]:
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
        try:
            self._guards.pin(self._guards.call(_core.describe, *operands))
        except (CannotFuse, InvalidArgument):
            self._guards.pin(self._guards.call(_describe_any, *operands))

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
                make_kernel(
                    recording.graph, recording.tracked, recording.unversioned, recording.untracked
                ),
                [slots.setdefault(register, len(slots)) for register in recording.inputs],
                sorted(positions) if len(found) > 1 else None,
            )
            for recording, positions in found
        ]
        build = builder_of(first.returned, slots)
        kind = _Inferring if first.infers else Variant
        seeds = tuple(i for x, i in slots.items() if any(x in t.seeds for t in self._traces))
        return kind(self._guards.compile(list(slots)), self._facts(), branches, build, None, seeds)


def _failure_of(error: Exception) -> _Failure:
    if isinstance(error, InvalidArgument):
        error = as_trace_failure(error)
    if isinstance(error, TraceFailed):
        return functools.partial(TraceFailed, message_of(error), error.kinds)
    if isinstance(error, CannotFuse):
        return functools.partial(CannotFuse, message_of(error))
    return functools.partial(TraceFailed, f"{type(error).__name__}: {error}", (type(error),))


def _describe_any(with_sizes: bool, *inputs: Any) -> Any:
    """As _core.describe, for tensors that the extension cannot read."""
    return map_tree(lambda x: (type(x), x.dtype, x.shape if with_sizes else x.ndim), inputs)
