"""Follows a product's result through a graph, for as long as each row is worked on by itself.

A value that has a number for each row and each class is wide. Its class axis may be any one, and
its other axes, in order, count the rows. A node that reads a wide value but is not one is an exit.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .nodes import arguments_of, aten, example, is_view, options_of, reachable
from .partition import is_gradient_input

COPIES = (aten.detach.default, aten.alias.default, aten.clone.default)
RESHAPES = (aten.view, aten._unsafe_view, aten.unsqueeze, aten.squeeze)
TRANSPOSES = (aten.t.default, aten.transpose.int, aten.permute.default)
SOFTMAXES = (aten._log_softmax.default, aten._softmax.default)
SOFTMAX_GRADIENTS = (aten._log_softmax_backward_data.default, aten._softmax_backward_data.default)
NLL_LOSSES = (aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
NLL_GRADIENTS = (aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
NO_REDUCTION, MEAN = 0, 1  # Of a loss.
REDUCTIONS = {
    aten.sum: aten.sum.dim_IntList,
    aten.mean: aten.mean.dim,
    aten.amax: aten.amax.default,
    aten.amin: aten.amin.default,
    aten.logsumexp: aten.logsumexp.default,
}


class NotByRows(Exception):
    """The graph does something with the logits that a chunk of rows cannot."""


def require(condition: object) -> None:
    if not condition:
        raise NotByRows


def are_equal(a: Any, b: Any) -> bool:
    """Of sizes, or of shapes."""
    return statically_known_true(sym_eq(a, b))


def sizes_of(node: Any) -> tuple[Any, ...]:
    return tuple(example(node).shape)


def packet_of(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def is_pointwise(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_tagged = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    return is_tagged or node.target in (*COPIES, aten._to_copy.default)


def rows_in(shape: Sequence[Any], axis: int | None) -> tuple[Any, ...]:
    """The shape of a value that has one number for each row, with the class axis kept."""
    return tuple(1 if d == axis else size for d, size in enumerate(shape))


def axes_of(node: Node) -> set[int]:
    """Those that a reduction or a gather works along."""
    require(packet_of(node) in (*REDUCTIONS, aten.argmax, aten.gather))
    rank = len(sizes_of(node.args[0]))
    dims = arguments_of(node.target, node.args, node.kwargs).get("dim")
    return {d % rank for d in ([dims] if isinstance(dims, int) else dims or range(rank))}


def axis_after_reshape(old: Sequence[Any], axis: int, new: Sequence[Any]) -> int | None:
    inner = math.prod(old[axis + 1 :])
    matches = (d for d in range(len(new)) if are_equal(math.prod(new[d + 1 :]), inner))
    return next((d for d in matches if are_equal(new[d], old[axis])), None)


def _order_of(transpose: Node) -> list[int]:
    rank = len(sizes_of(transpose))
    if transpose.target is aten.permute.default:
        return [d % rank for d in options_of(transpose, 1)[0]]
    a, b = (d % rank for d in options_of(transpose, 1) or (0, 1))
    return [{a: b, b: a}.get(d, d) for d in range(rank)]


def _class_axis(node: Node, source: Node, axis: int) -> int | None:
    """Of a node that reads the wide `source`. None for an exit."""
    if not isinstance(example(node), Tensor) or example(node).device != example(source).device:
        return None
    old, new = sizes_of(source), sizes_of(node)
    if packet_of(node) in RESHAPES and node.target is not aten.view.dtype:
        return axis_after_reshape(old, axis, new)
    if node.target in TRANSPOSES:
        order = _order_of(node)
        others = [d for d in order if d != axis]
        return order.index(axis) if others == sorted(others) else None
    if node.target in (aten.slice.Tensor, aten.slice_scatter.default):
        return axis if are_equal(old[axis], new[axis]) else None
    if node.target in (*SOFTMAXES, *SOFTMAX_GRADIENTS):
        dim = options_of(node, 1 if node.target in SOFTMAXES else 2)[0]
        return axis if dim % len(old) == axis else None
    if node.target in NLL_GRADIENTS:
        return axis if axis == 1 else None
    return axis if is_pointwise(node) and are_equal(old, new) else None


def follow(product: Node) -> tuple[dict[Node, int], list[Node]]:
    """The wide values with their class axes, and the exits, both in the graph's order."""
    axes, exits = {product: 1}, []
    waiting = set(product.users)
    node = product
    while waiting:
        node = node.next
        if node not in waiting:
            continue
        waiting.remove(node)
        found = {_class_axis(node, x, axes[x]) for x in node.all_input_nodes if x in axes}
        axis = found.pop()
        require(not found)
        if axis is None:
            exits.append(node)
        else:
            axes[node] = axis
            waiting.update(node.users)
    return axes, exits


