"""Programs as bytes. They are only ever read from wick's cache, which no other user can write."""

import functools
import io
import operator
import pickle
from typing import Any, NamedTuple

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses import FakeTensor
from torch.fx import Graph, GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from .cache_key import NotStored
from .group import Group, Recipe, groups_from
from .nodes import SYMBOLIC
from .program import Value, substituted


def _operator_named(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def _group_from(recipe: Recipe) -> Group:
    return groups_from([recipe])[0]


def _loses_attributes(value: Any) -> bool:
    """An object of PyTorch's C++ is stored without those that Python gave it, as a schema is."""
    is_bound = type(type(value)).__name__ == "pybind11_type"
    return is_bound and bool(getattr(value, "__dict__", None))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, OpOverload | OpOverloadPacket):
            return _operator_named, (str(value),)
        if isinstance(value, HigherOrderOperator):
            return _operator_named, (f"{value.namespace}.{value.name()}",)
        if isinstance(value, Group):
            return _group_from, (value.recipe,)
        if isinstance(value, GraphModule):
            return PlainGraph.deserialize, (PlainGraph.of(value),)
        if isinstance(value, (Node, FakeTensor, *SYMBOLIC)) or _loses_attributes(value):
            raise NotStored(f"its program holds a {type(value).__name__}")
        return NotImplemented


def dumps(value: Any) -> bytes:
    """`pickle.loads` reads it, and starts to compile each group that it meets."""
    file = io.BytesIO()
    with _disable_current_modes():  # A constant on a GPU is copied, which a fake mode refuses.
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


class PlainGraph(NamedTuple):
    """A graph without its examples. PyTorch would store its code, and trace that again."""

    nodes: list[tuple[str, Any, Any, Any, str]]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, module: GraphModule) -> "PlainGraph":
        values = {node: Value(i) for i, node in enumerate(module.graph.nodes)}
        plain = functools.partial(substituted, kind=Node, function=values.__getitem__)
        nodes = [(x.op, x.target, plain(x.args), plain(x.kwargs), x.name) for x in values]
        names = [str(x.target) for x in values if x.op in ("get_attr", "call_module")]
        return cls(nodes, {name: operator.attrgetter(name)(module) for name in names})

    def deserialize(self) -> GraphModule:
        graph = Graph()
        made: list[Node] = []
        for op, target, *arguments, name in self.nodes:
            args, kwargs = substituted(arguments, Value, lambda x: made[x.number])
            made.append(graph.create_node(op, target, args, kwargs, name))
        return GraphModule(self.attributes, graph)


class Deferred(NamedTuple):
    """Something that few processes need, and that the others need not read."""

    pickled: bytes

    def deserialize(self) -> Any:
        with _disable_current_modes():
            return pickle.loads(self.pickled)
