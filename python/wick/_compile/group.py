"""A group at run time: its kernels, and the ATen operators to fall back on."""

import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .. import _core
from .._errors import CannotFuse, InvalidArgument, MixedDevices, message_of
from .._fallback import Fallbacks
from .nodes import Layout, example, is_getitem, is_view, laid_out
from .program import Value, substituted
from .schedule import Members
from .subgraph import Source, Subgraph

_REFUSALS = (CannotFuse, InvalidArgument, MixedDevices)
MOST_THREADS = 16


class _Operator(NamedTuple):
    """Of a fallback. Its result is the next value, after the inputs and the earlier results."""

    function: Any
    args: Any
    kwargs: Any
    order: list[int] | None  # Of the result's axes, if it was traced as new, dense memory.


class Recipe(NamedTuple):
    """All that a group is made from, as plain data."""

    key: str  # Equal for those that one group can serve.
    name: str
    source: Source
    offered: tuple[int, ...]  # The inputs that may be written over.
    fallback: tuple[_Operator, ...]
    results: tuple[int, ...]  # Of the fallback's values.


class Group:
    """It is compiled in the background. Whatever needs its kernel waits for that."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.job: Future[None] | None = None
        self._donors: list[int] = []
        self._kernel: _core.Function | None = None
        self._failure = "it has not been compiled"
        self._refused: dict[str, str] = {}  # By the layouts of the inputs.
        self._fallbacks = Fallbacks(recipe.name)

    @property
    def kernel(self) -> _core.Function | None:
        if job := self.job:
            # Such as for lack of memory. It is raised to this caller, unless it has passed.
            if job.exception():
                self.compile()
            self.job = None
        return self._kernel

    @property
    def donors(self) -> list[int]:
        """Those of the inputs on offer that `kernel.run_over` writes over."""
        return self._donors if self.kernel else []

    @property
    def falls_back(self) -> bool:
        """Whether it has no kernel, or has had to do without it."""
        return self.kernel is None or bool(self._refused)

    def compile(self) -> None:
        source = self.recipe.source
        try:
            kernel = source.function()
            self._donors = kernel.prepare(source.inputs, (*source.place, *self.recipe.offered))
            self._kernel = kernel
        except _REFUSALS as error:
            self._failure = message_of(error)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        """It writes over no donor. A program calls the kernel itself, until that refuses."""
        kernel = self.kernel
        if kernel is None:
            return self._fall_back(self._failure, inputs)
        if self._refused and (reason := self._refused.get(_layouts_of(inputs))):
            return self._fall_back(reason, inputs)
        try:
            return tuple(kernel.run(inputs, ()))
        except _REFUSALS as error:
            reason = message_of(error) or "its tensors are on several devices"
        results = self._fall_back(reason, inputs)
        self._refused[_layouts_of(inputs)] = reason
        return results

    def _fall_back(self, reason: str, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """If ATen refuses the call too, that is the caller's error, and counts as no fallback."""
        values = list(inputs)
        for each in self.recipe.fallback:
            args, kwargs = substituted((each.args, each.kwargs), Value, lambda x: values[x.number])
            values.append(_in_order(each.function(*args, **kwargs), each.order))
        self._fallbacks.note(reason)
        return tuple(values[number] for number in self.recipe.results)


def _layouts_of(inputs: tuple[Any, ...]) -> str:
    return repr(list(map(_layout_of, inputs)))


def _layout_of(x: Any) -> Any:
    """A number stands for itself, since its value may be what was refused."""
    return (type(x), x.dtype, x.device, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x


def _in_order(value: Any, order: list[int] | None) -> Any:
    """Later views rely on the traced layout, and ATen may have chosen another."""
    if order is None or Layout.of(value).is_dense_in(order):
        return value
    return laid_out(value, order)


def _traced_order(node: Node) -> list[int] | None:
    if not isinstance(example(node), torch.Tensor) or is_view(node):
        return None
    traced = Layout.of(example(node))
    return traced.order if traced.is_dense else None


def _recipe_of(key: str, members: Members, subgraph: Subgraph) -> Recipe:
    values = {node: Value(i) for i, node in enumerate((*members.inputs, *members.nodes))}
    fallback = []
    for node in members.nodes:
        args, kwargs = substituted((node.args, node.kwargs), Node, values.__getitem__)
        fallback.append(_Operator(node.target, args, kwargs, _traced_order(node)))
    work = (x.target for x in members.nodes if not is_view(x) and not is_getitem(x))
    names = dict.fromkeys(str(getattr(x, "aten_name", x)) for x in work)
    return Recipe(
        key,
        f"a group of {', '.join(names)}",
        subgraph.source(),
        tuple(members.donors),
        tuple(fallback),
        tuple(values[x].number for x in members.results),
    )


# Equal layers share a group, and so its kernels, its tables and its scratch memory.
_known: weakref.WeakValueDictionary[str, Group] = weakref.WeakValueDictionary()
_lock = threading.Lock()  # Guards that, and the pool.
_pool: ThreadPoolExecutor | None = None


def groups_from(recipes: Sequence[Recipe]) -> list[Group]:
    """Starts to compile the new ones side by side. The longest start first, to end soonest."""
    global _pool
    with _lock:
        groups = {x.key: group for x in recipes if (group := _known.get(x.key))}
        for recipe in sorted(recipes, key=lambda x: len(x.key), reverse=True):
            if recipe.key not in groups:
                _pool = _pool or ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_THREADS))
                group = groups[recipe.key] = _known[recipe.key] = Group(recipe)
                group.job = _pool.submit(group.compile)
    return [groups[x.key] for x in recipes]


def finish_compiling() -> None:
    """No thread is then left to meet a fork, or the capture of a CUDA graph."""
    global _pool
    with _lock:
        if _pool:
            _pool.shutdown()
        _pool = None


os.register_at_fork(before=finish_compiling)


def compile_groups(wanted: Iterable[Members]) -> dict[Members, Group]:
    keys: dict[Members, str] = {}
    recipes: dict[str, Recipe] = {}
    for members in wanted:
        subgraph = Subgraph(members.inputs, members.nodes, members.results)
        key = keys[members] = f"{subgraph.key()}{members.donors}"
        if key not in recipes:
            recipes[key] = _recipe_of(key, members, subgraph)
    groups = dict(zip(recipes, groups_from(list(recipes.values())), strict=True))
    return {members: groups[key] for members, key in keys.items()}
