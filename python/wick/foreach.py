"""PyTorch's `torch._foreach_*` operators, and some that it lacks, in one launch for a list.

Any operand after the first may be a list of tensors, one tensor, a number or a list of numbers.
A name with a trailing underscore updates the first list, and returns it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from . import _core
from ._eager import run_eagerly
from ._errors import CannotFuse, InvalidArgument
from ._fallback import Fallbacks
from ._interpret import interpret
from ._kernel import Kernel
from ._values import dtype_name, is_tensor

Tensors = Sequence[Any]
Operand = Any


class _Operator:
    """A formula, which is parsed when it is first called. Its inputs are in the order of use."""

    def __init__(self, name: str, formula: str) -> None:
        self._formula, self._fallbacks = formula, Fallbacks(f"wick.foreach.{name}")

    @functools.cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self._formula.encode())

    def __call__(self, *inputs: Operand) -> list[Any]:
        kernel = self._kernel
        if not any(isinstance(x, list | tuple) for x in inputs[:2]):
            raise TypeError(f"'{kernel.names[0]}' is {type(inputs[0]).__name__}, not a list")
        try:
            results = kernel.run(inputs)
        except CannotFuse as error:
            self._fallbacks.note(str(error))
            inputs = tuple(list(x) if isinstance(x, tuple) else x for x in inputs)
            eager = functools.partial(interpret, kernel.graph)
            results = run_eagerly(eager, inputs, {}, kernel.names)
        tensors: list[Any] = results[0] if results else inputs[0]
        return tensors


def _operator(name: str, operands: str) -> _Operator:
    call = f"{name}({operands})"
    return _Operator(name, f"{call}\nreturn" if name.endswith("_") else call)


def _unary(name: str) -> Callable[[Tensors], list[Any]]:
    return _operator(name, "self")


class _Binary(Protocol):
    def __call__(self, tensors: Tensors, other: Operand, /) -> list[Any]: ...


def _binary(name: str, other: str = "other") -> _Binary:
    return _operator(name, f"self, {other}")


abs, abs_ = _unary("abs"), _unary("abs_")
acos, acos_ = _unary("acos"), _unary("acos_")
asin, asin_ = _unary("asin"), _unary("asin_")
atan, atan_ = _unary("atan"), _unary("atan_")
ceil, ceil_ = _unary("ceil"), _unary("ceil_")
cos, cos_ = _unary("cos"), _unary("cos_")
cosh, cosh_ = _unary("cosh"), _unary("cosh_")
erf, erf_ = _unary("erf"), _unary("erf_")
erfc, erfc_ = _unary("erfc"), _unary("erfc_")
exp, exp_ = _unary("exp"), _unary("exp_")
expm1, expm1_ = _unary("expm1"), _unary("expm1_")
floor, floor_ = _unary("floor"), _unary("floor_")
frac, frac_ = _unary("frac"), _unary("frac_")
lgamma, lgamma_ = _unary("lgamma"), _unary("lgamma_")
log, log_ = _unary("log"), _unary("log_")
log10, log10_ = _unary("log10"), _unary("log10_")
log1p, log1p_ = _unary("log1p"), _unary("log1p_")
log2, log2_ = _unary("log2"), _unary("log2_")
neg, neg_ = _unary("neg"), _unary("neg_")
reciprocal, reciprocal_ = _unary("reciprocal"), _unary("reciprocal_")
round, round_ = _unary("round"), _unary("round_")
rsqrt, rsqrt_ = _unary("rsqrt"), _unary("rsqrt_")
sgn, sgn_ = _unary("sgn"), _unary("sgn_")
sigmoid, sigmoid_ = _unary("sigmoid"), _unary("sigmoid_")
sign, sign_ = _unary("sign"), _unary("sign_")
sin, sin_ = _unary("sin"), _unary("sin_")
sinh, sinh_ = _unary("sinh"), _unary("sinh_")
sqrt, sqrt_ = _unary("sqrt"), _unary("sqrt_")
tan, tan_ = _unary("tan"), _unary("tan_")
tanh, tanh_ = _unary("tanh"), _unary("tanh_")
trunc, trunc_ = _unary("trunc"), _unary("trunc_")
zero_ = _unary("zero_")

mul, mul_ = _binary("mul"), _binary("mul_")
div, div_ = _binary("div"), _binary("div_")
maximum, maximum_ = _binary("maximum"), _binary("maximum_")
minimum, minimum_ = _binary("minimum"), _binary("minimum_")
clamp_min, clamp_min_ = _binary("clamp_min"), _binary("clamp_min_")
clamp_max, clamp_max_ = _binary("clamp_max"), _binary("clamp_max_")
eq, eq_ = _binary("eq"), _binary("eq_")
ne, ne_ = _binary("ne"), _binary("ne_")
lt, lt_ = _binary("lt"), _binary("lt_")
le, le_ = _binary("le"), _binary("le_")
gt, gt_ = _binary("gt"), _binary("gt_")
ge, ge_ = _binary("ge"), _binary("ge_")
pow_ = _binary("pow_", "exponent")
pow: Callable[[Operand, Operand], list[Any]] = _operator("pow", "self, exponent")

max, min = _unary("max"), _unary("min")


class _Scaled:
    """add and sub. With no `alpha`, they need not multiply."""

    def __init__(self, name: str) -> None:
        self._plain = _operator(name, "self, other")
        self._scaled = _operator(name, "self, other, alpha=alpha")

    def __call__(self, tensors: Tensors, other: Operand, *, alpha: Operand = None) -> list[Any]:
        return self._plain(tensors, other) if alpha is None else self._scaled(tensors, other, alpha)


add, add_, sub, sub_ = _Scaled("add"), _Scaled("add_"), _Scaled("sub"), _Scaled("sub_")


class _Product:
    """addcmul and addcdiv. A tensor with one dimension holds a value for each position."""

    def __init__(self, name: str) -> None:
        self._operator = _operator(name, "self, tensor1, tensor2, value=value")

    def __call__(
        self,
        tensors: Tensors,
        tensor1: Tensors,
        tensor2: Tensors,
        value: Operand = 1,
        *,
        scalars: Operand = None,
    ) -> list[Any]:
        value = value if scalars is None else scalars
        if is_tensor(value) and value.ndim > 1:
            raise InvalidArgument(f"'value' has {value.ndim} dimensions, and the most is 1")
        if is_tensor(value) and value.ndim == 1:
            value = value.tolist() if str(value.device) == "cpu" else value.unbind()
        return self._operator(tensors, tensor1, tensor2, value)


addcmul, addcmul_ = _Product("addcmul"), _Product("addcmul_")
addcdiv, addcdiv_ = _Product("addcdiv"), _Product("addcdiv_")


class _Lerp:
    def __init__(self, name: str) -> None:
        self._operator = _operator(name, "self, tensors1, weight")

    def __call__(
        self,
        tensors: Tensors,
        tensors1: Tensors,
        weight: Operand = None,
        *,
        weights: Operand = None,
    ) -> list[Any]:
        return self._operator(tensors, tensors1, weight if weights is None else weights)


lerp, lerp_ = _Lerp("lerp"), _Lerp("lerp_")

_copy = _operator("copy_", "self, src")
_where = _operator("where", "condition, self, other")
_sum, _mean = _operator("sum", "self, dtype=dtype"), _operator("mean", "self, dtype=dtype")
_norm = _operator("vector_norm", "self, ord, dtype=dtype")
_powsum = _Operator("powsum", "(self.to(dtype).abs() ** ord).sum()")


def _number_of(dtype: Any) -> int | None:
    name = dtype_name(dtype)
    if dtype is not None and name is None:
        raise InvalidArgument(f"'dtype' is {dtype!r}, which is not a dtype that wick has")
    return None if name is None else _core.DTYPES[name]


def copy_(tensors: Tensors, src: Tensors, non_blocking: bool = False) -> list[Any]:
    """Between devices there is nothing to fuse, so PyTorch copies those."""
    try:
        return _copy(tensors, src)
    except InvalidArgument as error:
        if " is on " not in str(error):
            raise
    pairs = list(zip(tensors, src, strict=True))
    apart = [(to, source) for to, source in pairs if to.device != source.device]
    together = [(to, source) for to, source in pairs if to.device == source.device]
    for to, source in apart:
        source.expand_as(to)  # This checks the shapes, before anything is written.
    _copy([to for to, _ in together], [source for _, source in together])
    for to, source in apart:
        to.copy_(source, non_blocking)
    return list(tensors)


def where(condition: Operand, tensors: Operand, other: Operand) -> list[Any]:
    return _where(condition, tensors, other)


def sum(tensors: Tensors, dtype: Any = None) -> list[Any]:
    return _sum(tensors, _number_of(dtype))


def mean(tensors: Tensors, dtype: Any = None) -> list[Any]:
    return _mean(tensors, _number_of(dtype))


def norm(tensors: Tensors, ord: float = 2, dtype: Any = None) -> list[Any]:
    return _norm(tensors, ord, _number_of(dtype))


def powsum(tensors: Tensors, ord: float = 2, dtype: Any = None) -> list[Any]:
    """The sum of each tensor's magnitudes to the power `ord`: a norm without its root."""
    return _powsum(tensors, _number_of(dtype), ord)
