"""Random numbers inside a capture, which spare a split at each attention that has dropout.

Captured kernels read the generator's seed and offset from the GPU's memory, where a CUDAGraph of
PyTorch's puts them before each of its replays. So one with no real work is captured beside wick's,
and is replayed just before it. The numbers are those of a plain run.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import FrameType

import torch

from .memory import Arena

# The packages whose threads draw nothing unless they are given the program's own code to run.
_QUIET = {*sys.stdlib_module_names, "torch", "tqdm", "wick"}


class CannotDraw(Exception):
    pass


def _runs_own_code(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _QUIET:
        frame = frame.f_back
    return frame is not None


def _others_may_draw() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_runs_own_code, frames.values()))


class Draws:
    """Gives one recording's kernels their next seed and offset, and advances the generator."""

    # The generator has one place for those, which must stay as it is until the graph is launched.
    lock = threading.Lock()

    def __init__(self, arena: Arena) -> None:
        if arena.budget.drawing_arena not in (None, arena):
            raise CannotDraw("replays on another stream draw")
        if _others_may_draw():
            raise CannotDraw("another thread may draw, which the generator would refuse")
        arena.budget.drawing_arena = arena
        self._arena = arena
        self._graph = torch.cuda.CUDAGraph()
        self._scratch = torch.empty(1, device=torch.device("cuda", arena.gpu))
        self._generator = torch.cuda.default_generators[arena.gpu]

    def advance(self) -> bool:
        """False if the generator has not moved, as when it has been given another state object."""
        offset = self._generator.get_offset()
        self._graph.replay()
        return bool(self._generator.get_offset() != offset)

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Beginning writes to that place, so it must overlap no replay."""
        stream = self._arena.generator_stream
        self._arena.recorder.wait()
        # The place is a tensor, which could not be written later if it were made for inference.
        with torch.cuda.stream(stream), torch.inference_mode(False):
            self._graph.capture_begin(capture_error_mode="relaxed")
        try:
            yield
        finally:
            with torch.cuda.stream(stream):
                self._scratch.zero_()  # PyTorch warns of a graph that is empty.
                self._graph.capture_end()
            stream.synchronize()

    def require_effect(self) -> None:
        """A version of PyTorch that keeps each capture's draws apart has counted none for this."""
        offset = self._generator.get_offset()
        if not self.advance():
            raise CannotDraw("a replay would not advance the generator")
        self._generator.set_offset(offset)
