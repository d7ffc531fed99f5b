"""NumPy's functions that take arrays of indices."""

from typing import Any

import numpy as np

from .._errors import CannotFuse
from .subscripts import as_index, put
from .symbols import Tensor
from .updates import update

_REDUCTIONS = {"multiply": "prod", "maximum": "amax", "minimum": "amin"}


def _counted_forward(indices: Tensor, size: Any) -> Tensor:
    return indices.apply("add", indices.apply("lt", 0).apply("mul", size))


def take(a: Tensor, indices: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return a.apply("take", as_index(a, indices))
    axis = np.lib.array_utils.normalize_axis_index(int(axis), a.ndim)
    return a.apply("index", [*[None] * axis, as_index(a, indices)])


def take_along_axis(arr: Tensor, indices: Any, axis: Any = -1) -> Tensor:
    indices = as_index(arr, indices)
    if axis is None:
        arr, axis = arr.apply("flatten"), 0
    return arr.apply("take_along_dim", indices, axis)


def put_along_axis(arr: Tensor, indices: Any, values: Any, axis: Any) -> None:
    """`values` has the dtype of `arr` already."""
    indices = as_index(arr, indices)
    if axis is None or indices.ndim != arr.ndim:
        raise CannotFuse("numpy.put_along_axis is fused only along an axis of its indices")
    axis = np.lib.array_utils.normalize_axis_index(int(axis), arr.ndim)
    sizes = [*arr.shape[:axis], indices.shape[axis], *arr.shape[axis + 1 :]]
    indices = _counted_forward(indices, arr.shape[axis]).apply("expand", sizes)
    values = values.apply("expand", sizes) if isinstance(values, Tensor) else values
    update("scatter_", arr, axis, indices, values)


def ufunc_at(name: str, a: Tensor, indices: Any, values: Tensor) -> None:
    """Such as `np.add.at`. `values` has the dtype of `a` already."""
    if name in ("add", "subtract"):
        put(a, indices, values if name == "add" else values.apply("neg"), accumulate=True)
        return
    if name not in _REDUCTIONS or isinstance(indices, tuple):
        raise CannotFuse(f"numpy.{name}.at, called so, is not an operator that wick fuses")
    indices = as_index(a, indices)
    if indices.dtype != np.int64 or a.ndim == 0:
        raise CannotFuse(f"numpy.{name}.at is fused only with integers that index an axis")
    rows = values.apply("expand", [*indices.shape, *a.shape[1:]])
    rows = rows.apply("reshape", [indices.shape.numel(), *a.shape[1:]])
    flat = _counted_forward(indices, a.shape[0]).apply("flatten")
    update("index_reduce_", a, 0, flat, rows, _REDUCTIONS[name])
