"""What a traced function returns, and how a call builds that again from its graph's results."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._errors import CannotFuse, callers_level
from .._kernel import Inputs
from .._values import NUMBERS, is_numpy_number, is_remote, map_tree
from .bit_casts import BIT_CAST_STEPS, before_bit_casts, check_no_sharing_is_lost
from .graph import Trace
from .guards import Register
from .numbers import Number
from .proxy import Proxy
from .symbols import Tensor

Builder = Callable[[Inputs, Inputs], Any]  # Of the graph's results and the fetched values.


@dataclass(frozen=True)
class _Result:
    index: int


class _Finished(NamedTuple):
    """A tensor, or each of a list, to which a call applies some of _STEPS before returning it."""

    source: _Result | Register
    steps: tuple[str, ...]


class Returned(NamedTuple):
    """What a function returned, with no symbol in it.

    A call puts each of `finished` after the graph's results, last first, so that one that is
    returned twice is one object. `warnings` are NumPy's, each with the flag that raises it.
    """

    tree: Any
    finished: tuple[_Finished, ...]
    warnings: tuple[tuple[_Result, str], ...]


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
    **BIT_CAST_STEPS,
}


class Returns:
    """`nodes` are the graph's results."""

    def __init__(self, trace: Trace, has_lists: bool) -> None:
        self._trace, self._has_lists = trace, has_lists
        self.nodes: dict[int, _Result] = {}
        self._finished: dict[int, _Finished] = {}  # By the id of the symbol.

    def describe(self, returned: Any) -> Returned:
        tree = map_tree(self._leaf, returned)
        check_no_sharing_is_lost(self._trace, self.nodes)
        flags = tuple((self._result(node), text) for node, text in self._trace.warnings)
        return Returned(tree, tuple(self._finished.values()), flags)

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
        whole, bit_casts = before_bit_casts(whole)
        steps = bit_casts + steps
        source = whole.input_register or self._result(whole.node)
        if not steps:
            return source
        self._finished.setdefault(id(leaf), _Finished(source, steps))
        return _Result(-1 - list(self._finished).index(id(leaf)))


def _finish(value: Any, steps: tuple[str, ...]) -> Any:
    if isinstance(value, list | tuple):
        return [_finish(each, steps) for each in value]
    for step in () if is_remote(value) else steps:
        value = _STEPS[step](value)
    return value


def builder_of(returned: Returned, slots: dict[Register, int]) -> Builder:
    build_tree = _builder_of(returned.tree, slots)
    finished = [(_builder_of(x, slots), steps) for x, steps in reversed(returned.finished)]
    flags = returned.warnings

    def build(results: Inputs, values: Inputs) -> Any:
        for result, message in flags:
            flag = results[result.index]
            if any(flag) if isinstance(flag, list) else flag:
                warnings.warn(message, RuntimeWarning, stacklevel=callers_level())
        for source, steps in finished:
            results += (_finish(source(results, values), steps),)
        return build_tree(results, values)

    return build if finished or flags else build_tree


def _builder_of(tree: Any, slots: dict[Register, int]) -> Builder:
    if isinstance(tree, _Result):
        index = tree.index
        return lambda results, _: results[index]
    if isinstance(tree, Register):
        slot = slots.setdefault(tree, len(slots))
        return lambda _, values: values[slot]
    if not isinstance(tree, list | tuple | dict):
        return lambda *_: tree
    items = [_builder_of(x, slots) for x in (tree.values() if isinstance(tree, dict) else tree)]
    if isinstance(tree, dict):
        return lambda *both: {key: item(*both) for key, item in zip(tree, items, strict=True)}
    make = getattr(tree, "_make", type(tree))
    return lambda results, values: make([item(results, values) for item in items])
