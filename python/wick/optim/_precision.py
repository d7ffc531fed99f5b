"""State that is narrower than its weights: rounding it, and whether float16 can hold it."""

from typing import TYPE_CHECKING, Any

import torch

from .._fuse import Fused
from .._optimizer_ops import is_traced, round_stochastically_
from ._options import Group, read_options
from ._sharding import laid_out_like

if TYPE_CHECKING:
    from ._optimizer import Optimizer

HALVES = (torch.float16, torch.bfloat16)

# Spreads seeds apart, so that the steps of one do not repeat those of the next.
_SEED_STRIDE = 0x1E3779B97F4A7C15

# An ordinary gradient, which float16 holds, though not its square, and a weight not to cancel it.
_SMALL_GRADIENT, _SMALL_WEIGHT = 1e-4, -3.7e-5


def is_narrower(state: torch.dtype | None, weights: torch.dtype) -> bool:
    """Either half is narrower than the other, in its range or in its precision."""
    return state in HALVES and weights != state and weights.is_floating_point


def _assign(target: Any, value: Any) -> None:
    """A traced copy to a half would round at once. This leaves that to the store, at no cost."""
    if value is target:
        return
    if is_traced(target):
        target.fill_(1).mul_(value)
    else:
        target[...] = laid_out_like(value, target)


def _store_stochastically(target: Any, value: Any, step: Any, seed: Any) -> None:
    _assign(target, value)
    count = torch.as_tensor(step, dtype=torch.float64).long()
    round_stochastically_(target, count + torch.as_tensor(seed) * _SEED_STRIDE)


_store_by_itself = Fused(_store_stochastically, name="stochastic rounding")


def store(target: Any, value: Any, rounding: tuple[Any, Any] | None) -> None:
    """`rounding` is a step and a seed, or None for the nearest value."""
    if rounding and is_traced(target):
        _store_stochastically(target, value, *rounding)
    elif rounding and target.dtype in HALVES:
        _store_by_itself(target, value, *rounding)  # PyTorch has no such operator.
    else:
        _assign(target, value)


def find_underflow(optimizer: "Optimizer", group: Group) -> str | None:
    """The name of a moment that the group would keep in float16, and that would be lost there.

    Any formula may be asked about, so this tries it: one step, with small gradients.
    """
    if group.get("state_dtype") != torch.float16:
        return None
    wider = [p for p in group["params"] if is_narrower(torch.float16, p.dtype) and p.numel()]
    for params, options, buffers in optimizer._subsets(wider, read_options(group)[0]):
        if not params or not buffers:
            continue
        least = min(params, key=torch.numel)
        device = "cpu" if least.is_meta else least.device
        p = torch.full(least.shape, _SMALL_WEIGHT, dtype=torch.float32, device=device)
        state: dict[str, Any] = optimizer._scalars(options) | {"step": 1.0}
        for name, value in buffers.items():
            state[name] = optimizer._new_buffer(p, name, float(value), torch.float32)
        with torch.no_grad():
            optimizer.update(p, torch.full_like(p, _SMALL_GRADIENT), state, options)
        for name in buffers:
            if state[name].any() and not state[name].half().any():
                return name
    return None


def refuse_underflow(optimizer: "Optimizer", group: Group) -> None:
    if name := find_underflow(optimizer, group):
        raise ValueError(
            f"Invalid state_dtype: {type(optimizer).__name__}'s {name!r} would underflow in "
            "torch.float16. Use torch.bfloat16, which has the range of float32"
        )
