"""Sees that no two leaves end with one memory as their `.grad`.

Autograd takes a dense gradient as a leaf's own, unless something else holds that very tensor. It
does not notice a view of it. Adding to one gradient, or clipping it, would then change the other.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._aliases import MAY_BE_SAME, root_of
from .._values import Graph, grouped


def may_return_views_of_each_other(graph: Graph) -> bool:
    nodes, results = graph
    tensors = {root_of(nodes, result, MAY_BE_SAME) for result in results}
    return len({root_of(nodes, tensor) for tensor in tensors}) < len(tensors)


def separated(gradients: Sequence[Any], edges: Sequence[tuple[Any, int]]) -> list[Tensor | None]:
    """`edges` says where each gradient goes next. Of those that share memory, leaves get copies."""
    own = list(gradients)
    places = [i for i, x in enumerate(own) if x is not None and torch._C._has_storage(x)]
    for sharers in grouped(places, lambda i: own[i].untyped_storage()._cdata):
        leaves = [i for i in sharers if hasattr(edges[i][0], "variable")]
        leaves.sort(key=lambda i: own[i].numel())
        # The largest keeps the memory, unless a gradient that goes further has it too.
        for place in leaves[:-1] if len(leaves) == len(sharers) else leaves:
            own[place] = own[place].clone()
    return own
