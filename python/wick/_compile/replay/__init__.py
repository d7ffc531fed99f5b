"""Replays the graphs that are bound by their launches, as CUDA graphs.

| File | Its job |
|---|---|
| splitting.py | Which calls a capture may hold, and so where a program is cut into stretches |
| assembly.py | The program again, from its stretches and the calls between them |
| stretch.py | A stretch at run time: it replays, or runs plainly and perhaps records |
| policy.py | When recording pays |
| inputs.py | Which inputs are read in place, and which are copied |
| recording.py | One CUDA graph, with the way in for its arguments and the way out for its results |
| branching.py | Products that run side by side in it |
| draws.py | Random numbers in it, new at each replay |
| results.py | Results that stay valid: copied out, or lent until nothing holds them |
| capture.py | Making a capture without harm to the rest of the program |
| memory.py | The pools that replays run in, and the cap on them |
"""

import warnings
from collections.abc import Mapping
from typing import Any

from ..program import Program
from ..wrapper import Wrapper, link
from . import memory, recording
from .assembly import assemble
from .policy import ON_REQUEST, UNASKED, Policy
from .splitting import lendable_values
from .stretch import Terms

# Inductor's modes, and whether they ask for CUDA graphs. With None, wick decides.
_MODES = {
    "default": None,
    "lite": None,
    "reduce-overhead": True,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": False,
}
_OPTIONS = ("replay", "triton.cudagraphs")


def _wish_in(mode: str | None, options: Mapping[str, Any]) -> bool | None:
    if mode and mode not in _MODES:
        warnings.warn(f"wick ignores the mode {mode!r}. It knows {', '.join(_MODES)}", stacklevel=2)
    if unknown := [x for x in options if x not in _OPTIONS]:
        warnings.warn(f"wick ignores the options {unknown}. It knows 'replay'", stacklevel=2)
    given = [bool(options[x]) for x in _OPTIONS if x in options]
    return given[0] if given else _MODES.get(mode or "default")


class Replayer:
    """Decides how the programs of one of Dynamo's graphs are run."""

    def __init__(self, mode: str | None, options: Mapping[str, Any]) -> None:
        self._wish = _wish_in(mode, options)

    def policy_for(self, program: Program) -> Policy | None:
        if self._wish is None:
            return UNASKED if program.kind == "inference" else None
        return ON_REQUEST if self._wish else None

    def __call__(self, program: Program) -> Wrapper:
        policy = self.policy_for(program)
        if policy is None:
            return link(program)
        given = frozenset(x.number for x in program.inputs)
        return assemble(program, Terms(policy, given, lendable_values(program)))


def counts() -> tuple[int, int, int]:
    """Replays so far, and the recordings and bytes that are held now."""
    held = list(memory.budgets.values())
    recordings = sum(len(x.recordings()) for x in held)
    return recording.replay_count, recordings, sum(x.held_bytes() for x in held)
