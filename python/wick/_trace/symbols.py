"""What stands for tensors and numbers while a function is traced."""

import ast
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

from .. import _core
from .._errors import CannotFuse
from .._values import MEMORY_FORMATS, NUMBERS, dtype_name, is_numpy_number, is_tensor, is_torch
from .graph import Detail, Trace
from .guards import Register

Operand: TypeAlias = Any  # A symbol, or a constant.

REQUIRED = object()
_WITHOUT_GRADIENTS = {
    "detach", "size", "numel", "eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isfinite",
    "zeros_like", "ones_like", "full_like", "argmax", "argmin",
}  # fmt: skip


class Symbol:
    trace: Trace

    @property
    def node(self) -> int:
        raise NotImplementedError

    # Only the modules that these import know the libraries, and they need these classes.
    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        from . import spellings

        return spellings.call(trace_of((args, kwargs)), function, args, kwargs or {})

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        from . import arrays

        return arrays.call_ufunc(self.trace, ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        from . import arrays

        return arrays.call_function(self.trace, function.__name__, args, kwargs)


class StandIn:
    """A captured list, or anything else that can be made into an operand."""

    def wick_contents(self) -> Any:
        raise NotImplementedError

    def wick_type(self) -> type:
        raise NotImplementedError

    def wick_class(self) -> Any:
        """What stands for its type."""
        raise NotImplementedError

    def wick_is_callable(self) -> bool:
        raise NotImplementedError


def symbols_in(value: Any) -> Iterator[Symbol]:
    if isinstance(value, Symbol):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from symbols_in(item)


def trace_of(value: Any) -> Trace:
    return next(symbols_in(value)).trace


# ---- Recording ----


@functools.cache
def parameters_of(name: str) -> dict[str, Any]:
    """An operator's parameters and their defaults. A name with a star gathers."""
    pieces = (piece.partition("=") for piece in _core.OPERATORS[name][1].split(", "))
    return {key: ast.literal_eval(value) if value else REQUIRED for key, _, value in pieces}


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
    if value is None or type(value) in (bool, str, *NUMBERS):
        return trace.literal(value)
    if is_tensor(value):
        return constant_tensor(trace, value).node
    if parameter == "dtype" and (name := dtype_name(value)):
        return trace.add("constant", _core.DTYPES[name])
    if parameter == "memory_format":
        return trace.add("constant", MEMORY_FORMATS.index(str(value).removeprefix("torch.")))
    raise CannotFuse(f"{value!r} cannot be the '{parameter}' of a fused operator")


def record(trace: Trace, name: str, *args: Operand, **kwargs: Operand) -> int:
    """Adds an operator. A trailing underscore updates the first operand."""
    plain = name.removesuffix("_")
    bound = bind(plain, args, kwargs)
    used = [x for x in symbols_in(bound) if isinstance(x, Tensor) and not x.is_array]
    torch = sys.modules.get("torch")
    if torch and torch.is_grad_enabled() and plain not in _WITHOUT_GRADIENTS:
        trace.tracked.update(x.input_register for x in used if x.input_register)
    operands = tuple(node_of(trace, value, key) for key, value in bound.items())
    return trace.add("op", _core.OPERATORS[plain][0] + name[len(plain) :], operands)


def apply(trace: Trace, name: str, *args: Operand, **kwargs: Operand) -> "Tensor":
    """An operator that gives a tensor: an array, if that is what it works on."""
    if name.endswith("_") and not (isinstance(args[0], Tensor) and args[0].is_writable):
        raise CannotFuse(f"{name} updates a tensor that the function made from constants")
    node = record(trace, name, *args, **kwargs)
    if name.endswith("_"):
        target: Tensor = args[0]
        return target
    tensors = [x for x in symbols_in((args, kwargs)) if isinstance(x, Tensor)]
    result = Tensor(trace, node, is_array=bool(tensors) and all(x.is_array for x in tensors))
    chooses = name not in ("getitem", "to") and bind(name, args, kwargs).get("dtype") is None
    if chooses and not result.is_array:
        trace.promotions.append((node, [x.node for x in tensors]))
    # The result may be a view of the first, or that very tensor.
    result.is_writable = not tensors or tensors[0].is_writable or name not in _MAY_ALIAS
    return result


_MAY_ALIAS = {"to", "type_as", "contiguous", "detach", "conj", "real"}


def constant_tensor(trace: Trace, value: Any, is_of_literals: bool = False) -> "Tensor":
    """A real tensor that the function made. Later calls share it, so it must never change."""
    if is_torch(value) and not is_of_literals:
        raise CannotFuse("it uses a tensor that a part of PyTorch made out of wick's sight")
    if not is_torch(value) and value.dtype == object:
        raise CannotFuse("it makes an array of numbers that are arguments")
    own = value if is_of_literals else value.copy()
    made = Tensor.of_input(trace, trace.guards.constant(own), "a constant")
    made.is_writable = False
    return made


# ---- Numbers ----


def _where(condition: Any, yes: Any, no: Any) -> Any:
    return yes if condition else no


_OF_OPERATOR = "add sub mul pow neg abs eq ne lt le gt ge"
_OF_MATH = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh
    tanh asinh acosh atanh erf erfc lgamma hypot copysign fmod isnan isinf isfinite"""

# By operator: how Python computes it, for a guard or a result that is a number.
ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OF_OPERATOR.split()},
    **{name: getattr(math, name) for name in _OF_MATH.split()},
    "true_divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "positive": operator.pos,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "where": _where,
}


_KEEP_INTEGERS = ("add", "sub", "mul", "floor_divide", "remainder", "neg", "abs", "where")
_GIVE_BOOLS = ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isfinite")


class Number(Symbol):
    """An input, a size, or arithmetic on those. It joins the graph, or the guards, when needed."""

    def __init__(self, trace: Trace, op: str, *operands: Operand) -> None:
        self.trace, self._op, self._operands = trace, op, operands
        self._node: int | None = None
        # A NumPy scalar promotes arrays, where a Python number does not.
        self.numpy_dtype: Any = None

    @property
    def node(self) -> int:
        if self._op == "input":
            return self.trace.input(*self._operands)
        if self._node is None:
            self._node = record(self.trace, self._op, *self._operands)
        return self._node

    @property
    def is_of_sizes(self) -> bool:
        sources = (x for x in self._operands if isinstance(x, Number))
        return self._op in ("size", "numel") or any(x.is_of_sizes for x in sources)

    @functools.cached_property
    def register(self) -> Register:
        guards = self.trace.guards
        if self._op == "input":
            own: Register = self._operands[0]
            return own
        if self._op in ("size", "numel"):
            shape = self.trace.layout(self._operands[0].node, Detail.SIZES)[1]
            is_one = self._op == "size"
            return guards.constant(shape[self._operands[1]] if is_one else math.prod(shape))
        operands = (x.register if isinstance(x, Number) else x for x in self._operands)
        return guards.apply(ON_NUMBERS[self._op], *operands)

    @functools.cached_property
    def kind(self) -> type:
        """Its Python type. An input's is guarded already, and most operators' follow from those."""
        if self._op in ("size", "numel"):
            return int
        if self._op == "input":
            register = self._operands[0]
            value = self.trace.guards.value(register)
            return type(value[0] if register.per_position else value)
        operands = self._operands[self._op == "where" :]
        kinds = {x.kind if isinstance(x, Number) else type(x) for x in operands}
        if kinds == {int} and self._op in _KEEP_INTEGERS:
            return int
        is_real = kinds <= {int, float} and (float in kinds or self._op == "true_divide")
        if is_real and self._op not in _GIVE_BOOLS:
            return float
        found: type = self.trace.decide(self.trace.guards.apply(type, self.register))
        return found

    def concrete(self) -> Any:
        self.trace.distrusts_literals = True
        return self.trace.decide(self.register)

    def __bool__(self) -> bool:
        return bool(self.trace.decide(self.trace.guards.apply(bool, self.register)))

    def __index__(self) -> int:
        return operator.index(self.concrete())

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __complex__(self) -> complex:
        return complex(self.concrete())

    def __round__(self, digits: Any = None) -> Any:
        return round(self.concrete(), digits)

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __repr__(self) -> str:
        return repr(self.concrete())

    def __format__(self, specification: str) -> str:
        return format(self.concrete(), specification)


def on_numbers(trace: Trace, op: str, *operands: Operand) -> Number:
    plain = [x.item() if is_numpy_number(x) else x for x in operands]
    made = Number(trace, op, *plain)
    dtypes = (x.dtype if is_numpy_number(x) else getattr(x, "numpy_dtype", None) for x in operands)
    strong = [dtype for dtype in dtypes if dtype is not None]
    if strong and op not in _GIVE_BOOLS:
        made.numpy_dtype = sys.modules["numpy"].result_type(made.kind(0), *strong)
    return made


def is_number(value: object) -> bool:
    return isinstance(value, (Number, *NUMBERS)) or is_numpy_number(value)


# ---- Tensors ----


class Shape(tuple[Number, ...]):
    def numel(self) -> Any:
        return math.prod(self)


class Tensor(Symbol):
    """A tensor of PyTorch's, or a NumPy array. Its methods are in spellings.py and arrays.py."""

    def __init__(self, trace: Trace, node: int | None, is_array: bool) -> None:
        self.trace, self._node, self.is_array = trace, node, is_array
        self.input_register: Register | None = None  # If it is an input.
        self.input_label = ""
        self.is_writable = True

    @classmethod
    def of_input(cls, trace: Trace, register: Register, label: str) -> "Tensor":
        value = trace.guards.value(register)
        examples = value if register.per_position else [value]
        made = cls(
            trace, None, is_array=bool(examples) and hasattr(examples[0], "__array_function__")
        )
        made.input_register, made.input_label = register, label
        trace.tensors.append(register)
        return made

    @property
    def node(self) -> int:
        if self._node is None:
            assert self.input_register
            self._node = self.trace.input(self.input_register, self.input_label)
        return self._node

    def apply(self, name: str, *args: Operand, **kwargs: Operand) -> "Tensor":
        return apply(self.trace, name, self, *args, **kwargs)

    @property
    def dtype(self) -> Any:
        name = self.trace.layout(self.node, Detail.KINDS)[0]
        return (
            sys.modules["numpy"].dtype(name)
            if self.is_array
            else getattr(sys.modules["torch"], name)
        )

    @property
    def ndim(self) -> int:
        return len(self.trace.layout(self.node, Detail.KINDS)[1])

    @property
    def is_numpy_scalar(self) -> bool:
        """Such a result is a value, which is never a view and cannot be updated."""
        return self.is_array and self.input_register is None and self.ndim == 0

    @property
    def shape(self) -> Shape:
        return Shape(Number(self.trace, "size", self, axis) for axis in range(self.ndim))

    def __getattr__(self, name: str) -> Any:
        from . import spellings

        if name.startswith("__"):
            raise AttributeError(name)
        return spellings.attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # `p.data -= step` ends by assigning what it has updated.
        if (
            name in ("data", "grad")
            and isinstance(value, Tensor)
            and value.input_label == f"{self.input_label}.{name}"
        ):
            return
        if name not in (
            "trace",
            "_node",
            "is_array",
            "input_register",
            "input_label",
            "is_writable",
        ):
            raise CannotFuse(f"it assigns to a tensor's .{name}")
        object.__setattr__(self, name, value)

    def __getitem__(self, index: Any) -> "Tensor":
        if _is_everything(index):
            return self
        items = index if isinstance(index, tuple) else (index,)
        part = self.apply("subscript", [_subscript(item) for item in items])
        return part.apply("clone") if part.is_numpy_scalar else part

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, Tensor) and is_number(value) and str(index.dtype).endswith("bool"):
            self.apply("masked_fill_", index[(..., *[None] * (self.ndim - index.ndim))], value)
        elif not _is_everything(index):
            raise CannotFuse("it assigns to a part of a tensor")
        elif value is not self:
            self.apply("copy_", value)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def needs_values(self, *_: Any, **__: Any) -> NoReturn:
        raise CannotFuse("it branches on a tensor's data, or reads it")

    __bool__ = __int__ = __float__ = __complex__ = __index__ = needs_values
    __contains__ = needs_values

    def __matmul__(self, _: Any) -> NoReturn:
        raise CannotFuse("matmul is not an operator that wick fuses")

    __rmatmul__ = __matmul__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise CannotFuse("it gives an array to a part of NumPy that wick does not fuse")

    def __hash__(self) -> NoReturn:
        raise CannotFuse("it uses a tensor as a key")


