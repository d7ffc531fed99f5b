"""Runs eager's own kernel on miniatures: tiny tensors with the dtypes and layouts of real ones.

Tracing runs no kernel, only PyTorch's rules for shapes. Those take some arguments that eager
refuses, and give some results another dtype or layout than eager does.
"""

import functools
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload

from .._errors import CannotFuse
from .calls import SYMBOLIC, Layout, arguments_of, aten, gives_views, hint, is_random, tensors_in

Result = TypeVar("Result")

_CPU = torch.device("cpu")
# Names of arguments in ATen's schemas, by how a miniature call must treat them.
_INDICES = ("index", "indices", "offsets", "target")
_SHAPES = ("size", "normalized_shape", "N", "C", "output_size", "repeats")
_WINDOWS = ("kernel_size", "stride", "dilation")
_WIDTHS = ("pad", "padding")
_NOT_SIZES = ("shifts", "diagonal", "ignore_index")
_FACTORS = ("upscale_factor", "downscale_factor", "group", "groups")
# The size of every axis that is longer than 1. A few operators divide theirs.
_SIZE = 2
_SIZES = {aten.glu.default: 4, aten.pixel_shuffle.default: 8, aten.pixel_unshuffle.default: 4}


class Miniature(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    layout: Layout


class Outcome(NamedTuple):
    """With no error and no results, the call could not be tried."""

    error: str = ""
    results: tuple[Miniature | None, ...] = ()
    tells_order: bool = True  # The real results have their axes in the order of these.


class _Number(NamedTuple):
    """A number in a cache's key, where 1, 1.0 and True would otherwise be equal."""

    kind: type
    value: Any


def _shrunk_layout(layout: Layout, size: int) -> Layout:
    """It keeps the order of the axes, and their ties, gaps and broadcasting."""
    sizes = tuple(size if x > 1 else x for x in layout.sizes)
    strides = [0] * len(sizes)
    real_end = end = 1
    for axis in sorted(range(len(sizes)), key=lambda d: (layout.strides[d], layout.sizes[d] > 1)):
        if layout.strides[axis] > 0:
            strides[axis] = end + (layout.strides[axis] != real_end)
            real_end = layout.strides[axis] * max(layout.sizes[axis], 1)
            end = strides[axis] * max(sizes[axis], 1)
    return Layout(sizes, tuple(strides))


def _has_tied_axes(x: Tensor) -> bool:
    """As an unfolded tensor may. Eager orders them by their sizes, which a miniature loses."""
    strides = [stride for size, stride in zip(*Layout.of(x), strict=True) if size > 1 and stride]
    return len(set(strides)) < len(strides)


def _shrunk(name: str, value: Any, size: int, device: torch.device | None) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_shrunk(name, x, size, device) for x in value)
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            raise CannotFuse("a tensor is not plain strided memory")
        layout = _shrunk_layout(Layout.of(value), size)
        return Miniature(value.dtype, _shrunk(name, value.device, size, device), layout)
    if isinstance(value, torch.device):
        if value.type not in ("cpu", "cuda"):
            raise CannotFuse(f"wick does not run on {value}")
        return device or value
    if not isinstance(value, (int, float, complex, *SYMBOLIC)):
        return value
    number = hint(value)
    if name in _SHAPES and number > 1:
        number = size
    elif name in _FACTORS:
        number = min(number, 2)
    elif name in _WINDOWS:
        number = min(number, 1)
    elif name in _WIDTHS:
        number = int(number > 0 and name == "pad")
    return _Number(type(number), number)


@functools.cache
def has_miniature_form(op: OpOverload) -> bool:
    """It has none if it takes a size that this file does not know how to shrink."""
    sizes = set(re.findall(r"SymInt\S* (\w+)", str(op._schema)))
    return (
        sizes <= {*_SHAPES, *_NOT_SIZES, *_WIDTHS, *_FACTORS, "HxW"}
        and not (gives_views(op) or is_random(op) or op._schema.is_mutable)
        and op.overloadpacket is not aten.arange
        and "backward" not in op.__name__  # Its forward pass has been accepted.
    )


