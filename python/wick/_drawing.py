"""A formula's random operators in a graph of torch.compile's.

Their numbers depend on a seed, and PyTorch's on its generator. So the engine draws them, inside a
custom operator.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._interpret import operate
from ._tables import operators_with

DRAWN = operators_with("RANDOM", "CREATES") | {"native_dropout"}
# Multiples of these large primes keep apart the seeds of each operator and each position.
_PLACE_STEP, _POSITION_STEP = 1_000_000_000_039, 1_000_000_007


@functools.cache
def _drawer(kind: str) -> _core.Function:
    # As a group, it runs under the dispatch mode that watches a graph's first call.
    return _core.Function(f"return {kind}_like(x, seed=seed)".encode(), None, ())


@torch.library.custom_op("wick::draw", mutates_args=())
def _draw(kind: str, like: Tensor, seed: Tensor) -> Tensor:
    made: Tensor = _drawer(kind).run((like, seed), ())[0]
    return made


_draw.register_fake(lambda kind, like, seed: torch.empty_like(like))


def seed_at(place: int, position: int, given: Any) -> Tensor:
    """`place` is the operator's in the graph, and `position` that in the call's lists."""
    seed = given if isinstance(given, Tensor) else torch.full((), given or 0, device="cpu")
    return seed.long() + (place * _PLACE_STEP + position * _POSITION_STEP)


def drawn(name: str, place: int, device: Any, position: int, first: Any, *operands: Any) -> Any:
    *options, given = operands
    seed = seed_at(place, position, given)
    if name != "native_dropout":
        kind, _, like = name.partition("_")
        with device:
            zeros = operate("zeros_like" if like else "zeros", [first, *options])
        return _draw(kind, zeros, seed)
    p, train = options
    p = 0 if train is False else p
    is_kept = _draw("rand", torch.zeros_like(first, dtype=torch.float32), seed) >= p
    return [first * is_kept * (0 if p == 1 else 1 / (1 - p)), is_kept]
