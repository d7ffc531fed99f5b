"""Sharing a stack of Muon's matrices among ranks, so that one rank orthogonalises each.

Orthogonalising commutes with any order of the rows or the columns, and leaves a row or column of
zeros as it is. So every rank pads its shard with zeros to one size, and the shards are joined in
the order of the ranks, however the DTensor interleaves them.
"""

import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import InvalidArgument
from ._muon_iteration import Shape


class Axis(NamedTuple):
    """Ranks that hold replicas of a matrix, or shards of it."""

    group: Any
    size: int
    rank: int
    split: int | None  # The dimension that is sharded.


@dataclass(frozen=True)
class Layout:
    """How a matrix is spread over ranks. Each of those ranks finds the same sizes."""

    padded: tuple[int, ...]  # The shape that holds any rank's part.
    axes: tuple[Axis, ...]

    @property
    def ranks(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @functools.cached_property
    def sharded_axes(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.split is not None]


def layout_of_replica(shape: Sequence[int], group: Any) -> Layout:
    """Of a matrix that is whole on this rank, and on the others of the group if there is one."""
    axes = [] if group is None else [Axis(group, group.size(), group.rank(), None)]
    return Layout(tuple(shape), tuple(axis for axis in axes if axis.size > 1))


def layout_of_dtensor(matrix: Any) -> Layout:
    padded, axes = list(matrix.shape), []
    for at, place in enumerate(matrix.placements):
        group = matrix.device_mesh.get_group(at)
        split = getattr(place, "dim", None)
        if split is not None:
            # A strided shard is a part of each of several pieces.
            pieces = int(getattr(place, "split_factor", 1))
            piece = math.ceil(padded[split] / pieces)
            padded[split] = pieces * math.ceil(piece / group.size())
        elif not place.is_replicate():
            raise InvalidArgument(f"Muon cannot step a matrix whose placement is {place}")
        if group.size() > 1:
            axes.append(Axis(group, group.size(), group.rank(), split))
    # Replicas come first, since dividing the work among them takes no message.
    return Layout(tuple(padded), tuple(sorted(axes, key=lambda axis: axis.split is not None)))


# The elements that each rank along an axis has been given. The key is the axes up to that one.
Loads = dict[tuple[Axis, ...], list[int]]


class Route:
    """The way of a stack's matrices to the ranks that orthogonalise them, and back."""

    def __init__(self, layout: Layout, count: int, loads: Loads) -> None:
        self._hops: list[tuple[Axis, list[int]]] = []  # With the matrices that each rank takes.
        self._sources: list[Tensor] = []
        first, shape = 0, list(layout.padded)
        for at, axis in enumerate(layout.axes):
            if axis.split is not None:
                shape[axis.split] *= axis.size
            load = loads.setdefault(layout.axes[: at + 1], [0] * axis.size)
            counts = _deal(count, math.prod(shape), load)
            if count:
                self._hops.append((axis, counts))
            first += sum(counts[: axis.rank])
            count = counts[axis.rank]
        self.own = slice(first, first + count)  # The matrices that end at this rank.
        self.own_shape: Shape = count, shape[0], shape[1]

    def collect(self, stack: Tensor) -> Tensor:
        """Gives this rank's matrices, whole."""
        for axis, counts in self._hops:
            self._sources.append(stack)
            if axis.split is None:
                stack = stack.split(counts)[axis.rank]
                continue
            own = counts[axis.rank]
            shards = stack.new_empty(axis.size, own, *stack.shape[1:])
            dist.all_to_all_single(
                shards.flatten(0, 1), stack, [own] * axis.size, counts, axis.group
            )
            dim = axis.split + 1
            stack = shards.movedim(0, dim).flatten(dim, dim + 1).contiguous()
        return stack

    def give_back(self, matrices: Tensor) -> None:
        """Fills the stack that `collect` was given, from what each rank has made of its share."""
        for axis, counts in reversed(self._hops):
            stack = self._sources.pop()
            if axis.split is None:
                _broadcast_shares(stack.split(counts), axis.group)
            else:
                dim = axis.split + 1
                shards = matrices.unflatten(dim, (axis.size, stack.shape[dim])).movedim(dim, 0)
                sent = shards.contiguous().flatten(0, 1)
                dist.all_to_all_single(stack, sent, counts, [len(matrices)] * axis.size, axis.group)
            matrices = stack


def _deal(count: int, cost: int, load: list[int]) -> list[int]:
    """Equal shares, and what is left over goes to the ranks with the least work so far."""
    counts = [count // len(load)] * len(load)
    for rank in sorted(range(len(load)), key=load.__getitem__)[: count % len(load)]:
        counts[rank] += 1
    for rank, share in enumerate(counts):
        load[rank] += share * cost
    return counts


def _broadcast_shares(shares: Sequence[Tensor], group: Any) -> None:
    requests: list[Any] = [
        dist.broadcast(share, group=group, group_src=rank, async_op=True)
        for rank, share in enumerate(shares)
        if len(share)
    ]
    for request in requests:
        request.wait()


def norms_over_shards(norms: Tensor, layout: Layout) -> Tensor:
    squares = norms.square()
    for axis in layout.sharded_axes:
        dist.all_reduce(squares, group=axis.group)
    return squares.sqrt_()


_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def check_replicas(grads: Sequence[Tensor], group: Any, device: torch.device) -> None:
    """Raises on every rank of the group, unless all have the same gradients. It waits for them."""
    # A sum of the bits as integers is the same in any order, and for NaNs.
    bits = (grad.detach().view(_INTEGERS[grad.itemsize]) for grad in grads)
    sums = [each.sum(dtype=each.dtype).to(device, torch.int64) for each in bits]
    facts = [tuple(grad.shape) for grad in grads], torch.stack(sums).tolist() if sums else []
    digest = int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=7).digest())
    extremes = torch.tensor([digest, -digest], device=device)
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    if extremes.tolist() != [digest, -digest]:
        raise InvalidArgument(
            "the ranks of Muon's process_group have different gradients, so they hold no replicas. "
            "Give it the group that DistributedDataParallel averages over, or none"
        )
