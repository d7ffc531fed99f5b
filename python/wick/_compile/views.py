"""Makes a chain of views in one step. Each of ATen's would cost the host as much as a launch."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from .._pytorch import reinterpret
from .nodes import aten, has_known_layouts, is_getitem

# Their results follow from their operand's sizes and strides, and keep its dtype.
_PLAIN = (
    *(aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default),
    *(aten.t.default, aten.transpose.int, aten.permute.default, aten.expand.default),
    *(aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims),
    *(aten.slice.Tensor, aten.select.int),
)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int)
_TYPES = (Tensor, torch.nn.Parameter)


class ViewChain:
    """It remembers what ATen made of the latest layout."""

    def __init__(self, nodes: list[Node]) -> None:
        self._calls: list[Any] = [(x.target, x.args[1:], x.kwargs) for x in nodes]
        self._latest: tuple[Any, ...] = (None,) * 5

    def run(self, base: Any) -> Any:
        sizes, strides, new_sizes, new_strides, offset = self._latest
        if base.stride() == strides and base.shape == sizes and type(base) in _TYPES:
            return reinterpret(base, new_sizes, new_strides, offset)
        view = base
        for function, args, kwargs in self._calls:
            view = function(view, *args, **kwargs)
        offset = view.storage_offset() - base.storage_offset()
        self._latest = base.shape, base.stride(), tuple(view.shape), view.stride(), offset
        return view


def _link(node: Any) -> list[Node]:
    """The nodes that make it a plain view with constant arguments, or none."""
    is_piece = is_getitem(node) and node.args[0].target in _SPLITS
    nodes = [node.args[0], node] if is_piece else [node] * (node.target in _PLAIN)
    operands = nodes[0].all_input_nodes if nodes else []
    return nodes if len(operands) == 1 and has_known_layouts(operands[0]) else []


def chain_behind(node: Node) -> list[Node]:
    """The plain views that lead to a node, in order. It is empty if the node is none."""
    chain: list[Node] = []
    while link := _link(chain[0].args[0] if chain else node):
        chain = link + chain
    return chain
