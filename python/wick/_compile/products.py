"""Makes each matrix product of a few rows a reduction, which the engine fuses with its neighbours.

Such a product reads its matrix once and does little else, so tensor cores gain it nothing. What
counts is the launches between one matrix and the next.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .nodes import (
    HALVES,
    Layout,
    add_call,
    arguments_of,
    aten,
    calls_of,
    evaluate,
    example,
    has_known_layouts,
    has_streams,
    insert,
    is_getitem,
    length_of,
    replace,
)

MOST_ROWS = 4
DTYPES = (*HALVES, torch.float32)
# Shorter sums, and a batch of narrower matrices, would leave most of a block's threads idle.
SHORTEST_SUM = 32
NARROWEST_BATCHED = 64
SHORTEST_VECTOR = 4  # Of elements, along the matrix's contiguous axis.
MOST_PIECES = 4

_PLAIN = (aten.mm.default, aten.bmm.default, aten.mv.default)
_BIASED = (aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)


def dot_products(x: Tensor, y: Tensor) -> Tensor:
    """Along the last axis. Unlike `torch.linalg.vecdot`, it does not store the terms."""
    return torch.einsum("...k,...k->...", x, y).contiguous()


dot_products.aten_name = "aten::linalg_vecdot"  # type: ignore[attr-defined]


def _blank_sums(x: Tensor, y: Tensor) -> Tensor:
    sizes = zip(x.shape[:-1], y.shape[:-1], strict=True)
    return x.new_empty([b if statically_known_true(a == 1) else a for a, b in sizes])


_library: Any = torch.library.Library("wick", "FRAGMENT")
_library.define("dot_products(Tensor x, Tensor y) -> Tensor")
_library.impl("dot_products", dot_products, "CompositeExplicitAutograd")
torch.library.register_fake("wick::dot_products", _blank_sums, lib=_library)
# The same as an operator, for code that has yet to be traced.
traced_dot_products = torch.ops.wick.dot_products.default


def fuses_products(device: torch.device) -> bool:
    return device.type == "cuda"


def is_matrix_of(node: Node, operand: Node) -> bool:
    """Whether the node is a product of few rows, and that is the larger of its operands."""
    if node.target is not dot_products:
        return False
    return all(length_of(x) < length_of(operand) for x in node.all_input_nodes if x is not operand)


class _Product(NamedTuple):
    """Memory order aside, `rows` is [..., m, k] and `columns` is [..., n, k]."""

    rows: Node
    columns: Node
    bias: Node | None


class _Piece(NamedTuple):
    """A slice of a product's last axis."""

    node: Node
    places: range


def _suits_vectors(matrix: Tensor) -> bool:
    """Whether whole vectors can be loaded from it. Otherwise cuBLAS is no slower."""
    axes = [x for x in zip(*Layout.of(matrix), strict=True) if x[0] > 1]
    runs = [size for size, stride in axes if stride == 1]
    steps = [stride for _, stride in axes if stride != 1]
    return len(runs) == 1 and all(x % SHORTEST_VECTOR == 0 for x in (*runs, *steps))


def _pays(node: Node) -> bool:
    operands = node.all_input_nodes
    result = example(node)
    if not all(isinstance(example(x), Tensor) and has_known_layouts(x) for x in (node, *operands)):
        return False
    # ATen raises for any other operands.
    if any((x.dtype, x.device) != (result.dtype, result.device) for x in map(example, operands)):
        return False
    if result.dtype not in DTYPES or not fuses_products(result.device):
        return False
    if any(x != 1 for x in node.kwargs.values()) or not Layout.of(result).length:
        return False
    left, right = map(example, node.args[-2:])
    if right.ndim == 1 or statically_known_true(right.shape[-1] <= MOST_ROWS):
        choices = [Layout.of(left).sizes[-2:]] if _suits_vectors(left) else []
    else:
        choices = []
    if right.ndim > 1 and statically_known_true(left.shape[-2] <= MOST_ROWS):
        choices += [Layout.of(right).sizes[:-3:-1]] if _suits_vectors(right) else []
    narrowest = NARROWEST_BATCHED if left.ndim == 3 else 1
    return any(width >= narrowest and length >= SHORTEST_SUM for width, length in choices)


