"""Times training steps under bfloat16 autocast: eager, Inductor and wick's back end.

Many processes take their first step at once. Then each is timed, while all the others sleep.
Last, each compiler restarts with the caches that it left, beside Dynamo with no back end.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing import connection
from pathlib import Path
from typing import Any

# Processes are forked from one that has imported PyTorch, and so must not have started CUDA.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import common_networks
import networks
import stock_networks
import torch
import varied_networks
from torch.backends import cudnn
from trial import DYNAMO, Settings, run_trial

SETS = {
    "core": common_networks.WORKLOADS | networks.WORKLOADS,
    "varied": varied_networks.WORKLOADS,
    "stock": stock_networks.WORKLOADS,
}
WORKLOADS = {name: workload for each in SETS.values() for name, workload in each.items()}
BACKENDS = ("inductor", "wick", "eager")  # The slowest to start comes first.
FIGURES = {
    "ms": "step ms",
    "gpu_ms": "GPU ms",
    "host_ms": "host ms",
    "peak_gb": "peak GB",
    "first_s": "first step s",
    "restart_s": "restart s",
}
PRELOADED = ["torch", "torch._dynamo", "transformers.modeling_utils"]
EXIT_SECONDS = 5
CONTEXT_GB = 0.8  # What CUDA holds for a process, beside its tensors.
EAGER_EXCESS_GB = 4  # What eager holds beyond a compiled step, on the whole.

Rows = dict[tuple[str, str], dict[str, Any]]  # By model and back end.


@dataclass(eq=False)
class Trial:
    name: str
    backend: str
    found: dict[str, Any] = field(default_factory=dict)

    def start(self, settings: Settings, folder: str) -> None:
        context = multiprocessing.get_context("forkserver")
        self.pipe, theirs = context.Pipe()
        caches = os.path.join(folder, f"{self.name}-{self.backend}")
        os.makedirs(caches, 0o700, exist_ok=True)
        arguments = WORKLOADS[self.name], self.backend, settings, caches
        self.process = context.Process(target=run_trial, args=(*arguments, theirs))
        self.process.start()
        theirs.close()

    @property
    def gigabytes(self) -> float:
        """The GPU's memory that it may hold now."""
        busy = WORKLOADS[self.name].gigabytes + EAGER_EXCESS_GB * (
            self.backend in ("eager", DYNAMO)
        )
        return CONTEXT_GB + float(self.found.get("idle_gb", busy))

    def listen(self) -> None:
        try:
            self.found = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            self.found = {"error": f"its process ended with {self.process.exitcode}"}

    @property
    def is_over(self) -> bool:
        return "error" in self.found or "restart_s" in self.found

    def finish(self) -> None:
        if not self.is_over:
            self.pipe.send("time")
            self.listen()
        self.process.join(EXIT_SECONDS)
        self.process.kill()


def take_first_steps(
    waiting: list[Trial], jobs: int, gigabytes: float, settings: Settings, folder: str
) -> list[Trial]:
    """Starts as many of those as the cores and the memory allow. Gives them as they got ready."""
    busy: dict[Any, Trial] = {}
    ready: list[Trial] = []
    while True:
        for trial in list(waiting):
            started = [*busy.values(), *(x for x in ready if not x.is_over)]
            fits = sum(x.gigabytes for x in (*started, trial)) <= gigabytes
            has_room = len(busy) < jobs and len(started) < len(BACKENDS) * jobs
            if not started or (fits and has_room):
                trial.start(settings, folder)
                busy[trial.pipe] = trial
                waiting.remove(trial)
        if not busy:
            return ready
        for pipe in connection.wait(list(busy)):
            ready.append(busy.pop(pipe))
            ready[-1].listen()
            if ready[-1].is_over:
                ready[-1].finish()


