"""Tells a program what AOTAutograd knows of its inputs and outputs."""

import dataclasses
from typing import get_args

from torch import Tensor
from torch._guards import TracingContext
from torch.fx import Graph, Node

from .nodes import Layout, base_of, example, has_known_layout
from .partition import Partition, is_gradient_input
from .program import Kind, Program

_STATIC, _RESULT_COUNT = "wick_static", "wick_result_count"


def _static_inputs(graph: Graph) -> list[Node]:
    """Of a forward or an inference graph: its parameters, buffers and other static addresses."""
    context = TracingContext.try_get()
    indices = set(
        context.fw_metadata.static_input_indices if context and context.fw_metadata else ()
    )
    return [x for i, x in enumerate(graph.find_nodes(op="placeholder")) if i in indices]


def mark_roles(partition: Partition, result_count: int) -> None:
    """The backward graph is compiled much later, when only its own nodes are at hand."""
    static = set(_static_inputs(partition.forward))
    for saved in partition.backward.find_nodes(op="placeholder"):
        value = partition.in_forward(saved)
        if value and base_of(value) in static:
            saved.meta[_STATIC] = True
    partition.forward.output_node().meta[_RESULT_COUNT] = result_count


def _saved_orders(inputs: list[Node]) -> tuple[tuple[int, list[int]], ...]:
    saved = ((i, example(x)) for i, x in enumerate(inputs) if not is_gradient_input(x))
    layouts = ((i, Layout.of(x)) for i, x in saved if isinstance(x, Tensor) and has_known_layout(x))
    return tuple((i, x.order) for i, x in layouts if not x.is_dense_in(range(len(x.sizes))))


def described_as(name: str, program: Program, graph: Graph) -> Program:
    """A subgraph's name is longer than its kind, and it stays as it is."""
    kind = next((x for x in get_args(Kind) if x == name), None)
    if kind is None:
        return program
    inputs = graph.find_nodes(op="placeholder")
    static = (
        {x for x in inputs if _STATIC in x.meta}
        if kind == "backward"
        else set(_static_inputs(graph))
    )
    return dataclasses.replace(
        program,
        kind=kind,
        static=frozenset(
            x for x, node in zip(program.inputs, inputs, strict=True) if node in static
        ),
        result_count=graph.output_node().meta.get(_RESULT_COUNT, len(program.outputs)),
        saved_orders=_saved_orders(inputs) if kind == "backward" else (),
    )
