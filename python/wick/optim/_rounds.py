"""Tensors that share memory. PyTorch updates one after another, so they cannot share a launch."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._errors import InvalidArgument
from .._values import grouped


def find_rounds(
    written: Sequence[Sequence[Any]], read: Sequence[Sequence[Any]], keys: Sequence[Any] = ()
) -> list[list[int]]:
    """Sorts positions into rounds, so that each runs after the earlier ones that it overlaps.

    `written` and `read` have the tensors of each position. Positions whose `keys` are one object
    overlap even if their tensors are empty.
    """
    tensors = [x for rows in (written, read) for row in rows for x in row]
    owners = [at for rows in (written, read) for at, row in enumerate(rows) for _ in row]
    overlaps = _core.find_overlaps(tensors, sum(map(len, written)))
    pairs = [(owners[a], owners[b]) for a, b in overlaps]
    for places in grouped(range(len(keys)), lambda at: id(keys[at])):
        pairs += itertools.pairwise(places)
    round_of = [0] * len(written)
    for later, earlier in sorted(sorted(pair, reverse=True) for pair in pairs):
        if later != earlier:
            round_of[later] = max(round_of[later], round_of[earlier] + 1)
    rounds: list[list[int]] = [[] for _ in range(max(round_of, default=0) + 1)]
    for at, number in enumerate(round_of):
        rounds[number].append(at)
    return rounds


def in_rounds(update: Callable[..., object], written: Sequence[Any], *operands: Any) -> None:
    """Updates a list in one call if it can. An operand that is a list has an item for each."""
    try:
        update(written, *operands)
        return
    except InvalidArgument:
        lists = [each for each in operands if isinstance(each, list)]
        if any(len(each) != len(written) for each in lists):
            raise
        rounds = find_rounds([[x] for x in written], list(zip(*lists, strict=True)))
        if len(rounds) == 1:
            raise
    for members in rounds:
        picked = ([x[at] for at in members] if isinstance(x, list) else x for x in operands)
        update([written[at] for at in members], *picked)
