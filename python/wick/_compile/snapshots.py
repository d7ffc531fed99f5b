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
    Layout,
    arguments_of,
    aten,
    evaluate,
    example,
    has_hints,
    is_alias,
    is_update,
    memory_of,
    viewed,
)
from .passes import Passes, is_checkpointed, is_of_backward

_READ_NO_VALUES = (aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int)


class Role(enum.Enum):
    PARAMETER = enum.auto()
    BUFFER = enum.auto()  # Or any other tensor that takes no gradient.
    ACTIVATION = enum.auto()


def role_of(value: Any) -> Role:
    if isinstance(value, torch.nn.Parameter):
        return Role.PARAMETER
    return Role.ACTIVATION if getattr(value, "requires_grad", False) else Role.BUFFER


def _values_read_by(node: Node) -> list[Node]:
    if node.op != "call_function" or is_alias(node) or node.target in _READ_NO_VALUES:
        return []
    return [x for x in node.all_input_nodes if not (is_update(node) and x is node.args[0])]


def _is_plain_clone(node: Node) -> bool:
    """Unlike one that is made for its layout, it asks for the values to be kept."""
    if node.target is not aten.clone.default:
        return False
    layout = arguments_of(node.target, node.args, node.kwargs)["memory_format"]
    return layout in (None, torch.preserve_format)


class Exposure:
    """The memory of a joint graph that may change between the passes."""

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
        left = [getattr(meaning, "mutated_input", None) for _, meaning in results]
        self._updated_early |= {
            memory_of(x) for x in self._inputs if x.meta.get("desc", "") in left
        }
        # Eager's backward pass reads these too, so that an update of one is an error there.
        readers = (x for x in joint.nodes if is_of_backward(x) or is_checkpointed(x))
        self._held = {memory_of(value) for x in readers for value in _values_read_by(x)}

    def _roles_of_results(self, results: Sequence[tuple[Any, Any]]) -> dict[Any, Role]:
        with_gradients = [getattr(x.meta.get("desc"), "output", None) for x in self._inputs]
        roles = {memory_of(x): Role.BUFFER for x, _ in results}
        return roles | {memory_of(x): Role.ACTIVATION for x, y in results if y in with_gradients}

    def _roles_of_inputs(self, roles: Sequence[Role]) -> dict[Any, Role]:
        found = {}
        for node in filter(lambda x: not is_of_backward(x), self._inputs):
            meaning = node.meta.get("desc")
            while hasattr(meaning, "base"):  # A part of a tensor subclass.
                meaning = meaning.base
            index = getattr(meaning, "idx", None)
            found[memory_of(node)] = Role.ACTIVATION if index is None else roles[index]
        return found

    def _may_change(self, memory: Any) -> bool:
        if memory in self._updated or memory in self._updated_early:
            return True
        # An activation is too large to copy just in case, and a budget asks for fewer copies.
        role = self._roles.get(memory, Role.ACTIVATION)
        is_guarded = role is Role.BUFFER or (
            role is Role.PARAMETER and config.activation_memory_budget == 1
        )
        return is_guarded and memory not in self._held

    def free_to_save(self, indices: Sequence[int] | None) -> list[int]:
        """Those of the inputs with a long life that would be saved without a copy."""
        return [i for i in indices or () if not self._may_change(memory_of(self._inputs[i]))]

    def needs_copy(self, reader: Node, value: Node) -> bool:
        memory = memory_of(value)
        if memory is None or memory not in self._roles:
            return False
        if is_of_backward(reader):
            return memory in self._updated_early
        return self._may_change(memory) or _is_plain_clone(reader)


def _copy_of(value: Node, keeps_offset: bool) -> Node:
    """It has the same strides, which the backward pass's views were traced with."""
    tensor, graph = example(value), value.graph
    is_dense = has_hints(tensor) and Layout.of(tensor).is_dense_in(Layout.of(tensor).order)
    function: Any = aten.clone.default if is_dense and not keeps_offset else clone_preserve_strides
    place = value.next
    while place.op == "placeholder":
        place = place.next
    with graph.inserting_before(place):
        copy = graph.call_function(function, (value,))
    copy.meta["val"] = evaluate(value, function, tensor)
    return copy


def take_snapshots(passes: Passes, exposure: Exposure) -> None:
    backward = passes.backward
    strided = backward.find_nodes(op="call_function", target=aten.as_strided.default)
    addressed = set(map(viewed, strided))
    copies: dict[Node, Node] = {}

    def as_it_was(value: Node, reader: Node) -> Node:
        views = [value]
        while views[-1] not in copies and views[-1].op != "placeholder":
            views.append(views[-1].all_input_nodes[0])
        source = views.pop()
        if source not in copies:
            saved = passes.in_forward(source)
            assert saved is not None
            copies[source] = passes.save(_copy_of(saved, source in addressed))
        for view in reversed(views):
            with backward.inserting_before(reader):
                copies[view] = backward.node_copy(view)
            copies[view].replace_input_with(source, copies[source])
            source = view
        return copies[value]

    for reader in list(backward.nodes):
        for value in _values_read_by(reader):
            is_saved = viewed(value).op == "placeholder" and passes.in_forward(viewed(value))
            if is_saved and not is_update(value) and exposure.needs_copy(reader, value):
                reader.replace_input_with(value, as_it_was(value, reader))
                passes.release(value)
