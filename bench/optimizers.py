"""Times AdamW with 8-bit state, and Muon, beside their floors and their peers."""

import argparse
import functools
import importlib
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from package import Bench, parameters
from peers import Work, keep_freed_memory, microseconds_in_turn
from torch import Tensor
from torch.utils._pytree import tree_map_only

import wick

Maker = Callable[[list[Tensor]], Any]

WIDTH, LAYERS, SMALL_WIDTH, SMALL_LAYERS = 768, 12, 128, 3
SMALL_SHARE = 16  # Of each tensor's length.
BFLOAT16_BYTES = 2
MOST_COMPILED_SHAPES = 16


def peer(module: str, name: str, **options: Any) -> Maker:
    return lambda params: getattr(importlib.import_module(module), name)(params, **options)


def torchao(params: list[Tensor]) -> Any:
    shapes = len({p.shape for p in params})
    if shapes > MOST_COMPILED_SHAPES:
        raise RuntimeError(f"it would compile a kernel for each of {shapes} shapes")
    return peer("torchao.optim", "AdamW8bit")(params)


def flashoptim(params: list[Tensor], bits: int | None) -> Any:
    """It would tune the kernels that make its state for each length. A step uses none of those."""
    for kernel in vars(importlib.import_module("flashoptim.optimizers")).values():
        if type(kernel).__name__ == "Autotuner":
            del kernel.configs[1:]
    return peer("flashoptim", "FlashAdamW", master_weight_bits=bits)(params)


# In the order that they are timed. The later ones are slow to compile.
OWN: dict[str, Maker] = {
    "wick, int8 and 24 bits": peer("wick.optim", "AdamW", state_dtype=torch.int8, master_bits=24),
    "wick, int8": peer("wick.optim", "AdamW", state_dtype=torch.int8),
    "wick, bfloat16 state": peer("wick.optim", "AdamW"),
}
PEERS: dict[str, Maker] = {
    "PyTorch fused, bfloat16 state": peer("torch.optim", "AdamW", fused=True),
    "bitsandbytes": peer("bitsandbytes.optim", "AdamW8bit"),
    "FlashOptim, 24 bits": functools.partial(flashoptim, bits=24),
    "FlashOptim": functools.partial(flashoptim, bits=None),
    "torchao": torchao,
}


