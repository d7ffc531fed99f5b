"""The graph that one run of a function records."""

import enum
import sys
from typing import Any

from .. import _core
from .._errors import CannotFuse
from .._values import Node, devices_of, dtype_name, is_remote, is_torch
from .guards import Guards, Register

# These stay literals wherever they are, for the fast paths that depend on them.
_COMMON_LITERALS = (-1, -0.5, 0, 0.5, 1, 2, 3)


class Detail(enum.IntEnum):
    """How much a trace has looked at its tensors, and so holds them to."""

    NOTHING = 0
    KINDS = 1  # Dtypes, devices and ranks.
    SIZES = 2


class Trace:
    """`position` is the one of the lists whose tensors and numbers serve as examples."""

    def __init__(self, guards: Guards, position: int) -> None:
        self.guards, self.position = guards, position
        self.nodes: list[Node] = []
        self.inputs: dict[Register, int] = {}  # Their nodes, in order.
        self.tensors: list[Register] = []  # Every tensor that the function has been shown.
        # The operators that chose their own dtype: the result, and the operands that are tensors.
        self.promotions: list[tuple[int, list[int]]] = []
        self.tracked: set[Register] = set()  # Those that a gradient would flow from.
        self.detail = Detail.NOTHING
        # Once the function has a number's value, any literal may have come from it.
        self.distrusts_literals = False
        self._layouts: dict[int, tuple[str, tuple[int, ...]]] = {}

    def example(self, register: Register) -> Any:
        value = self.guards.value(register)
        return value[self.position] if register.per_position else value

    def add(self, kind: str, detail: Any, operands: tuple[int, ...] = ()) -> int:
        self.nodes.append((kind, detail, operands))
        return len(self.nodes) - 1

    def input(self, register: Register, name: str) -> int:
        if register not in self.inputs:
            self.inputs[register] = self.add("input", name)
        return self.inputs[register]

    def literal(self, value: Any) -> int:
        is_number = type(value) in (int, float, complex)
        if is_number and self.distrusts_literals and value not in _COMMON_LITERALS:
            return self.input(self.guards.constant(value), "a number")
        return self.add("constant", value)

    def decide(self, register: Register) -> Any:
        """The value of a register, which later calls are then held to."""
        self.guards.pin(register)
        return self.example(register)

    def look(self, detail: Detail) -> None:
        self.detail = max(self.detail, detail)

    def layout(self, node: int, detail: Detail) -> tuple[str, tuple[int, ...]]:
        """The dtype and the shape of a tensor, of which only so much detail may be used."""
        self.look(detail)
        if node not in self._layouts:
            self._layouts[node] = self._infer(node)
        return self._layouts[node]

    def _infer(self, node: int) -> tuple[str, tuple[int, ...]]:
        for register, own in self.inputs.items():
            example = self.example(register)
            if own == node and (name := dtype_name(example.dtype)):
                return name, tuple(example.shape)
        examples = tuple(self.example(register) for register in self.inputs)
        if any(map(is_remote, examples)):
            names = (name for kind, name, _ in self.nodes if kind == "input")
            devices_of(zip(names, examples, strict=True))
        layouts, pinned = _core.Function((tuple(self.nodes), (node,))).infer(examples, ())
        for register, is_pinned in zip(self.inputs, pinned, strict=True):
            if is_pinned:
                self.guards.pin(register)
        return layouts[0]

    def device(self) -> Any:
        """That of PyTorch's tensors, apart from CPU ones with no dimensions."""
        self.look(Detail.KINDS)
        tensors = [x for x in map(self.example, self.tensors) if is_torch(x)]
        found = {x.device for x in tensors if x.ndim or x.device.type != "cpu"}
        if len(found) > 1:
            raise CannotFuse("its tensors are on several devices")
        return found.pop() if found else sys.modules["torch"].device("cpu")
