"""Gives each scaled_dot_product_attention the arguments that reach the fastest kernel.

A model that is being traced cannot look at its mask, so it makes one even where it would need none,
and then copies its grouped keys and values out for each head. PyTorch picks a kernel while
AOTAutograd traces, so this pass runs before that, on Dynamo's graph.
"""

from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn.attention import SDPBackend
from torch.nn.functional import scaled_dot_product_attention

from . import layouts
from .few_queries import attend_with_few_queries, has_few_queries
from .masks import Pattern, pattern_of
from .nodes import Layout, arguments_of, aten, calls_of, dynamo_example, graphs_in, has_known_layout
from .origins import Origins
from .products import MOST_ROWS

_RESHAPES = ("reshape", "view", "flatten", "contiguous", "clone")


def _with_dense_rows(mask: Tensor) -> Tensor:
    """A GPU's fused kernels refuse a mask that is broadcast along its last axis."""
    for axis in range(mask.ndim - 2):
        if statically_known_true(mask.stride(axis) == 0):
            mask = mask.narrow(axis, 0, 1)
    return mask.contiguous()


def _takes_groups(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> bool:
    """If no fused kernel did, PyTorch would store every score."""
    if query.device.type != "cuda":
        return query.device.type == "cpu"
    flags = options["attn_mask"], options["dropout_p"], options["is_causal"], True
    parameters = cuda.SDPAParams(query, key, value, *flags)
    order = torch._C._get_sdp_priority_order()
    tests = {
        SDPBackend.FLASH_ATTENTION.value: cuda.can_use_flash_attention,
        SDPBackend.CUDNN_ATTENTION.value: cuda.can_use_cudnn_attention,
    }
    before_math = order[: order.index(SDPBackend.MATH.value)]
    return any(tests[x](parameters) for x in before_math if x in tests)


def _attend_in_aten(
    operands: list[Tensor], groups: list[Tensor], dtype: torch.dtype, options: dict[str, Any]
) -> Tensor:
    mask = options["attn_mask"]
    is_broadcast = mask is not None and mask.ndim and statically_known_true(mask.stride(-1) == 0)
    if is_broadcast and layouts.has_tensor_cores(mask.device):
        options["attn_mask"] = _with_dense_rows(mask)
    if groups:
        query, key, value = (x.to(dtype) for x in (operands[0], *groups))  # As autocast would.
        if _takes_groups(query, key, value, options):
            operands, options["enable_gqa"] = [query, key, value], True
    query, key, value = operands
    return scaled_dot_product_attention(query, key, value, **options)


def _attend(
    operands: list[Tensor],
    groups: list[Tensor],
    dtype: torch.dtype,
    order: list[int],
    takes_gradient: bool,
    **options: Any,
) -> Tensor:
    """`groups` are the keys and values before they were repeated, if they were.

    The next three describe the result that the rest of the graph was traced with. Only Dynamo knows
    the last, since a branch or a loop's body is traced again with no gradients.
    """
    query, (key, value) = operands[0], groups or operands[1:]
    if not takes_gradient and has_few_queries(query, key, value, dtype, options):
        result = attend_with_few_queries(query, key, value, dtype, options)
    else:
        result = _attend_in_aten(operands, groups, dtype, options)
    if not order or Layout.of(result).is_dense_in(order):
        return result
    return result.permute(order).contiguous().permute([order.index(x) for x in range(len(order))])


def _is_call(node: Any, *names: str) -> bool:
    if not isinstance(node, Node) or not node.args:
        return False
    if node.op == "call_method":
        return node.target in names
    return any(node.target is getattr(torch, name, None) for name in names)


def _has_shape(node: Any, *shape: Any) -> bool:
    found = dynamo_example(node).shape
    return len(found) == len(shape) and statically_known_true(sym_eq(tuple(found), shape))


def _only_moves(original: Tensor, made: Tensor, takes_gradient: bool) -> bool:
    """A view may also change the dtype, and a step under no_grad stops the gradient."""
    is_cut_off = takes_gradient and original.requires_grad and made.grad_fn is None
    return made.dtype == original.dtype and not is_cut_off


def _unrepeated(node: Node, origins: Origins, takes_gradient: bool) -> Node | None:
    """What was repeated along the heads to make it: with 4 axes, or 5 of which the third is 1."""
    batch, heads, length, width = dynamo_example(node).shape
    steps: list[Any] = [node]
    while _is_call(steps[-1], *_RESHAPES) and not origins.writers_of(steps[-1]):
        steps.append(steps[-1].args[0])
    source = steps[-1]
    if not _is_call(source, "expand", "repeat_interleave"):
        return None
    small = source.args[0]
    if origins.writers_of(source) or origins.writers_of(small) or dynamo_example(small).ndim < 4:
        return None
    if not all(
        _only_moves(dynamo_example(small), dynamo_example(x), takes_gradient) for x in steps
    ):
        return None
    count = dynamo_example(small).shape[1]
    if _is_call(source, "expand"):
        is_repeat = _has_shape(small, batch, count, 1, length, width) and _has_shape(
            source, batch, count, heads // count, length, width
        )
    else:
        repeats = source.args[1] if source.args[1:] else source.kwargs.get("repeats")
        is_repeat = (
            isinstance(repeats, int)
            and _has_shape(small, batch, count, length, width)
            and _has_shape(source, batch, heads, length, width)
        )
    return small if is_repeat else None


def _groups(node: Node, operands: list[Node], origins: Origins) -> list[Node]:
    examples = list(map(dynamo_example, operands))
    if not all(x.ndim == 4 and has_known_layout(x) and Layout.of(x).length for x in examples):
        return []
    takes_gradient = dynamo_example(node).requires_grad
    found = [y for x in operands[1:] if (y := _unrepeated(x, origins, takes_gradient))]
    if len(found) < 2:
        return []
    counts = [x.shape[1] for x in (*examples, *map(dynamo_example, found))]
    if not statically_known_true(sym_eq(counts, [counts[0]] * 3 + [counts[3]] * 2)):
        return []
    with node.graph.inserting_before(node):
        return [
            x if dynamo_example(x).ndim == 4 else node.graph.call_method("squeeze", (x, 2))
            for x in found
        ]


def _pattern(node: Node, key: Node, mask: Node, origins: Origins) -> Pattern:
    result, sizes = dynamo_example(node), dynamo_example(mask).shape
    scores = (*result.shape[:-1], dynamo_example(key).shape[-2])
    pairs = zip(reversed(sizes), reversed(scores), strict=False)
    fits = all(statically_known_true(x == 1) or statically_known_true(x == y) for x, y in pairs)
    if (
        not fits
        or not 2 <= len(sizes) <= len(scores)
        or dynamo_example(mask).device != result.device
    ):
        return Pattern.OTHER
    recipe = origins.recipe(mask, node)
    return pattern_of(*recipe, result.fake_mode) if recipe else Pattern.OTHER


def simplify_attention(module: GraphModule) -> None:
    graphs = graphs_in(module)
    target = torch._C._nn.scaled_dot_product_attention
    calls = [x for each in graphs for x in calls_of(each.graph, target)]
    if not calls:
        return
    origins = Origins(module)
    patterns: dict[Any, Pattern] = {}  # A model's layers share their mask.
    changes = []
    for node in calls:
        result = dynamo_example(node)
        if type(result) is not torch._subclasses.FakeTensor or not has_known_layout(result):
            continue
        if any(map(origins.is_reshaped, (node, *node.all_input_nodes))):
            continue
        options = arguments_of(aten.scaled_dot_product_attention.default, node.args, node.kwargs)
        operands = [options.pop(name) for name in ("query", "key", "value")]
        mask = options["attn_mask"]
        if mask is not None and options["is_causal"] is False:
            shapes = result.shape, dynamo_example(operands[1]).shape
            key = mask, repr(shapes), node if origins.writers_of(mask) else None
            if key not in patterns:
                patterns[key] = _pattern(node, operands[1], mask, origins)
            if patterns[key] is not Pattern.OTHER:
                options |= {"attn_mask": None, "is_causal": patterns[key] is Pattern.CAUSAL}
        groups = _groups(node, operands, origins)
        is_short = statically_known_true(result.shape[-2] <= MOST_ROWS)
        if mask is not None or groups or is_short:
            order = Layout.of(result).order if Layout.of(result).is_dense else []
            changes.append(
                (node, (operands, groups, result.dtype, order, result.requires_grad), options)
            )
    for node, args, options in changes:
        node.target, node.args, node.kwargs = _attend, args, options
    for each in graphs if changes else ():
        each.recompile()
