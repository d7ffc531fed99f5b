"""Lets products that do not depend on each other run side by side in a replay.

A small product leaves most of a GPU idle. Those for a query, a key and a value can overlap, and so
can the two of a layer's gradient. So a capture puts some on side streams, which become branches of
the graph. The kernels are the same, and so are the bits.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import torch

from ..program import Call, Program, Value
from .splitting import Work, name_of, work_of

WINDOW = 24  # The calls that a product may be moved up by. Its result is held that much longer.
_PRODUCT = re.compile("(add|b|baddb|_scaled_|_int_)?mm|convolution(_backward)?")


def fork(side: torch.cuda.Stream, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The wait also makes it safe to reuse the memory that the side's earlier results had."""
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return function(*args, **kwargs)


def join(side: torch.cuda.Stream, *operands: Any) -> None:
    """It takes the branch's operands so that they are not freed, and reused, before it ends."""
    torch.cuda.current_stream().wait_stream(side)


def _is_product(call: Call) -> bool:
    """Its results must be tensors, since it is by their memory that their readers are known."""
    gives_tensors = all(x.device for x in call.results if x)
    return bool(_PRODUCT.fullmatch(name_of(call.function))) and gives_tensors and not call.updates


def _bases(values: Sequence[Value | None]) -> set[int]:
    return {x.base for x in values if x}


class _Brancher:
    def __init__(self, program: Program, sides: Sequence[Any]) -> None:
        self.calls: list[Call] = []
        self._waiting = list(program.calls)
        self._known = set(program.inputs)
        self._idle = list(sides)
        self._branches: dict[Any, Call] = {}  # By side, the oldest first.

    def run(self) -> None:
        while self._waiting:
            call = self._waiting.pop(0)
            if work_of(call) is not Work.NONE:
                for side in [x for x, y in self._branches.items() if self._must_follow(call, y)]:
                    self._join(side)
            if _is_product(call):
                self._start_beside()
            self._add(call)
        for side in list(self._branches):
            self._join(side)

    def _add(self, call: Call) -> None:
        self.calls.append(call)
        self._known.update(filter(None, call.results))

    def _must_follow(self, call: Call, branch: Call) -> bool:
        reads_result = _bases(call.reads) & _bases(branch.results)
        return bool(reads_result or _bases((*call.updates, *call.donors)) & _bases(branch.reads))

    def _join(self, side: Any) -> None:
        self.calls.append(Call(join, (side, *self._branches.pop(side).reads), {}, (None,)))
        self._idle.append(side)

    def _start_beside(self) -> None:
        """Starts the coming products whose operands are ready, one on each side."""
        for _ in range(len(self._idle) + len(self._branches)):
            found = self._next_ready()
            if not found:
                return
            if not self._idle:
                self._join(next(iter(self._branches)))
            *views, product = (self._waiting[i] for i in found)
            self._waiting = [x for i, x in enumerate(self._waiting) if i not in found]
            for view in views:
                self._add(view)
            side = self._idle.pop(0)
            self._branches[side] = product
            args = (side, product.function, *product.args)
            self._add(dataclasses.replace(product, function=fork, args=args))

    def _next_ready(self) -> list[int]:
        """The indices of the views that such a product still lacks, and then its own."""
        unready = {x for branch in self._branches.values() for x in _bases(branch.results)}
        lacking: dict[Value, set[int]] = {}  # By value that views could make now: their indices.
        for index, call in enumerate(self._waiting[:WINDOW]):
            if all(x in self._known or x in lacking for x in call.reads):
                needed = {index}.union(*(lacking.get(x, ()) for x in call.reads))
                if _is_product(call) and not _bases(call.reads) & unready:
                    return sorted(needed)
                if work_of(call) is Work.NONE:
                    lacking |= dict.fromkeys(filter(None, call.results), needed)
            unready |= _bases(call.updates)
        return []


def with_branches(program: Program, sides: Sequence[Any]) -> tuple[Program, int]:
    """The program for a capture, and how many of the side streams it uses."""
    brancher = _Brancher(program, sides)
    brancher.run()
    used = {x.args[0] for x in brancher.calls if x.function is fork}
    return dataclasses.replace(program, calls=tuple(brancher.calls)), len(used)
