"""The pools, resizings and paddings that a CPU runs faster in ATen than in a group."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node

from .nodes import Layout, arguments_of, example, has_known_layout, is_getitem, tensors_in

# Of a max pool's windows over one element. With more, its gradient is several times slower to
# gather than to scatter, which fusing does not make up for.
_MOST_COVERING = 4
_SMALL = 1 << 14  # With fewer elements, a call's own cost counts for more than its kernel's.
_COPIES = ("reflection_pad", "replication_pad", "flip")
_WINDOWS = ("pool", "upsample", *_COPIES)


def _covering_windows(given: dict[str, Any], rank: int) -> int:
    lists = given["kernel_size"], given["stride"] or given["kernel_size"], given["dilation"] or [1]
    axes = zip(*(list(x) * (rank // len(x)) for x in lists), strict=False)
    return math.prod(-(-((k - 1) * dilation + 1) // max(stride, 1)) for k, stride, dilation in axes)


def _is_cheaper_to_scatter(name: str, given: dict[str, Any], result: Layout) -> bool:
    """A scatter does work for each element of the gradient, and a gather for each of the result."""
    if name.startswith("max_pool"):
        return _covering_windows(given, 3 if "3d" in name else 2) > _MOST_COVERING
    gradient = Layout.of(example(given["grad_output"]))
    pairs = list(zip(result.sizes, gradient.sizes, strict=True))
    if "adaptive" in name:
        return any(size % max(pooled, 1) for size, pooled in pairs)
    if "nearest" in name:
        return any(resized % max(size, 1) for size, resized in pairs)
    return "linear" in name and gradient.length < result.length


def _has_pointwise_neighbour(node: Node) -> bool:
    readers = (y for x in node.users for y in (x.users if is_getitem(x) else [x]))
    targets = (x.target for x in (*node.all_input_nodes, *readers))
    return any(
        isinstance(op, OpOverload) and (torch.Tag.pointwise in op.tags or "_norm" in op.__name__)
        for op in targets
    )


def is_window_faster_in_aten(node: Node) -> bool:
    name = getattr(node.target, "__name__", "").partition(".")[0]
    if not isinstance(node.target, OpOverload) or not any(x in name for x in _WINDOWS):
        return False
    operands = [x for source in node.all_input_nodes for x in tensors_in(example(source))]
    tensors: list[Tensor] = tensors_in(example(node)) + operands
    if not all(x.device.type == "cpu" and has_known_layout(x) for x in tensors):
        return False
    result = Layout.of(tensors[0])
    if max(Layout.of(x).length for x in tensors) < _SMALL:
        return False
    given = arguments_of(node.target, node.args, node.kwargs)
    if "backward" in name:
        return _is_cheaper_to_scatter(name, given, result)
    # ATen's kernels are vectorised where they copy rows, or where the channels come last.
    has_channels_last = len(result.sizes) > 3 and result.strides[1] == 1
    is_vectorised = name.startswith(_COPIES) or (has_channels_last and "cubic" not in name)
    return is_vectorised and not _has_pointwise_neighbour(node)
