"""Times replays: training steps that are bound by launches, and calls of 200 different lengths.

Every contender compiles in a process of its own, all at once. Then each is timed alone.
"""

import argparse
import functools
import multiprocessing
import random
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from workload import SelfAttention, perceptron

import wick

CONTENDERS: dict[str, dict[str, Any]] = {
    "Inductor, reduce-overhead": {"mode": "reduce-overhead"},
    "wick, reduce-overhead": {"backend": "wick", "mode": "reduce-overhead"},
    "wick": {"backend": "wick"},
    "wick, replay off": {"backend": "wick", "options": {"replay": False}},
}
PLAIN = "wick, replay off"
WIDTH, SHORTEST, LENGTHS, CALLS, CALLS_A_TURN = 256, 9, 200, 1000, 10
WARM_STEPS, BATCHES = 8, 5


class Block(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), SelfAttention(WIDTH, is_causal=True))
        self.feed = nn.Sequential(nn.LayerNorm(WIDTH), perceptron(nn.GELU, WIDTH, 4 * WIDTH, WIDTH))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Any:
        x = x + self.dropout(self.mix(x))
        return x + self.dropout(self.feed(x))


def blocks(depth: int, dropout: float = 0.0) -> nn.Module:
    return nn.Sequential(*(Block(dropout) for _ in range(depth)))


def encoder(depth: int) -> nn.Module:
    """PyTorch's own layers, whose attention has dropout."""
    layers = (
        nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(depth)
    )
    return nn.Sequential(*layers)


TRAINED: dict[str, Callable[[int], nn.Module]] = {
    "perceptron": lambda depth: perceptron(nn.GELU, *[WIDTH] * (2 * depth + 1)),
    "transformer": functools.partial(blocks, dropout=0.1),
    "encoder": encoder,
}


def seconds_of(work: Callable[[], Any], device: str) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def prepare_training(name: str, contender: str, device: str, small: bool) -> Callable[[], Any]:
    """A step is the forward and backward passes under bfloat16 autocast."""
    model = TRAINED[name](1 if small else 4).to(device)
    run = torch.compile(lambda x: model(x).float().square().mean(), **CONTENDERS[contender])
    batches = [torch.randn(4, 64, WIDTH, device=device) for _ in range(2 if small else 20)]

    def steps(count: int = len(batches)) -> None:
        for batch in batches[:count]:
            model.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                loss = run(batch)
            loss.backward()

    def measure() -> dict[str, float]:
        seconds = statistics.median(seconds_of(steps, device) for _ in range(BATCHES))
        return {contender: 1e3 * seconds / len(batches)}

    steps(WARM_STEPS)
    return measure


def prepare_lengths(order: str, contender: str, device: str, small: bool) -> Callable[[], Any]:
    """The time includes recording, but nothing that a process does once: a plain twin has met every
    length, and a length that is not timed has been replayed. The twin is timed too, by turns, since
    a host's speed drifts by more than the two differ.
    """
    model = blocks(1 if small else 4).to(device, torch.bfloat16).eval()
    lengths = list(range(SHORTEST, SHORTEST + (4 if small else LENGTHS))) * (CALLS // LENGTHS)
    lengths.sort()
    if order == "shuffled":
        random.Random(0).shuffle(lengths)
    inputs = {n: torch.randn(1, n, WIDTH, device=device, dtype=torch.bfloat16) for n in lengths}
    twin = torch.compile(model, dynamic=True, **CONTENDERS[PLAIN])
    run = torch.compile(model, dynamic=True, **CONTENDERS[contender])

    @torch.no_grad()
    def call(compiled: Any, each: Any) -> None:
        for length in each:
            compiled(inputs[length])

    def measure() -> dict[str, float]:
        seconds, turns = {contender: 0.0, PLAIN: 0.0}, [(contender, run), (PLAIN, twin)]
        for start in range(0, len(lengths), CALLS_A_TURN):
            some = lengths[start : start + CALLS_A_TURN]
            for name, compiled in turns:
                seconds[name] += seconds_of(functools.partial(call, compiled, some), device)
            turns.reverse()
        return {name: 1e3 * total / len(lengths) for name, total in seconds.items()}

    call(twin, inputs)
    inputs[SHORTEST - 1] = inputs[SHORTEST][:, 1:].clone()
    call(run, [SHORTEST - 1] * WARM_STEPS * 2)
    return measure


def trial(prepare: Any, arguments: tuple[Any, ...], ready: Any, turn: Any) -> Any:
    """Gives the milliseconds by contender, and what this process has replayed."""
    torch.manual_seed(0)
    try:
        measure = prepare(*arguments)
    finally:
        ready.wait()
    with turn:
        times = measure()
    if compiler := sys.modules.get("torch._inductor.async_compile"):
        compiler.shutdown_compile_workers()
    return times, wick.replay_stats()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="small models, for a CPU")
    options = parser.parse_args()
    trainers = [x for x in CONTENDERS if x != PLAIN]
    rows: list[tuple[Any, str, str]] = [
        (prepare_training, name, x) for name in TRAINED for x in trainers
    ]
    rows += [(prepare_lengths, order, "wick") for order in ("shuffled", "sorted")]
    if options.small:
        rows = [rows[1], rows[-1]]
    context = multiprocessing.get_context("spawn")
    print(f"{'work':14}{'back end':28}{'ms a call':>10}{'replays':>9}{'graphs':>8}{'MB held':>9}")
    with context.Manager() as manager, ProcessPoolExecutor(len(rows), context) as pool:
        shared = manager.Barrier(len(rows)), manager.Lock()
        trials = [
            pool.submit(trial, prepare, (*names, options.device, options.small), *shared)
            for prepare, *names in rows
        ]
        for (_, name, contender), each in zip(rows, trials, strict=True):
            if error := each.exception():
                print(f"{name:14}{contender:28}failed: {error!r:.200}")
                continue
            times, stats = each.result()
            replays, graphs, held = stats.values()
            for timed, ms in times.items():
                counts = f"{replays:9}{graphs:8}{held / 1e6:9.0f}" if timed == contender else ""
                print(f"{name:14}{timed:28}{ms:10.3f}{counts}")
    return any(x.exception() for x in trials)


if __name__ == "__main__":
    sys.exit(main())
