"""When recording pays."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

LEAST_LAUNCHES = 3  # A replay is up to three launches itself.
# A GPU writes and reads back about this much in the time that the host takes for one launch.
BYTES_A_LAUNCH = 4 << 20

REPLAYS_THAT_PAY = 8  # Recording costs about three plain calls, and a replay saves part of one.
UNPAID_ALLOWANCE = 4  # After each so many, the repeats that a shape needs are multiplied by this.
FEW_SHAPES = 8  # Among more, a shape may come twice by mere chance.
LEAST_REPEATS, MOST_REPEATS = 2, 256
MOST_HISTORIES, MOST_PLACEMENTS = 4096, 256


class Policy(NamedTuple):
    most_bytes_a_launch: int  # Of the memory that a run allocates.
    captures_draws: bool

    def is_bound_by_launches(self, launches: int, allocated: int) -> bool:
        """Weights do not count: however long they take to read, a replay takes no more memory."""
        return launches >= LEAST_LAUNCHES and allocated <= launches * self.most_bytes_a_launch


UNASKED = Policy(BYTES_A_LAUNCH, captures_draws=False)
ON_REQUEST = Policy(4 * BYTES_A_LAUNCH, captures_draws=True)


@dataclass
class Placement:
    """The calls of one shape whose parameters and lent tensors were in the same places."""

    calls: int = 0
    addresses: tuple[int, ...] = ()  # Of the latest one's inputs.
    moving: set[int] = field(default_factory=set)  # The inputs that have changed their address.

    def note(self, addresses: tuple[int, ...]) -> set[int]:
        """Gives the inputs that have moved since the call before."""
        pairs = enumerate(zip(addresses, self.addresses, strict=False))
        moved = {index for index, (now, before) in pairs if now != before}
        self.calls += 1
        self.addresses = addresses
        self.moving |= moved
        return moved


@dataclass
class History:
    """The calls of one shape."""

    recordings: tuple[Any, ...] = ()
    latest: int = 0  # The index of the recording that was last replayed.
    misses: int = 0  # Since the last try at recording. After a refusal it starts below 0.
    refusals: int = 0
    placements: dict[int, Placement] = field(default_factory=dict)
    addresses: tuple[int, ...] = ()  # Of the inputs of the latest call that was looked at.

    def placement(self, key: int) -> Placement:
        if key not in self.placements and len(self.placements) >= MOST_PLACEMENTS:
            self.placements.clear()
        return self.placements.setdefault(key, Placement())

    def refuse(self) -> None:
        """The reason may pass, as a lack of memory does, so each wait is only longer."""
        self.refusals += 1
        self.misses = -(4**self.refusals)


@dataclass
class Ledger:
    """A stretch's recordings. If they are not replayed, the next must wait for more repeats."""

    histories: dict[int, History] = field(default_factory=dict)  # By a hash of the shape.
    unpaid: int = 0
    repeats: int = LEAST_REPEATS  # The calls of a shape that come before its recording.

    def new_history(self, shape: int) -> History:
        if len(self.histories) >= MOST_HISTORIES:
            self.histories = {k: x for k, x in list(self.histories.items()) if x.recordings}
        history = self.histories.setdefault(shape, History())
        self.add_unpaid(0)
        return history

    def add_unpaid(self, count: int) -> None:
        self.unpaid += count
        doubts = max(self.unpaid // UNPAID_ALLOWANCE, len(self.histories) > FEW_SHAPES)
        self.repeats = min(LEAST_REPEATS * UNPAID_ALLOWANCE**doubts, MOST_REPEATS)
