"""Gathers the nodes that wick can run in groups, and puts those among ATen's nodes.

ATen's nodes keep their order, which keeps the generator's sequence, the collectives and the use of
memory as they were. The gap before each of them is a slot. Every fused node gets a slot, and the
nodes of a slot that share a value form a group. So groups can have no cycles.

Inlined nodes, which inlining.py chooses, get no slot. Each group that reads one has a copy, and
ATen makes one where it is wanted, so a view stays an alias.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from .._values import grouped
from .batching import with_riders_joined, with_small_groups_batched
from .failures import can_fail, checks_of
from .inlining import find_inlined
from .joining import with_neighbours_joined
from .nodes import (
    SYMBOLIC,
    aten,
    base_of,
    bytes_of,
    device_of,
    example,
    is_getitem,
    is_partial_update,
    is_update,
    length_of,
    maker_of,
    reachable,
)
from .products import is_matrix_of
from .scatters import gathered_operands
from .support import Verdict, verdict_on

MOST_NODES = 128  # Of a group, to bound the time that it takes to compile.
LEAST_TABLE_BYTES = 1 << 22  # Of a gather's source that is worth a group of its own.


@dataclass(eq=False)
class Step:
    """A node that runs at some time of its own: in wick, or if it has a refusal, in ATen."""

    node: Node
    verdict: Verdict
    reads: list[Node]  # Inputs and the results of steps, seen through inlined nodes.
    before: list["Step"]  # What must run first: the makers of those, and what updates add.
    checks: set["Step"] = field(default_factory=set)  # Of those, the ones that merely might fail.
    can_fail: bool = False  # It, or something that is inlined into it.
    gathered: set[Node] = field(default_factory=set)  # Of its reads: those of inlined gathers.
    after: list["Step"] = field(default_factory=list)
    slot: int = 0
    held: int = 0  # The bytes that stay alive longer, because it and its readers wait.
    level: int = 0  # In the slot. Steps of different levels are in different groups.
    has_reduced: bool = False  # It, or something before it at its level, is a reduction.
    breaks_because: str = ""  # Why it is above the level of what it reads.

    @property
    def is_fused(self) -> bool:
        return not self.verdict.refusal

    @functools.cached_property
    def device(self) -> torch.device | None:
        return device_of(self.node)

    @functools.cached_property
    def length(self) -> int:
        """The number of elements of its largest operand or result."""
        return max(map(length_of, (self.node, *self.node.all_input_nodes)))


@dataclass(eq=False)
class Members:
    """The nodes of a group."""

    steps: list[Step]
    inputs: list[Node]
    nodes: list[Node]  # Those of its steps, and those that are inlined into them.
    results: list[Node]
    donors: list[int] = field(default_factory=list)  # The inputs that may be written over.


class Schedule:
    """`order` is ATen's steps and the groups. The last step is the graph's output."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._position = {node: i for i, node in enumerate(graph.nodes)}
        self._verdicts = _verdicts(graph)
        self._inlined = find_inlined(graph, self._verdicts)
        self.steps: dict[Node, Step] = {}
        self._readers: dict[Node, list[Step]] = defaultdict(list)
        self._make_steps()
        self._choose_slots()
        self._choose_levels()
        self.order = self._gather()

    def step_of(self, value: Node) -> Step | None:
        return self.steps.get(maker_of(value))

    # ---- Steps ----

    def _make_steps(self) -> None:
        sources_of: dict[Node, list[Node]] = {}  # Seen through inlined nodes.
        last_update: dict[Node, Step] = {}
        readers_of_memory: dict[Node, list[Step]] = defaultdict(list)
        since_barrier: list[Step] = []  # With that barrier first, if there has been one.
        fallible: list[Step] = []
        last_aten_step: list[Step] = []
        failing: set[Node] = set()
        gathered_by: dict[Node, set[Node]] = {}  # Of an inlined node's sources.
        for node in self.graph.nodes:
            reads = list(dict.fromkeys(y for x in node.all_input_nodes for y in sources_of[x]))
            is_inlined = node in self._inlined or _is_arithmetic_on_sizes(node)
            sources_of[node] = reads if is_inlined else [node]
            if can_fail(node) or not failing.isdisjoint(self._inlined & {*node.all_input_nodes}):
                failing.add(node)
            gathered = {y for x in node.all_input_nodes for y in gathered_by.get(x, ())}
            if is_inlined:
                gathered_by[node] = set(reads) if checks_of(node) else gathered
            if is_inlined or node not in self._verdicts:
                continue
            owners = list(map(base_of, reads))
            before = [*map(self.step_of, reads), *map(last_update.get, owners)]
            if is_update(node):
                before += readers_of_memory.pop(base_of(node), [])
            before += [x for x in since_barrier[:1] if _is_barrier(x.node)]
            if _is_barrier(node):
                before, since_barrier = before + since_barrier, []
            may_fail_first = (*last_aten_step, *fallible) if is_update(node) else ()
            checks = [x for x in may_fail_first if x not in before]
            waits_for = [x for x in dict.fromkeys((*before, *checks)) if x]
            step = Step(node, self._verdicts[node], reads, waits_for, set(checks))
            step.can_fail = node in failing and (is_partial_update(node) or not is_update(node))
            step.gathered = gathered.union(*(sources_of[x] for x in gathered_operands(node)))
            self.steps[node] = step
            since_barrier.append(step)
            if is_update(node):
                last_update[base_of(node)] = step
            elif not step.is_fused:
                last_aten_step = [step]
            if step.is_fused and step.can_fail:
                fallible.append(step)
            for value, owner in zip(reads, owners, strict=True):
                self._readers[value].append(step)
                readers_of_memory[owner].append(step)
            for earlier in step.before:
                earlier.after.append(step)

    def _choose_slots(self) -> None:
        """A chain starts where eager has it. A node moves only to join its source or its reader."""
        count = 0
        # What needs only the inputs, such as a weight's cast, is not made long before its use.
        from_inputs: set[Step] = set()
        for step in self.steps.values():
            if step.is_fused and from_inputs.issuperset(step.before):
                from_inputs.add(step)
            sources = [x for x in step.before if x.is_fused and x not in from_inputs]
            can_move = step in from_inputs or (step.is_fused and self._can_follow(step, sources))
            step.slot = _earliest_slot(step) if can_move else count
            count += not step.is_fused
        unread: list[Step] = []
        for step in reversed([x for x in self.steps.values() if x.is_fused]):
            readers = [x for x in step.after if x.node.op != "output" and x.slot >= 0]
            first = min(readers, key=lambda x: (x.slot, not x.is_fused), default=None)
            if first is None and step in from_inputs:
                step.slot = -1
                unread.append(step)
            elif first and (step in from_inputs or self._can_wait(step, first)):
                step.slot = first.slot
        for step in reversed(unread):
            step.slot = _earliest_slot(step)

    def _can_follow(self, step: Step, sources: list[Step]) -> bool:
        """Whether it may move up to its sources. Its result must be small, or free as much."""
        values = [x for x in step.reads if self.step_of(x) in sources]
        freed = sum(bytes_of(x) for x in values if self._readers[x][-1] is step)
        nearby = [*values, *(x for source in sources for x in source.node.all_input_nodes)]
        return bool(values) and bytes_of(step.node) <= max(freed, max(map(bytes_of, nearby)) // 4)

    def _can_wait(self, step: Step, reader: Step) -> bool:
        """Whether it may move down to its reader. Its operands stay alive until then, so that
        a chain of sums could hold any amount of memory.
        """
        own = bytes_of(step.node)
        if reader.slot == step.slot:
            step.held = reader.held
            return True
        if not reader.is_fused or any(bytes_of(x) > 4 * own for x in step.node.all_input_nodes):
            return False
        dying = (x for x in step.reads if self.step_of(x) and self._readers[x][-1] is step)
        held = reader.held + max(sum(map(bytes_of, dying)) - own, 0)
        step.held = held if held <= own else 0
        return held <= own

    def _choose_levels(self) -> None:
        for step in (x for x in self.steps.values() if x.is_fused):
            near = [x for x in step.before if x.is_fused and x.slot == step.slot]
            for earlier in near:
                reason = self._reason_to_break(earlier, step)
                if earlier.level + bool(reason) > step.level:
                    step.level, step.breaks_because = earlier.level + bool(reason), reason
            step.has_reduced = step.verdict.reduces or any(
                x.has_reduced and x.level == step.level for x in near
            )

    def _reason_to_break(self, earlier: Step, step: Step) -> str:
        if earlier.device != step.device:
            return "it is on another device"
        if is_partial_update(step.node) and earlier is self.step_of(base_of(step.node)):
            return "it updates a part of a tensor that must be stored first"
        for update, other in ((step, earlier), (earlier, step)):
            views = (x for x in other.reads if x is not base_of(x) and not is_update(x))
            if is_update(update.node) and base_of(update.node) in map(base_of, views):
                return "an input is updated, and ATen has made a view of it"
            is_shared = base_of(update.node) in map(base_of, other.reads)
            if is_partial_update(update.node) and is_shared:
                is_of_view = update.node.args[0] is not base_of(update.node)
                if is_of_view or update is earlier:
                    return "a part of a tensor is updated, and more of it is read"
        # As a temporary, it would be held beside its operands. As a result it can replace one.
        tables = (x for x in step.gathered if self.step_of(x) is earlier)
        if any(bytes_of(x) >= LEAST_TABLE_BYTES and example(x).is_floating_point() for x in tables):
            return "it gathers from a large value, which is computed once and stored"
        matrices = [x for x in step.node.all_input_nodes if is_matrix_of(step.node, x)]
        if any(self.step_of(x) is earlier for x in reachable(matrices, self._inlined_operands)):
            return "it multiplies by a matrix that is computed once and stored"
        # Fused with a norm's gradient, the sum for a bias may do the norm's work again. Where the
        # engine says that it would not, joining.py undoes this.
        if step.verdict.reduces and earlier.has_reduced:
            for value in step.reads:
                is_stored = any(not x.is_fused or x.slot != step.slot for x in self._readers[value])
                if is_stored and self.step_of(value) is earlier and _is_main_operand(value, step):
                    return "it reduces a value that follows a reduction, and is stored anyway"
        return ""

    def _inlined_operands(self, node: Node) -> list[Node]:
        return node.all_input_nodes if node in self._inlined else []

    # ---- Groups ----

    def _gather(self) -> list[Step | Members]:
        parent: dict[Step, Step] = {}  # A union-find forest, whose trees become the groups.

        def find(step: Step) -> Step:
            while (above := parent.setdefault(step, step)) is not step:
                parent[step] = parent[above]
                step = parent[above]
            return step

        fused = [x for x in self.steps.values() if x.is_fused]
        first_reader: dict[object, Step] = {}
        for step in fused:
            where = _when_and_where(step)
            shared = (x for x in step.reads if _is_main_operand(x, step))
            for other in (
                *(x for x in step.before if x not in step.checks or is_partial_update(step.node)),
                *(first_reader.setdefault((where, x), step) for x in shared),
            ):
                if other.is_fused and (other.slot, other.level) == where[:2]:
                    parent[find(step)] = find(other)
        # The checks that updates wait for are one group, which runs before the others of its level.
        awaited = {x for step in fused for x in step.before if _is_awaited_beside(x, step)}
        first_check: dict[object, Step] = {}
        for step in awaited:
            parent[find(step)] = find(first_check.setdefault(_when_and_where(step), step))
        sets = grouped(fused, find)
        checking = [x for x in sets if not awaited.isdisjoint(x)]
        rest = _with_lone_copies_joined([x for x in sets if awaited.isdisjoint(x)])
        groups = [
            steps[start : start + MOST_NODES]
            for steps in (*checking, *rest)
            for start in range(0, len(steps), MOST_NODES)
        ]
        others = [[x] for x in self.steps.values() if not x.is_fused]
        order = sorted([*groups, *others], key=_time_of)
        order = with_small_groups_batched(with_neighbours_joined(order, self._members, MOST_NODES))
        order = with_riders_joined(order, MOST_NODES)
        return [self._members(steps) if steps[0].is_fused else steps[0] for steps in order]

    def _is_inlined_into(self, node: Node, own: set[Step]) -> bool:
        if node not in self._inlined or device_of(node) != next(iter(own)).device:
            return False
        # Equal layers take a different seed each, and are one group only if that is done outside.
        is_one_number = node.target is aten.select.int and example(node).ndim == 0
        return not is_one_number or base_of(node).target is not aten.randint.default

    def _members(self, steps: list[Step]) -> Members:
        own = set(steps)
        values = [x for step in steps for x in (step.node, *filter(is_getitem, step.node.users))]
        results = [
            x for x in values if not is_update(x) and not own.issuperset(self._readers.get(x, ()))
        ]

        # ATen makes the view that is updated, so that the engine is given no more than that.
        targets = {x.node.args[0] for x in steps if is_partial_update(x.node)}

        def is_inside(source: Node) -> bool:
            if source in targets:
                return False
            return self.step_of(source) in own or self._is_inlined_into(source, own)

        starts = [*(step.node for step in steps), *results]
        inside = reachable(starts, lambda node: filter(is_inside, node.all_input_nodes))
        nodes = sorted(inside, key=self._position.__getitem__)
        inputs = {x: None for node in nodes for x in node.all_input_nodes if x not in inside}
        return Members(steps, list(inputs), nodes, results)


def _verdicts(graph: Graph) -> dict[Node, Verdict]:
    nodes = [x for x in graph.nodes if x.op not in ("placeholder", "get_attr")]
    nodes = [x for x in nodes if not is_getitem(x)]
    # Such as set_ or resize_, after which a view would not be what it was.
    updates = (x for x in nodes if is_update(x) and not is_partial_update(x))
    strange = next((x for x in updates if x.target is not aten.copy_.default), None)
    if strange:
        return dict.fromkeys(nodes, Verdict(f"its graph has {strange.target}"))
    return {node: verdict_on(node) for node in nodes}


def _is_arithmetic_on_sizes(node: Node) -> bool:
    return (
        node.op == "call_function"
        and not isinstance(node.target, OpOverload)
        and all(isinstance(example(x), SYMBOLIC) for x in (node, *node.all_input_nodes))
    )


def _earliest_slot(step: Step) -> int:
    return max((x.slot + (not x.is_fused) for x in step.before), default=0)


def _when_and_where(step: Step) -> tuple[int, int, object]:
    return step.slot, step.level, step.device


def _is_awaited_beside(earlier: Step, step: Step) -> bool:
    is_beside = earlier.is_fused and _when_and_where(earlier) == _when_and_where(step)
    is_late_update = is_update(step.node) and not is_partial_update(step.node)
    return is_beside and is_late_update and earlier.can_fail


def _is_lone_copy(steps: list[Step]) -> bool:
    """Such as the update of a counter, or a copy that is only returned."""
    is_copy = is_update(steps[-1].node) or steps[-1].node.target is aten.clone.default
    readers = (x for step in steps for x in step.after)
    return len(steps) <= 2 and is_copy and all(x in steps or x.node.op == "output" for x in readers)


def _with_lone_copies_joined(sets: list[list[Step]]) -> list[list[Step]]:
    """Such copies share no value, but each would otherwise cost a launch."""
    copies = [step for steps in sets if _is_lone_copy(steps) for step in steps]
    return [x for x in sets if not _is_lone_copy(x)] + grouped(copies, _when_and_where)


def _is_barrier(node: Node) -> bool:
    """Nothing may move past a node that is there for its effect, such as a wait for a stream."""
    namespace = getattr(node.target, "namespace", "")
    is_plain = namespace == "aten" and device_of(node) is not None
    return node.op == "call_function" and (namespace == "streams" or not (node.users or is_plain))


def _is_main_operand(value: Node, step: Step) -> bool:
    """Whether it is as large as anything that the step reads or makes, and so worth sharing."""
    return length_of(value) == step.length > 1


def _time_of(steps: list[Step]) -> tuple[int, bool, int]:
    return steps[0].slot, not steps[0].is_fused, steps[0].level
