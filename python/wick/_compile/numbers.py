"""Python's arithmetic raises for some numbers, and Dynamo traces it as if it never did.

AOTAutograd then turns some of it into tensors' arithmetic, where such an error is a NaN.
"""

import math
import operator
from typing import Any

import torch
from torch.fx import GraphModule, map_arg
from torch.fx.experimental.symbolic_shapes import guard_or_true

from .nodes import SYMBOLIC, graphs_in, seen_by_dynamo


def _has_divisor(_: Any, divisor: Any) -> Any:
    return divisor != 0


def _has_root(number: Any) -> Any:
    return number >= 0


def _has_power(base: Any, exponent: Any) -> Any:
    is_whole = isinstance(exponent, int | torch.SymInt)
    return (exponent >= 0) | (base != 0) if is_whole else base > 0


_CONDITIONS: dict[Any, Any] = {
    operator.truediv: _has_divisor,
    operator.floordiv: _has_divisor,
    operator.mod: _has_divisor,
    operator.itruediv: _has_divisor,
    operator.ifloordiv: _has_divisor,
    operator.imod: _has_divisor,
    operator.pow: _has_power,
    operator.ipow: _has_power,
    math.sqrt: _has_root,
    torch.sym_sqrt: _has_root,
}


def guard_arithmetic(module: GraphModule) -> None:
    """A call with such a number is traced anew, and so raises, or takes its `except`."""
    for child in graphs_in(module):
        for node in child.graph.nodes:
            if node.target in _CONDITIONS and isinstance(seen_by_dynamo(node), SYMBOLIC):
                guard_or_true(_CONDITIONS[node.target](*map_arg(node.args, seen_by_dynamo)))
