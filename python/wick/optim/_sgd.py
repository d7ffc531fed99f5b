"""The optimizers with one rate for all elements."""

from typing import Any, ClassVar

import torch

from ._optimizer import Initial, Optimizer, State, with_decay
from ._options import BETAS, NOT_NEGATIVE, Group, Params, Range, Rate


class SGD(Optimizer):
    ranges: ClassVar[dict[str, Range]] = {"momentum": NOT_NEGATIVE}

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Rate = 0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum needs a momentum above 0, and no dampening")
        defaults = dict(
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )
        super().__init__(params, defaults, **options)

    def buffers(self, group: Group) -> Initial:
        return {"momentum_buffer": 0.0} if group["momentum"] != 0 else {}

    def scalars(self, group: Group) -> Initial:
        # The first gradient is not dampened. Only a count can tell it, if steps may be skipped.
        return {"step": 0.0} if group["momentum"] != 0 and group["dampening"] != 0 else {}

    def _fill_state(
        self, p: torch.Tensor, group: Group, scalars: Initial, buffers: Initial
    ) -> None:
        has_begun = self.state[p].get("momentum_buffer") is not None
        if buffers and not has_begun:
            self.state[p].pop("step", None)
        super()._fill_state(p, group, dict.fromkeys(scalars, float(has_begun)), buffers)

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g, momentum = with_decay(g, p, group), group["momentum"]
        if "momentum_buffer" in state:
            share = 1 - group["dampening"] * min(state["step"] - 1, 1.0) if "step" in state else 1
            velocity = state["momentum_buffer"].mul_(momentum).add_(g, alpha=share)
            g = g.add(velocity, alpha=momentum) if group["nesterov"] else velocity
        p.add_(g, alpha=-group["lr"])


class ASGD(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        **options: Any,
    ) -> None:
        defaults = dict(lr=lr, lambd=lambd, alpha=alpha, t0=t0, weight_decay=weight_decay)
        super().__init__(
            params,
            defaults,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
            **options,
        )

    def buffers(self, group: Group) -> Initial:
        return {"ax": 0.0}

    def scalars(self, group: Group) -> Initial:
        return {"step": 0.0, "eta": group["lr"], "mu": 1.0}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g, lr, step = with_decay(g, p, group), group["lr"], state["step"]
        p.mul_(1 - group["lambd"] * state["eta"]).add_(g, alpha=-state["eta"])
        state["ax"].lerp_(p, state["mu"])
        state["eta"] = lr / (1 + group["lambd"] * lr * step) ** group["alpha"]
        state["mu"] = 1 / max(step - group["t0"], 1.0)


class Lion(Optimizer):
    """Algorithm 2 of Chen et al., "Symbolic Discovery of Optimization Algorithms" (2023)."""

    ranges: ClassVar[dict[str, Range]] = {"betas": BETAS}

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-4,
        betas: tuple[Rate, Rate] = (0.9, 0.99),
        weight_decay: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(params, dict(lr=lr, betas=betas, weight_decay=weight_decay), **options)

    def buffers(self, group: Group) -> Initial:
        return {"exp_avg": 0.0}

    def scalars(self, group: Group) -> Initial:
        return {}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        (beta1, beta2), m = group["betas"], state["exp_avg"]
        direction = m.lerp(g, 1 - beta1).sign()
        p.mul_(1 - group["lr"] * group["weight_decay"]).add_(direction, alpha=-group["lr"])
        m.lerp_(g, 1 - beta2)
