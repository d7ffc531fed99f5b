"""The cross-entropy of each row of a product, and its gradients before they are scaled.

The gradients are sums in at least float32, so each is rounded once, when its scale is known.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._kernel import Kernel
from ._linear_loss import (
    CLASS_MULTIPLE,
    LEAST_BYTES,
    Gradients,
    Wanted,
    padded_classes,
    rows_per_chunk,
    run_in_chunks,
    sum_dtype,
)

MOST_CHUNK_BYTES = 408 << 20
ROW_MULTIPLE = 8
# A logit's gradient is at most 1. In float16 it is held as this many times that, as a scaler would
# have it, or the least probabilities would underflow.
FLOAT16_UNIT = 2.0**14


class Settings(NamedTuple):
    ignore_index: int
    label_smoothing: float
    softcap: float | None
    dtype: torch.dtype  # Of the products.

    @property
    def unit(self) -> float:
        """What the sums are too large by."""
        return FLOAT16_UNIT if self.dtype == torch.float16 else 1.0


class _Formulas(NamedTuple):
    """A block is a chunk's logits for some of the classes, from class `first` on."""

    statistics: Callable[..., Any]  # Of each row of a block.
    losses: Callable[..., Any]  # From the statistics, with a column for each block.
    write_gradient: Callable[..., Any]  # Over a block.


@functools.cache
def _formulas(is_smoothed: bool, is_capped: bool) -> _Formulas:
    scores = "t = tanh(widen(x) / cap); s = t * cap" if is_capped else "s = widen(x)"
    excess = "top + nll_loss_forward(picked, target, None, 0, ignored)[0][:, None]"
    is_target = "arange(x.shape[1]).int() == (classes - first)[:, None]"
    wanted = f"where({is_target}, -weights, 0)"
    if is_smoothed:
        mean = "totals.sum(1, True) / count"
        excess = f"(1 - smoothing) * ({excess}) + smoothing * (top - {mean})"
        spread = "-weights * (smoothing / count)"
        wanted = f"where({is_target}, {spread} - weights * (1 - smoothing), {spread})"
    statistics = f"""
        {scores}
        largest = s.amax(1, True)
        own = target[:, None] - first
        place = own.clamp(0, x.shape[1] - 1)
        pick = where(own == place, s.gather(1, place), 0)
        return largest, exp(s - largest).sum(1, True), pick{", s.sum(1, True)" * is_smoothed}
    """
    # With the score of its target in every class, a row's target is checked as eager checks it.
    losses = f"""
        top = largest.amax(1, True)
        mass = where(isneginf(largest), 0, masses * exp(largest - top)).sum(1, True)
        picked = picks.sum(1, True).expand(-1, count)
        loss = where(target != ignored, ({excess} + log(mass))[:, 0], 0)
        return loss, target.int(), top, weights / mass
    """
    gradient = f"""
        {scores}
        g = addcmul({wanted}, exp(s - largest), factor)
        x.copy_({"g * (1 - t * t)" if is_capped else "g"})
        return
    """
    return _Formulas(*map(_by_name, (statistics, losses, gradient)))


def _by_name(text: str) -> Callable[..., Any]:
    """A formula that takes those of the keywords that it uses."""
    kernel = Kernel("\n".join(map(str.strip, text.splitlines())).encode(), tracked=())
    return lambda **given: kernel.run(tuple(given[name] for name in kernel.names))