def _materialised(name: str, value: Any) -> Any:
    if isinstance(value, Miniature):
        sizes, strides = value.layout
        span = 1 + sum(max(n - 1, 0) * stride for n, stride in zip(sizes, strides, strict=True))
        fill = torch.zeros if name in _INDICES else torch.ones
        return fill(span, dtype=value.dtype, device=value.device).as_strided(sizes, strides)
    if isinstance(value, _Number):
        return value.value
    return [_materialised(name, x) for x in value] if isinstance(value, tuple) else value


def _perform(op: OpOverload, shrunk: Sequence[tuple[str, Any]]) -> Outcome:
    try:
        arguments = {name: _materialised(name, value) for name, value in shrunk}
    except RuntimeError:  # Such as a dtype that cannot be filled.
        return Outcome()
    if "HxW" in arguments:
        arguments["HxW"] = math.prod(arguments["input"].shape[2:])
    positional = [arguments.pop(x.name) for x in op._schema.arguments if not x.kwarg_only]
    try:
        given = op(*positional, **arguments)
    except Exception as error:
        return Outcome(error=str(error).partition("\n")[0] or type(error).__name__)
    results = (
        Miniature(x.dtype, x.device, Layout.of(x)) if isinstance(x, Tensor) else None
        for x in (given if isinstance(given, list | tuple) else [given])
    )
    return Outcome(results=tuple(results))


def without_modes(function: Callable[..., Result], *args: Any) -> Result:
    """Calls it on a new thread, which is free of this one's fake tensors, tracing and autocast."""
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as thread:
        warnings.simplefilter("ignore")
        return thread.submit(function, *args).result()


@functools.lru_cache(4096)
def _outcome(op: OpOverload, shrunk: Sequence[tuple[str, Any]], _: torch.dtype) -> Outcome:
    """The last argument is the default dtype, on which results depend too."""
    return without_modes(_perform, op, shrunk)


def run_on_miniatures(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], on_cpu: bool = False
) -> Outcome:
    """`on_cpu` spares a GPU the loading of eager's kernel, which takes milliseconds."""
    if not has_miniature_form(op):
        return Outcome()
    size, device = _SIZES.get(op, _SIZE), _CPU if on_cpu else None
    try:
        arguments = arguments_of(op, args, kwargs).items()
        shrunk = tuple((name, _shrunk(name, value, size, device)) for name, value in arguments)
    except CannotFuse:
        return Outcome()
    has_ties = any(_has_tied_axes(x) for _, value in arguments for x in tensors_in(value))
    return _outcome(op, shrunk, torch.get_default_dtype())._replace(tells_order=not has_ties)


def error_of(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """What eager would raise, if anything."""
    floats = {x.dtype for x in tensors_in(args) if x.is_floating_point()}
    # The CPU's answer stands for a GPU's, but for mixed dtypes: its layer norm takes more of those.
    devices_differ = len(floats) > 1 and torch.Tag.pointwise not in op.tags
    is_doubtful = devices_differ or run_on_miniatures(op, args, kwargs, on_cpu=True).error
    return run_on_miniatures(op, args, kwargs).error if is_doubtful else ""


def _call(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> str:
    try:
        with torch.random.fork_rng(devices=[]):
            function(*_materialised("", args), **{k: _materialised("", kwargs[k]) for k in kwargs})
    except Exception as error:
        return str(error)
    return ""


def error_of_call(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> str:
    """What a function with no schema would raise on a CPU. Sizes that it is given stay large."""
    try:
        shrunk = {name: _shrunk("", x, _SIZE, _CPU) for name, x in kwargs.items()}
        return without_modes(_call, function, _shrunk("", args, _SIZE, _CPU), shrunk)
    except CannotFuse:
        return ""