def run_trials(
    names: list[str], backends: list[str], jobs: int, gigabytes: float, *shared: Any
) -> Iterator[Trial]:
    # A model's back ends start near each other in time, so that they meet the same load.
    waiting = [
        Trial(name, backend)
        for first in range(0, len(names), jobs)
        for backend in backends
        for name in names[first : first + jobs]
    ]
    while waiting:
        # The last to get ready has run beside all the others, so there is memory for it.
        for trial in take_first_steps(waiting, jobs, gigabytes, *shared)[::-1]:
            trial.finish()
            yield trial


def print_row(name: str, backend: str, cells: list[str]) -> None:
    print(f"{name:16}{backend:14}{''.join(f'{x:>14}' for x in cells)}", flush=True)


def cells_of(row: dict[str, Any]) -> list[str]:
    if "error" in row:
        return [f"failed: {row['error']}"]
    return [f"{row[key]:.2f}" if key in row else "" for key in FIGURES]


def print_ratios(rows: Rows, names: list[str], peer: str) -> None:
    """wick's figures over the peer's. A model that either has failed on is named, and left out."""
    pairs = {x: (rows[x, "wick"], rows[x, peer]) for x in names}
    keys = [x for x in FIGURES if (x, peer) != ("first_s", "eager")]
    ratios = {
        key: {name: a[key] / b[key] for name, (a, b) in pairs.items() if a.get(key) and b.get(key)}
        for key in keys
    }
    compared = [name for name in names if any(name in x for x in ratios.values())]
    print()
    print_row("wick over", peer, [FIGURES[key] for key in keys])
    for name in names:
        cells = [f"{x[name]:.3f}" if name in x else "" for x in ratios.values()]
        print_row(name, "" if name in compared else "failed", cells)
    for label, combine in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        cells = [f"{combine(x.values()):.3f}" if x else "" for x in ratios.values()]
        print_row(label, f"of {len(compared)}", cells)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*SETS, *WORKLOADS]
    parser.add_argument("names", nargs="*", default=["core"], help=f"some of: {', '.join(known)}")
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="small models, for a CPU")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile at once")
    parser.add_argument("--no-restarts", action="store_true", help="start each process once")
    parser.add_argument("--json", type=Path, help="a file for the rows, with each kernel's time")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no model {min(unknown)}")
    return options


def main() -> int:
    options = parse_options()
    sets = [list(SETS[x]) for x in options.names if x in SETS]
    sets += [alone] if (alone := [x for x in options.names if x not in SETS]) else []
    names = list(dict.fromkeys(itertools.chain(*sets)))
    backends = [x for x in BACKENDS if x in options.backends]
    gigabytes = math.inf
    if options.device != "cpu":  # cuDNN's version decides which attention kernels PyTorch picks.
        print(torch.cuda.get_device_name(), torch.__version__, "cuDNN", cudnn.version())
        gigabytes = torch.cuda.mem_get_info()[0] / 1e9
    multiprocessing.set_forkserver_preload(PRELOADED)
    rounds = [(backends, Settings(options.device, options.small))]
    compilers = [x for x in backends if x != "eager"]
    if compilers and not options.no_restarts:
        rounds.append(([*compilers, DYNAMO], Settings(options.device, options.small, True)))
    rows: Rows = {}
    print_row("model", "back end", list(FIGURES.values()))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for contenders, settings in rounds:
            for trial in run_trials(names, contenders, options.jobs, gigabytes, settings, folder):
                rows.setdefault((trial.name, trial.backend), {}).update(trial.found)
                print_row(trial.name, trial.backend, cells_of(trial.found))
                if options.json:
                    listed = [{"model": x, "backend": y} | row for (x, y), row in rows.items()]
                    options.json.write_text(json.dumps(listed, indent=1))
    if "wick" in backends:
        peers = dict.fromkeys(x for contenders, _ in rounds for x in contenders if x != "wick")
        for each, peer in itertools.product(sets, peers):
            print_ratios(rows, each, peer)
    return any("error" in row for row in rows.values())


if __name__ == "__main__":
    sys.exit(main())
