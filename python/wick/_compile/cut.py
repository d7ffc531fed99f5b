"""The cheapest set of nodes that lies on every path back from some nodes to others: a minimum cut.

It is found as a maximum flow, in which a node is an edge from its value to its computation.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from torch.fx import Node

# A node, and whether this is the end of it that its operands lead to.
_End = tuple[Node, bool]


class _Flow:
    def __init__(self, cost: Callable[[Node], float], is_barred: Callable[[Node], bool]) -> None:
        self._cost, self._is_barred = cost, is_barred
        self._residual: dict[_End, dict[_End, float]] = defaultdict(dict)
        self._opened: set[_End] = set()
        self.exhausted: set[_End] = set()  # No more can flow from these.

    def _edges(self, end: _End) -> dict[_End, float]:
        """They are made when first needed, since most of a graph is never reached."""
        if end not in self._opened:
            self._opened.add(end)
            node, is_computed = end
            if is_computed:
                self._residual[end] |= {(x, False): math.inf for x in node.all_input_nodes}
            else:
                self._residual[end][node, True] = self._cost(node)
        return self._residual[end]

    def shortest_path(self, start: _End) -> list[tuple[_End, _End]]:
        """To the computation of a barred node. It is empty if there is none."""
        came_from = {start: start}
        waiting = deque([start])
        while waiting:
            end = waiting.popleft()
            if end[1] and self._is_barred(end[0]):
                path = []
                while end != start:
                    path.append((came_from[end], end))
                    end = came_from[end]
                return path
            for other, room in self._edges(end).items():
                if room > 0 and other not in came_from and other not in self.exhausted:
                    came_from[other] = end
                    waiting.append(other)
        self.exhausted.update(came_from)
        return []

    def fill(self, path: list[tuple[_End, _End]]) -> bool:
        """Gives whether the path had any limit."""
        amount = min(self._residual[a][b] for a, b in path)
        if amount == math.inf:
            return False
        for a, b in path:
            self._residual[a][b] -= amount
            self._residual[b][a] = self._residual[b].get(a, 0) + amount
        return True


def minimum_cut(
    needed: Iterable[Node], cost: Callable[[Node], float], is_barred: Callable[[Node], bool]
) -> set[Node] | None:
    """Nodes from which those `needed` can be computed, without computing a barred one.

    Of equal cuts it is the one that leaves least to compute. None if all have an infinite cost.
    """
    flow = _Flow(cost, is_barred)
    for node in needed:
        while path := flow.shortest_path((node, False)):
            if not flow.fill(path):
                return None
    return {node for node, _ in flow.exhausted if (node, True) not in flow.exhausted}
