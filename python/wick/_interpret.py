"""Running a graph in eager PyTorch, an operator at a time."""

import ast
import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

from . import _core, _index_ops
from ._eager import total
from ._errors import CannotFuse
from ._optimizer_ops import (
    block_amax,
    block_expand,
    memory_order,
    rough_reciprocal,
    rough_sqrt,
    widen,
)
from ._tables import FACTORIES, REQUIRED, operators_with, parameters_of
from ._trace.arithmetic import ON_NUMBERS
from ._values import MEMORY_FORMATS, NUMBERS, Graph, is_array, is_torch, leaves_of
from ._window_ops import max_pool_with_offsets, max_pool_with_offsets_backward


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise CannotFuse("running it without fusing needs PyTorch") from None


def check_default_dtype(graph: Graph, inputs: tuple[Any, ...]) -> None:
    """Where an operator makes floats of integers or of nothing, the engine makes float32."""
    torch = sys.modules.get("torch")
    if torch is None or torch.get_default_dtype() is torch.float32:
        return
    tensors = [x for x in leaves_of(inputs) if is_torch(x)]
    has_integers = not all(x.is_floating_point() or x.is_complex() for x in tensors)
    makes_some = any(kind == "op" and name in _NOT_OF_FLOATS for kind, name, _ in graph[0][:-1])
    last = graph[0][-1]
    if tensors and (has_integers or makes_some or (last[0] == "op" and last[1] in FACTORIES)):
        raise CannotFuse("it may make floats of PyTorch's default dtype, which is not float32")


_NOT_OF_FLOATS = FACTORIES | operators_with("INTEGRAL") | {"to"}
_RANDOM_FACTORIES = operators_with("CREATES", "RANDOM")


def _index(item: Any) -> Any:
    return slice(*item) if isinstance(item, list) else ... if isinstance(item, str) else item


def _subscript(x: Any, indices: list[Any]) -> Any:
    """A list, such as a shape, takes no tuple."""
    return x[_index(*indices) if isinstance(x, list | tuple) else tuple(map(_index, indices))]


def _total_mean(x: Any) -> Any:
    return total(x) / total(_torch().ones_like(x, dtype=_torch().int64))


def _total_var(x: Any, correction: Any = 1) -> Any:
    count = total(_torch().ones_like(x, dtype=_torch().int64))
    return total((x - _total_mean(x)).abs().square()) / (count - correction).clamp(min=0)


def _total_norm(x: Any, p: Any = 2) -> Any:
    if math.isinf(p):
        return total(x.abs(), "max" if p > 0 else "min")
    return total((x != 0).to(x.real.dtype)) if p == 0 else total(x.abs() ** p) ** (1 / p)


def _to(x: Any, dtype: Any = None, **options: Any) -> Any:
    return _torch().as_tensor(x, dtype=None if is_torch(x) else dtype).to(dtype=dtype, **options)


def _with_tensor(name: str, x: Any, other: Any) -> Any:
    """For PyTorch's functions that take no number as their second operand."""
    torch = _torch()
    typed = other if is_torch(other) else torch.tensor(other, dtype=torch.result_type(x, other))
    return getattr(torch, name)(x, typed)


def _native_batch_norm(*required: Any, **options: Any) -> Any:
    """PyTorch's has no defaults."""
    defaults = {k: x for k, x in parameters_of("native_batch_norm").items() if x is not REQUIRED}
    return _torch().native_batch_norm(*required, **defaults | options)


# The operators that PyTorch lacks, or whose operands its function takes otherwise.
_OWN: dict[str, Callable[..., Any]] = {
    "getitem": lambda x, index: x[_index(index)],
    "subscript": _subscript,
    "index": _index_ops.index,
    "index_put": _index_ops.index_put,
    "segments": _index_ops.segments,
    "with_segments": _index_ops.with_segments,
    "check_length": lambda items, count: None,
    "dtype": lambda x: x.dtype,
    "size": lambda x, dim=None: list(x.shape) if dim is None else x.shape[dim],
    "to": _to,
    **{name: functools.partial(_with_tensor, name) for name in ("maximum", "minimum")},
    "copy": lambda x, source, non_blocking=False: x.clone().copy_(source),
    "fill": lambda x, value: x.clone().fill_(value),
    "zero": lambda x: _torch().zeros_like(x),
    "norm": lambda x, p=2, **options: _torch().norm(x, p, **options),
    "native_batch_norm": _native_batch_norm,
    "max_pool_with_offsets": max_pool_with_offsets,
    "max_pool_with_offsets_backward": max_pool_with_offsets_backward,
    "view_dtype": lambda x, dtype: x.view(dtype),
    "unfold": lambda x, *window: x.unfold(*window),  # Not the function, which is for images.
    **{
        f.__name__: f
        for f in (block_amax, block_expand, memory_order, rough_reciprocal, rough_sqrt, widen)
    },
    "unrounded_as": lambda x, other: x.to(other.dtype),
    "stochastic_round": lambda x, seed=0: x.clone(),
    "total": total,
    "total_max": lambda x: total(x, "max"),
    "total_min": lambda x: total(x, "min"),
    "total_mean": _total_mean,
    "total_var": _total_var,
    "total_std": lambda x, correction=1: _total_var(x, correction).sqrt(),
    "total_norm": _total_norm,
}


