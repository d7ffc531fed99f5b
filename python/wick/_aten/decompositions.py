"""The operators that wick lacks, and that PyTorch can say in ones that it has.

They are listed, since most of PyTorch's other decompositions would only trade one ATen kernel for
several. Attention's must never be here: it splits the CPU's forward pass but not its backward, and
the gradients are then wrong.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._ops import OpOverload
from torch.utils._pytree import tree_map

from .calls import aten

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


def _std_mean(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's takes the root of the variance, which leaves its dtype's range much sooner."""
    deviation = aten.std.correction(x, *args, **kwargs)
    return deviation, aten.var_mean.correction(x, *args, **kwargs)[1]


def _polar(length: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(length * angle.cos(), length * angle.sin())


def _linspace(start: Any, end: Any, steps: Any, **options: Any) -> Any:
    """Of floats only, since an error in the last place could change an integer."""
    options["dtype"] = options.get("dtype") or torch.get_default_dtype()
    if not options["dtype"].is_floating_point or complex in (type(start), type(end)):
        return NotImplemented
    (pieces,) = get_decompositions([aten.linspace.default]).values()
    return pieces(start, end, steps, **options)


@functools.cache
def pieces_of_operators() -> dict[Any, Callable[..., Any]]:
    """By overload. A function gives NotImplemented for a call that it cannot take apart."""
    operators = [getattr(aten, name) for name in _DECOMPOSED.split() if hasattr(aten, name)]
    return {
        **get_decompositions(operators),
        **dict(_copies_of_views()),
        aten.polar.default: _polar,
        aten.linspace.default: _linspace,
        aten.std_mean.correction: _std_mean,
    }
