"""Tensors that share memory. PyTorch updates one after another, so they cannot share a launch."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._errors import InvalidArgument


def find_turns(written: Sequence[Sequence[Any]], read: Sequence[Sequence[Any]]) -> list[list[int]]:
    """Deals positions into turns. Each comes after the earlier ones that it shares memory with.

    `written` and `read` have the tensors of each position.
    """
    tensors = [x for rows in (written, read) for row in rows for x in row]
    owners = [at for rows in (written, read) for at, row in enumerate(rows) for _ in row]
    pairs = _core.find_overlaps(tensors, sum(map(len, written)))
    turn_of = [0] * len(written)
    for later, earlier in sorted(sorted((owners[a], owners[b]), reverse=True) for a, b in pairs):
        if later != earlier:
            turn_of[later] = max(turn_of[later], turn_of[earlier] + 1)
    turns: list[list[int]] = [[] for _ in range(max(turn_of, default=0) + 1)]
    for at, turn in enumerate(turn_of):
        turns[turn].append(at)
    return turns


def in_turns(update: Callable[..., object], written: Sequence[Any], *operands: Any) -> None:
    """Updates a list in one call if it can. An operand that is a list has an item for each."""
    try:
        update(written, *operands)
        return
    except InvalidArgument:
        lists = [each for each in operands if isinstance(each, list)]
        if any(len(each) != len(written) for each in lists):
            raise
        turns = find_turns([[x] for x in written], list(zip(*lists, strict=True)))
        if len(turns) == 1:
            raise
    for turn in turns:
        update(
            [written[at] for at in turn],
            *([each[at] for at in turn] if isinstance(each, list) else each for each in operands),
        )
