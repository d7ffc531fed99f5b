"""A GPU's fused attention kernels refuse a mask that is broadcast along its last axis.

Models make such masks only while they are traced, when they cannot look at one and leave it out.
PyTorch would then store every score in float32. It chooses as AOTAutograd traces, so this comes
first, on Dynamo's graph.
"""

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from . import layouts
from .nodes import seen_by_dynamo

MASK_POSITION = 3


def _with_dense_rows(mask: Tensor) -> Tensor:
    for axis in range(mask.ndim - 2):
        if _is_zero(mask.stride(axis)):
            mask = mask.narrow(axis, 0, 1)
    return mask.contiguous()


def _is_zero(stride: object) -> bool:
    return isinstance(stride, int) and stride == 0


def densify_masks(module: GraphModule) -> None:
    graph, attention = module.graph, torch.nn.functional.scaled_dot_product_attention
    for node in graph.find_nodes(op="call_function", target=attention):
        by_position = len(node.args) > MASK_POSITION
        mask = node.args[MASK_POSITION] if by_position else node.kwargs.get("attn_mask")
        value = seen_by_dynamo(mask) if isinstance(mask, Node) else None
        if not isinstance(value, Tensor) or value.ndim == 0 or not _is_zero(value.stride(-1)):
            continue
        if layouts.has_tensor_cores(value.device):
            with graph.inserting_before(node):
                dense = graph.call_function(_with_dense_rows, (mask,))
            node.replace_input_with(mask, dense)
    module.recompile()
    for child in module.children():  # Such as a region that is checkpointed.
        if isinstance(child, GraphModule):
            densify_masks(child)
