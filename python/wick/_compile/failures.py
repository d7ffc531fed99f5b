"""The nodes of a group that can fail on the values of a call. A call that fails updates nothing."""

import functools
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from .nodes import (
    SYMBOLIC,
    arguments_of,
    aten,
    base_of,
    device_of,
    example,
    insert,
    is_partial_update,
    is_view,
)
from .support import verdict_on


class _Indexing(NamedTuple):
    indices: str = "index"  # The name of that argument. A list has an index, or None, by axis.
    source: str = "self"
    axis: int | None = None  # Unless there is a `dim`. None for the flattened tensor.
    counts_back: bool = False  # A negative index counts from the end.


_INDEXED: dict[Any, _Indexing] = {
    **dict.fromkeys((aten.gather, aten.index_select), _Indexing()),
    **dict.fromkeys((aten.index_add, aten.index_copy, aten.index_reduce), _Indexing()),
    **dict.fromkeys((aten.scatter, aten.scatter_add, aten.scatter_reduce), _Indexing()),
    **dict.fromkeys((aten.index_fill, aten.take), _Indexing(counts_back=True)),
    **dict.fromkeys(
        (aten.index, aten._unsafe_index, aten.index_put, aten._unsafe_index_put),
        _Indexing("indices", counts_back=True),
    ),
    **dict.fromkeys(
        (aten.embedding, aten._embedding_bag, aten._embedding_bag_forward_only),
        _Indexing("indices", "weight", 0),
    ),
    **dict.fromkeys((aten.nll_loss_forward, aten.nll_loss_backward), _Indexing("target", axis=-1)),
    **dict.fromkeys(
        (aten.nll_loss2d_forward, aten.nll_loss2d_backward), _Indexing("target", axis=1)
    ),
}
_DIVISIONS = (aten.div, aten.floor_divide, aten.remainder, aten.fmod)


class _Index(NamedTuple):
    node: Node
    source: Node
    axis: int | None
    counts_back: bool
    ignored: int | None

    def size(self) -> Any:
        tensor = example(self.source)
        return tensor.numel() if self.axis is None or not tensor.ndim else tensor.shape[self.axis]

    def key(self) -> Any:
        """Equal for indices that are good or bad together."""
        return self.node, str(self.size()), self.counts_back, self.ignored


def _indices_of(node: Node) -> list[_Index]:
    """Those of integers, since a mask cannot be out of range."""
    kind = _INDEXED.get(getattr(node.target, "overloadpacket", None))
    if kind is None:
        return []
    given = arguments_of(node.target, node.args, node.kwargs)
    listed = given[kind.indices]
    by_axis = enumerate(listed) if isinstance(listed, list | tuple) else [(kind.axis, listed)]
    options = kind.counts_back, given.get("ignore_index")
    found = [_Index(x, given[kind.source], given.get("dim", d), *options) for d, x in by_axis if x]
    is_mask = (example(x.node).dtype in (torch.bool, torch.uint8) for x in found)
    return [] if isinstance(listed, list | tuple) and any(is_mask) else found


def checks_of(node: Node) -> set[Any]:
    """Equal for nodes whose indices are good or bad together."""
    return {x.key() for x in _indices_of(node)}


def can_fail(node: Node) -> bool:
    """On a bad index, an integer divisor of 0, or a number that its dtype cannot hold."""
    packet = getattr(node.target, "overloadpacket", None)
    if packet in _DIVISIONS:
        result = example(node)
        if result.device.type == "cpu" and not (result.is_floating_point() or result.is_complex()):
            return True
    has_symbol = any(isinstance(example(x), SYMBOLIC) for x in (*node.args, *node.kwargs.values()))
    return packet in _INDEXED or (has_symbol and not is_view(node))


def reports_errors_late(device: torch.device) -> bool:
    return device.type == "cuda"


def may_have_failed(node: Node) -> bool:
    """Whether later nodes run even if one of its indices was bad."""
    device = device_of(node)
    is_late = device is not None and reports_errors_late(device)
    return is_late and bool(_indices_of(node)) and not verdict_on(node).refusal


def _is_bad(node: Node, index: _Index) -> Node:
    indices, size = index.node, index.size()
    if not isinstance(size, int) and index.axis is None:
        size = insert(node, aten.sym_numel.default, index.source)
    elif not isinstance(size, int) and index.axis is not None:
        axis = index.axis % example(index.source).ndim
        size = insert(node, aten.sym_size.int, index.source, axis)
    if example(indices).dtype != torch.int64:
        indices = insert(node, aten._to_copy.default, indices, dtype=torch.int64)
    least = insert(node, aten.add.Tensor, indices, size) if index.counts_back else indices
    below = insert(node, aten.lt.Scalar, least, 0)
    above = insert(node, aten.ge.Scalar, indices, size)
    bad = insert(node, aten.logical_or.default, below, above)
    if index.ignored is not None:
        counted = insert(node, aten.ne.Scalar, indices, index.ignored)
        bad = insert(node, aten.logical_and.default, bad, counted)
    return insert(node, aten.any.default, bad)


class _Checks:
    """The indices of one device's nodes so far."""

    def __init__(self) -> None:
        self._due: dict[Any, tuple[Node, _Index]] = {}
        self._done: set[Any] = set()
        self._failed: Node | None = None
        self._spoilt: dict[tuple[Node, Node], Node] = {}

    def add(self, node: Node) -> None:
        for index in _indices_of(node):
            if index.key() not in self._done and not verdict_on(node).refusal:
                self._due.setdefault(index.key(), (node, index))

    def cancel(self, update: Node) -> None:
        old, new = update.all_input_nodes[0], update.all_input_nodes[-1]
        is_scatter = is_partial_update(update) and new.args[:1] == (old,)
        own = _indices_of(new) if is_scatter else []
        failed = self._any_failed(new if own else update, checks_of(new) if own else set())
        if failed and own:
            self._spoil(new, own[0].node, failed)
        elif failed:
            if example(new).dtype != example(old).dtype:
                new = insert(update, aten._to_copy.default, new, dtype=example(old).dtype)
            update.update_arg(1, insert(update, aten.where.self, failed, old, new))

    def _any_failed(self, before: Node, apart_from: set[Any]) -> Node | None:
        """A scatter need not be told of the checks that it makes itself."""
        due = [key for key in self._due if key not in apart_from]
        flags = [_is_bad(*self._due.pop(key)) for key in due]
        self._done.update(due)
        if flags:
            either = functools.partial(insert, before, aten.logical_or.default)
            self._failed = functools.reduce(either, filter(None, (*flags, self._failed)))
        return self._failed

    def _spoil(self, scatter: Node, index: Node, failed: Node) -> None:
        """It then fails its own check. Choosing between whole tensors would write them whole."""
        if (index, failed) not in self._spoilt:
            bad = torch.iinfo(example(index).dtype).max
            spoilt = insert(scatter, aten.masked_fill.Scalar, index, failed, bad)
            self._spoilt[index, failed] = spoilt
        scatter.replace_input_with(index, self._spoilt[index, failed])


def cancel_updates_on_bad_indices(graph: Graph) -> None:
    """A GPU's calls do not wait for an error, so there each update first looks at the indices."""
    if not graph.find_nodes(op="call_function", target=aten.copy_.default):
        return
    by_device: dict[torch.device, _Checks] = {}
    for node in list(graph.nodes):
        device = device_of(node)
        if device is None or not reports_errors_late(device):
            continue
        checks = by_device.setdefault(device, _Checks())
        if node.target is aten.copy_.default and base_of(node).op == "placeholder":
            checks.cancel(node)
        else:
            checks.add(node)
