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
from ._dynamo import hidden_from_dynamo
from ._linear_loss import LEAST_ROWS, Gradients, Wanted, sum_dtype
from ._pytorch import acts_plain, is_watched

_REDUCTIONS = ("mean", "sum", "none")
_NOTHING = Wanted(False, False, False)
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
    if _needs_plain_operators(operands):
        loss = _plain(operands, reduction, settings)
    elif torch.compiler.is_compiling() or is_watched():
        early = list(_NOTHING) if reduction == "none" else needs
        loss = torch.ops.wick.cross_entropy_sums(*operands, None, reduction, early, *settings)[0]
    else:
        loss = _Direct.apply(*operands, reduction, Wanted(*needs), settings)  # type: ignore[no-untyped-call]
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
    if any(isinstance(x, Tensor) and x.requires_grad for x in (label_smoothing, softcap)):
        raise TypeError("label_smoothing and softcap are numbers, and cannot take gradients")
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


def _is_plain(tensor: Tensor) -> bool:
    # torch.export runs this code on stand-ins, whose types are PyTorch's own.
    if torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling():
        return not hasattr(type(tensor), "__tensor_flatten__")
    return type(tensor) in (Tensor, torch.nn.Parameter) or acts_plain(tensor)


def _needs_plain_operators(operands: Operands) -> bool:
    """For a transform, forward-mode gradients, a subclass such as DTensor, or another device."""
    is_recorded = not torch.compiler.is_dynamo_compiling() and torch._C._is_tracing()
    if is_recorded or torch._C._are_functorch_transforms_active():
        return True
    tensors = [x for x in operands if x is not None]
    return (
        tensors[0].device.type not in LEAST_ROWS
        or not all(map(_is_plain, tensors))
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


def _needs_plain_gradients(above: Tensor) -> bool:
    """If they are to be differentiated in turn, or there is a batch of them."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor(above)
    return torch.is_grad_enabled() or is_batched or torch._C._are_functorch_transforms_active()


def _plain_gradients(ctx: Any, operands: Operands, above: Tensor) -> list[Tensor | None]:
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        # A view of each keeps their gradients apart if one is computed from another.
        views: Any = [None if x is None else x.view_as(x) for x in operands]
        loss = _plain(views, ctx.reduction, ctx.settings)
    inputs = list(itertools.compress(views, ctx.wanted))
    found = iter(torch.autograd.grad(loss, inputs, above, create_graph=is_differentiated))
    return [next(found) if is_wanted else None for is_wanted in ctx.wanted]


# ---- What both ways through autograd share ----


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
        operands: Any = arguments[:4]
        ctx.reduction, ctx.wanted, ctx.settings = arguments[4:]
        ctx.save_for_backward(*operands)
        is_early = ctx.reduction != "none"
        wanted = ctx.wanted if is_early else _NOTHING
        losses, sums = _run_directly(operands, None, ctx.settings, wanted)
        ctx.sums = sums if is_early else None
        return _reduced(losses, operands[3], ctx.reduction, ctx.settings)

    @staticmethod
    def backward(ctx: Any, above: Tensor) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return hidden_from_dynamo(_Direct.backward)(ctx, above)
        operands = ctx.saved_tensors
        found, ctx.sums = ctx.sums, None
        if _needs_plain_gradients(above):
            gradients = _plain_gradients(ctx, operands, above)
        elif is_watched():
            gradients = _gradients_by_operator(ctx, operands, above, [])
        else:
            gradients = _direct_gradients(ctx, operands, above, found)
        return *gradients, None, None, None, None


def _direct_gradients(
    ctx: Any, operands: Operands, above: Tensor, found: Any
) -> list[Tensor | None]:
    hidden, _, bias, target = operands
    weights, scale = _weights_and_scale(ctx, target, above)
    sums, of_weight = found or _run_directly(operands, weights, ctx.settings, ctx.wanted)[1]
    return [
        _scaled(sums.hidden, scale, hidden),
        of_weight.finish(scale) if of_weight else None,
        _scaled(sums.bias, scale, bias),
    ]


# ---- Under torch.compile or a dispatch mode, where the chunks are one operator ----

_library: Any = torch.library.Library("wick", "FRAGMENT")
_library.define(
    "cross_entropy_sums(Tensor hidden, Tensor weight, Tensor? bias, Tensor target, "
    "Tensor? weights, str reduction, bool[] wanted, int ignore_index, float label_smoothing, "
    "float? softcap, ScalarType dtype) -> Tensor[]"
)


def _listed(loss: Tensor, sums: Gradients) -> list[Tensor]:
    return [x for x in (loss, sums.hidden, *sums.weight, sums.bias) if x is not None]


def _operator(*arguments: Any) -> list[Tensor]:
    """The loss, and then the sums that are wanted."""
    hidden, weight, bias, target, weights, reduction, wanted, *rest = arguments
    settings = Settings(*rest)
    sums = empty_sums(hidden, weight, settings.dtype, Wanted(*wanted))
    losses = losses_and_sums(hidden, weight, bias, target, weights, settings, sums)
    return _listed(_reduced(losses, target, reduction, settings), sums)


def _fake_operator(*arguments: Any) -> list[Tensor]:
    hidden, weight, _, target, _, reduction, wanted, *_, dtype = arguments
    loss = target.new_empty(target.shape if reduction == "none" else (), dtype=sum_dtype(dtype))
    return _listed(loss, empty_sums(hidden, weight, dtype, Wanted(*wanted)))


def _save_for_operator(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    """The sums are saved, since a traced graph may not change them once they are made."""
    ctx.reduction, early, *settings = inputs[5:]
    ctx.settings = Settings(*settings)
    ctx.wanted = Wanted(*(x is not None and x.requires_grad for x in inputs[:3]))
    # An exported graph may be given other operands that take gradients than it was traced with.
    sums = output[1:] if ctx.wanted == tuple(early) else []
    ctx.save_for_backward(*inputs[:4], *sums)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _gradients_by_operator(
    ctx: Any, operands: Operands, above: Tensor, sums: Sequence[Tensor]
) -> list[Tensor | None]:
    """With no `sums`, it computes the logits again."""
    weights, scale = _weights_and_scale(ctx, operands[3], above)
    if not sums:
        options = weights, "none", list(ctx.wanted), *ctx.settings
        sums = torch.ops.wick.cross_entropy_sums(*operands, *options)[1:]
    remaining, pairs = iter(sums), zip(operands[:3], ctx.wanted, strict=True)
    return [_scaled(next(remaining), scale, x) if wants else None for x, wants in pairs]


def _backward_of_operator(ctx: Any, upstreams: list[Tensor | None]) -> tuple[Tensor | None, ...]:
    saved, above = ctx.saved_tensors, upstreams[0]
    if above is None:
        gradients: Sequence[Tensor | None] = (None,) * 3
    elif _needs_plain_gradients(above):
        gradients = _plain_gradients(ctx, saved[:4], above)
    else:
        gradients = _gradients_by_operator(ctx, saved[:4], above, saved[4:])
    return *gradients, *(None,) * 8


_library.impl("cross_entropy_sums", _operator, "CompositeExplicitAutograd")
torch.library.register_fake("wick::cross_entropy_sums", _fake_operator, lib=_library)
torch.library.register_autograd(
    "wick::cross_entropy_sums",
    _backward_of_operator,
    setup_context=_save_for_operator,
    lib=_library,
)
