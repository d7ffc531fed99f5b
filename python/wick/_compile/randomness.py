"""A backward pass must see the random numbers that its forward pass drew.

Under a memory budget, PyTorch's partitioner computes any operator again. In a checkpoint it
restores the generator, but only for operators that are tagged as random.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Node

from .nodes import add_call, arguments_of, device_of, evaluate, example, is_getitem, is_random
from .partition import Partition, is_checkpointed

_CPU = torch.device("cpu")
_States = Sequence[tuple[torch.device, Tensor]]  # Of the devices' generators.


def _may_draw(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload):
        # The functions that flex_attention is given cannot draw.
        return isinstance(op, HigherOrderOperator) and not op.name().startswith("flex_attention")
    if is_random(op):
        return arguments_of(op, node.args, node.kwargs).get("dropout_p") != 0
    # There is no telling what a user's own operator does.
    return op.namespace not in ("aten", "prim", "prims", "wick", "_c10d_functional")


def _save_results(partition: Partition, first: Node, again: Node) -> None:
    if isinstance(example(again), Tensor):
        again.replace_all_uses_with(partition.save(first))
        partition.release(again)
        return
    for item in list(filter(is_getitem, again.users)):
        taken = add_call(first.next, operator.getitem, (first, item.args[1]), example(item))
        _save_results(partition, taken, item)


def _state_of(device: torch.device) -> Tensor:
    return torch.get_rng_state() if device == _CPU else torch.cuda.get_rng_state(device)


def _replay(states: _States, op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    gpus = [device for device, _ in states if device != _CPU]
    with torch.random.fork_rng(gpus, device_type="cuda"):
        for device, state in states:
            if device == _CPU:
                torch.set_rng_state(state)
            else:
                torch.cuda.set_rng_state(state, device)
        return op(*args, **kwargs)


def _repeat_from_same_state(partition: Partition, first: Node, again: Node) -> None:
    """Saves the generators' states and draws from them again, as eager's checkpoint does."""
    devices = map(device_of, (first, *first.all_input_nodes))
    states = []
    for device in dict.fromkeys([_CPU, *(x for x in devices if x and x.type == "cuda")]):
        value = evaluate(first, torch.empty, 0, dtype=torch.uint8, device=_CPU)
        state = add_call(first, _state_of, (device,), value)
        states.append((device, partition.save(state)))
    again.args = (states, again.target, *again.args)  # type: ignore[arg-type]
    again.target = _replay


def repeat_random_numbers(partition: Partition) -> None:
    for first, again in reversed(list(partition.repeated())):
        if again._erased or not _may_draw(again):
            continue
        if is_checkpointed(again) and again.kwargs.get("generator") is None:
            _repeat_from_same_state(partition, first, again)
        else:
            _save_results(partition, first, again)
