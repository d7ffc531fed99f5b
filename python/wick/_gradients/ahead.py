"""Compiles a GPU's backward kernels while the first forward pass compiles its own."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core, _pytorch
from .._errors import CannotFuse, InvalidArgument
from .._kernel import Inputs
from .._values import is_torch
from .passes import Passes


def compile_ahead(passes: Passes, inputs: Inputs) -> None:
    """It guesses that each output will get a gradient, which is laid out as that output is."""
    device = next((x.device for x in inputs if _is_on_gpu(x)), None)
    if device is None or not _pytorch.reinterprets_freely:
        return
    # A log is to show only what runs, and a CUDA graph's capture must not meet another thread.
    if _core.log("fallbacks") or torch.cuda.is_current_stream_capturing():
        return

    def unread(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """A tensor with an address of its own but no memory behind it."""
        first = torch.empty(1, dtype=dtype, device=device)
        return _pytorch.reinterpret(first, tuple(shape), strides)

    types, _, strides = passes.forward.function.infer(inputs, ())
    slots = [unread(x.dtype, x.shape, x.stride()) if _is_on_gpu(x) else x for x in inputs]
    for (dtype, shape), steps in zip(types, strides, strict=True):
        slots.append(unread(getattr(torch, dtype), shape, steps))
    kept = passes.saved_slots + passes.number_slots + passes.stand_in_slots
    given = *(slots[x.slot] for x in passes.outputs), *(slots[slot] for slot in kept)
    threading.Thread(target=_compile, args=(passes, given)).start()


def _is_on_gpu(given: Any) -> bool:
    return is_torch(given) and given.is_cuda


def _compile(passes: Passes, given: Inputs) -> None:
    """A backward pass that needs one of these kernels waits for it, and meets any error itself."""
    with contextlib.suppress(CannotFuse, InvalidArgument, MemoryError):
        if backward := passes.backward((True,) * len(passes.outputs)):
            backward.kernel.function.compile(given, ())
