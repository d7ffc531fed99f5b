"""Times calls at batch 1: eager, Inductor and wick's back end, each with and without CUDA graphs.

The floor is the time that the GPU takes just to read a decoder's weights and cache. `generate` is
transformers', with a static cache, and its time is for one token.
"""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from processes import AwaitTurn, Driver, Figures, Job, parse_options
from serving_networks import SETS, language_model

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
WARM_UP_CALLS, BATCHES, BATCH_SECONDS = 4, 5, 0.04
TURNS = 3  # The contenders are timed in turn, since a host's speed drifts.
HOST_CALLS = 15
PROMPT_TOKENS, NEW_TOKENS = 32, 64
GIGABYTES = 6  # About the most that a model takes as it is built, in float32.


class Trial(NamedTuple):
    model: str
    contender: str
    device: str
    small: bool


class Ready(NamedTuple):
    call: Callable[[], torch.Tensor]
    steps: int = 1  # In a call.
    floor_bytes: int = 0


def ready_to_call(trial: Trial) -> Ready:
    with torch.device(trial.device):
        model, inputs, floor_bytes = MODELS[trial.model](trial.small)
    settings = CONTENDERS[trial.contender]
    run = torch.compile(model.eval(), **settings) if settings else model.eval()
    return Ready(lambda: run(*inputs), floor_bytes=floor_bytes)


def ready_to_generate(trial: Trial) -> Ready:
    import transformers

    with torch.device(trial.device):
        model: Any = language_model(trial.small).eval()
        prompt = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS))
    options: dict[str, Any] = {"disable_compile": True}
    if settings := CONTENDERS[trial.contender]:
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
def measure(trial: Trial, await_turn: AwaitTurn) -> Figures:
    ready = ready_to_generate(trial) if trial.model == GENERATE else ready_to_call(trial)
    for _ in range(WARM_UP_CALLS if ready.steps == 1 else 2):
        result = ready.call().double().cpu().numpy()
    times = []
    for _ in range(TURNS):
        await_turn({})
        times.append(milliseconds(ready.call, trial.device) / ready.steps)
    found = {"ms": statistics.median(times), "result": result}
    if trial.device != "cpu" and trial.model != GENERATE:
        found["host_ms"] = host_milliseconds(ready.call)
    if ready.floor_bytes and trial.contender == "wick":
        found["floor"] = floor_milliseconds(ready.floor_bytes, trial.device)
    return found


def jobs_of(models: Sequence[str], options: argparse.Namespace) -> list[Job]:
    trials = (
        Trial(x, y, options.device, options.small) for y in options.contenders for x in models
    )
    return [Job(x.model, x.contender, functools.partial(measure, x), GIGABYTES) for x in trials]


def difference(model: str, got: Any, wanted: Any) -> str:
    if model == GENERATE:
        same = int((got == wanted).cumprod().sum())
        return f"the first {same} of {len(wanted)} tokens are eager's"
    return f"differs from eager by {abs(got - wanted).max() / abs(wanted).max():.1e} of its largest"


def print_model(model: str, rows: dict[str, Figures]) -> None:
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


def print_ratios(by_model: dict[str, dict[str, Figures]]) -> None:
    pairs = {x: [rows.get(y, {}).get("ms") for y in ("wick", PEER)] for x, rows in by_model.items()}
    ratios = {model: own / peer for model, (own, peer) in pairs.items() if own and peer}
    if ratios:
        print(f"\nwick over {PEER}")
    for model, ratio in ratios.items():
        print(f"{model:32}{ratio:9.3f}")
    for name, models in SETS.items():
        if set(models) <= set(ratios):
            mean = statistics.geometric_mean(ratios[x] for x in models)
            print(f"{f'geometric mean of {name}':32}{mean:9.3f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    options = parse_options(parser, SETS, ["core", GENERATE], list(CONTENDERS))
    by_model: dict[str, dict[str, Figures]] = {x: {} for x in options.models}
    with Driver(options) as driver:
        driver.callback(print_ratios, by_model)
        print(f"{'model':14}{'contender':18}{'ms':>9}{'host ms':>9}", flush=True)
        for models in driver.rounds(options.models):
            for job, found in driver.run(jobs_of(models, options)):
                if found:
                    by_model[job.model][job.contender] = found
            for model in models:
                print_model(model, {x: by_model[model][x] for x in options.contenders})
            sys.stdout.flush()
    return any("error" in row for rows in by_model.values() for row in rows.values())


if __name__ == "__main__":
    sys.exit(main())
