"""Marks the halves that a group must round, though it neither returns nor writes them.

A group otherwise keeps its float16 and bfloat16 values as float32, from one operator to the next.
"""

from torch import Tensor
from torch.fx import Graph, Node

from .nodes import (
    HALVES,
    arguments_of,
    aten,
    base_of,
    calls_of,
    example,
    is_alias,
    is_getitem,
    is_in_place,
    laid_out,
    reachable,
)
from .partition import Partition

_ROUNDED = "wick_rounded"
# The operators that only move elements, and compute nothing.
_MOVES = (
    aten.copy.default,
    aten.clone.default,
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.cat.default,
    aten.where.self,
    aten.masked_fill.Scalar,
    aten.constant_pad_nd.default,
    aten.gather.default,
    aten.index.Tensor,
    aten._unsafe_index.Tensor,
    aten.index_select.default,
    aten.embedding.default,
    aten.take.default,
    aten.index_copy.default,
    aten.index_fill.int_Scalar,
    aten.scatter.src,
    aten.scatter.value,
    aten.flip.default,
    aten.repeat.default,
    laid_out,
)


def is_rounded(node: Node) -> bool:
    return _ROUNDED in node.meta


def _is_half(node: Node) -> bool:
    return isinstance(example(node), Tensor) and example(node).dtype in HALVES


def _is_move(node: Node) -> bool:
    if node.target is aten.index_put.default:
        return not arguments_of(node.target, node.args, node.kwargs)["accumulate"]
    return node.target in _MOVES or is_alias(node)


def _round(node: Node) -> None:
    """A move's sources are rounded instead, so that it keeps the bits of a NaN."""
    is_exact = node.op != "call_function" or _is_move(node) or node.target is aten._to_copy.default
    # On a CPU, a norm's statistics are traced as halves, but are floats.
    is_statistic = is_getitem(node) and node.args[1] != 0
    if _is_half(node) and not (is_exact or is_statistic):
        node.meta[_ROUNDED] = True


def round_repeated_halves(partition: Partition) -> None:
    """What both graphs compute must be equal in both: a maximum's gradient tests for equality."""
    for first, again in partition.repeated():
        _round(first)
        _round(again)


def _earlier_values(node: Node, tensor: Node) -> list[Node]:
    """However an update was spelt, it is traced with the value before as its first operand."""
    chain = [node]
    while chain[-1].args and isinstance(chain[-1].args[0], Node) and _is_half(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain if chain[-1] is tensor else []


def _was_in_place(node: Node) -> bool:
    calls = node.meta.get("source_fn_stack")
    return is_in_place(calls[-1][1]) if calls else False


def _moved_into(node: Node) -> list[Node]:
    return node.all_input_nodes if _is_half(node) and _is_move(node) else []


def round_stored_halves(graph: Graph) -> None:
    """Rounds each value that a tensor has held, since Kahan's summation measures what was lost."""
    stored = [*graph.output_node().all_input_nodes, *filter(_was_in_place, graph.nodes)]
    for update in calls_of(graph, aten.copy_.default):
        new = update.all_input_nodes[-1]
        stored += [new, *_earlier_values(new, base_of(update))]
    for node in reachable(stored, _moved_into):
        _round(node)
