"""Makes a replay's results, which stay valid whatever is called later.

A result that the program sees is copied to new memory. One that is only saved for a backward pass
is lent, and its recording is not replayed until nothing holds it.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._pytorch import reinterpret
from ..program import Program, Value

_NUMBERS = (type(None), bool, int, float, complex)
_holders_of = torch._C._storage_Use_Count
_OWN_HOLDERS = 2  # Of a storage that is not lent out: a tensor of ours, and Python's object.


class CannotMake(Exception):
    """A replay could not give this value as its call does."""

    def __init__(self, value: Value) -> None:
        self.value = value


def span_of(tensor: Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in steps)
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


def _view(base: Tensor, sizes: Any, strides: Any, offset: int) -> Tensor:
    """Autograd knows this one for a view."""
    return base.as_strided(sizes, strides, base.storage_offset() + offset)


def _is_plain(tensor: Any, gpu: int) -> bool:
    if type(tensor) is not Tensor or tensor.layout != torch.strided or tensor.is_nested:
        return False
    is_lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    return tensor.device == torch.device("cuda", gpu) and not is_lazy and not tensor.is_quantized


class _Slot(NamedTuple):
    """A place among what a replay has: inputs, new tensors, what it keeps, and views of those."""

    section: int
    at: int


_INPUT, _NEW, _KEPT, _VIEW = range(4)


class Results:
    def __init__(self) -> None:
        self.layouts: list[tuple[Any, ...]] = []  # Of the new tensors, as the allocator takes them.
        self.copied: list[tuple[int, int]] = []  # For each: where its bytes lie, and how many.
        self.kept: list[Any] = []  # Numbers, constants, and a tensor of each storage that is lent.
        self.views: list[tuple[Callable[..., Tensor], int, tuple[Any, ...]]] = []
        self.order: list[int] = []
        self.lent: list[torch.UntypedStorage] = []
        self.lent_addresses: list[int] = []  # Of those storages.
        self.view_addresses: set[int] = set()  # Of the tensors over them.
        self.owners: dict[int, Value] = {}  # By the address of any storage that must be the pool's.
        self._handles: list[int] = []

    def is_lent(self) -> bool:
        """Or spoilt, by a holder who resized a storage."""
        if any(map(_OWN_HOLDERS.__ne__, map(_holders_of, self._handles))):
            return True
        return list(map(torch.UntypedStorage.data_ptr, self.lent)) != self.lent_addresses

    def lend(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        self.lent.append(storage)
        self.lent_addresses.append(storage.data_ptr())
        self._handles.append(storage._cdata)

    def make(self, inputs: list[Any], new: list[Tensor]) -> list[Any]:
        values = [*inputs, *new, *self.kept]
        for make, source, arguments in self.views:
            values.append(make(values[source], *arguments))
        return list(map(values.__getitem__, self.order))


class Planner:
    """Works out from a capture's own results how to make a replay's."""

    def __init__(
        self, program: Program, given: Sequence[Any], copied: Collection[int], gpu: int
    ) -> None:
        """`given` is what the program took while it was captured, with stand-ins at `copied`."""
        self._program, self._given, self._gpu = program, given, gpu
        donors = {x for call in program.calls for x in call.donors}
        self._slots = {id(x): _Slot(_INPUT, i) for i, x in enumerate(given)}
        self._indices = {value: i for i, value in enumerate(program.inputs)}
        self._sharers: dict[int, list[int]] = {}  # By storage: the inputs that have it.
        for index, (value, tensor) in enumerate(zip(program.inputs, given, strict=True)):
            if index in copied and value in donors:  # A result may be written over the stand-in.
                self._slots.pop(id(tensor), None)
            elif isinstance(tensor, Tensor):
                self._sharers.setdefault(tensor.untyped_storage()._cdata, []).append(index)
        self._owners: dict[int, tuple[_Slot, Tensor]] = {}  # By storage.
        self._views: list[tuple[Any, _Slot, tuple[Any, ...]]] = []
        self._results = Results()

    def plan(self, outputs: Sequence[Any], lendable: Collection[int]) -> Results:
        pairs = list(zip(self._program.outputs, outputs, strict=True))
        seen = {
            x.untyped_storage()._cdata
            for value, x in pairs
            if isinstance(value, Value) and value.base not in lendable and _is_plain(x, self._gpu)
        }
        slots = [self._slot_of_output(value, x, seen) for value, x in pairs]
        results = self._results
        counts = (len(self._given), len(results.layouts), len(results.kept))

        def flat(slot: _Slot) -> int:
            return sum(counts[: slot.section]) + slot.at

        results.order = list(map(flat, slots))
        results.views = [(make, flat(source), arguments) for make, source, arguments in self._views]
        return results

    def _slot_of_output(self, value: Any, output: Any, seen: set[int]) -> _Slot:
        if not isinstance(value, Value) or type(output) in _NUMBERS:
            return self._keep(output)
        if value in self._indices:
            return _Slot(_INPUT, self._indices[value])
        if id(output) not in self._slots and not _is_plain(output, self._gpu):
            raise CannotMake(value)
        return self._slot_of(output, value, output.untyped_storage()._cdata in seen)

    def _keep(self, kept: Any) -> _Slot:
        self._results.kept.append(kept)
        return _Slot(_KEPT, len(self._results.kept) - 1)

    def _slot_of(self, tensor: Tensor, value: Value, is_seen: bool) -> _Slot:
        if id(tensor) in self._slots:
            return self._slots[id(tensor)]
        storage = tensor.untyped_storage()._cdata
        if sharers := self._sharers.get(storage):
            index = max(sharers, key=lambda i: self._program.inputs[i].base == value.base)
            slot = self._view_of(_Slot(_INPUT, index), self._given[index], tensor, value)
        elif is_seen and tensor._base is not None:
            base = self._slot_of(tensor._base, value, is_seen)
            slot = self._view_of(base, tensor._base, tensor, value)
        else:
            slot = self._slot_in_pool(tensor, value, is_seen)
        self._slots[id(tensor)] = slot
        return slot

    def _slot_in_pool(self, tensor: Tensor, value: Value, is_seen: bool) -> _Slot:
        storage, results = tensor.untyped_storage(), self._results
        if storage._cdata not in self._owners:
            size = storage.nbytes()
            if size:
                results.owners[storage.data_ptr()] = value
            fills_storage = tensor.storage_offset() == 0 and span_of(tensor) == size
            length, rest = divmod(size, tensor.itemsize)
            if rest:
                raise CannotMake(value)
            layout = (tuple(tensor.shape), tensor.stride()) if fills_storage else ((length,), (1,))
            owner = reinterpret(tensor, *layout, -tensor.storage_offset())
            if is_seen or not size:
                results.layouts.append((*layout, tensor.dtype))
                results.copied.append((storage.data_ptr(), size))
                slot = _Slot(_NEW, len(results.layouts) - 1)
            else:
                results.lend(owner)
                slot = self._keep(owner)
            self._owners[storage._cdata] = slot, owner
            if slot.section == _NEW and fills_storage:
                return slot
        slot, owner = self._owners[storage._cdata]
        if slot.section == _KEPT:
            results.view_addresses.add(tensor.data_ptr())
        return self._view_of(slot, owner, tensor, value)

    def _view_of(self, source: _Slot, base: Tensor, tensor: Tensor, value: Value) -> _Slot:
        if tensor.dtype != base.dtype or tensor.device != base.device:
            raise CannotMake(value)
        make = _view if tensor._base is not None and source.section != _KEPT else reinterpret
        offset = tensor.storage_offset() - base.storage_offset()
        self._views.append((make, source, (tuple(tensor.shape), tensor.stride(), offset)))
        return _Slot(_VIEW, len(self._views) - 1)
