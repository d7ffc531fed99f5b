"""The nodes that can fail on the values of a call, and the indices that they check."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .nodes import SYMBOLIC, arguments_of, aten, device_of, example, is_view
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


class Index(NamedTuple):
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


def indices_of(node: Node) -> list[Index]:
    """Those of integers, since a mask cannot be out of range."""
    kind = _INDEXED.get(getattr(node.target, "overloadpacket", None))
    if kind is None:
        return []
    given = arguments_of(node.target, node.args, node.kwargs)
    listed = given[kind.indices]
    by_axis = enumerate(listed) if isinstance(listed, list | tuple) else [(kind.axis, listed)]
    options = kind.counts_back, given.get("ignore_index")
    found = [Index(x, given[kind.source], given.get("dim", d), *options) for d, x in by_axis if x]
    is_mask = (example(x.node).dtype in (torch.bool, torch.uint8) for x in found)
    return [] if isinstance(listed, list | tuple) and any(is_mask) else found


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
