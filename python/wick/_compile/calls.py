"""The checks of eager's that AOTAutograd drops as it traces. So these read Dynamo's graph."""

import re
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


def _may_not_cast(node: Node, args: Any, kwargs: Any) -> bool:
    if "out" in kwargs:
        return len({x.dtype for x in tensors_in(tree_leaves((args, kwargs)))}) > 1
    if not is_in_place(node.target):
        return False
    operands = tree_leaves((args, kwargs))
    has_integers = any(not x.is_floating_point() for x in tensors_in(tree_leaves(args[:1])))
    has_complex = any(x.is_complex() for x in tensors_in(operands))
    return has_integers or has_complex or any(isinstance(x, complex) for x in operands)


def _is_refused(node: Node) -> bool:
    function: Any = node.target
    if node.op == "call_method":
        function = getattr(Tensor, str(node.target), None)
    elif not isinstance(function, BuiltinFunctionType):
        return False
    args, kwargs = map_arg((node.args, node.kwargs), seen_by_dynamo)
    if not callable(function) or not _may_not_cast(node, args, kwargs):
        return False
    # Any other error may be of the miniatures' sizes.
    return bool(re.search("cast|dtype|scalar type", error_of_call(function, args, kwargs)))


def writes_what_does_not_fit(module: GraphModule) -> bool:
    """Such as a float into a tensor of integers, which AOTAutograd would cast."""
    return any(_is_refused(x) for graph in graphs_in(module) for x in graph.graph.nodes)
