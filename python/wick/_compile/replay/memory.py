"""The pools that replays run in, and the cap on them."""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ... import _core
from ..._pytorch import allocator_of

CAP_SHARE = 10  # The cap is the GPU's memory divided by this.
MOST_STREAMS = 8  # Of one GPU. What each takes for cuBLAS is never given back.
# PyTorch takes memory from the driver in blocks of up to 20 MB, so a pool may be this much larger
# than its tensors. cuBLAS's workspace is 33 MB on the largest GPUs.
POOL_SLACK_BYTES, LIBRARY_BYTES = 24 << 20, 36 << 20

_C: Any = torch._C


def cap_of(gpu: int) -> int:
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return int(float(os.environ["WICK_REPLAY_MEMORY"]) * (1 << 20))
    return int(torch.cuda.get_device_properties(gpu).total_memory) // CAP_SHARE


def has_pools() -> bool:
    """Only PyTorch's own caching allocator keeps a capture's addresses for it."""
    return torch.cuda.get_allocator_backend() == "native"


def bytes_allocated_so_far(gpu: int) -> int:
    return int(_C._cuda_memoryStats(gpu)["allocated_bytes"]["all"]["allocated"])


@functools.cache
def workspace_of_a_product(gpu: int) -> int:
    """Later versions of PyTorch allocate cuBLAS's anew at each, so that all share one block."""
    square = torch.empty(16, 16, dtype=torch.float32, device=torch.device("cuda", gpu))

    def allocated() -> int:
        before = bytes_allocated_so_far(gpu)
        torch.mm(square, square)
        return bytes_allocated_so_far(gpu) - before - square.nbytes

    # The first may be the thread's first product, and another thread may allocate during any.
    return min(allocated() for _ in range(3))


def _available_bytes(gpu: int) -> int:
    free, total = torch.cuda.mem_get_info(gpu)
    reserved = _C._cuda_memoryStats(gpu)["reserved_bytes"]["all"]["current"]
    return int(min(free, torch.cuda.get_per_process_memory_fraction(gpu) * total - reserved))


def can_spare(gpu: int, size: int) -> bool:
    """Whether the GPU has that much free, and as much again for the rest of the program."""
    return size <= cap_of(gpu) and 2 * size <= _available_bytes(gpu)


class Pool:
    """Memory of PyTorch's that serves only captures. It is given back when this object goes."""

    def __init__(self, arena: "Arena") -> None:
        self._arena = arena
        self._id = torch.cuda.graph_pool_handle()
        self._is_held = False
        self._is_mapped = False  # PyTorch frees such memory without waiting for the whole GPU.
        self.bytes = 0
        arena.budget.add_pool(self)

    @contextlib.contextmanager
    def allocating(self) -> Iterator[None]:
        """Makes the capture stream current, and has this thread's tensors come from here."""
        gpu = self._arena.gpu
        with torch.cuda.stream(self._arena.capture_stream):
            _C._cuda_beginAllocateCurrentThreadToPool(gpu, self._id)
            try:
                yield
            finally:
                _C._cuda_endAllocateToPool(gpu, self._id)
                # Each beginning takes a reference to the pool, and one is enough.
                if self._is_held:
                    _C._cuda_releasePool(gpu, self._id)
                self._is_held = True

    def serves(self) -> bool:
        """Whether `allocating` has its effect just now."""
        with self.allocating():
            probe = allocator_of(self._arena.gpu)((1,), (1,), torch.uint8)
        return probe.data_ptr() in self.survey()[1]

    def survey(self) -> tuple[list[range], set[int]]:
        """Its ranges of addresses, and the addresses of the blocks that are in use."""
        segments = torch.cuda.memory_snapshot(self._id, **_NO_TRACES)
        self.bytes = sum(x["total_size"] for x in segments)
        self._is_mapped = any(x["is_expandable"] for x in segments)
        ranges = [range(x["address"], x["address"] + x["total_size"]) for x in segments]
        blocks = (block for x in segments for block in x["blocks"])
        return ranges, {x["address"] for x in blocks if x["state"] == "active_allocated"}

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_exiting() or not self._is_held or _C._cuda_isInBadFork():
            return
        with contextlib.suppress(RuntimeError):  # The GPU is lost, as the program will hear.
            if self._is_mapped:
                self._arena.recorder.wait()
            _C._cuda_releasePool(self._arena.gpu, self._id)
            self._arena.budget.note_release(self.bytes)


