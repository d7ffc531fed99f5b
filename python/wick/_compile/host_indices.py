"""Moves the indices of a subscript from the CPU to the GPU of the tensor that they index.

A list in a subscript, as in `x[:, [0, 2]]`, is such an index. ATen would copy it too, but would
then run the operator itself, apart from its neighbours.
"""

import torch
from torch.fx import Graph, Node

from .nodes import aten, example, insert

_SUBSCRIPTS = (aten.index.Tensor, aten.index_put.default)


def _beside(index: Node | None, node: Node) -> Node | None:
    """A mask is better left where it is, since its count is needed on the host."""
    if index is None or not example(index).is_cpu or example(index).ndim == 0:
        return index
    if example(index).dtype not in (torch.int32, torch.int64):
        return index
    return insert(node, aten._to_copy.default, index, device=example(node).device)


def move_host_indices(graph: Graph) -> None:
    for node in graph.nodes:
        if node.target in _SUBSCRIPTS and example(node).is_cuda:
            node.update_arg(1, [_beside(index, node) for index in node.args[1]])
