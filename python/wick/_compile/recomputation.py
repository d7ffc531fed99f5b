"""Chooses the values that a forward pass saves. The backward pass computes the others again.

The first choice is the one that moves the fewest bytes, given what wick fuses. Then a little time
is traded for memory: some values that ATen's kernels read, such as an activation before a product,
are computed and stored a second time, so that they need not be held in between.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import SymInt, Tensor
from torch._functorch import config, partitioners
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from .cut import minimum_cut
from .nodes import (
    SYMBOLIC,
    aten,
    base_of,
    example,
    is_alias,
    is_getitem,
    is_update,
    likely_bytes_of,
    maker_of,
    reachable,
    readers_of,
    tensors_in,
)
from .norms import detach_results_from_norms, normalised
from .partition import is_of_backward, is_repeated, mark_origins
from .saved_tensors import drop_operands_read_for_shape, expose_masks
from .snapshots import MutableMemory
from .support import Verdict, verdict_on

MOST_SHRINKAGE = 4  # A value that is smaller than its operands by more than this is always saved.
TENSOR_BYTES = 256  # What a saved tensor counts for beyond its size, so that few are saved.
# The bytes that may be moved to save memory, as a share of those that would be saved. A step moves
# over ten times what it saves, so that this costs about a hundredth of its time.
TRADED_SHARE = 1 / 8
LEAST_BYTES_FOR_A_LAUNCH = 1 << 20
MOST_STEPS_FROM_INPUTS = 8
MOST_POSTPONEMENT = 8  # In ATen's nodes, while a product's other operand stays alive.

_MUST_RECOMPUTE = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
_EQUALITIES = (aten.eq.Tensor, aten.ne.Tensor)


class _Kernels:
    """Whose kernel runs each node of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._verdicts: dict[Node, Verdict] = {}
        self.nodes = list(graph.nodes)

    def verdict(self, node: Node) -> Verdict:
        node = maker_of(node)
        if node not in self._verdicts:
            self._verdicts[node] = Verdict() if node.target is normalised else verdict_on(node)
        return self._verdicts[node]

    def is_fused(self, node: Node) -> bool:
        return node.op == "call_function" and not self.verdict(node).refusal

    def is_atens(self, node: Node) -> bool:
        """Whether it is a kernel of ATen's, and so lies between groups."""
        is_kernel = node.op == "call_function" and not (is_alias(node) or is_getitem(node))
        return is_kernel and not isinstance(example(node), SYMBOLIC) and not self.is_fused(node)

    @functools.cached_property
    def before_aten(self) -> set[Node]:
        """The nodes that some kernel of ATen's waits for. A weight's gradient is seldom one."""
        operands = (x for node in filter(self.is_atens, self.nodes) for x in node.all_input_nodes)
        return reachable(operands, lambda x: x.all_input_nodes)


