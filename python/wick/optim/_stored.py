"""State dicts: what is added to PyTorch's on the way out, and kept from it on the way in."""

from collections import OrderedDict
from collections.abc import Collection
from typing import Any

import torch

from .._errors import InvalidArgument
from ._options import Group, plain

# A group has the later format only if it needs it: for int8 state, or for master bits.
FORMAT_KEY, FORMAT, PACKED_FORMAT = "wick_format", 1, 2


class MissingState(InvalidArgument, KeyError):
    """A parameter has some state, but not all. PyTorch raises KeyError for that."""

    __str__ = Exception.__str__


def check_format(saved: dict[str, Any], newest: int = FORMAT) -> None:
    if saved.get(FORMAT_KEY, newest) > newest:
        raise InvalidArgument(f"this state is of format {saved[FORMAT_KEY]}, from a newer wick")


class SavedGroup(dict[str, Any]):
    """A group in a state dict, with options that PyTorch's class lacks.

    torch.distributed.checkpoint demands of a checkpoint each value that it reaches through
    `items`, and PyTorch's checkpoints have none of these. So there each is an empty dict, in which
    it finds nothing to demand. Read by key, copied or pickled, the group is whole.
    """

    optional: Collection[str] = ()

    def items(self) -> Any:
        return {key: {} if key in self.optional else self[key] for key in self}.items()

    def __reduce__(self) -> Any:
        # Unlike this class and dict itself, weights_only=True may call OrderedDict.
        return OrderedDict, (), None, None, iter(dict.items(self))


def saved_group(group: Group, optional: Collection[str]) -> Group:
    saved = {key: value if key == "params" else plain(value) for key, value in group.items()}
    if saved.get("state_dtype") is torch.int8 or saved.get("master_bits"):
        saved[FORMAT_KEY] = PACKED_FORMAT
    elif FORMAT_KEY in saved:
        saved[FORMAT_KEY] = FORMAT
    if saved.keys().isdisjoint(optional):
        return saved
    marked = SavedGroup({FORMAT_KEY: FORMAT} | saved)
    marked.optional = optional
    return marked


def loaded_group(saved: Group, optional: Collection[str]) -> Group:
    """Without the empty dicts that stood for options."""
    group = {
        key: saved[key]
        for key in saved
        if not (key in optional and isinstance(saved[key], dict) and not saved[key])
    }
    check_format(group, PACKED_FORMAT)
    return group


class Uncast:
    """Hides a tensor from torch.optim.Optimizer, which would cast it to its parameter's dtype."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


def loaded_buffer(saved: torch.Tensor, p: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
    """`dtype` is the group's state_dtype."""
    if saved.is_sparse and p.layout == torch.strided:
        saved = saved.to_dense()  # PyTorch's SGD has a sparse momentum for a sparse gradient.
    # float32 moments beside half weights are on purpose, and rounding would lose them.
    is_wider = dtype is None and p.itemsize == 2 and saved.itemsize > 2
    is_kept = is_wider or not saved.is_floating_point()
    return saved.to(p.device, saved.dtype if is_kept else buffer_dtype(p, dtype))


def buffer_dtype(p: torch.Tensor, state_dtype: torch.dtype | None) -> torch.dtype:
    """For a buffer that is not quantised."""
    if state_dtype is torch.int8 and not p.is_complex():
        return torch.promote_types(p.dtype, torch.float32)
    return p.dtype if p.is_complex() else state_dtype or p.dtype
