"""Times layers' forward and backward passes: wick.fuse, eager, Inductor, Liger and the floor."""

import argparse
import functools
import importlib.util
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import torch
from floors import as_tuple, floor_of, streaming_rates
from peers import Work, keep_freed_memory, microseconds_in_turn
from torch import Tensor
from torch.nn import functional

import wick

Layer = Callable[..., Any]

WIDTH, HEAD, HEADS, KEY_HEADS, VOCABULARY = 4096, 128, 32, 8, 128_256
FEW_ROWS, NARROW_WIDTH, ODD_VOCABULARY = 8, 768, 50_257


def rms_norm(x: Tensor, w: Tensor) -> Tensor:
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def layer_norm(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], w, bias)


def layer_norm_written_out(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    wide = x.float()
    centred = wide - wide.mean(-1, keepdim=True)
    normal = centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5)
    return (normal * w + bias).to(x.dtype)


def layer_norm_with_var(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    deviation = torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-5)
    return (x - x.mean(-1, keepdim=True)) / deviation * w + bias


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def rotary(queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def turned(x: Tensor) -> Tensor:
        swapped = torch.cat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1)
        return x * cos.unsqueeze(1) + swapped * sin.unsqueeze(1)

    return turned(queries), turned(keys)


def rotary_of_neighbours(
    queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Tensor]:
    def turned(x: Tensor) -> Tensor:
        swapped = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
        return x * cos.unsqueeze(1) + swapped * sin.unsqueeze(1)

    return turned(queries), turned(keys)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), target)


def in_liger(layer: Layer) -> Layer | None:
    ops = importlib.import_module("liger_kernel.ops")
    forms: dict[Layer, Layer] = {
        rms_norm: lambda x, w: ops.LigerRMSNormFunction.apply(x, w, 1e-6),
        **dict.fromkeys(
            (layer_norm, layer_norm_written_out, layer_norm_with_var),
            lambda *given: ops.LigerLayerNormFunction.apply(*given, 1e-5),
        ),
        swiglu: ops.LigerSiLUMulFunction.apply,
        rotary: ops.LigerRopeFunction.apply,
        cross_entropy: lambda *given: ops.LigerCrossEntropyFunction.apply(*given, None)[0],
    }
    return forms.get(layer)


class Case(NamedTuple):
    layer: Layer
    make: Callable[[], tuple[Tensor, ...]]
    is_linear: bool = False  # So its backward pass need not read what it has the gradients of.


