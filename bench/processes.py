"""Runs the contenders of a benchmark of models, each in a process and with caches of its own.

Many compile at once. Then each is timed, while all the others sleep. The models go in rounds, so a
run that is stopped has the figures of those that came first.
"""

import argparse
import contextlib
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from multiprocessing import connection
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

# Processes are forked from one that has imported PyTorch, and so must not have started CUDA.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
from torch.backends import cudnn

import wick

CACHES = ("WICK_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
PRELOADED = ["torch", "torch._dynamo", "transformers.modeling_utils"]
EXIT_SECONDS = 5
CONTEXT_GB = 0.8  # What CUDA holds for a process, beside its tensors.
ALIVE_FOR_EACH_JOB = 3  # Processes, with those that sleep.

Figures = dict[str, Any]
# It reports the figures so far, and returns when the other processes have had a turn, and sleep.
AwaitTurn = Callable[[Figures], None]


class Job(NamedTuple):
    model: str
    contender: str  # A later job with the same two names finds the caches that this one leaves.
    measure: Callable[[AwaitTurn], Figures]
    gigabytes: float  # About the most of the GPU's memory that its tensors take.


# ---- In a job's process ----


def _stop_inductors_workers() -> None:
    if compiler := sys.modules.get("torch._inductor.async_compile"):
        compiler.shutdown_compile_workers()


def _run_job(job: Job, caches: str, parent: Connection) -> None:
    def await_turn(found: Figures) -> None:
        _stop_inductors_workers()
        parent.send((found, torch.cuda.memory_reserved() / 1e9))
        parent.recv()

    os.environ.update(dict.fromkeys(CACHES, caches))
    torch.manual_seed(0)
    try:
        found = job.measure(await_turn)
        if fallbacks := wick.stats()["fallbacks"]:
            raise RuntimeError(f"{fallbacks} calls fell back to ATen")
    except Exception as error:
        traceback.print_exc()
        found = {"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]}
    _stop_inductors_workers()
    parent.send((found, None))


# ---- In the benchmark's own ----


class _Process:
    def __init__(self, job: Job, folder: str) -> None:
        self.job, self.is_over = job, False
        self.gigabytes = CONTEXT_GB + job.gigabytes  # That it may hold now.
        context = multiprocessing.get_context("forkserver")
        self.pipe, theirs = context.Pipe()
        caches = os.path.join(folder, f"{job.model}-{job.contender.replace(' ', '_')}")
        os.makedirs(caches, 0o700, exist_ok=True)
        self._process = context.Process(target=_run_job, args=(job, caches, theirs))
        self._process.start()
        theirs.close()

    def listen(self) -> Figures:
        found: Figures
        try:
            found, idle_gigabytes = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            found = {"error": f"its process ended with {self._process.exitcode}"}
            idle_gigabytes = None
        if idle_gigabytes is None:
            self._process.join(EXIT_SECONDS)
            self.stop()
        else:
            self.gigabytes = CONTEXT_GB + idle_gigabytes
        return found

    def take_turn(self) -> Figures:
        with contextlib.suppress(BrokenPipeError):  # It has died, which `listen` reports.
            self.pipe.send("time")
        return self.listen()

    def stop(self) -> None:
        self.is_over = True
        self._process.kill()


class Driver(contextlib.ExitStack):
    """Within it, SIGTERM raises SystemExit, so that a benchmark can still print what it has."""

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self._most_busy, self._gigabytes = options.jobs, math.inf
        if options.device != "cpu":  # cuDNN's version decides which attention kernels are picked.
            print(torch.cuda.get_device_name(), torch.__version__, "cuDNN", cudnn.version())
            self._gigabytes = torch.cuda.mem_get_info()[0] / 1e9
        multiprocessing.set_forkserver_preload(PRELOADED)
        self._folder = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        self.callback(signal.signal, signal.SIGTERM, handler)

    def rounds(self, models: Sequence[str]) -> list[Sequence[str]]:
        """Inductor takes about as long to start as all the others, so it gets half of the jobs."""
        size = max(self._most_busy // 2, 1)
        return [models[first : first + size] for first in range(0, len(models), size)]

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Figures]]:
        """Gives each report as it comes: one whenever a job awaits its turn, and one at its end."""
        waiting = list(jobs)
        while waiting:
            ready: list[_Process] = []
            yield from self._get_ready(waiting, ready)
            while ready := [x for x in ready if not x.is_over]:
                # The last to get ready has run beside all the others, so there is memory for it.
                for process in reversed(ready):
                    yield process.job, process.take_turn()

    def _get_ready(
        self, waiting: list[Job], ready: list[_Process]
    ) -> Iterator[tuple[Job, Figures]]:
        """Starts as many as the cores and the memory allow, and waits until none is busy."""
        busy: dict[Any, _Process] = {}
        while True:
            for job in list(waiting):
                if self._has_room(job, busy.values(), ready):
                    process = _Process(job, self._folder)
                    self.callback(process.stop)
                    busy[process.pipe] = process
                    waiting.remove(job)
            if not busy:
                return
            for process in map(busy.pop, connection.wait(list(busy))):
                yield process.job, process.listen()
                if not process.is_over:
                    ready.append(process)

    def _has_room(self, job: Job, busy: Collection[_Process], ready: list[_Process]) -> bool:
        alive = [*busy, *ready]
        gigabytes = CONTEXT_GB + job.gigabytes + sum(x.gigabytes for x in alive)
        return not alive or (
            gigabytes <= self._gigabytes
            and len(busy) < self._most_busy
            and len(alive) < ALIVE_FOR_EACH_JOB * self._most_busy
        )


def parse_options(
    parser: argparse.ArgumentParser,
    sets: Mapping[str, Collection[str]],
    usual: list[str],
    contenders: Collection[str],
) -> argparse.Namespace:
    """Its `models` are what `names` stands for. `usual` may name a model that is in no set."""
    known = dict.fromkeys([*sets, *(x for each in sets.values() for x in each), *usual])
    parser.add_argument("names", nargs="*", default=usual, help=f"some of: {', '.join(known)}")
    parser.add_argument("--contenders", nargs="+", choices=contenders, default=contenders)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="small models, for a CPU")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile at once")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no model {min(unknown)}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    options.models = list(dict.fromkeys(x for y in options.names for x in sets.get(y, [y])))
    options.contenders = [x for x in contenders if x in options.contenders]
    return options
