"""The nodes of a group that can fail on the values of a call. A call that fails updates nothing."""

import functools

import torch
from torch.fx import Graph, Node

from .nodes import SYMBOLIC, arguments_of, aten, device_of, example, insert, is_view
from .support import verdict_on

# By operator: the names of its indices, and of the tensor that they are into.
_INDEXED = {
    aten.gather.default: ("index", "self"),
    aten.nll_loss_forward.default: ("target", "self"),
    aten.nll_loss_backward.default: ("target", "self"),
}
_DIVISIONS = (aten.div, aten.floor_divide, aten.remainder, aten.fmod)


def can_fail(node: Node) -> bool:
    """On a bad index, an integer divisor of 0, or a number that its dtype cannot hold."""
    if getattr(node.target, "overloadpacket", None) in _DIVISIONS:
        result = example(node)
        if result.device.type == "cpu" and not (result.is_floating_point() or result.is_complex()):
            return True
    has_symbol = any(isinstance(example(x), SYMBOLIC) for x in (*node.args, *node.kwargs.values()))
    return node.target in _INDEXED or (has_symbol and not is_view(node))


def reports_errors_late(device: torch.device) -> bool:
    return device.type == "cuda"


def _has_bad_index(node: Node) -> Node:
    arguments = arguments_of(node.target, node.args, node.kwargs)
    indices, source = (arguments[name] for name in _INDEXED[node.target])  # type: ignore[index]
    axis = arguments.get("dim", -1)
    size = example(source).shape[axis] if example(source).ndim else 1
    if not isinstance(size, int):
        size = insert(node, aten.sym_size.int, source, axis % example(source).ndim)
    if example(indices).dtype != torch.int64:
        indices = insert(node, aten._to_copy.default, indices, dtype=torch.int64)
    below = insert(node, aten.lt.Scalar, indices, 0)
    above = insert(node, aten.ge.Scalar, indices, size)
    bad = insert(node, aten.logical_or.default, below, above)
    if "ignore_index" in arguments:
        counted = insert(node, aten.ne.Scalar, indices, arguments["ignore_index"])
        bad = insert(node, aten.logical_and.default, bad, counted)
    return insert(node, aten.any.default, bad)


def cancel_updates_on_bad_indices(graph: Graph) -> None:
    """A GPU's calls do not wait for an error, so there each update first looks at the indices."""
    unchecked: list[Node] = []
    failed: dict[torch.device | None, Node] = {}
    for node in list(graph.nodes):
        device = device_of(node)
        if node.target in _INDEXED and device and reports_errors_late(device):
            unchecked.append(node)
        elif node.target is aten.copy_.default and node.args[0].op == "placeholder":
            due = [x for x in unchecked if device_of(x) == device]
            unchecked = [x for x in unchecked if x not in due]
            flags = [_has_bad_index(x) for x in due if not verdict_on(x).refusal]
            flags += [failed[device]] if device in failed else []
            if flags:
                either = functools.partial(insert, node, aten.logical_or.default)
                failed[device] = functools.reduce(either, flags)
                old, new = node.args[:2]
                node.update_arg(1, insert(node, aten.where.self, failed[device], old, new))
