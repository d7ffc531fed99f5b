"""Keeps the errors of eager's that tracing would drop. These passes read Dynamo's graph."""

import math
import operator
import sys
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import guard_or_true
from torch.utils._pytree import tree_leaves

from .._aten.miniatures import error_of_call
from .nodes import SYMBOLIC, calls_of, dynamo_example, graphs_in, is_in_place, tensors_in


def _checked_one_hot(classes: Tensor, count: int) -> Tensor:
    """A gather checks its indices, and fuses."""
    checked = torch.arange(count, device=classes.device).gather(0, classes.flatten())
    return torch.nn.functional.one_hot(checked.view(classes.shape), count)


def check_one_hot_classes(module: GraphModule) -> None:
    """one_hot is traced as a comparison, which gives zeros for a class that is out of range."""
    for graph in graphs_in(module):
        for node in calls_of(graph.graph, torch.nn.functional.one_hot):
            given = dict(zip(("input", "num_classes"), node.args, strict=False)) | dict(node.kwargs)
            count = given.get("num_classes", -1)
            if "input" in given and count != -1:
                node.target, node.args, node.kwargs = _checked_one_hot, (given["input"], count), {}
                graph.recompile()


def _may_not_cast(args: Any, kwargs: Any) -> bool:
    """A quick test, which spares most calls a run on miniatures."""
    operands = tree_leaves((args, kwargs))
    if "out" in kwargs:
        return len({x.dtype for x in tensors_in(operands)}) > 1
    has_integers = any(not x.is_floating_point() for x in tensors_in(tree_leaves(args[:1])))
    has_complex = any(x.is_complex() for x in tensors_in(operands))
    return has_integers or has_complex or any(isinstance(x, complex) for x in operands)


def _out_of_place(function: Any, owner: Any) -> Any:
    """Such as `add` for `add_`, `iadd` or `__iadd__`. None if there is no such function."""
    name = function.__name__
    if name.endswith("_") and not name.startswith("__"):
        return getattr(owner, name[:-1], None)
    return getattr(operator, f"__{name.strip('_').removeprefix('i')}__", None)


def _is_refused(node: Node) -> bool:
    """Whether eager refuses the call for the sake of the tensor that it writes to.

    An error that the call also gives when it makes a new tensor is left alone. Either the compiled
    graph, which makes that call, gives it too, or it comes only of the miniatures' sizes.
    """
    function: Any = node.target
    owner: Any = Tensor
    if node.op == "call_method":
        function = getattr(Tensor, function, None)
    elif isinstance(function, BuiltinFunctionType):
        owner = sys.modules.get(function.__module__)
    else:
        return False
    if not callable(function) or not ("out" in node.kwargs or is_in_place(node.target)):
        return False
    args, kwargs = map_arg((node.args, node.kwargs), dynamo_example)
    error = _may_not_cast(args, kwargs) and error_of_call(function, args, kwargs)
    if not error:
        return False
    twin = function if "out" in kwargs else _out_of_place(function, owner)
    others = {name: value for name, value in kwargs.items() if name != "out"}
    return callable(twin) and error != error_of_call(twin, args, others)


def has_refused_write(module: GraphModule) -> bool:
    """Such as of a float into a tensor of integers, where AOTAutograd would add a cast."""
    return any(_is_refused(x) for graph in graphs_in(module) for x in graph.graph.nodes)


def _has_power(base: Any, exponent: Any) -> Any:
    is_whole = isinstance(exponent, int | torch.SymInt)
    return (exponent >= 0) | (base != 0) if is_whole else base > 0


_DIVISIONS = ("truediv", "floordiv", "mod", "itruediv", "ifloordiv", "imod")
# By function of Python's numbers: whether it takes the given ones.
_DOMAINS: dict[Any, Any] = {
    **{getattr(operator, name): lambda _, divisor: divisor != 0 for name in _DIVISIONS},
    **dict.fromkeys((operator.pow, operator.ipow), _has_power),
    **dict.fromkeys((math.sqrt, torch.sym_sqrt), lambda number: number >= 0),
}


def guard_arithmetic(module: GraphModule) -> None:
    """Python's arithmetic raises for some numbers, but is traced as tensors', which gives a NaN.

    With this guard, a call with such a number is traced anew, and so raises or takes its `except`.
    """
    for child in graphs_in(module):
        for node in child.graph.nodes:
            if node.target in _DOMAINS and isinstance(dynamo_example(node), SYMBOLIC):
                guard_or_true(_DOMAINS[node.target](*map_arg(node.args, dynamo_example)))
