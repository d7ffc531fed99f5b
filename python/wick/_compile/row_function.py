"""What a graph does to each row of its logits, as two groups that take a chunk of any length.

The first gives the values by row, such as a maximum or a loss. The second writes the gradient over
the logits. Every value in them is [rows, classes], [rows, 1], [classes] or one number, and all
floats have one dtype, at least float32.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from .._linear_loss import Wanted, linear_loss, rows_per_chunk
from .group import compile_groups
from .logits import require
from .nodes import aten, evaluate, example, hint, reachable
from .schedule import Members
from .support import verdict_on


class RowGraph:
    """The graph of the two groups, as it is built."""

    def __init__(self, product: Node, dtype: torch.dtype) -> None:
        self._product, self._dtype = product, dtype
        self._graph = Graph()
        self._calls: dict[str, Node] = {}
        rows, width = map(hint, example(product.args[-2]).shape)
        self._rows = rows_per_chunk(rows, width, example(product).device)
        # By node of the model's graph: the input that takes it.
        self.by_row: dict[Node, Node] = {}
        self.shared: dict[Node, Node] = {}
        self.results: list[Node] = []
        self._stored = self._input(self._chunk_of(product))
        self.logits = self.as_float(self._stored)
        # The call's last operand, which multiplies each gradient that comes from outside.
        self.unit = self._input(evaluate(product, example(product).new_empty, (), dtype=dtype))

    def input(self, outside: Node, is_by_row: bool) -> Node:
        inputs = self.by_row if is_by_row else self.shared
        if outside not in inputs:
            inputs[outside] = self._input(
                self._chunk_of(outside) if is_by_row else example(outside)
            )
        value = example(outside)
        is_float = isinstance(value, Tensor) and value.is_floating_point()
        return self.as_float(inputs[outside]) if is_float else inputs[outside]

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Node:
        key = repr((function, args, kwargs))
        if key not in self._calls:
            node = self._calls[key] = self._graph.call_function(function, args, kwargs)
            values, options = map_arg((args, kwargs), example)
            node.meta["val"] = evaluate(self._product, function, *values, **options)
        return self._calls[key]

    def as_float(self, node: Node) -> Node:
        if example(node).dtype == self._dtype:
            return node
        return self.call(aten._to_copy.default, node, dtype=self._dtype)

    def number(self, value: Any, dtype: torch.dtype | None = None) -> Node:
        dtype = dtype if dtype and not dtype.is_floating_point else self._dtype
        device = example(self._product).device
        return self.call(aten.full.default, [], value, dtype=dtype, device=device)

    def result(self, node: Node) -> int:
        """Its place among the values by row."""
        if node not in self.results:
            self.results.append(node)
        return self.results.index(node)

    def finish(self, gradient: Node | None, wanted: Wanted) -> "LinearLoss":
        value_count = len(self.results)
        update = [self.call(aten.copy_.default, self._stored, gradient)] if gradient else []
        second = self._members(update, [])
        first = self._members(self.results, self.results)
        for members in (first, second):
            require(not any(verdict_on(x).refusal for x in members.nodes))
        arguments = [self._stored, *self.by_row.values(), *self.shared.values(), self.unit]
        groups = [first, second] if gradient else [first]
        return LinearLoss(groups, arguments, len(self.by_row), value_count, wanted)

    def _members(self, ends: Sequence[Node], results: list[Node]) -> Members:
        """A group with no results reads each value by row that the other computes from logits."""
        from_logits = reachable([self._stored], lambda x: x.users)

        def is_given(node: Node) -> bool:
            if results or node not in from_logits or node.op == "placeholder":
                return node.op == "placeholder"
            return bool(hint(example(node).shape[-1]) == 1)

        inside = reachable(ends, lambda x: () if is_given(x) else x.all_input_nodes)
        ordered = [x for x in self._graph.nodes if x in inside]
        inputs = list(filter(is_given, ordered))
        for node in (x for x in inputs if x.op != "placeholder"):
            self.result(node)
        return Members([], inputs, [x for x in ordered if x not in inputs], results)

    def _chunk_of(self, node: Node) -> Any:
        whole = example(node)
        return evaluate(self._product, whole.new_empty, (self._rows, whole.shape[1]))

    def _input(self, value: Any) -> Node:
        node = self._graph.placeholder("x")
        node.meta["val"] = value
        return node


class LinearLoss:
    """A node's target. It takes the product's operands, the tensors by row, then the shared ones.

    It gives the values by row, then the gradients that are wanted.
    """

    __name__ = "linear_loss"
    is_wicks = True

    def __init__(
        self,
        groups: list[Members],
        arguments: list[Node],
        by_row_count: int,
        value_count: int,
        wanted: Wanted,
    ) -> None:
        self._by_row_count, self._wanted = by_row_count, wanted
        # A chunk's values are numbered: the arguments, then each group's results.
        values = [*arguments, *(x for members in groups for x in members.results)]
        compiled = compile_groups(groups).items()
        self._groups = [(group, list(map(values.index, x.inputs))) for x, group in compiled]
        self._found = slice(len(arguments), len(arguments) + value_count)

    def __repr__(self) -> str:
        return f"wick.{self.__name__}"

    def __call__(self, hidden: Tensor, weight: Tensor, bias: Tensor | None, *others: Any) -> Any:
        by_row, shared = others[: self._by_row_count], others[self._by_row_count :]

        def on_chunk(*parts: Tensor) -> list[Tensor]:
            values = [*parts, *shared]
            for group, inputs in self._groups:
                values += group(*(values[i] for i in inputs))
            return values[self._found]

        found, gradients = linear_loss(on_chunk, hidden, weight, bias, by_row, self._wanted)
        return (*found, *(x for x in gradients if x is not None))
