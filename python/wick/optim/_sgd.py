"""The optimizers with one rate for all elements."""

from typing import Any, ClassVar

import torch

from ._buffers import Initial
from ._drop_in import DropIn, init_like
from ._formula import State, with_decay
from ._master import LOW_NAMES
from ._optimizer import Optimizer
from ._options import BETAS, Group, Params, Range, Rate
from ._quantised import packed_names
from ._stored import MissingState

_MOMENTUM_KEYS = ("momentum_buffer", *packed_names("momentum_buffer"))


class SGD(DropIn, torch.optim.SGD):
    __init__ = init_like(torch.optim.SGD)
    _takes_sparse = True

    def buffers(self, group: Group) -> Initial:
        return {"momentum_buffer": 0.0} if group["momentum"] != 0 else {}

    def scalars(self, group: Group) -> Initial:
        return {}

    def _first_options(self, options: Group) -> Group:
        """The first gradient is not dampened."""
        return {"dampening": 0.0} if options["momentum"] != 0 and options["dampening"] != 0 else {}

    def _may_start_afresh(self, state: State) -> bool:
        """A momentum may be taken up at any step."""
        return all(state.get(key) is None for key in _MOMENTUM_KEYS)

    def _moves_without_gradient(self, options: Group) -> bool:
        return bool(options["momentum"] != 0) or not self._has_builtin_update

    def _migrated(self, state: State, options: Group) -> State:
        kept = state.keys() - {"step", *_MOMENTUM_KEYS}
        others = kept - {*LOW_NAMES}
        if options["momentum"] != 0 and others and state.keys().isdisjoint(_MOMENTUM_KEYS):
            raise MissingState(f"the saved state lacks 'momentum_buffer', and has {sorted(others)}")
        # Format 1 may have a count of 0 beside an empty buffer, where the first step was skipped.
        momentum = state.get("momentum_buffer")
        is_empty = (
            isinstance(momentum, torch.Tensor) and state.get("step") == 0 and not momentum.any()
        )
        return {key: state[key] for key in kept} if is_empty else state

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g, momentum = with_decay(g, p, group), group["momentum"]
        if "momentum_buffer" in state:
            velocity = state["momentum_buffer"].mul_(momentum).add_(g, alpha=1 - group["dampening"])
            g = g.add(velocity, alpha=momentum) if group["nesterov"] else velocity
        p.add_(g, alpha=-group["lr"])


class ASGD(DropIn, torch.optim.ASGD):
    __init__ = init_like(torch.optim.ASGD)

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
