"""Master weights: a bfloat16 parameter, and in its state the bits of a float32 that it lacks.

The parameter is the nearest bfloat16, with ties away from 0. The low bits are a signed distance
from it, counted in the float32's own bits. Each byte of that has an int8 tensor of its own, since
neither NCCL nor gloo can send an int16.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .._fuse import Fused
from .._optimizer_ops import widen
from ._sharding import local, shard_of, spread_like

LOW_NAMES = ("low_bits", "lowest_bits")


def low_names(master_bits: int | None) -> tuple[str, ...]:
    return LOW_NAMES[: int(master_bits or 16) // 8 - 2]


def new_low_bits(p: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(p, dtype=torch.int8)


def join(p: Any, low: Any, lowest: Any = None) -> Any:
    """As float32."""
    high = widen(shard_of(p))
    bits = high.view(torch.int32) + (shard_of(low, p).int() << 8)
    if lowest is not None:
        bits = bits + (shard_of(lowest, p).int() & 0xFF)
    # Pruning sets weights to 0 and leaves their low bits, which could take the bits round to a NaN.
    return spread_like(torch.where(high == 0, high, bits.view(torch.float32)), p)


def finite_bits(value: Any) -> Any:
    """A float32's bits, where a NaN is one that no rounding can carry into the sign."""
    return torch.where(value.isnan(), 0x7FC00000, value.clone().view(torch.int32))


def split_(value: Any, noise: Any, p: Any, low: Any, lowest: Any = None) -> None:
    """`noise` is from _precision.rounding_noise, or None for the nearest value."""
    bits = finite_bits(shard_of(value, p).float())
    if lowest is None:
        bits = bits + (0x80 if noise is None else noise >> 24 & 0xFF)
    else:
        shard_of(lowest).copy_(bits)
    shard_of(low).copy_(bits >> 8)
    shard_of(p).copy_(((bits + 0x8000) >> 16).short().view(torch.bfloat16))


# ---- Outside a step ----


@Fused
def _join_by_itself(p: Any, low: Any, lowest: Any = None) -> Any:
    bits = join(p, low, lowest).view(torch.int32)
    # Below 24 bits there is room to break a tie, so that a cast to bfloat16 gives the parameter.
    ties = ((low == -128) & (p != 0)).int() if lowest is None else 0
    return (bits + ties).view(torch.float32)


_split_by_itself = Fused(split_)


@torch.no_grad()
def read_master(p: torch.Tensor, lows: Sequence[torch.Tensor]) -> torch.Tensor:
    master: torch.Tensor = spread_like(_join_by_itself(*map(local, (p, *lows))), p)
    return master


@torch.no_grad()
def write_master(p: torch.Tensor, lows: Sequence[torch.Tensor], value: torch.Tensor) -> None:
    _split_by_itself(local(value).to(p.device), None, *map(local, (p, *lows)))
    torch.autograd.graph.increment_version(p)
