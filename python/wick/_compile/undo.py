"""The old values of what an update in place changes, and how they are written back."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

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
    """The indices are copied, since they may be updated themselves before they are used again."""

    def copied(index: Node | None) -> Node | None:
        return index and insert(scatter, aten.clone.default, index)

    given = arguments_of(scatter.target, scatter.args, scatter.kwargs)
    name = getattr(scatter.target, "__name__", "")
    if "indices" in given:
        is_mask = (example(x).dtype in (torch.bool, torch.uint8) for x in given["indices"] if x)
        return ("whole", ()) if any(is_mask) else ("subscript", ([*map(copied, given["indices"])],))
    if "index" not in given or example(given["self"]).ndim == 0:
        return "whole", ()
    index = copied(given["index"])
    if "dim" not in given:
        return "put", (index,)
    axis = given["dim"] % example(given["self"]).ndim
    if name.startswith("scatter"):
        return "scatter", (axis, index)
    return "subscript", ([*[None] * axis, index],)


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
