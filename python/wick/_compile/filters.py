"""Writes out a short filter that runs along each channel of a sequence, as a sum of shifted copies.

State-space and recurrent models put one between two matrix products, whose channels come last. On a
GPU, ATen transposes that to channels first, in each pass, and then runs a slow kernel. Written out,
it fuses with its neighbours, and nothing is transposed.
"""

import functools
from typing import Any

import torch
from torch.fx import Node
from torch.utils.checkpoint import CheckpointPolicy

from .nodes import (
    HALVES,
    Layout,
    arguments_of,
    aten,
    example,
    has_known_layout,
    insert,
    is_getitem,
    shape_of,
    tensors_in,
)

MOST_TAPS = 5  # The weight's gradient keeps a sum in registers for each.
_SWAPPED = [0, 2, 1]


def runs_filters_slowly(device: torch.device) -> bool:
    return device.type == "cuda"


def is_short_filter(node: Node) -> bool:
    if node.target not in (aten.convolution.default, aten.convolution_backward.default):
        return False
    given = arguments_of(node.target, node.args, node.kwargs)
    x, weight, bias = (example(given.get(name)) for name in ("input", "weight", "bias"))
    tensors = [t for source in node.all_input_nodes for t in tensors_in(example(source))]
    numbers = [*given["stride"], *given["padding"], *given["dilation"], *weight.shape]
    # ATen raises for operands that do not go together.
    if x.ndim != 3 or any((t.dtype, t.device) != (x.dtype, x.device) for t in tensors):
        return False
    if not all(map(has_known_layout, tensors)) or not all(isinstance(n, int) for n in numbers):
        return False
    channels, inputs, taps = weight.shape
    return (
        runs_filters_slowly(x.device)
        and x.dtype in (*HALVES, torch.float32)
        and (given["groups"], inputs, list(given["stride"])) == (channels, 1, [1])
        and not given["transposed"]
        and given["padding"][0] >= 0
        and given["dilation"][0] > 0
        and (bias is None or Layout.of(bias).sizes == (channels,))
        and 1 < taps <= MOST_TAPS
        and Layout.of(x).strides[1] == 1
        and Layout.of(x).length > 0
    )


class _Filter:
    """Its values are float32, and have the axes batch, time and channel."""

    def __init__(self, node: Node) -> None:
        self._call = functools.partial(insert, node)
        self._given = given = arguments_of(node.target, node.args, node.kwargs)
        self._like = example(given["input"])
        self._taps = example(given["weight"]).shape[2]
        self._dilation, self._padding = given["dilation"][0], given["padding"][0]
        self._reach = (self._taps - 1) * self._dilation

    def result(self) -> Node:
        total = self._weighted(self._shifted("input", self._padding))
        if self._given["bias"] is not None:
            total = self._call(aten.add.Tensor, total, self._widened(self._given["bias"]))
        result = self._narrowed(self._call(aten.permute.default, total, _SWAPPED))
        # Computed again, it would cost each of the backward pass's kernels a load for every tap.
        result.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
        return result

    def gradient(self, index: int) -> Node:
        """Of the input, the weight or the bias. They all read the same padded gradient."""
        padding = self._reach - self._padding
        if index == 2:
            padded, margin = self._padded("grad_output", padding)
            inside = self._call(aten.slice.Tensor, padded, 1, margin, -margin)
            return self._narrowed(self._column_sums(self._widened(inside)))
        taps = self._shifted("grad_output", padding)[::-1]
        if index == 0:
            return self._narrowed(self._call(aten.permute.default, self._weighted(taps), _SWAPPED))
        x = self._widened(self._sequence("input"))
        sums = [self._column_sums(self._product(tap, x)) for tap in taps]
        columns = [self._call(aten.view.default, total, [-1, 1, 1]) for total in sums]
        return self._narrowed(self._call(aten.cat.default, columns, 2))

    def _widened(self, x: Node) -> Node:
        is_wide = example(x).dtype == torch.float32
        return x if is_wide else self._call(aten._to_copy.default, x, dtype=torch.float32)

    def _narrowed(self, x: Node) -> Node:
        return self._call(aten._to_copy.default, x, dtype=self._like.dtype)

    def _sequence(self, name: str) -> Node:
        return self._call(aten.permute.default, self._given[name], _SWAPPED)

    def _column_sums(self, x: Node) -> Node:
        return self._call(aten.sum.dim_IntList, x, [0, 1])

    def _padded(self, name: str, padding: int) -> tuple[Node, int]:
        """Padding with zeros would cut the loops at each end, so the edge is repeated, and masked.

        There is always some margin, since a padding stores a source that is costly to read often.
        """
        margin = max(padding, 1)
        widths = [0, 0, margin, margin]
        return self._call(aten.replication_pad2d.default, self._sequence(name), widths), margin

    def _shifted(self, name: str, padding: int) -> list[tuple[Node, Node | None]]:
        """For each tap, what it reads, and the times at which that is padding."""
        padded, margin = self._padded(name, padding)
        is_padding = None
        if padding > 0:
            length = shape_of(self._given[name])[2]
            times = self._call(aten.arange.default, shape_of(padded)[1], device=self._like.device)
            times = self._call(aten.view.default, times, [1, -1, 1])
            times = self._call(aten.sub.Tensor, times, margin)
            ends = self._call(aten.lt.Scalar, times, 0), self._call(aten.ge.Scalar, times, length)
            is_padding = self._call(aten.logical_or.default, *ends)
        cut = margin - padding

        def at(source: Node, start: int) -> Node:
            end = start - self._reach - cut
            return self._call(aten.slice.Tensor, source, 1, start + cut, end or None)

        starts = range(0, self._reach + 1, self._dilation)
        return [(self._widened(at(padded, n)), is_padding and at(is_padding, n)) for n in starts]

    def _product(self, tap: tuple[Node, Node | None], other: Node) -> Node:
        values, is_padding = tap
        product = self._call(aten.mul.Tensor, values, other)
        if is_padding is None:
            return product
        return self._call(aten.masked_fill.Scalar, product, is_padding, 0)

    def _weighted(self, taps: list[tuple[Node, Node | None]]) -> Node:
        weights = self._call(aten.select.int, self._widened(self._given["weight"]), 1, 0)
        terms = [
            self._product(tap, self._call(aten.select.int, weights, 1, number))
            for number, tap in enumerate(taps)
        ]
        return functools.reduce(functools.partial(self._call, aten.add.Tensor), terms)


def written_out(node: Node) -> dict[Node, Node]:
    """New nodes for those that have the call's results. Sequences have their channels last."""
    made = _Filter(node)
    if node.target is aten.convolution.default:
        return {node: made.result()}
    items: list[Any] = [x for x in node.users if is_getitem(x) and example(x) is not None]
    return {item: made.gradient(item.args[1]) for item in items}
