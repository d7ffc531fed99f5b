"""The derivatives of the reductions, over axes and over whole lists."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .rules import UNDEFINED, derivative
from .tape import Operand, Value
from .ties import shared_out


class Scope(NamedTuple):
    """The elements of `source` that each result of a reduction is of."""

    source: Value
    dim: Operand = None
    is_list_wide: bool = False

    @classmethod
    def of(cls, y: Value) -> "Scope":
        given = y.arguments
        dim = given.get("dim")
        # In var(x, False), the flag is `unbiased`, though it stands where `dim` does.
        is_whole = dim is None or dim.is_none or dim.is_flag
        return cls(given["input"], None if is_whole else dim, y.op.startswith("total"))

    def sum(self, x: Value) -> Value:
        return x.total() if self.is_list_wide else x.sum(self.dim, True)

    def mean(self) -> Value:
        x = self.source
        mean = x.total_mean() if self.is_list_wide else x.mean(self.dim, True)
        return x.tape.statistic(mean, x, is_scalar=self.dim is None)

    def length(self) -> Value:
        x = self.source
        if self.is_list_wide:
            return x.ones_like(x.tape.dtype_named("int64")).total()
        return x.numel() if self.dim is None else x.numel() // self.sum(x).numel().max(other=1)

    def kept(self, result: Value) -> Value:
        """With the reduced axes, so that it broadcasts."""
        return result if self.dim is None else result.reshape_as(self.sum(self.source))


@derivative("sum", "total", takes_complex=True)
def _sum(g: Value, y: Value, x: Value, *_: Value) -> Any:
    return Scope.of(y).kept(g).expand_as(x)


@derivative("mean", "total_mean", takes_complex=True)
def _mean(g: Value, y: Value, x: Value, *_: Value) -> Any:
    scope = Scope.of(y)
    return (scope.kept(g) / scope.length()).expand_as(x)


@derivative("sum_to_size", takes_complex=True)
def _sum_to_size(g: Value, y: Value, x: Value, size: Value) -> Any:
    return g.expand_as(x)


@derivative("vecdot")
def _vecdot(g: Value, y: Value, x: Value, other: Value, dim: Value) -> Any:
    spread = Scope(x * other, dim).kept(g).expand_as(x * other)
    return (spread * other).sum_to_size(x.size()), (spread * x).sum_to_size(other.size())


@derivative("prod")
def _prod(g: Value, y: Value, x: Value, *_: Value) -> Any:
    """The product of the other elements. Only a lone zero has one that is not zero."""
    scope, typed = Scope.of(y), x.unrounded_as(y)
    is_zero = typed.eq(0)
    zeros, rest = scope.sum(is_zero), is_zero.where(1, typed).prod(scope.dim, True)
    others = zeros.eq(0).where(rest / typed, (zeros.eq(1) & is_zero).where(rest, 0))
    return scope.kept(g) * others


@derivative("logsumexp")
def _logsumexp(g: Value, y: Value, x: Value, *_: Value) -> Any:
    scope = Scope.of(y)
    return scope.kept(g) * (x - scope.kept(y)).exp()


# ---- Extremes ----


@derivative("amax", "amin")
def _extreme(g: Value, y: Value, x: Value, *_: Value) -> Any:
    scope = Scope.of(y)
    is_extreme = x.eq(scope.kept(y))
    return scope.kept(g) / scope.sum(is_extreme) * is_extreme


def _shared_evenly(g: Value, x: Value, extreme: Value, add_up: Callable[[Value], Value]) -> Value:
    is_extreme = x.eq(extreme) | x.isnan()
    return is_extreme.where(g / add_up(is_extreme), 0)


@derivative("max", "min")
def _max_or_min(g: Any, y: Value, x: Value, dim: Value, keepdim: Value, other: Value) -> Any:
    if not other.is_none or dim.is_tensor or not x.is_tensor:
        pair = x, dim if other.is_none else other
        shares = shared_out("maximum" if y.op == "max" else "minimum", g, *pair)
        first, second = (a.sum_to_size(b.size()) for a, b in zip(shares, pair, strict=True))
        return first, second, None, second
    if dim.is_none:
        return _shared_evenly(g, x, y, lambda mask: mask.sum())
    scope = Scope.of(y)
    indices = x.tape.statistic(y.item(1), x)
    return x.zeros_like().scatter(dim, scope.kept(indices), scope.kept(g[0]))


@derivative("total_max", "total_min")
def _total_extreme(g: Value, y: Value, x: Value) -> Any:
    """As in an eager run, the positions that tie share the gradient, and then their elements."""
    own = x.max() if y.op == "total_max" else x.min()
    share = _shared_evenly(g, own, y, lambda mask: mask.total())
    return _shared_evenly(share, x, own, lambda mask: mask.sum())


# ---- Variances ----


def _correction_of(y: Value) -> Operand:
    given = y.arguments
    if not given["correction"].is_none:
        return given["correction"]
    flags = (x for name, x in given.items() if name in ("dim", "unbiased") and x.is_flag)
    return int(next((flag.constant for flag in flags), True))


def _of_variance(g: Value, y: Value, scope: Scope) -> Any:
    x, freedom = scope.source, scope.length() - _correction_of(y)
    centred = x - scope.mean()
    if scope.dim is not None:
        return scope.kept(g) * 2 / freedom * centred
    return g * (freedom > 0).where(centred * 2 / freedom, centred.abs() * math.inf)


@derivative("var", "total_var")
def _var(g: Value, y: Value, *_: Value) -> Any:
    return _of_variance(g, y, Scope.of(y))


@derivative("std", "total_std")
def _std(g: Value, y: Value, *_: Value) -> Any:
    return _of_variance(y.eq(0).where(0, g / (2 * y)), y, Scope.of(y))


@derivative("var_mean")
def _var_mean(g: list[Value | None], y: Value, x: Value, *_: Value) -> Any:
    scope, (of_variance, of_mean) = Scope.of(y), g
    y.tape.recomputations[y.item(1)] = scope.mean().reshape_as(y.item(1))
    parts = [] if of_variance is None else [_of_variance(of_variance, y, scope)]
    if of_mean is not None:
        parts.append((scope.kept(of_mean) / scope.length()).expand_as(x))
    return sum(parts[1:], parts[0])


# ---- Norms ----


@derivative("norm", "vector_norm", "total_norm")
def _norm(g: Value, y: Value, x: Value, order: Value, *_: Value) -> Any:
    p = 2 if order.constant in (None, "fro") else order.constant
    scope, x = Scope.of(y), x.unrounded_as(y)
    g, norm, size = scope.kept(g), scope.kept(y), x.abs()
    if p == 0:
        return UNDEFINED
    if p == 1:
        return x.sgn() * g
    if p == 2:
        return g * norm.eq(0).where(0, x / norm)
    if math.isinf(p):
        return _of_extreme_size(g, x, scope, is_largest=p > 0)
    if p < 1:
        return x.sgn() * x.eq(0).where(0, size.pow(p - 1)) * g * norm.pow(1 - p)
    scaled = x.sgn() * size.pow(p - 1) if p < 2 else x * size.pow(p - 2)
    return scaled * norm.eq(0).where(0, g / norm.pow(p - 1))


def _of_extreme_size(g: Value, x: Value, scope: Scope, is_largest: bool) -> Any:
    """The extreme is found again, since a saved one may differ in its last bit."""
    size = x.abs()
    if scope.is_list_wide:
        total = size.total_max() if is_largest else size.total_min()
        return x.sgn() * _total_extreme(g, total, size)
    extreme = size.amax(scope.dim, True) if is_largest else size.amin(scope.dim, True)
    is_extreme = size.eq(extreme) | size.isnan()
    return x.sgn() * (g / scope.sum(is_extreme) * is_extreme)
