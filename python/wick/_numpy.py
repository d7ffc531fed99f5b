"""What the extension needs of NumPy. It imports this once it meets an array."""

from typing import Any

import numpy as np


def array_type() -> type:
    return np.ndarray


def is_plain(value: object) -> bool:
    return type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)


def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Any:
    dense = np.empty(shape, dtype)
    wanted = tuple(stride * dense.itemsize for stride in strides)
    if dense.strides == wanted or dense.size == 0:
        return dense
    return np.ndarray(shape, dtype, dense, strides=wanted)


def view(base: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    as_strided, size = np.lib.stride_tricks.as_strided, base.itemsize
    start = as_strided(base, (2,), (offset * size,))[1:]
    return as_strided(start, shape, [stride * size for stride in strides])
