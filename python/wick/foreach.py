"""PyTorch's `torch._foreach_*` operators, and some that it lacks, in one launch for a list.

Any operand after the first may be a list of tensors, one tensor, a number or a list of numbers.
A name with a trailing underscore updates the first list, and returns it.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import _core
from ._differentiable import DifferentiableKernel
from ._dynamo import hidden_from_dynamo, is_dynamo_tracing
from ._eager import run_eagerly
from ._errors import CannotFuse, InvalidArgument, Message, message_of
from ._fallback import Fallbacks
from ._interpret import check_default_dtype, interpret
from ._kernel import Kernel
from ._refusals import can_repeat, is_overlap, reason_of
from ._tables import FOREACH_OPERATORS
from ._values import (
    MEMORY_FORMATS,
    dtype_name,
    find_lists,
    is_array,
    is_remote,
    is_tensor,
    is_torch,
    leaves_of,
)

Tensors = Sequence[Any]
Operand = Any

_LISTS = list, tuple
# The other keywords of PyTorch's overloads and of torch.foreach, by the operand that each means.
_KEYWORDS = {"inputs": 0, "input": 0, "end": 1}
_KEYWORDS |= dict.fromkeys(("scalar", "scalars", "weights", "min", "max"), -1)
# As in PyTorch, these refuse what a clamp does: a number that the dtype cannot hold.
_CLAMPS = {"maximum": "clamp_min", "minimum": "clamp_max"}


class _Operator:
    """A formula, which is parsed when it is first called. Its inputs are in the order of use."""

    def __init__(
        self, name: str, operands: str = "self", formula: str = "", then: str = ""
    ) -> None:
        self.__name__ = self.__qualname__ = name
        ending = "return" if name.endswith("_") else "return result"
        clamp = _CLAMPS.get(name.removesuffix("_"))
        first = f"clamped = {clamp}({operands})\n" if clamp else ""
        call = formula or f"{name}({operands})"
        self._formula = f"{first}result = {call}\n{then}\n{ending}"
        self._takes_pytorchs_operands = not formula
        self._fallbacks = Fallbacks(f"wick.foreach.{name}")
        FOREACH_OPERATORS[self._formula] = self

    @functools.cached_property
    def _kernel(self) -> Kernel:
        # From the nodes, so that errors do not speak of a line that the user never wrote.
        nodes = _core.Function(self._formula.encode()).nodes()
        return DifferentiableKernel(nodes, self._fallbacks)

    def __call__(self, /, *inputs: Operand, **keywords: Operand) -> list[Any]:
        if is_dynamo_tracing():
            return self._call_in_graph(inputs, keywords)
        kernel = self._kernel
        if keywords or len(inputs) != len(kernel.names):
            inputs = self._in_order(inputs, keywords)
        if not isinstance(inputs[0], _LISTS) and not any(isinstance(x, _LISTS) for x in inputs[1:]):
            raise TypeError(f"'{kernel.names[0]}' is {type(inputs[0]).__name__}, not a list")
        try:
            check_default_dtype(kernel.graph, inputs)
            results = kernel.run(inputs)
        except (CannotFuse, InvalidArgument) as error:
            results = self._after_refusal(error, inputs)
        tensors: list[Any] = results[0] if results else inputs[0]
        return tensors

    def _call_in_graph(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        from . import _in_graph

        if not _in_graph.takes((*inputs, *keywords.values())):
            return hidden_from_dynamo(_Operator.__call__)(self, *inputs, **keywords)
        results = _in_graph.run_foreach(self._formula, inputs, keywords)
        updated = [*inputs, *[x for k, x in keywords.items() if k in ("self", "inputs", "input")]]
        tensors: list[Any] = results[0] if results else updated[0]
        return tensors

    def checked(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """The operands in order, for a call that does not go to the engine."""
        inputs = tuple(
            list(x) if isinstance(x, tuple) else x for x in self._in_order(inputs, keywords)
        )
        if not find_lists(dict(zip(self._kernel.names, inputs, strict=True))):
            raise TypeError(f"'{self._kernel.names[0]}' is {type(inputs[0]).__name__}, not a list")
        return inputs

    def _in_order(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        names = [name for name in self._kernel.names if name not in ("alpha", "value")]
        named = {names[_KEYWORDS[k]] if k in _KEYWORDS else k: v for k, v in keywords.items()}
        return self._kernel.in_order(inputs, named, self.__name__)

    def _after_refusal(self, error: Exception, inputs: tuple[Any, ...]) -> Any:
        fills_expansion = self.__name__ == "zero_" and reason_of(error) == "SELF_OVERLAP"
        may_pass = (is_overlap(error) or fills_expansion) and can_repeat(error, inputs)
        if isinstance(error, InvalidArgument) and not may_pass:
            raise error
        self._fallbacks.check_possible(str(error), inputs)
        inputs = self.checked(inputs, {})
        if isinstance(error, CannotFuse):
            self._fallbacks.note(message_of(error))
        results = self.run_in_pytorch(inputs)
        if results is None:
            eager = functools.partial(interpret, self._kernel.graph)
            results = run_eagerly(eager, inputs, {}, self._kernel.names)
        if not isinstance(error, CannotFuse):  # PyTorch may have refused it too.
            self._fallbacks.note(message_of(error))
        return results

    def run_in_pytorch(self, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """So that a mode sees PyTorch's own operator. None if that lacks these operands."""
        function = getattr(sys.modules.get("torch"), f"_foreach_{self.__name__}", None)
        has_arrays = any(map(is_array, leaves_of(inputs)))
        shares_tensor = any(is_torch(x) and x.ndim for x in inputs)
        if function is None or has_arrays or shares_tensor or not self._takes_pytorchs_operands:
            return None
        named = dict(zip(self._kernel.names, inputs, strict=True))
        keywords = {"alpha": named.pop("alpha")} if "alpha" in named else {}
        try:
            results = function(*named.values(), **keywords)
        except TypeError:
            return None
        return () if self.__name__.endswith("_") else (list(results),)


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
            is_readable = str(value.device) == "cpu" and not is_dynamo_tracing()
            value = value.tolist() if is_readable else value.unbind()
        return super().__call__(*inputs[:3], *inputs[4:], value=value, **keywords)


