"""DTensors, as FSDP2 makes of parameters: their local shards, and reducing over their ranks."""

import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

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
