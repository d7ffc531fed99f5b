"""The nodes that are never stored: each group that reads one computes it for itself.

They are the views, what costs less to compute than to load, such as a gather of many rows from few,
and what a backward pass computes again from its saved tensors.
"""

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
    has_streams,
    is_alias,
    is_partial_update,
    is_update,
    is_widening,
    length_of,
    likely_bytes_of,
    maker_of,
    reachable,
)
from .partition import is_repeated
from .products import is_matrix_of
from .support import Verdict

MOST_NODES = 24  # Behind one value, since each of its readers' groups compiles them all.
LEAST_GROWTH = 4  # From the bytes that a value is computed from to its own.


def _find_parts_of_matrices(graph: Graph, verdicts: Mapping[Node, Verdict]) -> set[Node]:
    """What is done to a matrix for a product of few rows, such as a cast or a dequantisation."""
    reads: dict[Node, int] = {}  # By node that only products need: the elements that they read.
    for node in reversed(graph.nodes):
        verdict = verdicts.get(node)
        if verdict is None or verdict.refusal or verdict.reduces or is_update(node):
            continue
        if node.users and all(x in reads or is_matrix_of(x, node) for x in node.users):
            count = sum(reads.get(x) or length_of(node) for x in node.users)
            if is_alias(node) or count <= length_of(node):
                reads[node] = count
    return set(reads)


def _find_cheap(graph: Graph, verdicts: Mapping[Node, Verdict]) -> dict[Node, set[Node]]:
    """By node that is worth inlining: the stored values that it would then read."""
    sources: dict[Node, set[Node]] = {}
    counts: dict[Node, int] = defaultdict(int)
    of_matrices = _find_parts_of_matrices(graph, verdicts)
    for node in graph.nodes:
        verdict = verdicts.get(maker_of(node))
        if verdict is None or verdict.refusal or is_update(node):
            continue
        operands = [x for x in node.all_input_nodes if not isinstance(example(x), SYMBOLIC)]
        found = {y for x in operands for y in sources.get(x, [x])}
        count = sum(counts[x] for x in operands) + (not is_alias(node))
        is_cheap = is_alias(node) or not operands or is_widening(node)
        is_plain = node in verdicts and isinstance(example(node), Tensor) and not verdict.reduces
        if not is_cheap and is_plain and count <= MOST_NODES:
            grows = LEAST_GROWTH * sum(map(likely_bytes_of, found)) <= bytes_of(node)
            is_cheap = (grows or is_repeated(node)) and not _is_broadcast(node)
            is_cheap |= node in of_matrices
        if is_cheap:
            sources[node], counts[node] = found, count
    return sources


def _is_broadcast(node: Node) -> bool:
    """Then it would be computed many times over, which only a product of two loads can bear."""
    if node.target is aten.mul.Tensor and all(map(_is_loaded, node.all_input_nodes)):
        return False
    aliases = reachable([node], lambda x: filter(is_alias, x.users))
    users = {user for x in aliases for user in x.users if likely_bytes_of(user)}
    return any(length_of(x) > length_of(node) for x in users if x.op != "output")


def _is_loaded(node: Node) -> bool:
    source: Node = base_of(node.args[0] if is_widening(node) else node)
    return source.op == "placeholder"


def _find_parts_of_updates(graph: Graph, verdicts: Mapping[Node, Verdict]) -> set[Node]:
    """What computes new values from those that they replace. The engine must see both together."""
    parts: dict[Node, Node] = {}
    latest: Node | None = None  # The next update of any tensor.
    for node in reversed(graph.nodes):
        if is_update(node):
            latest = node if is_partial_update(node) and not verdicts[node].refusal else None
        elif latest and node in verdicts and not verdicts[node].refusal and not is_alias(node):
            target, users = latest.args[0], list(node.users)
            shared = [x for x in node.all_input_nodes if base_of(x) is base_of(target)]
            is_for_it = len(users) == 1 and (users[0] is latest or parts.get(users[0]) is latest)
            if is_for_it and shared == [target]:
                parts[node] = latest
    return set(parts)


def find_inlined(graph: Graph, verdicts: Mapping[Node, Verdict]) -> set[Node]:
    """It leaves aside arithmetic on sizes, which always is."""
    position = {node: i for i, node in enumerate(graph.nodes)}
    updates: dict[Node, list[int]] = defaultdict(list)
    for node in filter(is_update, graph.nodes):
        # The engine reads before it writes, but only if it is given the tensor whole.
        is_of_view = is_partial_update(node) and node.args[0] is not base_of(node)
        updates[base_of(node)].append(position[node] - is_of_view)
    cheap, parts = _find_cheap(graph, verdicts), _find_parts_of_updates(graph, verdicts)
    if has_streams(graph):  # A read must then stay on its side of each wait.
        cheap = {node: sources for node, sources in cheap.items() if not sources}
    last_read: dict[Node, int] = {}  # By inlined node: the position of the last step that needs it.
    only_wick_reads: set[Node] = set()
    for node in reversed(graph.nodes):
        verdict = verdicts.get(maker_of(node))
        if verdict is None or verdict.refusal:
            continue
        is_needed_only_here = all(user in only_wick_reads for user in node.users)
        last = max((last_read.get(x, position[x]) for x in node.users), default=0)
        changes = (at for x in cheap.get(node, ()) for at in updates.get(base_of(x), ()))
        is_stable = node not in updates and not any(position[node] <= at < last for at in changes)
        if is_alias(node) or node in parts or (node in cheap and is_needed_only_here and is_stable):
            last_read[node] = last
        if is_needed_only_here or node not in last_read:
            only_wick_reads.add(node)
    return set(last_read)
