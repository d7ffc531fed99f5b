"""Times a float8 block quantiser and wick.linear_cross_entropy, beside their floors and peers."""

import argparse
import contextlib
import functools
import importlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from floors import floor_of, streaming_rates
from peers import Work, keep_freed_memory, microseconds_in_turn
from torch import Tensor
from torch.nn import functional

import wick

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]

BLOCK, LARGEST = 128, 448
MATRIX, SMALL_MATRIX = (16384, 4096), (4096, 4096)
# The rows, their width, and the classes.
PRODUCT, SMALL_PRODUCT = (8192, 2048, 128_256), (1024, 128, 16_032)
INPUTS = 2  # They take turns, so that no cache holds the next one.
# In each turn. Products run into a GPU's limit of power, so a shorter turn would be timed at the
# clock rate that the contender before it had left.
STEPS = 8


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(-1, (-1, BLOCK))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-12) / LARGEST
    return (blocks / scale).to(torch.float8_e4m3fn).flatten(-2), scale


def plain_loss(hidden: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(hidden, weight).float(), target)


def report(name: str, floor: float, times: dict[str, float], notes: dict[str, str]) -> None:
    figures = (f"{k} {us:,.0f} ({us / floor:.2f}x{notes.get(k, '')})" for k, us in times.items())
    print(f"{name}: floor {floor:,.0f};", "; ".join(figures), flush=True)


def time_quantiser(options: argparse.Namespace) -> None:
    shape = SMALL_MATRIX if options.small else MATRIX
    inputs = torch.randn(INPUTS, *shape, dtype=torch.bfloat16, device=options.device).unbind()
    forms: dict[str, Any] = {"wick": wick.fuse(quantise, strict=True), "eager": quantise}
    if options.compile:
        forms["Inductor"] = torch.compile(quantise, dynamic=False)
    before = wick.stats()["launches"]
    results = forms["wick"](inputs[0])
    launches = wick.stats()["launches"] - before
    for ours, eagers in zip(results, quantise(inputs[0]), strict=True):
        assert torch.equal(ours.view(torch.uint8), eagers.view(torch.uint8))

    def in_rotation(form: Any) -> Work:
        turns = itertools.cycle(inputs)
        return lambda: form(next(turns))

    rates = streaming_rates(options.build, options.device)
    floor = floor_of(rates, inputs[0].nbytes, sum(x.nbytes for x in results))
    times = microseconds_in_turn({k: in_rotation(x) for k, x in forms.items()}, options.device)
    name = f"bfloat16 to float8 in blocks of {BLOCK}, {shape[0]} x {shape[1]}"
    report(name, floor, times, {"wick": f", {launches} launch"})


def loss_forms(options: argparse.Namespace) -> dict[str, Loss]:
    forms: dict[str, Loss] = {"wick": wick.linear_cross_entropy, "eager": plain_loss}
    if options.compile:
        forms["Inductor"] = torch.compile(plain_loss, dynamic=False)
    with contextlib.suppress(ImportError):
        if options.device != "cpu":
            ops = importlib.import_module("liger_kernel.ops.fused_linear_cross_entropy")
            function = ops.LigerFusedLinearCrossEntropyFunction
            forms["Liger"] = lambda *operands: function.apply(*operands)[0]
    return forms


def gigabytes_beyond_results(work: Callable[[], tuple[Tensor, ...]]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = sum(x.nbytes for x in work())
    return (torch.cuda.max_memory_allocated() - before - results) / 1e9


def in_a_row(work: Work) -> None:
    for _ in range(STEPS):
        work()


def time_loss(options: argparse.Namespace) -> None:
    """The floor is the three products alone, each as one call."""
    rows, width, classes = SMALL_PRODUCT if options.small else PRODUCT
    dtype = torch.float32 if options.device == "cpu" else torch.bfloat16
    hidden = torch.randn(rows, width, dtype=dtype, device=options.device)
    weight = torch.randn(classes, width, dtype=dtype, device=options.device) * width**-0.5
    target = torch.randint(classes, (rows,), device=options.device)
    leaves = [x.detach().requires_grad_() for x in (hidden, weight)]

    def step(form: Loss) -> tuple[Tensor, ...]:
        loss = form(leaves[0], leaves[1], target)
        return loss.detach(), *torch.autograd.grad(loss, leaves)

    def products() -> object:
        logits = hidden @ weight.T
        return logits @ weight, logits.T @ hidden

    steps = {name: functools.partial(step, form) for name, form in loss_forms(options).items()}
    for ours, eagers in zip(steps["wick"](), steps["eager"](), strict=True):
        assert (ours - eagers).abs().max() <= 0.02 * eagers.abs().max()
    contenders: dict[str, Work] = {"floor": products, **steps}
    turns: dict[str, Work] = {k: functools.partial(in_a_row, x) for k, x in contenders.items()}
    times = {k: us / STEPS for k, us in microseconds_in_turn(turns, options.device).items()}
    notes = {}
    if options.device != "cpu":
        notes = {k: f", {gigabytes_beyond_results(x):.2f} GB more" for k, x in steps.items()}
    name = f"product and cross-entropy with their gradients, {rows} x {width} x {classes}"
    report(name, times.pop("floor"), times, notes)


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="the default on a CPU")
    parser.add_argument("--compile", action="store_true", help="time Inductor too")
    options = parser.parse_args()
    options.small |= options.device == "cpu"
    os.environ["WICK_CPU_TIER"] = "compile"  # Or a warm-up could end before the compiler does.
    place = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"PyTorch {torch.__version__} on {place}. Times are in microseconds.")
    time_quantiser(options)
    time_loss(options)


if __name__ == "__main__":
    main()
