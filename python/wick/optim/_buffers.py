"""What an optimizer declares of its buffers, and the tensors of the state that then hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from ._master import low_names
from ._options import Group
from ._quantised import packed_names
from ._sharding import full_beside

Initial: TypeAlias = dict[str, Any]  # By name in the state: the number that it starts at.


@dataclass(frozen=True)
class Buffer:
    """A buffer with a dtype or a shape of its own. Such a one is never quantised.

    `shape` is a shape, or a function from the parameter's to the buffer's.
    """

    initial: float = 0.0
    dtype: torch.dtype | None = None
    shape: Callable[[torch.Size], Sequence[int]] | Sequence[int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, torch.dtype | None):
            raise TypeError(f"a Buffer's dtype must be a torch.dtype, not {self.dtype!r}")
        if not (self.shape is None or callable(self.shape) or isinstance(self.shape, Sequence)):
            raise TypeError(f"a Buffer's shape must be sizes or a function, not {self.shape!r}")

    def shape_for(self, p: torch.Tensor) -> Sequence[int]:
        if self.shape is None:
            return p.shape
        return self.shape(p.shape) if callable(self.shape) else self.shape


def as_buffer(declared: Any) -> Buffer:
    return declared if isinstance(declared, Buffer) else Buffer(float(declared))


def has_own_shape(declared: Any) -> bool:
    return isinstance(declared, Buffer) and declared.shape is not None


def is_quantised(declared: Any, options: Group) -> bool:
    has_own_dtype = isinstance(declared, Buffer) and declared.dtype is not None
    return options["state_dtype"] is torch.int8 and not (has_own_dtype or has_own_shape(declared))


def stored_names(buffers: Initial, options: Group) -> list[str]:
    """The tensors of a parameter's state, but for its scalars."""
    names: list[str] = []
    for name, declared in buffers.items():
        names += packed_names(name) if is_quantised(declared, options) else (name,)
    if options["master_bits"]:
        names += low_names(options["master_bits"])
    return names


def new_buffer(p: torch.Tensor, buffer: Buffer, dtype: torch.dtype) -> torch.Tensor:
    fill = complex(buffer.initial, buffer.initial) if dtype.is_complex else buffer.initial
    if buffer.shape is None:
        return torch.full_like(p, fill, dtype=dtype)
    return full_beside(p, buffer.shape_for(p), fill, dtype)
