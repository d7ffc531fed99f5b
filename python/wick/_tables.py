"""What the engine's tables say of operators and dtypes: see src/compiler/graph."""

import ast
import functools
from typing import Any

from . import _core

REQUIRED = object()  # In place of a parameter's default.


@functools.cache
def parameters_of(name: str) -> dict[str, Any]:
    """An operator's parameters and their defaults. A name with a star gathers."""
    pieces = (piece.partition("=") for piece in _core.OPERATORS[name][1].split(", "))
    return {key: ast.literal_eval(value) if value else REQUIRED for key, _, value in pieces}


def operators_with(*traits: str) -> set[str]:
    """Those that have all of these traits, which are described in traits.def."""
    wanted = sum(_core.TRAITS[trait] for trait in traits)
    return {name for name, _, bits, _ in _core.OPERATORS.values() if bits & wanted == wanted}


def dtypes_of(kind: type, size: int | None = None) -> list[str]:
    """Those whose elements are a bool, an int, a float or a complex, and if given, of that size."""
    number = (bool, int, float, complex).index(kind)
    rows = _core.DTYPE_TRAITS.items()
    return [name for name, row in rows if row[0] == number and size in (None, row[1])]


FACTORIES = operators_with("CREATES") - operators_with("LIKE_INPUT") - operators_with("RANDOM")
# wick.foreach's, by their formulas, which is how a graph of torch.compile's names them.
FOREACH_OPERATORS: dict[str, Any] = {}
