"""Telling tensors, lists and numbers apart, without importing PyTorch or NumPy."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from . import _core
from ._errors import InvalidArgument, Message

# ("input", name, ()), ("constant", value, ()), ("list", None, items) or ("op", name, operands).
# Items and operands are the indices of earlier nodes, and there is an operand for each parameter.
# ("aten", "aten::add", operands) is a call as ATen spells it, with all its schema's arguments.
Node: TypeAlias = tuple[str, Any, tuple[int, ...]]
Graph: TypeAlias = tuple[tuple[Node, ...], tuple[int, ...]]  # The nodes, and which are results.
Item = TypeVar("Item")

NUMBERS = (int, float, complex)

# In the order of their numbers in a graph.
MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")


class PerPosition(list[Any]):
    """A list with an item for each position."""


def at_each(function: Callable[..., Any], *operands: Any) -> Any:
    lengths = [len(x) for x in operands if type(x) is PerPosition]
    if not lengths:
        return function(*operands)
    columns = [x if type(x) is PerPosition else [x] * lengths[0] for x in operands]
    return PerPosition(map(function, *columns))


class Columns(dict[str, Any]):
    """An argument whose values, or the items of its tuples, may be PerPosition."""


UNLIKE = object()  # In Columns: a value that differs by position, and is no number or tensor.


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_torch(value: object) -> bool:
    return _is_instance(value, "torch", "Tensor")


def is_array(value: object) -> bool:
    return _is_instance(value, "numpy", "ndarray")


def is_numpy_number(value: object) -> bool:
    return _is_instance(value, "numpy", "number") or _is_instance(value, "numpy", "bool_")


def is_remote(value: object) -> bool:
    return isinstance(value, _core.Remote)


def is_tensor(value: object) -> bool:
    return is_torch(value) or is_array(value) or is_remote(value)


def is_tensor_list(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return any(map(is_tensor, value)) or (not value and isinstance(value, list))


def find_lists(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that have an item for each position. They are checked to fit together."""
    listed = any(map(is_tensor_list, arguments.values()))
    lists = {
        name: value
        for name, value in arguments.items()
        if is_tensor_list(value) or (listed and isinstance(value, list) and _is_flat(value))
    }
    check_lengths(lists)
    for name, value in arguments.items():
        if name in lists:
            _check_items(name, value)
        elif lists and (fault := fault_of(value)):
            raise InvalidArgument(f"'{name}' {fault}")
    return lists


def _is_flat(items: list[Any]) -> bool:
    return all(item is None or isinstance(item, NUMBERS) or is_numpy_number(item) for item in items)


def check_lengths(lists: dict[str, Any]) -> None:
    for name, items in lists.items():
        first, length = next((key, len(value)) for key, value in lists.items())
        if len(items) != length:
            raise InvalidArgument(
                f"'{name}' is a list of {len(items)}, but '{first}' is a list of {length}"
            )


def _blaming(name: str, position: int | None, cause: str, reason: str = "OTHER") -> Message:
    place: tuple[str | int, ...] = () if position is None else (" at ", position)
    return Message([f"'{name}'", *place, f" {cause}"], reason)


def _check_items(name: str, items: Any) -> None:
    of_tensors = any(map(is_tensor, items))
    for position, item in enumerate(items):
        if item is None or (of_tensors and not is_tensor(item)):
            found = "None" if item is None else type(item).__name__
            needed = "a tensor" if of_tensors else "a tensor or a number"
            raise TypeError(_blaming(name, position, f"is {found}, not {needed}"))
        if fault := fault_of(item):
            raise InvalidArgument(_blaming(name, position, fault))


def fault_of(value: Any) -> str | None:
    """Why no call on lists, fused or eager, can take this tensor. None if one can."""
    if not is_torch(value):
        return None
    if value.layout != sys.modules["torch"].strided and not value.is_nested:
        return f"is sparse or blocked ({value.layout}), not a dense tensor"
    return "is a meta tensor, which has no data" if value.is_meta else None


def _device_of(tensor: Any) -> str:
    if is_remote(tensor):
        return f"{tensor.worker.name} (connection {id(tensor.worker):#x})"
    return str(tensor.device) if is_torch(tensor) else "cpu"


def devices_of(named: Iterable[tuple[str, Any]], position: int | None = None) -> tuple[str, ...]:
    """The devices of one position's tensors. They must agree, but for CPU scalars."""
    found = [(name, _device_of(x), x.ndim) for name, x in named if is_tensor(x)]
    deciding = [(name, device) for name, device, rank in found if rank or device != "cpu"]
    for name, device in deciding:
        if device != deciding[0][1]:
            cause = f"is on {device}, but '{deciding[0][0]}' is on {deciding[0][1]}"
            raise InvalidArgument(_blaming(name, position, cause, "WRONG_DEVICE"))
    return tuple(device for _, device, _ in found)


def map_tree(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Applies a function to the leaves of nested tuples, lists and dicts."""
    if type(tree) is dict:
        return {k: map_tree(function, v, *(each[k] for each in others)) for k, v in tree.items()}
    if not isinstance(tree, list | tuple) or type(tree) is PerPosition:
        return function(tree, *others)
    items = [map_tree(function, *row) for row in zip(tree, *others, strict=True)]
    return sequence_like(tree, items)


def leaves_of(tree: Any) -> Iterator[Any]:
    if not isinstance(tree, list | tuple | dict):
        yield tree
        return
    for branch in tree.values() if isinstance(tree, dict) else tree:
        yield from leaves_of(branch)


def sequence_like(model: Any, items: Iterable[Any]) -> Any:
    if hasattr(model, "_make"):
        return model._make(items)
    return list(items) if isinstance(model, list) else tuple(items)


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """The items that have equal keys, in the order in which each key first occurs."""
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def dtype_name(dtype: object) -> str | None:
    """wick's name for a dtype of PyTorch's or NumPy's, or None if wick lacks it."""
    name = str(dtype).removeprefix("torch.")
    is_dtype = _is_instance(dtype, "torch", "dtype") or _is_instance(dtype, "numpy", "dtype")
    return name if is_dtype and name in _core.DTYPES else None
