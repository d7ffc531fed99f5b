"""The derivatives of softmax, the norms and the losses.

Each names its statistics, and says how its result follows from them, so that the backward pass
repeats no reduction. The forward pass gets them for nothing, as the engine finds them equal to the
operator's own.
"""

import sys
from typing import Any

from . import facts
from .rules import derivative
from .tape import Value

_LOSS_GRADIENTS = ("nll_loss_backward", "nll_loss2d_backward")
_FLOAT32_EPSILON = 2.0**-23


def _is_of_gather(g: Value) -> bool:
    """Whether it is zeros, but for the places that a gather read."""
    return g.op == "scatter_add" and g.operands[0].op == "zeros_like"


def _sum_along(g: Value, dim: Value, of: Value) -> Value:
    """The sums of the gradient of `of`. Where a few places were picked, they take no pass."""
    first = g.operands[0] if g.operands else g
    if g.op == "unrounded_as":
        return _sum_along(first, dim, of).unrounded_as(g)
    if g.op == "add":
        return _sum_along(first, dim, of) + _sum_along(g.operands[1], dim, of) * g.operands[2]
    if g.op in _LOSS_GRADIENTS and dim.constant % of.rank == min(1, of.rank - 1):
        return _row_sums_of_loss(g, dim, of)
    if _is_of_gather(g) and (g.operands[1].constant - dim.constant) % max(of.rank, 1) == 0:
        # A gather may leave out the last rows, so its sums are put in their places.
        sums = g.operands[3].sum(dim, True)
        places = sums.zeros_like(g.tape.dtype_named("int64"))
        return of.sum(dim, True).zeros_like().scatter_add(dim, places, sums)
    return g.sum(dim, True)


def _row_sums_of_loss(g: Value, dim: Value, of: Value) -> Value:
    upstream, _, target, weight, reduction, ignored, total_weight = g.operands
    is_counted = target.ne(ignored)
    each = upstream / total_weight if reduction.constant == 1 else upstream
    if not weight.is_none:
        each *= weight.take(is_counted.where(target, 0).to(g.tape.dtype_named("int64")))
    return is_counted.where(-each, 0).reshape_as(of.sum(dim, True))


@derivative("softmax", "log_softmax", "_softmax", "_log_softmax")
def _softmax(g: Value, y: Value, x: Value, dim: Value, _: Value) -> Any:
    if x.ask(facts.is_empty):
        return g
    tape, typed = y.tape, x.unrounded_as(y)
    shifted = typed - tape.statistic(typed.amax(dim, True), x)
    total = shifted.exp().sum(dim, True)
    if "log" in y.op:
        tape.recomputations[y] = shifted - tape.statistic(total.log(), x)
        return g - y.exp() * _sum_along(g, dim, y)
    tape.recomputations[y] = shifted.exp() * tape.statistic(total.reciprocal(), x)
    return y * (g - (g * y).sum(dim, True))


@derivative("nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(g: list[Value], y: Value, x: Value, *options: Value) -> Any:
    total_weight = y.tape.statistic(y.item(1), x, is_scalar=True)
    if options[2].constant != 1:  # Only a mean reads it.
        total_weight = total_weight.ones_like()
    return y.tape.apply(y.op.replace("forward", "backward"), g[0], x, *options, total_weight)


def _affine(normal: Value, weight: Value, bias: Value, y: Value) -> Value:
    if not weight.is_none:
        normal = normal * weight if bias.is_none else bias.addcmul(normal, weight)
    elif not bias.is_none:
        normal += bias
    return normal.unrounded_as(y)


def _first_of(g: Any, y: Value) -> tuple[Value, Value]:
    """The gradient and the result, of an operator that may give its statistics too."""
    return (g[0], y.item(0)) if y.is_list else (g, y)


@derivative("layer_norm", "native_layer_norm")
def _layer_norm(
    g: Any, y: Value, x: Value, shape: Value, weight: Value, bias: Value, eps: Value, *_: Value
) -> Any:
    (g, y), tape = _first_of(g, y), y.tape
    native = x.native_layer_norm(shape, weight, None, eps)
    mean, scale = (tape.statistic(native.item(i), x) for i in (1, 2))
    tape.recomputations[y] = _affine((x - mean) * scale, weight, bias, y)
    mask = [True, not weight.is_none, not bias.is_none]
    found = g.native_layer_norm_backward(x, shape, mean, scale, weight, bias, mask)
    return found.item(0), None, found.item(1), found.item(2)


@derivative("rms_norm")
def _rms_norm(g: Value, y: Value, x: Value, shape: Value, weight: Value, eps: Value) -> Any:
    tape, axes = y.tape, list(range(-len(shape.items), 0))
    default = sys.float_info.epsilon if eps.is_none and x.ask(facts.is_double) else _FLOAT32_EPSILON
    squares = (x * x).mean(axes, True) + (default if eps.is_none else eps)
    scale = tape.statistic(squares.rsqrt(), x)
    normal = x * scale
    tape.recomputations[y] = _affine(normal, weight, tape.value_of(None), y)
    weighted = g if weight.is_none else g * weight
    of_input = scale * (weighted - normal * (weighted * normal).mean(axes, True))
    return of_input, None, (g * normal).sum_to_size(shape)


@derivative("batch_norm", "native_batch_norm", "_native_batch_norm_legit_functional")
def _batch_norm(g: Any, y: Value, x: Value, *_: Value) -> Any:
    given, tape = y.arguments, y.tape
    weight, bias, eps = given["weight"], given["bias"], given["eps"]
    g, result = _first_of(g, y)
    running: tuple[Any, Any] = given["running_mean"], given["running_var"]
    batch: tuple[Any, Any] = None, None
    if is_training := bool(given["training"].constant):
        native = x.native_batch_norm(weight, None, None, None, True, 0.0, eps)
        mean, scale = (tape.statistic(native.item(i), x) for i in (1, 2))
        running, batch = (None, None), (mean, scale)
        sizes = [-1] + [1] * (x.rank - 2)
        normal = (x - mean.reshape(sizes)) * scale.reshape(sizes)
        normal = normal if weight.is_none else normal * weight.reshape(sizes)
        normal = normal if bias.is_none else normal + bias.reshape(sizes)
        tape.recomputations[result] = normal.unrounded_as(result)
    mask = [True, not weight.is_none, not bias.is_none]
    found = g.native_batch_norm_backward(x, weight, *running, *batch, is_training, eps, mask)
    gradients = {name: found.item(i) for i, name in enumerate(("input", "weight", "bias"))}
    return tuple(map(gradients.get, given))
