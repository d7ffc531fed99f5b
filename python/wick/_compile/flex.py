"""Hands each flex_attention, forward or backward, to PyTorch's own compiler: that node alone.

Uncompiled, the operator stores every score.
"""

import copy
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch.fx import Graph, GraphModule, Node

from .._fallback import Fallbacks
from .higher_order import subgraph_of
from .nodes import add_call, example, graphs_in, is_getitem

_NAMES = ("flex_attention", "flex_attention_backward")


class FlexKernel:
    """Takes a call's tensors and sizes, and gives those of its results that are used."""

    def __init__(self, name: str, module: GraphModule, inputs: list[Any]) -> None:
        self.__name__ = name
        self.failure = ""
        self._fallbacks = Fallbacks(name)
        self._run: Callable[..., Any] = module
        try:
            self._run = _compiled_by_inductor(module, inputs)
        except Exception as error:  # Such as for float64, or on a machine with no C++ compiler.
            words = str(error).strip().partition("\n")[0]
            self.failure = f"PyTorch cannot compile it, so it stores every score: {words}"

    def __call__(self, *inputs: Any) -> Any:
        with torch.no_grad():
            results = self._run(*inputs)
        if self.failure:
            self._fallbacks.note(self.failure)
        return results


def _compiled_by_inductor(module: GraphModule, inputs: list[Any]) -> Any:
    from torch._inductor.compile_fx import compile_fx  # It takes seconds to import.

    # The CPU's kernel has scratch memory for this many threads. Unless the number is among the
    # settings, PyTorch's cache serves a kernel that was made for fewer, which overruns the heap.
    settings = {"triton.cudagraphs": False, "cpp.threads": torch.get_num_threads()}
    # It traces anew, with its own decompositions, and would overwrite the outer graph's context.
    with tracing(TracingContext(detect_fake_mode(inputs))), torch.no_grad():
        return compile_fx(copy.deepcopy(module), inputs, config_patches=settings)


def _items_of(node: Node) -> Iterator[Node]:
    """The gradients of captured tensors are a tuple within the results."""
    for item in filter(is_getitem, node.users):
        yield item
        yield from _items_of(item)


def _alone(module: GraphModule, node: Node, results: list[Node]) -> tuple[GraphModule, list[Node]]:
    """A graph of that node alone, with no name from its own, and the operands that it takes."""
    graph = Graph()
    subgraphs = {x: subgraph_of(module, x) for x in node.all_input_nodes}
    operands = [x for x, subgraph in subgraphs.items() if subgraph is None]
    copies = {x: graph.placeholder(f"operand_{i}") for i, x in enumerate(operands)}
    for old, new in copies.items():
        new.meta["val"] = example(old)
    attributes = {}
    for source in (x for x in subgraphs if x not in copies):
        copies[source] = graph.get_attr(f"function_{len(copies)}")
        attributes[str(copies[source].target)] = subgraphs[source]
    for old in (node, *_items_of(node)):
        args, kwargs = torch.fx.map_arg((old.args, old.kwargs), copies.__getitem__)
        copies[old] = graph.call_function(old.target, args, kwargs)  # type: ignore[arg-type]
    graph.output(tuple(copies[x] for x in results))
    graph.eliminate_dead_code()
    return GraphModule(attributes, graph), operands


def _described(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.dtype, value.device, value.shape, value.stride(), value.storage_offset()
    return value


def _key(alone: GraphModule, inputs: list[Any]) -> str:
    """Equal for the calls of equal layers. A constant tensor is equal only to itself."""
    graphs = graphs_in(alone)
    held = (
        operator.attrgetter(node.target)(x)
        for x in graphs
        for node in x.graph.find_nodes(op="get_attr")
    )
    constants = [id(x) for x in held if not isinstance(x, GraphModule)]
    code = [x.graph.python_code("self").src for x in graphs]
    return repr((code, constants, list(map(_described, inputs))))


def compile_flex_attention(module: GraphModule) -> None:
    kernels: dict[str, FlexKernel] = {}
    for node in list(module.graph.nodes):
        if not isinstance(node.target, torch._ops.HigherOrderOperator):
            continue
        if node.target.name() not in _NAMES:
            continue
        items = list(_items_of(node))
        results = [x for x in items if not all(map(is_getitem, x.users))]
        alone, operands = _alone(module, node, results)
        inputs = list(map(example, operands))
        key = _key(alone, inputs)
        if key not in kernels:
            kernels[key] = FlexKernel(node.target.name(), alone, inputs)
        call = add_call(node, kernels[key], tuple(operands), tuple(map(example, results)))
        for index, old in enumerate(results):
            old.replace_all_uses_with(add_call(node, operator.getitem, (call, index), example(old)))
        for old in (*reversed(items), node):
            module.graph.erase_node(old)
