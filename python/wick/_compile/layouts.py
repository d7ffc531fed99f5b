"""The layouts that a GPU's tensor cores need. The copies that make them fuse with their neighbours.

No result of the graph changes its strides.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._errors import CannotFuse
from .filters import is_short_filter, written_out
from .nodes import (
    HALVES,
    Layout,
    arguments_of,
    as_sequence,
    aten,
    calls_of,
    evaluate,
    example,
    has_known_layout,
    insert,
    is_alias,
    is_getitem,
    is_update,
    is_view,
    laid_out,
    replace,
    tensors_in,
)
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
_CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_FIRST = (0, 1, 2)
_READ_ONLY_SIZES = (aten.sym_size.int, aten.sym_numel.default)
# What these show of a tensor does not depend on its strides, as it does for as_strided.
_LOGICAL_VIEWS = (
    aten.view.default, aten._unsafe_view.default, aten.permute.default, aten.transpose.int,
    aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.slice.Tensor, aten.select.int,
    aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int, aten.expand.default,
    aten.detach.default, aten.alias.default,
)  # fmt: skip


def _layout_of(value: Any) -> Layout | None:
    return Layout.of(value) if isinstance(value, Tensor) and has_known_layout(value) else None


def _steps_of(layout: Layout) -> list[int]:
    """The strides that matter."""
    return [step for size, step in zip(*layout, strict=True) if size > 1 and layout.length]


def _can_lead(model: Layout, other: Layout) -> bool:
    """It cannot if it is broadcast, since it then says nothing of where those axes belong."""
    if len(model.sizes) != len(other.sizes) or not all(model.strides):
        return False
    return all(own > 1 or size <= 1 for own, size in zip(model.sizes, other.sizes, strict=True))


def _order_for_view(layout: Layout, sizes: Sequence[int]) -> list[int]:
    """The layout's order, but with the axes that a view of these sizes merges side by side."""
    ends = set(itertools.accumulate(sizes, operator.mul))
    runs: list[list[int]] = []
    for axis in range(len(layout.sizes)):
        if not runs or math.prod(layout.sizes[:axis]) in ends:
            runs.append([])
        runs[-1].append(axis)
    runs.sort(key=lambda run: -max(layout.strides[axis] for axis in run))
    return [axis for run in runs for axis in run]


def _convolves_in_tf32(node: Node) -> bool:
    """Depthwise kernels of float32 past 3 x 3 are left out, since cuDNN's are slower for them."""
    weight = example(arguments_of(node.target, node.args, node.kwargs)["weight"])
    if (weight.ndim, weight.dtype, weight.device.type) != (4, torch.float32, "cuda"):
        return False
    _, inputs, *kernel = Layout.of(weight).sizes
    cudnn: Any = torch.backends.cudnn
    return bool(cudnn.conv.fp32_precision == "tf32") and (inputs > 1 or max(kernel) <= 3)


def _is_convolution(node: Node) -> bool:
    if node.target not in _CONVOLUTIONS:
        return False
    return _suits_tensor_cores(example(node.args[0]), 4) or _convolves_in_tf32(node)


def _convolves_sequences(node: Node) -> bool:
    """ATen makes their operands contiguous, in each pass, with a slow copy."""
    if node.target not in _CONVOLUTIONS:
        return False
    tensors = [x for source in node.all_input_nodes for x in tensors_in(example(source))]
    is_known = all(map(has_known_layout, tensors))
    return is_known and tensors[0].ndim == 3 and has_tensor_cores(tensors[0].device)


def _is_returned(node: Node) -> bool:
    """Whether it is the graph's output, or a view that leads there."""
    return node.op == "output" or (is_alias(node) and any(map(_is_returned, node.users)))


def _traced_again(node: Node) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), example)
    assert callable(node.target)
    return evaluate(node, node.target, *args, **kwargs)


