"""Operators that only wick has, for the optimizers' formulas. Each works eagerly too."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from ._errors import InvalidArgument
from ._trace.symbols import Tensor as Symbol
from ._trace.updates import update


def widen(x: Any) -> Any:
    """A half as the float32 that it is computed in."""
    if isinstance(x, Symbol):
        return x.apply("widen")
    return x.float() if x.is_floating_point() and x.itemsize == 2 else x.clone()


def round_stochastically_(x: Any, seed: Any) -> None:
    """Chooses how an updated half is rounded when it is stored. Eagerly, it already has been."""
    if isinstance(x, Symbol):
        update("stochastic_round_", x, seed)


def rough_sqrt(x: Any) -> Any:
    """On a GPU, a float32 may be two units in the last place off."""
    return x.apply("rough_sqrt") if isinstance(x, Symbol) else x.sqrt()


def rough_reciprocal(x: Any) -> Any:
    """As rough_sqrt, and there it takes denormals for zeros."""
    return x.apply("rough_reciprocal") if isinstance(x, Symbol) else x.reciprocal()


def skips_if(flag: Any) -> bool:
    """Cancels the call's updates where the flag is set. If this gives True, make none."""
    if isinstance(flag, Symbol):
        flag.apply("skip_if")
        return False
    return bool(flag)


def is_traced(x: Any) -> bool:
    """A traced function cannot ask this itself, since its symbols pass for tensors."""
    return isinstance(x, Symbol)


# ---- Blocks: runs of elements in the order that a tensor has in memory ----

BLOCK_LENGTH = 64


def axes_in_memory_order(x: Any) -> list[int]:
    """From the largest stride to the least."""
    return sorted(range(x.ndim), key=lambda axis: -x.stride(axis))


def laid_out_in_order(flat: Any, shape: Sequence[int], axes: Sequence[int]) -> Any:
    """A view of the first elements of `flat`, whose axes lie in memory in that order."""
    ordered = flat[: math.prod(shape)].view([shape[axis] for axis in axes])
    return ordered.permute([list(axes).index(axis) for axis in range(len(axes))])


def block_amax(x: Any, like: Any) -> Any:
    """The largest element of each block."""
    if isinstance(x, Symbol):
        return x.apply("block_amax", like)
    flat = x.permute(axes_in_memory_order(like)).reshape(-1)
    filling = flat[-1:].repeat(-len(flat) % BLOCK_LENGTH)
    return sys.modules["torch"].cat([flat, filling]).view(-1, BLOCK_LENGTH).amax(1)


def block_expand(x: Any, like: Any) -> Any:
    """Each block's integer, at all of its elements."""
    if isinstance(x, Symbol):
        return x.apply("block_expand", like)
    if like.is_floating_point() or x.shape != (-(-like.numel() // BLOCK_LENGTH),):
        raise InvalidArgument(f"{len(x)} scales do not suit {like.numel()} codes of {like.dtype}")
    flat = x.repeat_interleave(BLOCK_LENGTH)
    return laid_out_in_order(flat, like.shape, axes_in_memory_order(like))


def memory_order(like: Any) -> Any:
    """Each element's place in the order of the blocks, as an int32."""
    if isinstance(like, Symbol):
        return like.apply("memory_order")
    flat = sys.modules["torch"].arange(like.numel(), device=like.device).int()
    return laid_out_in_order(flat, like.shape, axes_in_memory_order(like))
