"""What all symbols share, and how an operator on them joins the graph."""

import sys
from typing import Any, TypeAlias

from .. import _core
from .._errors import CannotFuse
from .._tables import REQUIRED, operators_with, parameters_of
from .._values import (
    MEMORY_FORMATS,
    NUMBERS,
    dtype_name,
    is_numpy_number,
    is_tensor,
    is_torch,
    leaves_of,
)
from .graph import Trace
from .guards import Register

Operand: TypeAlias = Any  # A symbol, or a constant.

_METADATA = operators_with("METADATA")
_MOVES_AND_LOOKUPS = operators_with("MOVES") | operators_with("CHECKS_ELEMENTS")
_WITHOUT_GRADIENTS = {
    "detach", "view_dtype", *_METADATA,
    *operators_with("INTEGRAL"), *operators_with("CREATES", "LIKE_INPUT"),
}  # fmt: skip


class Symbol:
    """Stands for a tensor, an array or a number. protocols.py gives it Python's operators."""

    trace: Trace
    may_be_input: Register | None = None  # The input that it is, if some casts had nothing to do.

    @property
    def is_torch_tensor(self) -> bool:
        """Whether it is a tensor of PyTorch's, and not an array or a number."""
        return False

    @property
    def node(self) -> int:
        raise NotImplementedError


class StandIn:
    """A captured list or class, which can be an operand: see proxy.py."""

    def wick_contents(self) -> Any:
        raise NotImplementedError


def symbols_in(value: Any) -> list[Symbol]:
    return [x for x in leaves_of(value) if isinstance(x, Symbol)]


def trace_of(value: Any) -> Trace:
    return symbols_in(value)[0].trace


# ---- Recording ----


def bind(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound, rest, keywords = {}, list(args), dict(kwargs)
    for spelling, default in parameters_of(name).items():
        key = spelling.lstrip("*")
        if key != spelling and len(rest) > 1:
            bound[key], rest = rest, []
        else:
            bound[key] = rest.pop(0) if rest else keywords.pop(key, default)
    if rest or keywords or any(value is REQUIRED for value in bound.values()):
        raise CannotFuse(f"wick's {name} takes only ({_core.OPERATORS[name][1]})")
    return bound


def constant_input(trace: Trace, value: Any, is_of_literals: bool = False) -> Register:
    """Keeps a real tensor or array that the function made, to be an input of every later call."""
    if is_torch(value) and not is_of_literals:
        raise CannotFuse("it uses a tensor that a part of PyTorch made out of wick's sight")
    if not is_torch(value):
        if value.dtype == object:
            raise CannotFuse("it makes an array of numbers that are arguments")
        value = value.copy()
        trace.guard_errstate()
    register = trace.guards.constant(value)
    trace.tensors[register] = "a constant"
    return register


def node_of(trace: Trace, value: Operand, parameter: str = "") -> int:
    if isinstance(value, StandIn):
        value = value.wick_contents()
    if isinstance(value, Symbol):
        if value.trace is not trace:
            raise CannotFuse("it uses a value that is left over from an earlier trace")
        return value.node
    if isinstance(value, list | tuple):
        return trace.add("list", None, tuple(node_of(trace, item) for item in value))
    if is_numpy_number(value):
        value = value.item()
    if parameter == "memory_format" and not isinstance(value, int | None):
        return trace.add("constant", MEMORY_FORMATS.index(str(value).removeprefix("torch.")))
    if value is None or type(value) in (bool, str, *NUMBERS):
        return trace.literal(value)
    if is_tensor(value):
        return trace.input(constant_input(trace, value), "a constant")
    if parameter.endswith("dtype") and (name := dtype_name(value)):
        return trace.add("constant", _core.DTYPES[name])
    raise CannotFuse(f"{value!r} cannot be the '{parameter}' of a fused operator")


def record(trace: Trace, name: str, *args: Operand, **kwargs: Operand) -> int:
    """Adds an operator. A trailing underscore updates the first operand."""
    stem = name.removesuffix("_")
    bound = bind(stem, args, kwargs)
    used = [x for x in symbols_in(bound) if x.is_torch_tensor]
    torch = sys.modules.get("torch")
    if torch and torch.is_grad_enabled() and name not in _WITHOUT_GRADIENTS:
        trace.tracked.update(x.may_be_input for x in used if x.may_be_input)
    if torch and used and name not in _METADATA:
        trace.inference_modes.add(torch.is_inference_mode_enabled())
    if torch and used and stem in _MOVES_AND_LOOKUPS:
        trace.check_move(trace, stem, bound)
    operands = tuple(node_of(trace, value, key) for key, value in bound.items())
    return trace.add("op", _core.OPERATORS[stem][0] + name[len(stem) :], operands)


def require(condition: Any) -> None:
    """The call fails, with nothing updated, unless all of a tensor or a number is true."""
    record(condition.trace, "check", condition)
