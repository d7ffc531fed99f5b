"""wick.linear_cross_entropy: its arguments, and its way through autograd and torch.compile.

A sum or a mean has one number as its gradient from above. So its forward pass finds the gradients
too, while it has each chunk of logits, and its backward pass only scales them. With no reduction,
the backward pass computes the logits again.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._cross_entropy_rows import Settings, WeightSum, empty_sums, losses_and_sums
from ._linear_loss import LEAST_ROWS, Gradients, Wanted, sum_dtype
from ._pytorch import acts_plain, is_watched

_REDUCTIONS = ("mean", "sum", "none")
_NOTHING = Wanted(False, False, False)
_UNDIFFERENTIATED = (None,) * 9  # The gradients of the target and of the options.
Operands = tuple[Tensor, Tensor, Tensor | None, Tensor]  # hidden, weight, bias and target.


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
) -> Tensor:
    """The cross-entropy of `F.linear(hidden, weight, bias)`, which never holds all of those logits.

    `hidden` is [..., width], `weight` is [classes, width], and `target` is [...], of classes. With
    a `softcap`, the logits are `softcap * tanh(logits / softcap)`. The loss of halves is a float32.
    """
    _check_shapes(hidden, weight, bias, target)
    _check_options(reduction, label_smoothing, softcap)
    dtype = _product_dtype(hidden, weight, bias)
    settings = Settings(ignore_index, float(label_smoothing), softcap and float(softcap), dtype)
    rows = hidden.reshape(target.numel(), hidden.shape[-1])
    operands = rows, weight, bias, target.reshape(-1).long()
    needs = [torch.is_grad_enabled() and x is not None and x.requires_grad for x in operands[:3]]
    is_compiling = torch.compiler.is_compiling()
    if not is_compiling and _needs_plain_operators(operands):
        loss = _plain(operands, reduction, settings)
    else:
        function: Any = _Traced if is_compiling or is_watched() else _Direct
        loss = function.apply(*operands, reduction, *needs, *settings)
    return loss.view(target.shape) if reduction == "none" else loss


def _check_shapes(hidden: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor) -> None:
    if weight.ndim != 2 or hidden.ndim == 0 or hidden.shape[-1] != weight.shape[1]:
        raise RuntimeError(
            "hidden must be [..., width] and weight [classes, width], but they are "
            f"{list(hidden.shape)} and {list(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bias must be [{weight.shape[0]}], but is {list(bias.shape)}")
    if target.shape != hidden.shape[:-1]:
        raise ValueError(f"target must be {list(hidden.shape[:-1])}, but is {list(target.shape)}")
    if target.dtype not in (torch.int64, torch.uint8):
        raise RuntimeError(f"target must hold classes as int64, but is {target.dtype}")
    for other in (weight, bias, target):
        if other is not None and other.device != hidden.device:
            raise RuntimeError(f"the tensors are on both {hidden.device} and {other.device}")


def _check_options(reduction: str, label_smoothing: float, softcap: float | None) -> None:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be between 0 and 1, but is {label_smoothing}")
    if softcap is not None and not 0 < softcap < math.inf:
        raise ValueError(f"softcap must be None, or positive and finite, but is {softcap}")


def _product_dtype(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> torch.dtype:
    dtypes = [x.dtype for x in (hidden, weight, bias) if x is not None]
    kind = hidden.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        narrow = torch.get_autocast_dtype(kind)
        dtypes = [narrow if x.is_floating_point and x != torch.float64 else x for x in dtypes]
    if any(x != dtypes[0] or not x.is_floating_point or x.itemsize == 1 for x in dtypes):
        raise RuntimeError(f"a product needs one floating dtype of 16 bits or more, not {dtypes}")
    return dtypes[0]


# ---- In PyTorch's own operators ----


def _needs_plain_operators(operands: Operands) -> bool:
    """For a transform, forward-mode gradients, a subclass such as DTensor, or another device."""
    if torch._C._are_functorch_transforms_active() or torch._C._is_tracing():
        return True
    tensors = [x for x in operands if x is not None]
    return (
        tensors[0].device.type not in LEAST_ROWS
        or not all(type(x) is Tensor or acts_plain(x) for x in tensors)
        or any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in tensors)
    )


def _plain(operands: Operands, reduction: str, settings: Settings) -> Tensor:
    *floats, target = operands
    factors: list[Any] = [None if x is None else x.to(settings.dtype) for x in floats]
    logits = functional.linear(*factors).to(sum_dtype(settings.dtype))
    if settings.softcap:
        logits = settings.softcap * torch.tanh(logits / settings.softcap)
    return functional.cross_entropy(
        logits,
        target,
        ignore_index=settings.ignore_index,
        reduction=reduction,
        label_smoothing=settings.label_smoothing,
    )


def _differentiable_gradients(ctx: Any, operands: Operands, above: Tensor) -> list[Tensor | None]:
    # A view of each keeps their gradients apart if one is computed from another.
    views: Any = [None if x is None else x.view_as(x) for x in operands]
    loss = _plain(views, ctx.reduction, ctx.settings)
    inputs = list(itertools.compress(views, ctx.wanted))
    found = iter(torch.autograd.grad(loss, inputs, above, create_graph=True))
    return [next(found) if is_wanted else None for is_wanted in ctx.wanted]


# ---- What both ways through autograd share ----


def _keep_options(ctx: Any, arguments: tuple[Any, ...]) -> Any:
    """Gives the operands. Dynamo takes only flat arguments, so the options come one by one."""
    ctx.reduction = arguments[4]
    ctx.wanted, ctx.settings = Wanted(*arguments[5:8]), Settings(*arguments[8:])
    return arguments[:4]


def _reduced(losses: Tensor, target: Tensor, reduction: str, settings: Settings) -> Tensor:
    if reduction == "none":
        return losses
    total = losses.sum()
    return total if reduction == "sum" else total / (target != settings.ignore_index).sum()


def _weights_and_scale(ctx: Any, target: Tensor, above: Tensor) -> tuple[Tensor | None, Tensor]:
    """The gradient from above, as a weight for each row if they differ, and a scale."""
    settings = ctx.settings
    if ctx.reduction == "sum":
        return None, above / settings.unit
    is_counted = target != settings.ignore_index
    if ctx.reduction == "mean":
        count = is_counted.sum()
        return None, torch.where(count > 0, above / settings.unit / count, 0)
    if settings.unit == 1:
        return above, above.new_ones(())
    sizes = functional.pad(torch.where(is_counted, above.abs(), 0), (0, 1), value=2.0**-100)
    return above / sizes.amax(), sizes.amax() / settings.unit


def _scaled(total: Tensor | None, scale: Tensor, like: Tensor | None) -> Tensor | None:
    if total is None or like is None:
        return None
    return (total[: like.shape[0]] * scale).to(like.dtype)


# ---- Called eagerly ----


def _run_directly(
    operands: Operands, weights: Tensor | None, settings: Settings, wanted: Wanted
) -> tuple[Tensor, tuple[Gradients, WeightSum | None]]:
    hidden, weight = operands[:2]
    of_weight = WeightSum(weight, settings.dtype) if wanted.weight else None
    sums = empty_sums(hidden, weight, settings.dtype, wanted._replace(weight=False))
    sums = sums._replace(weight=of_weight.pieces if of_weight else [])
    return losses_and_sums(*operands, weights, settings, sums), (sums, of_weight)


class _Direct(torch.autograd.Function):
    """The sums become the gradients in place, so a second backward pass has to find them again."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        operands = _keep_options(ctx, arguments)
        ctx.save_for_backward(*operands)
        is_early = ctx.reduction != "none"
        wanted = ctx.wanted if is_early else _NOTHING
        losses, sums = _run_directly(operands, None, ctx.settings, wanted)
        ctx.sums = sums if is_early else None
        return _reduced(losses, operands[3], ctx.reduction, ctx.settings)

    @staticmethod
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor | None, ...]:
        hidden, _, bias, target = operands = ctx.saved_tensors
        found, ctx.sums = ctx.sums, None
        if torch.is_grad_enabled():
            return *_differentiable_gradients(ctx, operands, above), *_UNDIFFERENTIATED
        weights, scale = _weights_and_scale(ctx, target, above)
        sums, of_weight = found or _run_directly(operands, weights, ctx.settings, ctx.wanted)[1]
        gradients = (
            _scaled(sums.hidden, scale, hidden),
            of_weight.finish(scale) if of_weight else None,
            _scaled(sums.bias, scale, bias),
        )
        return *gradients, *_UNDIFFERENTIATED


