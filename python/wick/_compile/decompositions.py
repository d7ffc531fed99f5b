"""The operators that wick lacks, and that PyTorch can say in ones that it has.

They are listed, since most of PyTorch's other decompositions would only trade one ATen kernel for
several. Attention's must never be here: it splits the CPU's forward pass but not its backward, and
the gradients are then wrong.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions, global_decomposition_table
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_map

from .. import _core
from .eager_layouts import decomposed, kept_whole
from .gradients import GRADIENTS
from .miniatures import has_miniature_form
from .nodes import Layout, aten, device_of, has_known_layout, is_view
from .support import verdict_on

_DECOMPOSED = """
    _fused_rms_norm _fused_rms_norm_backward native_group_norm native_group_norm_backward
    cudnn_batch_norm cudnn_batch_norm_backward _weight_norm_interface _safe_softmax
    glu glu_backward log_sigmoid_forward log_sigmoid_backward _prelu_kernel _prelu_kernel_backward
    mse_loss mse_loss_backward smooth_l1_loss huber_loss huber_loss_backward
    binary_cross_entropy_with_logits soft_margin_loss
    slice_backward select_backward tril triu pixel_shuffle pixel_unshuffle roll
    new_zeros new_ones new_full nansum logaddexp2
    aminmax count_nonzero channel_shuffle diag_embed eye rot90 addr im2col
"""
# PyTorch traces the body of a scan with a copy in place of each of these views.
_COPIED_VIEWS = """
    alias detach t transpose permute squeeze unsqueeze view expand select slice
    split split_with_sizes unbind
"""


def _copy_of_view(view: OpOverload, *args: Any, **kwargs: Any) -> Any:
    copy = functools.partial(torch.clone, memory_format=torch.contiguous_format)
    return tree_map(copy, view(*args, **kwargs))


def _copies_of_views() -> Iterator[tuple[OpOverload, Callable[..., Any]]]:
    for name in _COPIED_VIEWS.split():
        views, copies = getattr(aten, name), getattr(aten, f"{name}_copy")
        for overload in set(views.overloads()) & set(copies.overloads()):
            view = getattr(views, overload)
            yield getattr(copies, overload), functools.partial(_copy_of_view, view)


def _full_like(like: Tensor, value: Any, *, memory_format: Any = None, **options: Any) -> Any:
    """Without this, a tensor would be stored, or saved, for its shape alone."""
    is_dense = has_known_layout(like) and Layout.of(like).is_dense_in(range(like.ndim))
    if not is_dense or memory_format not in (None, torch.preserve_format, torch.contiguous_format):
        return NotImplemented
    given = {name: option for name, option in options.items() if option is not None}
    defaults = {"dtype": like.dtype, "device": like.device}
    return aten.full.default(like.shape, value, **defaults | given)


def _std_mean(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's takes the root of the variance, which leaves its dtype's range much sooner."""
    deviation = aten.std.correction(x, *args, **kwargs)
    return deviation, aten.var_mean.correction(x, *args, **kwargs)[1]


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


def _is_work_for_aten(node: Node) -> bool:
    is_work = isinstance(node.target, OpOverload) and not is_view(node) and device_of(node)
    return bool(is_work and "empty" not in str(node.target) and verdict_on(node).refusal)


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
    operators = [getattr(aten, name) for name in _DECOMPOSED.split() if hasattr(aten, name)]
    pieces: dict[Any, Any] = {
        **get_decompositions(operators),
        **GRADIENTS,
        **dict(_copies_of_views()),
        aten.std_mean.correction: _std_mean,
        aten.full_like.default: _full_like,
        aten.zeros_like.default: lambda like, **options: _full_like(like, 0, **options),
        aten.ones_like.default: lambda like, **options: _full_like(like, 1, **options),
    }
    return {
        **{op: kept_whole(op) for op in _traced_in_python()},
        **{op: _if_fused(decomposed(op, function)) for op, function in pieces.items()},
    }
