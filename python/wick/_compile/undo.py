"""The old values of what an update in place changes, and how they are written back."""

import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from .failures import has_mask
from .nodes import arguments_of, aten, example, insert, mark_partial_update

# By the way in which a place is named: the operators that read it, write it, and write it in place.
_ACCESSES: dict[str, tuple[Any, Any, Any]] = {
    "subscript": (aten.index.Tensor, aten.index_put.default, aten.index_put_.default),
    "scatter": (aten.gather.default, aten.scatter.src, aten.scatter_.src),
    "put": (aten.take.default, aten.put.default, aten.put_.default),
    "whole": (aten.clone.default, None, aten.copy_.default),
}


class OldValues(NamedTuple):
    access: str
    target: Node
    place: tuple[Any, ...]  # The arguments that name it.
    values: Node

    def restore_if(self, failed: Node, before: Node) -> None:
        read, write, _ = _ACCESSES[self.access]
        now = insert(before, read, self.target, *self.place) if write else self.target
        chosen = insert(before, aten.where.self, failed, self.values, now)
        if write:
            chosen = insert(before, write, self.target, *self.place, chosen)
        mark_partial_update(insert(before, aten.copy_.default, self.target, chosen))

    def keep_for_errors(self, before: Node) -> None:
        with before.graph.inserting_before(before):
            before.graph.call_function(keep, (self.access, self.target, *self.place, self.values))


def _place_of(scatter: Node) -> tuple[str, tuple[Any, ...]]:
    """The indices are clamped, since a bad one would cancel all the updates of its group."""
    given = arguments_of(scatter.target, scatter.args, scatter.kwargs)
    target, name = given["self"], getattr(scatter.target, "__name__", "")

    def clamped(index: Node | None, axis: int, counts_back: bool = True) -> Node | None:
        if index is None:
            return None
        size: Any = example(target).shape[axis]
        if isinstance(size, int):
            return insert(scatter, aten.clamp.default, index, -size * counts_back, size - 1)
        size = insert(scatter, aten.sym_size.int, target, axis)
        least = insert(scatter, operator.neg, size) if counts_back else 0
        last = insert(scatter, operator.sub, size, 1)
        return insert(scatter, aten.clamp.default, index, least, last)

    if "indices" in given:
        if has_mask(given["indices"]):
            return "whole", ()
        return "subscript", ([clamped(x, axis) for axis, x in enumerate(given["indices"])],)
    if "index" not in given or example(target).ndim == 0:
        return "whole", ()
    if "dim" not in given:  # Only ATen runs it, and only a CPU's is taken back.
        return "put", (insert(scatter, aten.clone.default, given["index"]),)
    axis = given["dim"] % example(target).ndim
    if name.startswith("scatter"):
        return "scatter", (axis, clamped(given["index"], axis, counts_back=False))
    return "subscript", ([*[None] * axis, clamped(given["index"], axis)],)


def read_old_values(writer: Node) -> OldValues:
    """`writer` is a scatter, in place or not, or a copy to a view."""
    target: Any = writer.args[0]
    access, place = _place_of(writer)
    return OldValues(access, target, place, insert(writer, _ACCESSES[access][0], target, *place))


class _Journal(threading.local):
    def __init__(self) -> None:
        self.entries: list[tuple[str, Tensor, tuple[Any, ...]]] = []


_journal = _Journal()


def keep(access: str, target: Tensor, *place_and_values: Any) -> None:
    _journal.entries.append((access, target, place_and_values))


def undone_on_error(run: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """For the function of a graph that calls `keep`."""

    def guarded(inputs: list[Any]) -> Any:
        outer, _journal.entries = _journal.entries, []
        try:
            return run(inputs)
        except BaseException:
            with torch.no_grad():
                for access, target, arguments in reversed(_journal.entries):
                    _ACCESSES[access][2](target, *arguments)
            raise
        finally:
            _journal.entries = outer

    return guarded
