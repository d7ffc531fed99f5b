"""Sorts each index once, for all the scatters that use it, in any group and in either pass.

The engine sorts a scatter's keys, which count through the places that it may write. Where several
scatters have the same keys, one node sorts them, and each gets that with its index.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .. import _core, _index_ops
from .._values import grouped
from .nodes import arguments_of, aten, base_of, example, insert, is_update
from .partition import Partition
from .scatters import Scatter, scatter_of
from .support import verdict_on

_library: Any = torch.library.Library("wick", "FRAGMENT")
_library.define("segments(Tensor keys, SymInt count, ScalarType dtype) -> Tensor")
_library.impl("segments", _index_ops.segments, "CompositeExplicitAutograd")
_library.impl("segments", lambda x, n, dtype: x.new_empty(x.numel() + n + 1, dtype=dtype), "Meta")
_library.define("with_segments(Tensor(a) index, Tensor segments) -> Tensor(a)")
_library.impl("with_segments", _index_ops.with_segments, "CompositeExplicitAutograd")
segments, with_segments = torch.ops.wick.segments.default, torch.ops.wick.with_segments.default


def _sorting_scatters(graph: Graph) -> Iterator[Scatter]:
    """Not those whose index is updated, since its memory has other keys before and after."""
    updated = {base_of(node) for node in graph.nodes if is_update(node)}
    for scatter in filter(None, map(scatter_of, graph.nodes)):
        if not updated.isdisjoint(map(base_of, scatter.indices)):
            continue
        sorts = scatter.positions() > _core.MOST_COMPARED_POSITIONS
        if sorts and not verdict_on(scatter.node).refusal:
            yield scatter


def _identity(scatter: Scatter, owner_of: Callable[[Node], Any]) -> Any:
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


def _sizes_of(scatter: Scatter) -> list[Any]:
    """The scatter's sizes, as numbers or as nodes that come before it."""
    node = scatter.node
    given = arguments_of(node.target, node.args, node.kwargs)
    if "num_weights" in given:
        return [given["num_weights"]]
    if "dim" in given:
        return [_size(node, given["self"], given["dim"])]
    axes = (d for d, index in enumerate(given["indices"]) if index is not None)
    return [_size(node, given["self"], d) for d in axes]


def _coordinates(scatter: Scatter) -> Iterator[tuple[Node, Any]]:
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


def _sort(scatter: Scatter) -> Node:
    node = scatter.node
    (keys, count), *rest = _coordinates(scatter)
    for coordinate, size in rest:
        keys = insert(node, aten.add.Tensor, insert(node, aten.mul.Tensor, keys, size), coordinate)
        are_numbers = isinstance(count, int) and isinstance(size, int)
        count = count * size if are_numbers else insert(node, operator.mul, count, size)
    # They stay in memory through all the layers. A size that varies may outgrow 32 bits.
    length = example(keys).numel()
    is_short = isinstance(length, int) and length < 2**31
    return insert(node, segments, keys, count, torch.int32 if is_short else torch.int64)


def _attach(scatter: Scatter, sorted_keys: Node) -> None:
    node, index = scatter.node, scatter.indices[0]
    given = arguments_of(node.target, node.args, node.kwargs)
    name = "index" if "index" in given else "indices"
    attached: Any = insert(node, with_segments, index, sorted_keys)
    if isinstance(given[name], list | tuple):
        first = given[name].index(index)
        attached = [*given[name][:first], attached, *given[name][first + 1 :]]
    node.update_arg(list(given).index(name), attached)


def _share(scatters: list[Scatter]) -> Node:
    sorted_keys = _sort(scatters[0])
    for scatter in scatters:
        _attach(scatter, sorted_keys)
    return sorted_keys


def _with_equal_keys(graphs: list[Graph], owner_of: Callable[[Node], Node]) -> list[list[Scatter]]:
    """The sets of several scatters that can share a sort, each in the order of the graphs."""
    scatters = [scatter for graph in graphs for scatter in _sorting_scatters(graph)]
    return [x for x in grouped(scatters, lambda x: _identity(x, owner_of)) if len(x) > 1]


def share_sorts(graph: Graph) -> None:
    for scatters in _with_equal_keys([graph], base_of):
        _share(scatters)


def share_sorts_between(partition: Partition) -> None:
    """What the forward pass has sorted is saved, if the index itself is."""

    def owner_of(index: Node) -> Node:
        owner: Node = base_of(index)
        is_saved = owner.graph is partition.backward and owner.op == "placeholder"
        original = partition.in_forward(owner) if is_saved else None
        return base_of(original) if original else owner

    for scatters in _with_equal_keys([partition.forward, partition.backward], owner_of):
        forward = [x for x in scatters if x.node.graph is partition.forward]
        sorted_keys = _share(forward or scatters)
        if forward and len(forward) < len(scatters):
            saved = partition.save(sorted_keys)
            for scatter in scatters[len(forward) :]:
                _attach(scatter, saved)
