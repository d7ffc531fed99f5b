"""Gives symbols the special methods through which Python, PyTorch and NumPy reach them.

Those methods lead to the modules that know each library, and these modules make symbols themselves.
So the methods are added from here, above them all. `arrays` is imported only once an array has been
met, since it needs NumPy, which is optional.
"""

from typing import Any

from .._values import is_numpy_number
from . import spellings
from .arithmetic import BINARY, SPECIAL_METHODS
from .assignment import assign
from .operators import operate
from .recording import Operand, Symbol, trace_of
from .subscripts import get_item
from .symbols import Tensor


def _torch_function(_: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
    return spellings.call(trace_of((args, kwargs)), function, args, kwargs or {})


def _array_ufunc(symbol: Symbol, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    from . import arrays

    # This is how `np.float32(2) * symbol` arrives, which is an operator like any other.
    if method == "__call__" and not kwargs and is_numpy_number(args[0]) and len(args) == 2:
        return operate(arrays.operator_of(ufunc) or ufunc.__name__, *args)
    return arrays.call_ufunc(symbol.trace, ufunc, method, args, kwargs)


def _array_function(symbol: Symbol, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
    from . import arrays

    return arrays.call_function(symbol.trace, function.__name__, args, kwargs)


def _add_operator(kind: type, name: str, op: str, is_reflected: bool = False) -> None:
    def method(self: Symbol, *others: Operand) -> Any:
        if others[1:]:
            return NotImplemented
        if isinstance(self, Tensor) and not self.is_array:
            self.trace.guard_method(name)
        operands = (*others, self) if is_reflected else (self, *others)
        return operate(op, *operands, in_place=kind is Tensor)

    setattr(kind, name, method)


def add_special_methods() -> None:
    for name, op in SPECIAL_METHODS.items():
        _add_operator(Symbol, f"__{name}__", op)
    for name, op in BINARY.items():
        _add_operator(Symbol, f"__r{name}__", op, is_reflected=True)
        _add_operator(Tensor, f"__i{name}__", op)
    for kind, name, method in (
        (Symbol, "__torch_function__", classmethod(_torch_function)),
        (Symbol, "__array_ufunc__", _array_ufunc),
        (Symbol, "__array_function__", _array_function),
        (Tensor, "__getattr__", spellings.attribute),
        (Tensor, "__getitem__", get_item),
        (Tensor, "__setitem__", assign),
    ):
        setattr(kind, name, method)
