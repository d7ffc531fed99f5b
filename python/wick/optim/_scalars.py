"""Reading and writing the scalars of an optimizer's state, where they are on the host.

Each is a tensor of its own, as PyTorch expects. For a long list they are views of one array, so
that a step need not visit them all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import _core

_WORTH_PACKING, _MOST_PACKS = 64, 256
_count_users: Any = getattr(torch._C, "_storage_Use_Count", None)


class _Pack(NamedTuple):
    views: tuple[torch.Tensor, ...]
    array: torch.Tensor
    storage: Any
    users: int  # Of its storage. The count drops if a view's `.data` is assigned.


class HostScalars:
    def __init__(self) -> None:
        self._packs: dict[int, _Pack] = {}  # By the id of the first view.

    def pack(self, states: list[dict[str, Any]], name: str) -> None:
        """Replaces a scalar of each state, so nothing else may be holding the old ones."""
        values = _core.read_numbers([state.get(name) for state in states])
        if values is None or len(states) < _WORTH_PACKING or not _count_users:
            return
        with torch.inference_mode(False):
            array = states[0][name].new_empty(len(states))
            _core.write_numbers(array, values)
            views, storage = array.unbind(), array.untyped_storage()
        for state, view in zip(states, views, strict=True):
            state[name] = view
        if len(self._packs) >= _MOST_PACKS:
            del self._packs[next(iter(self._packs))]
        self._packs[id(views[0])] = _Pack(views, array, storage, _count_users(storage._cdata))

    def _holder_of(self, column: Sequence[Any]) -> Any:
        """The array that they are views of, or else themselves."""
        pack = self._packs.get(id(column[0]))
        is_intact = pack and _count_users(pack.storage._cdata) == pack.users
        return pack.array if pack and is_intact and _core.are_same(pack.views, column) else column

    def read(self, column: Sequence[Any]) -> float | list[float] | None:
        """One number if all are equal. None unless all are on the host."""
        return _core.read_numbers(self._holder_of(column))

    def write(self, column: Sequence[Any], values: Any) -> None:
        _core.write_numbers(self._holder_of(column), values)


def new_scalar(value: Any, device: torch.device | str) -> torch.Tensor:
    dtype = torch.float64 if torch.get_default_dtype() == torch.float64 else torch.float32
    if isinstance(value, torch.Tensor):
        return value.detach().reshape(()).to(device, dtype, copy=True)
    if torch.device(device).type == "cpu":
        return torch.tensor(value, dtype=dtype, device=device)  # Readable even as a fake tensor.
    return torch.full((), value, dtype=dtype, device=device)  # An upload would wait.


def refuse_capture(problem: str, remedy: str) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(f"this optimizer's step cannot be captured, as {problem}: {remedy}")
