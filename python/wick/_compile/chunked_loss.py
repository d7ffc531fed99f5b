"""Rewrites a product and its cross-entropy so that the logits are never held: see _linear_loss.py.

No formula is looked for. Whatever the graph does to each row, forward and backward, is moved into
one call of the forward pass. That call takes the gradient from above to be 1, and the backward pass
multiplies by the true one. So it applies if the logits' gradient is in proportion to one number.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from .._linear_loss import LEAST_ROWS, Wanted, sum_dtype
from .logits import (
    COPIES,
    NLL_GRADIENTS,
    NLL_LOSSES,
    RESHAPES,
    SOFTMAX_GRADIENTS,
    SOFTMAXES,
    TRANSPOSES,
    NotByRows,
    are_equal,
    axis_after_reshape,
    common_factor,
    filling_of,
    follow,
    is_pointwise,
    packet_of,
    require,
    rows_of,
    sizes_of,
)
from .nodes import (
    HALVES,
    SYMBOLIC,
    Layout,
    add_call,
    arguments_of,
    aten,
    bytes_of,
    evaluate,
    example,
    has_known_layouts,
    hint,
    insert,
    is_getitem,
    is_random,
    is_update,
    laid_out,
    options_of,
    reachable,
    replace,
)
from .partition import is_gradient_input, is_of_backward
from .row_function import RowGraph
from .sizes import Sizes, compute_sizes_from_inputs

LEAST_BYTES = 1 << 24  # Of the logits. Fewer do not repay the launches.
# The largest gradient of a float16 logit is brought to about this. The least probabilities then do
# not underflow, and a factor of thousands between the product and the loss does not overflow.
FLOAT16_GRADIENT = 16.0
_NO_REDUCTION, _MEAN = 0, 1
_REDUCTIONS = {
    aten.sum: aten.sum.dim_IntList,
    aten.mean: aten.mean.dim,
    aten.amax: aten.amax.default,
    aten.amin: aten.amin.default,
    aten.logsumexp: aten.logsumexp.default,
}


class _Outside:
    """Makes nodes of the model's graph, before `place`."""

    def __init__(self, place: Node, sizes: Sizes, dtype: torch.dtype) -> None:
        self._place, self._sizes, self.dtype = place, sizes, dtype
        self._calls: dict[str, Node] = {}

    def before(self, place: Node) -> "_Outside":
        return _Outside(place, self._sizes, self.dtype)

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
        layout = Layout.of(example(node))
        if not layout.is_dense_in(range(len(layout.sizes))):
            node = self.call(aten.clone.default, node, memory_format=torch.contiguous_format)
        return self.call(aten.view.default, node, self.shape(sizes))

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        is_done = example(node).dtype == dtype
        return node if is_done else self.call(aten._to_copy.default, node, dtype=dtype)

    def widened(self, node: Node) -> Node:
        is_float = isinstance(example(node), Tensor) and example(node).is_floating_point()
        return self.cast(node, self.dtype) if is_float else node

    def full(self, sizes: Sequence[Any], value: Any, like: Node, dtype: Any = None) -> Node:
        options = {"dtype": dtype or example(like).dtype, "device": example(like).device}
        return self.call(aten.full.default, self.shape(sizes), value, **options)


def _untransposed(node: Any) -> tuple[Node, bool]:
    """The matrix that it is a view of, and whether it is its transpose."""
    is_transposed = False
    while node.target in (*TRANSPOSES, aten.detach.default, aten.alias.default):
        if len(sizes_of(node.args[0])) != 2 or node.target is aten.permute.default:
            break
        options = options_of(node, 1) if node.target is aten.transpose.int else (0, 1)
        is_transposed ^= node.target in TRANSPOSES and options[0] % 2 != options[1] % 2
        node = node.args[0]
    return node, is_transposed


