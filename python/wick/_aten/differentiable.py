"""The decompositions as wick.fuse takes them, which differentiates their pieces.

The back end takes operators apart after PyTorch has differentiated them. A few of its pieces would
have another gradient than the whole, or a slower one, so those operators are written again here.
So are the commonest of those whose pieces in PyTorch import sympy, which can take seconds.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .calls import aten
from .decompositions import pieces_of_operators


def _safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """A row that is all hidden never reaches the softmax, whose gradient there would be NaN."""
    is_hidden = (x == -math.inf).all(dim, keepdim=True)
    return x.masked_fill(is_hidden, 0).softmax(dim, dtype).masked_fill(is_hidden, 0)


def _addr(x: Tensor, *vectors: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a `beta` of 0, `x` is not read, but it still has a gradient of zeros."""
    result = pieces_of_operators()[aten.addr.default](x, *vectors, beta=beta, alpha=alpha)
    return result if beta != 0 else result.where(torch.ones_like(x, dtype=torch.bool), x)


def _roll(x: Tensor, shifts: list[Any], dims: Any = ()) -> Tensor:
    """Two slices change places. The gradient of PyTorch's gather would be a scatter."""
    if x.numel() == 0:
        return x.clone()
    if not dims:
        return _roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.size(dim)
        cut = -shift % size
        x = torch.cat([x.narrow(dim, cut, size - cut), x.narrow(dim, 0, cut)], dim)
    return x


def _triangle(is_cut_off: Callable[..., Tensor], x: Tensor, diagonal: Any = 0) -> Tensor:
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape[-2:])
    return x.masked_fill(is_cut_off(columns - rows.unsqueeze(-1), diagonal), 0)


def _group_norm(x: Tensor, weight: Any, bias: Any, *options: Any) -> tuple[Tensor, ...]:
    batch, channels, pixels, groups, eps = options
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    grouped = wide.reshape(batch, groups, channels // groups, pixels)
    variance, mean = torch.var_mean(grouped, [2, 3], correction=0, keepdim=True)
    scale = torch.rsqrt(variance + eps)
    y = ((grouped - mean) * scale).reshape(x.shape)
    by_channel = channels, *[1] * (x.ndim - 2)
    if weight is not None:
        y = y * weight.reshape(by_channel)
    if bias is not None:
        y = y + bias.reshape(by_channel)
    return y.to(x.dtype), *(each.reshape(batch, groups).to(x.dtype) for each in (mean, scale))


@functools.cache
def differentiable_pieces() -> dict[Any, Callable[..., Any]]:
    return pieces_of_operators() | {
        aten._safe_softmax.default: _safe_softmax,
        aten.addr.default: _addr,
        aten.roll.default: _roll,
        aten.tril.default: functools.partial(_triangle, torch.gt),
        aten.triu.default: functools.partial(_triangle, torch.lt),
        aten.native_group_norm.default: _group_norm,
    }
