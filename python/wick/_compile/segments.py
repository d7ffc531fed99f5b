"""Sorts each index once, for all the scatters that use it, in any group and in either pass.

The engine sorts a scatter's keys, which count through the places that it may write. Where several
scatters have the same keys, one node sorts them, and each gets that with its index.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .. import _index_ops
from .._values import grouped
from .nodes import Layout, arguments_of, aten, base_of, example, has_known_layout, insert
from .partition import Partition
from .support import verdict_on

_library: Any = torch.library.Library("wick", "FRAGMENT")
_library.define("segments(Tensor keys, SymInt count) -> Tensor")
_library.impl("segments", _index_ops.segments, "CompositeExplicitAutograd")
_library.impl("segments", lambda x, count: x.new_empty(x.numel() + count + 1).long(), "Meta")
_library.define("with_segments(Tensor(a) index, Tensor segments) -> Tensor(a)")
_library.impl("with_segments", _index_ops.with_segments, "CompositeExplicitAutograd")
segments, with_segments = torch.ops.wick.segments.default, torch.ops.wick.with_segments.default

# The engine may need no sort for so few positions.
_FEW_POSITIONS = 64
_BY_ROWS = (aten.index_add, aten.index_copy, aten.index_reduce, aten.index_fill)
_BY_ELEMENTS = (aten.scatter, aten.scatter_add, aten.scatter_reduce)
_BY_LIST = (aten.index_put, aten._unsafe_index_put)
_OF_TABLES = (aten.embedding_dense_backward, aten._embedding_bag_backward)
_MAXIMUM = 2  # A bag's mode, whose gradient has other keys.


class _Scatter(NamedTuple):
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


def _scatter_of(node: Node) -> _Scatter | None:
    packet = getattr(node.target, "overloadpacket", None)
    if packet not in (*_BY_ROWS, *_BY_ELEMENTS, *_BY_LIST, *_OF_TABLES):
        return None
    given, result = arguments_of(node.target, node.args, node.kwargs), example(node)
    if verdict_on(node).refusal or result.ndim == 0 or given.get("mode") == _MAXIMUM:
        return None
    if packet in _OF_TABLES:
        return _Scatter(node, [given["indices"]], [result.shape[0]])
    if packet in _BY_LIST:
        axes = [d for d, index in enumerate(given["indices"]) if index is not None]
        indices = [given["indices"][d] for d in axes]
        is_mask = example(indices[0]).dtype in (torch.bool, torch.uint8)
        return None if is_mask else _Scatter(node, indices, [result.shape[d] for d in axes])
    axis = given["dim"] % result.ndim
    is_by_elements = packet in _BY_ELEMENTS and example(given["index"]).ndim > 0
    return _Scatter(node, [given["index"]], [result.shape[axis]], axis if is_by_elements else None)


def _sorting_scatters(graph: Graph) -> Iterator[_Scatter]:
    for scatter in filter(None, map(_scatter_of, graph.nodes)):
        is_known = all(has_known_layout(example(index)) for index in scatter.indices)
        if is_known and scatter.positions() > _FEW_POSITIONS:
            yield scatter


def _identity(scatter: _Scatter, owner_of: Callable[[Node], Any]) -> Any:
    """Equal for scatters with the same keys, however their indices were viewed."""
    is_one_line = len(scatter.indices) == 1 and not scatter.batch_axes()

    def described(index: Node) -> Any:
        tensor: Tensor = example(index)
        axes = zip(tensor.shape, tensor.stride(), scatter.repeats(index), strict=True)
        own = [None if repeats or str(n) == "1" else f"{n}, {step}" for n, step, repeats in axes]
        own = list(filter(None, own)) if is_one_line else own
        return owner_of(index), tensor.dtype, str(tensor.storage_offset()), tuple(own)

    axis = None if is_one_line else scatter.axis
    return tuple(map(described, scatter.indices)), str(scatter.sizes), axis


def _size(before: Node, tensor: Node, axis: int) -> Any:
    size = example(tensor).shape[axis]
    return size if isinstance(size, int) else insert(before, aten.sym_size.int, tensor, axis)


def _sizes_of(scatter: _Scatter) -> list[Any]:
    """The scatter's sizes, as numbers or as nodes that come before it."""
    node = scatter.node
    given = arguments_of(node.target, node.args, node.kwargs)
    if "num_weights" in given:
        return [given["num_weights"]]
    if "dim" in given:
        return [_size(node, given["self"], given["dim"])]
    axes = (d for d, index in enumerate(given["indices"]) if index is not None)
    return [_size(node, given["self"], d) for d in axes]


