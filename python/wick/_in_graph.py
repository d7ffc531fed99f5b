"""Inside torch.compile, a formula is the plain PyTorch that it stands for.

It is one call in Dynamo's graph, whose operators AOTAutograd then sees, so that a back end fuses
them with their neighbours. This module is imported only while Dynamo traces.
"""

import contextlib
import functools
from typing import Any

import torch

from . import _core
from ._drawing import DRAWN, drawn, seed_at
from ._errors import InvalidArgument
from ._interpret import operate, working_copy
from ._tables import FACTORIES, FOREACH_OPERATORS, operators_with
from ._unrounded import READERS, Unrounded, rounded_stochastically, widened
from ._values import Graph, PerPosition, at_each, find_lists, is_torch, leaves_of

_TOTALS = operators_with("LIST_WIDE")
_SHARES = {"total": "sum", "total_max": "max", "total_min": "min"}
_SCALED = ("add", "sub", "addcmul", "addcdiv")  # Their last operand multiplies their second.


def takes(value: Any) -> bool:
    """Whether PyTorch's operators can stand for a formula on this argument."""
    if isinstance(value, list | tuple):
        return all(takes(x) for x in value)
    return value is None or isinstance(value, torch.Tensor | int | float | complex)


@functools.lru_cache(1024)
def _graph_of(text: str | bytes) -> Graph:
    return _core.Function(text.encode() if isinstance(text, str) else text).nodes()


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run_graph(text: str | bytes, inputs: tuple[Any, ...]) -> list[Any]:
    """An operator at a time, at all the positions, so that a total has all its shares."""
    nodes, results = graph = _graph_of(text)
    names = [name for kind, name, _ in nodes if kind == "input"]
    lists = find_lists(dict(zip(names, inputs, strict=True)))
    if lists and not next(iter(lists.values())):
        return [[] for _ in results]
    given = [PerPosition(x) if key in lists else x for key, x in zip(names, inputs, strict=True)]
    device = _device_of(inputs)
    may_skip = any(node[:2] == ("op", "skip_if") for node in nodes)
    working = [at_each(working_copy, x) for x in given] if may_skip else given
    values: list[Any] = []
    remaining, flags = iter(working), []
    positions = PerPosition(range(len(next(iter(lists.values()))))) if lists else 0
    unrounded = Unrounded(graph, _operate_on_lists)
    for place, (kind, detail, indices) in enumerate(nodes):
        operands = [values[i] for i in indices]
        if kind == "input":
            values.append(next(remaining))
        elif kind == "constant":
            values.append(detail)
        elif kind == "list":
            values.append(at_each(lambda *items: list(items), *operands))
        elif detail == "skip_if":
            flags.append(operands[0])
            values.append(None)
        elif detail in DRAWN:
            draw = functools.partial(drawn, detail, place, device)
            values.append(at_each(draw, positions, *operands))
        elif detail.removesuffix("_") in READERS:
            wide = unrounded.of(indices[0], operands[0])
            unrounded.follow(place, operands)
            values.append(_read_unrounded(detail, place, positions, wide, *operands))
        else:
            unrounded.follow(place, operands)
            with device if detail in FACTORIES else contextlib.nullcontext():
                values.append(_operate_on_lists(detail, operands))
    if may_skip:
        for original, copy in zip(given, working, strict=True):
            at_each(_store_unless, original, copy, *flags)
    tensors = (at_each(_as_tensor, values[i]) for i in results)
    return [list(x) if type(x) is PerPosition else x for x in tensors]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run_foreach(formula: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    """As PyTorch's operator on lists if that takes these operands, since Inductor batches those."""
    operator = FOREACH_OPERATORS[formula]
    inputs = operator.checked(inputs, keywords)
    has_positions = any(isinstance(x, list) and x for x in inputs)
    # Given tensors where it takes numbers, PyTorch's would read them, and a graph cannot.
    is_scaled = "value=" in formula or "alpha=" in formula
    reads = is_scaled and any(map(is_torch, leaves_of(inputs[-1])))
    results = operator.run_in_pytorch(inputs) if has_positions and not reads else None
    return run_graph(formula, inputs) if results is None else list(results)


def _device_of(inputs: tuple[Any, ...]) -> Any:
    """Where a formula's new tensors go. A CPU's tensor with no dimensions has no say."""
    devices = (x.device for x in leaves_of(inputs) if is_torch(x) and not x.is_cpu)
    return next(devices, torch.device("cpu"))


def _operate_on_lists(name: str, operands: list[Any]) -> Any:
    first, *others = operands
    if name in _TOTALS and type(first) is PerPosition:
        if name in _SHARES:
            parts = [x for x in first if name == "total" or x.numel()]
            first = [getattr(x, _SHARES[name])() for x in parts]
        return operate(name, [torch.cat([x.reshape(-1) for x in first]), *others])
    if name.endswith("_") and is_torch(first) and any(type(x) is PerPosition for x in others):
        raise InvalidArgument("a tensor that is written differs by position, so it must be a list")
    if name == "check":
        return at_each(_check, first)
    return at_each(functools.partial(_operate, name), *operands)


def _operate(name: str, *operands: Any) -> Any:
    """PyTorch would read a tensor that it is given as a coefficient, and a graph cannot."""
    if name.removesuffix("_") in _SCALED and is_torch(operands[-1]):
        first, second, *others, coefficient = operands
        return operate(name, [first, second * coefficient, *others, 1])
    return operate(name, list(operands))


def _read_unrounded(name: str, place: int, positions: Any, wide: Any, x: Any, seed: Any = 0) -> Any:
    if name.startswith("widen"):
        result = at_each(widened, wide, x)
    else:
        positions = positions if type(x) is PerPosition else 0
        seeds = at_each(functools.partial(seed_at, place), positions, seed)
        result = at_each(rounded_stochastically, wide, x, seeds)
    return _operate_on_lists("copy_", [x, result, False]) if name.endswith("_") else result


def _check(condition: Any) -> None:
    if is_torch(condition):
        torch._assert_async(condition.all(), "a check of the formula has failed")
    elif not condition:
        raise InvalidArgument("check: the condition is false")


def _store_unless(original: Any, copy: Any, *flags: Any) -> None:
    if is_torch(copy) and copy._version > 0:
        skips = functools.reduce(torch.logical_or, (_as_tensor(x).reshape(()) != 0 for x in flags))
        original.copy_(torch.where(skips, original, copy))


def _as_tensor(value: Any) -> Any:
    return value if is_torch(value) else torch.tensor(value)
