"""Attention of a few queries, as two products that the engine fuses with their neighbours.

PyTorch's kernels give a block to each head, and tiles of 64 queries or more to each block. In
decoding, that leaves most of a GPU idle while the cache is read.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from . import products
from .nodes import HALVES, Layout, has_known_layout

# Of the first product. Past these, the arithmetic outweighs the launches. cuDNN's kernel, which
# takes only halves, shares a long cache out among blocks too, and on an H200 then draws level.
MOST_TERMS_OF_HALVES = 1 << 22
MOST_TERMS = 1 << 25


def has_few_queries(
    query: Tensor, key: Tensor, value: Tensor, dtype: torch.dtype, options: dict[str, Any]
) -> bool:
    """`dtype` is the result's, which autocast may have chosen. It must take no gradient."""
    mask = options["attn_mask"]
    tensors = [x for x in (query, key, value, mask) if x is not None]
    if not products.fuses_products(query.device) or dtype not in products.DTYPES:
        return False
    if not all(has_known_layout(x) and x.device == query.device for x in tensors):
        return False
    is_plain = options["is_causal"] is False and statically_known_true(options["dropout_p"] == 0)
    if not is_plain or {query.ndim, key.ndim, value.ndim} != {4}:
        return False
    batch, heads, count, width = query.shape
    groups, length = key.shape[1:3]
    wanted = (batch, groups, length, width, batch, groups, length)
    if not statically_known_true(sym_eq((*key.shape, *value.shape[:3]), wanted)):
        return False
    if mask is not None and not _broadcasts(mask, (batch, heads, count, length)):
        return False
    terms = Layout.of(query).length * Layout.of(key).sizes[2]
    return (
        0 < terms <= (MOST_TERMS_OF_HALVES if dtype in HALVES else MOST_TERMS)
        and statically_known_true(count <= products.MOST_ROWS)
        and statically_known_true(heads % groups == 0)
    )


def _broadcasts(mask: Tensor, shape: tuple[Any, ...]) -> bool:
    pairs = zip(reversed(mask.shape), reversed(shape), strict=False)
    fits = all(statically_known_true(x == 1) or statically_known_true(x == y) for x, y in pairs)
    return fits and 2 <= mask.ndim <= len(shape)


def _product(rows: Tensor, columns: Tensor) -> Tensor:
    """The heads of a group are more rows of one product, so their cache is read once."""
    batch, heads, count, width = rows.shape
    groups = columns.shape[1]
    rows = rows.reshape(batch, groups, heads // groups * count, 1, width)
    sums: Tensor = products.traced_dot_products(rows.float(), columns.unsqueeze(2).float())
    return sums.view(batch, heads, count, columns.shape[2])


def attend_with_few_queries(
    query: Tensor, key: Tensor, value: Tensor, dtype: torch.dtype, options: dict[str, Any]
) -> Tensor:
    """A query whose keys are all hidden gives zeros, as in eager."""
    query, key, value = (x.to(dtype) for x in (query, key, value))  # As autocast would.
    mask, scale = options["attn_mask"], options["scale"]
    scores = _product(query, key) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None and mask.dtype == torch.bool:
        scores = torch.where(mask, scores, scores - math.inf)
    elif mask is not None:
        scores = scores + (mask.to(dtype) if torch.is_autocast_enabled(mask.device.type) else mask)
    largest = scores.amax(-1, keepdim=True)
    weights = (scores - largest.masked_fill(largest == -math.inf, 0)).exp()
    total = weights.sum(-1, keepdim=True)
    result: Tensor = _product(weights, value.mT) / total.masked_fill(total == 0, 1)
    return result.to(dtype)
