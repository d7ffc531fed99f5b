"""A group at run time: its kernels, and the ATen operators to fall back on."""

import os
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.fx import Node, map_arg

from .. import _core
from .._errors import CannotFuse, InvalidArgument, MixedDevices, message_of
from .._fallback import Fallbacks
from .nodes import Layout, example, is_getitem, is_view, laid_out
from .schedule import Members
from .subgraph import Subgraph

_REFUSALS = (CannotFuse, InvalidArgument, MixedDevices)
MOST_THREADS = 16


class Group:
    def __init__(self, members: Members, subgraph: Subgraph) -> None:
        self._members, self._subgraph = members, subgraph
        self.donors: list[int] = []  # Those of the members' donors that a run writes over.
        self._function: _core.Function | None = None
        self._failure = "it has not been compiled"
        self._refused: dict[str, str] = {}  # By the layouts of the inputs.
        names = [str(x.target) for x in members.nodes if not is_view(x) and not is_getitem(x)]
        self._fallbacks = Fallbacks(f"a group of {', '.join(dict.fromkeys(names))}")

    def compile(self) -> None:
        try:
            function = self._subgraph.function()
            offer = (*self._subgraph.place, *self._members.donors)
            self.donors = function.prepare(self._subgraph.inputs, offer)
            self._function = function
        except _REFUSALS as error:
            self._failure = message_of(error)

    def run(self, *inputs: Any, keeps_donors: bool = False) -> tuple[Any, ...]:
        if self._function is None:
            return self._fall_back(self._failure, inputs)
        if self._refused and (reason := self._refused.get(_layouts_of(inputs))):
            return self._fall_back(reason, inputs)
        try:
            if keeps_donors:
                return self._function.run(inputs, ())
            return self._function.run_over(inputs, ())
        except _REFUSALS as error:
            reason = message_of(error) or "its tensors are on several devices"
        results = self._fall_back(reason, inputs)
        self._refused[_layouts_of(inputs)] = reason
        return results

    def _fall_back(self, reason: str, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """If ATen refuses the call too, that is the caller's error, and counts as no fallback."""
        values = dict(zip(self._members.inputs, inputs, strict=True))
        for node in self._members.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            assert callable(node.target)
            values[node] = _in_traced_order(node.target(*args, **kwargs), node)
        self._fallbacks.note(reason)
        return tuple(values[node] for node in self._members.results)


def _layouts_of(inputs: tuple[Any, ...]) -> str:
    return repr(list(map(_layout_of, inputs)))


def _layout_of(x: Any) -> Any:
    """A number stands for itself, since its value may be what was refused."""
    return (type(x), x.dtype, x.device, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x


def _in_traced_order(value: Any, node: Node) -> Any:
    """Later views rely on the traced layout, and ATen may have chosen another."""
    if not isinstance(value, torch.Tensor) or is_view(node):
        return value
    traced = Layout.of(example(node))
    if not traced.is_dense or Layout.of(value).is_dense_in(traced.order):
        return value
    return laid_out(value, traced.order)


# Equal layers share a group, and so its kernels, its tables and its scratch memory.
_known: weakref.WeakValueDictionary[str, Group] = weakref.WeakValueDictionary()


def compile_groups(wanted: Iterable[Members]) -> dict[Members, Group]:
    """Compiles the new ones side by side. The longest start first, so that all end soonest."""
    groups: dict[Members, Group] = {}
    new: dict[str, Group] = {}
    for members in wanted:
        subgraph = Subgraph(members.inputs, members.nodes, members.results)
        key = f"{subgraph.key()}{members.donors}"
        known = _known.get(key) or new.get(key)
        groups[members] = known or new.setdefault(key, Group(members, subgraph))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_THREADS)) as pool:
        list(pool.map(Group.compile, [new[key] for key in sorted(new, key=len, reverse=True)]))
    _known.update(new)
    return groups