def _pieces_made_by(user: Node, width: int) -> list[_Piece]:
    if user.target not in (aten.slice.Tensor, *_SPLITS):
        return []
    given = arguments_of(user.target, user.args, user.kwargs)
    rank = example(user.args[0]).ndim
    if given["dim"] % rank != rank - 1 or len(user.all_input_nodes) > 1:
        return []
    if user.target is aten.slice.Tensor:
        return [_Piece(user, range(width)[given["start"] : given["end"] : given["step"]])]
    sizes = [x.shape[-1] for x in example(user)]
    starts = [sum(sizes[:i]) for i in range(len(sizes) + 1)]
    items: list[Any] = [(x, x.args[1]) for x in user.users if is_getitem(x)]
    return [_Piece(x, range(starts[i], starts[i + 1])) for x, i in items]


def _is_pointwise(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    return torch.Tag.pointwise in tags or node.target is aten._to_copy.default


def _gated_pieces(node: Node) -> list[_Piece]:
    """Equal slices that only pointwise work reads, such as a gate and what it scales.

    As products of their own, they have their results in the same thread, which can do that work.
    """
    whole, shape = node, example(node).shape
    while len(whole.users) == 1 and (user := next(iter(whole.users))).target in _RESHAPES:
        whole = user
    sizes = (*shape, *example(whole).shape)
    if len(shape) != 2 or not all(isinstance(x, int) for x in sizes):
        return []
    if example(whole).shape[-1:] != shape[-1:] or shape[0] > MOST_ROWS:
        return []
    by_user = [_pieces_made_by(x, shape[1]) for x in whole.users]
    pieces = [x for found in by_user for x in found]
    lengths = {len(x.places) for x in pieces}
    if not all(by_user) or not 2 <= len(pieces) <= MOST_PIECES or len(lengths) > 1:
        return []
    is_read_once = 0 < len(pieces) * min(lengths) <= shape[1]
    is_gated = all(_is_pointwise(x) for piece in pieces for x in piece.node.users)
    return pieces if is_read_once and is_gated else []


def _in_float32(before: Node, value: Node) -> Node:
    if example(value).dtype == torch.float32:
        return value
    return insert(before, aten._to_copy.default, value, dtype=torch.float32)


def _add_product(node: Node, product: _Product) -> Node:
    """The bias is added before the sum is rounded, as cuBLAS does it."""
    rows, columns = product.rows, product.columns
    if example(columns).ndim > 1:
        rows = insert(node, aten.unsqueeze.default, rows, -2)
    columns = insert(node, aten.unsqueeze.default, columns, max(example(columns).ndim - 2, 0))
    operands = _in_float32(node, rows), _in_float32(node, columns)
    blank = evaluate(node, _blank_sums, *map(example, operands))
    result = add_call(node, dot_products, operands, blank)
    if product.bias:
        result = insert(node, aten.add.Tensor, result, product.bias)
    if example(node).dtype != torch.float32:
        result = insert(node, aten._to_copy.default, result, dtype=example(node).dtype)
    return result


def _part_of(node: Node, product: _Product, places: range) -> _Product:
    bounds = places.start, places.stop, places.step
    bias = product.bias
    if bias and example(bias).ndim and Layout.of(example(bias)).sizes[-1] > 1:
        bias = insert(node, aten.slice.Tensor, bias, -1, *bounds)
    columns = insert(node, aten.slice.Tensor, product.columns, 0, *bounds)
    return _Product(product.rows, columns, bias)


def _erase_with_readers(node: Node) -> None:
    for user in list(node.users):
        _erase_with_readers(user)
    node.graph.erase_node(node)


def _rewrite(node: Node) -> None:
    operands: Any = node.args
    rows, columns = operands[-2:]
    if example(columns).ndim > 1:
        columns = insert(node, aten.transpose.int, columns, -1, -2)
    product = _Product(rows, columns, operands[0] if node.target in _BIASED else None)
    pieces = _gated_pieces(node)
    for piece in pieces:
        part = _add_product(node, _part_of(node, product, piece.places))
        replace(piece.node, insert(node, aten.view.default, part, [*example(piece.node).shape]))
    if pieces:
        _erase_with_readers(node)
    else:
        result = _add_product(node, product)
        result.meta["val"] = example(node)
        replace(node, result)


def fuse_small_products(graph: Graph) -> None:
    for node in calls_of(graph, traced_dot_products):
        node.target = dot_products
    if has_streams(graph):  # A matrix's cast could not then be inlined, and might be stored.
        return
    for node in [x for x in graph.nodes if x.target in (*_PLAIN, *_BIASED)]:
        if _pays(node):
            _rewrite(node)