def _rows_per_chunk(hidden: Tensor, classes: int) -> int:
    """The back end's number, or as many fewer as it takes to bound the chunk's memory."""
    rows, width = hidden.shape
    row_bytes = max(classes * hidden.itemsize, 1)
    most = min(rows_per_chunk(rows, width, hidden.device), max(MOST_CHUNK_BYTES // row_bytes, 1))
    if rows * row_bytes >= LEAST_BYTES:
        most = min(most, -(-rows // 2))
    multiple = ROW_MULTIPLE if most >= ROW_MULTIPLE else 1
    count = -(-max(rows, 1) // (most // multiple * multiple))
    return -(-max(rows, 1) // (count * multiple)) * multiple


def losses_and_sums(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weights: Tensor | None,
    settings: Settings,
    sums: Gradients,
) -> Tensor:
    """Gives each row's loss. `weights` scale the rows' gradients: at most 1 in float16."""
    formulas = _formulas(settings.label_smoothing > 0, bool(settings.softcap))
    numbers = {
        "ignored": settings.ignore_index,
        "smoothing": settings.label_smoothing,
        "cap": settings.softcap,
        "count": len(weight),
    }
    wants_any = sums.hidden is not None or bool(sums.weight) or sums.bias is not None

    def on_chunk(blocks: list[Tensor], target: Tensor, weights: Tensor) -> list[Tensor]:
        given = {"target": target, "weights": weights[:, None], **numbers}
        firsts = itertools.accumulate((x.shape[1] for x in blocks), initial=0)
        each = [given | {"x": x, "first": first} for x, first in zip(blocks, firsts, strict=False)]
        found = zip(*(formulas.statistics(**own) for own in each), strict=True)
        columns = (torch.cat(x, 1) if x[1:] else x[0] for x in found)
        statistics = dict(zip(("largest", "masses", "picks", "totals"), columns, strict=False))
        loss, classes, largest, factor = formulas.losses(**statistics, **given)
        for own in each if wants_any else ():
            formulas.write_gradient(classes=classes, largest=largest, factor=factor, **own)
        return [loss]

    is_counted = target != settings.ignore_index
    given = is_counted.to(sum_dtype(settings.dtype)) if weights is None else weights
    by_row = target, torch.where(is_counted, given.detach() * settings.unit, 0)
    hidden, weight = (x.detach().to(settings.dtype) for x in (hidden, weight))
    bias = None if bias is None else bias.detach().to(settings.dtype)
    step = _rows_per_chunk(hidden, len(weight))
    return run_in_chunks(on_chunk, hidden, weight, bias, by_row, step, sums)[0]


def empty_sums(hidden: Tensor, weight: Tensor, dtype: torch.dtype, wanted: Wanted) -> Gradients:
    classes = padded_classes(weight, dtype)
    empty = functools.partial(hidden.new_empty, dtype=sum_dtype(dtype))
    return Gradients(
        empty(hidden.shape) if wanted.hidden else None,
        [empty(classes, weight.shape[1])] if wanted.weight else [],
        empty(classes) if wanted.bias else None,
    )


_write_scaled = _by_name("out.copy_(x * scale); return")


class WeightSum:
    """The sum for a weight's gradient, as much of which as fits lies in that gradient's memory.

    For a weight of halves that is the first half, since the sum takes twice the bytes.
    """

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        classes, width = padded_classes(weight, dtype), weight.shape[1]
        self._classes, self._gradient = len(weight), weight.new_empty(classes, width)
        self.pieces = [self._gradient]
        if sum_dtype(dtype) != weight.dtype:
            inside = classes // (2 * CLASS_MULTIPLE) * CLASS_MULTIPLE
            memory = self._gradient.view(-1)[: 2 * inside * width].view(torch.float32)
            self.pieces = [memory.view(inside, width), memory.new_empty(classes - inside, width)]

    def finish(self, scale: Tensor) -> Tensor:
        """Gives the gradient. The sum is lost."""
        gradient = self._gradient
        if len(self.pieces) == 1:
            gradient.mul_(scale)
        else:
            inside, outside = self.pieces
            # The gradient's rows from n to 2n cover only rows of the sum that come before n.
            done = -(-len(inside) // 8)
            first = torch.empty_like(gradient[:done])
            _write_scaled(out=first, x=inside[:done], scale=scale)
            gradient[:done] = first
            while done < len(inside):
                rows = slice(done, min(2 * done, len(inside)))
                _write_scaled(out=gradient[rows], x=inside[rows], scale=scale)
                done = rows.stop
            _write_scaled(out=gradient[len(inside) :], x=outside, scale=scale)
        return gradient if len(gradient) == self._classes else gradient[: self._classes]
