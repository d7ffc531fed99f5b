"""A function's call on lists, in Python that Dynamo can trace into one graph.

_eager.py stops each position at a total by giving it a thread, and marks shared tensors with a
subclass. Dynamo follows neither. Here a position stops by raising, and goes on by running again
with its earlier operators answered from a log, so that none of them is done twice.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ._aten.calls import aten, is_random
from ._eager import Reduction, combine, meeting
from ._errors import InvalidArgument
from ._trace.arithmetic import BINARY
from ._values import NUMBERS, find_lists, is_remote, is_tensor_list, leaves_of, map_tree

_UPDATES = ("__setitem__", *(f"__i{name}__" for name in BINARY))


class _ReachedTotal(BaseException):
    """It stops a position, and the function's own `except Exception` does not catch it."""


def _name_of(function: Any) -> str:
    return getattr(function, "__name__", "")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _draws(name: str) -> bool:
    """Whether the function of this name gives each position random numbers of its own."""
    packet: Any = getattr(aten, name, None)
    overloads = (
        [getattr(packet, x) for x in packet.overloads()] if hasattr(packet, "overloads") else []
    )
    return "dropout" in name or name == "gumbel_softmax" or any(map(is_random, overloads))


def _is_update(function: Any) -> bool:
    name = _name_of(function)
    return name in _UPDATES or (name.endswith("_") and not name.endswith("__"))


