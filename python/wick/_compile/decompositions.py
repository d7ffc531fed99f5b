"""The operators that wick lacks, and that PyTorch can say in ones that it has.

They are listed, since most of PyTorch's other decompositions would only trade one ATen kernel for
several. Attention's must never be here: it splits the CPU's forward pass but not its backward, and
the gradients are then wrong.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions, global_decomposition_table
from torch._ops import OpOverload

from .. import _core
from .eager_layouts import decomposed, kept_whole
from .gradients import GRADIENTS
from .miniatures import has_miniature_form
from .nodes import Layout, aten, has_known_layout

_DECOMPOSED = """
    _fused_rms_norm _fused_rms_norm_backward native_group_norm native_group_norm_backward
    cudnn_batch_norm cudnn_batch_norm_backward _weight_norm_interface _safe_softmax
    glu glu_backward log_sigmoid_forward log_sigmoid_backward _prelu_kernel _prelu_kernel_backward
    mse_loss mse_loss_backward smooth_l1_loss huber_loss huber_loss_backward
    binary_cross_entropy_with_logits soft_margin_loss
    slice_backward select_backward tril triu pixel_shuffle pixel_unshuffle roll
    new_zeros new_ones new_full nansum std_mean logaddexp2
"""


def _full_like(like: Tensor, value: Any, *, memory_format: Any = None, **options: Any) -> Any:
    """Without this, a tensor would be stored, or saved, for its shape alone."""
    is_dense = has_known_layout(like) and Layout.of(like).is_dense_in(range(like.ndim))
    if not is_dense or memory_format not in (None, torch.preserve_format, torch.contiguous_format):
        return NotImplemented
    given = {name: option for name, option in options.items() if option is not None}
    defaults = {"dtype": like.dtype, "device": like.device}
    return aten.full.default(like.shape, value, **defaults | given)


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
        aten.full_like.default: _full_like,
        aten.zeros_like.default: lambda like, **options: _full_like(like, 0, **options),
        aten.ones_like.default: lambda like, **options: _full_like(like, 1, **options),
    }
    return {
        **{op: kept_whole(op) for op in _traced_in_python()},
        **{op: decomposed(op, function) for op, function in pieces.items()},
    }