class _Choice:
    def __init__(self, joint: Graph, required: Any, mutable: MutableMemory) -> None:
        """`required` is the partitioner's account of which pass needs each node."""
        self._kernels = kernels = _Kernels(joint)
        self._free = set(required.static_lifetime_input_nodes)
        self._mutable = mutable
        self._size = functools.cache(likely_bytes_of)
        early = {*required.inputs, *required.required_fw_nodes}
        self._slots: dict[Node, int] = {}  # How many of ATen's kernels come before each node.
        self._backward: set[Node] = set()  # Those that only the backward pass can run.
        count = 0
        for node in kernels.nodes[:-1]:
            self._slots[node] = count
            count += kernels.is_atens(node) and any(x.ndim for x in tensors_in(example(node)))
            is_late = is_of_backward(node) and (kernels.is_atens(node) or is_update(node))
            follows = not self._backward.isdisjoint(node.all_input_nodes)
            if (is_late or follows or node.op == "placeholder") and node not in early:
                self._backward.add(node)
        operands = (x for node in self._backward for x in node.all_input_nodes)
        needed = {*operands, *required.required_bw_nodes} - self._backward
        self._needed = [x for x in kernels.nodes[:-1] if x in needed]
        # A maximum's gradient tests for equality, and a sum may differ in another kernel.
        tests = (x for x in kernels.nodes if x.target in _EQUALITIES and is_of_backward(x))
        self._exact = reachable(tests, lambda x: filter(kernels.is_fused, x.all_input_nodes))
        self._is_barred = functools.cache(self._bars)

    def saved(self) -> list[Node] | None:
        saved = minimum_cut(self._needed, self._cost, self._is_barred)
        if saved is None:
            return None
        saved = self._trade_time_for_memory(saved)
        return [x for x in self._kernels.nodes if x in saved]

    # ---- The fewest bytes moved ----

    def _is_forward(self, node: Node) -> bool:
        return node not in self._backward and not is_of_backward(node)

    def _cost(self, node: Node) -> float:
        """The bytes that saving it moves."""
        value, policy = example(node), node.meta.get("recompute")
        if node.op == "get_attr" or value is None or isinstance(value, list | tuple):
            return math.inf
        if not isinstance(value, Tensor):
            return 1 if isinstance(value, SymInt) else 1 << 20
        if self._must_repeat(node) or (is_alias(node) and policy != CheckpointPolicy.MUST_SAVE):
            return math.inf
        if node in self._free:
            return 0
        if node.op == "placeholder":
            return TENSOR_BYTES + self._size(node) * (3 if self._mutable.is_copied(node) else 1)
        return TENSOR_BYTES + self._size(node) * (1 if self._is_stored_anyway(node) else 2)

    def _is_stored_anyway(self, node: Node) -> bool:
        kernels = self._kernels
        if not kernels.is_fused(node):
            return True
        readers = (x for x in readers_of(node) if x.op == "output" or self._is_forward(x))
        return any(not kernels.is_fused(x) or self._slots[x] > self._slots[node] for x in readers)

    def _can_repeat(self, node: Node) -> bool:
        """Whether wick can compute it again, at little more cost than reading its operands."""
        policy = node.meta.get("recompute")
        if node.op == "placeholder" or policy == CheckpointPolicy.MUST_SAVE or is_update(node):
            return False
        if self._must_repeat(node) or node.op == "get_attr" or is_alias(node) or is_getitem(node):
            return True
        if isinstance(example(node), SYMBOLIC):
            return not isinstance(example(node), SymInt)  # AOTAutograd saves only integers.
        if not self._kernels.is_fused(node):
            return False
        reduces = self._kernels.verdict(node).reduces
        if not isinstance(example(node), Tensor):
            return not reduces and all(x.is_floating_point() for x in tensors_in(example(node)))
        if node in self._exact and (reduces or node.target is normalised):
            return False
        if reduces:
            return node.target in (aten._softmax.default, aten._log_softmax.default)
        return max(map(self._size, node.all_input_nodes), default=0) <= MOST_SHRINKAGE * self._size(
            node
        )

    def _bars(self, node: Node) -> bool:
        if not self._can_repeat(node):
            return True
        maker = maker_of(node)
        if self._must_repeat(node) or is_alias(node) or not self._is_forward(node):
            return False
        if all(isinstance(example(x), SYMBOLIC) for x in node.all_input_nodes):
            return False
        if not (isinstance(example(node), Tensor) and self._kernels.is_fused(maker)):
            return False
        return bool(self._later_aten_readers(node)) or self._continues_earlier_group(maker)

    def _later_aten_readers(self, node: Node) -> list[Node]:
        """Those of the backward pass, for which it would have to be stored."""
        later = (x for x in readers_of(node) if x in self._backward or self._must_repeat(x))
        return [x for x in later if self._kernels.is_atens(x)]

    def _must_repeat(self, node: Node) -> bool:
        return node.meta.get("recompute") in _MUST_RECOMPUTE

    def _continues_earlier_group(self, node: Node) -> bool:
        """As a residual stream does, which would be added up again from the first layer on."""
        return any(
            self._kernels.is_fused(x)
            and self._slots[x] < self._slots[node]
            and 2 * self._size(x) >= self._size(node)
            and x not in self._from_inputs
            for x in map(base_of, node.all_input_nodes)
        )

    @functools.cached_property
    def _from_inputs(self) -> set[Node]:
        """Cheap values that wait for no kernel, such as masks and the rows of a table."""
        depth: dict[Node, int] = {}
        for node in self._kernels.nodes[:-1]:
            if not self._kernels.is_atens(node) and all(x in depth for x in node.all_input_nodes):
                steps = max((depth[x] for x in node.all_input_nodes), default=0)
                if steps < MOST_STEPS_FROM_INPUTS:
                    depth[node] = steps + (not is_alias(node))
        return set(depth)

    # ---- Less memory ----

    def _sources(self, node: Node, saved: set[Node]) -> set[Node] | None:
        """What it can be computed from: saved values, and others that are much smaller."""
        found: set[Node] = set()

        def operands(of: Node) -> Iterable[Node]:
            is_small = 16 * self._size(of) <= self._size(node) and self._cost(of) < math.inf
            if of is not node and (of in saved or is_small or not self._can_repeat(of)):
                found.add(of)
                return ()
            return of.all_input_nodes

        reachable([node], operands)
        added = sum(map(self._cost, found - saved))
        is_cheap = sum(map(self._size, found)) <= 3 * self._size(node) and 4 * added <= self._size(
            node
        )
        return found if is_cheap else None

    def _trade_time_for_memory(self, saved: set[Node]) -> set[Node]:
        """The cheapest trades come first, and of those the values that would be held longest."""
        made = [x for x in self._kernels.nodes if x in saved and x.op != "placeholder"]
        allowance = TRADED_SHARE * sum(map(self._size, made))
        returned = set(map(base_of, self._kernels.nodes[-1].all_input_nodes))
        offers = []
        for node in made:
            readers = self._later_aten_readers(node)
            if not (readers and self._size(node) and self._can_repeat(node)) or node in returned:
                continue
            if is_alias(node) or (sources := self._sources(node, saved)) is None:
                continue
            # A reader that can wait gets it from the group that reads those sources anyway.
            can_wait = self._kernels.before_aten.isdisjoint(readers)
            if can_wait or self._size(node) >= LEAST_BYTES_FOR_A_LAUNCH:
                moved = self._size(node) + (0 if can_wait else sum(map(self._size, sources)))
                offers.append((node, sources, moved))
        kept: set[Node] = set()
        dropped: set[Node] = set()
        for node, sources, moved in sorted(offers, key=lambda x: round(x[2] / self._size(x[0]))):
            if node in kept or not dropped.isdisjoint(sources) or moved / 2 > allowance:
                continue
            allowance -= moved
            dropped.add(node)
            kept |= sources
        return saved - dropped | kept


