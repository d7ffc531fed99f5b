"""Runs wick-targets, then the same work in PyTorch, and prints them beside the floor."""

import argparse
import json
import math
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

Work = Callable[[], object]
Graph = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]

ROWS, COLUMNS = 16384, 4096
BATCHES, BATCH_SECONDS, WARM_SECONDS = 9, 0.03, 0.5


def add_rms_norm(x: torch.Tensor, r: torch.Tensor, w: torch.Tensor) -> object:
    h = x + r
    return h, functional.rms_norm(h, [COLUMNS], w, 1e-6)


GRAPHS: dict[str, Graph] = {
    "bias-gelu": lambda x, r, w: functional.gelu(x + w, approximate="tanh"),
    "swiglu": lambda x, r, w: functional.silu(x) * r,
    "add-rms-norm": add_rms_norm,
    "add-layer-norm": lambda x, r, w: functional.layer_norm(x + r, [COLUMNS], w, w),
    "scaled-softmax": lambda x, r, w: torch.softmax(x * 0.125 + r, -1),
    "column-sum": lambda x, r, w: (x * r).sum(0),
}


def microseconds_in_turn(contenders: dict[str, Work], device: str) -> dict[str, float]:
    """The median time of a call in back-to-back batches, which take turns."""

    def batch(work: Work, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            work()
        if device != "cpu":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    def warm_up(work: Work) -> int:
        batch(work, 2)
        return math.ceil(BATCH_SECONDS / batch(work, math.ceil(WARM_SECONDS / batch(work, 1))))

    counts = {name: warm_up(work) for name, work in contenders.items()}
    rounds = [{k: batch(work, counts[k]) for k, work in contenders.items()} for _ in range(BATCHES)]
    return {name: 1e6 * statistics.median(each[name] for each in rounds) for name in contenders}


def adamw_peers(lengths: list[int], dtype: torch.dtype, device: str) -> dict[str, Work]:
    parameters = [torch.randn(length, dtype=dtype, device=device) for length in lengths]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return {"fused=True": torch.optim.AdamW(parameters, fused=True).step}


def graph_peers(graph: Graph, dtype: torch.dtype, device: str, compiles: bool) -> dict[str, Work]:
    x, r = (torch.randn(ROWS, COLUMNS, dtype=dtype, device=device) for _ in range(2))
    w = torch.randn(COLUMNS, dtype=dtype, device=device)
    peers: dict[str, Work] = {"eager": lambda: graph(x, r, w)}
    if compiles:
        compiled = torch.compile(graph, dynamic=False)
        peers["torch.compile"] = lambda: compiled(x, r, w)
    return peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    options = parser.parse_args()

    command = [str(options.build / "wick-targets"), "--json", "--device", options.device]
    found = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(f"PyTorch {torch.__version__} on {options.device}. Times are in microseconds.")
    for row in map(json.loads, found.splitlines()):
        line = f"{row['name']:32} {row['value']:7.3f} {row['unit']:14}"
        if row["unit"] == "x floor":
            kind, name, dtype_name = row["name"].split()
            dtype = getattr(torch, dtype_name)
            if kind == "adamw":
                peers = adamw_peers(row["lengths"], dtype, options.device)
            else:
                peers = graph_peers(GRAPHS[name], dtype, options.device, options.compile)
            line += f" floor {row['reference_us']:.0f}, wick {row['us']:.0f}"
            for peer, us in microseconds_in_turn(peers, options.device).items():
                line += f", {peer} {us:.0f}"
        elif row["us"]:
            line += f" reference {row['reference_us']:.2f}, wick {row['us']:.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
