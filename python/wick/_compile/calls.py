"""The checks of eager's that AOTAutograd drops as it traces. So these read Dynamo's graph."""

import operator
import sys
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from .nodes import graphs_in, is_in_place, seen_by_dynamo, tensors_in
from .rehearsal import error_of_call


def _checked_one_hot(classes: Tensor, count: int) -> Tensor:
    """A gather checks its indices, and fuses."""
    checked = torch.arange(count, device=classes.device).gather(0, classes.flatten())
    return torch.nn.functional.one_hot(checked.view(classes.shape), count)


def check_classes(module: GraphModule) -> None:
    """It is traced as a comparison, which gives a row of zeros for a class that is out of range."""
    for graph in graphs_in(module):
        for node in graph.graph.find_nodes(op="call_function", target=torch.nn.functional.one_hot):
            given = dict(zip(("input", "num_classes"), node.args, strict=False)) | dict(node.kwargs)
            count = given.get("num_classes", -1)
            if "input" in given and count != -1:
                node.target, node.args, node.kwargs = _checked_one_hot, (given["input"], count), {}
                graph.recompile()


def _may_not_cast(args: Any, kwargs: Any) -> bool:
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
    if node.op == "call_method":
        owner, function = Tensor, getattr(Tensor, function, None)
    elif isinstance(function, BuiltinFunctionType):
        owner = sys.modules.get(function.__module__)
    else:
        return False
    if not callable(function) or not ("out" in node.kwargs or is_in_place(node.target)):
        return False
    args, kwargs = map_arg((node.args, node.kwargs), seen_by_dynamo)
    error = _may_not_cast(args, kwargs) and error_of_call(function, args, kwargs)
    if not error:
        return False
    twin = function if "out" in kwargs else _out_of_place(function, owner)
    others = {name: value for name, value in kwargs.items() if name != "out"}
    return callable(twin) and error != error_of_call(twin, args, others)


def writes_what_does_not_fit(module: GraphModule) -> bool:
    """Such as a float into a tensor of integers, which AOTAutograd would cast."""
    return any(_is_refused(x) for graph in graphs_in(module) for x in graph.graph.nodes)
