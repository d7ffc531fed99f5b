"""Lets a custom operator or a Triton kernel write to the tensor that it was given.

Tracing gives it a copy to write to, and copies that back if the tensor is an input of the graph.
The schedule does not know of these writes, so a tensor is given only if nothing else reads it.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2_dense
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from .. import _core
from .._errors import OutOfRange
from .._values import grouped
from .checks import Checks
from .failures import can_divide_by_zero, indices_of
from .nodes import (
    aten,
    base_of,
    device_of,
    example,
    is_fresh,
    likely_bytes_of,
    memory_of,
    readers_of,
)

_CUSTOM = torch.ops.higher_order.auto_functionalized_v2
_TRITON = torch.ops.higher_order.triton_kernel_wrapper_functional
# By operator: its argument that lists the tensors to copy.
_COPIED: dict[Any, str] = {_CUSTOM: "_only_clone_these_bases", _TRITON: "tensors_to_clone"}
# A smaller input is copied in less time than it takes to wait for a check of the indices.
LEAST_BYTES_TO_CHECK_FIRST = 1 << 22


class _Write(NamedTuple):
    call: Node
    name: Any  # In the call's list of tensors to copy.
    old: Node
    new: Node | None  # None if nothing reads it.


def _writes_of(call: Node) -> Iterator[_Write]:
    kwargs: Any = call.kwargs
    items = {x.args[1]: x for x in call.users}
    if call.target is _TRITON:
        for name in kwargs[_COPIED[_TRITON]]:
            yield _Write(call, name, kwargs["kwargs"][name], items.get(name))
        return
    bases = kwargs["_all_bases"]
    call.update_kwarg(_COPIED[_CUSTOM], tuple(range(len(bases))))
    for index, base in enumerate(bases):
        yield _Write(call, index, base, items.get(len(example(call)) - len(bases) + index))


def _is_only_reader(write: _Write, *ignored: Node) -> bool:
    base = base_of(write.old)
    operands = (x for x in tree_leaves(write.call.kwargs) if isinstance(x, Node))
    is_given_once = sum(base_of(x) is base for x in operands) == 1
    return is_given_once and set(readers_of(base)) - set(ignored) == {write.call}


def _give(write: _Write) -> None:
    argument = _COPIED[write.call.target]
    copied: Any = write.call.kwargs[argument]
    write.call.update_kwarg(argument, [x for x in copied if x != write.name])


def _chain_to(copy: Node, writes: dict[Any, _Write]) -> list[_Write]:
    """The writes, last first, that make an input's new value from its old one."""
    target, value = copy.all_input_nodes[0], copy.all_input_nodes[-1]
    if any(x.op == "output" for x in readers_of(value)):  # A result keeps memory of its own.
        return []
    chain = []
    while value in writes and _is_only_reader(writes[value], copy):
        chain.append(writes[value])
        value = chain[-1].old
    return chain if value is target else []


def raise_if(failed: torch.Tensor) -> None:
    if failed.is_cuda and torch.cuda.is_current_stream_capturing():  # Nothing may wait there.
        torch._assert_async(~failed)
    elif failed.item():
        # If a kernel has met the index, any call raises its report. It must not come later too.
        _core.report_again()
        _core.Function(b"return ~failed", None, ()).run((failed,), ())
        raise OutOfRange("an index is out of range")


class _Guard:
    """A foreign write cannot be taken back, so all that could fail is checked before it."""

    def __init__(self, graph: Graph) -> None:
        self._divides = any(map(can_divide_by_zero, graph.nodes))
        indexing = [x for x in graph.nodes if indices_of(x)]
        self._checks = [Checks(graph, nodes) for nodes in grouped(indexing, device_of)]
        self._awaited: set[Node] = set()

    def protects(self, write: _Write) -> bool:
        if self._divides or (
            self._checks and likely_bytes_of(write.old) < LEAST_BYTES_TO_CHECK_FIRST
        ):
            return False
        flags = [x.any_failed(write.call) for x in self._checks]
        if any(x.unknown() for x in self._checks):
            return False
        for flag in (x for x in flags if x and x not in self._awaited):
            self._awaited.add(flag)
            with write.call.graph.inserting_before(write.call):
                write.call.graph.call_function(raise_if, (flag,))
        return True


def run_triton_kernel(*, kwargs: dict[str, Any], **options: Any) -> dict[str, Any]:
    """PyTorch's operator returns only the tensors that it has copied."""
    copies = _TRITON(kwargs=kwargs, **options)
    return {**kwargs, **copies}


def skip_copies_for_foreign_writes(graph: Graph) -> None:
    calls = [x for x in graph.nodes if x.op == "call_function" and x.target in _COPIED]
    if not calls:
        return
    writes = [x for call in calls for x in _writes_of(call) if isinstance(x.old, Node)]
    by_result = {x.new: x for x in writes if x.new}
    for write in writes:
        base = base_of(write.old)
        if (is_fresh(base) or base in by_result) and _is_only_reader(write):
            _give(write)
    inputs = Counter(map(memory_of, graph.find_nodes(op="placeholder")))
    chains: dict[Node, tuple[Node, list[_Write]]] = {}  # By input, with the copy back to it.
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target = copy.args[0]
        is_apart = target.op == "placeholder" and inputs[memory_of(target)] == 1
        if is_apart and not copy.users and (chain := _chain_to(copy, by_result)):
            chains[target] = copy, chain
    guard = _Guard(graph)
    for first in (x for x in writes if x.old in chains):
        copy, chain = chains[first.old]
        if guard.protects(first):
            for write in chain:
                _give(write)
            graph.erase_node(copy)
    for call in calls:
        call.target = auto_functionalized_v2_dense if call.target is _CUSTOM else run_triton_kernel
