"""Trains a small language model with float32 AdamW and with narrower ones, over several seeds.

The text is the standard library of the Python that runs this: its code, its documentation strings
and the language reference that pydoc holds. It is under the Python Software Foundation's licence.
"""

import argparse
import functools
import json
import math
import os
import platform
import statistics
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from curves import Curves, draw
from torch import Tensor, nn
from torch.nn import functional

import wick

CLASSES, HEAD_WIDTH = 256, 32
LEFT_OUT = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
PAGE, PAGES_PER_HELD_OUT = 4096, 20
EVALUATIONS, HELD_OUT_BATCHES = 20, 16
WARM_UP_SHARE, LAST_RATE_SHARE = 0.05, 0.05


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    context: int
    batch: int
    steps: int
    rate: float


LARGE = Size(layers=4, width=256, context=256, batch=32, steps=1500, rate=2e-3)
SMALL = Size(layers=2, width=64, context=64, batch=16, steps=1000, rate=3e-3)

# The weights' dtype, and the optimizer. The first is what the others are held to.
RECIPES: dict[str, tuple[torch.dtype, Callable[..., Any]]] = {
    "float32": (torch.float32, functools.partial(torch.optim.AdamW, fused=True)),
    "int8 state, 24 bits": (
        torch.bfloat16,
        functools.partial(wick.optim.AdamW, state_dtype=torch.int8, master_bits=24),
    ),
    "plain bfloat16": (torch.bfloat16, functools.partial(torch.optim.AdamW, fused=True)),
}


def read_text(device: str) -> tuple[Tensor, Tensor]:
    """The bytes to train on, and those that are held out."""
    top = Path(sysconfig.get_path("stdlib"))
    files = []
    for folder, folders, names in os.walk(top):
        folders[:] = set(folders) - LEFT_OUT
        files += [Path(folder, name) for name in names if name.endswith(".py")]
    text = bytearray().join(path.read_bytes() for path in sorted(files))
    pages = torch.frombuffer(text, dtype=torch.uint8)[: len(text) // PAGE * PAGE].view(-1, PAGE)
    is_held_out = torch.arange(len(pages)) % PAGES_PER_HELD_OUT == 0
    return pages[~is_held_out].flatten().to(device), pages[is_held_out].flatten().to(device)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before_attention = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after_attention = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.before_attention(x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.after_attention(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Model(nn.Module):
    """A GPT over bytes. Many of them are rare, and so are gradients for those embeddings."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(0.02 * torch.randn(CLASSES, size.width))
        self.positions = nn.Parameter(0.02 * torch.randn(size.context, size.width))
        blocks = [Block(size.width) for _ in range(size.layers)]
        head = nn.Linear(size.width, CLASSES)
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(size.width), head)

    def forward(self, windows: Tensor) -> Tensor:
        logits = self.layers(
            functional.embedding(windows[:, :-1], self.embeddings) + self.positions
        )
        return functional.cross_entropy(logits.flatten(0, 1).float(), windows[:, 1:].flatten())


def loss_of(model: Model, text: Tensor, starts: Tensor) -> Any:
    """A GPU multiplies in bfloat16 and a CPU in float32, whatever the dtype of the weights."""
    offsets = torch.arange(len(model.positions) + 1, device=text.device)
    windows = text[starts[:, None] + offsets].long()
    if text.is_cuda:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return model(windows)
    widened = {name: p.float() for name, p in model.named_parameters()}
    return torch.func.functional_call(model, widened, windows)


def gradient_finder(model: Model, text: Tensor, starts: Tensor) -> Callable[[], None]:
    """It reads `starts` anew at each call. A GPU replays it, or the host would set the pace."""

    def find() -> None:
        model.zero_grad()
        loss_of(model, text, starts).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    if not text.is_cuda:
        return find
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        find()
    with torch.cuda.graph(graph, stream=stream):
        find()
    return graph.replay


def rate_share(step: int, steps: int) -> float:
    cosine = (1 + math.cos(math.pi * step / steps)) / 2
    warmth = min((step + 1) / (WARM_UP_SHARE * steps), 1)
    return warmth * (LAST_RATE_SHARE + (1 - LAST_RATE_SHARE) * cosine)


def train(recipe: str, seed: int, size: Size, texts: tuple[Tensor, Tensor]) -> dict[int, float]:
    """The held-out loss by step. A seed gives every recipe the same weights and batches."""
    (text, held_out), (dtype, kind) = texts, RECIPES[recipe]
    torch.manual_seed(seed)
    model = Model(size).to(text.device, dtype)
    batches = torch.randint(len(text) - size.context, (size.steps, size.batch)).to(text.device)
    count = HELD_OUT_BATCHES * size.batch
    tests = torch.arange(count, device=text.device) * ((len(held_out) - size.context) // count)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim != 2], "weight_decay": 0.0},
    ]
    optimizer = kind(groups, lr=size.rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda x: rate_share(x, size.steps))
    starts, losses = batches[0].clone(), {}
    find_gradients = gradient_finder(model, text, starts)
    evaluated = {size.steps * (at + 1) // EVALUATIONS for at in range(EVALUATIONS)}
    for step, batch in enumerate(batches, 1):
        starts.copy_(batch)
        find_gradients()
        optimizer.step()
        schedule.step()
        if step in evaluated:
            with torch.no_grad():
                losses[step] = loss_of(model, held_out, tests).item()
    return losses


def report(curves: Curves) -> None:
    finals = {recipe: [run[max(run)] for run in runs] for recipe, runs in curves.items()}
    reference = next(iter(finals.values()))
    print(
        "Final held-out loss, in nats a byte: the mean, the seeds' range, and each less float32's"
    )
    for recipe, losses in finals.items():
        mean = statistics.mean(losses)
        verdict = "within" if min(reference) <= mean <= max(reference) else "outside"
        gaps = " ".join(f"{a - b:+.4f}" for a, b in zip(losses, reference, strict=True))
        print(
            f"  {recipe:20} {mean:.4f}, {min(losses):.4f} to {max(losses):.4f}; {gaps}; "
            f"the mean is {verdict} float32's range"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="the default on a CPU")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the curves in")
    parser.add_argument("--json", type=Path, help="a file for all the losses")
    options = parser.parse_args()
    size = SMALL if options.small or options.device == "cpu" else LARGE
    size = replace(size, steps=options.steps or size.steps)
    place = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name()
    texts = read_text(options.device)
    print(
        f"PyTorch {torch.__version__} on {place}. {size}, with "
        f"{sum(p.numel() for p in Model(size).parameters()):,} parameters, on "
        f"{len(texts[0]) / 1e6:.1f} MB of Python {platform.python_version()}'s library"
    )
    curves: Curves = {recipe: [] for recipe in RECIPES}
    for seed in range(options.seeds):
        for recipe, runs in curves.items():
            start = time.perf_counter()
            runs.append(train(recipe, seed, size, texts))
            loss, seconds = runs[-1][size.steps], time.perf_counter() - start
            print(f"  seed {seed}, {recipe:20} {loss:.4f} in {seconds:.0f} s", flush=True)
    report(curves)
    if options.json:
        options.json.write_text(json.dumps(curves))
    if options.chart:
        options.chart.write_text(draw(curves))
    assert wick.stats()["fallbacks"] == 0


if __name__ == "__main__":
    main()
