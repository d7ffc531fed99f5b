"""`x[index] = value`, for a view of a tensor. subscripts.py has the indices that are tensors."""

import operator
from typing import Any

from .._aliases import root_of
from .._errors import as_in_eager
from .numbers import is_number
from .subscripts import has_tensors, put
from .symbols import Tensor
from .updates import update


def assign(x: Tensor, index: Any, value: Any) -> None:
    if x.is_numpy_scalar:
        raise as_in_eager(TypeError("a NumPy scalar does not support item assignment"))
    source = value.item_of if isinstance(value, Tensor) else None
    if source and source[0] is x and _is_same_index(source[1], index):
        return  # As at the end of `x[index] += 1`.
    if not x.is_array:
        x.trace.guard_method("__setitem__")
    elif value is not x:
        from . import arrays

        value = arrays.to_store(x.trace, value, x.dtype)
    if has_tensors(index):
        put(x, index, value)
        return
    if index is not ...:
        x = x.view_at(index)
    if is_number(value):
        update("fill_" if x.trace.is_user_code and not x.is_array else "copy_", x, value)
    elif not isinstance(value, Tensor):
        update("copy_", x, value)
    elif not _is_itself(x, value):
        update("copy_", x, _without_leading_ones(value, x))


def _is_same_index(first: Any, second: Any) -> bool:
    """From 3.12 on, Python makes a slice once to read and again to write, of the same bounds."""
    if isinstance(first, slice) and isinstance(second, slice):
        bounds = operator.attrgetter("start", "stop", "step")
        return all(map(operator.is_, bounds(first), bounds(second)))
    return first is second


def _is_itself(x: Tensor, value: Tensor) -> bool:
    if x.whole is not None and value.whole is not None:
        return x.parts == value.parts and _is_itself(x.whole, value.whole)
    own, other = x.node, value.node
    return root_of(x.trace.nodes, own, {"alias"}) == root_of(x.trace.nodes, other, {"alias"})


def _without_leading_ones(value: Tensor, x: Tensor) -> Tensor:
    trace = x.trace
    if not trace.is_careful and not x.is_array:
        trace.took_shortcut |= trace.is_user_code  # Ranks would have to be guarded at every call.
        return value
    extra = value.ndim - x.ndim
    return value.apply("reshape", list(value.shape[extra:])) if extra > 0 else value