class _Lerp(_Operator):
    """Between lists of tensors, PyTorch's takes only floats of one dtype."""

    def __init__(self, name: str) -> None:
        operands = "self, tensors1, weight"
        floats = (n for kind, n in _core.DTYPES.items() if "float" in kind or "complex" in kind)
        is_float = " | ".join(f"(dtype(self) == {number})" for number in floats)
        condition = f"check((dtype(self) == dtype(tensors1)) & ({is_float}))"
        super().__init__(name, operands, then=condition)
        self._unchecked = _Operator(name, operands)

    def _after_refusal(self, error: Exception, inputs: tuple[Any, ...]) -> Any:
        message = message_of(error)
        if message.operator not in ("check", "dtype"):
            return super()._after_refusal(error, inputs)
        if all(isinstance(x, _LISTS) and is_torch(x[0]) for x in inputs[:2]):
            cause, at = "lerp takes two tensors of one floating dtype", message.position
            raise InvalidArgument(cause if at is None else Message([at, ": ", cause])) from None
        return (self._unchecked(*inputs),)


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

lerp, lerp_ = _Lerp("lerp"), _Lerp("lerp_")
addcmul, addcmul_ = _Product("addcmul"), _Product("addcmul_")
addcdiv, addcdiv_ = _Product("addcdiv"), _Product("addcdiv_")
where = _Operator("where", "condition, self, other")

max, min = _Operator("max"), _Operator("min")

_copy = _Operator("copy_", "self, src")
_clone = _Operator("clone", formula="clone(self, memory_format)")
_sum, _mean = _Operator("sum", "self, dtype=dtype"), _Operator("mean", "self, dtype=dtype")
_norm = _Operator("norm", formula="vector_norm(self, ord, dtype=dtype)")
_powsum = _Operator("powsum", formula="(self.to(dtype).abs() ** ord).sum()")


