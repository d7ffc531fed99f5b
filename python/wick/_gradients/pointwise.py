"""The derivatives of elementwise operators and of casts. Those with ties are in ties.py."""

import math
from collections.abc import Callable
from typing import Any

from .rules import COMPLEX_RULES, RULES, derivative
from .tape import Value

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _conj(x: Value) -> Value:
    return x.conj() if x.is_complex else x


def _as_tensor(x: Value) -> Value:
    """Arithmetic on numbers alone is Python's, which raises where a tensor's gives an infinity."""
    return x if x.is_tensor else x.scalar_tensor(dtype=x.tape.dtype_named("float64"))


def scaled(g: Value, factor: Value) -> Value:
    return g if factor.kind == "constant" and factor.detail == 1 else g * _conj(factor)


def _nothing(g: Value, y: Value, *operands: Value) -> tuple[Value, ...]:
    return (g.zeros_like(),) * len(operands)


def _same(g: Value, *_: Value) -> Value:
    return g


# These are written with g for the result's gradient, y for the result and x for the first operand.
_OF_ANY_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": lambda g, y, x, other, alpha: (g, scaled(g, alpha)),
    "sub": lambda g, y, x, other, alpha: (g, scaled(-g, alpha)),
    "rsub": lambda g, y, x, other, alpha: (scaled(-g, alpha), g),
    "mul": lambda g, y, x, other: (g * _conj(other), g * _conj(x)),
    # A divisor that was broadcast divides the sum, and not each of its terms.
    "true_divide": lambda g, y, x, other: (
        g / _conj(other),
        -(g * _conj(y)).sum_to_size(other.size()) / _conj(other),
    ),
    "neg": lambda g, y, x: -g,
    "abs": lambda g, y, x: g * x.sgn(),
    "square": lambda g, y, x: g * (2 * _conj(x)),
    "reciprocal": lambda g, y, x: -g * (_conj(y) * _conj(y)),
    "rough_reciprocal": lambda g, y, x: -g * (y * y),
    "addcmul": lambda g, y, x, a, b, value: (
        g,
        scaled(g * _conj(b), value),
        scaled(g * _conj(a), value),
    ),
    "addcdiv": lambda g, y, x, a, b, value: (
        g,
        scaled(g / _conj(b), value),
        scaled(-g * (_conj(a) / (_conj(b) * _conj(b))), value),
    ),
    "lerp": lambda g, y, x, end, weight: (
        g * (1 - _conj(weight)),
        g * _conj(weight),
        g * (_conj(end) - _conj(x)),
    ),
    "where": lambda g, y, condition, *_: (None, condition.where(g, 0), condition.where(0, g)),
    "masked_fill": lambda g, y, x, mask, value: (mask.where(0, g), None, mask.where(g, 0)),
    "copy": lambda g, y, x, *_: (g if y in y.tape.unseen_updates else g.zeros_like(), g),
    "fill": lambda g, y, x, value: (g.zeros_like(), g),
    "zero": _nothing,
    "conj": lambda g, y, x: g.conj(),
    "conj_physical": lambda g, y, x: g.conj(),
    "real": lambda g, y, x: g.complex(g.zeros_like()) if x.is_complex else g,
    "imag": lambda g, y, x: g.zeros_like().complex(g),
    "complex": lambda g, y, real, imag: (g.real(), g.imag()),
    **dict.fromkeys(("to", "type_as", "unrounded_as", "widen", "stochastic_round"), _same),
    **dict.fromkeys(("positive", "alias", "clone", "contiguous"), _same),
}

