"""One back end on one model, in a process of its own with empty caches.

It takes a first step, reports, and waits for its turn to be timed. A step is the forward and
backward passes under bfloat16 autocast, with dropout. The optimizer is left out.
"""

import gc
import os
import statistics
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from workload import Workload

import wick

CACHES = ("WICK_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
BATCHES, STEPS, PROFILED_STEPS = 5, 4, 2


class Settings(NamedTuple):
    device: str
    small: bool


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


def _kernel_milliseconds(step: Callable[[], Any]) -> dict[str, float]:
    """By name, with copies and fills. It comes last, since a profiler slows later launches."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(PROFILED_STEPS):
            step()
        torch.cuda.synchronize()
    recording: Any = profile.profiler
    nanoseconds: Counter[str] = Counter()
    for event in recording.kineto_results.events():
        if event.device_type().name == "CUDA" and not event.is_user_annotation():
            nanoseconds[event.name()] += event.duration_ns()
    return {name: total / 1e6 / PROFILED_STEPS for name, total in nanoseconds.most_common()}


def _stop_inductors_workers() -> None:
    if compiler := sys.modules.get("torch._inductor.async_compile"):
        compiler.shutdown_compile_workers()


def _measure(workload: Workload, backend: str, settings: Settings, parent: Connection) -> None:
    device = settings.device
    torch.manual_seed(0)
    with torch.device(device):
        model, batch = workload.build(settings.small)
    model.train().to(device)
    run = model if backend == "eager" else torch.compile(model, backend=backend)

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
    found: dict[str, Any] = {"first_s": time.perf_counter() - start, "first_loss": loss}
    step()  # Some models change their state in a first step, and are then compiled again.
    model.zero_grad()
    _stop_inductors_workers()
    gc.collect()
    if device != "cpu":
        torch.cuda.empty_cache()
        found["idle_gb"] = torch.cuda.memory_reserved() / 1e9
    parent.send(found)
    parent.recv()
    found["ms"] = _milliseconds(step, device)
    if device != "cpu":
        model.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        step()
        found["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
        found["kernels"] = _kernel_milliseconds(step)
        found["gpu_ms"] = sum(found["kernels"].values())
    if fallbacks := wick.stats()["fallbacks"]:
        raise RuntimeError(f"{fallbacks} calls fell back to ATen")
    parent.send(found)


def run_trial(
    workload: Workload, backend: str, settings: Settings, caches: str, parent: Connection
) -> None:
    os.environ.update(dict.fromkeys(CACHES, caches))
    try:
        _measure(workload, backend, settings, parent)
    except Exception as error:
        traceback.print_exc()
        _stop_inductors_workers()
        parent.send({"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]})
