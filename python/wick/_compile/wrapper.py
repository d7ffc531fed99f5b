"""A schedule as a Python function. No text of the model's, not even a name, is in its source."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .donation import is_shared, offer_donors
from .group import Group, compile_groups
from .nodes import aten, is_alias, is_getitem, is_update, reachable
from .schedule import Members, Schedule
from .views import ViewChain, chain_behind

Wrapper = Callable[[list[Any]], Sequence[Any]]

# The same operators, by a way into ATen that is a microsecond shorter.
_BINDINGS: dict[Any, Any] = {
    aten.mm.default: torch.mm,
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
}


class _Writer:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        returned = module.graph.output_node().all_input_nodes
        self._returned = reachable(returned, lambda x: x.all_input_nodes if is_alias(x) else ())
        self._names: dict[Node, str] = {}
        self._constants: dict[str, Any] = {}
        self._lines: list[tuple[str, list[str]]] = []  # With the variables that each touches.
        self._touched: list[str] = []

    def add_line(self, results: Sequence[Node], expression: str) -> None:
        """`expression` gives a sequence of the results."""
        targets = "".join(f"{self._declare(x)}, " for x in results)
        self._add(f"{targets}= {expression}" if results else expression)

    def add_group(self, members: Members, group: Group) -> None:
        updates = [x for x in members.nodes if is_update(x)]
        self._make_operands(members.inputs)
        # A saved tensor is the graph's own only if it is not retained, and no hook has kept it.
        saved = [x for x in (members.inputs[i] for i in group.donors) if x.op == "placeholder"]
        if saved:
            test, count = self._source_of(is_shared), self._source_of(sys.getrefcount)
            tests = (f"{test}({count}({x}), {x})" for x in map(self._source_of, saved))
            self._add(f"shared = {' or '.join(tests)}")
        operands = [*map(self._source_of, members.inputs), *["keeps_donors=shared"] * bool(saved)]
        self.add_line(members.results, f"{self._source_of(group.run)}({', '.join(operands)})")
        self._names |= {x: self._names[x.all_input_nodes[0]] for x in updates}

    def add_node(self, node: Node) -> None:
        self._make_operands(node.all_input_nodes)
        if node.op == "output":
            self._add(f"return {self._source_of(node.args[0])}")
            return
        target = _BINDINGS.get(node.target, node.target)
        if node.op == "call_method":
            target = functools.partial(_call_method, target)
        elif isinstance(target, str):
            target = operator.attrgetter(target)(self._module)
        if node.op == "get_attr":
            expression = self._source_of(target)
        else:
            expression = self._call(target, node.args, node.kwargs)
        self._add(f"{self._declare(node)} = {expression}")
        # Each result is then freed by itself.
        for user in filter(is_getitem, node.users):
            self.add_node(user)

    def finish(self) -> Wrapper:
        last_use = {name: i for i, (_, touched) in enumerate(self._lines) for name in touched}
        source = ["def run(inputs):"]
        for i, (line, touched) in enumerate(self._lines):
            source.append(line)
            if dead := [name for name in dict.fromkeys(touched) if last_use[name] == i]:
                source.append(f"del {', '.join(dead)}")
        exec(compile("\n ".join(source), "<wick>", "exec"), self._constants)
        wrapper: Any = self._constants.pop("run")
        wrapper._boxed_call = True  # It takes a list, and empties it.
        return wrapper  # type: ignore[no-any-return]

    def _add(self, line: str) -> None:
        self._lines.append((line, self._touched))
        self._touched = []

    def _declare(self, node: Node) -> str:
        self._names[node] = f"v{len(self._names)}"
        return self._source_of(node)

    def _chain_behind(self, node: Node) -> list[Node]:
        """A view that is returned stays one to autograd too."""
        return [] if node in self._returned else chain_behind(node)

    def _make_operands(self, nodes: Sequence[Node]) -> None:
        """Views and other inlined nodes are no steps, and are made just before their first use."""
        waiting = list(nodes)
        while waiting:
            if waiting[-1] in self._names:
                waiting.pop()
                continue
            chain = self._chain_behind(waiting[-1])
            operands = (chain or waiting[-1:])[0].all_input_nodes
            if missing := [x for x in operands if x not in self._names]:
                waiting += missing
            elif chain:
                expression = self._call(ViewChain(chain).run, operands, {})
                self._add(f"{self._declare(waiting.pop())} = {expression}")
            else:
                self.add_node(waiting.pop())

    def _call(self, function: Any, args: Any, kwargs: Any) -> str:
        operands = list(map(self._source_of, args))
        if kwargs:
            operands.append(f"**{self._source_of(kwargs)}")
        return f"{self._source_of(function)}({', '.join(operands)})"

    def _source_of(self, value: Any) -> str:
        if isinstance(value, Node):
            self._touched.append(self._names[value])
            return self._names[value]
        if isinstance(value, list):
            return f"[{', '.join(map(self._source_of, value))}]"
        if isinstance(value, tuple):
            items = "".join(f"{self._source_of(x)}, " for x in value)
            kind = self._source_of(type(value)) if hasattr(value, "_fields") else ""
            return f"{kind}({items})"
        if isinstance(value, dict):
            pairs = (f"{self._source_of(k)}: {self._source_of(v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, slice):
            return f"slice{self._source_of((value.start, value.stop, value.step))}"
        if value is None or type(value) in (bool, int):
            return repr(value)
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name


def _call_method(name: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def write_wrapper(module: GraphModule, schedule: Schedule) -> Wrapper:
    """Every tensor is freed at its last use, those that were saved for a backward pass too."""
    offer_donors(schedule)
    groups = compile_groups(x for x in schedule.order if isinstance(x, Members))
    writer = _Writer(module)
    writer.add_line([x for x in schedule.graph.nodes if x.op == "placeholder"], "inputs")
    writer.add_line([], "inputs.clear()")
    for item in schedule.order:
        if isinstance(item, Members):
            writer.add_group(item, groups[item])
        else:
            writer.add_node(item.node)
    return writer.finish()
