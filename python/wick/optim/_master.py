"""Master weights: a bfloat16 parameter, and in its state the bits of a float32 that it lacks.

The parameter is the nearest bfloat16, with ties away from 0. The low bits are a signed distance
from it, counted in the float32's own bits.
"""

from typing import Any

import torch

from .._fuse import Fused
from .._optimizer_ops import widen
from ._sharding import local, shard_of, spread_like

# By master_bits: the name of the low bits in the state.
LOW_NAMES = {24: "low_bits_24", 32: "low_bits_32"}


def new_low_bits(p: torch.Tensor, master_bits: int) -> torch.Tensor:
    return torch.zeros_like(p, dtype=torch.int8 if master_bits == 24 else torch.int16)


def join(p: Any, low: Any, name: str) -> Any:
    """As float32."""
    high, distance = widen(shard_of(p)), shard_of(low, p).int()
    bits = high.view(torch.int32) + (distance << 8 if name == "low_bits_24" else distance)
    # Pruning sets weights to 0 and leaves their low bits, which could take the bits round to a NaN.
    return spread_like(torch.where(high == 0, high, bits.view(torch.float32)), p)


def finite_bits(value: Any) -> Any:
    """A float32's bits, where a NaN is one that no rounding can carry into the sign."""
    return torch.where(value.isnan(), 0x7FC00000, value.clone().view(torch.int32))


def split_(p: Any, low: Any, name: str, value: Any, noise: Any) -> None:
    """`noise` is from _precision.rounding_noise, or None for the nearest value."""
    bits = finite_bits(shard_of(value, p).float())
    if name == "low_bits_24":
        bits = bits + (0x80 if noise is None else noise >> 15)
    shard_of(low).copy_(bits >> 8 if name == "low_bits_24" else bits)
    shard_of(p).copy_(((bits + 0x8000) >> 16).short().view(torch.bfloat16))


# ---- Outside a step ----


@Fused
def _join_by_itself(p: Any, low: Any, name: str) -> Any:
    bits = join(p, low, name).view(torch.int32)
    # Below 24 bits there is room to break a tie, so that a cast to bfloat16 gives the parameter.
    ties = ((low == -128) & (p != 0)).int() if name == "low_bits_24" else 0
    return (bits + ties).view(torch.float32)


@Fused
def _split_nearest(p: Any, low: Any, name: str, value: Any) -> None:
    split_(p, low, name, value, None)


@torch.no_grad()
def read_master(p: torch.Tensor, low: torch.Tensor, master_bits: int) -> Any:
    return spread_like(_join_by_itself(local(p), shard_of(low, p), LOW_NAMES[master_bits]), p)


@torch.no_grad()
def write_master(p: torch.Tensor, low: torch.Tensor, master_bits: int, value: Any) -> None:
    _split_nearest(local(p), local(low), LOW_NAMES[master_bits], shard_of(value, p).to(p.device))
    torch.autograd.graph.increment_version(p)
