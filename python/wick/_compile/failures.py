"""The nodes that can fail on the values of a call, and the indices that they check."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .nodes import SYMBOLIC, arguments_of, aten, device_of, example, is_view
from .support import verdict_on


class _Indexing(NamedTuple):
    indices: str = "index"  # The name of that argument. A list has an index, or None, by axis.
    source: str = "self"  # A tensor, or the number of rows of one.
    axes: tuple[int, ...] | None = None  # Unless there is a `dim`. None for all of them.
    counts_back: bool = False  # A negative index counts from the end.
    ignored: int | None = None  # Unless there is an `ignore_index`.
    are_offsets: bool = False  # They start at 0, never fall, and may reach the end.


def _rows(operators: str, *kinds: _Indexing) -> dict[Any, tuple[_Indexing, ...]]:
    return {getattr(aten, name): kinds for name in operators.split()}


_TABLE_ROWS = _Indexing("indices", "weight", (0,))
_PLANE, _VOLUME = _Indexing("indices", axes=(-2, -1)), _Indexing("indices", axes=(-3, -2, -1))
_INDEXED = {
    **_rows("gather index_select index_add index_copy index_reduce", _Indexing()),
    **_rows("scatter scatter_add scatter_reduce", _Indexing()),
    **_rows("index_fill take", _Indexing(counts_back=True)),
    **_rows(
        "index _unsafe_index index_put _unsafe_index_put", _Indexing("indices", counts_back=True)
    ),
    **_rows("embedding _embedding_bag_per_sample_weights_backward", _TABLE_ROWS),
    **_rows(
        "_embedding_bag _embedding_bag_forward_only",
        _TABLE_ROWS,
        _Indexing("offsets", "indices", (0,), are_offsets=True),
    ),
    **_rows(
        "embedding_dense_backward _embedding_bag_backward", _Indexing("indices", "num_weights")
    ),
    **_rows("nll_loss_forward nll_loss_backward", _Indexing("target", axes=(-1,))),
    **_rows("nll_loss2d_forward nll_loss2d_backward", _Indexing("target", axes=(1,))),
    **_rows("adaptive_max_pool2d_backward", _PLANE),
    **_rows("adaptive_max_pool3d_backward", _VOLUME),
    **_rows("max_pool2d_with_indices_backward", _PLANE._replace(ignored=-1)),
    **_rows("max_pool3d_with_indices_backward", _VOLUME._replace(ignored=-1)),
}
_DIVISIONS = (aten.div, aten.floor_divide, aten.remainder, aten.fmod)


class Index(NamedTuple):
    node: Node
    source: Node | int
    axes: tuple[int, ...] | None
    counts_back: bool
    ignored: int | None
    are_offsets: bool

    def size(self) -> Any:
        source = example(self.source)
        if not isinstance(source, torch.Tensor):
            return source
        if self.axes is None or not source.ndim:
            return source.numel()
        return math.prod(source.shape[axis] for axis in self.axes)

    def key(self) -> Any:
        """Equal for indices that are good or bad together."""
        return self.node, str(self.size()), self.counts_back, self.ignored, self.are_offsets


def has_mask(indices: Iterable[Node | None]) -> bool:
    return any(example(x).dtype in (torch.bool, torch.uint8) for x in indices if x)


def _indices_named(kind: _Indexing, given: dict[str, Any]) -> list[Index]:
    listed, source = given[kind.indices], given[kind.source]
    options = kind.counts_back, given.get("ignore_index", kind.ignored), kind.are_offsets
    if not isinstance(listed, list | tuple):
        return [Index(listed, source, (given["dim"],) if "dim" in given else kind.axes, *options)]
    if has_mask(listed):
        return []
    return [Index(x, source, (axis,), *options) for axis, x in enumerate(listed) if x]


def indices_of(node: Node) -> list[Index]:
    """Those of integers, since a mask cannot be out of range."""
    kinds = _INDEXED.get(getattr(node.target, "overloadpacket", None))
    if kinds is None:
        return []
    given = arguments_of(node.target, node.args, node.kwargs)
    return [index for kind in kinds for index in _indices_named(kind, given)]


def checks_of(node: Node) -> set[Any]:
    """Equal for nodes whose indices are good or bad together."""
    return {x.key() for x in indices_of(node)}


def can_divide_by_zero(node: Node) -> bool:
    """Only a CPU checks an integer divisor."""
    if getattr(node.target, "overloadpacket", None) not in _DIVISIONS:
        return False
    result, divisor = example(node), node.args[1]
    is_of_integers = not (result.is_floating_point() or result.is_complex())
    return (
        result.device.type == "cpu"
        and is_of_integers
        and (isinstance(divisor, Node) or not divisor)
    )


def can_fail(node: Node) -> bool:
    """On a bad index, an integer divisor of 0, or a number that its dtype cannot hold."""
    if getattr(node.target, "overloadpacket", None) in _INDEXED or can_divide_by_zero(node):
        return True
    has_symbol = any(isinstance(example(x), SYMBOLIC) for x in (*node.args, *node.kwargs.values()))
    return has_symbol and not is_view(node)


def reports_errors_late(device: torch.device) -> bool:
    return device.type == "cuda"


def is_on_late_device(node: Node) -> bool:
    device = device_of(node)
    return device is not None and reports_errors_late(device)


def may_have_failed(node: Node) -> bool:
    """Whether later nodes run even if one of its indices was bad."""
    return bool(indices_of(node)) and is_on_late_device(node) and not verdict_on(node).refusal
