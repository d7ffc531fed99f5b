"""Keeps whole the operators that PyTorch takes apart before any back end has a say.

Their pieces refuse less than eager's kernels, differ in strides and at infinities, and are slower.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format

from .nodes import aten
from .scans import cumprod_gradient

Kernels = dict[Any, Callable[..., Any]]

_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)
_KEPT = "hardshrink softshrink multi_margin_loss multilabel_margin_loss_forward"
_RESIZINGS = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
"""
_KEEP_CHANNELS_LAST = (
    "upsample_nearest2d",
    "_upsample_nearest_exact2d",
    "upsample_bilinear2d",
    "upsample_trilinear3d",
)


def _resized(op: OpOverload, x: Tensor, size: Any, *options: Any) -> Any:
    """ATen's own way from the `vec` overload to this one takes no symbolic sizes."""
    *corners, scales = options
    size = upsample_compute_output_size(x.size(), size, scales)
    return op(x, size, *corners, *(scales or ()))


def _traced_gradient(keeps_format: bool, gradient: Tensor, _: Any, size: Any, *__: Any) -> Tensor:
    """Nor does ATen's own stand-in for a backward kernel."""
    layout = suggest_memory_format(gradient) if keeps_format else torch.contiguous_format
    return torch.empty(size, dtype=gradient.dtype, device=gradient.device, memory_format=layout)


def _padded(x: Tensor, widths: Any, mode: str = "constant", value: Any = None) -> Any:
    """ATen wraps round by copying into slices of an empty tensor, one after another."""
    sides = list(zip(widths[::2], widths[1::2], strict=False))
    fits = 1 <= len(sides) <= 3 and len(widths) % 2 == 0 and x.ndim - len(sides) in (1, 2)
    fits = fits and mode == "circular" and not value  # Comparing the widths adds guards.
    fits = fits and all(0 <= w <= x.shape[-1 - d] for d, pair in enumerate(sides) for w in pair)
    if not fits:
        return aten.pad.default._op_dk(_KEYS[1], x, widths, mode, value)
    for back, (before, after) in enumerate(sides, 1):
        last, first = x.narrow(-back, x.shape[-back] - before, before), x.narrow(-back, 0, after)
        x = torch.cat([last, x, first], -back)
    return x.contiguous()


def _adaptive_average(x: Tensor, size: Any) -> Any:
    """For a mean with its channels last, ATen changes strides in place, which nothing can fuse."""
    is_mean = x.ndim == 4 and all(isinstance(n, int) and n == 1 for n in size) and len(size) == 2
    if is_mean and suggest_memory_format(x) == torch.channels_last:
        return x.mean((2, 3)).view(x.shape[0], 1, 1, x.shape[1]).permute(0, 3, 1, 2)
    return aten.adaptive_avg_pool2d.default._op_dk(_KEYS[1], x, size)


def _kernels() -> Iterator[tuple[OpOverload, Kernels]]:
    """Each operator's kernels in Python, by dispatch key. For any other key it has ATen's."""
    for name in (_KEPT + _RESIZINGS).split():
        op = getattr(aten, name).default
        yield op, {key: x for key, x in op.py_kernels.items() if key not in _KEYS}
    for op, composite in (
        (aten.cumprod_backward.default, cumprod_gradient),
        (aten.pad.default, _padded),
        (aten.adaptive_avg_pool2d.default, _adaptive_average),
    ):
        yield op, op.py_kernels | dict.fromkeys(_KEYS, composite)
    for name in _RESIZINGS.split():
        packet = getattr(aten, name)
        resize = functools.partial(_resized, packet.default)
        yield packet.vec, packet.vec.py_kernels | dict.fromkeys(_KEYS, resize)
        backward = getattr(aten, f"{name}_backward").default
        traced = functools.partial(_traced_gradient, name in _KEEP_CHANNELS_LAST)
        yield backward, {torch._C.DispatchKey.Meta: traced} | backward.py_kernels


def _install(op: OpOverload, kernels: Kernels) -> None:
    op.py_kernels = kernels
    op._dispatch_cache.clear()


@contextlib.contextmanager
def operators_kept_whole() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for op, kernels in _kernels():
            undo.callback(_install, op, op.py_kernels)
            _install(op, kernels)
        yield
