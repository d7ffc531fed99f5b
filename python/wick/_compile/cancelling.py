"""A call with a bad index updates nothing.

Inputs that are replaced whole are updated last. One that is updated in part is updated early, so
its old values are kept wherever the call could still fail.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from .._values import grouped
from .checks import Checks
from .failures import (
    can_fail,
    checks_of,
    indices_of,
    is_on_late_device,
    may_have_failed,
)
from .nodes import (
    aten,
    base_of,
    device_of,
    example,
    fence,
    insert,
    is_getitem,
    is_partial_update,
    is_update,
    is_view,
    tensors_in,
)
from .support import verdict_on
from .undo import OldValues, read_old_values


def _writer_of(update: Node) -> Node:
    """The engine's scatter in place is a scatter that is copied over its own tensor."""
    old, new = update.all_input_nodes[0], update.all_input_nodes[-1]
    is_copy = update.target is aten.copy_.default
    is_scatter = is_partial_update(update) and new.args[:1] == (old,) and indices_of(new)
    return new if is_copy and is_scatter else update


def _spoil(scatter: Node, failed: Node, made: dict[Any, Node]) -> None:
    """It then fails its own check. Choosing between whole tensors would write them whole."""
    index = indices_of(scatter)[0].node
    if (index, failed) not in made:
        bad = torch.iinfo(example(index).dtype).max
        made[index, failed] = insert(scatter, aten.masked_fill.Scalar, index, failed, bad)
    scatter.replace_input_with(index, made[index, failed])


def _choose_old_values(copy: Node, failed: Node) -> None:
    old, new = copy.all_input_nodes[0], copy.all_input_nodes[-1]
    if example(new).dtype != example(old).dtype:
        new = insert(copy, aten._to_copy.default, new, dtype=example(old).dtype)
    copy.update_arg(1, insert(copy, aten.where.self, failed, old, new))


def _cancel_on_gpu(graph: Graph, updates: list[Node]) -> None:
    """A GPU's calls do not wait for an error, so each update first looks at the indices.

    It is taken back at the end if one is bad that could not be had by then.
    """
    on_device = (x for x in graph.nodes if device_of(x) == device_of(updates[0]))
    checks = Checks(graph, list(filter(may_have_failed, on_device)))
    spoilt: dict[Any, Node] = {}
    kept: list[OldValues] = []
    for update in (x for x in updates if x.target is aten.copy_.default):
        writer = _writer_of(update)
        own = checks_of(writer)
        failed = checks.any_failed(writer, apart_from=own)
        if checks.unknown() - own:
            kept.append(read_old_values(writer))
        if failed and own:
            _spoil(writer, failed, spoilt)
        elif failed:
            _choose_old_values(update, failed)
    end = graph.output_node()
    if kept and (failed := checks.any_failed(end)):
        # A group that meets the bad index updates nothing, so it cannot be the one to restore.
        with graph.inserting_before(end):
            graph.call_function(fence)
        for old in reversed(kept):
            old.restore_if(failed, end)


def _has_indices(scatter: Node) -> bool:
    operands = (x for source in scatter.all_input_nodes[1:] for x in tensors_in(example(source)))
    return any(x.dtype in (torch.int32, torch.int64) for x in operands)


def _may_raise(node: Node) -> bool:
    """There is no telling what an operator of ATen's or of the user's checks."""
    if node.op != "call_function" or is_view(node) or is_getitem(node):
        return False
    return can_fail(node) or bool(verdict_on(node).refusal)


def _keep_on_cpu(graph: Graph, updates: list[Node]) -> None:
    """Errors are raised at once there. ATen's scatter may have written some elements by then."""
    early = list(filter(is_partial_update, updates))
    raising = list(filter(_may_raise, graph.nodes if early else ()))
    for update in early:
        writer = _writer_of(update)
        own = checks_of(writer)
        others = (x for x in raising if x is not writer)
        can_stop_midway = update.target is not aten.copy_.default and _has_indices(update)
        if can_stop_midway or not all(set() < checks_of(x) <= own for x in others):
            read_old_values(writer).keep_for_errors(writer)


def cancel_updates_on_bad_indices(graph: Graph) -> None:
    updates = [x for x in graph.nodes if is_update(x) and _is_of_input(x)]
    for on_device in grouped(updates, device_of):
        (_cancel_on_gpu if is_on_late_device(on_device[0]) else _keep_on_cpu)(graph, on_device)


def _is_of_input(update: Node) -> bool:
    is_copy = update.target is aten.copy_.default
    return (is_copy or is_partial_update(update)) and base_of(update).op == "placeholder"
