"""Marks the halves that a group must round, though it neither returns nor writes them."""

from torch import Tensor
from torch.fx import Graph, Node

from .nodes import HALVES, aten, example, is_alias, is_update, viewed
from .passes import Passes

_ROUNDED = "wick_rounded"
_MOVES = (
    aten.copy.default,
    aten.clone.default,
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.cat.default,
    aten.where.self,
)


def is_rounded(node: Node) -> bool:
    return _ROUNDED in node.meta


def _is_half(node: Node) -> bool:
    return isinstance(example(node), Tensor) and example(node).dtype in HALVES


def _round(node: Node) -> None:
    is_exact = node.op != "call_function" or is_alias(node) or node.target is aten._to_copy.default
    if _is_half(node) and not is_exact:
        node.meta[_ROUNDED] = True


def round_repeated_halves(passes: Passes) -> None:
    """The passes store different ones, yet must agree: a maximum's gradient seeks its equal."""
    for first, again in passes.repeated():
        _round(first)
        _round(again)


def _earlier_values(node: Node, tensor: Node) -> list[Node]:
    """An operator in place is traced as a plain one, whose first operand is the value before."""
    chain = [node]
    while chain[-1].args and isinstance(chain[-1].args[0], Node) and _is_half(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain if chain[-1] is tensor else []


def round_stored_halves(graph: Graph) -> None:
    """Each value that an input has held. Kahan's summation measures what their rounding lost."""
    for update in filter(is_update, graph.nodes):
        if update.target is not aten.copy_.default or not _is_half(update):
            continue
        waiting, stored = [update.all_input_nodes[-1]], set[Node]()
        while waiting:
            node = waiting.pop()
            if node in stored or not _is_half(node):
                continue
            stored.add(node)
            _round(node)
            is_move = node.target in _MOVES or is_alias(node)
            waiting += node.all_input_nodes if is_move else _earlier_values(node, viewed(update))