# ---- Memory and launches ----


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The peers wrap their codes and scales in subclasses, or in objects of their own."""
    if isinstance(value, Tensor) and not hasattr(value, "__tensor_flatten__"):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from tensors_in(item)
    elif hasattr(value, "__dict__"):
        yield from tensors_in(vars(value))


def state_bytes(optimizer: Any) -> int:
    sizes = {x.data_ptr(): x.nbytes for x in tensors_in(optimizer.state)}
    return sum(sizes.values())


def temporary_megabytes(work: Work, device: str) -> float | None:
    """Runs it. On a GPU, gives how far its peak was above what it left allocated."""
    if device == "cpu":
        work()
        return None
    torch.cuda.reset_peak_memory_stats()
    work()
    return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e6


def kernels_of(work: Work, device: str) -> str:
    """A profiler may slow later launches, so this is asked only after all the timing."""
    before = wick.stats()["launches"]
    if device == "cpu":
        work()
        launches = wick.stats()["launches"] - before
        return f"{launches} launches of wick's" if launches else "launches not counted"
    on_gpu = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=on_gpu, acc_events=True) as profile:
        work()
        torch.cuda.synchronize()
    events = [x for x in profile.events() if x.device_type.name == "CUDA"]
    kernels = [x for x in events if not x.is_user_annotation]
    busy = sum(x.device_time for x in kernels)
    own = wick.stats()["launches"] - before
    return f"{len(kernels)} launches ({own} of wick's), which keep the GPU busy for {busy:,.0f}"


def memory_note(label: str, megabytes: float | None) -> str:
    return "" if megabytes is None else f"; {megabytes:,.1f} MB more {label}"


# ---- AdamW ----


@dataclass
class Entrant:
    step: Work
    state_per_element: float
    notes: str


def enter(make: Maker, params: list[Tensor], device: str) -> Entrant:
    optimizer = make(params)
    notes = memory_note("in the first step", temporary_megabytes(optimizer.step, device))
    before = wick.stats()["launches"]
    notes += memory_note("in a later one", temporary_megabytes(optimizer.step, device))
    if isinstance(optimizer, wick.optim.Optimizer):
        notes = f"; in {wick.stats()['launches'] - before} launch{notes}"
        saved = tree_map_only(Tensor, Tensor.cpu, optimizer.state_dict())
        load = functools.partial(make(params).load_state_dict, saved)
        notes += memory_note("while loading", temporary_megabytes(load, device))
    return Entrant(optimizer.step, state_bytes(optimizer) / sum(p.numel() for p in params), notes)


def bytes_moved(state_per_element: float) -> float:
    """The gradient is read, and the weight and the state are read and written."""
    return BFLOAT16_BYTES + 2 * (BFLOAT16_BYTES + state_per_element)


class Weights:
    """One of the lists, in bfloat16."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.device, share = name, options.device, SMALL_SHARE if options.small else 1
        row = Bench(options.build, self.device, False).from_c(f"adamw {name} bfloat16")
        self.floor_per_byte = row["reference_us"] / share / bytes_moved(2 * BFLOAT16_BYTES)
        self.params = parameters([n // share for n in row["lengths"]], torch.bfloat16, self.device)


def time_adamws(lists: list[Weights], makers: dict[str, Maker]) -> dict[str, Work]:
    """Each one's floor is its own bytes, at the rate of the floor of a step with bfloat16 state."""
    steps = {}
    for (label, make), weights in itertools.product(makers.items(), lists):
        title = f"{weights.name:5} {label:30}"
        try:
            each = enter(make, weights.params, weights.device)
        except Exception as error:
            if label in OWN:
                raise
            reason = str(error).strip().partition("\n")[0]
            print(f"  {title} did not run: {type(error).__name__}: {reason}", flush=True)
            continue
        steps[title] = each.step
        us = microseconds_in_turn({label: each.step}, weights.device)[label]
        floor = weights.floor_per_byte * bytes_moved(each.state_per_element)
        print(
            f"  {title} {us:9,.0f}, {us / floor:.2f}x its floor of {floor:,.0f}; "
            f"{each.state_per_element:.2f} bytes of state a parameter{each.notes}",
            flush=True,
        )
    return steps


# ---- Muon ----


def orthogonalised(x: Tensor, group: dict[str, Any]) -> Tensor:
    """Muon's products, on a stack of wide matrices that are already normalised."""
    a, b, c = group["ns_coefficients"]
    for _ in range(group["ns_steps"]):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def wide_and_normalised(matrices: list[Tensor]) -> list[Tensor]:
    """A stack for each shape."""
    wide = [(x.T if x.shape[0] > x.shape[1] else x) / x.norm() for x in matrices]
    shapes = dict.fromkeys(x.shape for x in wide)
    return [torch.stack([x for x in wide if x.shape == shape]) for shape in shapes]


def worst_error(kind: Maker, grads: list[Tensor]) -> float:
    """Of a first step's direction, against the same iteration in float64."""
    params = [torch.zeros_like(grad) for grad in grads]
    for p, grad in zip(params, grads, strict=True):
        p.grad = grad
    optimizer = kind(params)
    optimizer.step()
    group, errors = optimizer.param_groups[0], []
    for p, grad in zip(params, grads, strict=True):
        aspect = p.shape[0] / p.shape[1]
        exact = orthogonalised(wide_and_normalised([grad.double()])[0], group)[0]
        found = (p.T if aspect > 1 else p) / (-group["lr"] * max(aspect, 1) ** 0.5)
        errors.append(float((found - exact).norm() / exact.norm()))
    return max(errors)


def time_muon(options: argparse.Namespace) -> dict[str, Work]:
    device = options.device
    width, layers = (SMALL_WIDTH, SMALL_LAYERS) if options.small else (WIDTH, LAYERS)
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    params = [torch.randn(shape, device=device) for shape in shapes * layers]
    grads = [torch.randn_like(p) for p in params]
    for p, grad in zip(params, grads, strict=True):
        p.grad = grad
    print(f"Muon on {len(params)} float32 matrices of a GPT-2 of width {width}")

    kinds: dict[str, Any] = {"wick": wick.optim.Muon, "PyTorch": torch.optim.Muon}
    steps: dict[str, Work] = {label: kind(params).step for label, kind in kinds.items()}
    notes = {}
    for label, kind in kinds.items():
        notes[label] = f"; {worst_error(kind, grads[: len(shapes)]):.2%} from float64"
        notes[label] += memory_note("at its peak", temporary_megabytes(steps[label], device))
    stacks, group = wide_and_normalised(grads), torch.optim.Muon(params).defaults
    # Many CPUs multiply bfloat16 far more slowly than float32.
    for dtype in (torch.bfloat16, torch.float32) if device == "cpu" else (torch.bfloat16,):
        cast = [stack.to(dtype) for stack in stacks]
        label = f"batched products alone, {str(dtype).removeprefix('torch.')}"
        steps[label] = functools.partial(lambda xs: [orthogonalised(x, group) for x in xs], cast)
    times = microseconds_in_turn(steps, device)
    for label, us in times.items():
        ratio = us / times["wick"]
        print(f"  {label:33} {us:9,.0f}, {ratio:.2f}x wick's{notes.get(label, '')}", flush=True)
    return steps


def main() -> None:
    keep_freed_memory()
    parts = ("muon", "gpt2", "odd")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(parts)}")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="the default on a CPU")
    options = parser.parse_args()
    options.small |= options.device == "cpu"
    os.environ["WICK_CPU_TIER"] = "compile"  # Or a warm-up could end before the compiler does.
    place = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"PyTorch {torch.__version__} on {place}. Times are in microseconds.")
    chosen = options.parts or parts
    lists = [Weights(name, options) for name in parts if name in chosen and name != "muon"]
    for weights in lists:
        print(f"AdamW on {weights.name}: {sum(map(Tensor.numel, weights.params)):,} weights")
    timed = time_adamws(lists, OWN)
    if "muon" in chosen:
        timed |= {f"muon  {label}": step for label, step in time_muon(options).items()}
    if lists:
        print("AdamW's peers")
        timed |= time_adamws(lists, PEERS)
    print("Launches in a step")
    for title, step in timed.items():
        print(f"  {title:39} {kernels_of(step, options.device)}", flush=True)
    assert wick.stats()["fallbacks"] == 0


if __name__ == "__main__":
    main()