# ---- Under torch.compile or a dispatch mode, where the chunks are one operator ----

_library: Any = torch.library.Library("wick", "FRAGMENT")
_library.define(
    "cross_entropy_sums(Tensor hidden, Tensor weight, Tensor? bias, Tensor target, "
    "Tensor? weights, bool[] wanted, int ignore_index, float label_smoothing, float? softcap, "
    "ScalarType dtype) -> Tensor[]"
)


def _listed(losses: Tensor, sums: Gradients) -> list[Tensor]:
    return [x for x in (losses, sums.hidden, *sums.weight, sums.bias) if x is not None]


def _operator(*arguments: Any) -> list[Tensor]:
    """The losses, and then the sums that are wanted."""
    hidden, weight, bias, target, weights, wanted, *rest = arguments
    settings = Settings(*rest)
    sums = empty_sums(hidden, weight, settings.dtype, Wanted(*wanted))
    return _listed(losses_and_sums(hidden, weight, bias, target, weights, settings, sums), sums)


def _fake_operator(*arguments: Any) -> list[Tensor]:
    hidden, weight, _, target, _, wanted, *_, dtype = arguments
    losses = target.new_empty(target.shape, dtype=sum_dtype(dtype))
    return _listed(losses, empty_sums(hidden, weight, dtype, Wanted(*wanted)))


_library.impl("cross_entropy_sums", _operator, "CompositeExplicitAutograd")
torch.library.register_fake("wick::cross_entropy_sums", _fake_operator, lib=_library)


def _call_operator(
    operands: Sequence[Any], weights: Tensor | None, settings: Settings, wanted: Wanted
) -> Any:
    detached = [None if x is None else x.detach() for x in operands]
    return torch.ops.wick.cross_entropy_sums(*detached, weights, list(wanted), *settings)


class _Traced(torch.autograd.Function):
    """The sums are saved, since a traced graph may not change them once they are made."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        operands = _keep_options(ctx, arguments)
        wanted = _NOTHING if ctx.reduction == "none" else ctx.wanted
        losses, *sums = _call_operator(operands, None, ctx.settings, wanted)
        ctx.save_for_backward(*operands, *sums)
        return _reduced(losses, operands[3], ctx.reduction, ctx.settings)

    @staticmethod
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        operands, sums = saved[:4], list(saved[4:])
        if not torch.compiler.is_compiling() and torch.is_grad_enabled():
            return *_differentiable_gradients(ctx, operands, above), *_UNDIFFERENTIATED
        weights, scale = _weights_and_scale(ctx, operands[3], above)
        if ctx.reduction == "none":
            sums = list(_call_operator(operands, weights, ctx.settings, ctx.wanted)[1:])
        pairs = zip(operands[:3], ctx.wanted, strict=True)
        gradients = [_scaled(sums.pop(0), scale, x) if wants else None for x, wants in pairs]
        return *gradients, *_UNDIFFERENTIATED
