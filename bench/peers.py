"""Runs wick-targets, then the same work in PyTorch and numexpr, beside the floor."""

import argparse
import ctypes
import json
import math
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numexpr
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

# numexpr has no reduction within an expression, so each line is a pass. It is faster to leave the
# reductions, in capitals, to NumPy.
PASSES = {
    "bias-gelu": "y = (x + w) * half * (1 + tanh((x + w) * (c1 + c3 * (x + w) ** 2)))",
    "swiglu": "y = x / (1 + exp(-x)) * r",
    "add-rms-norm": "h = x + r; y = h * h; s = MEAN y; y = h / sqrt(s + eps) * w",
    "add-layer-norm": "h = x + r; m = MEAN h; y = (h - m) ** 2; s = MEAN y; "
    "y = (h - m) / sqrt(s + eps) * w + w",
    "scaled-softmax": "y = x * eighth + r; m = MAX y; y = exp(y - m); s = SUM y; y = y / s",
    "column-sum": "h = x * r; y = DOWN h",
}
CONSTANTS = {"half": 0.5, "eighth": 0.125, "eps": 1e-6, "c1": 0.7978846, "c3": 0.0356774}


def numexpr_peer(passes: str, **tensors: torch.Tensor) -> Work:
    values = {k: torch.tensor(x).numpy() for k, x in CONSTANTS.items()}
    values |= {k: x.numpy() for k, x in tensors.items()}
    large = {k: torch.empty_like(tensors["x"]).numpy() for k in "hy"}

    def work() -> object:
        for target, source in (line.split(" = ") for line in passes.split("; ")):
            word, operand = source.split()[0], source[-1]
            if word == "DOWN":
                values[target] = values[operand].sum(0)
            elif word.isupper():
                values[target] = getattr(values[operand], word.lower())(-1, keepdims=True)
            else:
                values[target] = numexpr.evaluate(source, values, out=large[target])
        return values["y"]

    return work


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


def graph_peers(name: str, dtype: torch.dtype, device: str) -> dict[str, Work]:
    x, r = (torch.randn(ROWS, COLUMNS, dtype=dtype, device=device) for _ in range(2))
    w = torch.randn(COLUMNS, dtype=dtype, device=device)
    graph, compiled = GRAPHS[name], torch.compile(GRAPHS[name], dynamic=False)
    peers: dict[str, Work] = {
        "eager": lambda: graph(x, r, w),
        "Inductor": lambda: compiled(x, r, w),
    }
    if device == "cpu" and dtype == torch.float32:
        peers["numexpr"] = numexpr_peer(PASSES[name], x=x, r=r, w=w)
        wanted = graph(x, r, w)
        wanted = wanted[-1] if isinstance(wanted, tuple) else wanted
        torch.testing.assert_close(torch.tensor(peers["numexpr"]()), wanted, rtol=1e-2, atol=1e-2)
    return peers


def keep_freed_memory() -> None:
    """wick's outputs exist already, so a peer should not pay for fresh pages at each call."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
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
                peers = graph_peers(name, dtype, options.device)
            line += f" floor {row['reference_us']:.0f}, wick {row['us']:.0f}"
            for peer, us in microseconds_in_turn(peers, options.device).items():
                line += f", {peer} {us:.0f}"
        elif row["us"]:
            line += f" reference {row['reference_us']:.2f}, wick {row['us']:.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
