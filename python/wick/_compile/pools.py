"""A max pool saves one byte for each maximum, where PyTorch's saves eight, and its input too."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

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

_POOLS = {
    aten.max_pool2d_with_indices.default: (2, aten.max_pool2d_with_indices_backward.default),
    aten.max_pool3d_with_indices.default: (3, aten.max_pool3d_with_indices_backward.default),
}
_OPTIONS = ("stride", "padding", "dilation", "ceil_mode")
_MOST_OFFSETS = 256


def max_pool_with_offsets(*operands: Any) -> tuple[Tensor, Tensor]:
    return _window_ops.max_pool_with_offsets(*operands)


def max_pool_with_offsets_backward(*operands: Any) -> Any:
    return _window_ops.max_pool_with_offsets_backward(*operands)


# The calls that the engine is given.
max_pool_with_offsets.aten_name = "aten::max_pool_with_offsets"  # type: ignore[attr-defined]
max_pool_with_offsets_backward.aten_name = "aten::max_pool_with_offsets_backward"  # type: ignore[attr-defined]


def _replace_call(node: Node, function: Any, args: tuple[Any, ...], value: Any) -> None:
    new = add_call(node, function, args, value)
    new.meta = node.meta | new.meta
    replace(node, new)


def _keep_offsets(pool: Node, rank: int, backward: Any) -> None:
    given = arguments_of(pool.target, pool.args, pool.kwargs)
    kernel = list(given["kernel_size"]) * (rank // len(given["kernel_size"]))
    indices = next((x for x in pool.users if x.args[1:] == (1,)), None)
    readers = list(indices.users) if indices else []
    if not indices or not readers or any(x.target is not backward for x in readers):
        return
    if math.prod(kernel) > _MOST_OFFSETS or any(verdict_on(x).refusal for x in (pool, *readers)):
        return

    windows = (kernel, *(given[name] for name in _OPTIONS))
    for reader in readers:
        operands = (reader.args[0], indices, shape_of(given["self"]), *windows)
        _replace_call(reader, max_pool_with_offsets_backward, operands, example(reader))
    indices.meta["val"] = evaluate(indices, torch.empty_like, example(indices), dtype=torch.uint8)
    results = example(pool)[0], example(indices)
    _replace_call(pool, max_pool_with_offsets, (given["self"], *windows), results)


def keep_offsets_of_maxima(joint: Graph) -> None:
    for target, (rank, backward) in _POOLS.items():
        for pool in calls_of(joint, target):
            _keep_offsets(pool, rank, backward)