_OF_REAL_NUMBERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("sqrt", "rough_sqrt"), lambda g, y, x: g / (2 * y)),
    "rsqrt": lambda g, y, x: -0.5 * g * y.pow(3),
    "fmod": lambda g, y, x, other: (g, -g * x.trunc_divide(other)),
    "remainder": lambda g, y, x, other: (g, -g * (x // other)),
    "hypot": lambda g, y, x, other: (g * x / y, g * other / y),
    "copysign": lambda g, y, x, other: (g * x.eq(0).where(0, y / _as_tensor(x)), g.zeros_like()),
    "deg2rad": lambda g, y, x: g.deg2rad(),
    "rad2deg": lambda g, y, x: g.rad2deg(),
    "nan_to_num": lambda g, y, x, *_: g * x.isfinite(),
    "frac": _same,
    **dict.fromkeys(("sign", "sgn", "floor", "ceil", "trunc", "round", "trunc_divide"), _nothing),
    # Exponentials and logarithms
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * y * math.log(2),
    "expm1": lambda g, y, x: g * (y + 1),
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / (x * math.log(2)),
    "log10": lambda g, y, x: g / (x * math.log(10)),
    "log1p": lambda g, y, x: g / (x + 1),
    "logaddexp": lambda g, y, x, other: (g / (1 + (other - x).exp()), g / (1 + (x - other).exp())),
    "xlogy": lambda g, y, x, other: (
        (x.eq(0) & (other <= 0)).where(0, g.xlogy(other)),
        g * x / other,
    ),
    "xlog1py": lambda g, y, x, other: (
        (x.eq(0) & (other <= -1)).where(0, g.xlog1py(other)),
        g * x / (other + 1),
    ),
    "erf": lambda g, y, x: 2 / math.sqrt(math.pi) * (-x.square()).exp() * g,
    "erfc": lambda g, y, x: -2 / math.sqrt(math.pi) * (-x.square()).exp() * g,
    # Trigonometry
    "sin": lambda g, y, x: g * x.cos(),
    "cos": lambda g, y, x: g * -x.sin(),
    "tan": lambda g, y, x: g * (1 + y.square()),
    "asin": lambda g, y, x: g * (1 - x.square()).rsqrt(),
    "acos": lambda g, y, x: g * -(1 - x.square()).rsqrt(),
    "atan": lambda g, y, x: g / (x.square() + 1),
    "sinh": lambda g, y, x: g * x.cosh(),
    "cosh": lambda g, y, x: g * x.sinh(),
    "tanh": lambda g, y, x: g.tanh_backward(y),
    "asinh": lambda g, y, x: g * (x.square() + 1).rsqrt(),
    "acosh": lambda g, y, x: g * (x.square() - 1).rsqrt(),
    "atanh": lambda g, y, x: g / (1 - x.square()),
    # Activations
    "relu": lambda g, y, x: g.threshold_backward(x, 0),
    "relu6": lambda g, y, x: g.hardtanh_backward(x, 0, 6),
    "leaky_relu": lambda g, y, x, slope: g.leaky_relu_backward(x, slope),
    "threshold": lambda g, y, x, threshold, value: g.threshold_backward(x, threshold),
    "hardtanh": lambda g, y, x, low, high: g.hardtanh_backward(x, low, high),
    "hardsigmoid": lambda g, y, x: g.hardsigmoid_backward(x),
    "hardswish": lambda g, y, x: g.hardswish_backward(x),
    "hardshrink": lambda g, y, x, limit: (x.abs() <= limit).where(0, g),
    "softshrink": lambda g, y, x, limit: (x.abs() <= limit).where(0, g),
    "tanhshrink": lambda g, y, x: g - g.tanh_backward(x.tanh()),
    "softsign": lambda g, y, x: g * (1 - y.abs()) / (1 + x.abs()),
    "sigmoid": lambda g, y, x: g.sigmoid_backward(y),
    "logsigmoid": lambda g, y, x: g * (-x).sigmoid(),
    "silu": lambda g, y, x: g.silu_backward(x),
    "softplus": lambda g, y, x, beta, threshold: g.softplus_backward(x, beta, threshold),
    "mish": lambda g, y, x: g.mish_backward(x),
    "elu": lambda g, y, x, *scales: g.elu_backward(*scales, False, x),
    "selu": lambda g, y, x: g.elu_backward(_SELU_ALPHA, _SELU_SCALE, 1, False, x),
    "celu": lambda g, y, x, alpha: g.elu_backward(alpha, 1, 1 / alpha, False, x),
    "gelu": lambda g, y, x, approximate: g.gelu_backward(x, approximate),
    "gelu_erf": lambda g, y, x: g.gelu_erf_backward(x),
    "gelu_tanh": lambda g, y, x: g.gelu_tanh_backward(x),
}

RULES.update(_OF_ANY_NUMBERS | _OF_REAL_NUMBERS)
COMPLEX_RULES.update(_OF_ANY_NUMBERS)


@derivative("div", takes_complex=True)
def _div(g: Value, y: Value, x: Value, other: Value, rounding_mode: Value) -> Any:
    return RULES["true_divide" if rounding_mode.is_none else "trunc_divide"](g, y, x, other)


@derivative("pow")
def _pow(g: Value, y: Value, x: Value, exponent: Value) -> Any:
    if exponent.kind == "constant":
        power = exponent.detail
        return g.zeros_like() if power == 0 else g * (power * x.pow(power - 1))
    base = _as_tensor(x)
    slope = exponent * base.pow(exponent - 1.0)
    growth = (base.eq(0) & (exponent >= 0)).where(0, y * base.unrounded_as(y).log())
    return exponent.eq(0).where(0, g * slope), g * growth


@derivative("atan2")
def _atan2(g: Value, y: Value, x: Value, other: Value) -> Any:
    length = x * x + other * other
    scale = length.eq(0).where(0, length.reciprocal())
    return g * other * scale, g * -x * scale


@derivative("sinc")
def _sinc(g: Value, y: Value, x: Value) -> Any:
    angle = x * math.pi
    return x.eq(0).where(0, g * ((angle * angle.cos() - angle.sin()) / (angle * x)))


@derivative("logit")
def _logit(g: Value, y: Value, x: Value, eps: Value) -> Any:
    inside = g / (x * (1 - x))
    unclamped = ((x < 0) | (x > 1)).where(math.nan, inside)
    if eps.is_none:
        return unclamped
    return (eps < 0).where(unclamped, ((x < eps) | (x > 1 - eps)).where(0, inside))


# Of the series in 1 / x^2 that digamma(x) - log(x) + 1 / 2x tends to: each is B(2k) / 2k.
_BERNOULLI_TERMS = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
_SERIES_START = 10


@derivative("lgamma")
def _lgamma(g: Value, y: Value, x: Value) -> Any:
    """The digamma function. A negative x is reflected, and then moved to where a series holds."""
    positive = (x < 0).where(1 - x, x)
    far = positive + _SERIES_START
    step = far.square().reciprocal()
    series = step * _BERNOULLI_TERMS[-1]
    for term in reversed(_BERNOULLI_TERMS[:-1]):
        series = step * (series + term)
    digamma = far.log() - 0.5 / far - series
    for count in reversed(range(1, _SERIES_START)):
        digamma -= (positive + count).reciprocal()
    digamma -= positive.reciprocal()
    past_pole = x - x.round()
    reflected = past_pole.eq(0).where(math.nan, digamma - math.pi / (past_pole * math.pi).tan())
    return g * (x < 0).where(reflected, digamma)
