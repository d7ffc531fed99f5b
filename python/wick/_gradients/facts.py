"""What a derivation assumed of a call.

A rule asks as little as it can, and leaves sizes and dtypes to the engine. So one derivation
usually serves every size, and all the positions of a list.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Answer = TypeVar("Answer")


class Inferred(NamedTuple):
    """A node in one call: see src/compiler/fuse/inference.h."""

    kind: str
    dtype: str
    shape: tuple[int, ...]
    owner: int
    is_rounded: bool
    number: Any


class Layout(NamedTuple):
    """A result in one call: see wick_layout."""

    view_of: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_list: bool


class Position:
    """One position of a call, from Function.values."""

    def __init__(self, described: tuple[list[Any], list[Any]], inputs: list[int]) -> None:
        (self._nodes, results), self._inputs = described, inputs
        self.input_count = len(inputs)
        self.results = [Layout(*each) for each in results]

    def __getitem__(self, node: int) -> Inferred:
        return Inferred(*self._nodes[node])

    def elements_of_inputs(self) -> int:
        return sum(math.prod(self[node].shape) for node in self._inputs)


class Facts:
    """Answers questions about an example, and remembers them."""

    def __init__(self, example: Position) -> None:
        self._example = example
        self._answers: dict[tuple[Callable[[Position, int], Any], int], Any] = {}

    def ask(self, question: Callable[[Position, int], Answer], subject: int) -> Answer:
        answer = self._answers[question, subject] = question(self._example, subject)
        return answer

    def hold_at(self, other: Position) -> bool:
        asked = list(self._answers.items())
        return all(question(other, subject) == answer for (question, subject), answer in asked)


# ---- Questions about a node ----


def kind_of(at: Position, node: int) -> str:
    return at[node].kind


def rank_of(at: Position, node: int) -> int:
    return len(at[node].shape)


def item_count_of(at: Position, node: int) -> int:
    return at[node].shape[0]


def number_of(at: Position, node: int) -> Any:
    return at[node].number


def owner_of(at: Position, node: int) -> int:
    return at[node].owner


def is_rounded(at: Position, node: int) -> bool:
    return at[node].is_rounded


def is_empty(at: Position, node: int) -> bool:
    return 0 in at[node].shape


def is_left_out_of_cat(at: Position, node: int) -> bool:
    """Such a tensor may be joined to those of any shape."""
    return at[node].shape == (0,)


def is_broadcast_line(at: Position, node: int) -> bool:
    """Whether a tensor of one axis would stretch to any length."""
    return at[node].shape == (1,)


def is_bool(at: Position, node: int) -> bool:
    return at[node].dtype == "bool"


def is_mask(at: Position, node: int) -> bool:
    return at[node].dtype in ("bool", "uint8")


def is_double(at: Position, node: int) -> bool:
    return at[node].dtype == "float64"


def is_complex(at: Position, node: int) -> bool:
    return at[node].dtype.startswith("complex")


def is_inexact(at: Position, node: int) -> bool:
    """Whether it is a tensor of a dtype that can have a gradient."""
    return at[node].kind == "tensor" and at[node].dtype.startswith(("float", "bfloat", "complex"))


def outgrows_inputs(at: Position, node: int) -> bool:
    return math.prod(at[node].shape) > at.elements_of_inputs()


# ---- Questions about a result ----


def viewed_by(at: Position, result: int) -> int:
    return at.results[result].view_of


def is_laid_out_as_owner(at: Position, result: int) -> bool:
    """For a result that is a view of another result."""
    view = at.results[result]
    owner = at.results[view.view_of - at.input_count]
    return (view.shape, view.strides, view.offset) == (owner.shape, owner.strides, 0)
