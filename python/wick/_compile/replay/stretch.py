"""A stretch at run time: it replays, or runs plainly and perhaps records."""

import bisect
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _core
from ..program import Program
from ..wrapper import Wrapper, link
from . import capture, memory, splitting
from .branching import with_branches
from .draws import Draws
from .inputs import Choice, Inputs
from .policy import History, Ledger, Placement, Policy
from .recording import (
    DRIVER_BYTES_A_LAUNCH,
    Conditions,
    Recording,
    Refused,
    Request,
    current_conditions,
    record,
)
from .results import CannotMake, span_of

MOST_RECORDINGS = 64  # Of one shape: for the layers that share a graph, or calls before a backward.
MOST_SCALARS = 4  # Sets of values of the host's scalars, before their readers are left out.


class _ThreadEnd:
    """It goes when its thread ends."""


_this_thread = threading.local()


def _drop(recording: weakref.ref[Recording]) -> None:
    if alive := recording():
        alive.drop()


def _drop_when_thread_ends(recording: Recording) -> None:
    """PyTorch keeps cuDNN's plans for each thread, and a plan may own the code of its kernels."""
    end = _this_thread.__dict__.setdefault("end", _ThreadEnd())
    weakref.finalize(end, _drop, weakref.ref(recording))


def _has_place_in(history: History) -> bool:
    """Or a recording that could give up its own."""
    recordings = history.recordings
    return len(recordings) < MOST_RECORDINGS or not all(x.is_lent() for x in recordings)


class Terms(NamedTuple):
    """What the stretches of one graph share."""

    policy: Policy
    given: frozenset[int]  # The numbers of its inputs.
    lendable: frozenset[int]  # And of the values that own what only a backward pass will see.


