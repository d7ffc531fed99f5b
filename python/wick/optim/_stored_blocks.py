"""int8 state in a state dict, which may be loaded with other strides, or on other ranks.

Blocks follow the memory of a rank's own shard. So a group records, for each parameter, the pieces
that its blocks were taken from. The scales have a shape that depends on the parameter's alone, as
distributed checkpoints demand. Where shards are whole rows of whole blocks, the scales are sharded
with them. Otherwise every rank saves those of all the shards, and the record has the few that do
not fit. Only pieces that are not a rank's own are encoded again when it loads them.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .._errors import InvalidArgument
from .._fuse import Fused
from .._optimizer_ops import BLOCK_LENGTH, axes_in_memory_order, laid_out_in_order
from .._values import grouped
from ._formula import State
from ._quantised import (
    CODES_SUFFIX,
    SCALE_SUFFIX,
    decode_with,
    encoded,
    quantised_names,
    shape_of_scales,
)
from ._sharding import WHOLE, is_dtensor, laid_out_like, local, sharded_like, shards_of, spread_like

BLOCKS_KEY = "wick_blocks"

_decode_by_itself = Fused(decode_with)


class Piece(NamedTuple):
    """A box within a parameter."""

    offsets: list[int]
    shape: list[int]
    axes: list[int]  # In the order of memory.

    def block_count(self) -> int:
        return -(-torch.Size(self.shape).numel() // BLOCK_LENGTH)


def _piece_of(tensor: Any) -> Piece:
    own = local(tensor)
    offsets = tensor.__create_chunk_list__()[0].offsets if is_dtensor(tensor) else [0] * own.ndim
    # An axis of one element may have any stride, so those come first.
    axes = [axis for axis in range(own.ndim) if own.shape[axis] <= 1]
    axes += [axis for axis in axes_in_memory_order(own) if own.shape[axis] > 1]
    return Piece(list(offsets), list(own.shape), axes)


def _whole_piece(tensor: Any) -> Piece:
    return _piece_of(torch.empty(tensor.shape, device="meta"))


def _has_whole_rows(tensor: Any) -> bool:
    """Whether each rank's blocks are some of those that the whole tensor would have."""
    from torch.distributed.tensor import Shard

    by_rows = all(x.is_replicate() or (type(x) is Shard and x.dim == 0) for x in tensor.placements)
    return by_rows and len(shape_of_scales(tensor.shape)) == 2 and local(tensor).is_contiguous()


# ---- Saving ----


def _gathered(own: Any, groups: Iterable[Any]) -> list[Any]:
    found = [own]
    for group in groups:
        lists: list[Any] = [None] * dist.get_world_size(group)
        dist.all_gather_object(lists, found, group)
        found = [each for items in lists for each in items]
    return found


def _join_scales(state: State, shares: list[tuple[Piece, dict[str, torch.Tensor]]]) -> Any:
    """Gives the state the scales of all ranks, and returns its record."""
    rest = {}
    for name in quantised_names(state):
        joined = torch.cat([scales[name].view(-1) for _, scales in shares])
        codes = state[name + CODES_SUFFIX]
        shape = torch.Size(shape_of_scales(codes.shape))
        rest[name] = joined[shape.numel() :].tolist()
        state[name + SCALE_SUFFIX] = joined[: shape.numel()].view(shape).to(codes.device)
    return {"pieces": [piece for piece, _ in shares], "rest": rest}


def save_blocks(states: list[State]) -> str:
    """Changes copies of a group's states to what is saved, and gives the group's record."""
    records: list[Any] = [None] * len(states)
    uneven = []
    for at, state in enumerate(states):
        names = quantised_names(state)
        if not names:
            continue
        codes = state[names[0] + CODES_SUFFIX]
        if shards_of(codes) == WHOLE:
            records[at] = {"pieces": [_piece_of(local(codes))]}
        elif _has_whole_rows(codes):
            records[at] = {"pieces": [_whole_piece(codes)]}
            for key in (name + SCALE_SUFFIX for name in names):
                state[key] = spread_like(state[key], codes, shape_of_scales(codes.shape))
        else:
            scales = {name: state[name + SCALE_SUFFIX].cpu() for name in names}
            uneven.append((shards_of(codes), at, (_piece_of(codes), scales)))
    for members in grouped(uneven, lambda member: member[0]):
        by_rank = _gathered([share for _, _, share in members], members[0][0].groups)
        for (_, at, _), shares in zip(members, zip(*by_rank, strict=True), strict=True):
            records[at] = _join_scales(states[at], list(shares))
    return json.dumps(records, separators=(",", ":"))