_NO_TRACES = (
    {"include_traces": False} if torch.cuda.memory_snapshot.__code__.co_argcount > 1 else {}
)


class Arena:
    """For the replays on one stream. They never overlap, so they share a pool."""

    def __init__(self, budget: "Budget") -> None:
        self.budget, self.gpu = budget, budget.gpu
        self.recorder = _core.Recorder(self.gpu)
        streams = [torch.cuda.ExternalStream(x, self.gpu) for x in self.recorder.streams()]
        self.capture_stream, self.generator_stream, *self.side_streams = streams
        # cuBLAS's workspaces. Anyone may tell PyTorch to free those while a graph still uses them,
        # so they lie in a pool that is never given back, and that serves nothing else.
        self.libraries = Pool(self)
        self.placed: dict[int, int] = {}  # By thread: how many of the streams have one for it.
        self._kept: list[Pool] = []
        self._shared: Any = lambda: None

    def library_bytes(self, stream_count: int) -> int:
        """What cuBLAS would add, if this thread multiplied on that many of the streams."""
        are_kept = not stream_count or not workspace_of_a_product(self.gpu)
        placed = self.placed.get(threading.get_ident(), 0) if are_kept else 0
        return LIBRARY_BYTES * max(stream_count - placed, 0)

    def shared_pool(self) -> Pool:
        pool = self._shared() or Pool(self)
        self._shared = weakref.ref(pool)
        return pool

    def keep_for_good(self, pool: Pool) -> None:
        """Something has kept a block of it, which the replays that share it would write over."""
        self._kept.append(pool)
        if self._shared() is pool:
            self._shared = lambda: None
        for recording in self.budget.recordings():
            if recording.pool is pool:
                recording.drop()


class Budget:
    """All that replays hold on one GPU."""

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self._pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        self.drawing_arena: Arena | None = None  # The one whose replays may draw.
        self.lent_addresses: set[int] = set()
        self._recordings: weakref.WeakSet[Any] = weakref.WeakSet()
        self._arenas: dict[int, Arena] = {}
        self._released = 0  # Bytes of pools that are gone, which PyTorch may still have cached.
        self._lock = threading.RLock()

    def arena_for(self, stream: int) -> Arena | None:
        """`stream` is the current one."""
        if stream not in self._arenas and len(self._arenas) < MOST_STREAMS:
            self._arenas[stream] = Arena(self)
        return self._arenas.get(stream)

    def add(self, recording: Any) -> None:
        with self._lock:
            self._recordings.add(recording)

    def add_pool(self, pool: Pool) -> None:
        with self._lock:
            self._pools.add(pool)

    def recordings(self) -> list[Any]:
        with self._lock:
            return [x for x in self._recordings if not x.is_dropped]

    def note_release(self, size: int) -> None:
        self._released += size

    def held_bytes(self) -> int:
        with self._lock:
            pools = sum(x.bytes for x in self._pools)
        return pools + sum(int(x.driver_bytes) for x in self.recordings())

    def make_room(self, needed: int) -> bool:
        """As `has_room`, but it drops recordings if that helps."""
        cap = cap_of(self.gpu)
        if needed > cap:
            return False
        if self.held_bytes() + self._released + needed > cap:
            self._evict(cap - needed)
            self.empty_cache()
        return self.has_room(needed)

    def has_room(self, needed: int) -> bool:
        """Whether that many more bytes fit, under the cap and with as many to spare on the GPU."""
        is_under_cap = self.held_bytes() + self._released + needed <= cap_of(self.gpu)
        return is_under_cap and can_spare(self.gpu, needed)

    def _evict(self, most: int) -> None:
        """The least recently used go first."""
        waiting = sorted(self.recordings(), key=lambda x: -x.last_used)
        while waiting and self.held_bytes() > most:
            if not waiting[-1].is_lent():
                waiting[-1].drop()
            waiting.pop()

    def drop_all(self) -> bool:
        """Whether there was anything to drop."""
        had_any = bool(self.recordings())
        self._evict(-1)
        return had_any

    def empty_cache(self) -> None:
        """PyTorch has no way to give back one pool's memory alone."""
        if self._released:
            self._released = 0
            torch.cuda.empty_cache()


budgets: dict[int, Budget] = {}


def budget_of(gpu: int) -> Budget:
    return budgets.get(gpu) or budgets.setdefault(gpu, Budget(gpu))
