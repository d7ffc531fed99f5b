"""Chooses which of a stretch's inputs a replay reads in place, and which it copies to a stand-in.

Parameters, buffers and lent tensors are read in place, so each place of theirs has a recording.
Other inputs are too, until they are seen to move.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from torch import Tensor

from ... import _core
from ..program import Program
from .memory import budget_of
from .policy import BYTES_A_LAUNCH, History, Placement
from .results import span_of

MOST_COPIED_BYTES = 1 << 30
SMALL_BYTES = 64 << 10  # Copying this costs nothing, where something else is copied anyway.
PLAIN_BACKWARD_CALLS = 4  # That wait for their forward pass to be replayed, and lend its tensors.


class Choice(NamedTuple):
    placement: Placement
    copied: frozenset[int]


class Inputs:
    """Each is known by its index."""

    def __init__(self, program: Program, gpu: int, launches: int, given: Collection[int]) -> None:
        """`given` has the numbers of the whole graph's inputs."""
        self._gpu, self._kind = gpu, program.kind
        inputs = list(enumerate(program.inputs))
        updated = {x.base for call in program.calls for x in call.updates}
        self.written = frozenset(i for i, x in inputs if x.base in updated)
        self.static = tuple(i for i, x in inputs if x in program.static)
        self.varying = tuple(i for i, x in inputs if x not in program.static)
        self.scalars = tuple(i for i, x in inputs if x.device and x.device.type == "cpu")
        # Results of earlier calls are new each time, and keep their addresses only by chance.
        self._new = {i for i, x in inputs if x.device and x.base not in given} - {*self.scalars}
        self.most_copied_bytes = min(launches * BYTES_A_LAUNCH, MOST_COPIED_BYTES)

    def choose(self, history: History, inputs: list[Any], is_due: bool) -> Choice | None:
        """Notes the call. Gives None unless a recording of it could serve the calls to come."""
        addresses = _core.addresses_of(inputs, self._gpu)
        if addresses is None:
            return None
        lent_addresses = budget_of(self._gpu).lent_addresses
        lent = [i for i in self.varying if addresses[i] in lent_addresses]
        in_place = (*self.static, *lent)
        placement = history.placement(hash(tuple(map(addresses.__getitem__, in_place))))
        if lent and not placement.calls:  # It is recorded at once, so an earlier call must serve.
            placement.addresses = history.addresses
        history.addresses = addresses
        moved = placement.note(addresses).difference(in_place)
        if not is_due or placement.calls < self._calls_needed(bool(lent)):
            return None
        movable = set(self.varying).difference(lent)
        copied = self._copyable(inputs, movable, (placement.moving | self._new) & movable)
        return Choice(placement, copied) if moved <= copied else None

    def _calls_needed(self, has_lent_inputs: bool) -> int:
        """Tensors that are lent show that the forward pass has repeated."""
        if has_lent_inputs:
            return 1
        return PLAIN_BACKWARD_CALLS if self._kind == "backward" else 2

    def _copyable(self, inputs: list[Any], movable: set[int], moving: set[int]) -> frozenset[int]:
        """As far as a copy can stand in for them, and the smallest first."""
        if not moving and self._kind == "inference":
            return frozenset()
        tensors = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.is_cuda}
        storages = {i: x.untyped_storage()._cdata for i, x in tensors.items()}
        sharers = Counter(storages.values())
        written = {storages[i] for i in self.written if i in storages}
        spans = {i: span_of(tensors[i]) for i in movable if i in tensors}
        copied, room = set(), self.most_copied_bytes
        for i in sorted(spans, key=spans.__getitem__):
            is_cheap = spans[i] <= SMALL_BYTES and i not in self.written
            if not 0 < spans[i] <= room or not (is_cheap or i in moving):
                continue
            # Only a part of a large tensor may be updated, as of a cache, but all would be copied.
            if i in self.written and spans[i] > SMALL_BYTES:
                continue
            # The gaps between its elements would be copied back too.
            has_gaps = i in self.written and spans[i] != tensors[i].nbytes
            is_shared = storages[i] in written and sharers[storages[i]] > 1
            if not has_gaps and not is_shared and tensors[i].data_ptr() % tensors[i].itemsize == 0:
                copied.add(i)
                room -= spans[i]
        return frozenset(copied)
