"""Turns a changed copy of a tensor back into an update in place, which touches only what changes.

Tracing makes `cache[at] = key` a scatter into a copy of the cache, and copies that back at the end.
"""

import itertools
from collections import Counter
from typing import Any

from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from .failures import may_have_failed
from .nodes import (
    add_call,
    aten,
    base_of,
    bytes_of,
    calls_of,
    example,
    has_known_layouts,
    has_streams,
    insert,
    is_alias,
    is_fresh,
    is_plain_call,
    maker_of,
    mark_partial_update,
    memory_of,
    options_of,
    readers_of,
    replace,
)
from .support import verdict_on

_SCATTERS = """
    index_put index_copy index_add index_fill index_reduce
    scatter scatter_add scatter_reduce masked_scatter put copy
"""
# By operator: the view that it replaces. The two take the same arguments after their tensors.
_VIEW_SCATTERS: dict[Any, Any] = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
_RESHAPES = (aten.view, aten._unsafe_view, aten.unsqueeze, aten.squeeze, aten.alias, aten.detach)


def _in_place_form(node: Node) -> Any:
    op = node.target
    if not isinstance(op, OpOverload) or op.namespace != "aten":
        return None
    name = op.overloadpacket.__name__
    is_listed = name in _SCATTERS.split()
    return getattr(getattr(aten, f"{name}_"), op._overloadname, None) if is_listed else None


def _has_shape_of(a: Node, b: Node) -> bool:
    return statically_known_true(sym_eq(example(a).shape, example(b).shape))


def _has_layout_of(a: Node, b: Node) -> bool:
    if not _has_shape_of(a, b):
        return False
    axes = zip(example(a).shape, example(a).stride(), example(b).stride(), strict=True)
    return all(statically_known_true(n == 1) or statically_known_true(x == y) for n, x, y in axes)


def _replaces(scatter: Node, view: Any) -> bool:
    """Whether a scatter puts something in just this view's place."""
    return (
        _VIEW_SCATTERS.get(scatter.target) is view.target
        and scatter.args[0] is view.args[0]
        and options_of(scatter, 2) == options_of(view, 1)
    )


