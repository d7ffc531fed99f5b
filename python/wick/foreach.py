"""PyTorch's `torch._foreach_*` operators, and some that it lacks, in one launch for a list.

Any operand after the first may be a list of tensors, one tensor, a number or a list of numbers.
A name with a trailing underscore updates the first list, and returns it.
"""

import functools
from collections.abc import Sequence
from typing import Any

from . import _core
from ._dynamo import is_followed, unfollowed
from ._eager import run_eagerly
from ._errors import CannotFuse, InvalidArgument
from ._fallback import Fallbacks
from ._interpret import interpret
from ._kernel import Kernel
from ._values import dtype_name, is_remote, is_tensor

Tensors = Sequence[Any]
Operand = Any

# PyTorch's overloads each have a keyword of their own for the last operand.
_LAST_OPERAND = ("scalar", "scalars", "weights")


class _Operator:
    """A formula, which is parsed when it is first called. Its inputs are in the order of use."""

    def __init__(self, name: str, operands: str = "self", formula: str = "") -> None:
        self.__name__ = self.__qualname__ = name
        self._formula = (formula or f"{name}({operands})") + "\nreturn" * name.endswith("_")
        self._fallbacks = Fallbacks(f"wick.foreach.{name}")

    @functools.cached_property
    def _kernel(self) -> Kernel:
        # From the nodes, so that errors do not speak of a line that the user never wrote.
        return Kernel(_core.Function(self._formula.encode()).nodes())

    def __call__(self, /, *inputs: Operand, **keywords: Operand) -> list[Any]:
        if is_followed():
            return unfollowed(_Operator.__call__)(self, *inputs, **keywords)
        kernel = self._kernel
        if keywords or len(inputs) != len(kernel.names):
            named = {kernel.names[-1] if k in _LAST_OPERAND else k: v for k, v in keywords.items()}
            inputs = kernel.in_order(inputs, named, self.__name__)
        if not isinstance(inputs[0], list | tuple) and not any(
            isinstance(x, list | tuple) for x in inputs[1:]
        ):
            raise TypeError(f"'{kernel.names[0]}' is {type(inputs[0]).__name__}, not a list")
        try:
            results = kernel.run(inputs)
        except CannotFuse as error:
            self._fallbacks.check_possible(str(error), inputs)
            self._fallbacks.note(str(error))
            inputs = tuple(list(x) if isinstance(x, tuple) else x for x in inputs)
            eager = functools.partial(interpret, kernel.graph)
            results = run_eagerly(eager, inputs, {}, kernel.names)
        tensors: list[Any] = results[0] if results else inputs[0]
        return tensors


class _Scaled(_Operator):
    """add and sub. With no `alpha`, they need not multiply."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "self, other")
        self._scaled = _Operator(name, "self, other, alpha=alpha")

    def __call__(self, /, *inputs: Operand, **keywords: Operand) -> list[Any]:
        return (self._scaled if "alpha" in keywords else super().__call__)(*inputs, **keywords)


class _Product(_Operator):
    """addcmul and addcdiv. A tensor with one dimension holds a value for each position."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "self, tensor1, tensor2, value=value")

    def __call__(self, /, *inputs: Operand, **keywords: Operand) -> list[Any]:
        value = inputs[3] if inputs[3:] else keywords.pop("value", keywords.pop("scalars", 1))
        if is_tensor(value) and value.ndim > 1:
            raise InvalidArgument(f"'value' has {value.ndim} dimensions, and the most is 1")
        if is_remote(value) and value.ndim == 1:
            raise InvalidArgument(
                "'value' is on a worker, so it must be a list, or have no dimensions"
            )
        if is_tensor(value) and value.ndim == 1:
            value = value.tolist() if str(value.device) == "cpu" else value.unbind()
        return super().__call__(*inputs[:3], *inputs[4:], value=value, **keywords)


def _both(name: str, operands: str = "self") -> tuple[_Operator, _Operator]:
    return _Operator(name, operands), _Operator(f"{name}_", operands)


abs, abs_ = _both("abs")
acos, acos_ = _both("acos")
asin, asin_ = _both("asin")
atan, atan_ = _both("atan")
ceil, ceil_ = _both("ceil")
cos, cos_ = _both("cos")
cosh, cosh_ = _both("cosh")
erf, erf_ = _both("erf")
erfc, erfc_ = _both("erfc")
exp, exp_ = _both("exp")
expm1, expm1_ = _both("expm1")
floor, floor_ = _both("floor")
frac, frac_ = _both("frac")
lgamma, lgamma_ = _both("lgamma")
log, log_ = _both("log")
log10, log10_ = _both("log10")
log1p, log1p_ = _both("log1p")
log2, log2_ = _both("log2")
neg, neg_ = _both("neg")
reciprocal, reciprocal_ = _both("reciprocal")
round, round_ = _both("round")
rsqrt, rsqrt_ = _both("rsqrt")
sgn, sgn_ = _both("sgn")
sigmoid, sigmoid_ = _both("sigmoid")
sign, sign_ = _both("sign")
sin, sin_ = _both("sin")
sinh, sinh_ = _both("sinh")
sqrt, sqrt_ = _both("sqrt")
tan, tan_ = _both("tan")
tanh, tanh_ = _both("tanh")
trunc, trunc_ = _both("trunc")
zero_ = _Operator("zero_")

mul, mul_ = _both("mul", "self, other")
div, div_ = _both("div", "self, other")
maximum, maximum_ = _both("maximum", "self, other")
minimum, minimum_ = _both("minimum", "self, other")
clamp_min, clamp_min_ = _both("clamp_min", "self, other")
clamp_max, clamp_max_ = _both("clamp_max", "self, other")
eq, eq_ = _both("eq", "self, other")
ne, ne_ = _both("ne", "self, other")
lt, lt_ = _both("lt", "self, other")
le, le_ = _both("le", "self, other")
gt, gt_ = _both("gt", "self, other")
ge, ge_ = _both("ge", "self, other")
pow, pow_ = _both("pow", "self, exponent")
add, add_, sub, sub_ = _Scaled("add"), _Scaled("add_"), _Scaled("sub"), _Scaled("sub_")

lerp, lerp_ = _both("lerp", "self, tensors1, weight")
addcmul, addcmul_ = _Product("addcmul"), _Product("addcmul_")
addcdiv, addcdiv_ = _Product("addcdiv"), _Product("addcdiv_")
where = _Operator("where", "condition, self, other")

max, min = _Operator("max"), _Operator("min")

_copy = _Operator("copy_", "self, src")
_sum, _mean = _Operator("sum", "self, dtype=dtype"), _Operator("mean", "self, dtype=dtype")
_norm = _Operator("norm", formula="vector_norm(self, ord, dtype=dtype)")
_powsum = _Operator("powsum", formula="(self.to(dtype).abs() ** ord).sum()")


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
        if " is on " not in str(error) or any(map(is_remote, [*tensors, *src])):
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


def sum(tensors: Tensors, dtype: Any = None) -> list[Any]:
    return _sum(tensors, _number_of(dtype))


def mean(tensors: Tensors, dtype: Any = None) -> list[Any]:
    return _mean(tensors, _number_of(dtype))


def norm(tensors: Tensors, ord: float = 2, dtype: Any = None) -> list[Any]:
    return _norm(tensors, ord, _number_of(dtype))


def powsum(tensors: Tensors, ord: float = 2, dtype: Any = None) -> list[Any]:
    """The sum of each tensor's magnitudes to the power `ord`: a norm without its root."""
    return _powsum(tensors, _number_of(dtype), ord)
