"""Gradients in wick's operators, where PyTorch's decomposition is missing or loses a NaN.

A NaN in a gradient is how a scaler knows to skip a step. Each is computed as eager's kernel does.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import pw_cast_for_opmath

from .nodes import aten

_MEAN = 1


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


def _logit(gradient: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    least, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    return torch.where((x < least) | (x > 1 - least), outside, gradient / (x * (1 - x)))


def _shrink(gradient: Tensor, x: Tensor, limit: Any) -> Tensor:
    return torch.where(x.abs() <= limit, 0.0, gradient)


GRADIENTS: dict[Any, Callable[..., Any]] = {
    aten.smooth_l1_loss_backward.default: pw_cast_for_opmath(_smooth_l1),
    aten.soft_margin_loss_backward.default: pw_cast_for_opmath(_soft_margin),
    aten.logit_backward.default: pw_cast_for_opmath(_logit),
    aten.hardshrink_backward.default: _shrink,
    aten.softshrink_backward.default: _shrink,
}
