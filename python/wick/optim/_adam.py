"""Adam and its kin."""

import math
from typing import Any, ClassVar

import torch

from .._optimizer_ops import rough_reciprocal, rough_sqrt
from ._buffers import Initial
from ._drop_in import DropIn, init_like
from ._formula import State, with_decay
from ._optimizer import Optimizer
from ._options import BETAS, NOT_NEGATIVE, Group, Params, Range, Rate

Betas = tuple[Rate, Rate]


def _decayed(p: Any, g: Any, group: Group) -> Any:
    """Applies weight decay to the parameter or to the gradient, and gives the gradient."""
    if group["decoupled_weight_decay"]:
        p *= 1 - group["lr"] * group["weight_decay"]
        return g
    return with_decay(g, p, group)


def _moments(g: Any, state: State, group: Group) -> tuple[Any, Any]:
    beta1, beta2 = group["betas"]
    return (
        state["exp_avg"].lerp_(g, 1 - beta1),
        state["exp_avg_sq"].mul_(beta2).addcmul_(g, g, value=1 - beta2),
    )


def _bias_corrections(state: State, group: Group) -> tuple[Any, Any]:
    beta1, beta2 = group["betas"]
    return 1 - beta1 ** state["step"], 1 - beta2 ** state["step"]


def _add_quotient_(p: Any, m: Any, v: Any, correction: Any, rate: Any, group: Group) -> None:
    """Adds `rate * m / (sqrt(v / correction) + eps)`."""
    root = math.sqrt(correction)
    if group["state_dtype"] is not torch.int8:
        p.addcdiv_(m, v.sqrt() * (1 / root) + group["eps"], value=rate)
        return
    # The moments have some five bits, and exact roots and quotients would limit a GPU's speed.
    eps = group["eps"] * root + (group["eps"] > 0) * 2.0**-126  # It must not be a denormal.
    p.addcmul_(m, rough_reciprocal(rough_sqrt(v) + eps), value=rate * root)


class _WithMoments(Optimizer):
    def buffers(self, group: Group) -> Initial:
        return {"exp_avg": 0.0, "exp_avg_sq": 0.0}


class Adam(_WithMoments, DropIn, torch.optim.Adam):
    __init__ = init_like(torch.optim.Adam)

    def buffers(self, group: Group) -> Initial:
        return super().buffers(group) | ({"max_exp_avg_sq": 0.0} if group["amsgrad"] else {})

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        m, v = _moments(_decayed(p, g, group), state, group)
        if group["amsgrad"]:
            v = state["max_exp_avg_sq"] = torch.maximum(state["max_exp_avg_sq"], v)
        correction1, correction2 = _bias_corrections(state, group)
        _add_quotient_(p, m, v, correction2, -group["lr"] / correction1, group)


class AdamW(Adam, torch.optim.AdamW):
    __init__ = init_like(torch.optim.AdamW)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class NAdam(_WithMoments, DropIn, torch.optim.NAdam):
    __init__ = init_like(torch.optim.NAdam)

    def scalars(self, group: Group) -> Initial:
        return {"step": 0.0, "mu_product": 1.0}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g = _decayed(p, g, group)
        m, v = _moments(g, state, group)
        mu, mu_next = (
            group["betas"][0] * (1 - 0.5 * 0.96 ** (step * group["momentum_decay"]))
            for step in (state["step"], state["step"] + 1)
        )
        product = state["mu_product"] = state["mu_product"] * mu
        ahead = g * ((1 - mu) / (1 - product)) + m * (mu_next / (1 - product * mu_next))
        _add_quotient_(p, ahead, v, _bias_corrections(state, group)[1], -group["lr"], group)


class RAdam(_WithMoments, DropIn, torch.optim.RAdam):
    __init__ = init_like(torch.optim.RAdam)

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        m, v = _moments(_decayed(p, g, group), state, group)
        correction1, correction2 = _bias_corrections(state, group)
        limit = 2 / (1 - group["betas"][1]) - 1
        rho = limit - 2 * state["step"] * (1 - correction2) / correction2
        ratio = (rho - 4) * (rho - 2) * limit / max((limit - 4) * (limit - 2) * rho, 1e-30)
        adaptive = math.sqrt(max(ratio, 0.0) * correction2) / (v.sqrt() + group["eps"])
        # The variance is trusted only after a few steps. Choosing here keeps that to one kernel.
        scale = torch.where(torch.as_tensor(rho > 5), adaptive, 1.0)
        p.addcmul_(m, scale, value=-group["lr"] / correction1)


class Adamax(DropIn, torch.optim.Adamax):
    __init__ = init_like(torch.optim.Adamax)

    def buffers(self, group: Group) -> Initial:
        return {"exp_avg": 0.0, "exp_inf": 0.0}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        g = with_decay(g, p, group)
        m = state["exp_avg"].lerp_(g, 1 - beta1)
        peak = state["exp_inf"] = torch.maximum(state["exp_inf"] * beta2, g.abs() + group["eps"])
        p.addcdiv_(m, peak, value=-group["lr"] / (1 - beta1 ** state["step"]))


class Lamb(_WithMoments):
    """Algorithm 2 of You et al., "Large Batch Optimization for Deep Learning" (2020).

    Its scaling function is the identity. Where either norm is 0, the trust ratio is 1.
    """

    ranges: ClassVar[dict[str, Range]] = {"betas": BETAS, "eps": NOT_NEGATIVE}

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        **options: Any,
    ) -> None:
        super().__init__(
            params, dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay), **options
        )

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        m, v = _moments(g, state, group)
        correction1, correction2 = _bias_corrections(state, group)
        denominator = v.sqrt() * (1 / math.sqrt(correction2)) + group["eps"]
        change = m * (1 / correction1) / denominator + group["weight_decay"] * p
        size, change_size = p.norm(), change.norm()
        trust = torch.where((size > 0) & (change_size > 0), size / change_size, 1.0)
        p -= change * (group["lr"] * trust)
