"""The optimizers with a rate for each element, other than Adam's kin."""

import math
from typing import Any, ClassVar

import torch

from .._primitives import widen
from ._optimizer import Initial, Optimizer, State, Subset, with_decay
from ._options import FRACTION, NOT_NEGATIVE, Group, Params, Range, Rate
from ._sharding import WHOLE, shards_of


class Adagrad(Optimizer):
    ranges: ClassVar[dict[str, Range]] = dict.fromkeys(
        ("lr_decay", "initial_accumulator_value", "eps"), NOT_NEGATIVE
    )

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        **options: Any,
    ) -> None:
        defaults = dict(
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            eps=eps,
            foreach=foreach,
            initial_accumulator_value=initial_accumulator_value,
        )
        super().__init__(params, defaults, **options)
        # Unlike the others, PyTorch's Adagrad has its state from the start.
        for group in self.param_groups:
            self._fill_states(group["params"], group, self.buffers(group))

    def share_memory(self) -> None:
        for state in self.state.values():
            state["sum"].share_memory_()

    def buffers(self, group: Group) -> Initial:
        return {"sum": group["initial_accumulator_value"]}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g = with_decay(g, p, group)
        rate = group["lr"] / (1 + (state["step"] - 1) * group["lr_decay"])
        p.addcdiv_(g, state["sum"].addcmul_(g, g).sqrt() + group["eps"], value=-rate)


class RMSprop(Optimizer):
    ranges: ClassVar[dict[str, Range]] = dict.fromkeys(("alpha", "eps", "momentum"), NOT_NEGATIVE)

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        **options: Any,
    ) -> None:
        defaults = dict(
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
        )
        super().__init__(
            params,
            defaults,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            **options,
        )

    def buffers(self, group: Group) -> Initial:
        kept = {
            "square_avg": True,
            "momentum_buffer": group["momentum"] > 0,
            "grad_avg": group["centered"],
        }
        return {name: 0.0 for name, is_kept in kept.items() if is_kept}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g, alpha = with_decay(g, p, group), group["alpha"]
        variance = state["square_avg"].mul_(alpha).addcmul_(g, g, value=1 - alpha)
        if group["centered"]:
            mean = state["grad_avg"].lerp_(g, 1 - alpha)
            variance = variance.addcmul(mean, mean, value=-1)
        change = g / (variance.sqrt() + group["eps"])
        if "momentum_buffer" in state:
            change = state["momentum_buffer"].mul_(group["momentum"]).add_(change)
        p.add_(change, alpha=-group["lr"])


class Adadelta(Optimizer):
    ranges: ClassVar[dict[str, Range]] = {"rho": FRACTION, "eps": NOT_NEGATIVE}

    def __init__(
        self,
        params: Params,
        lr: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            params,
            dict(lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, foreach=foreach),
            **options,
        )

    def buffers(self, group: Group) -> Initial:
        return {"square_avg": 0.0, "acc_delta": 0.0}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g, rho, eps = with_decay(g, p, group), group["rho"], group["eps"]
        square = state["square_avg"].mul_(rho).addcmul_(g, g, value=1 - rho)
        delta = (state["acc_delta"] + eps).sqrt() / (square + eps).sqrt() * g
        state["acc_delta"].mul_(rho).addcmul_(delta, delta, value=1 - rho)
        p.add_(delta, alpha=-group["lr"])


class Rprop(Optimizer):
    ranges: ClassVar[dict[str, Range]] = {
        "etas": ("in (0, 1), then above 1", lambda x: 0 < x[0] < 1 < x[1])
    }

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        **options: Any,
    ) -> None:
        super().__init__(params, dict(lr=lr, etas=etas, step_sizes=step_sizes), **options)

    def buffers(self, group: Group) -> Initial:
        return {"prev": 0.0, "step_size": group["lr"]}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        (shrink, grow), size = group["etas"], state["step_size"]
        agreement = g * state["prev"]
        size = torch.where(
            agreement > 0, size * grow, torch.where(agreement < 0, size * shrink, size)
        )
        size = state["step_size"] = size.clamp(*group["step_sizes"])
        g = state["prev"] = torch.where(agreement < 0, 0, g)
        p.addcmul_(g.sign(), size, value=-1)


def _root_mean_square(x: Any) -> Any:
    return widen(x).square().mean().sqrt()


class Adafactor(Optimizer):
    ranges: ClassVar[dict[str, Range]] = {
        "beta2_decay": ("at most 0", lambda x: x <= 0),
        "eps": ("two numbers of at least 0", lambda x: (x[0] is None or x[0] >= 0) and x[1] >= 0),
        "d": ("at least 1", lambda x: x >= 1),
    }

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(
            params,
            dict(lr=lr, beta2_decay=beta2_decay, eps=eps, d=d, weight_decay=weight_decay),
            **options,
        )

    def _subsets(self, group: Group) -> list[Subset]:
        return [
            Subset([p for p in group["params"] if p.ndim > 1], {"row_var": 0.0, "col_var": 0.0}),
            Subset([p for p in group["params"] if p.ndim <= 1], {"variance": 0.0}),
        ]

    def _new_buffer(
        self, p: torch.Tensor, name: str, value: float, dtype: torch.dtype
    ) -> torch.Tensor:
        if p.is_complex() or shards_of(p) != WHOLE:
            raise RuntimeError("Adafactor does not support complex or sharded parameters")
        shape = list(p.shape)
        if name != "variance":
            shape[-1 if name == "row_var" else -2] = 1
        return p.new_zeros(shape, dtype=dtype)

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        (eps1, eps2), step = group["eps"], state["step"]
        eps1 = torch.finfo(p.dtype).eps if eps1 is None else eps1
        rate = _root_mean_square(p).clamp(min=eps2) * min(group["lr"], 1 / math.sqrt(step))
        weight, square = step ** group["beta2_decay"], g * g
        if "variance" in state:
            variance = state["variance"].lerp_(square, weight)
        else:
            rows = state["row_var"].lerp_(square.mean(-1, keepdim=True), weight)
            columns = state["col_var"].lerp_(square.mean(-2, keepdim=True), weight)
            variance = rows / rows.mean(-2, keepdim=True).clamp(min=eps1) * columns
        change = variance.clamp(min=eps1 * eps1).rsqrt() * g
        p *= 1 - group["lr"] * group["weight_decay"]
        p -= change * (rate / (_root_mean_square(change) / group["d"]).clamp(min=1.0))
