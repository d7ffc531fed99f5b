"""Turns a schedule into a program."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node

from .donation import offer_donors
from .group import Group, compile_groups
from .nodes import (
    SYMBOLIC,
    arguments_of,
    base_of,
    example,
    fence,
    has_hints,
    is_alias,
    is_getitem,
    is_update,
    likely_bytes_of,
    reachable,
)
from .program import Call, Program, Value, substituted, values_in
from .schedule import Members, Schedule
from .views import ViewChain, chain_behind, chain_key, operands_of


def _call_method(name: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def _depends_on_data(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not value.is_nested and value._has_symbolic_sizes_strides and not has_hints(value)
    return isinstance(value, SYMBOLIC) and not value.node.has_hint()


def _written_by(node: Node) -> list[Any]:
    if not is_update(node):
        return []
    op: Any = node.target
    given = arguments_of(op, node.args, node.kwargs)
    return [given[x.name] for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]


def _items_taken(node: Node) -> list[Node | None]:
    """By index, the nodes that pick its results. It is empty if anything needs them together."""
    by_index = {x.args[1]: x for x in node.users if is_getitem(x)}
    if len(by_index) < len(node.users) or any(type(i) is not int or i < 0 for i in by_index):
        return []
    return [by_index.get(i) for i in range(len(example(node)))] if by_index else []


class _Lowering:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        returned = module.graph.output_node().all_input_nodes
        self._returned = reachable(returned, lambda x: x.all_input_nodes if is_alias(x) else ())
        self._made: dict[Node, Any] = {}  # A value, or what an attribute names.
        self._chains: dict[str, ViewChain] = {}
        self._calls: list[Call] = []
        self._numbers = itertools.count()
        self._inputs = tuple(map(self._declare, module.graph.find_nodes(op="placeholder")))

    def add_group(self, members: Members, group: Group) -> None:
        self._make_operands(members.inputs)
        updates = [x for x in members.nodes if is_update(x)]
        # An update may be of a view that is inlined, or of an earlier update.
        written = [x for x in members.inputs if base_of(x) in map(base_of, updates)]
        donors = [members.inputs[i] for i in members.donors]
        call = Call(
            group,
            self._argument(tuple(members.inputs)),
            {},
            tuple(map(self._declare, members.results)),
            is_unpacked=True,
            updates=self._values(written),
            donors=self._values(donors),
            saved=self._values([x for x in donors if x.op == "placeholder"]),
        )
        self._calls.append(call)
        for update in updates:
            self._made[update] = self._made[update.all_input_nodes[0]]

    def add_node(self, node: Node) -> None:
        if node.op == "get_attr":
            self._made[node] = operator.attrgetter(str(node.target))(self._module)
            return
        self._make_operands(node.all_input_nodes)
        if node.op == "output" or node.target is fence:
            return
        function: Any = node.target
        if node.op == "call_method":
            function = functools.partial(_call_method, function)
        elif isinstance(function, str):
            function = operator.attrgetter(function)(self._module)
        args, kwargs = self._argument((node.args, node.kwargs))
        items = _items_taken(node)
        results = tuple(self._declare(x) if x else None for x in items or [node])
        updates = self._values(_written_by(node))
        self._calls.append(Call(function, args, kwargs, results, bool(items), updates))
        # Each result is taken at once, and can then be freed by itself.
        for whole in filter(None, items or [node]):
            for user in filter(is_getitem, whole.users):
                self.add_node(user)

    def finish(self) -> Program:
        outputs = self._argument(self._module.graph.output_node().args[0])
        return Program(self._inputs, tuple(self._calls), outputs)

    def _declare(self, node: Node) -> Value:
        number, traced = next(self._numbers), example(node)
        base = self._made.get(base_of(node))
        is_tensor = isinstance(traced, Tensor)
        value = self._made[node] = Value(
            number,
            traced.device if is_tensor else None,
            likely_bytes_of(node) if is_tensor else 0,
            base.base if isinstance(base, Value) else number,
            _depends_on_data(traced),
        )
        return value

    def _argument(self, argument: Any) -> Any:
        return substituted(argument, Node, self._made.__getitem__)

    def _values(self, nodes: list[Any]) -> tuple[Value, ...]:
        return tuple(values_in(self._argument(nodes)))

    def _make_operands(self, nodes: Sequence[Node]) -> None:
        """Views and other inlined nodes are no steps, and are made just before their first use."""
        waiting = list(nodes)
        while waiting:
            node = waiting[-1]
            if node in self._made:
                waiting.pop()
                continue
            # A view that is returned stays one to autograd too.
            chain = [] if node in self._returned else chain_behind(node)
            operands = operands_of(chain) if chain else node.all_input_nodes
            if missing := [x for x in operands if x not in self._made]:
                waiting += missing
            elif chain:
                self._add_chain(chain, operands)
            else:
                self.add_node(waiting.pop())

    def _add_chain(self, nodes: list[Node], operands: list[Node]) -> None:
        """Equal layers share a chain, so that only the first meets a new size."""
        chain = ViewChain.of(nodes)
        chain = self._chains.setdefault(chain_key(chain, operands), chain)
        args = self._argument(tuple(operands))
        self._calls.append(Call(chain, args, {}, (self._declare(nodes[-1]),)))


def lower(module: GraphModule, schedule: Schedule) -> Program:
    """It starts to compile the groups too."""
    offer_donors(schedule)
    groups = compile_groups(x for x in schedule.order if isinstance(x, Members))
    lowering = _Lowering(module)
    for item in schedule.order:
        if isinstance(item, Members):
            lowering.add_group(item, groups[item])
        else:
            lowering.add_node(item.node)
    return lowering.finish()
