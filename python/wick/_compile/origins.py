"""Where a value of Dynamo's graph comes from, through updates in place and into subgraphs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from .higher_order import subgraph_of
from .nodes import SYMBOLIC, dynamo_example, is_in_place, tensors_in

_PLAIN_MODULES = "torch torch._C._nn torch.nn.functional torch.functional _operator builtins"
_OTHER_UPDATES = ("setitem", "__setitem__", "ilshift", "irshift", "imatmul")
_RESHAPES_IN_PLACE = """
    squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_ as_strided_ resize_ resize_as_ set_
"""
# These run a subgraph once, on their last operands.
_WRAPPERS = ("invoke_subgraph", "tag_activation_checkpoint")


def _storages(node: Node) -> list[int]:
    tensors = tensors_in(dynamo_example(node))
    return [x.untyped_storage()._cdata for x in tensors if x.layout == torch.strided]


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _is_plain_call(node: Node) -> bool:
    """Whether it is a call of PyTorch's or Python's own, whose name says if it writes."""
    if isinstance(node.target, OpOverload):
        return node.target.namespace == "aten" and not node.target._schema.is_mutable
    module = getattr(node.target, "__module__", None)
    return node.op == "call_method" or (
        node.op == "call_function" and module in _PLAIN_MODULES.split()
    )


def _written_by_plain_call(node: Node) -> list[Any]:
    code = getattr(node.target, "__code__", None)
    is_asked = any(x is True for x in (*node.args, *node.kwargs.values()))
    has_flag = code is not None and "inplace" in code.co_varnames and is_asked
    if has_flag or is_in_place(node.target) or _name(node) in _OTHER_UPDATES:
        return tree_leaves(node.args[:1] or node.kwargs)
    return tree_leaves(node.kwargs.get("out"))


def _read_for_values(node: Node) -> list[Node]:
    """Leaves out a tensor that only lends its shape, dtype or device to a new one."""
    lends = _name(node).startswith("new_") or _name(node).endswith("_like")
    return [x for x in node.all_input_nodes if not (lends and node.args[:1] == (x,))]


class Origins:
    def __init__(self, module: GraphModule) -> None:
        self._root = module.graph
        self._position: dict[Node, int] = {}  # A subgraph's nodes count at its first call.
        self._writers: dict[int, list[Node]] = defaultdict(list)  # By storage.
        self._passed: dict[Node, set[Any]] = defaultdict(set)  # By a subgraph's placeholder.
        self._visit(module)

    def _visit(self, module: GraphModule) -> None:
        for node in module.graph.nodes:
            if node in self._position:
                return
            for written in list(self._written_by(module, node)):
                for storage in _storages(written) if isinstance(written, Node) else ():
                    self._writers[storage].append(node)
            self._position[node] = len(self._position)

    def _written_by(self, module: GraphModule, node: Node) -> Iterator[Any]:
        if _is_plain_call(node):
            yield from _written_by_plain_call(node)
            return
        subgraphs = [y for x in node.all_input_nodes if (y := subgraph_of(module, x))]
        for subgraph in subgraphs:
            self._visit(subgraph)
        inputs = [x for each in subgraphs for x in each.graph.find_nodes(op="placeholder")]
        is_wrapper = isinstance(node.target, HigherOrderOperator) and _name(node) in _WRAPPERS
        for inner, outer in zip(inputs[::-1], node.args[::-1], strict=False) if is_wrapper else ():
            self._passed[inner].add(outer)
        if node.op != "output" and (not subgraphs or any(map(self.writers_of, inputs))):
            yield from node.all_input_nodes

    def writers_of(self, node: Node) -> list[Node]:
        """The calls that may update its memory, at any time."""
        return [x for storage in _storages(node) for x in self._writers.get(storage, ())]

    def is_reshaped(self, node: Node) -> bool:
        """If so, its example has the shape that it ends with, and not the one that it had."""
        return any(_name(x) in _RESHAPES_IN_PLACE.split() for x in self.writers_of(node))

    def _passed_as(self, placeholder: Node) -> Node | None:
        passed = list(self._passed.get(placeholder, ()))
        return passed[0] if len(passed) == 1 and isinstance(passed[0], Node) else None

    def _makers(self, value: Node, reader: Node) -> set[Node] | None:
        makers: set[Node] = set()
        waiting = [value]
        while waiting:
            node = waiting.pop()
            if node in makers or isinstance(dynamo_example(node), SYMBOLIC):
                continue
            makers.add(node)
            writers = self.writers_of(node)
            for writer in writers:
                is_earlier = self._position[writer] < self._position[reader]
                if not is_earlier or writer.graph is not self._root:
                    return None
            if outer := self._passed_as(node):
                waiting += [outer, *writers]
            elif _is_plain_call(node):
                waiting += [*_read_for_values(node), *writers]
            else:
                return None
        return makers

    def recipe(self, value: Node, reader: Node) -> tuple[GraphModule, list[Any]] | None:
        """A graph that makes the value as `reader` sees it, and examples of that graph's inputs.

        None unless the value depends on sizes alone, and on no tensor's elements.
        """
        makers = self._makers(value, reader)
        if makers is None:
            return None
        graph = Graph()
        nodes = sorted(makers, key=self._position.__getitem__)
        inputs = {x: None for node in nodes for x in node.all_input_nodes if x not in makers}
        copies = {x: graph.placeholder(f"input_{i}") for i, x in enumerate(inputs)}
        for node in nodes:
            outer = self._passed_as(node)
            copies[node] = copies[outer] if outer else graph.node_copy(node, copies.__getitem__)
        graph.output(copies[value])
        return GraphModule({}, graph), list(map(dynamo_example, inputs))
