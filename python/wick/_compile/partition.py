"""The forward and backward graphs, once they are split, and what one saves for the other."""

import itertools
from collections.abc import Iterator

from torch import Tensor
from torch.fx import Graph, Node

from .nodes import SYMBOLIC, example, is_fresh, is_update

_ORIGIN, _REPEATED, _INTERMEDIATE = "wick_origin", "wick_repeated", "wick_intermediate"


def mark_origins(joint: Graph) -> None:
    """The partitioner copies a node's meta with it, so that its copies can be told later."""
    for number, node in enumerate(joint.nodes):
        node.meta[_ORIGIN] = number


def mark_repeated(node: Node) -> Node:
    node.meta[_REPEATED] = True
    return node


def is_repeated(node: Node) -> bool:
    """Whether it is the backward graph's copy of a node of the forward graph."""
    return _REPEATED in node.meta


def is_saved_intermediate(node: Node) -> bool:
    """Whether it is an input of the backward graph that the forward graph made."""
    return node.op == "placeholder" and _INTERMEDIATE in node.meta


def is_of_backward(node: Node) -> bool:
    """Whether eager runs it in the backward pass, wherever the partitioner has put it."""
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def is_gradient_input(node: Node) -> bool:
    """Of a joint graph."""
    return node.op == "placeholder" and "tangents" in str(node.target)


def is_checkpointed(node: Node) -> bool:
    return "ac_graph_id" in node.meta


class Partition:
    """The forward pass gives its results, saved tensors and saved numbers, in that order.

    The backward pass takes those numbers, those tensors, and then the gradients.
    """

    def __init__(self, forward: Graph, backward: Graph, result_count: int) -> None:
        self.forward, self.backward = forward, backward
        self._result_count = result_count
        self._numbers = itertools.count()
        self._by_origin = {x.meta[_ORIGIN]: x for x in forward.nodes if _ORIGIN in x.meta}
        for _, again in self.repeated():
            mark_repeated(again)
        for saved in backward.find_nodes(op="placeholder"):
            if (value := self.in_forward(saved)) and is_fresh(value):
                saved.meta[_INTERMEDIATE] = True

    def in_forward(self, node: Node) -> Node | None:
        """The forward graph's node that one of the backward graph takes, or computes again."""
        return self._by_origin.get(node.meta.get(_ORIGIN))

    def repeated(self) -> Iterator[tuple[Node, Node]]:
        """The nodes that both graphs compute."""
        for again in list(self.backward.nodes):
            first = self.in_forward(again)
            if first and again.op == "call_function" and first.target is again.target:
                yield first, again

    def save(self, value: Node) -> Node:
        """Saves a value of the forward graph, and gives the backward graph's new input for it."""
        outputs = self._outputs()
        outputs.insert(self._result_count, value)
        self.forward.output_node().args = (tuple(outputs),)
        first = next(x for x in self.backward.nodes if not _is_saved_number(x))
        with self.backward.inserting_before(first):
            saved = self.backward.placeholder(f"saved_{next(self._numbers)}")
        saved.meta["val"] = example(value)
        return saved

    def release(self, unused: Node) -> None:
        """Erases a node of the backward pass, and all that was computed or saved for it alone."""
        waiting = [unused]
        while waiting:
            node = waiting.pop()
            if node.users or node._erased or is_update(node):
                continue
            if node.op != "placeholder" or self._stop_saving(node):
                waiting += node.all_input_nodes
                self.backward.erase_node(node)

    def _stop_saving(self, saved: Node) -> bool:
        """Takes an input of the backward graph out of the saved tensors, if it is among them."""
        value, outputs = self.in_forward(saved), self._outputs()
        if value not in outputs[self._result_count :] or not isinstance(example(saved), Tensor):
            return False
        del outputs[outputs.index(value, self._result_count)]
        self.forward.output_node().args = (tuple(outputs),)
        return True

    def _outputs(self) -> list[Node | None]:
        return list(self.forward.output_node().args[0])  # type: ignore[arg-type]


def _is_saved_number(node: Node) -> bool:
    return node.op == "placeholder" and isinstance(example(node), SYMBOLIC)
