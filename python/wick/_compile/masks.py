"""Proves what an attention mask holds on each side of its diagonal, whatever its sizes are.

An element is followed back through ATen's operators, at an index made of symbols. It comes out as a
constant, as an integer expression of those symbols and of sizes, or as None if it is not known.
"""

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from .._aten.miniatures import without_modes
from .nodes import arguments_of, example, is_random

Index = tuple[Any, ...]
# Added to any score that float32 can tell from it, this leaves a weight of exactly 0.
_HIDING_BIAS = -1e30
_MOST_TERM = 2**31  # Of a constant in an expression, so that int64 cannot wrap round.

_FILLS = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
_GIVEN_FILLS = ("full", "full_like", "new_full", "scalar_tensor", "fill")
_SAME_PLACE = ("alias", "detach", "clone", "expand", "lift_fresh_copy")
_RESHAPES = ("view", "_unsafe_view", "unsqueeze", "squeeze")
_OTHER_MOVES = ("flip", "repeat")
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "rsub": lambda a, b: b - a,
    "mul": operator.mul,
    "neg": operator.neg,
}
# By comparison: its result where the difference is below 0, 0 and above 0.
_COMPARISONS = {
    "lt": (True, False, False),
    "le": (True, True, False),
    "eq": (False, True, False),
    "ne": (True, False, True),
    "ge": (False, True, True),
    "gt": (False, False, True),
}
# By operator on bools: the operand that decides it alone.
_ABSORBING = {"bitwise_and": False, "logical_and": False, "bitwise_or": True, "logical_or": True}


class Pattern(enum.Enum):
    OPEN = enum.auto()  # Every query sees every key.
    CAUSAL = enum.auto()  # Query i sees keys 0 to i.
    OTHER = enum.auto()


def _term(number: Any) -> Any:
    """A size or an argument, as a constant or an expression."""
    number = example(number)
    if isinstance(number, torch.SymInt):
        return number.node.expr
    return number if isinstance(number, bool | int | float) else None


def _is_constant(element: Any) -> bool:
    return isinstance(element, bool | int | float)


def _is_integer(element: Any) -> bool:
    return isinstance(element, sympy.Expr) or (type(element) is int and abs(element) < _MOST_TERM)


def _is_one(size: Any) -> bool:
    return statically_known_true(size == 1)


def _cast(element: Any, dtype: torch.dtype) -> Any:
    if not _is_constant(element):
        return element if dtype == torch.int64 else None
    exact = torch.float64 if isinstance(element, float) else torch.int64
    return without_modes(lambda: torch.tensor(element, dtype=exact).to(dtype).item())


def _folded(node: Node, elements: Sequence[Any]) -> Any:
    """ATen's own result for constants. A tensor of no dimensions stays so, for its dtype's sake."""

    def operand(given: Any, element: Any) -> Any:
        tensor = example(given)
        if not isinstance(tensor, Tensor):
            return element
        return torch.full([1] * min(tensor.ndim, 1), element, dtype=tensor.dtype)

    op: Any = node.target
    return without_modes(lambda: op(*map(operand, node.args, elements), **node.kwargs).item())


