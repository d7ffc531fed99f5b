"""Nodes that tell whether a graph's indices are all good, for the updates that must know."""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from .failures import Index, indices_of
from .nodes import (
    SYMBOLIC,
    aten,
    base_of,
    example,
    insert,
    is_getitem,
    is_plain_call,
    is_random,
    is_update,
    reachable,
    tensors_in,
)
from .sizes import Sizes


def _is_index_arithmetic(node: Node) -> bool:
    """Such a node is cheap, and gives the same at any time."""
    if is_getitem(node) or isinstance(example(node), SYMBOLIC):
        return True
    if not is_plain_call(node) or is_update(node):
        return False
    if isinstance(node.target, torch._ops.OpOverload) and is_random(node.target):
        return False
    return not any(x.is_floating_point() or x.is_complex() for x in tensors_in(example(node)))


class Checks:
    """The indices of some nodes on one device. A flag is made for each when it is first needed."""

    def __init__(self, graph: Graph, nodes: Iterable[Node]) -> None:
        self._graph, self._sizes = graph, Sizes(graph)
        self._waiting: dict[Any, tuple[Node, Index]] = {}  # By key, with the first node to use it.
        for node in nodes:
            for index in indices_of(node):
                self._waiting.setdefault(index.key(), (node, index))
        self._failed: Node | None = None

    def unknown(self) -> set[Any]:
        """The keys of the indices that no flag tells of yet."""
        return set(self._waiting)

    def any_failed(self, place: Node, apart_from: Iterable[Any] = ()) -> Node | None:
        """A flag for all the indices that can be had before `place`, those of later nodes too."""
        own, flags = set(apart_from), []
        keys = [key for key in self._waiting if key not in own]
        earlier = set(
            itertools.takewhile(lambda x: x is not place, self._graph.nodes if keys else ())
        )
        for key in keys:
            user, index = self._waiting[key]
            if user not in earlier and not self._bring_forward(index.node, place, earlier):
                continue
            size = self._size_of(index, place, index.source in earlier)
            if size is not None:
                flags.append(_is_bad(index, size, place))
                del self._waiting[key]
        if flags:
            either = functools.partial(insert, place, aten.logical_or.default)
            self._failed = functools.reduce(either, filter(None, (*flags, self._failed)))
        return self._failed

    def _bring_forward(self, value: Node, place: Node, earlier: set[Node]) -> bool:
        """Moves the nodes that compute it before `place`, if they can all be moved."""

        def sources(node: Node) -> list[Node]:
            later = [x for x in node.all_input_nodes if x not in earlier]
            return later if _is_index_arithmetic(node) else []

        moved = reachable({value} - earlier, sources)
        if not all(map(_is_index_arithmetic, moved)):
            return False
        read = {base_of(x) for node in moved for x in node.all_input_nodes} | {base_of(value)}
        in_order = [x for x in self._graph.nodes if x not in earlier]
        last = max(i for i, x in enumerate(in_order) if x in moved or x in value.users)
        if any(is_update(x) and base_of(x) in read for x in in_order[:last]):
            return False
        for node in (x for x in in_order if x in moved):
            place.prepend(node)
        earlier |= moved
        return True

    def _size_of(self, index: Index, place: Node, has_source: bool) -> Node | int | None:
        size = index.size()
        if isinstance(size, int):
            return size
        if not has_source:
            return self._sizes.find(size.node.expr)
        source = index.source
        if isinstance(example(source), SYMBOLIC):
            return source
        if index.axes is None:
            return insert(place, aten.sym_numel.default, source)
        sizes = (
            insert(place, aten.sym_size.int, source, x % example(source).ndim) for x in index.axes
        )
        return functools.reduce(functools.partial(insert, place, operator.mul), sizes)


def _are_out_of_order(offsets: Node, length: Node | int, place: Node) -> Node:
    count = example(offsets).shape[0]
    if not isinstance(count, int):
        count = insert(place, aten.sym_size.int, offsets, 0)
    positions = insert(place, aten.arange.default, count, device=example(offsets).device)
    earlier = insert(place, aten.constant_pad_nd.default, offsets, [1, -1])
    falls = insert(place, aten.lt.Tensor, offsets, earlier)
    is_first = insert(place, aten.eq.Scalar, positions, 0)
    is_not_zero = insert(place, aten.ne.Scalar, offsets, 0)
    is_misplaced = insert(place, aten.where.self, is_first, is_not_zero, falls)
    is_beyond = insert(place, aten.gt.Scalar, offsets, length)
    return insert(place, aten.logical_or.default, is_misplaced, is_beyond)


def _are_out_of_range(index: Index, indices: Node, size: Node | int, place: Node) -> Node:
    least = insert(place, aten.add.Tensor, indices, size) if index.counts_back else indices
    below = insert(place, aten.lt.Scalar, least, 0)
    above = insert(place, aten.ge.Scalar, indices, size)
    bad = insert(place, aten.logical_or.default, below, above)
    if index.ignored is not None:
        counted = insert(place, aten.ne.Scalar, indices, index.ignored)
        bad = insert(place, aten.logical_and.default, bad, counted)
    return bad


def _is_bad(index: Index, size: Node | int, place: Node) -> Node:
    indices = index.node
    if example(indices).dtype != torch.int64:
        indices = insert(place, aten._to_copy.default, indices, dtype=torch.int64)
    if index.are_offsets:
        return insert(place, aten.any.default, _are_out_of_order(indices, size, place))
    return insert(place, aten.any.default, _are_out_of_range(index, indices, size, place))
