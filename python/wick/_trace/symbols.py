"""What stands for tensors and numbers while a function is traced."""

import ast
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

from .. import _core
from .._aliases import MAY_BE_SAME, MAY_SHARE, RESHAPES, VIEWS, WHOLE_VIEWS, moves_elements, root_of
from .._errors import CannotFuse, TraceFailed
from .._values import MEMORY_FORMATS, NUMBERS, dtype_name, is_numpy_number, is_tensor, is_torch
from .arithmetic import GIVE_BOOLS, KEEP_INTEGERS, NEVER_FAIL, ON_NUMBERS, evaluate, plain
from .graph import Detail, Trace
from .guards import Register

Operand: TypeAlias = Any  # A symbol, or a constant.

REQUIRED = object()
_OF_LAYOUT = ("size", "numel", "dim", "dtype")
_WITHOUT_GRADIENTS = {
    *_OF_LAYOUT, "detach", "eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isfinite",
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
        """This is one of NumPy's own operators, with a symbol on its right."""
        from . import arrays

        if method == "__call__" and not kwargs and is_numpy_number(args[0]) and len(args) == 2:
            return operate(arrays.operator_of(ufunc) or ufunc.__name__, *args)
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
    if parameter == "memory_format" and value is not None:
        return trace.add("constant", MEMORY_FORMATS.index(str(value).removeprefix("torch.")))
    if value is None or type(value) in (bool, str, *NUMBERS):
        return trace.literal(value)
    if is_tensor(value):
        return constant_tensor(trace, value).node
    if parameter == "dtype" and (name := dtype_name(value)):
        return trace.add("constant", _core.DTYPES[name])
    raise CannotFuse(f"{value!r} cannot be the '{parameter}' of a fused operator")


def record(trace: Trace, name: str, *args: Operand, **kwargs: Operand) -> int:
    """Adds an operator. A trailing underscore updates the first operand."""
    stem = name.removesuffix("_")
    bound = bind(stem, args, kwargs)
    used = [x for x in symbols_in(bound) if isinstance(x, Tensor) and not x.is_array]
    torch = sys.modules.get("torch")
    if torch and torch.is_grad_enabled() and name not in _WITHOUT_GRADIENTS:
        trace.tracked.update(x.may_be for x in used if x.may_be)
    if torch and used and name not in _OF_LAYOUT:
        trace.inference_modes.add(torch.is_inference_mode_enabled())
    operands = tuple(node_of(trace, value, key) for key, value in bound.items())
    return trace.add("op", _core.OPERATORS[stem][0] + name[len(stem) :], operands)


_INVERTIBLE = WHOLE_VIEWS | {"narrow", "select", "subscript"}  # By views.py.


def apply(trace: Trace, name: str, *args: Operand, **kwargs: Operand) -> "Tensor":
    """An operator that gives a tensor: an array, if that is what it works on."""
    first = args[0] if args and isinstance(args[0], Tensor) else None
    if name.endswith("_"):
        return _update(trace, name, first, args, kwargs)
    if first is not None and first.whole is not None and name in VIEWS | RESHAPES:
        return first.as_part(apply(trace, name, first.whole, *args[1:], **kwargs))
    node = record(trace, name, *args, **kwargs)
    tensors = [x for x in symbols_in((args, kwargs)) if isinstance(x, Tensor)]
    result = Tensor(trace, node, is_array=bool(tensors) and all(x.is_array for x in tensors))
    bound = bind(name, args, kwargs)
    if name not in ("getitem", "to") and bound.get("dtype") is None and not result.is_array:
        trace.promotions.append((node, [x.node for x in tensors]))
    if first is None or name not in MAY_SHARE or bound.get("copy") is True:
        return result
    must_know = first.whole is not None or (trace.compares_identities and trace.is_plain)
    is_cast = name in ("to", "type_as") and bound.get("memory_format") is None
    if must_know and is_cast and result.dtype == first.dtype:
        return first
    result.is_writable = first.is_writable
    result.is_read_only = first.is_read_only and name in VIEWS
    result.is_data = first.is_data
    result.may_be = first.may_be if name in MAY_BE_SAME else None
    if name in _INVERTIBLE and (name != "detach" or first.origin):
        result.origin = first, name, {key: x for key, x in bound.items() if key != "input"}
    return result


def _update(
    trace: Trace, name: str, target: "Tensor | None", args: tuple[Any, ...], kwargs: dict[str, Any]
) -> "Tensor":
    if target is None or not target.is_writable:
        raise CannotFuse(f"{name} updates a tensor that the function made from constants")
    check_reads_no_view_of(target, (args[1:], kwargs))
    if trace.is_plain and (target.origin or target.whole is not None):
        from . import views

        views.update(target, name, args[1:], kwargs)
        return target
    node = record(trace, name, *args, **kwargs)
    (trace.updated_as_data if target.is_data else trace.updated).add(root_of(trace.nodes, node))
    return target


def check_reads_no_view_of(target: "Tensor", operands: Any) -> None:
    """PyTorch refuses to write what it reads at other indices, or reads what it has written."""
    trace, written = target.trace, target if target.whole is None else target.whole
    own = root_of(trace.nodes, written.node, VIEWS)
    for operand in symbols_in(operands):
        if not isinstance(operand, Tensor) or operand is target:
            continue
        read = operand if operand.whole is None else operand.whole
        is_moved = any(moves_elements(trace.nodes, x.node) for x in (written, read))
        if is_moved and trace.are_one(own, root_of(trace.nodes, read.node, VIEWS)):
            raise TraceFailed("it updates a tensor from another view of the same memory")


def require(condition: Any) -> None:
    """The call fails, with nothing updated, unless all of a tensor or a number is true."""
    record(condition.trace, "check", condition)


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


class Number(Symbol):
    """A value in a register, a size, or arithmetic that is left to the engine.

    Python does the arithmetic that it can do once a call. What differs by size or position joins
    the graph, or the guards, when it is needed. The engine refuses where it would not be Python's.
    """

    def __init__(self, trace: Trace, op: str, *operands: Operand) -> None:
        self.trace, self._op, self._operands = trace, op, operands
        self._node: int | None = None
        self._register: Register | None = operands[0] if op == "input" else None
        self._kind: type | None = None
        self.function = ON_NUMBERS.get(op)
        self.is_of_sizes = op in ("size", "numel")
        # A NumPy scalar promotes arrays, where a Python number does not.
        self.numpy_dtype: Any = None

    @classmethod
    def of_register(cls, trace: Trace, register: Register, label: str) -> "Number":
        made, example = cls(trace, "input", register, label), trace.example(register)
        if is_numpy_number(example):
            made.numpy_dtype = example.dtype
            made.hold_to_type()
            trace.guard_errstate()
        return made

    @property
    def varies(self) -> bool:
        return self._op != "input" or self.register.per_position

    @property
    def example(self) -> Any:
        """Some number of its kind, or else 1. Asking guards nothing."""
        return self.trace.example(self.register) if self._op == "input" else 1

    @property
    def node(self) -> int:
        if self._op == "input":
            register, label = self._operands
            if not isinstance(self.example, NUMBERS):
                register = self.trace.guards.apply(plain, register)
            return self.trace.input(register, label)
        if self._node is None:
            self._node = record(self.trace, self._op, *self._operands)
        return self._node

    @property
    def register(self) -> Register:
        if self._register is None:
            self._register = self._compute()
        return self._register

    def _compute(self) -> Register:
        if self.function:
            return evaluate(self.trace, self.function, _registers(self._operands))
        shape = self.trace.layout(self._operands[0].node, Detail.SIZES)[1]
        size = shape[self._operands[1]] if self._op == "size" else math.prod(shape)
        return self.trace.guards.constant(size)

    def compute_if_unused(self) -> None:
        """The plain function fails on it, whether or not anything needs the result."""
        if self._node is None and self._register is None:
            self._register = self._compute()

    def hold_to_type(self) -> None:
        guards, register = self.trace.guards, self.register
        if not register.per_position:
            guards.pin_type(register)
        elif len(kinds := set(map(type, guards.value(register)))) == 1:
            guards.require("{{*map(type, {})}} == {}", register, kinds)
        else:
            guards.pin(guards.apply(type, register))

    @property
    def kind(self) -> type:
        """The Python type of its value."""
        if self._kind is None:
            self._kind = self._kind_by_rule()
        if self._kind is None:
            self.hold_to_type()
            self._kind = type(plain(self.trace.example(self.register)))
        return self._kind

    def _kind_by_rule(self) -> type | None:
        if self._op in ("input", "size", "numel"):
            return None if self._op == "input" else int
        if self._op in GIVE_BOOLS:
            return bool
        operands = self._operands[self._op == "where" :]
        kinds = {x.kind if isinstance(x, Number) else type(plain(x)) for x in operands}
        if kinds == {int} and self._op in KEEP_INTEGERS:
            return int
        is_real = kinds <= {int, float} and (float in kinds or self._op == "true_divide")
        return float if is_real else None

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
        return computed(self.trace, round, self, digits)

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.trace.guards.run_as_eager(getattr, self.concrete(), name)

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __repr__(self) -> str:
        return repr(self.concrete())

    def __format__(self, specification: str) -> str:
        return format(self.concrete(), specification)


def _registers(operands: tuple[Operand, ...]) -> list[Any]:
    return [x.register if isinstance(x, Number) else x for x in operands]


def computed(trace: Trace, function: Callable[..., Any], *operands: Operand) -> Number:
    """What Python itself makes of some numbers, at every call."""
    made = Number.of_register(trace, evaluate(trace, function, _registers(operands)), "a number")
    made.is_of_sizes = any(isinstance(x, Number) and x.is_of_sizes for x in operands)
    if function is operator.pow:
        made.hold_to_type()  # It alone gives an int, a float or a complex by its operands' values.
    return made


def on_numbers(
    trace: Trace, op: str, *operands: Operand, function: Any = None, dtype: Any = None
) -> Number:
    """`function` is how the program spelt the operator, and `dtype` is NumPy's for the result."""
    function = function or ON_NUMBERS[op]
    numbers = [x for x in operands if isinstance(x, Number)]
    strong = [x.dtype for x in operands if is_numpy_number(x)]
    strong += [x.numpy_dtype for x in numbers if x.numpy_dtype is not None]
    is_narrow = any(x != "float64" and x != "int64" for x in strong) or dtype == "float16"
    must_be_pythons = trace.is_careful or is_narrow or (trace.catches and op not in NEVER_FAIL)
    if must_be_pythons or not any(x.varies for x in numbers):
        return computed(trace, function, *operands)
    made = Number(trace, op, *operands)
    made.function, made.is_of_sizes = function, any(x.is_of_sizes for x in numbers)
    if dtype is None and strong and op not in GIVE_BOOLS and function.__module__ != "math":
        dtype = sys.modules["numpy"].result_type(made.kind(0), *strong)
    made.numpy_dtype = dtype
    trace.took_shortcut = True
    if op not in NEVER_FAIL:
        trace.deferred.append(made)
    return made


def is_number(value: object) -> bool:
    return isinstance(value, (Number, *NUMBERS)) or is_numpy_number(value)


# ---- Tensors ----


class Shape(tuple[Number, ...]):
    def numel(self) -> Any:
        return math.prod(self)


class Tensor(Symbol):
    """A tensor of PyTorch's, or a NumPy array. Its methods are in spellings.py and arrays.py."""

    _node: int | None
    is_array: bool
    input_register: Register | None = None  # If it is an input.
    input_label: str = ""
    may_be: Register | None = None  # The input that it is, if some casts had nothing to do.
    is_writable: bool = True  # Unless later calls share its memory.
    is_read_only: bool = False  # By NumPy's flag.
    is_data: bool = False  # It comes from a `.data`, so updating it changes no version.
    data_of: "Tensor | None" = None
    origin: "tuple[Tensor, str, dict[str, Any]] | None" = None  # Of a view: how it was taken.
    item_of: "tuple[Tensor, Any] | None" = None  # Of `x[index]`: both of those.
    stays_array: bool = False  # Even with no dimensions, it is no NumPy scalar.
    is_number: bool = False  # The plain function has read it out, as a Python number.
    # The engine's real, imag and conj are copies. So they are taken last, and again for each use.
    whole: "Tensor | None" = None
    parts: tuple[str, ...] = ()

    def __init__(self, trace: Trace, node: int | None, is_array: bool) -> None:
        vars(self).update(trace=trace, _node=node, is_array=is_array)

    @classmethod
    def of_input(cls, trace: Trace, register: Register, label: str) -> "Tensor":
        value = trace.guards.value(register)
        examples = value if register.per_position else [value]
        made = cls(
            trace, None, is_array=bool(examples) and hasattr(examples[0], "__array_function__")
        )
        made.input_register = made.may_be = register
        made.input_label, made.stays_array = label, True
        trace.tensors[register] = label
        if made.is_array:
            trace.guard_errstate()
        return made

    @property
    def node(self) -> int:
        if self.whole is not None:
            return functools.reduce(Tensor.apply, self.parts, self.whole).node
        if self._node is None:
            assert self.input_register
            self._node = self.trace.input(self.input_register, self.input_label)
        return self._node

    def apply(self, name: str, *args: Operand, **kwargs: Operand) -> "Tensor":
        return apply(self.trace, name, self, *args, **kwargs)

    def part(self, name: str) -> "Tensor":
        """Its real, imag or conj."""
        if not self.trace.is_plain or self.trace.is_remote() or "complex" not in str(self.dtype):
            return self.apply(name)
        made = self.as_part(self if self.whole is None else self.whole)
        made.parts += (name,)
        return made

    def as_part(self, whole: "Tensor") -> "Tensor":
        """What it is of its own whole, of another."""
        made = Tensor(self.trace, None, self.is_array)
        made.whole, made.parts, made.stays_array = whole, self.parts, whole.stays_array
        return made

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
        return self.is_array and not self.stays_array and self.ndim == 0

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
        if name == "data" and isinstance(value, Tensor) and value.data_of is self:
            return
        if name in ("real", "imag") and self.trace.is_plain:
            getattr(self, name)[...] = value
            return
        is_own_grad = isinstance(value, Tensor) and value.input_label == f"{self.input_label}.grad"
        if name == "grad" and is_own_grad:
            return
        if name not in Tensor.__annotations__:
            raise CannotFuse(f"it assigns to a tensor's .{name}")
        object.__setattr__(self, name, value)

    def __getitem__(self, index: Any) -> "Tensor":
        if not self.is_array:
            self.trace.hold_method("__getitem__")
        part = self.view_at(index)
        return part.apply("clone") if part.is_numpy_scalar else part

    def view_at(self, index: Any) -> "Tensor":
        items = index if isinstance(index, tuple) else (index,)
        part = self.apply("subscript", [_subscript(item) for item in items])
        if _is_everything(index):
            part = self.apply("detach")  # The engine can update this. The other only checks.
            part.may_be = self.may_be
        part.item_of = self, index
        part.stays_array = any(item is ... for item in items)
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        from . import assignment

        assignment.assign(self, index, value)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def needs_values(self, *_: Any, **__: Any) -> NoReturn:
        raise CannotFuse("it branches on a tensor's data, or reads it")

    __bool__ = __int__ = __float__ = __complex__ = __index__ = needs_values
    __contains__ = __repr__ = __format__ = __round__ = needs_values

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
    if any(isinstance(x, Tensor) and x.is_number for x in operands):
        from . import scalars

        return scalars.operate_on_read(op, operands, in_place)
    if all(x.is_array if isinstance(x, Tensor) else not is_torch(x) for x in operands):
        from . import arrays

        updates = in_place and not operands[0].is_numpy_scalar
        return arrays.python_operator(trace, op, operands, operands[0] if updates else None)
    from . import spellings

    return spellings.python_operator(trace, op, operands, in_place)


def _add_operators() -> None:
    def add(kind: type, name: str, op: str, is_reflected: bool = False) -> None:
        def method(self: Symbol, *others: Operand) -> Any:
            if others[1:]:
                return NotImplemented
            if isinstance(self, Tensor) and not self.is_array:
                self.trace.hold_method(name)
            operands = (*others, self) if is_reflected else (self, *others)
            return operate(op, *operands, in_place=kind is Tensor)

        setattr(kind, name, method)

    comparisons = {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    for name, op in (_BINARY | _UNARY | comparisons).items():
        add(Symbol, f"__{name}__", op)
    for name, op in _BINARY.items():
        add(Symbol, f"__r{name}__", op, is_reflected=True)
        add(Tensor, f"__i{name}__", op)


_add_operators()
