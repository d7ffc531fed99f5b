"""Makes small products of one input with several weights, as in attention, one product.

Each of them would fill only a part of a GPU, and take longer than a copy of its weight does. The
weights are joined again at every call, since they may have changed.
"""

from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .._values import grouped
from . import layouts, products
from .nodes import (
    Layout,
    aten,
    bytes_of,
    evaluate,
    example,
    has_known_layouts,
    has_streams,
    insert,
    is_alias,
    is_update,
    reachable,
    replace,
)
from .support import verdict_on

MOST_ROWS = 512
MOST_WEIGHT_BYTES = 1 << 22
MOST_SIBLINGS = 4

# ATen's operators that are as fast on a slice of each row, and lay out their results the same.
_TAKE_SLICES = (
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
)


def _is_parameter(node: Any) -> bool:
    """An input that no node updates, perhaps transposed or cast."""
    if node.target in (aten.t.default, aten._to_copy.default):
        return _is_parameter(node.args[0]) and example(node).device == example(node.args[0]).device
    return node.op == "placeholder" and not any(map(is_update, node.users))


def _is_small_product(node: Node) -> bool:
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return False
    operands: Any = node.args
    *bias, rows, weight = operands
    result = example(node)
    if not layouts.has_tensor_cores(result.device) or not all(map(has_known_layouts, operands)):
        return False
    if any(example(x).dtype != result.dtype for x in operands):  # ATen raises.
        return False
    width = result.shape[1]
    return (
        isinstance(width, int)
        and width % layouts.ALIGNMENT == 0
        and all(map(_is_parameter, (*bias, weight)))
        and all(statically_known_true(sym_eq(tuple(example(x).shape), (width,))) for x in bias)
        and products.MOST_ROWS < Layout.of(example(rows)).sizes[0] <= MOST_ROWS
        and 0 < bytes_of(weight) <= MOST_WEIGHT_BYTES
    )


def _retraced(node: Node, value: Any) -> dict[Node, Any] | None:
    """The examples of the node and its views if it had that layout, or None if it cannot have."""
    examples = {node: value}
    for user in node.users:
        if not is_alias(user):
            if user.target not in _TAKE_SLICES and (verdict_on(user).refusal or is_update(user)):
                return None
            continue
        if user.target is aten.as_strided.default or not callable(user.target):
            return None
        args, kwargs = map_arg(
            (user.args, user.kwargs), lambda x: value if x is node else example(x)
        )
        try:
            found = _retraced(user, evaluate(node, user.target, *args, **kwargs))
        except (RuntimeError, ValueError):  # The strides allow no such view.
            return None
        if found is None:
            return None
        examples |= found
    return examples


def _moved_before(place: Node, node: Node) -> Node:
    """A parameter's casts and transposes need nothing that comes later."""
    for each in sorted(reachable([node], lambda x: x.all_input_nodes)):
        if each > place:
            place.prepend(each)
    return node


def _join(siblings: list[Node]) -> None:
    first, results = siblings[0], list(map(example, siblings))
    widths = [x.shape[1] for x in results]
    slices = evaluate(first, lambda: torch.cat(results, 1).split(widths, 1))
    examples = list(map(_retraced, siblings, slices))
    if None in examples:
        return
    *biases, _, weights = zip(*(x.args for x in siblings), strict=True)
    columns: list[Any] = [_moved_before(first, x) for x in weights]
    # A copy in the order that the weights have in memory transposes nothing.
    if Layout.of(example(columns[0])).strides[0] == 1:
        columns = [insert(first, aten.t.default, x) for x in columns]
        weight = insert(first, aten.t.default, insert(first, aten.cat.default, columns))
    else:
        weight = insert(first, aten.cat.default, columns, 1)
    bias = [insert(first, aten.cat.default, [_moved_before(first, x) for x in y]) for y in biases]
    assert callable(first.target)
    whole = insert(first, first.target, *bias, first.args[-2], weight)
    for i, (node, found) in enumerate(zip(siblings, examples, strict=True)):
        part = insert(node, aten.slice.Tensor, whole, 1, sum(widths[:i]), sum(widths[: i + 1]))
        for view, value in (found or {}).items():
            view.meta["val"] = value
        replace(node, part)


def join_sibling_products(graph: Graph) -> None:
    if has_streams(graph):
        return
    small = list(filter(_is_small_product, graph.nodes))
    for siblings in grouped(small, lambda x: (x.target, x.args[-2])):
        if 2 <= len(siblings) <= MOST_SIBLINGS:
            _join(siblings)