def split(
    joint: GraphModule, inputs: Any, mutable: MutableMemory, **options: Any
) -> tuple[GraphModule, GraphModule]:
    """PyTorch's partitioner, with wick's choice of what to save unless there is a memory budget."""
    theirs: Callable[..., Sequence[Node]] = partitioners.choose_saved_values_set

    def choose(graph: Graph, required: Any, memory_budget: float = 1, **others: Any) -> Any:
        saved = _Choice(graph, required, mutable).saved() if memory_budget == 1 else None
        return theirs(graph, required, memory_budget, **others) if saved is None else saved

    drop_operands_read_for_shape(joint.graph)
    if config.activation_memory_budget == 1:
        detach_results_from_norms(joint.graph)
    expose_masks(joint.graph)
    mark_origins(joint.graph)
    static = mutable.free_to_save(options.pop("static_lifetime_input_indices", None))
    # merge_equal_nodes has done what is safe of PyTorch's merging.
    with config.patch(cse=False), contextlib.ExitStack() as undo:
        undo.callback(setattr, partitioners, "choose_saved_values_set", theirs)
        partitioners.choose_saved_values_set = choose  # type: ignore[assignment]
        return partitioners.min_cut_rematerialization_partition(
            joint, inputs, static_lifetime_input_indices=static, **options
        )


def _saved_behind(node: Node) -> set[Node]:
    """The saved tensors that a node of a backward graph reads, itself or by what it repeats."""

    def operands(of: Node) -> Iterable[Node]:
        return of.all_input_nodes if of is node or is_alias(of) or is_repeated(of) else ()

    return {x for x in reachable([node], operands) if x.op == "placeholder"}


def postpone_readers_of_repeated_values(backward: Graph) -> None:
    """A weight's gradient waits for the next group that reads what its operand is computed from.

    That group then stores the operand too, at the cost of a write alone.
    """
    kernels = _Kernels(backward)
    for reader in [x for x in kernels.nodes if kernels.is_atens(x)]:
        operands = map(base_of, reader.all_input_nodes)
        values = [x for x in operands if is_repeated(x) and kernels.is_fused(x)]
        if not values or reader in kernels.before_aten or not reader.users:
            continue
        sources = {
            x
            for of in values
            for x in _saved_behind(of)
            if 4 * likely_bytes_of(x) >= likely_bytes_of(of)
        }
        moving, has_met, passed = [reader], False, 0
        node = reader.next
        while node.op != "output" and passed <= MOST_POSTPONEMENT and not is_update(node):
            if any(x in moving for x in node.all_input_nodes):
                moving.append(node)
            elif kernels.is_atens(node):
                if has_met:
                    break
                passed += 1
            elif not (is_alias(node) or is_repeated(node)):
                has_met |= not sources.isdisjoint(_saved_behind(node))
            node = node.next
        for each in moving if has_met else ():
            node.prepend(each)
