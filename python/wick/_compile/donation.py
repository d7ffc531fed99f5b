"""Offers each group the inputs that die with it, so that it can write its results over them."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch._guards import TracingContext
from torch.fx import Node

from .nodes import (
    base_of,
    bytes_of,
    example,
    has_known_layouts,
    has_streams,
    is_fresh,
    is_plain_call,
    is_update,
)
from .partition import is_saved_intermediate
from .schedule import Members, Schedule, Step

LEAST_BYTES = 1 << 18  # A smaller tensor is not worth a second kernel for equal groups.


def has_other_holders(tensor: Any) -> bool:
    """Whether anything can reach its memory but through this very object.

    The second holder of its storage is Python's object. One that cannot be resized is borrowed.
    """
    storage = tensor.untyped_storage()
    holders = torch._C._storage_Use_Count(storage._cdata)
    return not (tensor._use_count() == 1 and holders == 2 and storage.resizable())


def _steps_of(item: Step | Members) -> list[Step]:
    return [item] if isinstance(item, Step) else item.steps


def _can_donate(node: Node) -> bool:
    base = base_of(node)
    if not (is_fresh(base) or is_saved_intermediate(node)) or not has_known_layouts(base):
        return False
    return isinstance(example(node), Tensor) and bytes_of(node) == bytes_of(base) >= LEAST_BYTES


def _allow_retained_graphs() -> None:
    """AOTAutograd would refuse one, for fear of what a program tests at each call."""
    context = TracingContext.try_get()
    if context and context.fw_metadata and context.fw_metadata.bw_donated_idxs:
        context.fw_metadata.bw_donated_idxs.clear()


def offer_donors(schedule: Schedule) -> None:
    _allow_retained_graphs()
    if has_streams(schedule.graph):
        return
    last_reader: dict[Node, Step | Members] = {}
    held: set[Node] = set()
    for item in schedule.order:
        for step in _steps_of(item):
            bases = list(map(base_of, step.reads))
            last_reader |= dict.fromkeys(bases, item)
            held.update(() if is_plain_call(step.node) else bases)
    for members in (x for x in schedule.order if isinstance(x, Members)):
        bases = list(map(base_of, members.inputs))
        counts = Counter([*bases, *map(base_of, filter(is_update, members.nodes))])
        dying = {x for x in bases if last_reader.get(x) is members and counts[x] == 1} - held
        sizes = {(example(x).dtype, bytes_of(x)) for x in members.results}
        members.donors = [
            index
            for index, (node, base) in enumerate(zip(members.inputs, bases, strict=True))
            if base in dying
            and _can_donate(node)
            and (example(node).dtype, bytes_of(node)) in sizes
        ]
