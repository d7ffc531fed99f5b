"""One back end on one model, in a process of its own.

It takes a first step, reports, and waits for its turn to be timed. A step is the forward and
backward passes under bfloat16 autocast, with dropout. The optimizer is left out.
A restart has the caches that an earlier process left, and ends after its first step.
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


def stop_inductors_workers() -> None:
    if compiler := sys.modules.get("torch._inductor.async_compile"):
        compiler.shutdown_compile_workers()


def _measure(workload: Workload, backend: str, settings: Settings, parent: Connection) -> None:
    device = settings.device
    torch.manual_seed(0)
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
    found: dict[str, Any] = {"first_s": time.perf_counter() - start, "first_loss": loss}
    if settings.is_restart:
        stop_inductors_workers()
        parent.send({"restart_s": found["first_s"], "restart_loss": loss})
        return
    step()  # Some models change their state in a first step, and are then compiled again.
    model.zero_grad()
    stop_inductors_workers()
    gc.collect()
    if device != "cpu":
        torch.cuda.empty_cache()
        found["idle_gb"] = torch.cuda.memory_reserved() / 1e9
    parent.send(found)
    parent.recv()
    found["ms"] = _milliseconds(step, device)
    if device != "cpu":
        found["host_ms"] = _host_milliseconds(step, device)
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
        stop_inductors_workers()
        parent.send({"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]})
