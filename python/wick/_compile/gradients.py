"""Gradients in wick's operators, where PyTorch's decomposition is missing or loses a NaN.

A NaN in a gradient is how a scaler knows to skip a step. Each is computed as eager's kernel does.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import pw_cast_for_opmath
from torch._ops import OpOverload

from .._aten.miniatures import without_modes
from .nodes import Layout, aten, has_hints

_MEAN = 1
_LONG = 32  # Enough elements for a CPU's loop of vectors.


def _weighted(gradient: Tensor, x: Tensor, reduction: int) -> Tensor:
    return gradient / x.numel() if reduction == _MEAN else gradient


def _smooth_l1(gradient: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Any:
    if beta == 0:  # The devices differ.
        return NotImplemented
    return ((x - target) / beta).clamp(-1, 1) * _weighted(gradient, x, reduction)


def _soft_margin(gradient: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    error = -x * target
    slope = torch.where(error == math.inf, math.nan, error.sigmoid())
    return -target * slope * _weighted(gradient, x, reduction)


@functools.cache
def _drops_nan(op: OpOverload, device: torch.device, length: int) -> bool:
    nans = torch.full([length], math.nan, device=device)
    return bool(op(torch.ones_like(nans), nans, 0.25)[0] == 0)


def _without_gradient(op: OpOverload, x: Tensor, where: Tensor) -> Tensor:
    """`where`, and x's NaNs if eager gives them 0 too. That varies by version, device and size."""
    if x.device.type not in ("cpu", "cuda") or not has_hints(x):
        return where
    length = _LONG if Layout.of(x).length >= _LONG else 1
    return where | x.isnan() if without_modes(_drops_nan, op, x.device, length) else where


def _logit(gradient: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    inside = gradient / (x * (1 - x))
    if eps is None or eps < 0:
        return torch.where((x < 0) | (x > 1), math.nan, inside)
    is_clamped = _without_gradient(aten.logit_backward.default, x, (x < eps) | (x > 1 - eps))
    return torch.where(is_clamped, 0.0, inside)


def _shrink(op: OpOverload, gradient: Tensor, x: Tensor, limit: Any) -> Tensor:
    return torch.where(_without_gradient(op, x, x.abs() <= limit), 0.0, gradient)


_SHRINKS = (aten.hardshrink_backward.default, aten.softshrink_backward.default)
GRADIENTS: dict[Any, Callable[..., Any]] = {
    aten.smooth_l1_loss_backward.default: pw_cast_for_opmath(_smooth_l1),
    aten.soft_margin_loss_backward.default: pw_cast_for_opmath(_soft_margin),
    aten.logit_backward.default: pw_cast_for_opmath(_logit),
    **{op: functools.partial(_shrink, op) for op in _SHRINKS},
}
