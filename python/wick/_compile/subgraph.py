"""Some nodes of an FX graph, as the engine's graph builder takes them.

Each call keeps ATen's name and arguments. The engine's own table says what those mean.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node

from .. import _core, _values
from .._aten.calls import ENUMERATORS
from .._errors import CannotFuse
from .nodes import Layout, arguments_of, device_of, example, hint, is_getitem, laid_out
from .rounding import is_rounded

_CONSTANTS = (type(None), bool, int, float, complex, str)


def _gpu_of(device: Any) -> int:
    """A GPU's number, or -1 for the CPU."""
    kind = device.type
    if kind not in ("cpu", "cuda") or (kind == "cuda" and torch.version.hip):
        raise CannotFuse(f"wick does not run on {device}")
    return -1 if kind == "cpu" else device.index


def _described(value: Any) -> Any:
    """An example of an argument, in the form that `_core.Function` takes."""
    if not isinstance(value, Tensor):
        if type(hint(value)) not in (bool, int, float):
            raise CannotFuse(f"an operand is a {type(value).__name__}")
        return hint(value)
    if value.dtype not in ENUMERATORS:
        raise CannotFuse(f"wick lacks {value.dtype}")
    if value.layout != torch.strided or value.is_nested or value.is_conj() or value.is_neg():
        raise CannotFuse("a tensor is not plain strided memory")
    return _gpu_of(value.device), ENUMERATORS[value.dtype], *Layout.of(value)


class Source(NamedTuple):
    """What the engine is told of a subgraph. It holds no node."""

    graph: _values.Graph
    examples: tuple[Any, ...]
    inputs: tuple[Any, ...]
    place: tuple[int]

    def function(self) -> _core.Function:
        return _core.Function(self.graph, None, self.examples)


class Subgraph:
    """`inputs` and `place` are the arguments of the function's `probe` and `prepare`."""

    def __init__(self, inputs: Sequence[Node], nodes: Sequence[Node], results: Sequence[Node]):
        self._nodes: list[_values.Node] = [("input", f"x{i}", ()) for i in range(len(inputs))]
        self._indices = {node: i for i, node in enumerate(inputs)}
        for node in nodes:
            index = self._add_node(node)
            if is_rounded(node) and node not in results:  # A result is rounded as it is stored.
                index = self._round(index, example(node).dtype)
            self._indices[node] = index
        returned = [pair for node in results for pair in self._tensors_of(node)]
        self._graph = tuple(self._nodes), tuple(index for index, _ in returned)
        self.inputs = tuple(_described(example(node)) for node in inputs)
        self._examples = (*self.inputs, *(_described(tensor) for _, tensor in returned))
        self.place = (_gpu_of(device_of(nodes[-1])),)

    def key(self) -> str:
        """Equal for subgraphs that one function can serve, whatever numbers their inputs were.

        It is a repr, since == cannot tell the constant 1 from 1.0, or 0.0 from -0.0.
        """
        types = [x if isinstance(x, tuple) else type(x) for x in self._examples]
        return repr((self._graph, types, self.place))

    def source(self) -> Source:
        return Source(self._graph, self._examples, self.inputs, self.place)

    def function(self) -> _core.Function:
        return self.source().function()

    def _tensors_of(self, node: Node) -> list[tuple[int, Tensor]]:
        if isinstance(example(node), Tensor):
            return [(self._indices[node], example(node))]
        items = [(i, x) for i, x in enumerate(example(node)) if isinstance(x, Tensor)]
        return [(self._call("aten::__getitem__", node, i), x) for i, x in items]

    def _add_node(self, node: Node) -> int:
        op = node.target
        if op is laid_out:  # Every result gets its example's layout, so a plain copy will do.
            return self._call("aten::clone", node.args[0], None)
        if isinstance(op, OpOverload):
            return self._call(op._schema.name, *arguments_of(op, node.args, node.kwargs).values())
        name = "aten::__getitem__" if is_getitem(node) else getattr(op, "aten_name", str(op))
        return self._call(name, *node.args)

    def _round(self, index: int, half: torch.dtype) -> int:
        """The engine computes halves as floats, and rounds one only to store it or to cast it."""
        for dtype in (torch.float32, half):
            options = map(self._operand, (dtype, False, False, None))
            index = self._add("aten", "aten::to", (index, *options))
        return index

    def _call(self, name: str, *operands: Any) -> int:
        return self._add("aten", name, tuple(map(self._operand, operands)))

    def _operand(self, value: Any) -> int:
        if type(value) in _CONSTANTS:
            return self._add("constant", value)
        if isinstance(value, Node):
            return self._indices[value]
        if isinstance(value, list | tuple):
            return self._add("list", None, tuple(map(self._operand, value)))
        if isinstance(value, torch.device):  # A group has one device, so none need be named.
            return self._add("constant", None)
        is_enumerator = isinstance(value, torch.dtype | torch.layout | torch.memory_format)
        if not is_enumerator or value not in ENUMERATORS:
            raise CannotFuse(f"wick takes no such operand as {value!r}")
        return self._add("constant", ENUMERATORS[value])

    def _add(self, kind: str, detail: Any, operands: tuple[int, ...] = ()) -> int:
        self._nodes.append((kind, detail, operands))
        return len(self._nodes) - 1
