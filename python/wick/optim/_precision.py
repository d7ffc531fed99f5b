"""State that is narrower than its weights: rounding it, and whether float16 can hold it."""

from typing import TYPE_CHECKING, Any

import torch

from .._fuse import Fused
from .._optimizer_ops import is_traced, memory_order, round_stochastically_
from ._buffers import as_buffer
from ._master import finite_bits
from ._options import Group, read_options
from ._sharding import laid_out_like, shard_of

if TYPE_CHECKING:
    from ._optimizer import Optimizer

HALVES = (torch.float16, torch.bfloat16)
NARROW = (*HALVES, torch.int8)

# Spreads seeds apart, so that the steps of one do not repeat those of the next.
_SEED_STRIDE = 0x1E3779B97F4A7C15

# An ordinary gradient, which float16 holds, though not its square, and a weight not to cancel it.
_SMALL_GRADIENT, _SMALL_WEIGHT = 1e-4, -3.7e-5


def is_narrower(state: torch.dtype | None, weights: torch.dtype) -> bool:
    """Either half is narrower than the other, in its range or in its precision."""
    return state in HALVES and weights != state and weights.is_floating_point


def options_for(weights: torch.dtype, options: Group, has_buffers: bool) -> Group:
    """What the options of precision come to for parameters of one dtype."""
    is_int8 = options["state_dtype"] is torch.int8
    if options["master_bits"] and weights == torch.float16:
        raise ValueError("Invalid master_bits: it is for bfloat16 weights, and these are float16")
    if options["differentiable"] and (is_int8 or options["master_bits"]):
        raise ValueError("A differentiable step can have neither int8 state nor master_bits")
    master_bits = options["master_bits"] if weights == torch.bfloat16 else None
    state = None if weights.is_complex else options["state_dtype"]
    own: Group = {"state_dtype": state, "master_bits": master_bits}
    if options["stochastic_rounding"] is None:
        is_narrow = is_narrower(state or weights, torch.float32 if master_bits else weights)
        own["stochastic_rounding"] = has_buffers and (is_narrow or state is torch.int8)
    if is_int8:
        own["half_weights"] = weights if weights in HALVES else None
    return own


def rounding_noise(like: Any, step: Any, seed: Any) -> Any:
    """For each element, an int32 of 15 random bits, a one and 16 zeros.

    They are multiples of the golden ratio, moved by one random number for the step. That costs an
    addition, and keeps the mean of every element as well as a hash of each would.
    """
    key = torch.as_tensor(step, dtype=torch.float64).long() + torch.as_tensor(seed) * _SEED_STRIDE
    for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D):
        key = (key ^ (key >> 32)) * multiplier
    return memory_order(shard_of(like)) * (12517 << 17) + ((key >> 48 | 1) << 16).int()


def store_with_noise(target: Any, value: Any, dtype: torch.dtype, noise: Any) -> None:
    """Rounds a half up or down by that noise."""
    value, target = shard_of(value, target), shard_of(target)
    if dtype == torch.bfloat16:
        target.copy_(((finite_bits(value) + (noise >> 16 & 0xFFFF)) >> 16).short().view(dtype))
        return
    # This lines float16's denormals up with float32's, so that every value loses 13 bits.
    bits = (finite_bits(value * 2.0**-112) + (noise >> 19 & 0x1FFF)) & -0x2000
    _assign(target, bits.view(torch.float32) * 2.0**112)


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
            buffer = as_buffer(value)
            state[name] = optimizer._new_buffer(p, name, buffer, buffer.dtype or torch.float32)
        with torch.no_grad():
            optimizer.update(p, torch.full_like(p, _SMALL_GRADIENT), state, options)
        for name in (name for name, value in buffers.items() if as_buffer(value).dtype is None):
            if state[name].any() and not state[name].half().any():
                return name
    return None


def refuse_underflow(optimizer: "Optimizer", group: Group) -> None:
    if name := find_underflow(optimizer, group):
        raise ValueError(
            f"Invalid state_dtype: {type(optimizer).__name__}'s {name!r} would underflow in "
            "torch.float16. Use torch.bfloat16, which has the range of float32"
        )
