"""The derivatives of the cumulative operators, which run along the line the other way."""

import math
from typing import Any

from .rules import derivative
from .tape import Value


def _from_the_end(name: str, x: Value, dim: Value) -> Value:
    return x.tape.apply(name, x.flip([dim]), dim).flip([dim])


@derivative("cumsum", takes_complex=True)
def _cumsum(g: Value, y: Value, x: Value, dim: Value, _: Value) -> Any:
    return _from_the_end("cumsum", g, dim)


@derivative("cumprod")
def _cumprod(g: Value, y: Value, x: Value, dim: Value, _: Value) -> Any:
    """An element after the first zero changes nothing. That zero is left out of the products."""
    typed = x.unrounded_as(y)
    is_zero = typed.eq(0)
    zeros = is_zero.cumsum(dim)
    is_first_zero = is_zero & zeros.eq(1)
    products = g * is_first_zero.where(1, typed).cumprod(dim)
    before = _from_the_end("cumsum", zeros.eq(0).where(products, 0), dim) / typed
    at_zero = zeros.eq(1).where(products, 0).sum(dim, True)
    return zeros.eq(0).where(before, is_first_zero.where(at_zero, 0))


@derivative("logcumsumexp")
def _logcumsumexp(g: Value, y: Value, x: Value, dim: Value) -> Any:
    """The sums are taken as logarithms, so each sign of the gradient has one of its own."""

    def of_sign(has_it: Value) -> Value:
        logarithms = has_it.where(g.abs().log(), -math.inf) - y
        return (_from_the_end("logcumsumexp", logarithms, dim) + x).exp()

    return of_sign(g > 0) - of_sign(g < 0)


@derivative("cummax", "cummin")
def _cumulative_extreme(g: list[Value], y: Value, x: Value, dim: Value) -> Any:
    return x.zeros_like().scatter_add(dim, y.item(1), g[0])
