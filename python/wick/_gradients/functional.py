"""The user's graph without its updates, and the inputs that each value has a gradient from."""

from collections.abc import Collection, Iterable

from .._aliases import MAY_BE_SAME, VIEWS
from .._errors import CannotFuse
from .._tables import operators_with, parameters_of
from .._values import Graph
from . import facts
from .rules import ALL_ITEMS_HAVE_GRADIENTS, COMPLEX_RULES, passes_gradient
from .tape import Operand, Source, Tape, Value

TOTALS = operators_with("LIST_WIDE")
_UPDATE_OPERANDS = operators_with("UPDATES_OPERANDS")
_FUNCTIONAL_NORM = "_native_batch_norm_legit_functional"
# The gradient's own strides may not allow a view, nor may those of a tensor's stand-in.
_AS_RESHAPES = {"view": "reshape", "view_as": "reshape_as"}


def _sources_of(values: Iterable[Value]) -> frozenset[Source]:
    return frozenset(source for value in values for source in value.sources)


class Functional:
    """`active` are the inputs that require gradients, and `untracked` the nodes of no_grad."""

    def __init__(
        self, tape: Tape, graph: Graph, active: Collection[int], untracked: Collection[int]
    ) -> None:
        self._tape, self._nodes, self._untracked = tape, graph[0], untracked
        self._active = active
        self._values: list[Value] = []
        # By the node that owns a tensor: its count of updates. By node: the count that it has seen.
        self._versions: dict[int, int] = {}
        self._seen: dict[int, int] = {}
        self.inputs: list[Value] = []
        for index in range(len(self._nodes)):
            self._values.append(self._first_value(index))
            if self._versions:
                self._seen[index] = self._version_of(index)
        self.everything = list(tape.values)
        # By input: what it holds at the end, and a copy of what it held.
        self.updates = {
            number: self._values[x.origin]
            for number, x in enumerate(self.inputs)
            if x.origin is not None and x.origin in self._versions
        }
        self.originals = {i: self._helper("clone", self.inputs[i]) for i in self.updates}

    def read(self, index: int) -> Value:
        """A node's value after the updates so far."""
        kind, _, operands = self._nodes[index]
        if not self._versions:
            return self._values[index]
        if kind == "list":
            return self._list(index)
        is_piece = self._nodes[index][1] in VIEWS and self._values[index].is_list
        is_stale = self._seen.get(index, 0) != self._version_of(index)
        if kind == "op" and (is_piece or (is_stale and self._owner_of(index) != index)):
            self._values[index] = self._taken_again(index, self.read(operands[0]))
            self._seen[index] = self._version_of(index)
        return self._values[index]

    def _owner_of(self, index: int) -> int:
        return self._tape.facts.ask(facts.owner_of, index)

    def _version_of(self, index: int) -> int:
        return self._versions.get(self._owner_of(index), 0)

    def _taken_again(self, index: int, base: Value) -> Value:
        """A view, or another name, of a tensor that has been updated."""
        _, name, operands = self._nodes[index]
        if name.endswith("_"):
            return base
        if base.kind == "op" and base.is_list and base.op not in VIEWS:
            raise CannotFuse(f"it updates a result of {base.op} under two names")
        return self._operator(index, name, [base, *map(self.read, operands[1:])])

    # ---- Values ----

    def _first_value(self, index: int) -> Value:
        kind, detail, operands = self._nodes[index]
        if kind == "constant":
            return self._tape.value_of(detail)
        if kind == "list":
            return self._list(index)
        if kind == "input":
            return self._input(index)
        if detail == "skip_if":
            raise CannotFuse("skip_if has no gradient")
        given = [self.read(x) for x in operands]
        if detail.endswith("_") and given[0].is_tensor:
            self._update(index, operands[0], self._operator(index, detail[:-1], given))
            return self.read(operands[0])
        if detail in _UPDATE_OPERANDS:
            given = self._update_statistics(index, given)
        return self._rounded(index, self._operator(index, detail.removesuffix("_"), given))

    def _input(self, index: int) -> Value:
        made = self._tape.add("input", self._nodes[index][1])
        made.origin = index
        if len(self.inputs) in self._active:
            made.sources = frozenset([Source(len(self.inputs), False)])
        self.inputs.append(made)
        return made

    def _list(self, index: int) -> Value:
        made = self._tape.value_of([self.read(x) for x in self._nodes[index][2]])
        made.sources = _sources_of(made.operands)
        return made

    def _operator(self, index: int, name: str, operands: list[Value]) -> Value:
        first = operands[0]
        if name == "getitem" and first.kind == "list" and first.sources:
            return first.item(operands[1].constant)
        if index in self._untracked and not self._is_its_operand(index, name):
            operands = [self._detached(x) for x in operands]
        return self._add(_AS_RESHAPES.get(name, name), tuple(operands), index)

    def _is_its_operand(self, index: int, name: str) -> bool:
        """A cast with nothing to do gives the very same tensor, under no_grad too."""
        first = self._nodes[index][2][0]
        return name in MAY_BE_SAME and self._owner_of(index) == self._owner_of(first)

    def _detached(self, value: Value) -> Value:
        if not value.sources:
            return value
        if value.kind == "list":
            return self._tape.value_of([self._detached(x) for x in value.operands])
        return value if value.is_list else self._helper("detach", value)

    def _helper(self, name: str, like: Value, *operands: Operand) -> Value:
        """An operator that the user did not write, whose result is like its first operand."""
        return self._add(name, self._tape.bind(name, like, *operands), like.origin)

    def _add(self, name: str, operands: tuple[Value, ...], origin: int | None) -> Value:
        made = self._tape.add("op", name, operands)
        made.origin = origin
        tracked = [x for key, x in made.arguments.items() if passes_gradient(name, key)]
        sources = _sources_of(tracked)
        if not sources or not self._can_have_gradient(made):
            return made
        has_complex = any(x.is_complex for x in (made, *operands))
        if has_complex and name not in COMPLEX_RULES:
            raise CannotFuse(f"{name} has no gradient in wick for complex numbers")
        if name in TOTALS:
            sources = frozenset(Source(x.input, True) for x in sources)
        made.sources = sources
        return made

    def _can_have_gradient(self, value: Value) -> bool:
        first = value.operands[0]
        if value.op == "getitem" and first.is_list and first.op not in ALL_ITEMS_HAVE_GRADIENTS:
            return value.item_index == 0
        return value.is_list or value.ask(facts.is_inexact)

    def _stored_in(self, like: Value, value: Value) -> Value:
        """With the dtype and the strides of `like`, and rounded as it would be in memory."""
        return self._helper("copy", self._detached(like), self._helper("widen", value))

    def _rounded(self, index: int, value: Value) -> Value:
        """A half that is returned and read again must read the same in both passes."""
        if value.origin != index or not value.ask(facts.is_rounded):
            return value
        return self._stored_in(value, value) if self._owner_of(index) == index else value

    # ---- Updates ----

    def _update(self, index: int, target: int, value: Value) -> None:
        owner, old = self._owner_of(target), self.read(target)
        whole = self._values[owner]
        is_unseen = bool(whole.sources) and index in self._untracked
        if (whole.sources and not old.sources) or (is_unseen and self._nodes[owner][0] == "input"):
            raise CannotFuse("it updates a tensor that requires a gradient out of autograd's sight")
        self._values[owner] = self._stored_in(whole, value)
        if is_unseen:
            self._values[owner] = self._helper("copy", whole, self._values[owner])
            self._tape.unseen_updates.add(self._values[owner])
        self._versions[owner] = self._versions.get(owner, 0) + 1
        if value.sources and not self.read(target).sources:
            raise CannotFuse("it gives a gradient to a detached tensor, by updating it")

    def _update_statistics(self, index: int, operands: list[Value]) -> list[Value]:
        """Gives a batch norm's operands, without the running statistics if it updates those."""
        _, name, nodes = self._nodes[index]
        given = dict(zip(parameters_of(name), operands, strict=True))
        if not given["training"].constant:
            return operands
        keys = list(given)
        running = [key for key in ("running_mean", "running_var") if not given[key].is_none]
        if len(running) == 1 or any(given[key].sources for key in running):
            raise CannotFuse(f"{name} has no gradient in wick for these running statistics")
        plain = [self._detached(given[key]) for key in parameters_of(_FUNCTIONAL_NORM)]
        for item, key in enumerate(running, start=3):
            new = self._tape.apply(_FUNCTIONAL_NORM, *plain).item(item)
            new.origin = given[key].origin
            self._update(index, nodes[keys.index(key)], new)
        return [self._tape.value_of(None) if key in running else x for key, x in given.items()]
