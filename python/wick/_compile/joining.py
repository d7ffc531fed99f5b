"""Joins a group to one that reads its results, where the engine's plan for both is the cheaper."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._errors import CannotFuse, InvalidArgument
from .nodes import base_of, is_update, likely_bytes_of, maker_of
from .scatters import gathered_operands
from .subgraph import Subgraph

if TYPE_CHECKING:
    from .schedule import Members, Step

Steps = list["Step"]


class _Joiner:
    def __init__(self, order: list[Steps], members_of: Callable[[Steps], "Members"]) -> None:
        self.order, self._members_of = order, members_of
        self._place = {step: i for i, steps in enumerate(order) for step in steps}
        self._costs: dict[str, tuple[int, int]] = {}

    def _cost(self, steps: Steps) -> tuple[int, int]:
        members = self._members_of(steps)
        subgraph = Subgraph(members.inputs, members.nodes, members.results)
        key = subgraph.key()
        if key not in self._costs:
            self._costs[key] = subgraph.function().estimate(subgraph.inputs, subgraph.place)
        return self._costs[key]

    def _pays(self, first: Steps, second: Steps) -> bool:
        """It must save a tenth of the smaller one's bytes, and cost no stage."""
        try:
            both, *apart = map(self._cost, (first + second, first, second))
        except (CannotFuse, InvalidArgument):
            return False
        stages, moved = zip(*apart, strict=True)
        return both[0] <= sum(stages) and both[1] <= sum(moved) - min(moved) // 10

    def _can_rise(self, steps: Steps, place: int) -> bool:
        """Such as a bias's gradient, which could run as soon as its operand exists."""
        if not any(x.breaks_because for x in steps):
            return False
        # What it gathers from would be stored all the same, but beside that value's own operands.
        if any(gathered_operands(x.node) for x in steps):
            return False
        return all(x in steps or self._place[x] <= place for step in steps for x in step.before)

    def _can_sink(self, steps: Steps, place: int) -> bool:
        """Such as a norm's statistics, whose operand the group at that place reads anyway."""
        if not all(x in steps or self._place[x] >= place for step in steps for x in step.after):
            return False
        own = {x.node for x in steps}
        read = {base_of(x) for step in steps for x in step.reads if maker_of(x) not in own}
        largest = max(read, key=likely_bytes_of, default=None)
        read -= {base_of(x) for step in self.order[place] for x in step.reads}
        held = sum(likely_bytes_of(x) for x in read if x.op != "placeholder")
        return largest is not None and largest not in read and 8 * held <= likely_bytes_of(largest)

    def join(self, place: int, most_steps: int) -> None:
        """Tries the group at that place with each that it reads from."""
        sources = {self._place[x] for step in self.order[place] for x in step.before} - {place}
        for source in sorted(sources, reverse=True):
            first, second = self.order[source], self.order[place]
            both = first + second
            if not all(x.is_fused and not is_update(x.node) for x in both):
                continue
            if len(both) > most_steps or first[0].device != second[0].device:
                continue
            is_beside = first[0].slot == second[0].slot
            rises = is_beside and self._can_rise(second, source)
            if (rises or self._can_sink(first, place)) and self._pays(first, second):
                target = source if rises else place
                self.order[source] = self.order[place] = []
                self.order[target] = both
                self._place |= dict.fromkeys(both, target)
                if rises:
                    return


def with_neighbours_joined(
    order: list[Steps], members_of: Callable[[Steps], "Members"], most_steps: int
) -> list[Steps]:
    """`order` has the steps of each group, and each of ATen's steps alone."""
    joiner = _Joiner(order.copy(), members_of)
    for place, steps in enumerate(order):
        if steps[0].is_fused:
            joiner.join(place, most_steps)
    return [steps for steps in joiner.order if steps]