def _is_reshape(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _RESHAPES


def _versions(scatter: Node) -> list[tuple[Node, Any]]:
    """Pairs of a tensor's new and old values: the scatter's, then of each that it is a view of."""
    pairs: list[tuple[Node, Any]] = [(scatter, scatter.args[0])]
    while is_alias(view := pairs[-1][1]):
        parent, users = view.args[0], pairs[-1][0].users
        if _is_reshape(view):
            found = [x for x in users if _is_reshape(x) and _has_shape_of(x, parent)]
        else:
            found = [x for x in users if _replaces(x, view) and x.args[1] is pairs[-1][0]]
        if not found:
            break
        pairs.append((found[0], parent))
    return pairs


def _operands(scatter: Node) -> list[Node]:
    """All but the tensor that it changes."""
    return [x for x in tree_leaves((scatter.args[1:], scatter.kwargs)) if isinstance(x, Node)]


def _changes_nothing(scatter: Node) -> bool:
    """`x[a:b] += y` ends by assigning the updated slice to its own place."""
    if scatter.target is aten.copy.default:
        return scatter.args[0] is scatter.args[1]
    return scatter.target in _VIEW_SCATTERS and _replaces(scatter, scatter.args[1])


def _pays(scatter: Node, whole: Node, base: Node) -> bool:
    """Not if it changes most of the tensor, or if a group makes the changed copy on its way."""
    if verdict_on(scatter).refusal:
        return True
    if base.op != "placeholder":
        is_stored = any(verdict_on(x).refusal for x in readers_of(whole))
        if not (is_stored and verdict_on(maker_of(base)).refusal):
            return False
    changed = [scatter] if scatter.target is aten.copy.default else _operands(scatter)
    return 2 * max(map(bytes_of, changed)) <= bytes_of(base)


class _Updates:
    def __init__(self, graph: Graph) -> None:
        self._position = {node: i for i, node in enumerate(graph.nodes)}
        self._has_late_errors = any(map(may_have_failed, graph.nodes))
        memories = Counter(map(memory_of, graph.find_nodes(op="placeholder")))
        # By input that shares its memory with no other: the copy that gives it its last value.
        self._copies = {
            x.args[0]: x
            for x in calls_of(graph, aten.copy_.default)
            if x.args[0].op == "placeholder" and memories[memory_of(x.args[0])] == 1
        }

    def convert(self, scatter: Node) -> None:
        base = base_of(scatter.args[0])
        if not all(map(has_known_layouts, (base, scatter, *scatter.all_input_nodes))):
            return
        versions = _versions(scatter)
        news = [new for new, _ in versions]
        if not (is_fresh(base) or self._may_update_input(news, base)):
            return
        if not self._are_interchangeable(versions) or self._is_needed_after(news, base):
            return
        is_idle = _changes_nothing(scatter)
        reads_itself = any(base_of(x) is base for x in _operands(scatter))
        if not is_idle and (reads_itself or not _pays(scatter, news[-1], base)):
            return
        copy = self._copies.get(base)
        if copy and base_of(copy.args[1]) in news:
            replace(self._copies.pop(base), base)
        for new, old in reversed(versions[0 if is_idle else 1 :]):
            replace(new, old)
        if not is_idle:
            self._make_update(scatter)

    def _is_after(self, node: Node, other: Node) -> bool:
        return self._position[node] > self._position[other]

    def _are_interchangeable(self, versions: list[tuple[Node, Any]]) -> bool:
        """Whether the old tensors can serve the new ones' readers, whose views rely on strides."""
        for (new, old), (outer, _) in itertools.pairwise(versions):
            if list(new.users) != [outer] and not _has_layout_of(new, old):
                return False
        new, old = versions[-1]
        return _has_layout_of(new, old) and bytes_of(old) == bytes_of(base_of(old))

    def _is_needed_after(self, news: list[Node], base: Node) -> bool:
        """Whether anything may read the old values after the scatter."""
        copy = self._copies.get(base)
        readers = [x for x in readers_of(base) if x not in news]
        if copy and base_of(copy.args[1]) is not base:
            readers.remove(copy)
        return any(self._is_after(x, news[0]) or not is_plain_call(x) for x in readers)

    def _may_update_input(self, news: list[Node], base: Node) -> bool:
        scatter, copy = news[0], self._copies.get(base)
        if copy is None or self._is_after(scatter, copy):
            return False
        is_last = base_of(copy.args[1]) in news
        if is_last and not _has_layout_of(copy.args[1], base):
            return False
        # A result of the graph keeps memory of its own.
        readers = (x for new in news for x in readers_of(new))
        if any(x.op == "output" or (not is_last and self._is_after(x, copy)) for x in readers):
            return False
        # ATen's form in place could not be cancelled, so a bad index would get its NaNs written.
        is_atens = _in_place_form(scatter) and verdict_on(scatter).refusal
        return not (is_atens and self._has_late_errors)

    def _make_update(self, scatter: Node) -> None:
        old: Any = scatter.args[0]
        scatter.replace_all_uses_with(old)
        if scatter.target in _VIEW_SCATTERS:
            # The view that the new values were computed from, if there is one.
            views = (x for x in old.users if x in self._position and _replaces(scatter, x))
            target = next((x for x in views if self._is_after(scatter, x)), None) or insert(
                scatter, _VIEW_SCATTERS[scatter.target], old, *options_of(scatter, 2)
            )
            scatter.target, scatter.args = aten.copy_.default, (target, scatter.args[1])
            scatter.kwargs, update = {}, scatter
        elif verdict_on(scatter).refusal:
            scatter.target, update = _in_place_form(scatter), scatter
        else:
            # The engine stores only what a scatter changes, if it is copied over its own tensor.
            update = add_call(scatter.next, aten.copy_.default, (old, scatter), None)
            self._position[update] = self._position[scatter]
        update.meta["val"] = example(update.args[0])
        mark_partial_update(update)


def update_in_place(graph: Graph) -> None:
    scatters = [x for x in graph.nodes if x.target in _VIEW_SCATTERS or _in_place_form(x)]
    if not scatters or has_streams(graph):
        return
    updates = _Updates(graph)
    for scatter in scatters:
        if not scatter._erased:
            updates.convert(scatter)
