"""The layouts that a GPU's tensor cores need. The copies that make them fuse with their neighbours.

No result of the graph changes its strides.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .._errors import CannotFuse
from .nodes import HALVES, Layout, aten, evaluate, example, insert, is_getitem, is_view, replace
from .support import verdict_on


def _suits_tensor_cores(value: Any, rank: int) -> bool:
    return (
        isinstance(value, Tensor)
        and (value.ndim, value.layout) == (rank, torch.strided)
        and value.dtype in HALVES
        and has_tensor_cores(value.device)
    )


def has_tensor_cores(device: torch.device) -> bool:
    return device.type == "cuda"


# ---- Convolutions, which cuDNN would transpose to channels last and back at each call ----

_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_KEEP_CHANNELS_LAST = (
    aten.max_pool2d_with_indices.default,
    aten.max_pool2d_with_indices_backward.default,
    aten.avg_pool2d.default,
    aten.avg_pool2d_backward.default,
    aten.detach.default,
    aten.alias.default,
    aten.sym_size.int,
    aten.sym_numel.default,
)


def _has_order(node: Node, *order: int) -> bool:
    value = example(node)
    try:
        return isinstance(value, Tensor) and value.ndim == 4 and Layout.of(value).is_dense_in(order)
    except CannotFuse:
        return False


def use_channels_last(graph: Graph) -> None:
    changed: set[Node] = set()
    copies: dict[tuple[Node, torch.memory_format], Node] = {}

    def convert(reader: Node, source: Node, layout: torch.memory_format) -> None:
        if (source, layout) not in copies:
            copy = insert(reader, aten.clone.default, source, memory_format=layout)
            copies[source, layout] = copy
        reader.replace_input_with(source, copies[source, layout])

    for node in list(graph.nodes):
        sources = node.all_input_nodes
        if node.target in _CONVOLUTIONS and _suits_tensor_cores(example(sources[0]), 4):
            for source in sources:
                if _suits_tensor_cores(example(source), 4) and not _has_order(source, 0, 2, 3, 1):
                    convert(node, source, torch.channels_last)
        elif changed.isdisjoint(sources):
            continue
        elif node.target not in _KEEP_CHANNELS_LAST and (is_view(node) or verdict_on(node).refusal):
            for source in (x for x in sources if x in changed):
                convert(node, source, torch.contiguous_format)
            continue
        for result in (node, *filter(is_getitem, node.users)):
            is_changeable = _has_order(result, 0, 1, 2, 3) and not _has_order(result, 0, 2, 3, 1)
            if is_changeable and node.target is not aten.copy_.default:
                changed.add(result)
                result.meta["val"] = evaluate(
                    result, torch.empty_like, example(result), memory_format=torch.channels_last
                )


# ---- Matrix products, which are several times slower if rows do not start on 16 bytes ----

ALIGNMENT = 8
LEAST_PADDED_SIZE = 256  # Of every dimension. A smaller product does not repay the copy.


def _padded(before: Node, matrix: Node, rows: int, columns: int) -> Node:
    """Transposes are looked through, so that the forward and backward passes share the copy."""
    if not rows and not columns:
        return matrix
    if matrix.target is aten.t.default:
        inner = _padded(before, matrix.all_input_nodes[0], columns, rows)
        return insert(before, aten.t.default, inner)
    return insert(before, aten.constant_pad_nd.default, matrix, [0, columns, 0, rows])


def _paddings(a: Tensor, b: Tensor) -> list[int]:
    """For the product's rows, its inner dimension and its columns: those that memory runs along."""
    try:
        left, right = Layout.of(a), Layout.of(b)
    except CannotFuse:
        return [0, 0, 0]
    is_large = min(*left.sizes, *right.sizes) >= LEAST_PADDED_SIZE
    runs_along = left.strides[0] == 1, 1 in (left.strides[1], right.strides[0]), True
    return [
        -size % ALIGNMENT if is_large and matters and isinstance(size, int) else 0
        for size, matters in zip((*a.shape, b.shape[1]), runs_along, strict=True)
    ]


def pad_products(graph: Graph) -> None:
    for node in [x for x in graph.nodes if x.target in (aten.mm.default, aten.addmm.default)]:
        *bias, a, b = operands = [x for x in node.args if isinstance(x, Node)]
        if not _suits_tensor_cores(example(node), 2) or (bias and example(bias[0]).ndim != 1):
            continue
        rows, inner, columns = _paddings(example(a), example(b))
        is_broadcast = columns and bias and Layout.of(example(bias[0])).length == 1
        if not (rows or inner or columns) or is_broadcast:
            continue
        operands[-2:] = _padded(node, a, rows, inner), _padded(node, b, inner, columns)
        if bias and columns:
            operands[0] = insert(node, aten.constant_pad_nd.default, bias[0], [0, columns])
        assert callable(node.target)
        result = insert(node, node.target, *operands, **node.kwargs)
        if rows:
            result = insert(node, aten.slice.Tensor, result, 0, 0, -rows)
        if columns:
            result = insert(node, aten.slice.Tensor, result, 1, 0, -columns)
            result = insert(node, aten.clone.default, result, memory_format=torch.contiguous_format)
        replace(node, result)
