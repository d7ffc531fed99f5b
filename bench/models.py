"""Times training steps under bfloat16 autocast: eager, Inductor and wick's back end.

Each compiler meets each model in a process of its own, with empty caches.
"""

import argparse
import fcntl
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from networks import NAMES, network
from torch.backends import cudnn

import wick

BACKENDS = ("eager", "inductor", "wick")
CACHES = ("WICK_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
BATCHES, STEPS = 5, 4
WICKS_PASSES = """has_refused_write check_one_hot_classes guard_arithmetic MutableMemory _rewrite
    repeat_random_numbers take_snapshots round_repeated_halves _compile"""


class Stopwatch:
    """The time spent in a back end's own compiler, which AOTAutograd calls for each graph."""

    def __init__(self, backend: str) -> None:
        self.seconds, self._depth = 0.0, 0
        if backend == "wick":
            from wick import _compile
            from wick._compile import miniatures

            for name in WICKS_PASSES.split():
                self._watch(_compile, name)
            self._watch(miniatures, "without_modes")
        elif backend == "inductor":
            from torch._inductor import compile_fx

            self._watch(compile_fx, "_recursive_joint_graph_passes")
            self._watch(compile_fx, "_compile_fx_inner")

    def _watch(self, module: Any, name: str) -> None:
        function = getattr(module, name)

        def timed(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            self._depth += 1
            try:
                return function(*args, **kwargs)
            finally:
                self._depth -= 1
                if not self._depth:
                    self.seconds += time.perf_counter() - start

        setattr(module, name, timed)


def milliseconds(step: Callable[[], None], device: str) -> float:
    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        if device != "cpu":
            torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start) / count

    batch(2)
    return statistics.median(batch(STEPS) for _ in range(BATCHES))


def measure(name: str, backend: str, options: argparse.Namespace) -> dict[str, float]:
    """A step is the forward and backward passes, with dropout. The optimizer is left out."""
    device = options.device
    model, batch = network(name, device, options.small)
    run = model if backend == "eager" else torch.compile(model, backend=backend)

    def step() -> None:
        model.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            loss = run(**batch).loss
        loss.backward()

    found = {"own_s": 0.0, "other_s": 0.0, "peak_gb": 0.0}
    # Processes may compile together, but each is timed alone.
    with options.lock.open("w") as lock:
        if backend != "eager":
            fcntl.flock(lock, fcntl.LOCK_SH)
            watch, start = Stopwatch(backend), time.perf_counter()
            step()
            found |= {
                "own_s": watch.seconds,
                "other_s": time.perf_counter() - start - watch.seconds,
            }
            model.zero_grad()
            torch.cuda.empty_cache()
        fcntl.flock(lock, fcntl.LOCK_EX)
        found["ms"] = milliseconds(step, device)
        if device != "cpu":
            torch.cuda.reset_peak_memory_stats()
            step()
            found["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
            model.zero_grad()
            torch.cuda.empty_cache()
    assert wick.stats()["fallbacks"] == 0
    return found


def in_new_process(name: str, backend: str, lock: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *sys.argv, "--one", name, backend, "--lock", str(lock)]
        printed = subprocess.check_output(command, env=os.environ | dict.fromkeys(CACHES, folder))
    found: dict[str, float] = json.loads(printed.splitlines()[-1])
    print(name, backend, found, file=sys.stderr, flush=True)
    return found


def print_table(found: dict[tuple[str, str], dict[str, float]], names: list[str]) -> None:
    print("model     backend    step ms  peak GB  own compile s  Dynamo, AOTAutograd and one run s")
    for (name, backend), row in found.items():
        print(
            f"{name:9} {backend:9} {row['ms']:8.2f} {row['peak_gb']:8.2f} "
            f"{row['own_s']:14.2f} {row['other_s']:13.2f}"
        )
    for what, key, peer in (
        ("step", "ms", "eager"),
        ("step", "ms", "inductor"),
        ("own compile time", "own_s", "inductor"),
    ):
        ratios = [found[name, "wick"][key] / found[name, peer][key] for name in names]
        print(f"wick's {what} is {statistics.geometric_mean(ratios):.3f} x {peer}'s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"some of: {', '.join(NAMES)}")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="the tests' models, for a CPU")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile at once")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--lock", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(json.dumps(measure(options.one[0], options.one[1], options)))
    if options.device != "cpu":  # cuDNN's version decides which attention kernels PyTorch picks.
        print(torch.cuda.get_device_name(), torch.__version__, "cuDNN", cudnn.version())
    pairs = [(name, backend) for name in options.names for backend in BACKENDS]
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(lambda pair: in_new_process(pair[0], pair[1], Path(lock.name)), pairs))
    print_table(dict(zip(pairs, rows, strict=True)), options.names)


if __name__ == "__main__":
    main()
