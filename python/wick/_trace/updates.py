"""Operators that work in place.

The engine updates only whole tensors, so an update of a view is rewritten as one of its base.
"""

from collections.abc import Callable
from typing import Any

from .._aliases import VIEWS, moves_elements, root_of
from .._errors import CannotFuse, TraceFailed
from .graph import Trace
from .recording import Operand, record
from .symbols import Tensor, tensors_in


def update(name: str, target: Operand = None, /, *args: Operand, **kwargs: Operand) -> Tensor:
    """`name` has its trailing underscore, as in "add_"."""
    if not isinstance(target, Tensor) or not target.is_writable:
        raise CannotFuse(f"{name} updates a tensor that the function made from constants")
    trace = target.trace
    check_reads_no_view_of(target, (args, kwargs))
    if trace.is_user_code and (target.view_of or target.whole is not None):
        _store_in_view(target, update(name, target.apply("clone"), *args, **kwargs))
        return target
    node = record(trace, name, target, *args, **kwargs)
    (trace.updated_as_data if target.is_data else trace.updated).add(root_of(trace.nodes, node))
    return target


def count_updates(trace: Trace) -> int:
    return sum(kind == "op" and name.endswith("_") for kind, name, _ in trace.nodes)


def check_reads_no_view_of(target: Tensor, operands: Any) -> None:
    """PyTorch refuses to write what it reads at other indices, or reads what it has written."""
    trace, written = target.trace, target if target.whole is None else target.whole
    own = root_of(trace.nodes, written.node, VIEWS)
    for operand in (x for x in tensors_in(operands) if x is not target):
        read = operand if operand.whole is None else operand.whole
        is_moved = any(moves_elements(trace.nodes, x.node) for x in (written, read))
        if is_moved and trace.are_one(own, root_of(trace.nodes, read.node, VIEWS)):
            raise TraceFailed("it updates a tensor from another view of the same memory")


def _store_in_view(view: Tensor, updated: Tensor) -> None:
    if view.whole is None:
        _write(view, updated)
        return
    # Each part is undone in turn, from the last that was taken.
    for count in reversed(range(len(view.parts))):
        source = view.as_part(view.whole)
        source.parts = view.parts[:count]
        updated = _with_part(source, view.parts[count], updated)
    _write(view.whole, updated)


def _with_part(source: Tensor, part: str, value: Tensor) -> Tensor:
    if part == "conj":
        return value.apply("conj")
    if part == "real":
        return value.apply("complex", source.apply("imag"))
    return source.apply("real").apply("complex", value)


def _write(view: Tensor, value: Tensor) -> None:
    if view.view_of is None:
        update("copy_", view, value.apply("clone"))
        return
    parent, name, operands = view.view_of
    _write(parent, _INVERSES[name](parent, value, **operands))


# ---- By operator: the parent, as it is once the view holds `value` ----


def _reshaped(parent: Tensor, value: Tensor, **_: Any) -> Tensor:
    return value.apply("reshape_as", parent)


def _permuted(parent: Tensor, value: Tensor, dims: Any) -> Tensor:
    order = [int(dim) % parent.ndim for dim in (dims if isinstance(dims, list | tuple) else [dims])]
    return value.apply("permute", [order.index(axis) for axis in range(parent.ndim)])


def _scattered(parent: Tensor, name: str, value: Tensor, *place: Any) -> Tensor:
    nodes = parent.trace.nodes
    if nodes[root_of(nodes, parent.node)][0] == "input":
        # All of it would be written, which for a row of a large cache is far slower than eager.
        raise CannotFuse("it updates a view of only a part of an input")
    return parent.apply(name, value, *place)


def _narrowed(parent: Tensor, value: Tensor, dim: Any, start: Any, length: Any) -> Tensor:
    start = start + parent.shape[int(dim)] if start < 0 else start
    return _scattered(parent, "slice_scatter", value, dim, start, start + length)


def _subscripted(parent: Tensor, value: Tensor, indices: list[Any], axis: int = 0) -> Tensor:
    """One index at a time: the rest apply to what the first leaves."""
    if not indices:
        return value
    first, *rest = indices
    if first is None:
        return _subscripted(parent, value.apply("squeeze", axis), rest, axis)
    if isinstance(first, str):
        return _subscripted(parent, value, rest, parent.ndim - sum(x is not None for x in rest))
    if isinstance(first, list) and all(bound is None for bound in first):
        return _subscripted(parent, value, rest, axis + 1)
    if isinstance(first, list):
        place = axis, first[0], first[1], 1 if first[2] is None else first[2]
        inner = _subscripted(parent.apply("slice", *place), value, rest, axis + 1)
        return _scattered(parent, "slice_scatter", inner, *place)
    inner = _subscripted(parent.apply("select", axis, first), value, rest, axis)
    return _scattered(parent, "select_scatter", inner, axis, first)


_INVERSES: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("alias", "detach", "view", "view_as", "squeeze", "unsqueeze"), _reshaped),
    "t": lambda parent, value: value.apply("t"),
    "numpy_T": lambda parent, value: value.apply("numpy_T"),
    "transpose": lambda parent, value, dim0, dim1: value.apply("transpose", dim0, dim1),
    "permute": _permuted,
    "narrow": _narrowed,
    "select": lambda x, value, dim, index: _scattered(x, "select_scatter", value, dim, index),
    "subscript": _subscripted,
}
