"""What a traced function sees of an object: all that is read from it is guarded."""

import sys
import types
from collections.abc import Iterator
from typing import Any, Protocol

from .._errors import CannotFuse
from .._values import UNLIKE, Columns
from .graph import Trace
from .guards import Guards, Register
from .modes import check_module_class
from .numbers import Number
from .recording import StandIn
from .symbols import Tensor

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Capturing(Protocol):
    """What a stand-in needs of the `Captures` that made it, to show what is read through it."""

    trace: Trace
    guards: Guards
    library: Any

    def show(self, register: Register, label: str) -> Any: ...
    def show_function(self, function: Any) -> Any: ...
    def attribute(self, register: Register, label: str, name: str) -> Any: ...
    def item(self, register: Register, label: str, key: Any) -> Any: ...
    def items_of(self, register: Register, label: str) -> list[Any]: ...
    def compare_identities(self) -> None: ...


class Proxy(StandIn):
    """Its own attributes have names that the object's will not."""

    wick_captures: Capturing
    wick_register: Register
    wick_label: str

    def __init__(self, captures: Capturing, register: Register, label: str) -> None:
        vars(self).update(wick_captures=captures, wick_register=register, wick_label=label)

    def wick_value(self) -> Any:
        return self.wick_captures.guards.value(self.wick_register)

    def _wick_compute(self, template: str, *operands: Any) -> Register:
        return self.wick_captures.guards.compute(template, self.wick_register, *operands)

    def _wick_pin(self, template: str, *operands: Any) -> Any:
        return self.wick_captures.guards.pin(self._wick_compute(template, *operands))

    def wick_class(self) -> Any:
        """What stands for its type."""
        return self.wick_captures.show(self._wick_compute("type({})"), f"type({self.wick_label})")

    def wick_contents(self) -> Any:
        value = self.wick_value()
        if isinstance(value, list):
            return list(self)
        if isinstance(value, type):
            return self.wick_captures.guards.pin_identity(self.wick_register)
        raise CannotFuse(f"it gives {self.wick_label}, a {type(value).__name__}, to an operator")

    def __getattr__(self, name: str) -> Any:
        value = self.wick_value()
        if isinstance(value, dict) and name == "get":
            return lambda key, default=None: self[key] if key in self else default  # noqa: SIM401
        if isinstance(value, dict) and name in ("keys", "values", "items"):
            return getattr({key: self[key] for key in self}, name)
        return self.wick_captures.attribute(self.wick_register, self.wick_label, name)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return list(self)[key]
        key = key.concrete() if isinstance(key, Number) else key
        value = self.wick_value()
        if isinstance(value, dict) and key not in value and key not in self:  # The last guards it.
            raise KeyError(key)
        return self.wick_captures.item(self.wick_register, self.wick_label, key)

    def __iter__(self) -> Iterator[Any]:
        value = self.wick_value()
        if isinstance(value, dict | set):
            return iter(list(self._wick_pin("list({})")))
        if not hasattr(value, "__len__"):
            raise CannotFuse(f"it takes items from {self.wick_label}, which would use them up")
        return iter(self.wick_captures.items_of(self._wick_compute("list({})"), self.wick_label))

    def __len__(self) -> int:
        return int(self._wick_pin("len({})"))

    def __bool__(self) -> bool:
        return bool(self._wick_pin("bool({})"))

    def __contains__(self, item: Any) -> bool:
        if isinstance(item, Tensor):
            raise CannotFuse(f"it looks for a tensor in {self.wick_label}")
        item = item.concrete() if isinstance(item, Number) else item
        if type(self.wick_value()) is Columns and self._wick_pin("{}.get({}) is {}", item, UNLIKE):
            raise CannotFuse(f"{self.wick_label}[{item!r}] differs by position")
        return bool(self._wick_pin("{1} in {0}", item))

    def __eq__(self, other: object) -> bool:
        operand = other.wick_register if isinstance(other, Proxy) else other
        return bool(self._wick_pin("{} == {}", operand))

    def __hash__(self) -> int:
        return hash(self.wick_captures.guards.pin_identity(self.wick_register))

    def __repr__(self) -> str:
        return str(self._wick_pin("repr({})"))

    def __str__(self) -> str:
        return str(self._wick_pin("str({})"))

    def __setattr__(self, name: str, value: Any) -> None:
        # `self.average += x` ends by assigning the tensor that it has updated.
        if not isinstance(value, Tensor) or getattr(self, name, None) is not value:
            raise CannotFuse(f"it assigns to {self.wick_label}.{name}")

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(value, Tensor) or self[key] is not value:
            raise CannotFuse(f"it assigns to an item of {self.wick_label}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        value, torch = self.wick_value(), sys.modules.get("torch")
        if torch and isinstance(value, torch.nn.Module):
            check_module_class(self.wick_captures.trace, type(value))
            if any(getattr(self, hooks) for hooks in _HOOKS):
                raise CannotFuse(f"it calls {self.wick_label}, which has hooks")
            return self.forward(*args, **kwargs)
        if isinstance(value, type) and issubclass(value, tuple | BaseException):
            return self.wick_contents()(*args, **kwargs)
        if isinstance(value, type) or not isinstance(type(value).__call__, types.FunctionType):
            raise CannotFuse(f"it calls {self.wick_label}, whose effects wick cannot see")
        return self.__getattr__("__call__")(*args, **kwargs)
