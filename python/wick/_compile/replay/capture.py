"""Making a capture without harm to the rest of the program.

torch.cuda.graph would not do. It empties the cache, it has the generator refuse other threads
during every capture, and after a failure it leaves the generator so.
"""

import contextlib
import functools
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ... import _core
from .branching import fork, join
from .memory import Arena

_C: Any = torch._C

lock = threading.RLock()  # Held to capture, and by a thread that meanwhile wants the whole GPU.

# While any stream is being captured, CUDA refuses to wait for the whole GPU, in any thread. These
# are PyTorch's ways to do so, and the functions of its extension that they call.
_WAITS = {
    "_cuda_synchronize": torch.cuda.synchronize,
    "_accelerator_synchronizeDevice": torch.accelerator.synchronize,
    "_cuda_emptyCache": torch.cuda.empty_cache,
}
_WAITING_CODE = {x.__code__ for x in _WAITS.values()}
_MOST_NAPS, _NAP_SECONDS = 20, 0.001


def _after_capture(wait: Callable[..., Any], *args: Any) -> Any:
    with lock:
        return wait(*args)


def _others_are_waiting() -> bool:
    return any(x.f_code in _WAITING_CODE for x in sys._current_frames().values())


@contextlib.contextmanager
def undisturbed() -> Iterator[bool]:
    """Makes other threads put off such waits. It gives False if one is still in the middle of its.

    The collector is off too, since a finaliser could launch work, which would be captured.
    """
    originals = {name: getattr(_C, name) for name in _WAITS}
    collects = gc.isenabled()
    try:
        gc.disable()
        for name, wait in originals.items():
            setattr(_C, name, functools.partial(_after_capture, wait))
        for _ in range(_MOST_NAPS):
            if _others_are_waiting():
                time.sleep(_NAP_SECONDS)
        yield not _others_are_waiting()
    finally:
        for name, wait in originals.items():
            setattr(_C, name, wait)
        if collects:
            gc.enable()


def capture(arena: Arena, work: Callable[[], Any]) -> tuple[_core.CapturedGraph, Any]:
    """The graph of the work, and what that gave. One of the arena's pools must be allocating."""
    arena.recorder.begin()
    try:
        results = work()
    except BaseException:
        arena.recorder.abandon()
        raise
    return arena.recorder.finish(), results


def can_capture(arena: Arena, work: Callable[[], Any]) -> bool:
    """As `capture`, but it makes no graph."""
    arena.recorder.begin()
    try:
        work()
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return False
    finally:
        is_sound = arena.recorder.abandon()
    return is_sound


def forget_error(gpu: int) -> None:
    """The CUDA runtime keeps a failure for whoever asks next, and PyTorch asks at each launch."""
    with contextlib.suppress(RuntimeError):
        torch.empty(1, device=torch.device("cuda", gpu)).fill_(1)


def place_workspaces(arena: Arena, side_count: int) -> None:
    """cuBLAS takes one for each thread and stream at its first product, which must not be later."""
    square = torch.empty(16, 16, dtype=torch.float32, device=torch.device("cuda", arena.gpu))
    row = square[0]

    def multiply_on_each_stream() -> None:
        torch.addmm(row, square, square)
        for side in arena.side_streams[:side_count]:
            fork(side, torch.addmm, row, square, square)
            join(side)

    with arena.libraries.allocating():
        torch.cuda.current_blas_handle()
        can_capture(arena, multiply_on_each_stream)
    arena.libraries.survey()
    thread = threading.get_ident()
    arena.placed[thread] = max(arena.placed.get(thread, 0), 1 + side_count)
