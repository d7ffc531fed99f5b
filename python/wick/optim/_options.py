"""The options of parameter groups: their ranges, and how several groups become one call."""

import enum
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch

from .._values import UNLIKE, Columns, PerPosition, is_array, is_numpy_number

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[torch.Tensor] | Iterable[Group] | Iterable[tuple[str, torch.Tensor]]
Rate: TypeAlias = float | torch.Tensor

# What every optimizer takes. A group that lacks one has this value.
SHARED: Group = {
    "maximize": False,
    "foreach": None,
    "fused": None,
    "capturable": False,
    "differentiable": False,
    "max_grad_norm": None,
    "state_dtype": None,
    "master_bits": None,
    "stochastic_rounding": None,
    "seed": 0,
}

_PLAIN = {float, int, bool, str, type(None), torch.dtype}
_STATE_DTYPES = (None, torch.int8, torch.float16, torch.bfloat16, torch.float32, torch.float64)
Range = tuple[str, Callable[[Any], Any]]
NOT_NEGATIVE: Range = "at least 0", lambda x: x >= 0
FRACTION: Range = "from 0 to 1", lambda x: 0 <= x <= 1
BETAS: Range = "two numbers in [0, 1)", lambda xs: len(xs) == 2 and all(0 <= x < 1 for x in xs)
COMMON_RANGES: dict[str, Range] = {"lr": NOT_NEGATIVE, "weight_decay": NOT_NEGATIVE}
SHARED_RANGES: dict[str, Range] = {
    "max_grad_norm": ("None, or above 0", lambda x: x is None or x > 0),
    "state_dtype": ("None, torch.int8 or a dtype of floats", lambda x: x in _STATE_DTYPES),
    "master_bits": ("None, 24 or 32", lambda x: x in (None, 24, 32)),
    "seed": ("an integer in [0, 2**63)", lambda x: isinstance(x, int) and 0 <= x < 2**63),
}


def check_ranges(group: Group, ranges: dict[str, Range]) -> None:
    for name, (expected, holds) in ranges.items():
        value = group.get(name)
        if isinstance(value, torch.Tensor) and value.numel() != 1:
            raise ValueError(f"Invalid {name}: a tensor must have one element")
        if name in group and not holds(value):
            label = "learning rate" if name == "lr" else name
            raise ValueError(f"Invalid {label}: {value!r}. It must be {expected}")


def plain(value: Any) -> Any:
    """Numbers from NumPy or a config library as Python's, which any checkpoint can hold."""
    if type(value) in _PLAIN or isinstance(value, enum.Enum | bytes | range | str):
        return value
    if is_numpy_number(value) or (is_array(value) and value.ndim == 0):
        return value.item()
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if not isinstance(value, Sequence) and not (is_array(value) and value.ndim == 1):
        return value
    given = list(value)
    items = [plain(item) for item in given]
    if isinstance(value, tuple) or type(value) is list:
        is_plain = all(a is b for a, b in zip(given, items, strict=True))
        return value if is_plain else items if type(value) is list else tuple(items)
    return tuple(items) if all(type(item) in _PLAIN for item in items) else value


def _readable(value: Any, on_device: list[torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        if value.is_cpu and not value.requires_grad:
            return value.item()
        on_device.append(value)
        return value.reshape(()) if value.ndim else value
    if isinstance(value, tuple | list):
        return tuple([x if type(x) in _PLAIN else _readable(x, on_device) for x in value])
    return plain(value)


def read_options(group: Group) -> tuple[Group, bool]:
    """All the options, with CPU tensors as numbers, and whether any is a tensor on a GPU."""
    on_device: list[torch.Tensor] = []
    options = SHARED.copy()
    for key, value in group.items():
        if key != "params" and key != "param_names":
            options[key] = value if type(value) in _PLAIN else _readable(value, on_device)
    return options, bool(on_device) and any(not each.is_cpu for each in on_device)


def _merge_values(values: list[Any], counts: list[int], is_scheduled: bool = False) -> Any:
    first = values[0]
    if type(first) is PerPosition:
        return PerPosition(item for value in values for item in value)
    are_numbers = all(type(x) in (int, float) for x in values)
    are_plain = all(type(x) in _PLAIN for x in values)
    are_equal = all(x is first or (are_plain and x == first) for x in values)
    if are_equal and not (is_scheduled and are_numbers):
        return first
    if all(type(x) is tuple and len(x) == len(first) for x in values):
        return tuple(_merge_values(list(items), counts) for items in zip(*values, strict=True))
    if not are_numbers and not all(isinstance(x, torch.Tensor) for x in values):
        return UNLIKE
    if are_numbers and (is_scheduled or float in map(type, values)):
        values = [float(x) for x in values]
    merged = PerPosition()
    for value, count in zip(values, counts, strict=True):
        merged += [value] * count
    return merged


def merge_options(options: list[Group], counts: list[int]) -> Columns:
    """Numbers that differ are given for each position. Whatever else differs cannot be read.

    Rates always are, or it would take another kernel whenever their schedules met or parted.
    """
    merged = Columns(options[0])
    for key in {key for each in options for key in each}:
        values = [each.get(key, UNLIKE) for each in options]
        if key == "lr" or any(value is not values[0] for value in values):
            merged[key] = _merge_values(values, counts, is_scheduled=key == "lr")
    return merged
