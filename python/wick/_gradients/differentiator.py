"""Finds the derivation that serves a call, or makes one."""

from collections.abc import Sequence
from typing import NoReturn

from .._errors import CannotFuse, message_of
from .._fallback import Fallbacks
from .._kernel import Inputs, Kernel, Part, TrackedCall, check_parts, run_parts
from .._values import grouped, is_array, is_remote, is_torch, leaves_of
from .ahead import compile_ahead
from .calls import Call, ListCall
from .facts import Position
from .passes import Passes, Signature

MOST_LAYOUTS, MOST_DERIVATIONS = 64, 16


class Split:
    """The calls whose positions need different derivations. Each group is a call of its own."""

    def __init__(self, kernel: Kernel, groups: list[list[int]]) -> None:
        self._kernel, self._groups = kernel, groups

    def _parts(self, inputs: Inputs) -> list[Part]:
        return [Part.whole(self._kernel, inputs).at(indices) for indices in self._groups]

    def check(self, inputs: Inputs) -> None:
        check_parts(self._parts(inputs))

    def run(self, inputs: Inputs) -> Inputs:
        return run_parts(self._parts(inputs))


class Refused:
    """The calls that cannot be differentiated, so that each does not find that out anew."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def check(self, _: Inputs) -> NoReturn:
        raise CannotFuse(self._reason)

    run = check


class Differentiator:
    """The derivations of one kernel. Both tables are replaced, not changed, for threads' sake."""

    def __init__(self, kernel: Kernel, untracked: tuple[int, ...], fallbacks: Fallbacks) -> None:
        self._kernel, self._untracked, self._fallbacks = kernel, untracked, fallbacks
        self._input_nodes = [i for i, node in enumerate(kernel.graph[0]) if node[0] == "input"]
        self._calls: dict[bytes, TrackedCall] = {}
        self._derivations: tuple[Passes, ...] = ()

    def call_for(self, key: bytes, inputs: Inputs) -> TrackedCall:
        call = self._calls.get(key)
        if call is None:
            try:
                call = self._new_call(inputs)
            except CannotFuse as error:
                call = Refused(message_of(error))
            self._calls = dict([(key, call), *self._calls.items()][:MOST_LAYOUTS])
        return call

    def _new_call(self, inputs: Inputs) -> TrackedCall:
        if any(is_array(x) or is_remote(x) for x in leaves_of(inputs)):
            raise CannotFuse("it needs gradients, but not all of its tensors are PyTorch's")
        described = self._kernel.function.values(inputs, ())
        if not described:
            raise CannotFuse("it needs gradients, but its lists are empty")
        distinct = {id(x): x for x in described}
        by_id = {key: Position(x, self._input_nodes) for key, x in distinct.items()}
        positions = [by_id[id(x)] for x in described]
        signature = self._signature(inputs, list(by_id.values()))
        passes: dict[Position, Passes] = {}
        earlier = self._derivations
        for position in by_id.values():
            known = (*dict.fromkeys(passes.values()), *self._derivations)
            passes[position] = self._passes(signature, position, known)
        groups = grouped(range(len(positions)), lambda at: passes[positions[at]])
        if len(groups) > 1:
            return Split(self._kernel, groups)
        own = passes[positions[0]]
        call = (ListCall if signature.lists else Call)(own, positions, inputs, self._fallbacks)
        if own not in earlier and call.outputs and not signature.lists:
            compile_ahead(own, inputs)
        return call

    def _signature(self, inputs: Inputs, positions: list[Position]) -> Signature:
        def requires_gradient(number: int) -> bool:
            return any(is_torch(x) and x.requires_grad for x in leaves_of(inputs[number]))

        return Signature(
            frozenset(filter(requires_gradient, self._kernel.tracked)),
            frozenset(i for i, x in enumerate(inputs) if isinstance(x, list | tuple)),
            frozenset(i for at in positions for i, x in enumerate(at.results) if x.is_list),
        )

    def _passes(self, signature: Signature, position: Position, known: Sequence[Passes]) -> Passes:
        for passes in known:
            if passes.signature == signature and passes.facts.hold_at(position):
                return passes
        passes = Passes(self._kernel, self._untracked, signature, position)
        self._derivations = (passes, *self._derivations)[:MOST_DERIVATIONS]
        return passes
