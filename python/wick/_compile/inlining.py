"""The nodes that are never stored: each group that reads one computes it for itself.

They are the views, what costs less to compute than to load, such as a gather of many rows from few,
and what a backward pass computes again from its saved tensors.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor
from torch.fx import Graph, Node

from .nodes import (
    SYMBOLIC,
    aten,
    base_of,
    bytes_of,
    example,
    has_known_layouts,
    is_alias,
    is_partial_update,
    is_update,
    is_widening,
    length_of,
    maker_of,
    reachable,
)
from .partition import is_repeated
from .support import Verdict

MOST_NODES = 24  # Behind one value, since each of its readers' groups compiles them all.
LEAST_GROWTH = 4  # From the bytes that a value is computed from to its own.


def _find_cheap(graph: Graph, verdicts: Mapping[Node, Verdict]) -> dict[Node, set[Node]]:
    """By node that is worth inlining: the stored values that it would then read."""
    sources: dict[Node, set[Node]] = {}
    counts: dict[Node, int] = defaultdict(int)
    for node in graph.nodes:
        verdict = verdicts.get(maker_of(node))
        if verdict is None or verdict.refusal or is_update(node):
            continue
        operands = [x for x in node.all_input_nodes if not isinstance(example(x), SYMBOLIC)]
        found = {y for x in operands for y in sources.get(x, [x])}
        count = sum(counts[x] for x in operands) + (not is_alias(node))
        is_cheap = is_alias(node) or not operands or is_widening(node) or _is_stored_in_place(node)
        is_plain = node in verdicts and isinstance(example(node), Tensor) and not verdict.reduces
        if not is_cheap and is_plain and count <= MOST_NODES:
            grows = LEAST_GROWTH * sum(map(_stored_bytes, found)) <= bytes_of(node)
            is_cheap = (grows or is_repeated(node)) and not _is_broadcast(node)
        if is_cheap:
            sources[node], counts[node] = found, count
    return sources


def _is_broadcast(node: Node) -> bool:
    """Then it would be computed many times over, which only a product of two loads can bear."""
    if node.target is aten.mul.Tensor and all(map(_is_loaded, node.all_input_nodes)):
        return False
    aliases = reachable([node], lambda x: filter(is_alias, x.users))
    users = {user for x in aliases for user in x.users if has_known_layouts(user)}
    return any(length_of(x) > length_of(node) for x in users if x.op != "output")


def _is_loaded(node: Node) -> bool:
    return base_of(node.args[0] if is_widening(node) else node).op == "placeholder"


def _stored_bytes(node: Node) -> float:
    return bytes_of(node) if has_known_layouts(node) else math.inf


def _is_stored_in_place(node: Node) -> bool:
    """The engine must see a scatter together with the copy over its own tensor."""
    updates = (x for x in node.users if is_partial_update(x) and x.target is aten.copy_.default)
    return len(node.users) == 1 and any(x.args == (*node.args[:1], node) for x in updates)


def find_inlined(graph: Graph, verdicts: Mapping[Node, Verdict]) -> set[Node]:
    """It leaves aside arithmetic on sizes, which always is."""
    position = {node: i for i, node in enumerate(graph.nodes)}
    updates: dict[Node, list[int]] = defaultdict(list)
    for node in filter(is_update, graph.nodes):
        # The engine reads before it writes, but only if it is given the tensor whole.
        is_of_view = is_partial_update(node) and node.args[0] is not base_of(node)
        updates[base_of(node)].append(position[node] - is_of_view)
    cheap = _find_cheap(graph, verdicts)
    last_read: dict[Node, int] = {}  # By inlined node: the position of the last step that needs it.
    only_wick_reads: set[Node] = set()
    for node in reversed(graph.nodes):
        verdict = verdicts.get(maker_of(node))
        if verdict is None or verdict.refusal:
            continue
        is_needed_only_here = all(user in only_wick_reads for user in node.users)
        last = max((last_read.get(x, position[x]) for x in node.users), default=0)
        changes = (at for x in cheap.get(node, ()) for at in updates.get(base_of(x), ()))
        is_stable = not any(position[node] <= at < last for at in changes)
        can_inline = node in cheap and is_needed_only_here and is_stable
        if is_alias(node) or can_inline or _is_stored_in_place(node):
            last_read[node] = last
        if is_needed_only_here or node not in last_read:
            only_wick_reads.add(node)
    return set(last_read)
