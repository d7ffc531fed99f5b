"""DTensors, as FSDP2 makes of parameters: their local shards, and reducing over their ranks."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.distributed as dist

from .._optimizer_ops import is_traced

REDUCTIONS = ("sum", "product", "max", "min")  # In the order of wick_reduction.


def is_dtensor(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


@dataclass(frozen=True)
class Shards:
    """The process groups that a tensor is split over. Replicas are left out, so count once."""

    groups: tuple[Any, ...]

    def __call__(self, values: torch.Tensor, reduction: int) -> None:
        ops = dist.ReduceOp.SUM, dist.ReduceOp.PRODUCT, dist.ReduceOp.MAX, dist.ReduceOp.MIN
        for group in self.groups:
            dist.all_reduce(values, ops[reduction], group)


WHOLE = Shards(())


def shards_of(tensor: Any) -> Shards:
    if not is_dtensor(tensor):
        return WHOLE
    mesh, places = tensor.device_mesh, enumerate(tensor.placements)
    split = (axis for axis, place in places if not place.is_replicate() and not place.is_partial())
    return Shards(tuple(mesh.get_group(axis) for axis in split))


def among_dtensors() -> AbstractContextManager[None]:
    """Lets plain tensors, such as a norm, stand for replicated ones."""
    from torch.distributed.tensor.experimental import implicit_replication

    return implicit_replication()


def laid_out_like(tensor: Any, like: Any) -> Any:
    """A DTensor spread over the ranks as another is. Anything else is unchanged."""
    if is_traced(like) or not is_dtensor(tensor) or tensor.placements == like.placements:
        return tensor
    return tensor.redistribute(placements=like.placements)


def local(tensor: Any) -> Any:
    """This rank's part of a DTensor. Anything else is unchanged."""
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def shard_of(tensor: Any, like: Any = None) -> Any:
    """As `local`, once it is spread over the ranks as `like` is. A formula may call this."""
    if is_traced(tensor):
        return tensor
    return local(tensor if like is None else laid_out_like(tensor, like))


def spread_like(shard: Any, like: Any, shape: Sequence[int] | None = None) -> Any:
    """The DTensor of which this is a rank's part, if `like` is one. By default it has its shape."""
    if is_traced(shard) or not is_dtensor(like):
        return shard
    whole = like if shape is None else torch.empty(shape, device="meta")
    return sys.modules["torch.distributed.tensor"].DTensor.from_local(
        shard, like.device_mesh, like.placements, shape=whole.shape, stride=whole.stride()
    )


def sharded_like(value: Any, like: Any) -> Any:
    """A tensor that every rank has whole, or a DTensor, spread over the ranks as `like` is."""
    if is_dtensor(value) or not is_dtensor(like):
        return laid_out_like(value, like)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(value, like.device_mesh, like.placements, src_data_rank=None)


def full_beside(p: Any, shape: Sequence[int], fill: Any, dtype: torch.dtype) -> torch.Tensor:
    """It is sharded along the axes that it has in common with the parameter."""
    made: torch.Tensor = p.new_full(shape, fill, dtype=dtype)
    if not is_dtensor(made):
        return made
    from torch.distributed.tensor import DTensor, Replicate

    def is_shared(place: Any) -> bool:
        return bool(place.is_shard() and made.shape[place.dim :][:1] == p.shape[place.dim :][:1])

    placements = [x if is_shared(x) else Replicate() for x in p.placements]
    return cast(DTensor, made).redistribute(placements=placements)