def _number_of(dtype: Any) -> int | None:
    name = dtype_name(dtype)
    if dtype is not None and name is None:
        raise InvalidArgument(f"'dtype' is {dtype!r}, which is not a dtype that wick has")
    return None if name is None else _core.DTYPES[name]


def _order(ord: Any) -> Any:
    return ord.item() if is_torch(ord) else ord


def _takes_self(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """The first list has a keyword in torch._foreach_*, and another in torch.foreach."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> list[Any]:
        if keywords:
            args = (*[keywords.pop(key) for key in ("self", "tensors") if key in keywords], *args)
        return function(*args, **keywords)

    return call


@_takes_self
def copy_(inputs: Tensors, src: Tensors, non_blocking: bool = False) -> list[Any]:
    """Between devices there is nothing to fuse, so PyTorch copies those."""
    try:
        return _copy(inputs, src)
    except InvalidArgument as error:
        if reason_of(error) != "WRONG_DEVICE" or any(map(is_remote, [*inputs, *src])):
            raise
    pairs = list(zip(inputs, src, strict=True))
    apart = [(to, source) for to, source in pairs if to.device != source.device]
    together = [(to, source) for to, source in pairs if to.device == source.device]
    for to, source in apart:
        source.expand_as(to)  # This checks the shapes, before anything is written.
    _copy([to for to, _ in together], [source for _, source in together])
    for to, source in apart:
        to.copy_(source, non_blocking)
    return list(inputs)


@_takes_self
def sum(inputs: Tensors, dtype: Any = None) -> list[Any]:
    return _sum(inputs, _number_of(dtype))


@_takes_self
def mean(inputs: Tensors, dtype: Any = None) -> list[Any]:
    return _mean(inputs, _number_of(dtype))


@_takes_self
def norm(inputs: Tensors, ord: float = 2, dtype: Any = None) -> list[Any]:
    return _norm(inputs, _order(ord), _number_of(dtype))


@_takes_self
def powsum(inputs: Tensors, ord: float = 2, dtype: Any = None) -> list[Any]:
    """The sum of each tensor's magnitudes to the power `ord`: a norm without its root."""
    return _powsum(inputs, _number_of(dtype), _order(ord))


@_takes_self
def clone(inputs: Tensors, *, memory_format: Any = None) -> list[Any]:
    name = "preserve_format" if memory_format is None else str(memory_format).removeprefix("torch.")
    if name not in MEMORY_FORMATS:
        raise TypeError(f"'memory_format' is {memory_format!r}, which is not one of PyTorch's")
    return _clone(inputs, MEMORY_FORMATS.index(name))


@_takes_self
def mm(inputs: Tensors, mat2: Operand) -> list[Any]:
    """There is nothing to fuse in matrix products, so PyTorch or NumPy computes them."""
    if not isinstance(inputs, _LISTS):
        raise TypeError(f"'inputs' is {type(inputs).__name__}, not a list")
    seconds = mat2 if isinstance(mat2, _LISTS) else [mat2] * len(inputs)
    find_lists({"inputs": list(inputs), "mat2": list(seconds)})
    for position, pair in enumerate(zip(inputs, seconds, strict=True)):
        if not all(map(is_tensor, pair)):
            raise TypeError(f"position {position}: mm takes tensors")
        if any(map(is_remote, pair)):
            raise CannotFuse("a worker has no matrix product")
        if any(x.ndim != 2 for x in pair) or pair[0].shape[1] != pair[1].shape[0]:
            shapes = " and ".join(str(list(x.shape)) for x in pair)
            raise InvalidArgument(f"position {position}: the shapes {shapes} have no product")
    grouped = getattr(sys.modules.get("torch"), "_foreach_mm", None)
    is_uniform = len({(str(x.device), x.dtype) for x in (*inputs, *seconds)}) == 1
    if grouped and is_uniform and is_torch(inputs[0]):
        return list(grouped(inputs, seconds))
    return [first @ second for first, second in zip(inputs, seconds, strict=True)]
