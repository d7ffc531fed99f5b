"""The cross-entropy, with every option as run-time data.

PyTorch's own code for it reads sizes as plain numbers, and would hold the trace to this call's.
"""

from typing import Any

from .._errors import CannotFuse, TraceFailed
from .composites import handles, items_of
from .graph import Trace
from .modes import as_autocast
from .numbers import Number
from .recording import record, require
from .symbols import Tensor

_REDUCTIONS = ("none", "mean", "sum")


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
) -> Any:
    if reduction not in _REDUCTIONS or any(value is not None for value in others.values()):
        raise CannotFuse(f"{name} has an unknown or outdated 'reduction'")
    has_probabilities = name == "cross_entropy" and target.ndim == x.ndim > 0
    if not has_probabilities and target.ndim != x.ndim - 1:
        raise CannotFuse(f"{name} has a 'target' of an unusual rank")
    if label_smoothing > 1:
        raise TraceFailed("cross_entropy takes a 'label_smoothing' of at most 1")
    if name == "cross_entropy":
        x, target, weight = as_autocast(trace, "cross_entropy_loss", (x, target, weight))
        x = x.apply("log_softmax", _axis_of_classes(x))
    if has_probabilities:
        if ignore_index >= 0 or not target.dtype.is_floating_point:
            raise CannotFuse("cross_entropy has probabilities of integers, or ignores a class")
        return _with_probabilities(x, target, weight, reduction, label_smoothing)
    picked, total_weight = _picked(x, target, weight, reduction, ignore_index)
    if not label_smoothing > 0:
        return picked
    is_ignored = target.apply("eq", ignore_index)
    spread = _weighted_sum(x, weight).apply("masked_fill", is_ignored, 0.0)
    if reduction != "none":
        spread = spread.apply("sum")
    if reduction == "mean":
        count = is_ignored.apply("logical_not").apply("sum")
        spread = spread.apply("div", count if weight is None else total_weight)
    share = label_smoothing / x.shape[_axis_of_classes(x)]
    return picked.apply("mul", 1 - label_smoothing).apply("add", spread.apply("mul", share))


def _axis_of_classes(x: Tensor) -> int:
    return int(x.ndim > 1)


def _picked(x: Tensor, target: Tensor, weight: Any, reduction: str, ignore_index: Any) -> Any:
    """The negative log-likelihood, and the sum of the weights of the classes that it picks."""
    trace = x.trace
    x, weight = as_autocast(trace, "nll_loss", (x, weight))
    if weight is not None and weight.dtype != x.dtype:
        raise CannotFuse("a loss has a 'weight' of another dtype")
    options = weight, _REDUCTIONS.index(reduction), ignore_index
    if x.ndim <= 2:
        return items_of(x, record(trace, "nll_loss_forward", x, target, *options), 2)
    sizes = [x.shape[0], *x.shape[2:]]
    target.apply("expand", sizes)  # With the reshape below, this holds it to exactly that shape.
    images = x.apply("flatten", 2).apply("unsqueeze", 2)
    classes = target.apply("reshape", [x.shape[0], 1, images.shape[3]])
    losses, total = items_of(x, record(trace, "nll_loss2d_forward", images, classes, *options), 2)
    return losses.apply("reshape", sizes) if reduction == "none" else losses, total


def _weighted_sum(terms: Tensor, weight: Any) -> Tensor:
    """Over the classes, and negated."""
    axis = _axis_of_classes(terms)
    if weight is not None:
        terms = terms.apply("mul", weight.apply("reshape", [-1, *[1] * (terms.ndim - axis - 1)]))
    return terms.apply("sum", axis).apply("neg")


def _with_probabilities(x: Any, target: Any, weight: Any, reduction: str, smoothing: Any) -> Tensor:
    trace, classes = x.trace, x.shape[_axis_of_classes(x)]
    pairs = list(zip(x.shape, target.shape, strict=True))
    if weight is not None:
        pairs += [(Number(trace, "dim", weight), 1), (Number(trace, "numel", weight), classes)]
    for pair in pairs:
        require(Number(trace, "eq", *pair))
    if smoothing > 0:
        target = target.apply("mul", 1 - smoothing).apply("add", smoothing / classes)
    losses = _weighted_sum(x.apply("mul", target), weight)
    if reduction == "mean":
        require(Number(trace, "gt", classes, 0))  # With no classes, eager's mean is NaN.
    return losses if reduction == "none" else losses.apply(reduction)
