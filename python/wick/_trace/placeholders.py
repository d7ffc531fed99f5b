"""Tensors with no elements, which stand for symbols while PyTorch's own code runs on them."""

from collections.abc import Callable
from typing import Any

import torch

from .._aten.calls import Layout, aten
from .._errors import CannotFuse
from .._values import MEMORY_FORMATS, map_tree
from .graph import Detail, Trace
from .numbers import Number
from .symbolic import Assumptions, number_of, symbolic
from .symbols import Tensor


class _Hollow(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise CannotFuse(f"a part of PyTorch calls {op} out of wick's sight")

    @classmethod
    def like(cls, layout: Layout, **options: Any) -> Any:
        made = torch.Tensor._make_wrapper_subclass(cls, layout.sizes, layout.strides, **options)
        torch._C._set_throw_on_mutable_data_ptr(made)
        return made


class Placeholder(_Hollow):
    """PyTorch asks it for its sizes and strides, so the trace assumes only what was asked."""

    symbol: Tensor
    example: torch.Tensor  # With this call's sizes and strides as plain numbers.
    _assumptions: Assumptions | None  # None if its sizes are not to be symbolic.
    _sizes: list[Any]

    @classmethod
    def of(cls, symbol: Tensor, assumptions: Assumptions | None) -> "Placeholder":
        trace = symbol.trace
        layout = Layout(trace.layout(symbol.node, Detail.KINDS)[1], trace.strides(symbol.node))
        register = symbol.input_register
        is_on_host = not layout.sizes and register and _is_on_cpu(trace.example(register))
        options = {"dtype": symbol.dtype, "device": "cpu" if is_on_host else trace.device()}
        made: Placeholder = cls.like(layout, dispatch_sizes_strides_policy="sizes", **options)
        made.symbol, made.example = symbol, _Hollow.like(layout, **options)
        made._assumptions, made._sizes = assumptions, []
        return made

    def symbolic_sizes(self) -> list[Any]:
        if self._assumptions is None:
            return self.plain_sizes()
        self._sizes = self._sizes or [symbolic(self._assumptions, x) for x in self.symbol.shape]
        return self._sizes

    def plain_sizes(self) -> list[Any]:
        return [Number.concrete(size) for size in self.symbol.shape]

    def order_of_axes(self) -> list[int]:
        guard_orders(self.symbol.trace)
        return Layout.of(self.example).order

    def dense_strides(self, sizes: list[Any]) -> list[Any]:
        """Wick has no operator that takes strides, so only their order can matter."""
        strides, step = [1] * len(sizes), 1
        for axis in reversed(self.order_of_axes()):
            strides[axis] = step
            step = step * sizes[axis]
        return strides

    def is_surely_contiguous(self, wanted: Any = torch.contiguous_format) -> bool:
        """In any call. Told no, PyTorch asks for `contiguous`, which leaves it to the engine."""
        nodes = self.symbol.trace.nodes
        _, name, operands = nodes[self.symbol.node]
        if name != "contiguous":
            return False
        return str(wanted) == f"torch.{MEMORY_FORMATS[nodes[operands[1]][1] or 0]}"

    def has_strides_like(self, wanted: Any) -> bool:
        guard_orders(self.symbol.trace)
        return bool(aten.is_strides_like_format(self.example, wanted))


def symbols_of(tree: Any) -> Any:
    return map_tree(lambda x: x.symbol if type(x) is Placeholder else number_of(x), tree)


def examples_of(tree: Any) -> Any:
    return map_tree(lambda x: x.example if type(x) is Placeholder else x, tree)


def _is_on_cpu(value: Any) -> bool:
    return bool(getattr(value, "is_cpu", False))


def _product(sizes: list[Any]) -> Any:
    product = sizes[0] if sizes else 1
    for size in sizes[1:]:
        product = product * size
    return product


# By the name of the operator that PyTorch asks with.
QUESTIONS: dict[str, Callable[..., Any]] = {
    "dim": lambda x: x.example.ndim,
    "size": lambda x, dim=slice(None): x.plain_sizes()[dim],
    "sym_size": lambda x, dim=slice(None): x.symbolic_sizes()[dim],
    "numel": lambda x: _product(x.plain_sizes()),
    "sym_numel": lambda x: _product(x.symbolic_sizes()),
    "stride": lambda x, dim=slice(None): x.dense_strides(x.plain_sizes())[dim],
    "sym_stride": lambda x, dim=slice(None): x.dense_strides(x.symbolic_sizes())[dim],
    "is_contiguous": Placeholder.is_surely_contiguous,
    "sym_is_contiguous": Placeholder.is_surely_contiguous,
    "is_non_overlapping_and_dense": lambda x: False,
    "is_strides_like_format": Placeholder.has_strides_like,
}


# ---- Guards on the inputs ----


def _order_of(x: Any) -> list[tuple[int, bool]]:
    """The axes from the outermost in, each with whether it is broadcast."""
    strides = x.stride()
    return [(d, strides[d] == 0) for d in sorted(range(len(strides)), key=lambda d: -strides[d])]


def _short_axes_of(x: Any) -> list[int]:
    return [min(size, 2) for size in x.shape]


def _torch_inputs(trace: Trace) -> list[Any]:
    return [x for x in trace.inputs if isinstance(trace.example(x), torch.Tensor)]


def guard_orders(trace: Trace) -> None:
    """Later calls' tensors must have their axes in these orders in memory."""
    if trace.is_remote():
        trace.detail = Detail.SIZES
    for register in _torch_inputs(trace):
        is_contiguous = trace.guards.apply(torch.Tensor.is_contiguous, register)
        if not trace.decide(is_contiguous) or _has_short_axes(trace.example(register)):
            trace.decide(trace.guards.apply(_order_of, register))


def _has_short_axes(x: Any) -> bool:
    return min(x.shape, default=2) < 2


def guard_short_axes(trace: Trace) -> None:
    """PyTorch branches on sizes of 0 and 1. A trace that met one is kept from the usual calls."""
    for register in _torch_inputs(trace):
        if _has_short_axes(trace.example(register)):
            trace.decide(trace.guards.apply(_short_axes_of, register))
