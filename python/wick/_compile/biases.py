"""Takes the bias out of a convolution, so that its add and its gradient fuse with their neighbours.

On a GPU, ATen makes a pass over the whole result for each. A CPU's kernels do both on their way.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .nodes import (
    aten,
    calls_of,
    evaluate,
    example,
    insert,
    is_alias,
    is_getitem,
    reachable,
    replace,
)
from .partition import is_of_backward
from .support import verdict_on

_GROUPS, _OUTPUT_MASK = 8, 10  # Positions among the forward and the backward pass's arguments.


def adds_bias_separately(device: torch.device) -> bool:
    return device.type == "cuda"


def _keep_if_fused(*nodes: Node) -> bool:
    if not any(verdict_on(x).refusal for x in nodes):
        return True
    for node in reversed(nodes):
        node.graph.erase_node(node)
    return False


def _is_read_only_by_groups(node: Node) -> bool:
    """A backward pass's readers do not count, since it may add the bias again itself."""
    values = reachable([node], lambda x: filter(is_alias, x.users))
    readers = (x for value in values for x in value.users if x not in values)
    return all(is_of_backward(x) or not verdict_on(x).refusal for x in readers)


def _is_depthwise(node: Node) -> bool:
    """ATen's own kernel for those adds the bias at no cost, unlike cuDNN's."""
    is_grouped = bool(node.args[_GROUPS] != 1)
    return is_grouped and statically_known_true(example(node.args[1]).shape[1] == 1)


def _peel_add(node: Node) -> None:
    result, bias = example(node), example(node.args[2])
    if not isinstance(bias, Tensor) or not adds_bias_separately(result.device):
        return
    # ATen raises for any other bias.
    is_sound = bias.ndim == 1 and statically_known_true(bias.shape[0] == result.shape[1])
    if not is_sound or bias.dtype != result.dtype or bias.device != result.device:
        return
    if _is_depthwise(node) and not _is_read_only_by_groups(node):
        return
    column: list[Any] = [node.args[2]]
    for _ in range(result.ndim - 2):
        column.append(insert(node, aten.unsqueeze.default, column[-1], -1))
    bare = insert(node, aten.convolution.default, *node.args[:2], None, *node.args[3:])
    bare.meta = node.meta | {"val": evaluate(node, torch.empty_like, result)}
    total = insert(node, aten.add.Tensor, bare, column[-1])
    total.meta["val"] = result
    if _keep_if_fused(*column[1:], total):
        replace(node, total)
    else:
        node.graph.erase_node(bare)


def _peel_sum(node: Node) -> None:
    gradient = example(node.args[0])
    items = [x for x in node.users if is_getitem(x) and x.args[1] == 2 and example(x) is not None]
    if not items or not adds_bias_separately(gradient.device):
        return
    total = insert(node, aten.sum.dim_IntList, node.args[0], [0, *range(2, gradient.ndim)])
    if not _keep_if_fused(total):
        return
    for item in items:
        replace(item, total)
    mask: Any = node.args[_OUTPUT_MASK]
    node.update_arg(_OUTPUT_MASK, [*mask[:2], False])
    node.meta["val"] = (*example(node)[:2], None)
    if not node.users:
        node.graph.erase_node(node)


def peel_biases(graph: Graph) -> None:
    for node in calls_of(graph, aten.convolution_backward.default):
        _peel_sum(node)
    for node in calls_of(graph, aten.convolution.default):
        _peel_add(node)
