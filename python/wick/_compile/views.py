"""Makes a chain of views in one step. Each of ATen's would cost the host as much as a launch."""

from typing import Any

from torch import SymInt, Tensor
from torch.fx import Node

from .. import _core
from .nodes import aten, example, has_known_layouts, is_getitem
from .program import Call, Value, substituted

# Their results follow from their operand's sizes and strides, and keep its dtype.
_PLAIN = (
    *(aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default),
    *(aten.t.default, aten.transpose.int, aten.permute.default, aten.expand.default),
    *(aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims),
    *(aten.slice.Tensor, aten.select.int),
)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int)


class ViewChain(_core.View):
    """It takes a tensor, then the numbers that its views take. Value `i` is the `i`th of those."""

    def __init__(self, calls: tuple[Call, ...]) -> None:
        self.calls = calls

    def __reduce__(self) -> Any:
        return ViewChain, (self.calls,)

    @classmethod
    def of(cls, nodes: list[Node]) -> "ViewChain":
        numbers = {node: Value(i) for i, node in enumerate(operands_of(nodes)[1:])}
        parts: Any = substituted(
            [(x.target, x.args[1:], x.kwargs) for x in nodes], Node, numbers.get
        )
        return cls(tuple(Call(function, args, kwargs, ()) for function, args, kwargs in parts))

    def make(self, view: Any, *numbers: Any) -> Any:
        for call in self.calls:
            args, kwargs = call.args, call.kwargs
            if call.reads:
                args, kwargs = substituted((args, kwargs), Value, lambda x: numbers[x.number])
            view = call.function(view, *args, **kwargs)
        return view

    def find_layout(self, base: Any, *numbers: Any) -> tuple[tuple[int, ...], tuple[int, ...], int]:
        view = self.make(base, *numbers)
        return tuple(view.shape), view.stride(), view.storage_offset() - base.storage_offset()


def chain_key(chain: ViewChain, operands: list[Node]) -> str:
    """Equal for chains that will meet the same layouts and numbers in a run."""
    base, *numbers = map(example, operands)
    sizes = (*base.shape, *base.stride(), *numbers)
    symbols = [x if isinstance(x, int) else hash(x.node.expr) for x in sizes]
    return repr(([(x.function, x.args, x.kwargs) for x in chain.calls], symbols))


def operands_of(chain: list[Node]) -> list[Node]:
    """The tensor that it starts from, then the numbers."""
    numbers = (x for node in chain for x in node.all_input_nodes[1:])
    return [chain[0].all_input_nodes[0], *dict.fromkeys(numbers)]


def _link(node: Any) -> list[Node]:
    """The nodes that make it a plain view, or none."""
    is_piece = is_getitem(node) and node.args[0].target in _SPLITS
    nodes = [node.args[0], node] if is_piece else [node] * (node.target in _PLAIN)
    if not nodes:
        return []
    base, *numbers = nodes[0].all_input_nodes
    are_sizes = all(isinstance(example(x), int | SymInt) for x in numbers)
    return (
        nodes if are_sizes and isinstance(example(base), Tensor) and has_known_layouts(base) else []
    )


def chain_behind(node: Node) -> list[Node]:
    """The plain views that lead to a node, in order. It is empty if the node is none."""
    chain: list[Node] = []
    while link := _link(chain[0].args[0] if chain else node):
        chain = link + chain
    return chain
