"""A GPU's fused attention kernels refuse a mask that is broadcast along its last axis.

Models make such masks only while they are traced, when they cannot look at one and leave it out.
PyTorch would then pick a kernel that stores every score in float32. It picks while AOTAutograd
traces, so this pass runs before that, on Dynamo's graph.
"""

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from . import layouts
from .nodes import calls_of, dynamo_example, graphs_in

MASK_POSITION = 3


def _with_dense_rows(mask: Tensor) -> Tensor:
    for axis in range(mask.ndim - 2):
        if statically_known_true(mask.stride(axis) == 0):
            mask = mask.narrow(axis, 0, 1)
    return mask.contiguous()


def densify_masks(module: GraphModule) -> None:
    for child in graphs_in(module):
        for node in calls_of(child.graph, torch.nn.functional.scaled_dot_product_attention):
            by_position = len(node.args) > MASK_POSITION
            mask = node.args[MASK_POSITION] if by_position else node.kwargs.get("attn_mask")
            value = dynamo_example(mask) if isinstance(mask, Node) else None
            if not isinstance(value, Tensor) or value.ndim == 0:
                continue
            is_broadcast = statically_known_true(value.stride(-1) == 0)
            if is_broadcast and layouts.has_tensor_cores(value.device):
                with child.graph.inserting_before(node):
                    dense = child.graph.call_function(_with_dense_rows, (mask,))
                node.replace_input_with(mask, dense)
        child.recompile()