# ---- Loading ----


def records_of(text: str | None, count: int) -> list[Any]:
    records: list[Any] = json.loads(text) if text else [None] * count
    if len(records) != count:
        raise InvalidArgument(f"{BLOCKS_KEY!r} is of {len(records)} parameters, not {count}")
    return records


def _scale_of_each(own: Piece, pieces: list[Piece], scales: Iterable[torch.Tensor]) -> Any:
    """For each element of this rank's piece, the scale that it was saved with."""
    found = torch.zeros(own.shape, dtype=torch.int32, device="cpu")
    for piece, its_scales in zip(pieces, scales, strict=True):
        here, there = [], []
        for start, size, its_start, its_size in zip(*own[:2], *piece[:2], strict=True):
            first, end = max(start, its_start), min(start + size, its_start + its_size)
            here.append(slice(first - start, max(end, first) - start))
            there.append(slice(first - its_start, max(end, first) - its_start))
        if found[tuple(here)].numel():
            flat = its_scales.repeat_interleave(BLOCK_LENGTH)
            found[tuple(here)] = laid_out_in_order(flat, piece.shape, piece.axes)[tuple(there)]
    return found


def with_strides_of(p: torch.Tensor, saved: torch.Tensor) -> torch.Tensor:
    """One launch needs all of a parameter's tensors in one order."""
    if saved.shape != p.shape:
        raise InvalidArgument(f"saved state has the shape {list(saved.shape)}, not {list(p.shape)}")
    shard: torch.Tensor = sharded_like(saved, p)
    if _piece_of(shard) == _piece_of(p):
        return shard.to(p.device)
    return torch.empty_like(p, dtype=saved.dtype).copy_(shard)


def loaded_blocks(state: State, name: str, record: Any, p: torch.Tensor) -> tuple[Any, Any]:
    """The codes and the scales of a saved buffer, as `p` needs them."""
    codes, scales = state[name + CODES_SUFFIX], state[name + SCALE_SUFFIX]
    if (codes.dtype, scales.dtype, codes.shape) != (torch.int8, torch.int32, p.shape):
        raise InvalidArgument(
            f"the codes and scales of {name!r} must be int8 of the shape {list(p.shape)}, and "
            f"int32. They are {codes.dtype} of the shape {list(codes.shape)}, and {scales.dtype}"
        )
    pieces = [Piece(*each) for each in record["pieces"]] if record else [_piece_of(codes)]
    codes = sharded_like(codes, p)
    own, own_shape = _piece_of(p), shape_of_scales(local(p).shape)
    if is_dtensor(scales) and pieces == [_whole_piece(p)] and _has_whole_rows(p):
        return with_strides_of(p, codes), local(laid_out_like(scales, p)).to(p.device)

    flat = (scales.full_tensor() if is_dtensor(scales) else scales).reshape(-1)
    if rest := (record or {}).get("rest", {}).get(name):
        flat = torch.cat([flat, flat.new_tensor(rest)])
    counts = [piece.block_count() for piece in pieces]
    if len(flat) != sum(counts):
        raise InvalidArgument(f"{name!r} has {len(flat)} scales for {sum(counts)} blocks")
    if own in pieces:
        found = flat.split(counts)[pieces.index(own)].view(own_shape)
        # As in PyTorch, state may share memory with the dict. But then both of the pair must.
        codes = with_strides_of(p, codes)
        is_shared = codes is state[name + CODES_SUFFIX] and len(pieces) == 1
        return codes, found.to(p.device, copy=not is_shared)
    scale = _scale_of_each(own, pieces, flat.cpu().split(counts))
    value = _decode_by_itself(local(codes).cpu(), scale)
    return encoded(spread_like(value.to(p.device), p), p)
