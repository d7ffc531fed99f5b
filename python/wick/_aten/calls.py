"""The arguments and the tensors of ATen's calls. Nothing here adds a guard on a symbolic size."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from .. import _core, _values
from .._errors import CannotFuse

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_LIKELY_SIZE = 4096
# The integers that stand for these in a graph.
ENUMERATORS: dict[Any, int] = {
    **{getattr(torch, name): number for name, number in _core.DTYPES.items()},
    **{getattr(torch, name): number for number, name in enumerate(_values.MEMORY_FORMATS)},
    torch.strided: 0,
}


def hint(number: Any) -> Any:
    """The value that a symbol had when it was traced. Anything else is given back as it is."""
    if not isinstance(number, SYMBOLIC):
        return number
    return number.node.hint if number.node.has_hint() else _guess(number)


def _guess(number: Any) -> int:
    """A size that depends on data had no value. Kernels take any size, so a likely one will do."""
    if not isinstance(number, torch.SymInt):
        raise CannotFuse("a number depends on data")
    # Only the back end gets here, and it has imported these already. They take half a second.
    import sympy
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    shapes, expression = number.node.shape_env, number.node.expr
    values = {}
    for symbol in expression.free_symbols:
        if shapes.is_unbacked_symint(symbol):
            bounds = shapes.var_to_range[symbol]
            values[symbol] = min(max(_LIKELY_SIZE, bounds.lower), bounds.upper)
    try:
        return int(shapes.size_hint(sympy.sympify(expression.xreplace(values))))
    except (TypeError, ZeroDivisionError, GuardOnDataDependentSymNode):
        raise CannotFuse("a size depends on data") from None


def has_hints(tensor: Tensor) -> bool:
    """Whether none of its sizes depends on data."""
    sizes: Any = tensor.shape
    return all(isinstance(size, int) or size.node.has_hint() for size in sizes)


def has_known_layout(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and has_hints(tensor)


class Layout(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        if not tensor._has_symbolic_sizes_strides:
            return cls(tuple(tensor.shape), tensor.stride())
        return cls(tuple(map(hint, tensor.shape)), tuple(map(hint, tensor.stride())))

    @property
    def length(self) -> int:
        return math.prod(self.sizes)

    @property
    def order(self) -> list[int]:
        """The dimensions, outermost first."""
        return sorted(range(len(self.sizes)), key=lambda d: -self.strides[d])

    @property
    def is_dense(self) -> bool:
        return self.is_dense_in(self.order)

    def is_dense_in(self, order: Any) -> bool:
        step = 1
        for d in reversed(order):
            if self.sizes[d] > 1 and self.strides[d] != step:
                return self.length == 0
            step *= self.sizes[d]
        return True


def as_sequence(value: Any) -> Sequence[Any]:
    """The results of an operator, whether it has one or several."""
    return value if isinstance(value, list | tuple) else [value]


def tensors_in(value: Any) -> list[Tensor]:
    return [x for x in as_sequence(value) if isinstance(x, Tensor)]


# These give views, though their schemas do not say so.
_HIDDEN_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)


def gives_views(op: Any) -> bool:
    return isinstance(op, OpOverload) and (op.is_view or op.overloadpacket in _HIDDEN_VIEWS)


@functools.cache
def is_random(op: OpOverload) -> bool:
    takes_generator = any(x.name == "generator" for x in op._schema.arguments)
    return takes_generator or torch.Tag.nondeterministic_seeded in op.tags


@functools.cache
def _defaults_of(op: OpOverload) -> dict[str, Any]:
    """Cached, since PyTorch makes a schema's arguments anew each time that they are read."""
    return {x.name: x.default_value for x in op._schema.arguments}


def arguments_of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with the defaults filled in, in the schema's order."""
    defaults = _defaults_of(op)
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
