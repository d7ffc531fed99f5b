"""PyTorch's functions with indices that are not simply one row of ops/indexing.def."""

from typing import Any

from .._errors import CannotFuse
from .composites import handles, items_of
from .graph import Trace
from .modes import as_autocast
from .recording import record
from .symbols import Tensor, apply
from .updates import update

_REDUCTIONS = ("none", "mean", "sum")


@handles("scatter", "scatter_")
def _scatter(trace: Trace, name: str, *args: Any, **kwargs: Any) -> Tensor:
    kwargs = {"src" if key == "value" else key: value for key, value in kwargs.items()}
    in_place = name.endswith("_")
    return update(name, *args, **kwargs) if in_place else apply(trace, name, *args, **kwargs)


@handles("nll_loss", "cross_entropy")
def _loss(
    trace: Trace,
    name: str,
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    ignore_index: Any = -100,
    reduction: str = "mean",
    label_smoothing: Any = 0.0,
    **others: Any,
) -> Tensor:
    is_plain = label_smoothing == 0 and all(value is None for value in others.values())
    if not is_plain or reduction not in _REDUCTIONS or target.ndim != x.ndim - 1:
        raise CannotFuse(f"{name} is fused only for indices of classes, with no smoothing")
    if name == "cross_entropy":
        x, weight = as_autocast(trace, "cross_entropy_loss", (x, weight))
        x = x.apply("log_softmax", int(x.ndim > 1))
    x, weight = as_autocast(trace, "nll_loss", (x, weight))
    if weight is not None and weight.dtype != x.dtype:
        raise CannotFuse(f"{name} has a 'weight' of another dtype")
    options = weight, _REDUCTIONS.index(reduction), ignore_index
    if x.ndim <= 2:
        return items_of(x, record(trace, "nll_loss_forward", x, target, *options), 1)[0]
    sizes = [x.shape[0], *x.shape[2:]]
    target.apply("expand", sizes)  # With the reshape below, this holds it to exactly that shape.
    images = x.apply("flatten", 2).apply("unsqueeze", 2)
    classes = target.apply("reshape", [x.shape[0], 1, images.shape[3]])
    (losses,) = items_of(x, record(trace, "nll_loss2d_forward", images, classes, *options), 1)
    return losses.apply("reshape", sizes) if reduction == "none" else losses
