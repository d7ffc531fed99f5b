"""Puts a program together again from its stretches, and the calls between them."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from ..program import Program, Value, values_in
from ..wrapper import Wrapper, link
from . import splitting
from .policy import Policy
from .stretch import Stretch, Terms


class _Part(NamedTuple):
    run: Wrapper
    inputs: tuple[int, ...]  # The numbers of values, as are the others.
    outputs: tuple[int, ...]
    dying: tuple[int, ...]  # The inputs that nothing needs afterwards.


class Sequenced:
    """Stretches, and the calls between them. Each is handed the only hold on what dies in it."""

    def __init__(self, program: Program, parts: list[tuple[Program, Wrapper]]) -> None:
        self._outputs = program.outputs
        needed = {x.number for x in values_in(program.outputs)}
        self.parts: list[_Part] = []
        for part, run in reversed(parts):
            inputs, outputs = (tuple(x.number for x in xs) for xs in (part.inputs, part.outputs))
            self.parts.insert(0, _Part(run, inputs, outputs, tuple({*inputs} - needed)))
            needed.update(inputs)
        self._inputs = [(i, x.number) for i, x in enumerate(program.inputs) if x.number in needed]

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        values = {number: inputs[index] for index, number in self._inputs}
        inputs.clear()
        for run, taken, given, dying in self.parts:
            operands = list(map(values.__getitem__, taken))
            for number in dying:
                del values[number]
            values.update(zip(given, run(operands), strict=True))
        return [values[x.number] if isinstance(x, Value) else x for x in self._outputs]


def _may_pay(program: Program, calls: Sequence[Any], policy: Policy) -> bool:
    """Where sizes are passed in, a later call may be smaller than the one that was traced."""
    has_sizes = any(x.device is None for x in program.inputs)
    traced_bytes = 0 if has_sizes else splitting.traced_bytes_of(calls)
    return policy.is_bound_by_launches(splitting.launches_in(calls), traced_bytes)


def _stretch_of(program: Program, gpu: int, terms: Terms) -> Stretch:
    return Stretch(program, gpu, terms, functools.partial(assemble, program, terms))


def assemble(program: Program, terms: Terms, excluded: Collection[int] = ()) -> Wrapper:
    """`excluded` has the indices of calls that have turned out not to be fit for a capture."""
    if not any(map(splitting.gpus_of, program.calls)) or torch.version.hip:
        return link(program)
    ordered, pieces = splitting.split(program, terms.policy.captures_draws, excluded)
    stretches = [
        x
        for x in pieces
        if x.gpu is not None and _may_pay(program, ordered.calls[x.start : x.stop], terms.policy)
    ]
    if not stretches:
        return link(program)
    if len(pieces) == 1 and stretches[0].gpu is not None:
        return _stretch_of(program, stretches[0].gpu, terms)
    parts: list[tuple[Program, Wrapper]] = []
    done = 0
    for start, stop, gpu in (*stretches, (len(ordered.calls), 0, None)):
        if done < start:
            between = ordered.stretch(done, start)
            parts.append((between, link(between)))
        if gpu is not None:
            stretch = ordered.stretch(start, stop)
            parts.append((stretch, _stretch_of(stretch, gpu, terms)))
        done = stop
    return Sequenced(program, parts)
