"""Gathered parameters, gradients and state, as the plain real tensors that a formula takes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from ._sharding import WHOLE, Shards, is_dtensor, laid_out_like, local, shards_of
from ._step import Batch


def by_placement(batch: Batch) -> Iterator[Batch]:
    """Splits a batch by device and by how it is sharded, into real and local tensors."""
    places: dict[tuple[torch.device, Shards], list[tuple[Any, ...]]] = {}
    for row in zip(batch.params, batch.grads, *batch.state.values(), strict=True):
        places.setdefault((row[0].device, shards_of(row[0])), []).append(row)
    torch.autograd.graph.increment_version([p for p in batch.params if is_dtensor(p)])
    for (device, shards), given in places.items():
        afterwards = [*batch.afterwards]
        rows = [(*row[:2], *(_aligned(x, row[0], afterwards) for x in row[2:])) for row in given]
        placed = replace(batch, device=device, afterwards=tuple(afterwards))
        parts = [[_local_real(x, row[0], x is row[1]) for x in row] for row in rows]
        dtensors = None if shards == WHOLE else _with_rows(placed, rows)
        yield replace(_with_rows(placed, parts), shards=shards, dtensors=dtensors)


def _aligned(state: Any, p: Any, afterwards: list[Callable[[], object]]) -> Any:
    """State that is laid out over the ranks unlike its parameter is stepped as a copy."""
    if not is_dtensor(state) or state.placements == p.placements or state.shape != p.shape:
        return state
    copy = laid_out_like(state, p)
    afterwards.append(lambda: state.copy_(laid_out_like(copy, state)))
    return copy


def _with_rows(batch: Batch, rows: Sequence[Sequence[Any]]) -> Batch:
    params, grads, *state = zip(*rows, strict=True)
    named = dict(zip(batch.state, state, strict=True))
    return replace(batch, params=params, grads=grads, state=named)


def _local_real(tensor: Any, p: Any, only_read: bool) -> Any:
    """This rank's part, as reals: PyTorch's optimizers treat a complex number as two of those."""
    tensor = local(laid_out_like(tensor, p))
    if not tensor.is_complex() or tensor.layout != torch.strided:
        return tensor
    return torch.view_as_real(tensor.resolve_conj() if only_read else tensor)


@torch.no_grad()
def without_sparse(batch: Batch, moves_all: bool) -> Batch:
    """Steps copies of the rows that a sparse gradient names, or all rows if the others move too."""
    rows: list[list[Any]] = []
    afterwards: list[Callable[[], object]] = [*batch.afterwards]
    is_shaped = [True, False, *(name not in batch.scalars for name in batch.state)]
    for row in map(list, zip(batch.params, batch.grads, *batch.state.values(), strict=True)):
        rows.append(row)
        grad = row[1]
        if not grad.is_sparse:
            continue
        if moves_all or grad.sparse_dim() == 0:
            row[1] = grad.to_dense()
            continue
        grad = grad.coalesce()
        row[1], index = grad.values(), tuple(grad.indices())
        for at in (at for at, is_cut in enumerate(is_shaped) if is_cut):
            whole, row[at] = row[at].detach(), row[at][index]
            afterwards.append(functools.partial(whole.index_put_, index, row[at]))
    return replace(_with_rows(batch, rows), afterwards=tuple(afterwards))
