"""The part of a tape that some values need, as a graph.

A value may be needed only for its shape and dtype. The engine computes nothing for that, and the
inputs behind it need not be saved: any tensor of the same shape will do.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from .._tables import operators_with
from .._values import MEMORY_FORMATS, Graph, Node
from . import facts
from .rules import is_shape_only
from .tape import Value

RANDOM = operators_with("RANDOM")
_CHECKING = operators_with("CHECKS_ELEMENTS")
# These would refuse the strides of a stand-in, which are 0.
_CHECKING_STRIDES = ("view_as_complex", "view_dtype")
_INDICES = ("index", "indices", "target", "offsets")


class Use(NamedTuple):
    value: Value
    reads_elements: bool


def checked_operands(value: Value) -> list[Value]:
    """Those whose elements the engine checks, even if nothing needs the result's."""
    if value.op not in _CHECKING and value.op != "subscript":
        return []
    is_of_integers = value.origin is not None and not value.ask(facts.is_inexact)
    names = (*_INDICES, "other") if is_of_integers else _INDICES
    return [x for name, x in value.arguments.items() if name in names]


def _operands_of(use: Use) -> list[Use]:
    value, reads = use
    if value.kind != "op":
        return [Use(x, reads) for x in value.operands]
    checked = checked_operands(value)
    return [
        Use(x, x in checked or (reads and not is_shape_only(value.op, name)))
        for name, x in value.arguments.items()
    ]


def _in_order(roots: Iterable[Use], needs_of: Callable[[Use], list[Use]]) -> dict[Use, list[Use]]:
    """Each use with those that it needs, which come before it."""
    done: dict[Use, list[Use]] = {}
    stack = list(roots)[::-1]
    while stack:
        use = stack.pop()
        if use in done:
            continue
        needs = needs_of(use)
        if missing := [x for x in needs if x not in done]:
            stack += [use, *reversed(missing)]
        else:
            done[use] = needs
    return done


class Extraction:
    """What computes `roots`, given the values in `saved`, and with `substitutes` for others."""

    def __init__(
        self,
        roots: Sequence[Value],
        saved: Collection[Value] = (),
        substitutes: Mapping[Value, Value] | None = None,
    ) -> None:
        self._roots, self._saved, self._substitutes = roots, saved, substitutes or {}
        self._uses = _in_order((Use(x, True) for x in roots), self._needs_of)
        self.read = {use.value for use in self._uses if use.reads_elements}

    def _needs_of(self, use: Use) -> list[Use]:
        if use.reads_elements and use.value in self._saved:
            return [Use(use.value, False)]
        if self._is_replaced(use):
            return [Use(self._substitutes[use.value], use.reads_elements)]
        return _operands_of(use)

    def _is_replaced(self, use: Use) -> bool:
        """A substitute may need the shape of what it replaces, unless that is a random draw."""
        return use.value in self._substitutes and (use.reads_elements or use.value.op in RANDOM)

    def readers_of(self, value: Value) -> list[Value]:
        return [use.value for use, needs in self._uses.items() if Use(value, True) in needs]

    def _shared(self, use: Use) -> Use:
        """A value that is computed anyway serves for its shape too."""
        value = use.value
        is_computed = value not in self._saved and value not in self._substitutes
        return Use(value, True) if is_computed and value in self.read else use

    def graph(
        self, inputs: Sequence[Value], results: Sequence[Value], has_stand_ins: bool = True
    ) -> Graph:
        """`inputs` has every input that is needed, and what is saved. `results` are roots."""
        nodes: list[Node] = [
            ("input", x.detail if x.kind == "input" else "saved", ()) for x in inputs
        ]
        given = {value: index for index, value in enumerate(inputs)}
        indices: dict[Use, int] = {}

        def index_of(use: Use, operands: tuple[int, ...]) -> int:
            value = use.value
            if value.kind == "input":
                return given[value]
            if use.reads_elements and value in self._saved:
                nodes.append(("op", "unrounded_as", (given[value], *operands)))
            elif self._is_replaced(use):
                return operands[0]
            elif has_stand_ins and value.op in _CHECKING_STRIDES:
                nodes.append(("constant", MEMORY_FORMATS.index("contiguous_format"), ()))
                nodes.append(("op", "clone", (operands[0], len(nodes) - 1)))
                nodes.append(("op", value.op, (len(nodes) - 1, *operands[1:])))
            else:
                nodes.append((value.kind, value.detail, operands))
            return len(nodes) - 1

        # What a random operator draws depends on how many come before it.
        draws = [Use(x, False) for x in self._draws()]
        roots = map(self._shared, [*draws, *(Use(x, True) for x in self._roots)])
        ordered = _in_order(roots, lambda use: [*map(self._shared, self._needs_of(use))])
        for use, needs in ordered.items():
            indices[use] = index_of(use, tuple(indices[x] for x in needs))
        return tuple(nodes), tuple(indices[Use(x, True)] for x in results)

    def _draws(self) -> list[Value]:
        """The random operators, up to the last that is read and has no seed of its own."""
        counted = [x for x in self.read if x.op in RANDOM and not has_own_seed(x)]
        if not counted:
            return []
        last = max(counted, key=lambda x: x.order)
        return [x for x in last.tape.values[: last.order + 1] if x.op in RANDOM]


def has_own_seed(draw: Value) -> bool:
    return draw.op == "native_dropout" and not draw.arguments["seed"].is_none
