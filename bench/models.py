"""Times training steps under bfloat16 autocast: eager, Inductor and wick's back end.

A row is printed for each first step, and again when that process has been timed. Then each compiler
restarts with the caches that it left, beside Dynamo with no back end.
"""

import argparse
import functools
import itertools
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import common_networks
import networks
import processes
import stock_networks
import varied_networks
from processes import Driver, Figures, Job
from trial import DYNAMO, Settings, measure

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
EAGER_EXCESS_GB = 4  # What eager holds beyond a compiled step, on the whole.

Rows = dict[tuple[str, str], Figures]  # By model and back end.


def jobs_of(names: Sequence[str], backends: list[str], settings: Settings) -> list[Job]:
    jobs = []
    for backend, name in itertools.product(backends, names):
        gigabytes = WORKLOADS[name].gigabytes + EAGER_EXCESS_GB * (backend in ("eager", DYNAMO))
        trial = functools.partial(measure, WORKLOADS[name], backend, settings)
        jobs.append(Job(name, backend, trial, gigabytes))
    return jobs


def print_row(name: str, backend: str, cells: list[str]) -> None:
    print(f"{name:16}{backend:14}{''.join(f'{x:>14}' for x in cells)}", flush=True)


def cells_of(row: Figures) -> list[str]:
    if "error" in row:
        return [f"failed: {row['error']}"]
    return [f"{row[key]:.2f}" if key in row else "" for key in FIGURES]


def print_ratios(rows: Rows, names: list[str], peer: str) -> None:
    """wick's figures over the peer's. A model that lacks either is named, and left out."""
    pairs = {x: (rows.get((x, "wick"), {}), rows.get((x, peer), {})) for x in names}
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
        print_row(name, "" if name in compared else "no figures", cells)
    for label, combine in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        cells = [f"{combine(x.values()):.3f}" if x else "" for x in ratios.values()]
        print_row(label, f"of {len(compared)}", cells)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-restarts", action="store_true", help="start each process once")
    parser.add_argument("--json", type=Path, help="a file for the rows, with each kernel's time")
    return processes.parse_options(parser, SETS, ["core"], BACKENDS)


def write_rows(rows: Rows, path: Path) -> None:
    listed = [{"model": model, "backend": backend} | row for (model, backend), row in rows.items()]
    path.write_text(json.dumps(listed, indent=1))


def print_summary(rows: Rows, names: list[str]) -> None:
    backends = dict.fromkeys(backend for _, backend in rows)
    sets = [list(SETS[x]) for x in names if x in SETS]
    sets += [alone] if (alone := [x for x in names if x not in SETS]) else []
    peers = [x for x in (*BACKENDS, DYNAMO) if x in backends and x != "wick"]
    for each, peer in itertools.product(sets, peers if "wick" in backends else ()):
        print_ratios(rows, each, peer)


def main() -> int:
    options = parse_options()
    starts = [(options.contenders, Settings(options.device, options.small))]
    compilers = [x for x in options.contenders if x != "eager"]
    if compilers and not options.no_restarts:
        starts.append(([*compilers, DYNAMO], Settings(options.device, options.small, True)))
    rows: Rows = {}
    with Driver(options) as driver:
        driver.callback(print_summary, rows, options.names)
        print_row("model", "back end", list(FIGURES.values()))
        for names, start in itertools.product(driver.rounds(options.models), starts):
            for job, found in driver.run(jobs_of(names, *start)):
                row = rows.setdefault((job.model, job.contender), {})
                row.update(found)
                print_row(job.model, job.contender, cells_of(row))
                if options.json:
                    write_rows(rows, options.json)
    return any("error" in row for row in rows.values())


if __name__ == "__main__":
    sys.exit(main())
