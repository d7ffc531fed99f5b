"""`widen` and `stochastic_round` in a graph of torch.compile's.

Both read a half as it was before it was rounded, which no operator of PyTorch's can give. So the
work that leads to them is traced a second time, in float32. A back end drops what nothing reads.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._aliases import root_of
from ._tables import operators_with
from ._values import Graph, PerPosition, at_each, is_torch

READERS = ("widen", "stochastic_round")
_HALVES = (torch.float16, torch.bfloat16)
# Their halves are exact: they are rounded at once, or are not computed from other halves.
_EXACT = {"view_dtype", "widen"}.union(
    *map(operators_with, ("RANDOM", "CREATES", "INTEGRAL", "METADATA", "UPDATES_OPERANDS"))
)
_CASTS = {"to": 0, "type_as": 0, "copy": 1}  # The place of the source among the operands.
_LOW_BITS = 2**32 - 1
_FLOAT32_EXPONENT = 0x7F800000


def _is_half(value: Any) -> bool:
    return is_torch(value) and value.dtype in _HALVES


def _widened(value: Any) -> Any:
    if type(value) in (list, PerPosition):
        return type(value)(map(_widened, value))
    return value.float() if _is_half(value) else value


def _after_cast(cast: Any, source: Any, wide: Any) -> Any:
    """A cast rounds, unless it has nothing to do."""
    is_idle = _is_half(source) and source.dtype == cast.dtype
    return wide.expand_as(cast) if is_idle else _widened(cast)


class Unrounded:
    """The float32 values behind a formula's halves, by node."""

    def __init__(self, graph: Graph, operate: Callable[[str, list[Any]], Any]) -> None:
        self._nodes, self._operate = graph[0], operate
        self._known: dict[int, Any] = {}
        read = {
            self._tensor_of(operands[0])
            for kind, name, operands in self._nodes
            if kind == "op" and name.removesuffix("_") in READERS
        }
        # A half that is returned or updated reads as it is stored, unless those read it themselves.
        returned = set(map(self._tensor_of, graph[1]))
        needed = set(read)
        self._traced: set[int] = set()
        for index, (kind, name, operands) in reversed(list(enumerate(self._nodes))):
            tensor = self._tensor_of(index)
            if kind != "op" or tensor not in needed or name.removesuffix("_") in _EXACT:
                continue
            if tensor in read or not (tensor in returned or name.endswith("_")):
                self._traced.add(index)
                needed.update(map(self._tensor_of, operands))

    def _tensor_of(self, index: int) -> int:
        """An update gives its own operand back, so several nodes can be one tensor."""
        return root_of(self._nodes, index, set())

    def of(self, index: int, value: Any) -> Any:
        """A node's value, with each half as a float32."""
        known = self._known.get(self._tensor_of(index))
        return _widened(value) if known is None else known

    def follow(self, index: int, operands: list[Any]) -> None:
        """Traces an operator in float32, if that is needed. It must not have run yet."""
        _, name, indices = self._nodes[index]
        is_traced = index in self._traced
        wide = self._computed(name.removesuffix("_"), indices, operands) if is_traced else None
        if name.endswith("_"):
            owner = root_of(self._nodes, index)
            self._known = {i: x for i, x in self._known.items() if root_of(self._nodes, i) != owner}
        if wide is not None:
            self._known[self._tensor_of(index)] = wide

    def _computed(self, name: str, indices: tuple[int, ...], operands: list[Any]) -> Any:
        wides = list(map(self.of, indices, operands))
        if (source := _CASTS.get(name)) is None:
            return self._operate(name, wides)
        return at_each(_after_cast, self._operate(name, operands), operands[source], wides[source])


def widened(wide: Any, value: Any) -> Any:
    if not is_torch(value):
        return value
    return wide.to(torch.float32, copy=True) if _is_half(value) else value.clone()


def _hashed(words: Tensor) -> Tensor:
    """Of the low 32 bits of each. The factors have 31 bits, so that no product overflows."""
    words = words & _LOW_BITS
    words = (words ^ words >> 16) * 0x21F0AAAD & _LOW_BITS
    words = (words ^ words >> 15) * 0x735A2D97 & _LOW_BITS
    return words ^ words >> 15


def rounded_stochastically(wide: Any, value: Any, seed: Tensor) -> Any:
    """In plain arithmetic, which any back end fuses, and which may be computed again."""
    if not _is_half(value):
        return widened(wide, value)
    start = _hashed(_hashed(seed) ^ seed >> 32)
    words = _hashed(torch.arange(value.numel(), device=value.device) + start)
    chance = (words >> 8).view(value.shape).float() * 2.0**-24

    wide = wide.float()
    size, limits = wide.detach().abs(), torch.finfo(value.dtype)
    binade = (size.view(torch.int32) & _FLOAT32_EXPONENT).view(torch.float32)
    spacing = binade.clamp(min=limits.smallest_normal) * limits.eps
    excess = size - (size / spacing).floor() * spacing
    change = torch.where(excess / spacing > chance, spacing - excess, -excess)
    # The change is a constant, so the gradient passes through. A zero keeps its sign.
    return torch.where(excess > 0, wide + change * wide.detach().sign(), wide).to(value.dtype)
