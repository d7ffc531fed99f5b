"""Notes the state that a call may change, and puts it back afterwards."""

import contextlib
import functools
import random
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


def _bytes_of(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _refill(container: Any, items: Any) -> None:
    """Leaves alone one that has not changed, since Dynamo's guards notice any write."""
    if isinstance(container, dict):
        before, now = (*items, *items.values()), (*container, *container.values())
    else:
        before, now = items, container
    if list(map(id, before)) != list(map(id, now)):
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(items)


def _named_by(function: types.FunctionType) -> Iterator[Any]:
    yield from (function.__globals__.get(name) for name in function.__code__.co_names)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is empty.
            yield cell.cell_contents


class Journal(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int, Any] = {}  # It keeps them alive, so that no id is used twice.

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def note_generators(self) -> None:
        self.callback(random.setstate, random.getstate())
        self.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            self.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())

    def note(self, value: Any, in_any_object: bool = False) -> None:
        """Notes what it holds: through containers, modules, optimizers and functions' variables."""
        waiting, home = [value], getattr(value, "__module__", None)
        while waiting:
            value = waiting.pop()
            if not self._is_new(value):
                continue
            if isinstance(value, Tensor):
                self._note_tensor(value)
            elif isinstance(value, torch.Generator):
                self.callback(value.set_state, value.get_state())
            elif isinstance(value, dict):
                self.callback(_refill, value, dict(value))
                waiting += value.values()
            elif isinstance(value, list):
                self.callback(_refill, value, list(value))
                waiting += value
            elif isinstance(value, tuple):
                waiting += value
            elif isinstance(value, functools.partial):
                waiting += [value.func, value.args, value.keywords]
            elif isinstance(value, types.MethodType):
                waiting += [value.__self__, value.__func__]
            elif isinstance(value, types.FunctionType):
                waiting += _named_by(value) if value.__module__ == home else ()
            elif isinstance(value, torch.nn.Module | torch.optim.Optimizer) or (
                in_any_object and not isinstance(value, type | types.ModuleType)
            ):
                waiting.append(getattr(value, "__dict__", None))

    def _note_tensor(self, tensor: Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            raise ValueError("a lazy module must be called once before it is explained")
        if tensor.is_leaf and tensor.requires_grad:
            self.callback(setattr, tensor, "grad", tensor.grad)
            self.note(tensor.grad)
        if not tensor.is_inference():
            restore = torch._C._autograd._unsafe_set_version_counter
            self.callback(restore, (tensor,), (tensor._version,))
        if is_traceable_wrapper_subclass(tensor):
            self.note([getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]])
        elif tensor.layout == torch.strided and not tensor.is_meta:
            storage = tensor.untyped_storage()
            if self._is_new(storage):
                self.callback(_restore, storage, _bytes_of(storage).to("cpu", copy=True))


def _restore(storage: Any, saved: Tensor) -> None:
    """Memory that has not changed is not written, since it may be a file's, mapped to be read."""
    memory = _bytes_of(storage)[: len(saved)]
    if len(memory) == len(saved) and not torch.equal(memory.cpu(), saved):
        memory.copy_(saved)
