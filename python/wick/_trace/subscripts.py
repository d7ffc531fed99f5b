"""`x[index]` and `x[index] = value`, where tensors are among the indices."""

import sys
from typing import Any, NamedTuple

from .._errors import CannotFuse, TraceFailed
from .._values import is_tensor
from .numbers import is_number
from .recording import symbols_in
from .symbols import Tensor, apply, constant_tensor, dtype_named
from .updates import update

_ALL = slice(None)


def _items_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _is_tensor_index(item: Any) -> bool:
    return isinstance(item, Tensor | list) or is_tensor(item)


def has_tensors(index: Any) -> bool:
    return any(map(_is_tensor_index, _items_of(index)))


def _is_integer(item: Any) -> bool:
    return is_number(item) and not isinstance(item, bool)


def _is_mask(item: Any) -> bool:
    masks = ("bool", "torch.bool", "torch.uint8")
    return isinstance(item, Tensor) and str(item.dtype) in masks


def as_index(x: Tensor, item: Any) -> Tensor:
    """A tensor, an array, a list or an integer, as a symbol of a dtype that the engine takes."""
    trace, int64 = x.trace, dtype_named("int64", x.is_array)
    if _is_integer(item):
        if type(getattr(item, "example", item)) is float:
            raise TraceFailed("a float is no index", (IndexError,))
        made = apply(trace, "scalar_tensor", item, int64)
        made.is_array = x.is_array
        return made
    if isinstance(item, list):
        if symbols_in(item) or not item or not all(type(each) is int for each in item):
            raise CannotFuse("it indexes with a list that is not of constant integers")
        if x.is_array:
            return constant_tensor(trace, sys.modules["numpy"].array(item))
        made = sys.modules["torch"].tensor(item, device=trace.device())
        return constant_tensor(trace, made, is_of_literals=True)
    index: Tensor = item if isinstance(item, Tensor) else constant_tensor(trace, item)
    if index.is_array != x.is_array:
        raise CannotFuse("it indexes a tensor with an array, or an array with a tensor")
    return index.apply("to", int64) if x.is_array and index.dtype.kind in "iu" else index


def _spelt_out(x: Tensor, index: Any) -> list[Any]:
    """The items with tensors as symbols, and with slices in place of an ellipsis."""
    items = [as_index(x, item) if _is_tensor_index(item) else item for item in _items_of(index)]
    ellipses = [i for i, item in enumerate(items) if item is ...]
    if not ellipses:
        return items
    spare = x.ndim - sum(y.ndim if _is_mask(y) else y is not None and y is not ... for y in items)
    # To NumPy, an ellipsis of no axes still parts the indices on its two sides.
    if ellipses[1:] or spare < 0 or (x.is_array and spare == 0 < ellipses[0] < len(items) - 1):
        raise CannotFuse("it has an ellipsis that stands for no axis, among tensors of indices")
    items[ellipses[0] : ellipses[0] + 1] = [_ALL] * spare
    return items


class _Lookup(NamedTuple):
    view: Tensor  # What the slices, Nones and other integers leave.
    indices: list[Tensor | None]  # For the view's first axes.


def _lookup(x: Tensor, items: list[Any], with_integers: bool) -> _Lookup:
    """`with_integers` takes each integer as a tensor of indices, as NumPy does."""
    plain: list[Any] = []
    indices: list[Tensor | None] = []
    for item in items:
        index = as_index(x, item) if with_integers and _is_integer(item) else item
        if isinstance(index, Tensor):
            plain += [_ALL] * (index.ndim if _is_mask(index) else 1)
            indices.append(index)
        else:
            plain.append(index)
            indices += [] if _is_integer(index) else [None]
    is_whole = all(isinstance(y, slice) and y.start is y.stop is y.step is None for y in plain)
    return _Lookup(x if is_whole else x.view_at(tuple(plain)), indices)


def _is_scalar(item: Any) -> bool:
    return _is_integer(item) or (isinstance(item, Tensor) and item.ndim == 0)


def get_item(x: Tensor, index: Any) -> Tensor:
    if not x.is_array:
        x.trace.guard_method("__getitem__")
    if not has_tensors(index):
        part = x.view_at(index)
        return part.apply("clone") if part.is_numpy_scalar else part
    items = _spelt_out(x, index)
    if not x.is_array and any(isinstance(item, Tensor) and item.ndim == 0 for item in items):
        raise CannotFuse("it indexes with a tensor of no dimensions, which gives a view")
    view, indices = _lookup(x, items, with_integers=x.is_array)
    picked = view.apply("index", indices)
    picked.stays_array = any(item is ... for item in _items_of(index))
    return picked


def _place_of_indices(is_indexed: list[bool]) -> int:
    """The indices' own axes replace the indexed ones if those are adjacent, and else come first."""
    first = is_indexed.index(True)
    return first if all(is_indexed[first : first + sum(is_indexed)]) else 0


def _with_rank(value: Tensor, rank: int) -> Tensor:
    """Leading axes of size 1 are dropped or added."""
    extra = value.ndim - rank
    if extra == 0:
        return value
    return value.apply("reshape", [*[1] * -extra, *value.shape[max(extra, 0) :]])


def _laid_out_for(value: Tensor, lookup: _Lookup, items: list[Any]) -> Tensor:
    """To PyTorch an integer does not part the tensors, though as a tensor itself it would."""
    tensors = [index for index in lookup.indices if index is not None]
    own = max(1 if _is_mask(index) else index.ndim for index in tensors)
    indexed = sum(index.ndim if _is_mask(index) else 1 for index in tensors)
    rank = lookup.view.ndim - indexed + own
    value = _with_rank(value, rank)
    if value.is_array or own == 0:
        return value
    given = _place_of_indices([isinstance(y, Tensor) for y in items if not _is_scalar(y)])
    if given == _place_of_indices([index is not None for index in lookup.indices]):
        return value
    order = [*range(given, given + own), *range(given), *range(given + own, rank)]
    return value.apply("permute", order)


def put(x: Tensor, index: Any, value: Any, accumulate: bool = False) -> None:
    """Integers become tensors, so that the update is of `x` itself, and not of a view of it."""
    items = _spelt_out(x, index)
    has_mask = any(map(_is_mask, items))
    if has_mask and len(items) == 1 and items[0].ndim == 0 and is_number(value) and not accumulate:
        update("masked_fill_", x, items[0].apply("ne", 0), value)
        return
    if any(map(_is_integer, items)) and not has_mask:
        _lookup(x, items, with_integers=False)  # This view refuses a bad one before any launch.
    lookup = _lookup(x, items, with_integers=x.is_array or not has_mask)
    if isinstance(value, Tensor):
        value = _laid_out_for(value, lookup, items)
    elif not is_number(value):
        raise CannotFuse("it assigns what is neither a tensor nor a number")
    update("index_put_", lookup.view, lookup.indices, value, accumulate)
