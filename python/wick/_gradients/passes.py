"""The forward and backward kernels of a graph, and what the first saves for the second.

A slot is an index into a forward call's inputs followed by its kernel's results.
"""

import functools
import threading
from typing import NamedTuple

from .._aliases import MAY_BE_SAME, root_of
from .._errors import CannotFuse
from .._kernel import Kernel
from .._values import Graph
from . import facts
from .extraction import RANDOM, Extraction, checked_operands, has_own_seed
from .facts import Facts, Position
from .functional import TOTALS, Functional
from .reverse import SHARED, Flow, Reverse, Stream
from .sharing import may_return_views_of_each_other
from .statistics import choose_statistics
from .tape import Tape, Value


class Signature(NamedTuple):
    """What a derivation depends on, besides its facts."""

    active: frozenset[int]  # The inputs that require gradients, at some position.
    lists: frozenset[int]  # The inputs that are lists.
    listed_results: frozenset[int]


class Output(NamedTuple):
    """A tensor that autograd tracks: a result, or an input that is updated."""

    value: Value
    slot: int
    is_list: bool


class Returned(NamedTuple):
    """Where one of the user's results comes from."""

    slot: int
    is_view: bool
    may_be_same: bool  # If it is all of the tensor in that slot, it is that very object.
    is_detached: bool


# For each output: whether it has a gradient, or None for a list that has one at some positions.
Reach = tuple[bool | None, ...]


class Target(NamedTuple):
    """What a result of a backward kernel is the gradient of, or a part of that."""

    input: int
    is_per_position: bool
    gate: int | None  # It holds only at the positions where that output has a gradient.


class Backward(NamedTuple):
    """The kernel takes the outputs' gradients, what is kept, and a gate for each partial list."""

    kernel: Kernel
    targets: list[Target]
    inputs: list[int]  # Of the targets.


