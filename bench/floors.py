"""Times kernels that do more than stream, beside the floor, eager PyTorch and Inductor."""

import argparse
import functools
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from peers import Work, keep_freed_memory, microseconds_in_turn
from torch import Tensor
from torch.nn import functional

import wick

aten = torch.ops.aten
Case = tuple[str, Callable[..., Any], tuple[Tensor, ...]]

FEATURES, ROWS_IN_SEGMENT, NORM_LENGTH, CHANNELS, SIDE = 128, 16, 4096, 16, 256
# Each is the side of the smaller image, and whether the corners are aligned.
RESIZINGS = {
    "2x": (128, False),
    "2x aligned": (128, True),
    "1.7x": (150, False),
    "8x": (32, False),
}


def resizings(large: Tensor, side: int, corners: bool) -> Iterator[Case]:
    is_first = large.is_contiguous()
    layout = torch.contiguous_format if is_first else torch.channels_last
    small = large[:, :, :side, :side].contiguous(memory_format=layout)
    sizes = list(small.shape)

    def forward(x: Tensor) -> Tensor:
        return functional.interpolate(x, (SIDE, SIDE), mode="bilinear", align_corners=corners)

    def backward(gradient: Tensor) -> Any:
        return aten.upsample_bilinear2d_backward(gradient, [SIDE, SIDE], sizes, corners)

    channels = "channels first" if is_first else "channels last"
    yield channels, forward, (small,)
    yield f"backward, {channels}", backward, (large,)


def layer_norm_backward(gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor, w: Tensor) -> Any:
    wanted = [True, True, True]
    return aten.native_layer_norm_backward(gradient, x, [NORM_LENGTH], mean, scale, w, w, wanted)


def fused(function: Callable[..., Any]) -> Any:
    """A norm's backward has no public name in Python, so it is given as a formula."""
    if function is not layer_norm_backward:
        return wick.fuse(function, strict=True)
    arguments = f"g, x, [{NORM_LENGTH}], mean, scale, w, w, [True, True, True]"
    call = f"native_layer_norm_backward({arguments})"
    return wick.parse(f"of_x, of_w, of_bias = {call}; return of_x, of_w, of_bias", strict=True)


def cases(size: int, device: str) -> Iterator[Case]:
    """The largest tensor of each has `size` bytes."""

    def matrix(columns: int, dtype: torch.dtype) -> Tensor:
        return torch.randn(size // dtype.itemsize // columns, columns, dtype=dtype, device=device)

    dtypes = {"float32": torch.float32, "bfloat16": torch.bfloat16}
    for name, dtype in dtypes.items():
        yield f"transposing copy, {name}", lambda x: x.t().contiguous(), (matrix(8192, dtype),)

    table = matrix(FEATURES, torch.float32)
    # Each row is read once, so that no cache can beat the floor.
    yield "row gather", lambda x, rows: x[rows], (table, torch.randperm(len(table), device=device))
    segments = len(table) // ROWS_IN_SEGMENT
    draws = torch.rand(len(table), device=device)
    # With the 16th power, half of all rows go to one segment.
    for name, power in (("uniform", 1), ("skewed", 16)):
        index = (draws**power * segments).long().clamp(max=segments - 1)
        yield (
            f"segment sum, {name}",
            lambda x, index: x.new_zeros(segments, FEATURES).index_add(0, index, x),
            (table, index),
        )

    for name, dtype in dtypes.items():
        images = matrix(SIDE, dtype).view(-1, CHANNELS, SIDE, SIDE)
        for large in (images, images.contiguous(memory_format=torch.channels_last)):
            for scale, (side, corners) in RESIZINGS.items():
                for way, function, arguments in resizings(large, side, corners):
                    yield f"bilinear {scale}, {way}, {name}", function, arguments

    for name, dtype in dtypes.items():
        x, w = matrix(NORM_LENGTH, dtype), torch.randn(NORM_LENGTH, dtype=dtype, device=device)
        _, mean, scale = aten.native_layer_norm(x, [NORM_LENGTH], w, w, 1e-5)
        arguments = (torch.randn_like(x), x, mean, scale, w)
        yield f"layer norm's backward, {name}", layer_norm_backward, arguments


def streaming_rates(build: Path, device: str) -> dict[float, float]:
    """Bytes a microsecond, by the share of them that is read."""
    command = [str(build / "wick-targets"), "--json", "--device", device, "stream"]
    rates = {}
    for row in map(json.loads, subprocess.check_output(command, text=True).splitlines()):
        reads, writes = map(int, row["name"].split()[1].split(":"))
        rates[reads / (reads + writes)] = 1000 * row["value"]
    return rates


def as_tuple(results: Any) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)


def floor_of(rates: dict[float, float], read: int, written: int) -> float:
    nearest = min(rates, key=lambda share: abs(share - read / (read + written)))
    return (read + written) / rates[nearest]


def check(found: tuple[Tensor, ...], function: Any, arguments: tuple[Tensor, ...]) -> None:
    """A time counts only for the right answer. Eager's own long sums of halves are too rough."""
    widened = [x.float() if x.is_floating_point() else x for x in arguments]
    for ours, theirs in zip(found, as_tuple(function(*widened)), strict=True):
        error = (ours - theirs).abs().max() / theirs.abs().max()
        assert error <= max(torch.finfo(ours.dtype).eps, 1e-4), error


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the kernels whose names hold one")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--megabytes", type=int, default=256, help="a multiple of 4")
    parser.add_argument("--compile", action="store_true", help="time Inductor too")
    options = parser.parse_args()
    os.environ["WICK_CPU_TIER"] = "compile"  # Or a warm-up could end before the compiler does.
    place = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"PyTorch {torch.__version__} on {place}. Times are in microseconds.")
    rates = streaming_rates(options.build, options.device)

    for name, function, arguments in cases(options.megabytes << 20, options.device):
        if options.words and not any(word in name for word in options.words):
            continue
        forms: dict[str, Any] = {"wick": fused(function), "eager": function}
        # Inductor takes seconds to compile each resizing, so it is given only the first scale.
        if options.compile and (name.startswith("bilinear 2x,") or "bilinear" not in name):
            forms["Inductor"] = torch.compile(function, dynamic=False)
        results = as_tuple(forms["wick"](*arguments))
        check(results, function, arguments)
        floor = floor_of(rates, sum(x.nbytes for x in arguments), sum(x.nbytes for x in results))
        del results
        contenders: dict[str, Work] = {
            key: functools.partial(form, *arguments) for key, form in forms.items()
        }
        times = microseconds_in_turn(contenders, options.device)
        figures = [f"{key} {us:,.0f} ({us / floor:.2f}x)" for key, us in times.items()]
        print(f"{name:56} floor {floor:,.0f};", "; ".join(figures), flush=True)


if __name__ == "__main__":
    main()
