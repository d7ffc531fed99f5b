"""The optimizers with a rate for each element, other than Adam's kin."""

import math
from collections import defaultdict
from typing import Any

import torch

from ._buffers import Buffer, Initial
from ._drop_in import DropIn, init_like
from ._formula import State, with_decay
from ._master import LOW_NAMES
from ._optimizer import Subset
from ._options import Group, Params, read_options
from ._quantised import packed_names
from ._sharding import laid_out_like


class Adagrad(DropIn, torch.optim.Adagrad):
    __init__ = init_like(torch.optim.Adagrad)
    _takes_sparse = True

    def _set_up(self, params: Params, defaults: Group) -> None:
        super()._set_up(params, defaults)
        # Unlike the others, PyTorch's Adagrad has its state from the start.
        for group in self.param_groups:
            for subset in self._split(group["params"], read_options(group)[0]):
                self._keep(self._new_states(*subset))

    def buffers(self, group: Group) -> Initial:
        return {"sum": self.defaults["initial_accumulator_value"]}  # PyTorch ignores a group's.

    def share_memory(self) -> None:
        """PyTorch's would leave out int8 state and the low bits."""
        for state in self.state.values():
            for name in state.keys() & {"sum", *packed_names("sum"), *LOW_NAMES}:
                state[name].share_memory_()

    def _moves_without_gradient(self, options: Group) -> bool:
        return not self._has_builtin_update

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g = with_decay(g, p, group)
        rate = group["lr"] / (1 + (state["step"] - 1) * group["lr_decay"])
        p.addcdiv_(g, state["sum"].addcmul_(g, g).sqrt() + group["eps"], value=-rate)


class RMSprop(DropIn, torch.optim.RMSprop):
    __init__ = init_like(torch.optim.RMSprop)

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
            # int8 has both terms to some hundredths, so a smaller difference may even be negative.
            least = variance / 16 if group["state_dtype"] is torch.int8 else None
            variance = variance.addcmul(mean, mean, value=-1)
            variance = variance if least is None else torch.maximum(variance, least)
        change = g / (variance.sqrt() + group["eps"])
        if "momentum_buffer" in state:
            change = state["momentum_buffer"].mul_(group["momentum"]).add_(change)
        p.add_(change, alpha=-group["lr"])


class Adadelta(DropIn, torch.optim.Adadelta):
    __init__ = init_like(torch.optim.Adadelta)

    def buffers(self, group: Group) -> Initial:
        return {"square_avg": 0.0, "acc_delta": 0.0}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        g, rho, eps = with_decay(g, p, group), group["rho"], group["eps"]
        square = state["square_avg"].mul_(rho).addcmul_(g, g, value=1 - rho)
        delta = (state["acc_delta"] + eps).sqrt() / (square + eps).sqrt() * g
        state["acc_delta"].mul_(rho).addcmul_(delta, delta, value=1 - rho)
        p.add_(delta, alpha=-group["lr"])


class Rprop(DropIn, torch.optim.Rprop):
    __init__ = init_like(torch.optim.Rprop)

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
    return x.square().mean().sqrt()


_FACTORS = {
    "row_var": Buffer(shape=lambda shape: (*shape[:-1], 1)),
    "col_var": Buffer(shape=lambda shape: (*shape[:-2], 1, shape[-1])),
}


class Adafactor(DropIn, torch.optim.Adafactor):
    __init__ = init_like(torch.optim.Adafactor)

    def _subsets(self, params: list[Any], options: Group) -> list[Subset]:
        kinds: dict[tuple[bool, torch.dtype], list[Any]] = defaultdict(list)
        for p in params:
            kinds[p.ndim > 1, p.dtype].append(p)
        subsets, (eps1, eps2) = [], options["eps"]
        for (is_factored, dtype), members in kinds.items():
            needs_eps = dtype.is_floating_point and eps1 is None
            own = options | {"eps": (torch.finfo(dtype).eps, eps2)} if needs_eps else options
            subsets.append(Subset(members, own, _FACTORS if is_factored else {"variance": 0.0}))
        return subsets

    def _new_buffer(
        self, p: torch.Tensor, name: str, buffer: Buffer, dtype: torch.dtype
    ) -> torch.Tensor:
        if p.is_complex():
            raise RuntimeError("Adafactor does not support complex parameters")
        if name == "variance":
            return torch.zeros_like(p, dtype=dtype)
        return p.new_zeros(buffer.shape_for(p), dtype=dtype)  # Not sharded, as PyTorch has it.

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        (eps1, eps2), step = group["eps"], state["step"]
        rate = _root_mean_square(p).clamp(min=eps2) * min(group["lr"], 1 / math.sqrt(step))
        weight, square = step ** group["beta2_decay"], g * g
        if "variance" in state:
            variance = state["variance"].lerp_(square, weight)
        else:
            # Not in place, which a DTensor that is sharded along the reduced axis would refuse.
            rows = state["row_var"].lerp(square.mean(-1, keepdim=True), weight)
            columns = state["col_var"].lerp(square.mean(-2, keepdim=True), weight)
            state["row_var"], state["col_var"] = rows, columns
            variance = rows / rows.mean(-2, keepdim=True).clamp(min=eps1) * columns
        change = variance.clamp(min=eps1 * eps1).rsqrt() * g
        p *= 1 - group["lr"] * group["weight_decay"]
        step_size = rate / (_root_mean_square(change) / group["d"]).clamp(min=1.0)
        p -= laid_out_like(change * step_size, p)
