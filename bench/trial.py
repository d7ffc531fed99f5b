"""One back end on one model, in a process of its own.

It takes a first step, reports, and waits for its turn to be timed. A step is the forward and
backward passes under bfloat16 autocast, with dropout. The optimizer is left out.
A restart has the caches that an earlier process left, and ends after its first step.
"""

import gc
import statistics
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from processes import AwaitTurn, Figures
from workload import Workload

DYNAMO = "dynamo"  # Its graphs run eagerly, so a first step has only what every back end pays.
BATCHES, STEPS, PROFILED_STEPS = 5, 4, 2


class Settings(NamedTuple):
    device: str
    small: bool
    is_restart: bool = False


def _wait(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def _milliseconds(step: Callable[[], Any], device: str) -> float:
    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        _wait(device)
        return 1e3 * (time.perf_counter() - start) / count

    batch(2)
    return statistics.median(batch(STEPS) for _ in range(BATCHES))


def _host_milliseconds(step: Callable[[], Any], device: str) -> float:
    """How long a step takes to return, if it starts with the GPU idle."""

    def once() -> float:
        _wait(device)
        start = time.perf_counter()
        step()
        return 1e3 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(BATCHES))


def _kernel_milliseconds(step: Callable[[], Any]) -> dict[str, float]:
    """By name, with copies and fills. It comes last, since a profiler slows later launches.

    A kernel may start early, and wait for the one before. That time counts only once.
    """
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(PROFILED_STEPS):
            step()
        torch.cuda.synchronize()
    recording: Any = profile.profiler
    nanoseconds: Counter[str] = Counter()
    events = recording.kineto_results.events()
    on_gpu = (x for x in events if x.device_type().name == "CUDA" and not x.is_user_annotation())
    latest_end = 0
    for event in sorted(on_gpu, key=lambda x: x.end_ns()):
        nanoseconds[event.name()] += event.end_ns() - max(event.start_ns(), latest_end)
        latest_end = event.end_ns()
    return {name: total / 1e6 / PROFILED_STEPS for name, total in nanoseconds.most_common()}


def measure(workload: Workload, backend: str, settings: Settings, await_turn: AwaitTurn) -> Figures:
    device = settings.device
    with torch.device(device):
        model, batch = workload.build(settings.small)
    model.train().to(device)
    known_as = "eager" if backend == DYNAMO else backend
    run = model if backend == "eager" else torch.compile(model, backend=known_as)

    def step() -> Any:
        model.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            output = run(**batch)
        loss = getattr(output, "loss", output)
        del output
        loss.backward()
        return loss.detach()

    _wait(device)
    start = time.perf_counter()
    loss = float(step())
    seconds = time.perf_counter() - start
    if settings.is_restart:
        return {"restart_s": seconds, "restart_loss": loss}
    step()  # Some models change their state in a first step, and are then compiled again.
    model.zero_grad()
    gc.collect()
    if device != "cpu":
        torch.cuda.empty_cache()
    await_turn({"first_s": seconds, "first_loss": loss})
    found: Figures = {"ms": _milliseconds(step, device)}
    if device != "cpu":
        found["host_ms"] = _host_milliseconds(step, device)
        model.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        step()
        found["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
        found["kernels"] = _kernel_milliseconds(step)
        found["gpu_ms"] = sum(found["kernels"].values())
    return found
