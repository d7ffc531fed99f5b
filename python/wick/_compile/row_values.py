"""Translates the nodes that work on the logits, in whatever shape, into a RowGraph's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from .logits import (
    COPIES,
    MEAN,
    NLL_GRADIENTS,
    NLL_LOSSES,
    NO_REDUCTION,
    REDUCTIONS,
    RESHAPES,
    SOFTMAX_GRADIENTS,
    SOFTMAXES,
    TRANSPOSES,
    Logits,
    are_equal,
    axes_of,
    axis_after_reshape,
    filling_of,
    is_pointwise,
    packet_of,
    require,
    rows_in,
    sizes_of,
)
from .nodes import SYMBOLIC, arguments_of, aten, example, is_getitem, options_of
from .row_function import RowGraph
from .row_operands import Operands


class RowValues:
    def __init__(self, logits: Logits, outside: Operands, inside: RowGraph) -> None:
        self._logits, self._outside, self._inside = logits, outside, inside
        self._values: dict[Node, Node] = {logits.product: inside.logits}
        self.incoming: list[Node] = []  # The gradients that come from outside.

    def of(self, node: Any) -> Node:
        """Of a wide node, or of one with a number for each row that comes from the logits."""
        if node not in self._values:
            is_wide = node in self._logits.axes
            self._values[node] = self._wide(node) if is_wide else self._by_row(node)
        return self._values[node]

    def of_exit(self, node: Node) -> Node:
        """Its value for each row, before any reduction across rows."""
        source: Any = node.args[0]
        require(isinstance(source, Node) and source in self._logits.axes)
        call, x, axis = self._inside.call, self.of(source), self._logits.axes[source]
        if node.target in NLL_LOSSES:
            require(axis == 1)
            targets = self._outside.targets(node)
            classes, counts, weights = (self._input(y, sizes_of(targets.classes)) for y in targets)
            picked = call(aten.mul.Tensor, call(aten.gather.default, x, 1, classes), weights)
            return self._masked(counts, call(aten.neg.default, picked))
        require(axis in axes_of(node))
        if node.target is aten.gather.default:
            classes = self._classes(options_of(node, 2)[0], self._logits.rows_of(source))
            return call(aten.gather.default, x, 1, classes)
        if node.target is aten.argmax.default:
            require(len(axes_of(node)) == 1)
            return call(aten.argmax.default, x, 1, True)
        return call(REDUCTIONS[packet_of(node)], x, [1], True)

    # ---- Operands ----

    def _input(self, node: Node, rows: Sequence[Any], is_gradient: bool = False) -> Node:
        """Of one number, or of one for each of those rows."""
        is_number = are_equal(example(node).numel(), 1)
        found = (
            self._outside.reshaped(node, ()) if is_number else self._outside.as_column(node, rows)
        )
        value = self._inside.input(found, is_by_row=not is_number)
        if not is_gradient:
            return value
        self.incoming.append(found)
        return self._inside.call(aten.mul.Tensor, value, self._inside.unit)

    def _classes(self, index: Node, rows: Sequence[Any]) -> Node:
        require(are_equal(sizes_of(index), tuple(rows)))
        return self._input(self._outside.checked(self._outside.early(index)), rows)

    def _operand(self, value: Node, shape: Sequence[Any], axis: int | None) -> Node:
        """Of a pointwise node with that shape and class axis."""
        logits = self._logits
        if isinstance(example(value), SYMBOLIC):
            return self._inside.input(self._outside.early(value), is_by_row=False)
        if value in logits.axes:
            require(logits.axes[value] == axis and are_equal(sizes_of(value), tuple(shape)))
            return self.of(value)
        if (number := filling_of(value)) is not None:
            return self._inside.number(number, example(value).dtype)
        own = (1,) * (len(shape) - len(sizes_of(value))) + sizes_of(value)
        if axis is not None and not are_equal(own[axis], 1):
            return self._by_class(value, shape, axis)
        rows = rows_in(shape, axis)
        if value in logits.derived:
            require(are_equal(math.prod(own), math.prod(rows)))
            return self.of(value)
        is_gradient = value is logits.factor or value in logits.scaled
        return self._input(self._outside.early(value), rows, is_gradient)

    def _by_class(self, node: Node, shape: Sequence[Any], axis: int) -> Node:
        """An operand that varies along the class axis, but is not computed from wide values."""
        logits, outside, rows = self._logits, self._outside, rows_in(shape, axis)
        source: Any = node.args[0] if node.args else None
        if node.target is aten.expand.default:
            return self._operand(source, shape, axis)
        is_given = node not in logits.scaled and node not in logits.derived
        if is_given and are_equal(example(node).numel(), logits.class_count):
            flat = outside.reshaped(outside.early(node), [logits.class_count])
            return self._inside.input(flat, is_by_row=False)
        require(are_equal(sizes_of(node), tuple(shape)))
        if is_given:
            require(axis == len(shape) - 1 and not logits.slice_behind(rows))
            whole = outside.reshaped(outside.early(node), sizes_of(logits.product))
            return self._inside.input(whole, is_by_row=True)
        if packet_of(node) in RESHAPES:
            moved = axis_after_reshape(shape, axis, sizes_of(source))
            require(moved is not None)
            return self._operand(source, sizes_of(source), moved)
        if node.target is aten.scatter_add.default:  # A gather's gradient.
            dim, index, gradient = options_of(node, 1)
            require(filling_of(source) == 0 and dim % len(shape) == axis)
            require(are_equal(sizes_of(gradient), rows))
            return self._one_hot(self._classes(index, rows), self._operand(gradient, shape, axis))
        return self._pointwise(node, axis)

    # ---- Operators ----

    def _masked(self, mask: Node, value: Node) -> Node:
        return self._inside.call(aten.where.self, mask, value, self._inside.number(0))

    def _one_hot(self, classes: Node, value: Node) -> Node:
        inside, (count,) = self._inside, self._outside.shape([self._logits.class_count])
        count = inside.input(count, is_by_row=False) if isinstance(count, Node) else count
        each = inside.call(aten.arange.default, count, device=self._logits.device)
        return self._masked(inside.call(aten.eq.Tensor, each, classes), value)

    def _pointwise(self, node: Node, axis: int | None) -> Node:
        require(is_pointwise(node))
        args, kwargs = map_arg(
            (node.args, node.kwargs), lambda x: self._operand(x, sizes_of(node), axis)
        )
        is_float = example(node).is_floating_point()
        is_copy = node.target in COPIES or (node.target is aten._to_copy.default and is_float)
        found: Any = args[0] if is_copy else self._inside.call(node.target, *args, **kwargs)
        return self._inside.as_float(found) if is_float else found

    def _by_row(self, node: Node) -> Node:
        source: Any = node.args[0]
        if node in self._logits.exits:
            require(source in self._logits.axes and node.target not in NLL_LOSSES)
            require(are_equal(example(node).numel(), math.prod(self._logits.rows_of(source))))
            return self.of_exit(node)
        if is_getitem(node):
            require(source in self._logits.exits and source.target in NLL_LOSSES)
            require((node.args[1], source.args[3]) == (0, NO_REDUCTION))
            return self.of_exit(source)
        if packet_of(node) in RESHAPES:
            return self._operand(source, sizes_of(source), None)
        return self._pointwise(node, None)

    def _wide(self, node: Node) -> Node:
        source, axis = node.args[0], self._logits.axes[node]
        if packet_of(node) in RESHAPES or node.target in (*TRANSPOSES, aten.slice.Tensor):
            return self.of(source)
        if node.target is aten.slice_scatter.default:
            return self._slice_gradient(node)
        if node.target in SOFTMAXES:
            return self._softmax(self.of(source), node.target is aten._log_softmax.default)
        if node.target in SOFTMAX_GRADIENTS:
            operands: Any = node.args[:2]
            gradient, result = (self._operand(x, sizes_of(node), axis) for x in operands)
            is_log = node.target is aten._log_softmax_backward_data.default
            return self._softmax_gradient(gradient, result, is_log)
        if node.target in NLL_GRADIENTS:
            return self._nll_gradient(node)
        return self._pointwise(node, axis)

    def _slice_gradient(self, node: Node) -> Node:
        zeros, part = node.args[:2]
        require(filling_of(zeros) == 0 and part in self._logits.axes)
        if are_equal(sizes_of(node), sizes_of(part)):
            return self.of(part)
        rows = self._logits.rows_of(part)
        cut: Any = self._logits.slice_behind(rows)
        require(cut and options_of(node, 2) == options_of(cut, 1))
        require(are_equal(sizes_of(node), sizes_of(cut.args[0])))
        is_kept = self._input(self._outside.full(rows, True, torch.bool), rows)
        return self._masked(is_kept, self.of(part))

    def _softmax(self, x: Node, is_log: bool) -> Node:
        call = self._inside.call
        shifted = call(aten.sub.Tensor, x, call(aten.amax.default, x, [1], True))
        weights = call(aten.exp.default, shifted)
        total = call(aten.sum.dim_IntList, weights, [1], True)
        if is_log:
            return call(aten.sub.Tensor, shifted, call(aten.log.default, total))
        return call(aten.div.Tensor, weights, total)

    def _softmax_gradient(self, gradient: Node, result: Node, is_log: bool) -> Node:
        call = self._inside.call
        terms = gradient if is_log else call(aten.mul.Tensor, gradient, result)
        require(are_equal(sizes_of(terms), sizes_of(result)))
        total = call(aten.sum.dim_IntList, terms, [1], True)
        shares = call(aten.exp.default, result) if is_log else result
        return call(aten.sub.Tensor, terms, call(aten.mul.Tensor, shares, total))

    def _nll_gradient(self, node: Node) -> Node:
        given, outside = arguments_of(node.target, node.args, node.kwargs), self._outside
        classes, counts, weights = outside.targets(node)
        above, rows = given["grad_output"], sizes_of(classes)
        if given["reduction"] == MEAN:
            total = outside.call(aten.sum.default, weights)
            weights = outside.call(aten.div.Tensor, weights, total)
        weights = outside.call(aten.neg.default, weights)
        if above in self._logits.derived:
            factors = self._operand(above, rows, None), self._input(weights, rows)
            product = self._inside.call(aten.mul.Tensor, *factors)
            each = self._masked(self._input(counts, rows), product)
        else:
            product = outside.call(aten.mul.Tensor, weights, outside.early(above))
            each = self._input(outside.masked(counts, product), rows, is_gradient=True)
        return self._one_hot(self._input(classes, rows), each)
