"""Compiles the graphs that higher-order operators call: branches, loops' bodies and regions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.associative_scan import generic_associative_scan
from torch._higher_order_ops.base_hop import BaseHOP
from torch._higher_order_ops.map import map_dense
from torch._higher_order_ops.scan import generic_scan
from torch._higher_order_ops.while_loop import while_loop_dense
from torch._ops import HigherOrderOperator
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from .decompositions import decompositions
from .nodes import (
    add_call,
    calls_of,
    evaluate,
    example,
    is_alias,
    is_getitem,
    replace,
    tensors_in,
)

Function = Callable[..., Any]


def subgraph_of(module: GraphModule, node: Any) -> GraphModule | None:
    """The graph that an operand names, if it names one."""
    if not isinstance(node, Node) or node.op != "get_attr":
        return None
    found = operator.attrgetter(str(node.target))(module)
    return found if isinstance(found, GraphModule) else None


def live_copy_of(module: GraphModule) -> GraphModule:
    """A copy without dead code, which AOTAutograd removes only from the outermost graph."""
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    copy = GraphModule(module, graph)
    graph.eliminate_dead_code()
    return copy


# ---- The operators, without the dispatcher, which costs more than a small subgraph's kernels ----


def invoke_subgraph(region: Function, _: str, *operands: Any) -> Any:
    return region(*operands)


def call_subgraph(subgraph: Function, *operands: Any, **_: Any) -> Any:
    return subgraph(*operands)


def hints_wrapper(body: Function, args: Any, kwargs: Any, hints: Any) -> Any:
    return body(*args, **kwargs)


def cond(condition: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
    return (if_true if condition else if_false)(*operands)


def stacking_while_loop(condition: Function, body: Function, carry: Any, constants: Any) -> Any:
    return while_loop_dense(condition, body, carry, constants, stack_output=True)


def scan(body: Function, carry: Sequence[Any], xs: Sequence[Tensor], constants: Any) -> Any:
    """PyTorch's own runs the body once too often, and stores each result by a scatter."""
    if not xs or not len(xs[0]):
        return generic_scan(body, carry, xs, additional_inputs=constants)
    count, rows = len(carry), []
    for items in zip(*xs, strict=True):
        results = body(*carry, *items, *constants)
        carry = results[:count]
        rows.append(results[count:])
    columns = zip(*rows, strict=True)
    return *carry, *(None if x[0] is None else torch.stack(x).contiguous() for x in columns)


# Each of these calls its subgraphs only on operands like those that they were traced with.
_DIRECT: dict[str, Function] = {
    "invoke_subgraph": invoke_subgraph,
    "hints_wrapper": hints_wrapper,
    "cond": cond,
    "while_loop": while_loop_dense,
    "while_loop_stack_output": stacking_while_loop,
    "scan": scan,
    "map_impl": map_dense,
}


def _direct_form(op: Any) -> Function | None:
    if isinstance(op, BaseHOP):
        return call_subgraph
    return _DIRECT.get(op.name()) if isinstance(op, HigherOrderOperator) else None


def runs_subgraphs(node: Node) -> bool:
    """Whether it is a call that `compile_subgraphs` has dealt with."""
    return "wick_runs_subgraphs" in node.meta


def _passes_on_subgraphs(node: Node) -> bool:
    """Whether it wraps one of those operators, to order effects or to restore a generator."""
    return any(isinstance(x, HigherOrderOperator) and x.name() in _DIRECT for x in node.args)


class CompiledSubgraph:
    def __init__(self, run: Callable[[list[Any]], Any]) -> None:
        self.run = run

    def __call__(self, *operands: Any) -> Any:
        results = self.run(list(operands))
        return tuple(results) if isinstance(results, list) else results


def compile_subgraphs(
    module: GraphModule, compile_one: Callable[[GraphModule], Callable[[list[Any]], Any]]
) -> None:
    """A subgraph is compiled once, however many nodes call it."""
    names: dict[GraphModule, str] = {}
    for node in list(module.graph.nodes):
        if node.target is torch.ops.higher_order.associative_scan:
            _unroll_associative_scan(module, node)
        direct = call_subgraph if node.target is call_subgraph else _direct_form(node.target)
        if not direct and not _passes_on_subgraphs(node):
            continue
        node.target = direct or node.target
        node.meta["wick_runs_subgraphs"] = True
        for source in node.all_input_nodes:
            if subgraph := subgraph_of(module, source):
                if subgraph not in names:
                    names[subgraph] = f"compiled_subgraph_{len(names)}"
                    setattr(module, names[subgraph], CompiledSubgraph(compile_one(subgraph)))
                source.target = names[subgraph]


def _unroll_associative_scan(module: GraphModule, node: Node) -> None:
    """Its function meets slices of many lengths, so all its calls become one subgraph."""
    combine = subgraph_of(module, node.args[0])
    operands: Any = tree_leaves(node.args[1:])
    values = list(map_arg(operands, example))
    count = len(tree_leaves(node.args[1]))
    if not combine or any(x._has_symbolic_sizes_strides for x in tensors_in(values)):
        return

    def unrolled(*given: Any) -> Any:
        results = generic_associative_scan(combine, given[:count], additional_inputs=given[count:])
        return tuple(torch.empty_like(x).copy_(y) for x, y in zip(given, results, strict=False))

    trace = make_fx(torch.func.functionalize(unrolled), decompositions())
    name = f"unrolled_{node.name}"
    setattr(module, name, evaluate(node, trace, *values))
    with module.graph.inserting_before(node):
        node.target, node.args = call_subgraph, (module.graph.get_attr(name), *operands)


# ---- What regions save for their backward passes ----


def _copy_views(value: Node, outside: dict[Node, Any], before: Node) -> Any:
    """Makes again, outside a region, a view of one of its inputs or results."""
    if value not in outside:
        args, kwargs = map_arg(
            (value.args, value.kwargs), lambda x: _copy_views(x, outside, before)
        )
        assert callable(value.target)
        made = evaluate(before, value.target, *map_arg(args, example), **map_arg(kwargs, example))
        outside[value] = add_call(before, value.target, args, made, **kwargs)
        outside[value].meta |= {k: v for k, v in before.meta.items() if k == "partitioner_tag"}
    return outside[value]


def _is_made_of(value: Node, known: dict[Node, Any]) -> bool:
    """Whether views of the known nodes, and arithmetic on their sizes, give it."""
    is_free = value.op == "call_function" and (is_alias(value) or not tensors_in(example(value)))
    return value in known or (is_free and all(_is_made_of(x, known) for x in value.all_input_nodes))


def expose_aliases(module: GraphModule) -> None:
    """A region saves a tensor by returning it, though it be an input, a result or a view of one.

    The graph outside would take that for new memory, which its backward pass may write over. So it
    makes those aliases itself.
    """
    for node in calls_of(module.graph, torch.ops.higher_order.invoke_subgraph):
        region = subgraph_of(module, node.args[0])
        if region is None:
            continue
        outside = dict(zip(region.graph.find_nodes(op="placeholder"), node.args[2:], strict=True))
        results: Any = region.graph.output_node().args[0]
        items = [x for x in node.users if is_getitem(x) and isinstance(example(x), Tensor)]
        items.sort(key=lambda x: (is_alias(results[x.args[1]]), x.args[1]))
        for item in reversed(items):
            node.append(item)
        for item in items:
            value = results[item.args[1]]
            if _is_made_of(value, outside):
                replace(item, _copy_views(value, outside, item))
            else:
                outside[value] = item
