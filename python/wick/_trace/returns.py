"""What a traced function returns, and how a call builds that again from its graph's results."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._errors import CannotFuse, callers_level
from .._kernel import Inputs
from .._values import NUMBERS, is_numpy_number, is_remote, leaves_of, map_tree
from .graph import Trace
from .guards import Register
from .numbers import Number
from .proxy import Proxy
from .symbols import Tensor

Builder = Callable[[Inputs, Inputs], Any]  # Of the graph's results and the fetched values.


@dataclass(frozen=True)
class _Result:
    index: int


@dataclass(frozen=True)
class _Finished:
    """A tensor, or each of a list, to which a call applies some of _STEPS before returning it."""

    source: _Result | Register
    steps: tuple[str, ...]


@dataclass(frozen=True)
class _Repeating:
    """A tree in which a `_Finished` occurs twice. It is built once, to be one object."""

    tree: Any
    repeated: tuple[_Finished, ...]


@dataclass(frozen=True)
class _Warned:
    tree: Any
    flags: tuple[tuple[_Result, str], ...]


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


_STEPS: dict[str, Callable[[Any], Any]] = {
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "conj": lambda x: x.conj(),
    "scalar": lambda x: x[()],
    "item": lambda x: x.item(),
    "read_only": _read_only,
}


class Returns:
    """`nodes` are the graph's results."""

    def __init__(self, trace: Trace, has_lists: bool) -> None:
        self._trace, self._has_lists = trace, has_lists
        self.nodes: dict[int, _Result] = {}

    def describe(self, returned: Any) -> Any:
        """A tree for `builder_of`, which holds no symbol."""
        counts = Counter(id(leaf) for leaf in leaves_of(returned))
        repeated: dict[int, _Finished] = {}

        def describe(leaf: Any) -> Any:
            made = self._leaf(leaf)
            if not isinstance(made, _Finished) or counts[id(leaf)] == 1:
                return made
            repeated.setdefault(id(leaf), made)
            return _Result(-1 - list(repeated).index(id(leaf)))

        tree = map_tree(describe, returned)
        if repeated:
            tree = _Repeating(tree, tuple(reversed(repeated.values())))
        flags = tuple((self._result(node), text) for node, text in self._trace.warnings)
        return _Warned(tree, flags) if flags else tree

    def _result(self, node: int) -> _Result:
        return self.nodes.setdefault(node, _Result(len(self.nodes)))

    def _leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return self._tensor(leaf)
        if isinstance(leaf, Number):
            if self._has_lists and leaf.is_of_sizes:
                raise CannotFuse("it returns a size, which differs by position")
            return leaf.register
        if isinstance(leaf, Proxy):
            return leaf.wick_register
        is_constant = leaf is None or isinstance(leaf, (str, *NUMBERS)) or is_numpy_number(leaf)
        if not is_constant and type(leaf).__name__ not in ("dtype", "device"):
            raise CannotFuse(f"it returns a {type(leaf).__name__}")
        return leaf

    def _tensor(self, leaf: Tensor) -> Any:
        steps = leaf.parts
        if leaf.is_number:
            steps += ("item",)
        elif leaf.is_array and not leaf.stays_array and leaf.ndim == 0:
            steps += ("scalar",)
        elif leaf.is_read_only:
            steps += ("read_only",)
        whole = leaf if leaf.whole is None else leaf.whole
        if not whole.is_writable:
            whole = whole.apply("clone")
        source = whole.input_register or self._result(whole.node)
        return _Finished(source, steps) if steps else source


def _finish(value: Any, steps: tuple[str, ...]) -> Any:
    if isinstance(value, list | tuple):
        return [_finish(each, steps) for each in value]
    for step in () if is_remote(value) else steps:
        value = _STEPS[step](value)
    return value


def _warn_and_build(
    flags: tuple[tuple[_Result, str], ...], build: Builder, results: Inputs, values: Inputs
) -> Any:
    for result, message in flags:
        flag = results[result.index]
        if any(flag) if isinstance(flag, list) else flag:
            warnings.warn(message, RuntimeWarning, stacklevel=callers_level())
    return build(results, values)


def builder_of(tree: Any, slots: dict[Register, int]) -> Builder:
    if isinstance(tree, _Result):
        index = tree.index
        return lambda results, _: results[index]
    if isinstance(tree, Register):
        slot = slots.setdefault(tree, len(slots))
        return lambda _, values: values[slot]
    if isinstance(tree, _Finished):
        source = builder_of(tree.source, slots)
        return lambda results, values: _finish(source(results, values), tree.steps)
    if isinstance(tree, _Repeating):
        inner, *extras = (builder_of(x, slots) for x in (tree.tree, *tree.repeated))
        return lambda results, values: inner(
            (*results, *(x(results, values) for x in extras)), values
        )
    if isinstance(tree, _Warned):
        return functools.partial(_warn_and_build, tree.flags, builder_of(tree.tree, slots))
    if not isinstance(tree, list | tuple | dict):
        return lambda *_: tree
    items = [builder_of(x, slots) for x in (tree.values() if isinstance(tree, dict) else tree)]
    if isinstance(tree, dict):
        return lambda *both: {key: item(*both) for key, item in zip(tree, items, strict=True)}
    make = getattr(tree, "_make", type(tree))
    return lambda results, values: make([item(results, values) for item in items])
