"""The nodes round a chunked loss, which make its operands and take its results back.

Whatever has one number for each row travels as a column, [rows, 1]. If the graph drops some rows of
the logits by a slice, the columns still have them all.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from .logits import Logits, are_equal, require, sizes_of
from .nodes import Layout, arguments_of, aten, example, insert, options_of
from .sizes import Sizes


class Targets(NamedTuple):
    """By row."""

    classes: Node
    counts: Node  # It is not ignored.
    weights: Node


class Operands:
    """Makes nodes of the model's graph, before `place`."""

    def __init__(self, logits: Logits, place: Node, sizes: Sizes) -> None:
        self._logits, self._place, self._sizes = logits, place, sizes
        self._calls: dict[str, Node] = {}
        self._at_unit: dict[Node, Node] = {}

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Node:
        key = repr((function, args, kwargs))
        if key not in self._calls:
            self._calls[key] = insert(self._place, function, *args, **kwargs)
        return self._calls[key]

    def shape(self, sizes: Sequence[Any]) -> list[Any]:
        found = [x if isinstance(x, int) else self._sizes.find(x.node.expr) for x in sizes]
        require(None not in found)
        return found

    def reshaped(self, node: Node, sizes: Sequence[Any]) -> Node:
        if are_equal(sizes_of(node), tuple(sizes)):
            return node
        if not Layout.of(example(node)).is_dense_in(range(example(node).ndim)):
            node = self.call(aten.clone.default, node, memory_format=torch.contiguous_format)
        return self.call(aten.view.default, node, self.shape(sizes))

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        is_done = example(node).dtype == dtype
        return node if is_done else self.call(aten._to_copy.default, node, dtype=dtype)

    def widened(self, node: Node) -> Node:
        is_float = isinstance(example(node), Tensor) and example(node).is_floating_point()
        return self.cast(node, self._logits.dtype) if is_float else node

    def full(self, sizes: Sequence[Any], value: Any, dtype: torch.dtype | None = None) -> Node:
        options = {"dtype": dtype or self._logits.dtype, "device": self._logits.device}
        return self.call(aten.full.default, self.shape(sizes), value, **options)

    def masked(self, mask: Node, node: Node) -> Node:
        return self.call(aten.where.self, mask, node, self.full((), 0))

    def as_column(self, node: Node, rows: Sequence[Any]) -> Node:
        """Rows that were dropped get zeros."""
        logits = self._logits
        if not are_equal(example(node).numel(), math.prod(rows)):
            node = self.call(aten.expand.default, node, self.shape(rows))
        if cut := logits.slice_behind(rows):
            zeros = self.full(logits.rows_of(cut.args[0]), 0, example(node).dtype)
            part = self.reshaped(node, logits.rows_of(cut))
            node = self.call(aten.slice_scatter.default, zeros, part, *options_of(cut, 1))
        return self.reshaped(node, (logits.row_count, 1))

    def from_column(self, node: Node, rows: Sequence[Any]) -> Node:
        if cut := self._logits.slice_behind(rows):
            whole = self.reshaped(node, self._logits.rows_of(cut.args[0]))
            node = self.call(aten.slice.Tensor, whole, *options_of(cut, 1))
        return self.reshaped(node, rows)

    def early(self, node: Node) -> Node:
        """Its value before the product. A gradient's is as if the one from above were 1."""
        logits = self._logits
        if node is logits.factor:
            return self.full(sizes_of(node), 1)
        require(node not in logits.derived)
        if node not in logits.scaled:
            require(node not in logits.gradients)
            return node
        if node not in self._at_unit:
            args = map_arg(node.args, lambda x: self.widened(self.early(x)))
            options = {k: v for k, v in node.kwargs.items() if k != "dtype"}
            self._at_unit[node] = self.call(node.target, *args, **options)
        return self._at_unit[node]

    def _picked(self, table: Node, classes: Node) -> Node:
        flat = self.reshaped(self.cast(classes, torch.int64), [example(classes).numel()])
        return self.reshaped(self.call(aten.gather.default, table, 0, flat), sizes_of(classes))

    def checked(self, classes: Node) -> Node:
        """A gather checks them here, where the graph's updates can wait for it."""
        (count,) = self.shape([self._logits.class_count])
        return self._picked(
            self.call(aten.arange.default, count, device=self._logits.device), classes
        )

    def targets(self, nll: Node) -> Targets:
        """Of a negative log-likelihood, or of its gradient."""
        given = arguments_of(nll.target, nll.args, nll.kwargs)
        target, (batch, _, *others) = self.early(given["target"]), sizes_of(given["self"])
        require(are_equal(sizes_of(target), (batch, *others)))
        target = self.cast(target, torch.int64)
        counts = self.call(aten.ne.Scalar, target, given["ignore_index"])
        classes = self.checked(self.call(aten.mul.Tensor, target, counts))
        if given["weight"] is None:
            return Targets(classes, counts, self.cast(counts, self._logits.dtype))
        require(are_equal(sizes_of(given["weight"]), (self._logits.class_count,)))
        weights = self._picked(self.widened(self.early(given["weight"])), classes)
        return Targets(classes, counts, self.masked(counts, weights))