class _ChannelsLast:
    """Gives convolutions their layout, and lets what wick computes from them keep it.

    Anything else that reads a value whose layout has changed gets a copy in the traced one.
    """

    def __init__(self) -> None:
        self._traced: dict[Node, Layout] = {}  # Of the values that have changed.
        # Of those whose strides have changed only on axes of one element.
        self._nearly_traced: dict[Node, Layout] = {}
        self._leading: set[Node] = set()  # Those, and the images that were traced in that layout.
        self._copies: dict[tuple[Node, tuple[int, ...]], Node] = {}
        self._takes_any_layout = functools.cache(self._find_whether_it_takes_any_layout)

    def visit(self, node: Node) -> None:
        leading = [x for x in node.all_input_nodes if x in self._leading]
        if _is_convolution(node):
            self._convolve(node, _CHANNELS_LAST)
            self._retrace(node, _traced_again(node))
        elif is_short_filter(node):
            self._write_out(node)
        elif _convolves_sequences(node):
            self._convolve(node, _CHANNELS_FIRST)
        elif not leading or node.target in _READ_ONLY_SIZES:
            return
        elif not self._takes_any_layout(node):
            changed = self._traced | self._nearly_traced if _is_returned(node) else self._traced
            for source in (x for x in leading if x in changed):
                self._convert(node, source, changed[source].order)
        elif is_view(node):
            self._view(node, leading[0])
        elif not is_update(node) and not self._is_copy_for_aten(node):
            self._follow(node, leading)

    def _is_copy_for_aten(self, node: Node) -> bool:
        return node.target is aten.clone.default and not any(
            map(self._takes_any_layout, node.users)
        )

    def _find_whether_it_takes_any_layout(self, node: Node) -> bool:
        """A view does if all its readers do. So one that is returned stays an alias of its base."""
        if is_view(node) and node.target not in _LOGICAL_VIEWS:
            return False
        if is_alias(node):
            return all(map(self._takes_any_layout, node.users))
        is_convolution = _is_convolution(node) or _convolves_sequences(node)
        return is_convolution or node.target in _READ_ONLY_SIZES or not verdict_on(node).refusal

    def _convert(self, reader: Node, source: Node, order: Sequence[int]) -> None:
        key = source, tuple(order)
        if key not in self._copies:
            self._copies[key] = _copy_in_order(reader, source, order)
        reader.replace_input_with(source, self._copies[key])

    def _retrace(self, node: Node, value: Any, model: Layout | None = None) -> None:
        picked = [(x, value[x.args[1]]) for x in node.users if is_getitem(x)]
        for result, new in ((node, value), *picked):
            old, layout = _layout_of(example(result)), _layout_of(new)
            if old and layout and _steps_of(old) != _steps_of(layout):
                self._traced[result] = old
            elif old and layout and old != layout:
                self._nearly_traced[result] = old
            is_image = layout and len(layout.sizes) >= 4 and (not model or _can_lead(model, layout))
            if is_image or result in self._traced or result in self._nearly_traced:
                self._leading.add(result)
            result.meta["val"] = new

    def _convolve(self, node: Node, order: Sequence[int]) -> None:
        for source in node.all_input_nodes:
            layout = _layout_of(example(source))
            if layout and len(layout.sizes) == len(order) and not layout.is_dense_in(order):
                self._convert(node, source, order)

    def _write_out(self, node: Node) -> None:
        for old, new in written_out(node).items():
            value, new.meta["val"] = example(new), example(old)
            old.replace_all_uses_with(new)
            self._retrace(new, value)
        unwanted: Any = None  # What a gradient that the call leaves out was traced as.
        for dead in (*node.users, node):
            dead.replace_all_uses_with(unwanted)
            node.graph.erase_node(dead)

    def _view(self, node: Node, source: Node) -> None:
        try:
            value = _traced_again(node)
        except (RuntimeError, ValueError):  # The strides allow no such view.
            order = _order_for_view(Layout.of(example(source)), Layout.of(example(node)).sizes)
            self._convert(node, source, order)
            value = _traced_again(node)
        self._retrace(node, value)

    def _follow(self, node: Node, leading: list[Node]) -> None:
        """The results take the order of the largest of those operands, if that has one to give."""
        layouts = [Layout.of(example(x)) for x in leading]
        model = max(layouts, key=lambda x: x.length * all(x.strides))

        def laid_out_anew(value: Any) -> Any:
            old = _layout_of(value)
            if not (old and _can_lead(model, old)) or old.is_dense_in(model.order):
                return value
            options = {"dtype": value.dtype, "device": value.device}
            return evaluate(node, torch.empty_permuted, value.shape, model.order, **options)

        results = tuple(map(laid_out_anew, as_sequence(example(node))))
        self._retrace(node, results[0] if isinstance(example(node), Tensor) else results, model)


def _copy_in_order(before: Node, source: Node, order: Sequence[int]) -> Node:
    if tuple(order) == _CHANNELS_LAST:
        return insert(before, aten.clone.default, source, memory_format=torch.channels_last)
    if list(order) == list(range(len(order))):
        return insert(before, aten.clone.default, source, memory_format=torch.contiguous_format)
    return insert(before, laid_out, source, list(order))


def _is_contiguous(x: Tensor) -> bool:
    """For every size that it may come to have."""
    step: Any = 1
    for size, stride in zip(reversed(x.shape), reversed(x.stride()), strict=True):
        if not (statically_known_true(size == 1) or statically_known_true(stride == step)):
            return False
        step *= size
    return True


def _make_views_logical(graph: Graph) -> None:
    """PyTorch writes some reshapes, such as a group norm's on a CPU, with as_strided."""
    for node in calls_of(graph, aten.as_strided.default):
        source, result = example(node.args[0]), example(node)
        is_whole = statically_known_true(source.numel() == result.numel())
        starts_there = len(node.args) == 3 and not node.kwargs
        if is_whole and starts_there and _is_contiguous(source) and _is_contiguous(result):
            replace(node, insert(node, aten.view.default, *node.args[:2]))


def use_channels_last(graph: Graph) -> None:
    _make_views_logical(graph)
    layouts = _ChannelsLast()
    for node in list(graph.nodes):
        layouts.visit(node)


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
