"""Pairs each max pool with its backward pass, which then need not allow for other indices.

Most such pools save one byte for each maximum, where PyTorch's save eight, and their input too.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import _window_ops
from .nodes import (
    add_call,
    arguments_of,
    aten,
    calls_of,
    evaluate,
    example,
    replace,
    shape_of,
)
from .support import verdict_on

_OPTIONS = ("stride", "padding", "dilation", "ceil_mode")
_MOST_OFFSETS = 256


def max_pool_with_offsets(*operands: Any) -> tuple[Tensor, Tensor]:
    return _window_ops.max_pool_with_offsets(*operands)


def max_pool_with_offsets_backward(*operands: Any) -> Any:
    return _window_ops.max_pool_with_offsets_backward(*operands)


# Each of these takes `from_pool` last, which ATen does not.
def max_pool2d_with_indices_backward(*operands: Any) -> Any:
    return aten.max_pool2d_with_indices_backward.default(*operands[:-1])


def max_pool3d_with_indices_backward(*operands: Any) -> Any:
    return aten.max_pool3d_with_indices_backward.default(*operands[:-1])


def adaptive_max_pool2d_backward(*operands: Any) -> Any:
    return aten.adaptive_max_pool2d_backward.default(*operands[:-1])


def adaptive_max_pool3d_backward(*operands: Any) -> Any:
    return aten.adaptive_max_pool3d_backward.default(*operands[:-1])


_BACKWARD_PASSES: dict[Any, Any] = {
    aten.max_pool2d_with_indices.default: max_pool2d_with_indices_backward,
    aten.max_pool3d_with_indices.default: max_pool3d_with_indices_backward,
    aten.adaptive_max_pool2d.default: adaptive_max_pool2d_backward,
    aten.adaptive_max_pool3d.default: adaptive_max_pool3d_backward,
}
# The calls that the engine is given.
for _call in (max_pool_with_offsets, max_pool_with_offsets_backward, *_BACKWARD_PASSES.values()):
    _call.aten_name = f"aten::{_call.__name__}"  # type: ignore[union-attr]


def _replace_call(node: Node, function: Any, args: tuple[Any, ...], value: Any) -> None:
    new = add_call(node, function, args, value)
    new.meta = node.meta | new.meta
    replace(node, new)


def _arguments(node: Node) -> dict[str, Any]:
    return arguments_of(node.target, node.args, node.kwargs)


def _windows_of(node: Node, rank: int) -> list[Any]:
    """The kernel and the options of a pool that slides, with a number for each axis."""
    given = _arguments(node)
    if "kernel_size" not in given:
        return []
    kernel, stride, padding, dilation, ceil_mode = (given[x] for x in ("kernel_size", *_OPTIONS))
    lists = kernel, stride or kernel, padding or [0], dilation or [1]
    return [*(list(x) * (rank // len(x)) for x in lists), ceil_mode]


def _is_backward_of(reader: Node, pool: Node, rank: int) -> bool:
    if reader.target is not getattr(aten, _BACKWARD_PASSES[pool.target].__name__).default:
        return False
    shapes = (example(_arguments(x)["self"]).shape for x in (reader, pool))
    return (
        _windows_of(reader, rank) == _windows_of(pool, rank)
        and all(statically_known_true(a == b) for a, b in zip(*shapes, strict=False))
        and not verdict_on(reader).refusal
    )


def _keep_offsets(pool: Node, indices: Node, windows: list[Any]) -> None:
    source = _arguments(pool)["self"]
    for reader in list(indices.users):
        operands = (reader.args[0], indices, shape_of(source), *windows)
        _replace_call(reader, max_pool_with_offsets_backward, operands, example(reader))
    indices.meta["val"] = evaluate(indices, torch.empty_like, example(indices), dtype=torch.uint8)
    results = example(pool)[0], example(indices)
    _replace_call(pool, max_pool_with_offsets, (source, *windows), results)


def _pair(pool: Node) -> None:
    rank = 3 if "3d" in str(pool.target) else 2
    indices = next((x for x in pool.users if x.args[1:] == (1,)), None)
    readers = [x for x in indices.users if _is_backward_of(x, pool, rank)] if indices else []
    if not indices or not readers:
        return
    windows = _windows_of(pool, rank)
    is_small = windows and all(isinstance(x, int) for x in windows[0])
    is_small = is_small and math.prod(windows[0]) <= _MOST_OFFSETS
    if is_small and len(readers) == len(indices.users) and not verdict_on(pool).refusal:
        return _keep_offsets(pool, indices, windows)
    for reader in readers:
        operands = (*_arguments(reader).values(), True)
        _replace_call(reader, _BACKWARD_PASSES[pool.target], operands, example(reader))


def keep_offsets_of_maxima(joint: Graph) -> None:
    for target in _BACKWARD_PASSES:
        for pool in calls_of(joint, target):
            _pair(pool)
