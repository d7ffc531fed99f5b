"""The derivatives of the views that regroup elements: windows, diagonals and complex pairs."""

from typing import Any

from .moves import by_tracing_places
from .rules import derivative
from .tape import Value


@derivative("unfold")
def _unfold(g: Value, y: Value, x: Value, *window: Value) -> Any:
    if x.rank == 0:
        return by_tracing_places(g, x, lambda places: places.unfold(*window))
    return g.unfold_backward(x.size(), *window)


@derivative("diagonal")
def _diagonal(g: Value, y: Value, x: Value, offset: Value, dim1: Value, dim2: Value) -> Any:
    """Each row gets its element of the gradient, in the column where the diagonal crosses it."""
    first, second = dim1.constant % x.rank, dim2.constant % x.rank
    height, width = x.size(first), x.size(second)
    above = (offset < 0).where(-offset, 0).min(other=height)
    by_row = g.constant_pad_nd([above, height - above - y.size(-1)]).unsqueeze(-1)
    is_on_it = (width.arange() - height.arange().unsqueeze(-1)).eq(offset)
    order = [axis for axis in range(x.rank) if axis not in (first, second)] + [first, second]
    return is_on_it.where(by_row, 0).permute([order.index(axis) for axis in range(x.rank)])


@derivative("view_as_real", takes_complex=True)
def _view_as_real(g: Value, y: Value, x: Value) -> Any:
    return g.select(-1, 0).complex(g.select(-1, 1))


@derivative("view_as_complex", takes_complex=True)
def _view_as_complex(g: Value, y: Value, x: Value) -> Any:
    return g.clone().view_as_real()