# ---- The gradient's common factor ----

# By operator: the arguments that it is linear in, if each is a gradient or zeros.
_LINEAR_IN: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys((aten.clone, aten._to_copy, aten.neg, aten.sum, aten.mean), (0,)),
    **dict.fromkeys((aten.add, aten.sub, aten.slice_scatter, aten.select_scatter), (0, 1)),
    aten.where: (1, 2),
    aten.masked_fill: (0, 2),
    aten.index_put: (0, 2),
    aten.scatter_add: (0, 3),
}
_FILLS = {aten.full.default: 1, aten.scalar_tensor.default: 0, aten.full_like.default: 1}


def filling_of(value: Any) -> Any:
    """The number that it is everywhere, or None."""
    if not isinstance(value, Node):
        return value
    if value.target is aten.zeros.default:
        return 0
    number = value.args[_FILLS[value.target]] if value.target in _FILLS else None
    return None if isinstance(number, Node) else number


def _is_linear(node: Node, gradients: set[Node]) -> bool:
    packet, given = packet_of(node), [i for i, x in enumerate(node.args) if _is_in(x, gradients)]
    if getattr(node.target, "namespace", "") != "aten" or not example(node).is_floating_point():
        return False
    if packet is aten.mul:
        return len(given) == 1
    is_gradient_formula = packet.__name__.endswith(("_backward", "_backward_data"))
    is_division = packet is aten.div and not node.kwargs
    places = (0,) if is_view(node) or is_gradient_formula or is_division else _LINEAR_IN.get(packet)
    if not places or not given or not set(given) <= set(places):
        return False
    return all(i in given or filling_of(node.args[i]) == 0 for i in places)


def _is_in(value: Any, nodes: set[Node]) -> bool:
    return isinstance(value, Node) and value in nodes


def _common_factor(ends: Sequence[Node], gradients: set[Node]) -> tuple[Node, set[Node]]:
    """The one number that `ends` are in proportion to, and the nodes that carry it to them.

    `gradients` are all the nodes that wait for the backward pass.
    """
    waiting = set(ends)
    scaled: set[Node] = set()
    for node in reversed(ends[0].graph.nodes):
        if node not in waiting:
            continue
        waiting.remove(node)
        require(isinstance(example(node), Tensor))
        if not waiting and are_equal(example(node).numel(), 1):
            return node, scaled
        require(_is_linear(node, gradients))
        scaled.add(node)
        waiting.update(gradients.intersection(node.all_input_nodes))
    raise NotByRows


class Logits:
    """A product's result, and what the graph does with it."""

    def __init__(self, product: Node) -> None:
        self.product, self.device = product, example(product).device
        self.row_count, self.class_count = sizes_of(product)
        self.axes, self.exits = follow(product)
        # The rows' own floats are all of this dtype, so the graph may only have widened them.
        stored = example(product).dtype
        dtypes = {example(x).dtype for x in self.axes if example(x).is_floating_point()}
        require(all(x == stored or x.itemsize > stored.itemsize for x in dtypes))
        self.dtype = torch.float64 if torch.float64 in dtypes else torch.float32

        inputs = filter(is_gradient_input, product.graph.nodes)
        self.gradients = reachable(inputs, lambda x: x.users)
        sources = dict.fromkeys(x for node in self.exits for x in node.all_input_nodes)
        ends = [x for x in sources if x in self.axes and x in self.gradients]
        self.factor: Node | None = None
        self.scaled: set[Node] = set()
        if ends:
            self.factor, self.scaled = _common_factor(ends, self.gradients)
        # What cannot be computed before the product, even if the factor is known.
        self.derived = reachable([product], lambda x: (y for y in x.users if y is not self.factor))

        slices = (x for x in self.axes if x.target is aten.slice.Tensor)
        self._slices = [x for x in slices if not are_equal(sizes_of(x), sizes_of(x.args[0]))]
        require(len(self._slices) <= 1)

    def rows_of(self, wide: Any) -> tuple[Any, ...]:
        return rows_in(sizes_of(wide), self.axes[wide])

    def slice_behind(self, rows: Sequence[Any]) -> Node | None:
        """The slice that has left just so many rows, or None if they are all there."""
        if are_equal(math.prod(rows), self.row_count):
            return None
        require(self._slices)
        require(are_equal(math.prod(rows), math.prod(self.rows_of(self._slices[0]))))
        return self._slices[0]