class Stretch:
    """Calls that only launch kernels on one GPU."""

    def __init__(
        self, program: Program, gpu: int, terms: Terms, without: Callable[[list[int]], Wrapper]
    ) -> None:
        """`without` splits it anew, at the calls with those indices."""
        self._program, self._gpu, self._policy, self._without = program, gpu, terms.policy, without
        self._plain = link(program)
        self._in_pieces: Wrapper | None = None  # Once some of its calls have had to be left out.
        self._launches = splitting.launches_in(program.calls)
        self._uses_libraries = splitting.uses_libraries(program.calls)
        self._products = splitting.products_in(program.calls)
        self._uses_cudnn = splitting.uses_cudnn(program.calls)
        self._draws = splitting.draws_in(program.calls)
        made = {x.number for call in program.calls for x in call.results if x}
        self._lendable = terms.lendable & made
        self._inputs = Inputs(program, gpu, self._launches, terms.given)
        self._scalars_seen: set[int | None] = set()
        self._ledger = Ledger()
        # For captures, and how many side streams each of them uses.
        self._branched: dict[memory.Arena, tuple[Wrapper, int]] = {}

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        if self._in_pieces:
            return self._in_pieces(inputs)
        shape = _core.hash_layouts(inputs, self._inputs.varying, self._gpu)
        if shape is None:
            return self._run_plainly(inputs)
        history = self._ledger.histories.get(shape) or self._ledger.new_history(shape)
        if history.recordings and (outputs := self._replay(history, inputs)) is not None:
            return outputs
        history.misses += 1
        if self._inputs.scalars:
            self._note_scalars(inputs)
        if history.misses + 1 >= self._ledger.repeats and (wish := self._wish(history, inputs)):
            return self._run_and_record(history, *wish, inputs)
        return self._run_plainly(inputs)

    # ---- Running ----

    def _replay(self, history: History, inputs: list[Any]) -> list[Any] | None:
        """Layers that share a graph take turns, so the search starts where the last one ended."""
        conditions = current_conditions(self._gpu, bool(self._lendable))
        recordings, start = history.recordings, history.latest
        try:
            for index in range(start, start + len(recordings)):
                recording = recordings[index % len(recordings)]
                if recording.conditions != conditions:
                    continue
                if (outputs := recording.replay(inputs)) is not None:
                    history.latest = index % len(recordings)
                    return outputs  # type: ignore[no-any-return]
        except torch.OutOfMemoryError:
            memory.budget_of(self._gpu).drop_all()
        return None

    def _run_plainly(self, inputs: list[Any]) -> Sequence[Any]:
        """A call that lacks memory gets that of the replays, and if it changes nothing, a retry."""
        again = list(inputs) if self._can_repeat else None
        try:
            return self._plain(inputs)
        except torch.OutOfMemoryError:
            if not memory.budget_of(self._gpu).drop_all() or again is None:
                raise
        return self._plain(again)

    @functools.cached_property
    def _can_repeat(self) -> bool:
        """A backward pass frees its inputs as it goes, so it cannot hold them for that."""
        donors = {x for call in self._program.calls for x in call.donors}
        spoils_inputs = self._inputs.written or not donors.isdisjoint(self._program.inputs)
        return not spoils_inputs and self._program.kind != "backward"

    # ---- Deciding ----

    def _note_scalars(self, inputs: list[Any]) -> None:
        self._scalars_seen.add(_core.hash_layouts(inputs, self._inputs.scalars, self._gpu))
        if len(self._scalars_seen) > MOST_SCALARS:
            calls = enumerate(self._program.calls)
            self._leave_out(
                [i for i, x in calls if splitting.reads_host_scalar(x)], "its scalar changes"
            )

    def _wish(self, history: History, inputs: list[Any]) -> tuple[Conditions, Choice] | None:
        """If this call is to be recorded: under what conditions, and which inputs are copied."""
        is_due = history.misses >= self._ledger.repeats and _has_place_in(history)
        choice = self._inputs.choose(history, inputs, is_due)
        if choice is None:
            return None
        try:
            conditions = current_conditions(self._gpu, bool(self._lendable))
        except (RuntimeError, MemoryError) as error:  # wick cannot open this GPU.
            self._refuse(history, str(error))
            return None
        return (conditions, choice) if conditions else None

    # ---- Recording ----

    def _run_and_record(
        self, history: History, conditions: Conditions, choice: Choice, inputs: list[Any]
    ) -> Sequence[Any]:
        """The plain run gives the call's results, whatever becomes of the capture. It also shows
        what memory a run takes, and makes this thread's handles and plans, which a capture may not.
        """
        tensors = (inputs[i] for i in self._inputs.varying if isinstance(inputs[i], Tensor))
        # A backward pass would free these as it goes, and must now hold them to the end.
        held = sum(x.nbytes for x in tensors) if self._program.kind == "backward" else 0
        if not memory.has_pools() or not memory.can_spare(self._gpu, held):
            self._refuse(history, "there is no memory for it")
            return self._run_plainly(inputs)
        before = memory.bytes_allocated_so_far(self._gpu)
        outputs = self._run_plainly(list(inputs))
        allocated = memory.bytes_allocated_so_far(self._gpu) - before
        if capture.lock.acquire(blocking=False):
            try:
                request = self._request(conditions, choice)
                needed = self._bytes_needed(request, inputs, allocated)
                if recording := self._record(conditions.stream, request, inputs, needed):
                    self._enter(recording, history, conditions, choice.placement)
            except Refused as refusal:
                self._refuse(history, str(refusal))
            except Exception as error:
                capture.forget_error(self._gpu)
                self._refuse(history, str(error).partition("\n")[0])
            finally:
                capture.lock.release()
        inputs.clear()
        return outputs

    def _request(self, conditions: Conditions, choice: Choice) -> Request:
        return Request(
            self._program,
            self._plain,
            self._launches,
            self._inputs.written,
            choice.copied,
            self._lendable if conditions.may_lend else (),
            self._inputs.most_copied_bytes,
        )

    def _bytes_needed(self, request: Request, inputs: list[Any], allocated: int) -> int:
        """At most. `allocated` is the sum of all that a plain run has allocated."""
        workspace = memory.workspace_of_a_product(self._gpu) if self._products else 0
        tensors = max(allocated - self._products * workspace, 0)
        if not self._policy.is_bound_by_launches(self._launches, tensors):
            raise Refused("it is not bound by its launches")
        stand_ins = sum(span_of(inputs[i]) for i in request.copied)
        driver = self._launches * DRIVER_BYTES_A_LAUNCH
        return tensors + stand_ins + driver + memory.POOL_SLACK_BYTES

    def _record(
        self, stream: int, request: Request, inputs: list[Any], needed: int
    ) -> Recording | None:
        calls = self._program.calls
        if lost := [i for i, x in enumerate(calls) if getattr(x.function, "falls_back", False)]:
            self._leave_out(lost, "it falls back")
            return None
        budget = memory.budget_of(self._gpu)
        arena = budget.arena_for(stream)
        if not arena:
            raise Refused(f"{memory.MOST_STREAMS} other streams have replays")
        if not budget.make_room(needed + arena.library_bytes(self._uses_libraries)):
            raise Refused("there is no memory for it")
        if arena not in self._branched:
            program, count = with_branches(self._program, arena.side_streams)
            self._branched[arena] = link(program) if count else self._plain, count
        run, side_count = self._branched[arena]
        if side_count and budget.has_room(needed + arena.library_bytes(1 + side_count)):
            request = request._replace(run=run)
        else:
            side_count = 0
        with capture.undisturbed() as is_undisturbed:
            if not is_undisturbed:
                return None
            if self._uses_libraries:
                capture.place_workspaces(arena, side_count)
            return self._record_or_split(arena, request, inputs)

    def _enter(
        self, recording: Recording, history: History, conditions: Conditions, placement: Placement
    ) -> None:
        if not memory.budget_of(self._gpu).make_room(0):
            raise Refused("it took more memory than was foreseen")
        history.misses = 0
        if len(history.recordings) >= MOST_RECORDINGS:
            min(history.recordings, key=lambda x: (x.is_lent(), x.last_used)).drop()
        recording.enter(self._ledger, history, conditions, placement)
        if self._uses_cudnn:
            _drop_when_thread_ends(recording)
        self._log(f"recorded, with {len(recording.copied)} inputs copied")

    def _record_or_split(
        self, arena: memory.Arena, request: Request, inputs: list[Any]
    ) -> Recording | None:
        calls = self._program.calls
        try:
            return record(
                arena, request._replace(draws=Draws(arena) if self._draws else None), inputs
            )
        except (Refused, torch.OutOfMemoryError):
            raise
        except CannotMake as error:
            culprit = next(i for i, x in enumerate(calls) if error.value in x.results)
            reason = "a replay cannot make its result"
        except Exception as error:
            culprit, reason = None, str(error).partition("\n")[0]
        if culprit is None and self._draws:
            capture.forget_error(self._gpu)
            self._leave_out(self._draws, reason)
            return None
        if culprit is None:
            culprit = self._first_to_fail(arena, inputs)
        if culprit == len(calls):
            raise Refused(reason)
        self._leave_out([culprit], reason)
        return None

    def _first_to_fail(self, arena: memory.Arena, inputs: list[Any]) -> int:
        """The index of the call that a capture fails on, or if none does now, one past the last."""
        given = dict(zip(self._program.inputs, inputs, strict=True))
        pool = arena.shared_pool()

        def fails_by(index: int) -> bool:
            capture.forget_error(self._gpu)
            first = self._program.stretch(0, index + 1)
            run = functools.partial(link(first), [given[x] for x in first.inputs])
            with pool.allocating():
                return not capture.can_capture(arena, run)

        try:
            return bisect.bisect_left(range(len(self._program.calls)), True, key=fails_by)
        finally:
            capture.forget_error(self._gpu)
            pool.survey()

    def _leave_out(self, indices: list[int], reason: str) -> None:
        names = ", ".join({splitting.label_of(self._program.calls[i]): 0 for i in indices})
        self._log(f"split at {names}: {reason}")
        self._in_pieces = self._without(indices)
        self._ledger = Ledger()

    def _refuse(self, history: History, reason: str) -> None:
        self._log(f"not recorded: {reason}")
        history.refuse()

    def _log(self, event: str) -> None:
        _core.log("replays", f"{self._program.kind}, {self._launches} launches: {event}")
