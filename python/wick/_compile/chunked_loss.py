"""Rewrites a product and its cross-entropy so that the logits are never held: see _linear_loss.py.

No formula is looked for. Whatever the graph does to each row, forward and backward, is moved into
one call of the forward pass. That call takes the gradient from above to be 1, and the backward pass
multiplies by the true one. So it applies if the logits' gradient is in proportion to one number.
"""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from .._linear_loss import LEAST_BYTES, LEAST_ROWS, Wanted, sum_dtype
from .logits import (
    MEAN,
    NLL_LOSSES,
    NO_REDUCTION,
    REDUCTIONS,
    SOFTMAXES,
    Logits,
    NotByRows,
    are_equal,
    axes_of,
    follow,
    packet_of,
    require,
    sizes_of,
)
from .nodes import (
    HALVES,
    SYMBOLIC,
    Layout,
    add_call,
    aten,
    bytes_of,
    evaluate,
    example,
    has_known_layouts,
    hint,
    is_random,
    is_update,
    laid_out,
    options_of,
    reachable,
    replace,
)
from .partition import is_of_backward
from .row_function import RowGraph
from .row_operands import Operands
from .row_values import RowValues
from .sizes import Sizes, compute_sizes_from_inputs

# The largest gradient of a float16 logit is brought to about this. The least probabilities then do
# not underflow, and a factor of thousands between the product and the loss does not overflow.
FLOAT16_GRADIENT = 16.0
_HIDDEN, _WEIGHT, _BIAS = range(3)  # In the order of Wanted.


class _Gradient(NamedTuple):
    """An exit that is the gradient of one of the product's operands."""

    operand: int
    is_transposed: bool
    source: Node  # The logits' gradient.


def _untransposed(node: Any) -> tuple[Node, bool]:
    """The matrix that it is a view of, and whether it is its transpose."""
    is_transposed = False
    while node.target in (aten.t.default, aten.transpose.int, aten.detach.default):
        axes = options_of(node, 1)
        is_transposed ^= axes[0] % 2 != axes[1] % 2 if axes else node.target is aten.t.default
        node = node.args[0]
    return node, is_transposed


def _as_gradient(node: Node, logits: Logits) -> _Gradient | None:
    source, *others = (x for x in node.all_input_nodes if x in logits.axes)
    axis = logits.axes[source]
    if node.target is not aten.mm.default:
        across = set(range(example(source).ndim)) - {axis}
        is_of_bias = packet_of(node) is aten.sum and axes_of(node) == across
        return _Gradient(_BIAS, False, source) if is_of_bias else None
    is_second = node.args[1] is source
    is_of_hidden = axis == (0 if is_second else 1)
    # With the gradient first, the other is the weight as [classes, width], or else the hidden rows.
    matrix, is_transposed = _untransposed(node.args[0 if is_second else 1])
    forward, was_transposed = _untransposed(logits.product.args[-1 if is_of_hidden else -2])
    require(not others and matrix is forward)
    require(is_transposed ^ is_second == was_transposed ^ is_of_hidden)
    return _Gradient(_HIDDEN if is_of_hidden else _WEIGHT, is_second, source)


def _float16_unit(outside: Operands, incoming: Sequence[Node]) -> Node:
    """What the gradients are multiplied by while they are float16, as a scaler's would be."""
    call = outside.call
    sizes = (call(aten.amax.default, call(aten.abs.default, x)) for x in incoming)
    largest = functools.reduce(functools.partial(call, aten.maximum.default), sizes)
    unit = call(aten.mul.Tensor, call(aten.reciprocal.default, largest), FLOAT16_GRADIENT)
    return call(aten.clamp.default, unit, 2.0**-40, 2.0**40)


