"""Reading and making the nodes of an FX graph. Nothing here adds a guard on a symbolic size."""

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node, map_arg

from .._aten.calls import SYMBOLIC as SYMBOLIC
from .._aten.calls import Layout as Layout
from .._aten.calls import arguments_of as arguments_of
from .._aten.calls import as_sequence as as_sequence
from .._aten.calls import aten as aten
from .._aten.calls import gives_views as gives_views
from .._aten.calls import has_hints as has_hints
from .._aten.calls import has_known_layout as has_known_layout
from .._aten.calls import hint as hint
from .._aten.calls import is_random as is_random
from .._aten.calls import tensors_in as tensors_in
from .._errors import CannotFuse

HALVES = (torch.float16, torch.bfloat16)
READ_NO_VALUES = (aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int)
_PARTIAL_UPDATE = "wick_partial_update"


def _lay_out(x: Tensor, order: list[int]) -> Tensor:
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


_library: Any = torch.library.Library("wick", "FRAGMENT")
_library.define("laid_out(Tensor x, int[] order) -> Tensor")
_library.impl("laid_out", _lay_out, "CompositeExplicitAutograd")
# A dense copy, with its axes in that order in memory, the outermost first.
laid_out = torch.ops.wick.laid_out.default


def example(node: Any) -> Any:
    """What the node gave when it was traced: a fake tensor, a symbol, or several."""
    return node.meta.get("val") if isinstance(node, Node) else node


def dynamo_example(node: Node) -> Any:
    """What a node of Dynamo's graph gave when it was traced."""
    return node.meta.get("example_value")


def graphs_in(module: GraphModule) -> list[GraphModule]:
    """The module and those nested in it, such as the body of an activation checkpoint."""
    return [x for x in module.modules() if isinstance(x, GraphModule)]


def calls_of(graph: Graph, function: Any) -> Any:
    return graph.find_nodes(op="call_function", target=function)


_IN_PLACE = re.compile(r"\w*[a-z0-9]_|(__)?i(add|sub|mul|(true|floor)div|mod|pow|and|x?or)(__)?")


def is_in_place(function: Any) -> bool:
    """Whether a function, or a method's name, is spelt as those that update a tensor are."""
    return bool(_IN_PLACE.fullmatch(getattr(function, "__name__", str(function))))


def has_known_layouts(node: Node) -> bool:
    return all(map(has_known_layout, tensors_in(example(node))))


def device_of(node: Node) -> torch.device | None:
    return next((tensor.device for tensor in tensors_in(example(node))), None)


def bytes_of(node: Node) -> int:
    return sum(Layout.of(x).length * x.dtype.itemsize for x in tensors_in(example(node)))


def likely_bytes_of(node: Node) -> int:
    """For a node that may be ATen's. It is 0 if there is no telling."""
    is_strided = all(
        x.layout == torch.strided and not x.is_nested for x in tensors_in(example(node))
    )
    try:
        return bytes_of(node) if is_strided else 0
    except CannotFuse:
        return 0


def length_of(node: Node) -> int:
    """The number of elements of its largest result."""
    return max((Layout.of(x).length for x in tensors_in(example(node))), default=0)


def is_getitem(node: Node) -> bool:
    """Whether it picks one of the results of an operator that has several."""
    return node.target is operator.getitem and isinstance(example(node.args[0]), list | tuple)


def maker_of(node: Node) -> Node:
    """The call that gives a value, which for a getitem is the one that it picks from."""
    return node.all_input_nodes[0] if is_getitem(node) else node


def is_view(node: Node) -> bool:
    return gives_views(node.target)


def is_alias(node: Node) -> bool:
    """Whether it is a view, or one of the views that an operator such as `split` gives."""
    return is_view(maker_of(node))


def options_of(node: Any, tensor_count: int) -> list[Any]:
    """A call's arguments after the first few, with the defaults filled in."""
    return list(arguments_of(node.target, node.args, node.kwargs).values())[tensor_count:]


def memory_of(node: Any) -> int | None:
    """Equal for tensors that shared memory when they were traced."""
    value = example(node)
    has_storage = isinstance(value, Tensor) and value.layout == torch.strided
    return value.untyped_storage()._cdata if has_storage else None


def is_update(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def mark_partial_update(node: Node) -> None:
    node.meta[_PARTIAL_UPDATE] = True


def is_partial_update(node: Node) -> bool:
    """Whether it is an update that was traced as a changed copy of its tensor."""
    return _PARTIAL_UPDATE in node.meta


def is_widening(node: Node) -> bool:
    return node.target is aten._to_copy.default and (
        example(node).dtype.itemsize > example(node.args[0]).dtype.itemsize
    )


def base_of(node: Any) -> Any:
    """The node that owns its memory, found by going back through views and updates."""
    while (is_alias(node) or is_update(node)) and isinstance(node.args[0], Node):
        node = node.args[0]
    return node


def reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found: set[Node] = set()
    latest = set(starts)
    while latest:
        found |= latest
        latest = {x for node in latest for x in neighbours(node)} - found
    return found


def readers_of(node: Any) -> list[Node]:
    """The nodes that read or update its values, whether directly or through views."""
    aliases = reachable([node], lambda x: filter(is_alias, x.users))
    users = {user for x in aliases for user in x.users if not is_alias(user)}
    return [x for x in users if x.target not in READ_NO_VALUES]


def is_plain_call(node: Node) -> bool:
    """Whether it is ATen's or wick's. Others may hold on to an operand, as a collective does."""
    op = node.target
    is_function = hasattr(op, "aten_name") or hasattr(op, "is_wicks")
    return is_function or getattr(op, "namespace", "") in ("aten", "wick")


def is_fresh(node: Node) -> bool:
    """Whether it is surely new memory. Another library's operator may give what it holds itself."""
    maker = maker_of(node)
    if not is_plain_call(maker) or is_view(maker) or is_update(maker):
        return False
    return memory_of(node) not in (None, *map(memory_of, maker.all_input_nodes))


def fence() -> None:
    """A node that no group reaches across. It is never called."""


def has_streams(graph: Graph) -> bool:
    """If so, the order of its nodes is not the order in which they run."""
    return any(getattr(x.target, "namespace", "") == "streams" for x in graph.nodes)


def add_call(before: Node, function: Any, args: Any, value: Any, /, **kwargs: Any) -> Node:
    """A new node, with `value` as its example."""
    with before.graph.inserting_before(before):
        node: Node = before.graph.call_function(function, args, kwargs)
    node.meta["val"] = value
    return node


_INHERITED = ("recompute", "ac_graph_id", "partitioner_tag", "stack_trace")


def insert(before: Node, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    """A new node whose example is computed. The partitioner treats it as it does `before`."""
    value = evaluate(before, function, *map_arg(args, example), **kwargs)
    node = add_call(before, function, args, value, **kwargs)
    node.meta = {k: v for k, v in before.meta.items() if k in _INHERITED} | {"val": value}
    return node


def shape_of(tensor: Node) -> list[Node | int]:
    """Symbolic sizes are read where the tensor is made, so that only numbers are saved."""
    place = tensor.next
    while place.op == "placeholder" or is_getitem(place):
        place = place.next
    return [
        size if isinstance(size, int) else add_call(place, aten.sym_size.int, (tensor, axis), size)
        for axis, size in enumerate(example(tensor).shape)
    ]


def evaluate(near: Node, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a function on fake tensors."""
    mode = detect_fake_mode([example(x) for x in (near, *near.all_input_nodes)])
    assert mode is not None
    with mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        return function(*args, **kwargs)


def replace(old: Node, new: Node) -> None:
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
