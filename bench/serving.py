"""Times calls at batch 1: eager, Inductor and wick's back end, each with and without CUDA graphs.

Many processes compile at once. Then each is timed, while all the others sleep. The floor is the
time that the GPU takes just to read a decoder's weights and cache. `generate` is transformers',
with a static cache, and its time is for one token.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

# Processes are forked from one that has imported PyTorch, and so must not have started CUDA.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
from serving_networks import SETS, language_model
from trial import CACHES, stop_inductors_workers

import wick

MODELS = {name: build for each in SETS.values() for name, build in each.items()}
GENERATE = "generate"
# The arguments of torch.compile. The slowest to start come first.
CONTENDERS: dict[str, dict[str, Any] | None] = {
    "reduce-overhead": {"backend": "inductor", "mode": "reduce-overhead"},
    "inductor": {"backend": "inductor", "mode": None},
    "wick": {"backend": "wick", "mode": None},
    "wick, no replay": {"backend": "wick", "mode": None, "options": {"replay": False}},
    "eager": None,
}
PEER = "reduce-overhead"
PRELOADED = ["torch", "torch._dynamo", "transformers.modeling_utils"]
WARM_UP_CALLS, BATCHES, BATCH_SECONDS = 4, 5, 0.04
HOST_CALLS = 15
PROMPT_TOKENS, NEW_TOKENS = 32, 64
EXIT_SECONDS = 5


class Job(NamedTuple):
    model: str
    contender: str
    device: str
    small: bool


class Ready(NamedTuple):
    call: Callable[[], torch.Tensor]
    steps: int = 1  # In a call.
    floor_bytes: int = 0


def ready_to_call(job: Job) -> Ready:
    with torch.device(job.device):
        model, inputs, floor_bytes = MODELS[job.model](job.small)
    settings = CONTENDERS[job.contender]
    run = torch.compile(model.eval(), **settings) if settings else model.eval()
    return Ready(lambda: run(*inputs), floor_bytes=floor_bytes)


def ready_to_generate(job: Job) -> Ready:
    import transformers

    with torch.device(job.device):
        model: Any = language_model(job.small).eval()
        prompt = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS))
    options: dict[str, Any] = {"disable_compile": True}
    if settings := CONTENDERS[job.contender]:
        options = {"compile_config": transformers.CompileConfig(**settings)}
        options["compile_config"]._compile_all_devices = True
    options |= {"max_new_tokens": NEW_TOKENS, "do_sample": False, "cache_implementation": "static"}
    return Ready(lambda: model.generate(prompt, **options)[0, PROMPT_TOKENS:], NEW_TOKENS)


def milliseconds(call: Callable[[], Any], device: str) -> float:
    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        if device != "cpu":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    count = max(round(BATCH_SECONDS / batch(1)), 1)
    return 1e3 * statistics.median(batch(count) for _ in range(BATCHES if count > 1 else 3))


def host_milliseconds(call: Callable[[], Any]) -> float:
    """Until a call returns, from an idle GPU."""

    def once() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return 1e3 * statistics.median(once() for _ in range(HOST_CALLS))


def floor_milliseconds(size: int, device: str) -> float:
    """The faster of wick's and PyTorch's sums of so many bytes."""
    data = torch.rand(size // 4, device=device)
    sums = wick.fuse(lambda x: x.sum()), torch.sum
    for each in sums:
        each(data)
    return min(milliseconds(lambda each=each: each(data), device) for each in sums)  # type: ignore[misc]


@torch.no_grad()
def measure(job: Job, parent: Connection) -> None:
    torch.manual_seed(0)
    ready = ready_to_generate(job) if job.model == GENERATE else ready_to_call(job)
    for _ in range(WARM_UP_CALLS if ready.steps == 1 else 2):
        result = ready.call().double().cpu().numpy()
    stop_inductors_workers()
    parent.send({})
    parent.recv()
    found = {"ms": milliseconds(ready.call, job.device) / ready.steps, "result": result}
    if job.device != "cpu" and job.model != GENERATE:
        found["host_ms"] = host_milliseconds(ready.call)
    if ready.floor_bytes and job.contender == "wick":
        found["floor"] = floor_milliseconds(ready.floor_bytes, job.device)
    if fallbacks := wick.stats()["fallbacks"]:
        raise RuntimeError(f"{fallbacks} calls fell back to ATen")
    parent.send(found)


def run_job(job: Job, caches: str, parent: Connection) -> None:
    os.environ.update(dict.fromkeys(CACHES, caches))
    try:
        measure(job, parent)
    except Exception as error:
        traceback.print_exc()
        stop_inductors_workers()
        parent.send({"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]})


def listen(pipe: Connection) -> dict[str, Any]:
    try:
        found: dict[str, Any] = pipe.recv()
    except (EOFError, OSError):
        return {"error": "its process ended"}
    return found


def run_together(jobs: list[Job], folder: str) -> dict[Job, dict[str, Any]]:
    context = multiprocessing.get_context("forkserver")
    started = []
    for job in jobs:
        pipe, theirs = context.Pipe()
        process = context.Process(target=run_job, args=(job, tempfile.mkdtemp(dir=folder), theirs))
        process.start()
        theirs.close()
        started.append((job, pipe, process))
    found = {job: listen(pipe) for job, pipe, _ in started}
    for job, pipe, process in started:
        if "error" not in found[job]:
            pipe.send("time")
            found[job] = listen(pipe)
        process.join(EXIT_SECONDS)
        process.kill()
    return found


def difference(model: str, got: Any, wanted: Any) -> str:
    if model == GENERATE:
        same = int((got == wanted).cumprod().sum())
        return f"the first {same} of {len(wanted)} tokens are eager's"
    return f"differs from eager by {abs(got - wanted).max() / abs(wanted).max():.1e} of its largest"


def print_model(model: str, rows: dict[str, dict[str, Any]]) -> None:
    wanted = rows.get("eager", {}).get("result")
    for contender, row in rows.items():
        if "error" in row:
            print(f"{model:14}{contender:18} failed: {row['error']}")
            continue
        is_compared = wanted is not None and contender != "eager"
        note = difference(model, row["result"], wanted) if is_compared else ""
        host = f"{row['host_ms']:.3f}" if "host_ms" in row else ""
        print(f"{model:14}{contender:18}{row['ms']:9.3f}{host:>9}   {note}")
    if floor := rows.get("wick", {}).get("floor"):
        ratio = rows["wick"]["ms"] / floor
        print(f"{model:14}{'floor':18}{floor:9.3f}{'':9}   wick takes {ratio:.2f} x")


def print_ratios(by_model: dict[str, dict[str, dict[str, Any]]]) -> None:
    pairs = {x: [rows.get(y, {}).get("ms") for y in ("wick", PEER)] for x, rows in by_model.items()}
    ratios = {model: own / peer for model, (own, peer) in pairs.items() if own and peer}
    print(f"\nwick over {PEER}")
    for model, ratio in ratios.items():
        print(f"{model:32}{ratio:9.3f}")
    for name, models in SETS.items():
        if set(models) <= set(ratios):
            mean = statistics.geometric_mean(ratios[x] for x in models)
            print(f"{f'geometric mean of {name}':32}{mean:9.3f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*SETS, *MODELS, GENERATE]
    usual = ["core", GENERATE]
    parser.add_argument("names", nargs="*", default=usual, help=f"some of: {', '.join(known)}")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="small models, for a CPU")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile at once")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no model {min(unknown)}")
    return options


def main() -> int:
    options = parse_options()
    models = list(dict.fromkeys(x for name in options.names for x in SETS.get(name, [name])))
    contenders = [x for x in CONTENDERS if x in options.contenders]
    jobs = [Job(x, y, options.device, options.small) for y in contenders for x in models]
    multiprocessing.set_forkserver_preload(PRELOADED)
    found: dict[Job, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for first in range(0, len(jobs), options.jobs):
            found |= run_together(jobs[first : first + options.jobs], folder)
    by_model = {x: {y.contender: row for y, row in found.items() if y.model == x} for x in models}
    if options.device != "cpu":
        print(torch.cuda.get_device_name(), torch.__version__)
    print(f"{'model':14}{'contender':18}{'ms':>9}{'host ms':>9}")
    for model, rows in by_model.items():
        print_model(model, rows)
    print_ratios(by_model)
    return any("error" in row for row in found.values())


if __name__ == "__main__":
    sys.exit(main())
