"""What stands for tensors and arrays while a function is traced."""

import functools
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from .._aliases import MAY_BE_SAME, MAY_SHARE, RESHAPES, VIEWS
from .._errors import CannotFuse
from .._tables import operators_with
from .graph import Detail, Trace
from .guards import Register
from .numbers import Number, is_number
from .recording import Operand, Symbol, bind, constant_input, record, symbols_in

# The views that can be updated: see updates.py.
_INVERTIBLE = VIEWS - operators_with("PARTIAL") | {"narrow", "select", "subscript"}


def apply(trace: Trace, name: str, *args: Operand, **kwargs: Operand) -> "Tensor":
    """An operator that is not in place. On arrays it gives an array, and otherwise a tensor."""
    first = args[0] if args and isinstance(args[0], Tensor) else None
    if first is not None and first.whole is not None and name in VIEWS | RESHAPES:
        return first.as_part(apply(trace, name, first.whole, *args[1:], **kwargs))
    node = record(trace, name, *args, **kwargs)
    tensors = tensors_in((args, kwargs))
    result = Tensor(trace, node, is_array=bool(tensors) and all(x.is_array for x in tensors))
    bound = bind(name, args, kwargs)
    if name not in ("getitem", "to") and bound.get("dtype") is None and not result.is_array:
        trace.promotions.append((node, [x.node for x in tensors]))
    if first is None or name not in MAY_SHARE or bound.get("copy") is True:
        return result
    must_know = first.whole is not None or (trace.compares_identities and trace.is_user_code)
    is_cast = name in ("to", "type_as") and bound.get("memory_format") is None
    if must_know and is_cast and result.dtype == first.dtype:
        return first
    result.is_writable = first.is_writable
    result.is_read_only = first.is_read_only and name in VIEWS
    result.is_data = first.is_data
    result.may_be_input = first.may_be_input if name in MAY_BE_SAME else None
    if name in _INVERTIBLE and (name not in ("alias", "detach") or first.view_of):
        result.view_of = first, name, {key: x for key, x in bound.items() if key != "input"}
    return result


def constant_tensor(trace: Trace, value: Any, is_of_literals: bool = False) -> "Tensor":
    """A real tensor that the function made. Later calls share it, so it must never change."""
    made = Tensor.of_input(trace, constant_input(trace, value, is_of_literals), "a constant")
    made.is_writable = False
    return made


def dtype_named(name: str, of_numpy: bool) -> Any:
    return sys.modules["numpy"].dtype(name) if of_numpy else getattr(sys.modules["torch"], name)


def tensors_in(value: Any) -> list["Tensor"]:
    return [x for x in symbols_in(value) if isinstance(x, Tensor)]


class Shape(tuple[Number, ...]):
    def numel(self) -> Any:
        return math.prod(self)


class Tensor(Symbol):
    """A tensor of PyTorch's, or a NumPy array. protocols.py gives it its other methods."""

    _node: int | None
    is_array: bool
    input_register: Register | None = None  # If it is an input.
    input_label: str = ""
    may_be_input: Register | None
    is_writable: bool = True  # Unless later calls share its memory.
    is_read_only: bool = False  # By NumPy's flag.
    is_data: bool = False  # It is from a `.data`, so an update leaves `_version` as it is.
    data_of: "Tensor | None" = None
    view_of: "tuple[Tensor, str, dict[str, Any]] | None" = None  # The base, and how it was taken.
    item_of: "tuple[Tensor, Any] | None" = None  # Of `x[index]`: both of those.
    stays_array: bool = False  # Even with no dimensions, it is no NumPy scalar.
    is_number: bool = False  # Run eagerly, it would be a Python number: see operators.py.
    # The engine's real, imag and conj are copies, where PyTorch's are views. So such a symbol keeps
    # its complex tensor and those operators, and applies them at each use, to see any update since.
    whole: "Tensor | None" = None
    parts: tuple[str, ...] = ()

    def __init__(self, trace: Trace, node: int | None, is_array: bool) -> None:
        vars(self).update(trace=trace, _node=node, is_array=is_array)

    @classmethod
    def of_input(cls, trace: Trace, register: Register, label: str) -> "Tensor":
        value = trace.guards.value(register)
        examples = value if register.per_position else [value]
        is_array = bool(examples) and hasattr(examples[0], "__array_function__")
        made = cls(trace, None, is_array)
        made.input_register = made.may_be_input = register
        made.input_label, made.stays_array = label, True
        trace.tensors[register] = label
        if made.is_array:
            trace.guard_errstate()
        return made

    @property
    def is_torch_tensor(self) -> bool:
        return not self.is_array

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
        trace = self.trace
        if not trace.is_user_code or trace.is_remote() or "complex" not in str(self.dtype):
            return self.apply(name)
        made = self.as_part(self if self.whole is None else self.whole)
        made.parts += (name,)
        return made

    def as_part(self, whole: "Tensor") -> "Tensor":
        """The same real, imag or conj, taken of another complex tensor."""
        made = Tensor(self.trace, None, self.is_array)
        made.whole, made.parts, made.stays_array = whole, self.parts, whole.stays_array
        return made

    @property
    def dtype(self) -> Any:
        return dtype_named(self.trace.layout(self.node, Detail.KINDS)[0], self.is_array)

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

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> "Tensor": ...

    def __setattr__(self, name: str, value: Any) -> None:
        # `p.data -= step` ends by assigning what it has updated.
        if name == "data" and isinstance(value, Tensor) and value.data_of is self:
            return
        if name in ("real", "imag") and self.trace.is_user_code:
            getattr(self, name)[...] = value
            return
        is_own_grad = isinstance(value, Tensor) and value.input_label == f"{self.input_label}.grad"
        if name == "grad" and is_own_grad:
            return
        if name not in Tensor.__annotations__:
            raise CannotFuse(f"it assigns to a tensor's .{name}")
        object.__setattr__(self, name, value)

    def view_at(self, index: Any) -> "Tensor":
        items = index if isinstance(index, tuple) else (index,)
        part = self.apply("subscript", [_subscript(item) for item in items])
        if _is_everything(index):
            part = self.apply("alias")  # Unlike the subscript, the engine can update this.
            part.may_be_input = self.may_be_input
        part.item_of = self, index
        part.stays_array = any(item is ... for item in items)
        return part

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
    raise CannotFuse("it indexes with a bool, or with a sequence that is no list")
