"""A backward pass must see each tensor as its forward pass read it.

PyTorch's partitioner computes values again from the graph's inputs and results, as if nothing could
update those. Where something does, or where eager would allow it between the passes, the backward
pass gets a copy.
"""

import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch import config
from torch._prims_common import clone_preserve_strides
from torch.fx import Graph, Node

from .nodes import (
    READ_NO_VALUES,
    Layout,
    add_call,
    arguments_of,
    aten,
    base_of,
    calls_of,
    evaluate,
    example,
    has_hints,
    is_alias,
    is_update,
    memory_of,
)
from .partition import Partition, is_checkpointed, is_of_backward


class Role(enum.Enum):
    PARAMETER = enum.auto()
    BUFFER = enum.auto()  # Or any other tensor that takes no gradient.
    ACTIVATION = enum.auto()


def role_of(value: Any) -> Role:
    if isinstance(value, torch.nn.Parameter):
        return Role.PARAMETER
    return Role.ACTIVATION if getattr(value, "requires_grad", False) else Role.BUFFER


def _values_read_by(node: Node) -> list[Node]:
    if node.op != "call_function" or is_alias(node) or node.target in READ_NO_VALUES:
        return []
    return [x for x in node.all_input_nodes if not (is_update(node) and x is node.args[0])]


def _is_plain_clone(node: Node) -> bool:
    """Such a clone is the user's way to keep the values, unlike one that is made for a layout."""
    if node.target is not aten.clone.default:
        return False
    layout = arguments_of(node.target, node.args, node.kwargs)["memory_format"]
    return layout in (None, torch.preserve_format)


class MutableMemory:
    """The memory of a joint graph that may change between its forward and backward passes."""

    def __init__(self, joint: Graph, roles: Sequence[Role], result_count: int) -> None:
        self._inputs = joint.find_nodes(op="placeholder")
        output: Any = joint.output_node()
        described = output.meta.get("desc") or ()
        results = list(zip(output.args[0][:result_count], described, strict=False))
        self._roles = self._roles_of_results(results) | self._roles_of_inputs(roles)
        updates = [x for x in joint.nodes if is_update(x)]
        self._updated = {memory_of(x.args[0]) for x in updates}
        self._updated_early = {memory_of(x.args[0]) for x in updates if not is_of_backward(x)}
        # AOTAutograd makes some updates itself, after the forward pass.
        left = [getattr(description, "mutated_input", None) for _, description in results]
        self._updated_early |= {
            memory_of(x) for x in self._inputs if x.meta.get("desc", "") in left
        }
        # Eager's backward pass reads these too, so that an update of one is an error there.
        readers = (x for x in joint.nodes if is_of_backward(x) or is_checkpointed(x))
        self._read_by_eager_backward = {
            memory_of(value) for x in readers for value in _values_read_by(x)
        }

    def _roles_of_results(self, results: Sequence[tuple[Any, Any]]) -> dict[Any, Role]:
        with_gradients = [getattr(x.meta.get("desc"), "output", None) for x in self._inputs]
        roles = {memory_of(x): Role.BUFFER for x, _ in results}
        return roles | {memory_of(x): Role.ACTIVATION for x, y in results if y in with_gradients}

    def _roles_of_inputs(self, roles: Sequence[Role]) -> dict[Any, Role]:
        found = {}
        for node in (x for x in self._inputs if not is_of_backward(x)):
            description = node.meta.get("desc")
            while hasattr(description, "base"):  # A part of a tensor subclass.
                description = description.base
            index = getattr(description, "idx", None)
            found[memory_of(node)] = Role.ACTIVATION if index is None else roles[index]
        return found

    def _may_change(self, memory: Any) -> bool:
        if memory in self._updated or memory in self._updated_early:
            return True
        # An activation is too large to copy just in case, and a budget asks for fewer copies.
        role = self._roles.get(memory, Role.ACTIVATION)
        is_copied = role is Role.BUFFER or (
            role is Role.PARAMETER and config.activation_memory_budget == 1
        )
        return is_copied and memory not in self._read_by_eager_backward

    def is_copied(self, node: Node) -> bool:
        """Whether the backward pass would need a copy, to compute from this input again."""
        return self._may_change(memory_of(node))

    def free_to_save(self, indices: Sequence[int] | None) -> list[int]:
        """Of the inputs that outlive a step, such as parameters, those that need no copy."""
        return [i for i in indices or () if not self._may_change(memory_of(self._inputs[i]))]

    def needs_copy(self, reader: Node, value: Node) -> bool:
        memory = memory_of(value)
        if memory is None or memory not in self._roles:
            return False
        if is_of_backward(reader):
            return memory in self._updated_early
        return self._may_change(memory) or _is_plain_clone(reader)


def _copy_of(value: Node, keeps_offset: bool) -> Node:
    """The copy has the same strides, which the backward pass's views were traced with."""
    tensor = example(value)
    is_dense = has_hints(tensor) and Layout.of(tensor).is_dense
    function: Any = aten.clone.default if is_dense and not keeps_offset else clone_preserve_strides
    place = value.next
    while place.op == "placeholder":
        place = place.next
    return add_call(place, function, (value,), evaluate(value, function, tensor))


def take_snapshots(partition: Partition, mutable: MutableMemory) -> None:
    backward = partition.backward
    read_by_offset = set(map(base_of, calls_of(backward, aten.as_strided.default)))
    copies: dict[Node, Node] = {}

    def as_it_was(value: Node, reader: Node) -> Node:
        views = [value]
        while views[-1] not in copies and views[-1].op != "placeholder":
            views.append(views[-1].all_input_nodes[0])
        source = views.pop()
        if source not in copies:
            saved = partition.in_forward(source)
            assert saved is not None
            copies[source] = partition.save(_copy_of(saved, source in read_by_offset))
        for view in reversed(views):
            with backward.inserting_before(reader):
                copies[view] = backward.node_copy(view)
            copies[view].replace_input_with(source, copies[source])
            source = view
        return copies[value]

    for reader in list(backward.nodes):
        for value in _values_read_by(reader):
            is_saved = base_of(value).op == "placeholder" and partition.in_forward(base_of(value))
            if is_saved and not is_update(value) and mutable.needs_copy(reader, value):
                reader.replace_input_with(value, as_it_was(value, reader))
                partition.release(value)