class _Rewrite:
    """The graph is changed only by `commit`, but for new nodes that nothing reads."""

    def __init__(self, product: Node, axes: dict[Node, int], exits: list[Node]) -> None:
        graph = product.graph
        self._product, self._axes, self._exits = product, axes, exits
        self._rows, self._classes = sizes_of(product)
        dtypes = {example(x).dtype for x in axes if example(x).is_floating_point()}
        require(all(x == example(product).dtype or x.itemsize >= 4 for x in dtypes))
        require(min(x.itemsize for x in dtypes) == example(product).dtype.itemsize)
        dtype = torch.float64 if torch.float64 in dtypes else torch.float32
        self._early = set(reachable([exits[0].prev], lambda x: [x.prev] if x.op != "root" else []))
        self._last_early = exits[0].prev
        self._outside = _Outside(exits[0], Sizes(graph, is_joint=True), dtype)
        self._inside = RowGraph(product, dtype)
        self._values: dict[Node, Node] = {product: self._inside.logits}
        self._copies: dict[Node, Node] = {}

        self._gradients = reachable(filter(is_gradient_input, graph.nodes), lambda x: x.users)
        ends = [x for x in axes if x in self._gradients and not set(exits).isdisjoint(x.users)]
        self._factor, self._scaled = common_factor(ends, self._gradients) if ends else (None, set())
        self._scaled_inputs: list[Node] = []
        # What cannot be computed before the call.
        self._derived = reachable(
            [product], lambda x: (y for y in x.users if y is not self._factor)
        )
        slices = [x for x in axes if x.target is aten.slice.Tensor and not self._keeps_rows(x)]
        require(len(slices) <= 1)
        self._slice = slices[0] if slices else None

    def _keeps_rows(self, node: Node) -> bool:
        return are_equal(sizes_of(node), sizes_of(node.all_input_nodes[0]))

    # ---- Rows, of which a slice may have dropped some ----

    def _is_sliced(self, shape: Sequence[Any]) -> bool:
        """Of a value with one number for each row."""
        if are_equal(math.prod(shape), self._rows):
            return False
        require(self._slice and are_equal(math.prod(shape), math.prod(self._rows_of(self._slice))))
        return True

    def _rows_of(self, wide: Any) -> tuple[Any, ...]:
        return rows_of(sizes_of(wide), self._axes[wide])

    def _as_column(self, node: Node, shape: Sequence[Any]) -> Node:
        """As [rows, 1], with zeros for the rows that were dropped."""
        outside = self._outside
        if not are_equal(example(node).numel(), math.prod(shape)):
            node = outside.call(aten.expand.default, node, outside.shape(shape))
        if self._is_sliced(shape) and self._slice:
            zeros = outside.full(self._rows_of(self._slice.args[0]), 0, node)
            part = outside.reshaped(node, self._rows_of(self._slice))
            node = outside.call(
                aten.slice_scatter.default, zeros, part, *options_of(self._slice, 1)
            )
        return outside.reshaped(node, (self._rows, 1))

    def _from_column(self, outside: _Outside, node: Node, shape: Sequence[Any]) -> Node:
        if self._is_sliced(shape) and self._slice:
            whole = outside.reshaped(node, self._rows_of(self._slice.args[0]))
            node = outside.call(aten.slice.Tensor, whole, *options_of(self._slice, 1))
        return outside.reshaped(node, shape)

    # ---- What comes from outside ----

    def _at_unit_gradient(self, node: Node) -> Node:
        """Computed again, in the wide dtype, as if the gradient from above were 1."""
        outside = self._outside
        if node is self._factor:
            return outside.full(sizes_of(node), 1, node, outside.dtype)
        if node not in self._scaled:
            require(node not in self._derived and node not in self._gradients)
            return node
        if node not in self._copies:
            args = map_arg(node.args, lambda x: outside.widened(self._at_unit_gradient(x)))
            options = {k: v for k, v in node.kwargs.items() if k != "dtype"}
            self._copies[node] = outside.call(node.target, *args, **options)
        return self._copies[node]

    def _input(self, node: Node, shape: Sequence[Any], is_gradient: bool = False) -> Node:
        """Of one number, or of one for each row of that shape."""
        if are_equal(example(node).numel(), 1):
            found = self._outside.reshaped(node, ())
        else:
            found = self._as_column(node, shape)
        value = self._inside.input(found, example(found).ndim > 0)
        if not is_gradient:
            return value
        self._scaled_inputs.append(found)
        return self._inside.call(aten.mul.Tensor, value, self._unit)

    def _checked(self, classes: Node) -> Node:
        """A gather checks them here, where the graph's updates can wait for it."""
        outside, device = self._outside, example(classes).device
        table = outside.call(aten.arange.default, *outside.shape([self._classes]), device=device)
        flat = outside.reshaped(outside.cast(classes, torch.int64), [example(classes).numel()])
        found = outside.call(aten.gather.default, table, 0, flat)
        return outside.reshaped(found, sizes_of(classes))

    def _targets(self, nll: Node) -> tuple[Node, Node, Node]:
        """Each row's class, whether it counts, and its weight."""
        given, outside = arguments_of(nll.target, nll.args, nll.kwargs), self._outside
        target = outside.cast(self._at_unit_gradient(given["target"]), torch.int64)
        require(are_equal(self._rows_of(given["self"])[2:], sizes_of(target)[1:]))
        require(are_equal(sizes_of(given["self"])[:1], sizes_of(target)[:1]))
        counts = outside.call(aten.ne.Scalar, target, given["ignore_index"])
        classes = self._checked(outside.call(aten.mul.Tensor, target, counts))
        if given["weight"] is None:
            return classes, counts, outside.cast(counts, outside.dtype)
        require(are_equal(sizes_of(given["weight"]), (self._classes,)))
        table = outside.widened(self._at_unit_gradient(given["weight"]))
        flat = outside.reshaped(classes, [example(classes).numel()])
        weights = outside.reshaped(
            outside.call(aten.gather.default, table, 0, flat), sizes_of(target)
        )
        return classes, counts, self._masked(counts, weights)

    def _masked(self, counts: Node, node: Node) -> Node:
        return self._outside.call(aten.where.self, counts, node, self._outside.full((), 0, node))

    # ---- The rows' own graph ----

    def _operand(self, value: Any, shape: Sequence[Any], axis: int | None) -> Any:
        """Of a pointwise node with that shape and class axis."""
        if not isinstance(value, Node):
            return value
        if isinstance(example(value), SYMBOLIC):
            return self._inside.input(self._at_unit_gradient(value), False)
        if value in self._axes:
            require(self._axes[value] == axis and are_equal(sizes_of(value), tuple(shape)))
            return self._value(value)
        if (number := filling_of(value)) is not None:
            return self._inside.number(number, example(value).dtype)
        own = (1,) * (len(shape) - len(sizes_of(value))) + sizes_of(value)
        if axis is not None and not are_equal(own[axis], 1):
            return self._by_class(value, shape, axis)
        rows = rows_of(shape, axis)
        if value in self._derived:
            require(are_equal(math.prod(own), math.prod(rows)))
            return self._value(value)
        is_gradient = value is self._factor or value in self._scaled
        return self._input(self._at_unit_gradient(value), rows, is_gradient)

    def _by_class(self, node: Node, shape: Sequence[Any], axis: int) -> Node:
        """An operand that varies along the class axis, but does not come from the logits."""
        source: Any = node.args[0] if node.args else None
        if node.target is aten.expand.default:
            return self._operand(source, shape, axis)  # type: ignore[no-any-return]
        if are_equal(example(node).numel(), self._classes):
            require(node not in self._scaled)
            flat = self._outside.reshaped(self._at_unit_gradient(node), [self._classes])
            return self._inside.input(flat, False)
        require(are_equal(sizes_of(node), tuple(shape)))
        if node not in self._scaled and node not in self._derived:
            require(axis == len(shape) - 1 and not self._is_sliced(rows_of(shape, axis)))
            whole = self._outside.reshaped(self._at_unit_gradient(node), sizes_of(self._product))
            return self._inside.input(whole, True)
        if packet_of(node) in RESHAPES:
            moved = axis_after_reshape(shape, axis, sizes_of(source))
            require(moved is not None)
            return self._operand(source, sizes_of(source), moved)  # type: ignore[no-any-return]
        if node.target is aten.scatter_add.default:  # A gather's gradient.
            dim, index, gradient = options_of(node, 1)
            rows = rows_of(shape, axis)
            require(filling_of(source) == 0 and dim % len(shape) == axis)
            require(are_equal(sizes_of(index), rows) and are_equal(sizes_of(gradient), rows))
            classes = self._input(self._checked(self._at_unit_gradient(index)), rows)
            return self._one_hot(classes, self._operand(gradient, shape, axis))
        return self._pointwise(node, axis)

    def _one_hot(self, classes: Node, value: Node) -> Node:
        inside, (count,) = self._inside, self._outside.shape([self._classes])
        count = inside.input(count, False) if isinstance(count, Node) else count
        each = inside.call(aten.arange.default, count, device=example(self._product).device)
        is_picked = inside.call(aten.eq.Tensor, each, classes)
        return inside.call(aten.where.self, is_picked, value, inside.number(0))

    def _pointwise(self, node: Node, axis: int | None) -> Node:
        require(is_pointwise(node))
        args, kwargs = map_arg(
            (node.args, node.kwargs), lambda x: self._operand(x, sizes_of(node), axis)
        )
        first: Any = args[0]
        if node.target in COPIES:
            return first  # type: ignore[no-any-return]
        if node.target is aten._to_copy.default and example(node).is_floating_point():
            return self._inside.as_float(first)
        found = self._inside.call(node.target, *args, **kwargs)
        return self._inside.as_float(found) if example(found).is_floating_point() else found

    def _value(self, node: Any) -> Node:
        """Of a wide node, or of one by row that comes from the logits."""
        if node not in self._values:
            if node in self._axes:
                self._values[node] = self._wide(node, self._axes[node])
            elif node in self._exits:
                require(are_equal(example(node).numel(), math.prod(self._rows_of(node.args[0]))))
                self._values[node] = self._reduced(node)
            elif is_getitem(node) and node.args[0] in self._exits:
                nll, index = node.args
                require(nll.target in NLL_LOSSES and (index, nll.args[3]) == (0, _NO_REDUCTION))
                self._values[node] = self._reduced(nll)
            elif packet_of(node) in RESHAPES:
                self._values[node] = self._operand(node.args[0], sizes_of(node.args[0]), None)
            else:
                self._values[node] = self._pointwise(node, None)
        return self._values[node]

    def _wide(self, node: Node, axis: int) -> Node:
        source: Any = node.args[0]
        if packet_of(node) in RESHAPES or node.target in (*TRANSPOSES, aten.slice.Tensor):
            return self._value(source)
        if node.target is aten.slice_scatter.default:
            return self._unsliced(node)
        if node.target in SOFTMAXES:
            return self._softmax(self._value(source), node.target is aten._log_softmax.default)
        if node.target in SOFTMAX_GRADIENTS:
            gradient, result = (self._operand(x, sizes_of(node), axis) for x in node.args[:2])
            is_log = node.target is aten._log_softmax_backward_data.default
            return self._softmax_gradient(gradient, result, is_log)
        if node.target in NLL_GRADIENTS:
            return self._nll_gradient(node)
        return self._pointwise(node, axis)

    def _unsliced(self, node: Node) -> Node:
        """A slice's gradient."""
        zeros, part = node.args[:2]
        require(filling_of(zeros) == 0 and part in self._axes)
        if are_equal(sizes_of(node), sizes_of(part)):
            return self._value(part)
        sliced: Any = self._slice
        require(sliced and options_of(node, 2) == options_of(sliced, 1))
        require(are_equal(sizes_of(node), sizes_of(sliced.args[0])))
        rows = self._rows_of(sliced)
        is_kept = self._input(self._outside.full(rows, True, node, torch.bool), rows)
        return self._inside.call(
            aten.where.self, is_kept, self._value(part), self._inside.number(0)
        )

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
        whole = (example(self._inside.logits).shape[0], self._classes)
        if not are_equal(sizes_of(terms), whole):  # It is the same for each class.
            is_any = call(aten.isnan.default, self._inside.logits)
            terms = call(aten.where.self, is_any, terms, terms)
        total = call(aten.sum.dim_IntList, terms, [1], True)
        shares = call(aten.exp.default, result) if is_log else result
        return call(aten.sub.Tensor, terms, call(aten.mul.Tensor, shares, total))

    def _nll_gradient(self, node: Node) -> Node:
        given, outside = arguments_of(node.target, node.args, node.kwargs), self._outside
        classes, counts, weights = self._targets(node)
        above, rows = given["grad_output"], sizes_of(classes)
        if given["reduction"] == _MEAN:
            weights = outside.call(
                aten.div.Tensor, weights, outside.call(aten.sum.default, weights)
            )
        weights = outside.call(aten.neg.default, weights)
        if above in self._derived:
            parts = self._operand(above, rows, None), self._input(weights, rows)
            product = self._inside.call(aten.mul.Tensor, *parts)
            zero = self._inside.number(0)
            each = self._inside.call(aten.where.self, self._input(counts, rows), product, zero)
        else:
            product = outside.call(aten.mul.Tensor, weights, self._at_unit_gradient(above))
            each = self._input(self._masked(counts, product), rows, is_gradient=True)
        return self._one_hot(self._input(classes, rows), each)

    def _reduced(self, node: Node) -> Node:
        """An exit's value for each row, before any reduction across rows."""
        source: Any = node.args[0]
        require(source in self._axes)
        call, x, axis = self._inside.call, self._value(source), self._axes[source]
        if node.target in NLL_LOSSES:
            require(axis == 1)
            targets = self._targets(node)
            classes, counts, weights = (self._input(y, sizes_of(targets[0])) for y in targets)
            picked = call(aten.mul.Tensor, call(aten.gather.default, x, 1, classes), weights)
            return call(
                aten.where.self, counts, call(aten.neg.default, picked), self._inside.number(0)
            )
        require(axis in _axes_of(node))
        if node.target is aten.gather.default:
            index, rows = options_of(node, 2)[0], self._rows_of(source)
            require(are_equal(sizes_of(index), rows))
            classes = self._input(self._checked(self._at_unit_gradient(index)), rows)
            return call(aten.gather.default, x, 1, classes)
        if node.target is aten.argmax.default:
            require(len(_axes_of(node)) == 1)
            return call(aten.argmax.default, x, 1, True)
        return call(_REDUCTIONS[packet_of(node)], x, [1], True)

    # ---- The exits ----

    def _gradient_at(self, node: Node) -> tuple[int, bool] | None:
        """Which of the product's three gradients an exit is, and whether it is transposed."""
        wide = [x for x in node.all_input_nodes if x in self._axes]
        if node.target is not aten.mm.default:
            others = set(range(len(sizes_of(wide[0])))) - {self._axes[wide[0]]}
            is_of_bias = packet_of(node) is aten.sum and _axes_of(node) == others
            return (2, False) if is_of_bias else None
        require(len(wide) == 1)
        is_second = node.args[1] is wide[0]
        is_of_hidden = self._axes[wide[0]] == (0 if is_second else 1)
        matrix, is_transposed = _untransposed(node.args[0 if is_second else 1])
        # As the second operand, it must be the weight as [classes, width], or the hidden rows.
        forward, was_transposed = _untransposed(self._product.args[-1 if is_of_hidden else -2])
        require(matrix is forward and is_transposed ^ is_second == was_transposed ^ is_of_hidden)
        return (0 if is_of_hidden else 1), is_second

    def commit(self) -> None:
        outside, inside = self._outside, self._inside
        unit = outside.full((), 1, self._product, outside.dtype)
        self._unit = inside.input(unit, False)
        gradients = {x: found for x in self._exits if (found := self._gradient_at(x))}
        require(self._gradients.issuperset(gradients))
        wide = [x for node in gradients for x in node.all_input_nodes if x in self._axes]
        require(not any(self._is_sliced(self._rows_of(x)) for x in wide))
        stored = set(map(self._value, wide))
        require(len(stored) <= 1)
        columns = {x: inside.result(self._reduced(x)) for x in self._exits if x not in gradients}
        require(columns)
        value_count = len(inside.results)
        kinds = sorted({kind for kind, _ in gradients.values()})
        shared = [
            self._float16_unit() if x is unit and self._is_float16 else x for x in inside.shared
        ]
        unit = shared[0]
        *bias, hidden, transposed = self._product.args
        weight = outside.call(aten.t.default, transposed)
        operands = (hidden, weight, bias[0] if bias else None, *inside.by_row, *shared)
        late = self._late_nodes(operands)
        target = inside.finish(next(iter(stored), None), Wanted(*(x in kinds for x in range(3))))

        summed = sum_dtype(example(weight).dtype)
        layouts = [((self._rows, 1), example(x).dtype) for x in inside.results[:value_count]]
        forms = [sizes_of(hidden), sizes_of(weight), (self._classes,)]
        layouts += [(forms[x], summed if x else example(hidden).dtype) for x in kinds]
        values = [
            evaluate(self._product, example(hidden).new_empty, x, dtype=y) for x, y in layouts
        ]
        call = add_call(self._exits[0], target, operands, tuple(values))
        items = [
            add_call(self._exits[0], operator.getitem, (call, i), x) for i, x in enumerate(values)
        ]

        replacements: dict[Node, Node] = {}
        for node in self._exits:
            here = outside.before(node)
            if node in gradients:
                kind, is_transposed = gradients[node]
                item = items[value_count + kinds.index(kind)]
                found = {node: here.call(aten.t.default, item) if is_transposed else item}
            else:
                found = self._across_rows(here, node, items[columns[node]])
            replacements |= {x: self._finished(here, x, y, unit) for x, y in found.items()}

        first_new = self._last_early.next
        for node in late:
            node.meta.pop("partitioner_tag", None)
            first_new.prepend(node)
        for old, new in replacements.items():
            replace(old, new)

    @property
    def _is_float16(self) -> bool:
        return example(self._product).dtype == torch.float16 and bool(self._scaled_inputs)

    def _float16_unit(self) -> Node:
        call = self._outside.call
        sizes = [call(aten.amax.default, call(aten.abs.default, x)) for x in self._scaled_inputs]
        largest = functools.reduce(functools.partial(call, aten.maximum.default), sizes)
        unit = call(aten.mul.Tensor, call(aten.reciprocal.default, largest), FLOAT16_GRADIENT)
        return call(aten.clamp.default, unit, 2.0**-40, 2.0**40)

    def _late_nodes(self, operands: Sequence[Any]) -> list[Node]:
        """What the call needs of the nodes that come after its place, such as a mask's sum."""
        starts = (x for x in operands if isinstance(x, Node))
        needed = reachable(starts, lambda x: () if x in self._early else x.all_input_nodes)
        require(needed.isdisjoint(self._derived) and needed.isdisjoint(self._gradients))
        late, node = [], self._exits[0]
        while (node := node.next).op != "output":
            if node in needed:
                op: Any = node.target
                is_atens = getattr(op, "namespace", "") == "aten"
                is_pure = is_atens and not is_random(op) and not is_update(node)
                require(is_pure or node.op == "get_attr" or isinstance(example(node), SYMBOLIC))
                late.append(node)
        return late

    def _across_rows(self, here: _Outside, node: Node, column: Node) -> dict[Node, Node]:
        source: Any = node.args[0]
        rows = self._from_column(here, column, self._rows_of(source))
        if node.target not in NLL_LOSSES:
            if others := sorted(_axes_of(node) - {self._axes[source]}):
                rows = here.call(_REDUCTIONS[packet_of(node)], rows, others, True)
            return {node: rows}
        reduction, total = node.args[3], here.full((), 0, column)
        if reduction != _NO_REDUCTION:
            rows = here.call(aten.sum.default, rows)
            total = here.call(aten.sum.default, self._targets(node)[2])
        loss = here.call(aten.div.Tensor, rows, total) if reduction == _MEAN else rows
        return {x: (loss, total)[x.args[1]] for x in node.users}  # type: ignore[index]

    def _finished(self, here: _Outside, old: Node, new: Node, unit: Node) -> Node:
        """With the true gradient from above, and with the old value's dtype and layout."""
        if old in self._gradients and self._factor:
            above = here.reshaped(here.widened(self._factor), ())
            scale = here.call(aten.div.Tensor, above, unit)
            new = here.call(aten.mul.Tensor, here.widened(new), scale)
        new = here.reshaped(here.cast(new, example(old).dtype), sizes_of(old))
        order = Layout.of(example(old)).order
        return (
            new if Layout.of(example(new)).is_dense_in(order) else here.call(laid_out, new, order)
        )