def cases(rows: int, device: str) -> dict[str, Case]:
    def leaf(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=device, requires_grad=True)

    def of_norm(rows: int, parameters: int, width: int = WIDTH) -> tuple[Tensor, ...]:
        return leaf(rows, width), *(leaf(width) for _ in range(parameters))

    def of_rotary() -> tuple[Tensor, ...]:
        """The heads are transposed views, as an attention's projections give them."""
        heads = (leaf(4, rows // 4, count, HEAD).transpose(1, 2) for count in (HEADS, KEY_HEADS))
        angles = leaf(1, rows // 4, HEAD // 2).detach().repeat(1, 1, 2)
        return *(x.detach().requires_grad_() for x in heads), angles.cos(), angles.sin()

    def of_loss(classes: int = VOCABULARY) -> tuple[Tensor, ...]:
        return leaf(rows // 4, classes), torch.randint(classes, [rows // 4], device=device)

    return {
        "RMS norm": Case(rms_norm, lambda: of_norm(rows, 1)),
        "layer norm": Case(layer_norm, lambda: of_norm(rows, 2)),
        "layer norm, written out": Case(layer_norm_written_out, lambda: of_norm(rows, 2)),
        "layer norm, with var": Case(layer_norm_with_var, lambda: of_norm(rows, 2)),
        f"layer norm, {NARROW_WIDTH} wide": Case(
            layer_norm, lambda: of_norm(rows * WIDTH // NARROW_WIDTH, 2, NARROW_WIDTH)
        ),
        "SwiGLU": Case(swiglu, lambda: (leaf(rows, WIDTH), leaf(rows, WIDTH))),
        "rotary embedding": Case(rotary, of_rotary, is_linear=True),
        "rotary embedding of neighbours": Case(rotary_of_neighbours, of_rotary, is_linear=True),
        "cross-entropy": Case(cross_entropy, of_loss),
        f"cross-entropy, {ODD_VOCABULARY:,} classes": Case(
            cross_entropy, lambda: of_loss(ODD_VOCABULARY)
        ),
        f"RMS norm, {FEW_ROWS} rows": Case(rms_norm, lambda: of_norm(FEW_ROWS, 1)),
        f"layer norm, {FEW_ROWS} rows": Case(layer_norm, lambda: of_norm(FEW_ROWS, 2)),
    }


def step(layer: Layer, inputs: tuple[Tensor, ...], upstreams: list[Tensor]) -> Any:
    """Gives the results, and then the gradients."""
    results = as_tuple(layer(*inputs))
    leaves = [x for x in inputs if x.requires_grad]
    return results + torch.autograd.grad(results, leaves, upstreams)


def upstreams_of(results: Any) -> list[Tensor]:
    return [torch.randn_like(x) if x.ndim else torch.ones_like(x) for x in as_tuple(results)]


def copies(inputs: tuple[Tensor, ...], dtype: torch.dtype | None = None) -> tuple[Tensor, ...]:
    typed = (x.to(dtype if x.is_floating_point() else None, copy=True) for x in inputs)
    return tuple(x.detach().requires_grad_(x.requires_grad) for x in typed)


def check(found: Any, layer: Layer, inputs: tuple[Tensor, ...], upstreams: list[Tensor]) -> None:
    """A time counts only for the right answer."""
    wanted = step(layer, copies(inputs, torch.float32), [x.float() for x in upstreams])
    for ours, theirs in zip(found, wanted, strict=True):
        largest = theirs.detach().abs().max()
        error = theirs.detach().sub_(ours.detach()).abs_().max() / largest
        assert error <= 2 * torch.finfo(torch.bfloat16).eps, error


def floor_of_step(rates: dict[float, float], case: Case, inputs: Any, upstreams: Any) -> float:
    given, results = (sum(x.nbytes for x in each) for each in (inputs, upstreams))
    gradients = sum(x.nbytes for x in inputs if x.requires_grad)
    read_again = given - gradients if case.is_linear else given
    return floor_of(rates, given, results) + floor_of(rates, results + read_again, gradients)


def kernel_microseconds(work: Work, calls: int = 10) -> float:
    """The GPU is kept busy while the calls are queued, so the host's time does not count."""

    def batch() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(calls * 2_000_000)
        start.record()
        for _ in range(calls):
            work()
        end.record()
        end.synchronize()
        return float(1000 * start.elapsed_time(end) / calls)

    return statistics.median(batch() for _ in range(5))


def peers_of(layer: Layer, options: argparse.Namespace) -> Iterator[tuple[str, Layer]]:
    if options.compile:
        yield "Inductor", torch.compile(layer, dynamic=False)
    has_liger = options.device != "cpu" and importlib.util.find_spec("liger_kernel")
    if has_liger and (form := in_liger(layer)):
        yield "Liger", form


def compile_peers(name: str, options: argparse.Namespace) -> None:
    """In another process, which leaves their kernels in their caches."""
    case = cases(options.rows, options.device)[name]
    inputs = case.make()
    for _, form in peers_of(case.layer, options):
        step(form, inputs, upstreams_of(form(*inputs)))


def measure(name: str, case: Case, rates: dict[float, float], options: argparse.Namespace) -> None:
    inputs, fused = case.make(), wick.fuse(case.layer, strict=True)
    with torch.no_grad():
        upstreams = upstreams_of(case.layer(*inputs))
    start = time.perf_counter()
    found = step(fused, inputs, upstreams)
    first = time.perf_counter() - start
    check(found, case.layer, inputs, upstreams)
    del found
    contenders: dict[str, Work] = {
        "wick": functools.partial(step, fused, inputs, upstreams),
        "eager": functools.partial(step, case.layer, inputs, upstreams),
    }
    # Liger writes over its inputs and its upstream gradients.
    spare = copies(inputs), [x.clone() for x in upstreams]
    for peer, form in peers_of(case.layer, options):
        given = spare if peer == "Liger" else (inputs, upstreams)
        contenders[peer] = functools.partial(step, form, *given)
    times = microseconds_in_turn(contenders, options.device)
    figures = [f"{key} {us:,.0f}" for key, us in times.items()]
    if len(inputs[0]) != FEW_ROWS:
        floor = floor_of_step(rates, case, inputs, upstreams)
        own = times["wick"] if options.device == "cpu" else kernel_microseconds(contenders["wick"])
        figures += [f"floor {floor:,.0f}", f"wick's kernels {own:,.0f} ({own / floor:.2f}x)"]
    print(f"{name:30}", "; ".join(figures), f"; first step {first:.2f} s", flush=True)


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the layers whose names hold one")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rows", type=int, help="a multiple of 4: 16384 on a GPU, or else 1024")
    parser.add_argument("--compile", action="store_true", help="time Inductor too")
    parser.add_argument("--jobs", type=int, default=0, help="processes that compile the peers")
    options = parser.parse_args()
    options.rows = options.rows or (1024 if options.device == "cpu" else 16384)
    os.environ["WICK_CPU_TIER"] = "compile"  # Or a warm-up could end before the compiler does.
    everything = cases(options.rows, options.device)
    names = [x for x in everything if not options.words or any(word in x for word in options.words)]
    if options.jobs:
        with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
            list(pool.map(functools.partial(compile_peers, options=options), names))
    place = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"PyTorch {torch.__version__} on {place}: forward and backward, bfloat16, microseconds.")
    rates = streaming_rates(options.build, options.device)
    # PyTorch's own first backward pass imports much, which is no part of a layer's first step.
    step(
        torch.sin,
        (torch.ones(1, device=options.device, requires_grad=True),),
        [torch.ones(1, device=options.device)],
    )
    for name in names:
        measure(name, everything[name], rates, options)


if __name__ == "__main__":
    main()
