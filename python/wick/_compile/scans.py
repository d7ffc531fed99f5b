"""The gradient of a cumulative product, as scans.

ATen's own asks whether any factor is 0. While it is traced it cannot ask, and writes out a loop
whose work is the square of the axis's length.
"""

import torch
from torch import Tensor

from .nodes import aten


def cumprod_gradient(gradient: Tensor, x: Tensor, dim: int, products: Tensor) -> Tensor:
    # The derivative of what follows is not the second derivative where a factor is 0.
    if torch.is_grad_enabled() or x.is_complex() or x.ndim == 0:
        key = torch._C.DispatchKey.CompositeImplicitAutograd
        whole: Tensor = aten.cumprod_backward.default._op_dk(key, gradient, x, dim, products)
        return whole
    is_zero = x == 0
    zeros_so_far = is_zero.cumsum(dim)
    is_before, is_first = zeros_so_far == 0, is_zero & (zeros_so_far == 1)
    # Before a line's first 0, a factor can be divided out of the products that have it.
    terms = torch.where(is_before, gradient * products, 0)
    before = terms.flip(dim).cumsum(dim).flip(dim) / x
    # That 0 itself has the products without it, as far as the next. Later factors change nothing.
    without_first = torch.where(is_first, 1, x).cumprod(dim)
    at_first = torch.where(zeros_so_far == 1, gradient * without_first, 0).sum(dim, keepdim=True)
    return torch.where(is_before, before, torch.where(is_first, at_first, 0))