class _Position(TorchFunctionMode):
    """`origins` has each tensor that may be the same at every position.

    With it is what it was made from, which must then be the same at every position too: numbers,
    and tensors that the mode did not see made. Those may be globals, or another position's own.
    """

    def __init__(self, totals: list[Any], shared: list[Any], own: list[Any]) -> None:
        super().__init__()
        self.totals, self.is_done = totals, False
        self.share: tuple[Reduction, Any] = "sum", None  # In the total at which it stopped.
        self.result: Any = None
        self.may_write_shared = False
        self.origins: dict[Any, tuple[Any, ...]] = {x: () for x in shared}
        self._shared, self._varying = set(shared), set(own)
        self._log: list[Any] = []
        self._step = self._total_count = 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._step == len(self._log):
            result = function(*args, **(kwargs or {}))
            self._note(function, [*leaves_of(args), *leaves_of(kwargs)], result)
            self._log.append(result)
        self._step += 1
        return self._log[self._step - 1]

    def _note(self, function: Any, operands: list[Any], result: Any) -> None:
        tensors = [x for x in operands if isinstance(x, torch.Tensor)]
        results = [x for x in leaves_of(result) if isinstance(x, torch.Tensor)]
        # A shared tensor may be written through a view of it.
        is_suspect = len(tensors) > 0 and self.may_share(tensors[0]) and _is_update(function)
        self.may_write_shared = self.may_write_shared or is_suspect
        if any(x in self._varying for x in tensors) or _draws(_name_of(function)):
            if is_suspect and tensors[0] in self._shared:
                raise InvalidArgument(
                    "a tensor that is written differs by position, so it must be a list"
                )
            for x in results:
                self._varying.add(x)
            return
        sources = tuple(x for x in operands if isinstance(x, NUMBERS))
        for x in tensors:
            sources += self.sources_of(x)
        for x in results:
            self.origins[x] = sources

    def sources_of(self, x: Any) -> tuple[Any, ...]:
        return self.origins.get(x, (x,))

    def may_share(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and x not in self._varying

    def meet(self, reduction: Reduction, x: Any, has_share: bool) -> Any:
        share = getattr(x, reduction)() if has_share else None
        if self._total_count == len(self.totals):
            self.share = reduction, share
            raise _ReachedTotal
        self._total_count += 1
        whole = self.totals[self._total_count - 1]
        return whole.to(x.device, copy=True) if isinstance(x, torch.Tensor) else whole.copy()

    def advance(self, call: Callable[[], Any]) -> None:
        """Runs it to its end, or to the first total that is not known yet."""
        self._step = self._total_count = 0
        outer, meeting.meet = getattr(meeting, "meet", None), self.meet
        try:
            with self:
                self.result = call()
            self.is_done = True
        except _ReachedTotal:
            pass
        finally:
            meeting.meet = outer


def _are_same(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return len(first) == len(second) and all(
        x is y if isinstance(x, torch.Tensor) or isinstance(y, torch.Tensor) else x == y
        for x, y in zip(first, second, strict=True)
    )


def _gathered(positions: list[_Position], leaves: tuple[Any, ...]) -> Any:
    """One leaf of the results: a list, unless it is the same at every position."""
    if not isinstance(leaves[0], torch.Tensor):
        return leaves[0] if all(x == leaves[0] for x in leaves) else list(leaves)
    pairs = list(zip(positions, leaves, strict=False))
    if not all(position.may_share(x) for position, x in pairs):
        return list(leaves)
    first, *others = [position.sources_of(x) for position, x in pairs]
    if not others:  # No other position can show that a tensor of unknown making is a global.
        return list(leaves) if any(isinstance(x, torch.Tensor) for x in first) else leaves[0]
    return leaves[-1] if all(_are_same(first, x) for x in others) else list(leaves)


def stand_in_for(
    function: Callable[..., Any], otherwise: Callable[..., Any], arguments: list[Any]
) -> Callable[..., Any]:
    """`otherwise` makes the call outside the graph, as a worker's tensors need."""
    if any(map(is_remote, leaves_of(arguments))):
        return otherwise
    has_lists = any(map(is_tensor_list, arguments))
    return functools.partial(_call_on_lists, function, otherwise) if has_lists else function


def _call_on_lists(
    function: Callable[..., Any], otherwise: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """If the function breaks the graph, the whole call is left to `otherwise`."""
    # Dynamo does not resume inside a `try`. It leaves this frame to run as plain Python.
    try:
        if torch.compiler.is_dynamo_compiling():
            return _run_positions(function, args, kwargs)
    except _ReachedTotal:
        raise
    return otherwise(*args, **kwargs)


def _run_positions(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    values, names = [*args, *kwargs.values()], [*[f"args[{i}]" for i in range(len(args))], *kwargs]
    lists = find_lists(dict(zip(names, values, strict=True)))
    listed = [name in lists for name in names]
    length = len(values[listed.index(True)])
    totals: list[Any] = []

    def start(index: int, copies: bool) -> tuple[_Position, Callable[[], Any]]:
        """An update of a shared tensor must happen once, so all but the last may get a copy."""
        row, shared, own = [], {}, []
        for value, is_listed in zip(values, listed, strict=True):
            if is_listed:
                own.append(value[index])
            elif isinstance(value, torch.Tensor) and value not in shared:
                shared[value] = value.clone() if copies and index < length - 1 else value
            is_shared = not is_listed and isinstance(value, torch.Tensor)
            row.append(value[index] if is_listed else shared[value] if is_shared else value)
        keywords = dict(zip(kwargs, row[len(args) :], strict=True))
        tensors = [x for x in own if isinstance(x, torch.Tensor)]
        position = _Position(totals, list(shared.values()), tensors)
        return position, lambda: function(*row[: len(args)], **keywords)

    if length == 0:
        return []
    first, first_call = start(0, copies=True)
    first.advance(first_call)
    others = [start(i, first.may_write_shared or not first.is_done) for i in range(1, length)]
    if first.is_done and not any(first.may_share(x) for x in leaves_of(first.result)):
        # Nothing is left to watch for, and Dynamo traces far faster with no mode.
        results = [first.result, *[call() for _, call in others]]
        return map_tree(lambda *leaves: _gathered([first], leaves), *results)
    positions = [first, *[position for position, _ in others]]
    while True:
        for position, call in others:
            position.advance(call)
        if any(x.is_done != first.is_done for x in positions):
            raise RuntimeError("every position must reach the same totals")
        if first.is_done:
            results = [x.result for x in positions]
            return map_tree(lambda *leaves: _gathered(positions, leaves), *results)
        shares = [x.share[1] for x in positions if x.share[1] is not None]
        totals.append(combine(first.share[0], shares))
        first.advance(first_call)