def _coordinates(scatter: _Scatter) -> Iterator[tuple[Node, Any]]:
    """The parts of a key, the most significant first, each with its range."""
    node = scatter.node
    for index, size in zip(scatter.indices, _sizes_of(scatter), strict=True):
        own = index
        for axis in (d for d, repeats in enumerate(scatter.repeats(index)) if repeats):
            own = insert(node, aten.slice.Tensor, own, axis, 0, 1)
        own = insert(node, aten._to_copy.default, own, dtype=torch.int64)
        # A scatter that takes no negative index fails on one, and then its keys do not matter.
        wrapped = insert(node, aten.add.Tensor, own, size)
        own = insert(node, aten.where.self, insert(node, aten.lt.Scalar, own, 0), wrapped, own)
        if scatter.axis is None:
            yield own, size
            continue
        for axis in sorted([scatter.axis, *scatter.batch_axes()]):
            if axis == scatter.axis:
                yield own, size
                continue
            length, rank = _size(node, index, axis), example(index).ndim
            line = insert(node, aten.arange.default, length, device=example(index).device)
            yield insert(node, aten.view.default, line, [-1, *[1] * (rank - axis - 1)]), length


def _sort(scatter: _Scatter) -> Node:
    node = scatter.node
    (keys, count), *rest = _coordinates(scatter)
    for coordinate, size in rest:
        keys = insert(node, aten.add.Tensor, insert(node, aten.mul.Tensor, keys, size), coordinate)
        are_numbers = isinstance(count, int) and isinstance(size, int)
        count = count * size if are_numbers else insert(node, operator.mul, count, size)
    return insert(node, segments, keys, count)


def _attach(scatter: _Scatter, sorted_keys: Node) -> None:
    node, index = scatter.node, scatter.indices[0]
    given = arguments_of(node.target, node.args, node.kwargs)
    name = "index" if "index" in given else "indices"
    attached: Any = insert(node, with_segments, index, sorted_keys)
    if isinstance(given[name], list | tuple):
        first = given[name].index(index)
        attached = [*given[name][:first], attached, *given[name][first + 1 :]]
    node.update_arg(list(given).index(name), attached)


def _share(scatters: list[_Scatter]) -> Node:
    sorted_keys = _sort(scatters[0])
    for scatter in scatters:
        _attach(scatter, sorted_keys)
    return sorted_keys


def share_sorts(graph: Graph) -> None:
    for scatters in grouped(_sorting_scatters(graph), lambda x: _identity(x, base_of)):
        if len(scatters) > 1:
            _share(scatters)


def share_sorts_between(partition: Partition) -> None:
    """What the forward pass has sorted is saved, if the index itself is."""

    def owner_of(index: Node) -> Node:
        owner: Node = base_of(index)
        is_saved = owner.graph is partition.backward and owner.op == "placeholder"
        original = partition.in_forward(owner) if is_saved else None
        return base_of(original) if original else owner

    both = [*_sorting_scatters(partition.forward), *_sorting_scatters(partition.backward)]
    for scatters in grouped(both, lambda x: _identity(x, owner_of)):
        forward = [x for x in scatters if x.node.graph is partition.forward]
        if len(scatters) < 2:
            continue
        sorted_keys = _share(forward or scatters)
        if forward and len(forward) < len(scatters):
            saved = partition.save(sorted_keys)
            for scatter in scatters[len(forward) :]:
                _attach(scatter, saved)
