"""Merges nodes that compute the same thing.

PyTorch's own pass does that to some random draws, to nodes that differ only in their traced layout,
and to results, which a caller may update.
"""

from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from .nodes import base_of, example, is_getitem, is_random, is_update, maker_of, replace, tensors_in


def _is_repeatable(node: Node) -> bool:
    op = node.target
    return is_getitem(node) or (
        isinstance(op, OpOverload)
        and op.namespace == "aten"
        and not is_random(op)
        and "empty" not in op.__name__
        and bool(tensors_in(example(node)))
    )


def merge_equal_nodes(graph: Graph) -> None:
    # Memory that a result has, or that is updated, stays that node's own.
    updates = [x for x in graph.nodes if is_update(x)]
    owned = {maker_of(base_of(x)) for x in (*graph.output_node().all_input_nodes, *updates)}
    known: dict[Any, Node] = {}
    for node in list(graph.nodes):
        if is_update(node):
            known.clear()
        elif _is_repeatable(node) and node not in owned:
            strides = [x.stride() for x in tensors_in(example(node)) if x.layout == torch.strided]
            # Unlike ==, a repr tells 1 from 1.0 and 0.0 from -0.0. A node's is its unique name.
            key = node.target, repr((node.args, sorted(node.kwargs.items()), strides))
            first = known.setdefault(key, node)
            if first is not node:
                replace(node, first)
