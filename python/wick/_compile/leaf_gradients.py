"""Sees that no two leaves end with one memory as their `.grad`.

Autograd takes a dense gradient as a leaf's own, unless something else holds that very tensor. It
does not notice a view of it. Adding to one gradient, or clipping it, would then change the other.
"""

from collections.abc import Collection
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from .._values import grouped
from .nodes import Layout, aten, base_of, example, has_known_layout, hint, insert


def _is_of_leaf(description: Any, others: Collection[int]) -> bool:
    given = getattr(description, "grad_of", None)
    return given is not None and getattr(given, "idx", None) not in others


def _bytes_taken(gradient: Node) -> range:
    """It is empty for one that is not dense, which autograd copies itself."""
    tensor = example(gradient)
    if not (isinstance(tensor, Tensor) and has_known_layout(tensor) and Layout.of(tensor).is_dense):
        return range(0)
    start = hint(tensor.storage_offset())
    return range(start * tensor.itemsize, (start + Layout.of(tensor).length) * tensor.itemsize)


def _overlap(a: Node, b: Node) -> bool:
    first, second = _bytes_taken(a), _bytes_taken(b)
    return max(first.start, second.start) < min(first.stop, second.stop)


def separate_gradients_of_leaves(joint: Graph, result_count: int, others: Collection[int]) -> None:
    """`others` has the indices of the inputs that are not leaves."""
    output: Any = joint.output_node()
    values, described = list(output.args[0]), output.meta.get("desc") or ()
    places = [i for i in range(result_count, len(described)) if isinstance(values[i], Node)]
    for sharers in grouped(places, lambda i: base_of(values[i])):
        # The smallest are copied first, so that the largest keeps the memory.
        for place in sorted(sharers, key=lambda i: len(_bytes_taken(values[i]))):
            own = values[place]
            views = (values[i] for i in sharers if values[i] is not own)
            is_shared = any(base_of(x) is base_of(own) and _overlap(own, x) for x in views)
            if is_shared and _is_of_leaf(described[place], others):
                values[place] = insert(output, aten.clone.default, own)
    output.args = (type(output.args[0])(values),)
