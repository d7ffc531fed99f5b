"""The table of decompositions that AOTAutograd traces with."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import global_decomposition_table
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .. import _core
from .._aten.decompositions import pieces_of_operators
from .._aten.miniatures import has_miniature_form
from .eager_layouts import decomposed, kept_whole
from .gradients import GRADIENTS
from .nodes import Layout, aten, device_of, has_known_layout, is_view
from .support import verdict_on


def _full_like(like: Tensor, value: Any, *, memory_format: Any = None, **options: Any) -> Any:
    """Without this, a tensor would be stored, or saved, for its shape alone."""
    is_dense = has_known_layout(like) and Layout.of(like).is_dense_in(range(like.ndim))
    if not is_dense or memory_format not in (None, torch.preserve_format, torch.contiguous_format):
        return NotImplemented
    given = {name: option for name, option in options.items() if option is not None}
    defaults = {"dtype": like.dtype, "device": like.device}
    return aten.full.default(like.shape, value, **defaults | given)


def _if_fused(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps the operator whole unless wick runs every piece of this call.

    The pieces are traced and then looked at. If they are given up, they are dead code.
    """

    def trace(*args: Any, **kwargs: Any) -> Any:
        mode: Any = get_proxy_mode()
        graph = mode.tracer.graph
        last = next(iter(reversed(graph.nodes)), None)
        try:
            traced = decomposition(*args, **kwargs)
        except GuardOnDataDependentSymNode:  # It asks about a size that depends on data.
            return NotImplemented
        pieces = itertools.takewhile(lambda x: x is not last, reversed(graph.nodes))
        with disable_proxy_modes_tracing():
            return NotImplemented if any(map(_is_work_for_aten, pieces)) else traced

    return trace


# These only allocate, and run no kernel.
_ALLOCATIONS = (
    aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty,
    aten.new_empty_strided,
)  # fmt: skip


def _is_work_for_aten(node: Node) -> bool:
    is_work = isinstance(node.target, OpOverload) and not is_view(node) and device_of(node)
    allocates = getattr(node.target, "overloadpacket", None) in _ALLOCATIONS
    return bool(is_work and not allocates and verdict_on(node).refusal)


def _traced_in_python() -> list[OpOverload]:
    """The operators that wick may run, and whose results' layouts PyTorch does not ask ATen for."""
    tables = global_decomposition_table["post_autograd"] | global_decomposition_table["meta"]
    return [
        op
        for op in tables
        if isinstance(op, OpOverload)
        and op.namespace == "aten"
        and (torch.Tag.pointwise in op.tags or op.overloadpacket.__name__ in _core.OPERATORS)
        and has_miniature_form(op)
    ]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    pieces: dict[Any, Any] = {
        **pieces_of_operators(),
        **GRADIENTS,
        aten.full_like.default: _full_like,
        aten.zeros_like.default: lambda like, **options: _full_like(like, 0, **options),
        aten.ones_like.default: lambda like, **options: _full_like(like, 1, **options),
    }
    return {
        **{op: kept_whole(op) for op in _traced_in_python()},
        **{op: _if_fused(decomposed(op, function)) for op, function in pieces.items()},
    }