def _is_everything(index: Any) -> bool:
    if isinstance(index, slice):
        return index.start is None and index.stop is None and index.step is None
    return index is ...


def _subscript(item: Any) -> Operand:
    if isinstance(item, slice):
        return [item.start, item.stop, item.step]
    if item is None or item is ... or (is_number(item) and not isinstance(item, bool)):
        return "..." if item is ... else item
    raise CannotFuse("it indexes a tensor with a tensor, a list or a bool")


# ---- Python's operators ----

_BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "true_divide", "pow": "pow",
    "floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
}  # fmt: skip
_UNARY = {"neg": "neg", "pos": "positive", "abs": "abs", "invert": "bitwise_not"}


def operate(op: str, *operands: Operand, in_place: bool = False) -> Any:
    """An operator on whatever its operands are: numbers, arrays or tensors."""
    if any(isinstance(x, list | tuple) for x in operands) and any(
        isinstance(x, Tensor) and x.is_array for x in operands
    ):
        operands = tuple(
            sys.modules["numpy"].asarray(x) if isinstance(x, list | tuple) else x for x in operands
        )
    if not all(is_number(x) or is_tensor(x) or isinstance(x, Tensor) for x in operands):
        return NotImplemented
    trace = trace_of(operands)
    if all(map(is_number, operands)):
        return on_numbers(trace, op, *operands)
    if all(x.is_array if isinstance(x, Tensor) else not is_torch(x) for x in operands):
        from . import arrays

        updates = in_place and not operands[0].is_numpy_scalar
        return arrays.operate(trace, op, operands, operands[0] if updates else None)
    from . import spellings

    return spellings.call_by_name(trace, op + "_" * in_place, operands, {})


def _add_operators() -> None:
    def method(op: str, is_reflected: bool = False, in_place: bool = False) -> Any:
        return lambda *xs: operate(op, *(xs[::-1] if is_reflected else xs), in_place=in_place)

    comparisons = {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    for name, op in (_BINARY | _UNARY | comparisons).items():
        setattr(Symbol, f"__{name}__", method(op))
    for name, op in _BINARY.items():
        setattr(Symbol, f"__r{name}__", method(op, is_reflected=True))
        setattr(Tensor, f"__i{name}__", method(op, in_place=True))


_add_operators()
