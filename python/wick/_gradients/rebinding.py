"""Saved inputs that are given other memory, by `x.data = ...`, before the backward pass.

Eager then reads the new values only where an operator saved the input itself. What it had computed
from the input stays as it was, but a fused backward pass would compute that again. So a call holds
on to each saved input's memory, and a backward pass that finds other values does as eager would.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The storage of each saved input, and then the offset of each. None stands for an unwatched one.
Memory = tuple[Any, ...]

storage_of, offset_of = Tensor.untyped_storage, Tensor.storage_offset
# Hooks may want to free the memory, so under them none is held.
saving_hooks = torch._C._autograd._top_saved_tensors_default_hooks


class Form(NamedTuple):
    """What the calls with one key have in common, for a saved input."""

    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]


def _holds_the_same(original: Tensor, current: Tensor) -> bool:
    is_alike = (original.dtype, original.device) == (current.dtype, current.device)
    return is_alike and storage_of(current).nbytes() > 0 and torch.equal(original, current)


def _as_it_was(current: Tensor, form: Form, storage: Any, offset: int) -> Tensor:
    """A sharded parameter gets new memory each time it is gathered, and its old may be freed."""
    if storage is None or storage.nbytes() == 0:
        return current
    if storage is storage_of(current) and offset == offset_of(current):
        return current
    original = torch.empty(0, dtype=form.dtype, device=storage.device)
    original.set_(storage, offset, form.shape, form.strides)
    return current if _holds_the_same(original, current) else original


def as_they_were(
    kept: tuple[Any, ...], forms: list[Form], memory: Memory
) -> tuple[Any, ...] | None:
    """What was kept, as the forward pass saw it. None if it still has those values."""
    count = len(forms)
    earlier = tuple(map(_as_it_was, kept, forms, memory[:count], memory[count:]))
    return None if all(map(operator.is_, earlier, kept)) else earlier + kept[count:]


def without_unneeded(memory: Memory, needs: list[bool]) -> Memory:
    count = len(memory) // 2
    storages = (
        x if is_needed else None for x, is_needed in zip(memory[:count], needs, strict=False)
    )
    return *storages, *memory[count:]