def _axes_of(node: Node) -> set[int]:
    """Those that a reduction or a gather works along."""
    is_known = packet_of(node) in _REDUCTIONS or packet_of(node) in (aten.argmax, aten.gather)
    require(is_known and node.args[0] is node.all_input_nodes[0])
    rank = len(sizes_of(node.args[0]))
    dims = arguments_of(node.target, node.args, node.kwargs).get("dim")
    return {d % rank for d in ([dims] if isinstance(dims, int) else dims or range(rank))}


def _is_worth_chunks(product: Node) -> bool:
    if is_of_backward(product) or "recompute" in product.meta or product.kwargs:
        return False
    if not all(map(has_known_layouts, (product, *product.all_input_nodes))):
        return False
    logits, (*bias, hidden, _) = example(product), product.args
    rows, classes = map(hint, logits.shape)
    return (
        logits.dtype in (*HALVES, torch.float32, torch.float64)
        and rows >= 2 * LEAST_ROWS.get(logits.device.type, rows)
        and classes >= 2 * hint(sizes_of(hidden)[1])
        and bytes_of(product) >= LEAST_BYTES
        and all(are_equal(sizes_of(x), logits.shape[1:]) for x in bias)
    )


def _rewrite(product: Node) -> None:
    graph = product.graph
    axes, exits = follow(product)
    require(any(x.target in (*SOFTMAXES, aten.logsumexp.default) for x in (*axes, *exits)))
    require(not any("recompute" in x.meta for x in axes))
    compute_sizes_from_inputs(graph, is_joint=True)
    before = set(graph.nodes)
    try:
        _Rewrite(product, *follow(product)).commit()
    finally:
        # What is left unread of the old nodes, or else of the new.
        stale = reachable([product], lambda x: x.users) | (set(graph.nodes) - before)
        for node in reversed(graph.nodes):
            is_spare = node in stale and node.op == "call_function" and not node.is_impure()
            if is_spare and not node.users:
                stale.update(node.all_input_nodes)
                graph.erase_node(node)


def chunk_losses(graph: Graph) -> None:
    products = [x for x in graph.nodes if x.target in (aten.mm.default, aten.addmm.default)]
    for product in products:
        if not product._erased and _is_worth_chunks(product):
            with contextlib.suppress(NotByRows):
                _rewrite(product)