class _Elements:
    def __init__(self, module: GraphModule, known_ranges: Any) -> None:
        self._module = module
        self._ranges = dict(known_ranges)
        self._sizes: dict[Any, Any] = {}  # By a position's symbol: that of its axis.
        self._found: dict[tuple[Node, Index], Any] = {}

    def below(self, size: Any) -> Any:
        """A new symbol for any position along an axis."""
        symbol = sympy.Dummy(integer=True)
        self._ranges[symbol] = ValueRanges(0, max(self._bounds(_term(size)).upper - 1, 0))
        self._sizes[symbol] = _term(size)
        return symbol

    def _bounds(self, term: Any) -> Any:
        return bound_sympy(sympy.expand(term), self._ranges)

    def _compare(self, name: str, a: Any, b: Any) -> bool | None:
        bounds = self._bounds(a - b)
        may_be = bounds.lower < 0, bounds.lower <= 0 <= bounds.upper, bounds.upper > 0
        results = {
            x for x, is_possible in zip(_COMPARISONS[name], may_be, strict=True) if is_possible
        }
        return results.pop() if len(results) == 1 else None

    def at(self, value: Any, index: Index) -> Any:
        """The element of a value that is broadcast to the index's rank."""
        if not isinstance(example(value), Tensor):
            return _term(value)
        shape = example(value).shape
        pairs = zip(shape, index[len(index) - len(shape) :], strict=True)
        key = value, tuple(0 if _is_one(size) else position for size, position in pairs)
        if key not in self._found:
            found = self._compute(*key)
            self._found[key] = int(found) if isinstance(found, sympy.Integer) else found
        return self._found[key]

    def _anywhere(self, value: Node) -> Any:
        """Its one constant, if it is that everywhere."""
        found = self.at(value, tuple(map(self.below, example(value).shape)))
        return found if _is_constant(found) else None

    def _compute(self, node: Node, index: Index) -> Any:
        op: Any = node.target
        if node.op == "get_attr":
            constant = getattr(self._module, op)
            return without_modes(constant.item) if constant.numel() == 1 else None
        if getattr(op, "namespace", "") != "aten" or is_random(op):
            return None
        name, dtype = op.overloadpacket.__name__, example(node).dtype
        given = arguments_of(op, node.args, node.kwargs)
        if name in _FILLS:
            return _cast(_FILLS[name], dtype)
        if name in _GIVEN_FILLS:
            return _cast(self.at(node.args[-1], ()), dtype)
        if name in ("_to_copy", "copy"):
            return _cast(self.at(given.get("src", given["self"]), index), dtype)
        if name == "arange":
            start, step = _term(given.get("start", 0)), _term(given.get("step", 1))
            is_whole = _is_integer(start) and _is_integer(step)
            return _cast(start + step * index[0], dtype) if is_whole else None
        if name in ("tril", "triu"):
            side = "le" if name == "tril" else "ge"
            is_kept = self._compare(side, index[-1] - index[-2], _term(given["diagonal"]))
            return self._choose(is_kept, self.at(given["self"], index), 0, dtype)
        if name == "where" or name == "masked_fill":
            names = ("condition", "self", "other") if name == "where" else ("mask", "value", "self")
            condition, a, b = (self.at(given[x], index) for x in names)
            return self._choose(condition, a, b, dtype)
        if name == "cumsum":
            step = _cast(self._anywhere(given["self"]), dtype)
            return step * (index[given["dim"]] + 1) if index and _is_integer(step) else None
        if name == "cat":
            return self._of_cat(given["tensors"], given["dim"] % len(index), index, dtype)
        if name == "index":
            return self._of_index(given["self"], given["indices"], index)
        if torch.Tag.pointwise in op.tags and name not in _SAME_PLACE:
            return self._of_pointwise(node, name, [self.at(x, index) for x in node.args])
        is_cast = "self" in given and getattr(example(given["self"]), "dtype", None) != dtype
        return None if is_cast else self._of_move(node, name, given, list(index))

    def _choose(self, condition: Any, a: Any, b: Any, dtype: torch.dtype) -> Any:
        if condition is None:
            return _cast(a, dtype) if a == b else None
        return _cast(a if condition else b, dtype)

    def _of_pointwise(self, node: Node, name: str, elements: list[Any]) -> Any:
        dtype = example(node).dtype
        if all(map(_is_constant, elements)):
            return _folded(node, elements)
        if name in _ABSORBING and dtype == torch.bool:
            return _ABSORBING[name] if any(x is _ABSORBING[name] for x in elements) else None
        if node.kwargs or len(elements) > 2 or not all(map(_is_integer, elements)):
            return None
        # Beside a narrower tensor, a size or a tensor of no dimensions would be cut short.
        if any(getattr(example(x), "dtype", torch.int64) != torch.int64 for x in node.args):
            return None
        if name in _COMPARISONS:
            return self._compare(name, *elements)
        return sympy.expand(_ARITHMETIC[name](*elements)) if name in _ARITHMETIC else None

    def _of_move(self, node: Node, name: str, given: dict[str, Any], index: list[Any]) -> Any:
        source = given.get("self")
        if name in _SAME_PLACE:
            return self.at(source, tuple(index))
        if name in _RESHAPES:
            old, new = example(source).shape, example(node).shape
            if [_term(x) for x in old if not _is_one(x)] != [
                _term(x) for x in new if not _is_one(x)
            ]:
                return self._anywhere(given["self"])
            moving = (x for x, size in zip(index, new, strict=True) if not _is_one(size))
            index = [0 if _is_one(size) else next(moving) for size in old]
        elif name in ("slice", "select"):
            axis = given["dim"] % example(source).ndim
            start = self._start(given.get("start", given.get("index")), example(source).shape[axis])
            if start is None:
                return self._anywhere(given["self"])
            if name == "select":
                index.insert(axis, start)
            else:
                index[axis] = start + index[axis] * _term(given["step"])
        elif name == "permute":
            axes = [x % len(index) for x in given["dims"]]
            index = [index[axes.index(axis)] for axis in range(len(index))]
        elif name in ("t", "transpose") and index:
            first, second = given.get("dim0", 0), given.get("dim1", -1)
            index[first], index[second] = index[second], index[first]
        else:
            return self._anywhere(given["self"]) if name in _OTHER_MOVES else None
        return self.at(source, tuple(index))

    def _start(self, given: Any, size: Any) -> Any:
        """A negative start counts from the end, and is cut off at the beginning."""
        start = _term(given) or 0
        if self._compare("ge", start, 0):
            return start
        is_inside = self._compare("lt", start, 0) and self._compare("ge", start + _term(size), 0)
        return start + _term(size) if is_inside else None

    def _are_inside(self, indices: Node, size: Any) -> bool:
        """If one were not, eager would raise or count from the end."""
        found = self.at(indices, tuple(map(self.below, example(indices).shape)))
        if example(indices).dtype != torch.int64 or not _is_integer(found):
            return False
        is_position = self._sizes.get(found) == _term(size)
        return is_position or bool(
            self._compare("ge", found, 0) and self._compare("lt", found, _term(size))
        )

    def _of_index(self, source: Node, indices: Sequence[Any], index: Index) -> Any:
        """Only for tensors of indices that are on neighbouring axes."""
        first = next(i for i, x in enumerate(indices) if x is not None)
        tensors, sizes = indices[first:], example(source).shape[first:]
        if None in tensors or not all(map(self._are_inside, tensors, sizes)):
            return None
        end = first + max(example(x).ndim for x in tensors)
        positions = [self.at(x, index[first:end]) for x in tensors]
        return (
            None
            if None in positions
            else self.at(source, (*index[:first], *positions, *index[end:]))
        )

    def _of_cat(self, parts: Sequence[Node], axis: int, index: Index, dtype: torch.dtype) -> Any:
        """One formula must hold in every part that the index may be in."""
        position, start = index[axis], 0
        found = []  # With the position, for a part that has only one.
        for part in parts:
            if example(part).ndim != len(index):
                return None
            size = example(part).shape[axis]
            end = start + _term(size)
            if not (self._compare("lt", position, start) or self._compare("ge", position, end)):
                element = self.at(part, (*index[:axis], position - start, *index[axis + 1 :]))
                found.append((_cast(element, dtype), start if _is_one(size) else None))
            start = end
        if not found or any(element is None for element, _ in found):
            return None
        formula = max(found, key=lambda x: x[1] is None)[0]

        def agrees(element: Any, only: Any) -> bool:
            if only is None or not (isinstance(position, sympy.Symbol) and _is_integer(element)):
                return bool(element == formula)
            return bool(sympy.expand(formula - element).subs(position, only) == 0)

        return formula if all(agrees(*x) for x in found) else None


def _shows(element: Any) -> bool:
    return element is True or (isinstance(element, float) and element == 0)


def _hides(element: Any) -> bool:
    return element is False or (isinstance(element, float) and element <= _HIDING_BIAS)


def pattern_of(recipe: GraphModule, inputs: Sequence[Any], mode: Any) -> Pattern:
    """`recipe` makes the mask, which has two axes or more. `mode` is that of the fake inputs."""
    try:
        with mode, torch.no_grad(), torch._C._DisableAutocast():
            traced = make_fx(torch.func.functionalize(recipe))(*inputs)
        mask = traced.graph.output_node().all_input_nodes[0]
        elements = _Elements(traced, mode.shape_env.var_to_range if mode.shape_env else {})
        *outer, query, key = map(elements.below, example(mask).shape)
        past = elements.at(mask, (*outer, key + query, key))
        future = elements.at(mask, (*outer, query, query + 1 + key))
    except Exception:  # A proof is never needed, so whatever defeats one leaves the mask as it is.
        return Pattern.OTHER
    if _shows(past) and _shows(future):
        return Pattern.OPEN
    return Pattern.CAUSAL if _shows(past) and _hides(future) else Pattern.OTHER
