"""The derivatives of pools, resizings and paddings. Most are ATen's backward operators."""

import re
from typing import Any

from .. import _core
from .._tables import parameters_of
from .moves import by_tracing_places
from .rules import SHAPE_ONLY, derivative
from .tape import Operand, Value

_RANKS = (1, 2, 3)
_FROM_POOL = True  # The indices are the pool's own, so they need no sort.
_RESIZINGS = {
    "nearest": "upsample_nearest",
    "nearest-exact": "_upsample_nearest_exact",
    "linear": "upsample_linear",
    "bilinear": "upsample_bilinear",
    "bicubic": "upsample_bicubic",
    "trilinear": "upsample_trilinear",
}
_BORDERS = {"reflect": "reflection_pad", "replicate": "replication_pad"}


def _of_each_rank(*patterns: str) -> list[str]:
    names = (pattern.format(rank) for pattern in patterns for rank in _RANKS)
    return [name for name in names if name in _core.OPERATORS]


SHAPE_ONLY.update(
    dict.fromkeys(
        _of_each_rank(
            "avg_pool{}d_backward",
            "_adaptive_avg_pool{}d_backward",
            "max_pool{}d_with_indices_backward",
            "adaptive_max_pool{}d_backward",
            "reflection_pad{}d_backward",
            "replication_pad{}d_backward",
        ),
        ("input",),
    )
)


def _rank_of(y: Value) -> int:
    return int(re.findall(r"\d", y.op)[0])


# ---- Pools. ATen has no backward operators for lines, so those become images of one row. ----


def _as_image(x: Value, rank: int) -> Value:
    return x.unsqueeze(-2) if rank == 1 else x


def _for_each_axis(given: Value, rank: int, of_row: int) -> list[Operand]:
    sizes: list[Operand] = [*given.items] * (rank // len(given.items))
    return [of_row, *sizes] if rank == 1 else sizes


def _window(y: Value) -> list[list[Operand]]:
    """The kernel, the stride and the padding."""
    rank, (_, kernel, stride, padding, *_) = _rank_of(y), y.operands
    stride = kernel if stride.is_none or not stride.items else stride
    return [_for_each_axis(*x) for x in ((kernel, rank, 1), (stride, rank, 1), (padding, rank, 0))]


def _backward(pattern: str, rank: int, g: Value, x: Value, *options: Operand) -> Value:
    images = _as_image(g, rank), _as_image(x, rank)
    return x.tape.apply(pattern.format(max(rank, 2)), *images, *options).reshape_as(x)


@derivative(*_of_each_rank("avg_pool{}d"))
def _avg_pool(g: Value, y: Value, x: Value, *_: Value) -> Any:
    given = y.arguments
    options = given["ceil_mode"], given["count_include_pad"], given.get("divisor_override")
    return _backward("avg_pool{}d_backward", _rank_of(y), g, x, *_window(y), *options)


@derivative(*_of_each_rank("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d"))
def _adaptive_avg_pool(g: Value, y: Value, x: Value, _: Value) -> Any:
    return _backward("_adaptive_avg_pool{}d_backward", _rank_of(y), g, x)


@derivative(*_of_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def _max_pool(g: Any, y: Value, x: Value, *options: Value) -> Any:
    rank, given = _rank_of(y), y.arguments
    indices = y.tape.apply(f"max_pool{rank}d_with_indices", x, *options[:5]).item(1)
    window = *_window(y), _for_each_axis(given["dilation"], rank, 1), given["ceil_mode"]
    upstream = g[0] if y.is_list else g
    pattern = "max_pool{}d_with_indices_backward"
    return _backward(pattern, rank, upstream, x, *window, _as_image(indices, rank), _FROM_POOL)


@derivative("max_pool_with_offsets")
def _max_pool_with_offsets(g: list[Value], y: Value, x: Value, *window: Value) -> Any:
    return g[0].max_pool_with_offsets_backward(y.item(1), x.size(), *window)


@derivative(*_of_each_rank("adaptive_max_pool{}d", "adaptive_max_pool{}d_with_indices"))
def _adaptive_max_pool(g: Any, y: Value, x: Value, size: Value, *_: Value) -> Any:
    rank = _rank_of(y)
    indices = y.tape.apply(f"adaptive_max_pool{rank}d_with_indices", x, size).item(1)
    upstream = g[0] if y.is_list else g
    pattern = "adaptive_max_pool{}d_backward"
    return _backward(pattern, rank, upstream, x, _as_image(indices, rank), _FROM_POOL)


# ---- Resizing ----


@derivative(*_of_each_rank(*(f"{name}{{}}d" for name in _RESIZINGS.values())))
def _resize(g: Value, y: Value, x: Value, size: Value, *options: Value) -> Any:
    return y.tape.apply(f"{y.op}_backward", g, size, x.size(), *options)


@derivative("interpolate")
def _interpolate(g: Value, y: Value, x: Value, *_: Value) -> Any:
    rank, given = x.rank - 2, y.arguments
    if given["mode"].constant == "area":
        return _backward("_adaptive_avg_pool{}d_backward", rank, g, x)
    name = f"{_RESIZINGS[given['mode'].constant]}{rank}d_backward"
    options: list[Operand] = []
    if "align_corners" in parameters_of(name):
        options.append(bool(given["align_corners"].constant))
    factors = given["scale_factor"]
    if not factors.is_none and not given["recompute_scale_factor"].constant:
        options += factors.items * (rank // len(factors.items))
    sizes = [y.size(axis) for axis in range(2, x.rank)]
    return y.tape.apply(name, g, sizes, x.size(), *options)


# ---- Padding ----


@derivative("constant_pad_nd")
def _constant_pad(g: Value, y: Value, x: Value, widths: Value, *_: Value) -> Any:
    return g.constant_pad_nd([-width for width in widths.items])


@derivative(*_of_each_rank("reflection_pad{}d", "replication_pad{}d"))
def _border(g: Value, y: Value, x: Value, widths: Value) -> Any:
    return y.tape.apply(f"{y.op}_backward", g, x, widths)


@derivative("_pad_circular")
def _circular_pad(g: Value, y: Value, x: Value, widths: Value) -> Any:
    return by_tracing_places(g, x, lambda places: places._pad_circular(widths))


@derivative("pad")
def _pad(g: Value, y: Value, x: Value, widths: Value, mode: Value, _: Value) -> Any:
    if mode.constant not in _BORDERS:
        return (_constant_pad if mode.constant == "constant" else _circular_pad)(g, y, x, widths)
    name = f"{_BORDERS[mode.constant]}{len(widths.items) // 2}d_backward"
    return y.tape.apply(name, g, x, widths)
