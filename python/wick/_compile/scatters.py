"""The nodes that scatter, and the keys that the engine would sort for each."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .nodes import Layout, arguments_of, aten, example, has_known_layout, tensors_in

_BY_ROWS = (aten.index_add, aten.index_copy, aten.index_reduce, aten.index_fill)
_BY_ELEMENTS = (aten.scatter, aten.scatter_add, aten.scatter_reduce)
_BY_LIST = (aten.index_put, aten._unsafe_index_put)
_OF_TABLES = (aten.embedding_dense_backward, aten._embedding_bag_backward)
_MAXIMUM = 2  # A bag's mode, whose gradient has other keys.
# On a CPU, sorting costs some 30 ns a key. ATen scatters an element in 1 or 2, and since each
# thread has lines of its own, it too gives the same bits every run.
_MANY_KEYS, _LONG_LINE, _WIDE_ROW = 1 << 16, 16, 4


class Scatter(NamedTuple):
    node: Node
    indices: list[Node]
    sizes: list[Any]  # Of what each indexes.
    # For an index with an element for each of the source's: the axis that it indexes. Each other
    # axis that it varies along is part of the key.
    axis: int | None = None

    def repeats(self, index: Node) -> list[bool]:
        """By axis: whether the engine sorts just its first element."""
        strides = Layout.of(example(index)).strides
        return [self.axis not in (None, d) and stride == 0 for d, stride in enumerate(strides)]

    def batch_axes(self) -> list[int]:
        index = self.indices[0]
        varies = zip(Layout.of(example(index)).sizes, self.repeats(index), strict=True)
        axes = [d for d, (size, repeats) in enumerate(varies) if size > 1 and not repeats]
        return [] if self.axis is None else [d for d in axes if d != self.axis]

    def positions(self) -> int:
        shapes = [Layout.of(example(index)).sizes for index in self.indices]
        if self.axis is not None:
            return shapes[0][self.axis] if all(shapes[0]) else 0
        return math.prod(torch.broadcast_shapes(*shapes))


def scatter_of(node: Node) -> Scatter | None:
    packet = getattr(node.target, "overloadpacket", None)
    if packet not in (*_BY_ROWS, *_BY_ELEMENTS, *_BY_LIST, *_OF_TABLES):
        return None
    given, result = arguments_of(node.target, node.args, node.kwargs), example(node)
    operands = tensors_in(list(map(example, node.all_input_nodes)))
    is_known = all(map(has_known_layout, (result, *operands)))
    if not is_known or result.ndim == 0 or given.get("mode") == _MAXIMUM:
        return None
    if packet in _OF_TABLES:
        return Scatter(node, [given["indices"]], [result.shape[0]])
    if packet in _BY_LIST:
        axes = [d for d, index in enumerate(given["indices"]) if index is not None]
        indices = [given["indices"][d] for d in axes]
        is_mask = any(example(x).dtype in (torch.bool, torch.uint8) for x in indices)
        return None if is_mask else Scatter(node, indices, [result.shape[d] for d in axes])
    axis = given["dim"] % result.ndim
    is_by_elements = packet in _BY_ELEMENTS and example(given["index"]).ndim > 0
    return Scatter(node, [given["index"]], [result.shape[axis]], axis if is_by_elements else None)


def gathered_operands(node: Node) -> list[Node]:
    """A bag's gradient is read once for each of its indices, and so is stored first."""
    if getattr(node.target, "overloadpacket", None) is not aten._embedding_bag_backward:
        return []
    given = arguments_of(node.target, node.args, node.kwargs)
    return [] if given["mode"] == _MAXIMUM else [given["grad"]]


def is_faster_in_aten(node: Node) -> bool:
    """Whether it scatters many single elements on a CPU, in lines that have keys of their own."""
    scatter = scatter_of(node)
    if not scatter or example(node).device.type != "cpu" or not scatter.batch_axes():
        return False
    index = Layout.of(example(scatter.indices[0]))
    keys = scatter.positions() * math.prod(index.sizes[d] for d in scatter.batch_axes())
    is_narrow = index.length < _WIDE_ROW * keys
    return keys >= _MANY_KEYS and scatter.positions() > _LONG_LINE and is_narrow
