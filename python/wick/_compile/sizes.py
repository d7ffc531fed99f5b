"""A tensor whose size is read must be stored. So sizes are computed from the inputs' instead."""

import functools
import operator
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._sympy.functions import FloorDiv

from .nodes import SYMBOLIC, add_call, aten, example, replace
from .partition import is_gradient_input

_READERS = (aten.sym_size.int, aten.sym_numel.default)
_OPERATORS = {sympy.Add: operator.add, sympy.Mul: operator.mul, FloorDiv: operator.floordiv}


class Sizes:
    """Makes nodes at the top of the graph that compute sympy's expressions for sizes."""

    def __init__(self, graph: Graph, is_joint: bool = False) -> None:
        self._start = next(x for x in graph.nodes if x.op != "placeholder")
        self._known: dict[Any, Node] = {}
        self._axes: dict[Any, tuple[Node, int]] = {}
        for node in graph.find_nodes(op="placeholder"):
            # A joint graph's forward pass cannot read the gradients.
            value = None if is_gradient_input(node) and is_joint else example(node)
            if isinstance(value, SYMBOLIC):
                self._known.setdefault(value.node.expr, node)
            elif isinstance(value, torch.Tensor) and not value.is_nested:
                for axis, size in enumerate(value.shape):
                    if isinstance(size, SYMBOLIC):
                        self._axes.setdefault(size.node.expr, (node, axis))

    def find(self, wanted: Any) -> Node | int | None:
        if wanted.is_Integer:
            return int(wanted)
        if wanted in self._known:
            return self._known[wanted]
        if wanted in self._axes:
            tensor, axis = self._axes[wanted]
            return self._add(wanted, aten.sym_size.int, tensor, axis, example(tensor).shape[axis])
        if isinstance(wanted, sympy.Pow) and wanted.exp.is_Integer and wanted.exp > 0:
            function, terms = operator.mul, [wanted.base] * int(wanted.exp)
        elif type(wanted) in _OPERATORS:
            function, terms = _OPERATORS[type(wanted)], wanted.args
        else:
            return None
        found = [self.find(term) for term in terms]
        if any(x is None for x in found):
            return None

        def step(a: Any, b: Any) -> Node:
            return self._add(wanted, function, a, b, function(example(a), example(b)))

        made: Any = functools.reduce(step, found)
        return made if isinstance(made, Node) else None

    def _add(self, expression: Any, function: Any, a: Any, b: Any, value: Any) -> Node:
        self._known[expression] = add_call(self._start, function, (a, b), value)
        return self._known[expression]


def compute_sizes_from_inputs(graph: Graph, is_joint: bool = False) -> None:
    readers = [x for x in graph.nodes if x.target in _READERS and isinstance(example(x), SYMBOLIC)]
    sizes = Sizes(graph, is_joint)
    found = {x: sizes.find(example(x).node.expr) for x in readers}
    for old, new in found.items():
        if isinstance(new, Node):
            replace(old, new)
