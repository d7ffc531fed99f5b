"""A result that shares memory with another tensor, as a view that autograd knows of."""

import math

from torch import Tensor

from .facts import Layout
from .passes import Returned


def _is_row_major(layout: Layout) -> bool:
    steps = (math.prod(layout.shape[axis + 1 :]) for axis in range(len(layout.shape)))
    axes = zip(layout.shape, layout.strides, steps, strict=True)
    return all(size == 1 or stride == step for size, stride, step in axes)


def view_of(owner: Tensor, layout: Layout, returned: Returned) -> Tensor:
    is_whole = (layout.shape, layout.strides, layout.offset) == (owner.shape, owner.stride(), 0)
    if is_whole and returned.may_be_same:
        return owner
    if returned.is_detached:
        owner = owner.detach()
    axes = zip(layout.shape, layout.strides, strict=True)
    sizes = tuple(min(size, 1) if stride == 0 else size for size, stride in axes)
    if sizes != layout.shape and not is_whole:
        # The gradient of as_strided would add up the repeats one by one, rounding each time.
        return _dense_view(owner, layout._replace(shape=sizes)).expand(layout.shape)
    return owner.view(layout.shape) if is_whole else _dense_view(owner, layout)


def _dense_view(owner: Tensor, layout: Layout) -> Tensor:
    # The gradient of as_strided is a copy into zeros, where that of a reshaping costs nothing.
    has_all = layout.offset == 0 and math.prod(layout.shape) == owner.numel()
    if has_all and owner.is_contiguous() and _is_row_major(layout):
        return owner.view(layout.shape)
    return owner.as_strided(layout.shape, layout.strides, owner.storage_offset() + layout.offset)