class Passes:
    """Raises CannotFuse if the graph cannot be differentiated."""

    def __init__(
        self, kernel: Kernel, untracked: tuple[int, ...], signature: Signature, example: Position
    ) -> None:
        self.facts, self.signature = Facts(example), signature
        self._tape = Tape(self.facts)
        self._graph = Functional(self._tape, kernel.graph, signature.active, untracked)
        self.inputs = self._graph.inputs
        self.updated = list(self._graph.updates)
        self._results: list[Value] = []
        self.outputs: list[Output] = []
        self.returned = self._place_results(kernel)
        for number, value in self._graph.updates.items():
            self._track(value, number, number in signature.lists)
        self._upstreams: list[Value] = []
        self._gates: list[Value] = []
        self._plan_saving()
        self.forward = Kernel(self._forward_graph(), (), unversioned=kernel.unversioned)
        self._backwards: dict[Reach, Backward | None] = {}
        self._needs: dict[Reach, list[bool]] = {}
        self.may_share_gradients = False  # By one of those so far.
        self._lock = threading.Lock()

        operators = [x for x in self._graph.everything if x.kind == "op"]
        self.has_total = any(x.op in TOTALS for x in operators)
        # No position can be left out of a call, since totals or random numbers would change.
        self.needs_all_positions = self.has_total or any(x.op in RANDOM for x in operators)
        self.draws = [x for x in operators if x.op in RANDOM and x.op != "stochastic_round"]

    @functools.cached_property
    def operators_by_slot(self) -> dict[int, set[Value]]:
        """Those that each output's gradient goes back through."""
        read = {x.slot: Extraction([x.value]).read for x in self.outputs}
        return {slot: {x for x in each if x.op and x.sources} for slot, each in read.items()}

    # ---- The forward pass ----

    def _store(self, value: Value) -> int:
        self._results.append(value)
        return len(self.inputs) + len(self._results) - 1

    def _track(self, value: Value, slot: int, is_list: bool) -> None:
        if value.sources:
            self.outputs.append(Output(value, slot, is_list))

    def _place_results(self, kernel: Kernel) -> list[Returned]:
        """The kernel stores those that own memory. PyTorch takes the views, and so tracks them."""
        nodes, results = kernel.graph
        count, everything = len(self.inputs), (*results, *kernel.bases)
        input_nodes = [x.origin for x in self.inputs]
        owners = [self._owner_of(kernel.graph, i, input_nodes) for i in range(len(results))]
        values = [self._graph.read(node) for node in everything]
        slots = {number: number for number in range(count)}
        owned = {slot: node for slot, node in enumerate(input_nodes) if node is not None}
        for owner in sorted(set(owners) - slots.keys()):
            viewers = [i for i, x in enumerate(owners) if x == owner]
            stored = self._tracked_one(owner - count, viewers, values)
            slots[owner] = self._store(values[stored])
            owned[owner] = everything[stored]
            self._track(values[stored], slots[owner], stored in self.signature.listed_results)
        return [
            Returned(
                slots[owner],
                is_view=owner < count or owned[owner] != node,
                may_be_same=root_of(nodes, node, MAY_BE_SAME)
                == root_of(nodes, owned[owner], MAY_BE_SAME),
                is_detached=not values[i].sources,
            )
            for i, (node, owner) in enumerate(zip(results, owners, strict=True))
        ]

    def _owner_of(self, graph: Graph, result: int, input_nodes: list[int | None]) -> int:
        """An argument of the graph. The engine names the first of the inputs that are alike."""
        viewed = self.facts.ask(facts.viewed_by, result)
        root = root_of(graph[0], graph[1][result])
        if 0 <= viewed < len(input_nodes) and root in input_nodes:
            return input_nodes.index(root)
        return len(input_nodes) + result if viewed < 0 else viewed

    def _tracked_one(self, owner: int, viewers: list[int], values: list[Value]) -> int:
        """In `return y.detach(), y`, the engine takes the second for a view of the first."""
        tracked = [i for i in viewers if values[i].sources]
        if values[owner].sources or not tracked:
            return owner
        for viewer in tracked:
            if self.facts.ask(facts.is_laid_out_as_owner, viewer):
                return viewer
        raise CannotFuse("it returns a detached tensor, and a view of that which is not")

    def _forward_graph(self) -> Graph:
        """It keeps every operator, since even one that is not used may refuse its operands."""
        stores = [
            self._tape.add("op", "copy_", self._tape.bind("copy", self.inputs[number], value))
            for number, value in self._graph.updates.items()
        ]
        roots = [*self._graph.everything, *self._results, *stores]
        return Extraction(roots).graph(self.inputs, self._results, has_stand_ins=False)

    # ---- What is saved ----

    def _plan_saving(self) -> None:
        gradients = list(self._gradients((True,) * len(self.outputs)).values())
        self.statistics = choose_statistics(gradients)
        # Enough is saved to start again from the inputs, as a double backward pass must.
        read = Extraction(gradients, (), self._tape.recomputations).read
        forward = Extraction([x.value for x in self.outputs]).read
        read |= Extraction([x for value in forward for x in checked_operands(value)]).read
        read |= Extraction([x.arguments["seed"] for x in forward if has_own_seed(x)]).read

        numbers = [i for i, x in enumerate(self.inputs) if not x.is_tensor]
        saved = [i for i, x in enumerate(self.inputs) if x.is_tensor and x in read]
        self.number_slots = numbers
        self.stand_in_slots = [i for i in range(len(self.inputs)) if i not in {*numbers, *saved}]
        self.saved_slots = [self._slot_before_update(number) for number in saved]
        self.saved_slots += [self._store(x.widen()) for x in self.statistics]
        # What a backward pass is given, after the outputs' gradients.
        self.kept = [*(self.inputs[i] for i in saved), *self.statistics]
        self.kept += [self.inputs[i] for i in (*numbers, *self.stand_in_slots)]

    def needed_for(self, reach: Reach) -> list[bool]:
        """For each saved slot: whether a backward pass through those outputs may read it."""
        with self._lock:
            if reach not in self._needs:
                gradients = list(self._gradients(reach).values())
                read = Extraction(gradients, (), self._tape.recomputations).read
                read |= Extraction(gradients, self.statistics, self._tape.recomputations).read
                self._needs[reach] = [x in read for x in self.kept[: len(self.saved_slots)]]
            return self._needs[reach]

    def _slot_before_update(self, number: int) -> int:
        """The copy is an output, so that a double backward pass gets through it to the input."""
        if number not in self._graph.updates:
            return number
        original = self._graph.originals[number]
        slot = self._store(original)
        self._track(original, slot, number in self.signature.lists)
        return slot

    # ---- The backward pass ----

    def _upstream(self, name: str) -> Value:
        made = self._tape.add("input", name)
        made.is_of_backward = True
        return made

    def _gradients(self, reach: Reach) -> dict[Target, Value]:
        for _ in self.outputs[len(self._upstreams) :]:
            self._upstreams.append(self._upstream("gradient"))
            self._gates.append(self._upstream("is_reached"))
        gates = [x if has is None else None for x, has in zip(self._gates, reach, strict=True)]
        seeds = [
            (Flow(output.value, Stream(output.is_list, gates[i])), self._upstreams[i])
            for i, output in enumerate(self.outputs)
            if reach[i] is not False
        ]
        if not seeds:
            return {}
        reverse = Reverse(seeds, is_listed=bool(self.signature.lists))
        gradients = {}
        for number in sorted(self.signature.active):
            tensor, is_list = self.inputs[number], number in self.signature.lists
            found = reverse.of(tensor)
            if not is_list and found.keys() - {SHARED} and tensor.rank == 0:
                found = {SHARED: reverse.total_of(tensor)}
            for (is_per_position, gate), gradient in found.items():
                typed = gradient.unrounded_as(tensor)
                target = Target(
                    number, is_per_position, None if gate is None else gates.index(gate)
                )
                gradients[target] = typed.widen() if is_per_position and not is_list else typed
        return gradients

    def backward(self, reach: Reach) -> Backward | None:
        """None if no input gets a gradient."""
        if reach not in self._backwards:
            with self._lock:
                self._backwards[reach] = self._backward(reach)
        return self._backwards[reach]

    def _backward(self, reach: Reach) -> Backward | None:
        found = self._gradients(reach)
        if not found:
            return None
        gradients = list(found.values())
        extraction = Extraction(gradients, self.statistics, self._tape.recomputations)
        if any(self.inputs[i] in extraction.read for i in self.stand_in_slots):
            raise CannotFuse("its backward pass needs an input that was not saved")
        gates = [x for x, has in zip(self._gates, reach, strict=True) if has is None]
        graph = extraction.graph([*self._upstreams, *self.kept, *gates], gradients)
        self.may_share_gradients |= may_return_views_of_each_other(graph)
        return Backward(Kernel(graph, ()), list(found), [x.input for x in found])