def _function(name: str) -> Callable[..., Any]:
    torch = _torch()
    if name in _RANDOM_FACTORIES:
        raise CannotFuse(f"{name} has a sequence of wick's own, which PyTorch cannot repeat")
    owners = torch.nn.functional, torch, torch.linalg, torch.special, torch.Tensor, torch.ops.aten
    for owner in owners:
        function: Callable[..., Any] | None = getattr(owner, name, None)
        if callable(function):
            return function
    # Such as gelu_tanh, which is PyTorch's gelu with a constant keyword.
    for text, row in _core.WRITTEN_CALLS.items():
        if row == (name, None):
            call: Any = ast.parse(text, mode="eval").body
            constants = {x.arg: ast.literal_eval(x.value) for x in call.keywords}
            return functools.partial(_function(call.func.id), **constants)
    raise CannotFuse(f"{name} is an operator of wick's own, which PyTorch cannot run")


def _as_pytorch_argument(parameter: str, value: Any) -> Any:
    if parameter == "dtype" and is_torch(value):
        return value.dtype
    if parameter == "dtype" and isinstance(value, int):
        return next(getattr(_torch(), name) for name, n in _core.DTYPES.items() if n == value)
    if parameter == "memory_format" and value is not None:
        return getattr(_torch(), MEMORY_FORMATS[value])
    return value


def _apply(name: str, operands: list[Any]) -> Any:
    first, *others = operands
    numbers = (*NUMBERS, _torch().SymInt, _torch().SymFloat, _torch().SymBool)
    if all(isinstance(x, numbers) for x in operands):
        if name in ("add", "sub"):
            other, alpha = others
            return ON_NUMBERS[name](first, other * alpha)
        if name in ON_NUMBERS:
            return ON_NUMBERS[name](*operands)
        if next(iter(parameters_of(name))) == "input":
            return _apply(name, [_torch().tensor(first, dtype=_torch().float64), *others]).item()
    if isinstance(first, numbers) and name in ON_NUMBERS and name != "where":
        operands = [_torch().tensor(first, dtype=_torch().result_type(first, others[0])), *others]
    # Defaults are left out, and what follows one goes by keyword.
    args, kwargs = [], {}
    for (key, default), value in zip(parameters_of(name).items(), operands, strict=True):
        if key.startswith("*"):
            args.append(value if isinstance(value, list) else [value])
        elif default is REQUIRED:
            args.append(_as_pytorch_argument(key, value))
        elif type(value) is not type(default) or value != default:
            kwargs[key] = _as_pytorch_argument(key, value)
    if name in ("var", "std", "var_mean") and isinstance(kwargs.get("dim"), bool):
        kwargs["unbiased"] = kwargs.pop("dim")  # As in var(x, False).
    if name in ("max", "min") and is_torch(kwargs.get("dim")):
        args.append(kwargs.pop("dim"))
    return (_OWN.get(name) or _function(name))(*args, **kwargs)


def working_copy(value: Any) -> Any:
    """Its version shows whether it has been updated, which that of an inference tensor cannot."""
    if not is_torch(value):
        return value
    if not _torch().is_inference_mode_enabled():
        return value.clone()
    with _torch().inference_mode(False), _torch().no_grad():
        return value.clone()


def interpret(graph: Graph, *inputs: Any) -> tuple[Any, ...]:
    """At one position. Arrays go through PyTorch too, since a graph has its meaning."""
    gives_arrays = any(map(is_array, inputs)) and not any(map(is_torch, inputs))
    tensors = [_torch().from_numpy(x) if is_array(x) else x for x in inputs]
    may_skip = any(node[:2] == ("op", "skip_if") for node in graph[0])
    working = list(map(working_copy, tensors)) if may_skip else tensors
    values: list[Any] = []
    remaining, skips = iter(working), False
    for kind, detail, indices in graph[0]:
        operands = [values[i] for i in indices]
        if kind == "input":
            values.append(next(remaining))
        elif kind != "op":
            values.append(operands if kind == "list" else detail)
        elif detail == "skip_if":
            skips |= bool(operands[0])
            values.append(None)
        else:
            values.append(operate(detail, operands))
    for original, copy in zip(tensors, working, strict=True):
        if may_skip and not skips and is_torch(copy) and copy._version > 0:
            original.copy_(copy)
    results = (_torch().as_tensor(values[i]) for i in graph[1])
    return tuple(x.resolve_conj().numpy() if gives_arrays else x for x in results)


def operate(name: str, operands: list[Any]) -> Any:
    if name.endswith("_") and is_torch(operands[0]):
        return _update(name, operands)
    return _apply(name.removesuffix("_"), operands)


def _update(name: str, operands: list[Any]) -> Any:
    """The old value is copied, since autograd may need it after it is overwritten."""
    target, *others = operands
    old = target.clone()
    result = _apply(name[:-1], [old, *(old if x is target else x for x in others)])
    if result.shape != target.shape or not _torch().can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"{name}: a {result.dtype} {list(result.shape)} result does not fit")
    return target.copy_(result)
