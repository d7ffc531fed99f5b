"""Keeps eager's error for a view as a wider dtype that would start within an element.

Tracing checks the storage offset of the first call's input, but Dynamo puts no guard on it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node

from .nodes import dynamo_example


def _memory_of(node: Node) -> int:
    """Equal for tensors that shared memory when they were traced, and 0 for all else."""
    x = dynamo_example(node)
    has_storage = isinstance(x, FakeTensor) and x.layout == torch.strided and not x.is_nested
    return x.untyped_storage()._cdata if has_storage else 0


def _widened_inputs(module: GraphModule) -> dict[int, int]:
    """By input: how many of its elements make one of its widest view, if that is more than one."""
    widest: dict[int, int] = {}
    for node in module.graph.nodes:
        if node.op != "placeholder" and (memory := _memory_of(node)):
            widest[memory] = max(widest.get(memory, 0), dynamo_example(node).itemsize)
    counts = {
        index: widest[memory] // dynamo_example(node).itemsize
        for index, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if (memory := _memory_of(node)) in widest
    }
    return {index: count for index, count in counts.items() if count > 1}


def with_checked_offsets(
    module: GraphModule, inputs: Sequence[Any], compiled: Callable[..., Any]
) -> Callable[..., Any]:
    """A call whose input starts elsewhere within a wide element runs eagerly, which raises."""
    checks = [
        (index, count, inputs[index].storage_offset() % count)
        for index, count in _widened_inputs(module).items()
    ]
    if not checks:
        return compiled

    def run(*given: Any) -> Any:
        is_as_traced = all(given[i].storage_offset() % count == rest for i, count, rest in checks)
        return compiled(*given) if is_as_traced else module.forward(*given)

    return run
