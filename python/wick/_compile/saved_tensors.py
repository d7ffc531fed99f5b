"""Rewrites that let a backward pass do with less than autograd would save for it.

A compiled graph holds a little more than eager does, such as zeros for the gradients of results
that go unused. These more than pay for that.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from .nodes import (
    HALVES,
    aten,
    base_of,
    calls_of,
    device_of,
    example,
    insert,
    is_widening,
    readers_of,
    replace,
    shape_of,
)
from .norms import normalised
from .partition import is_of_backward
from .support import verdict_on

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
_GREATEST_TO_UNDERFLOW = 2.0**-134  # Half of the least positive bfloat16.


def _is_of_halves_and_for_a_loss(node: Node) -> bool:
    logits = base_of(node.args[0])
    if not example(node.args[0]).is_contiguous():  # The pieces would not have its strides.
        return False
    users = [x for user in node.users for x in (user.users if is_widening(user) else [user])]
    return (is_widening(logits) or example(logits).dtype in HALVES) and (
        {aten.nll_loss_forward.default, aten.nll_loss_backward.default} <= {x.target for x in users}
    )


def _split_log_softmaxes(graph: Graph) -> None:
    """A cross-entropy saves its log-softmax, which is the largest tensor of a language model.

    Taken apart, it is computed again from half logits and two numbers a row, and is never stored.
    """
    found = calls_of(graph, aten._log_softmax.default)
    for node in filter(_is_of_halves_and_for_a_loss, found):
        logits, axes = node.args[0], [node.args[1]]
        if example(logits).dtype in HALVES:
            logits = insert(node, aten._to_copy.default, logits, dtype=torch.float32)
        greatest = insert(node, aten.amax.default, logits, axes, True)
        shifted = insert(node, aten.sub.Tensor, logits, greatest)
        weights = insert(node, aten.exp.default, shifted)
        total = insert(node, aten.sum.dim_IntList, weights, axes, True)
        result = insert(node, aten.sub.Tensor, shifted, insert(node, aten.log.default, total))
        if example(node).dtype in HALVES:
            result = insert(node, aten._to_copy.default, result, dtype=example(node).dtype)
        replace(node, result)


def _forget_running_statistics(graph: Graph) -> None:
    """A batch norm's backward pass is given them in training too, where it does not read them."""
    for node in calls_of(graph, aten.native_batch_norm_backward.default):
        if node.args[7] is True:  # `train`
            node.args = (*node.args[:3], None, None, *node.args[5:])


def shrink_saved_tensors(joint: Graph) -> None:
    _split_log_softmaxes(joint)
    _forget_running_statistics(joint)


# These take the forward operator's input, as `self`, and look only at its shape.
_GRADIENTS_BY_SHAPE = """
    nll_loss_backward nll_loss2d_backward
    avg_pool2d_backward avg_pool3d_backward
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
    max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
"""


def drop_operands_read_for_shape(joint: Graph) -> None:
    """Zeros stand in for them, which a group never makes."""
    for name in _GRADIENTS_BY_SHAPE.split():
        for node in calls_of(joint, getattr(aten, name).default):
            if verdict_on(node).refusal:
                continue
            like = example(node.args[1])
            shape = shape_of(node.args[1])
            zeros = insert(node, aten.full.default, shape, 0, dtype=like.dtype, device=like.device)
            node.update_arg(1, zeros)


def _original(value: Any) -> Any:
    """Autograd saves a result as an alias."""
    while value.target in (aten.detach.default, aten.alias.default):
        value = value.args[0]
    return value


def _norm_behind(value: Any) -> Node | None:
    """The norm's result that it is the ReLU of."""
    source: Node = value.args[0] if value.target is aten.relu.default else value
    return source if source.target is normalised and source is not value else None


def _saved_copy_of(relu: Node) -> Node | None:
    """A ReLU's result as the bfloat16 that a product saves, made to be +0 only where it is zero.

    What underflows in the cast becomes -0, which adds to a product's sums just as +0 does.
    """
    if relu.target is not aten.relu.default or example(relu).dtype != torch.float32:
        return None
    for cast in (x for x in relu.users if x.target is aten._to_copy.default):
        readers = readers_of(cast)
        is_saved = any(map(is_of_backward, readers)) and all(x.target in _PRODUCTS for x in readers)
        if (
            is_saved
            and example(cast).dtype == torch.bfloat16
            and device_of(cast) == device_of(relu)
        ):
            is_lost = insert(cast, aten.le.Scalar, relu, _GREATEST_TO_UNDERFLOW)
            signed = insert(
                cast, aten.where.self, is_lost, insert(cast, aten.neg.default, relu), relu
            )
            is_off = insert(cast, aten.le.Scalar, relu, 0)
            cast.update_arg(0, insert(cast, aten.masked_fill.Scalar, signed, is_off, 0))
            return cast
    return None


def expose_masks(joint: Graph) -> None:
    """A ReLU's gradient needs one bit of each result, so that a mask may be saved instead.

    After a norm it needs nothing, since the norm's gradient reads what the mask is computed from.
    """
    for node in calls_of(joint, aten.threshold_backward.default):
        gradient, value, threshold = node.args
        if threshold != 0 or len({example(x).dtype for x in (node, gradient, value)}) > 1:
            continue
        if norm := _norm_behind(_original(value)):
            node.update_arg(1, norm)
            continue
        readers = (x for x in readers_of(base_of(value)) if is_of_backward(x))
        if not any(verdict_on(x).refusal for x in readers):  # Or else it is saved anyway.
            copy = _saved_copy_of(_original(value))
            is_off = insert(node, aten.le.Scalar, copy or value, 0)
            if copy:
                is_lost = insert(node, aten.signbit.default, copy)
                is_off = insert(node, aten.masked_fill.Scalar, is_off, is_lost, False)
            node.target, node.args = aten.masked_fill.Scalar, (gradient, is_off, 0)