class _Rewrite:
    """Until `commit`, it adds only nodes that nothing reads. Before that it may raise NotByRows."""

    def __init__(self, logits: Logits) -> None:
        self._logits, self._place = logits, logits.exits[0]
        self._last_untouched = self._place.prev
        self._sizes = Sizes(self._place.graph, is_joint=True)
        self._outside = Operands(logits, self._place, self._sizes)
        inside = RowGraph(logits.product, logits.dtype)
        values = RowValues(logits, self._outside, inside)

        gradients = {x: each for x in logits.exits if (each := _as_gradient(x, logits))}
        require(logits.gradients.issuperset(gradients))
        require(not any(logits.slice_behind(logits.rows_of(x.source)) for x in gradients.values()))
        stored = {values.of(x.source) for x in gradients.values()}
        columns = {x: inside.result(values.of_exit(x)) for x in logits.exits if x not in gradients}
        require(columns and len(stored) <= 1)
        wanted = sorted({x.operand for x in gradients.values()})

        *bias, hidden, transposed = logits.product.args
        # A wider sum for the weight's gradient must not take the memory that the logits gave up.
        (rows, width), dtype = map(hint, sizes_of(hidden)), example(hidden).dtype
        require(_WEIGHT not in wanted or sum_dtype(dtype) == dtype or rows >= 4 * width)
        weight = self._outside.call(aten.t.default, transposed)
        is_scaled = dtype == torch.float16 and values.incoming
        one = self._outside.full((), 1)
        self._unit = _float16_unit(self._outside, values.incoming) if is_scaled else one
        others = (*inside.by_row, *inside.shared, self._unit)
        operands = (hidden, weight, bias[0] if bias else None, *others)
        self._late = self._late_nodes(operands)
        forms = [((logits.row_count, 1), example(x).dtype) for x in inside.results]
        of_operands = {
            _HIDDEN: (sizes_of(hidden), dtype),
            _WEIGHT: (sizes_of(weight), sum_dtype(dtype)),
            _BIAS: ((logits.class_count,), sum_dtype(dtype)),
        }
        target = inside.finish(next(iter(stored), None), Wanted(*(x in wanted for x in range(3))))
        results = self._call(target, operands, [*forms, *map(of_operands.__getitem__, wanted)])

        self._replacements: dict[Node, Node] = {}
        for node, index in columns.items():
            self._replace_by_rows(node, results[index])
        for node, gradient in gradients.items():
            here = Operands(logits, node, self._sizes)
            found = results[len(forms) + wanted.index(gradient.operand)]
            found = here.call(aten.t.default, found) if gradient.is_transposed else found
            self._replace(here, node, found)

    def commit(self) -> None:
        first_new = self._last_untouched.next
        for node in self._late:
            node.meta.pop("partitioner_tag", None)
            first_new.prepend(node)
        for old, new in self._replacements.items():
            replace(old, new)
        for node in (x for x in self._logits.exits if not x._erased):
            node.graph.erase_node(node)

    def _call(self, target: Any, operands: Any, forms: Sequence[tuple[Any, Any]]) -> list[Node]:
        product = self._logits.product
        values = [evaluate(product, example(product).new_empty, x, dtype=y) for x, y in forms]
        call = add_call(self._place, target, operands, tuple(values))
        return [add_call(self._place, operator.getitem, (call, i), x) for i, x in enumerate(values)]

    def _late_nodes(self, operands: Sequence[Any]) -> list[Node]:
        """What the call needs of the nodes that come after its place, such as a mask's sum."""
        starts = (x for x in operands if isinstance(x, Node))
        needed = reachable(starts, lambda x: x.all_input_nodes)
        require(needed.isdisjoint(self._logits.derived | self._logits.gradients))
        late, node = [], self._place
        while (node := node.next).op != "output":
            if node in needed:
                op: Any = node.target
                is_atens = getattr(op, "namespace", "") in ("aten", "prims")
                is_pure = is_atens and not is_random(op) and not is_update(node)
                require(is_pure or node.op == "get_attr" or isinstance(example(node), SYMBOLIC))
                late.append(node)
        return late

    def _replace_by_rows(self, node: Node, column: Node) -> None:
        """What an exit does across the rows is done outside."""
        source: Any = node.args[0]
        here = Operands(self._logits, node, self._sizes)
        rows = here.from_column(column, self._logits.rows_of(source))
        if node.target not in NLL_LOSSES:
            is_linear = packet_of(node) in (aten.sum, aten.mean, aten.gather)
            require(is_linear or node not in self._logits.gradients)
            if others := sorted(axes_of(node) - {self._logits.axes[source]}):
                rows = here.call(REDUCTIONS[packet_of(node)], rows, others, True)
            self._replace(here, node, rows)
            return
        reduction, total = node.args[3], here.full((), 0)
        if reduction != NO_REDUCTION:
            rows = here.call(aten.sum.default, rows)
            total = here.call(aten.sum.default, self._outside.targets(node).weights)
        loss = here.call(aten.div.Tensor, rows, total) if reduction == MEAN else rows
        for item in node.users:
            self._replace(here, item, total if item.args[1] else loss)

    def _replace(self, here: Operands, old: Node, new: Node) -> None:
        """With the true gradient from above, and in the old value's dtype and layout."""
        if old in self._logits.gradients and self._logits.factor:
            above = here.reshaped(here.widened(self._logits.factor), ())
            scale = here.call(aten.div.Tensor, above, self._unit)
            new = here.call(aten.mul.Tensor, here.widened(new), scale)
        new = here.reshaped(here.cast(new, example(old).dtype), sizes_of(old))
        order = Layout.of(example(old)).order
        is_laid_out = Layout.of(example(new)).is_dense_in(order)
        self._replacements[old] = new if is_laid_out else here.call(laid_out, new, order)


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
    compute_sizes_from_inputs(graph, is_joint=True)  # So that the logits' sizes are not read.
    before = set(graph.nodes)
    try:
        _Rewrite(Logits(product)).commit()
    finally:
        # What is left unread of the old nodes, or else of the new.
        stale = {*axes} | (set(graph.nodes) - before)
        for node in reversed(graph.nodes):
            if node in stale and not node.users and not node.is_impure():
                stale.update(node.all_input_nodes)
                graph.erase_node(node)


def chunk_losses(graph: Graph) -> None:
    products = [x for x in graph.nodes if x.target in (aten.mm.default, aten.addmm.default)]
    for product in products:
        if not product._erased and _is_worth_chunks(product):
            with contextlib.suppress(NotByRows):
                _rewrite(product)
