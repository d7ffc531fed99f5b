"""A function's call on lists, in Python that Dynamo can trace into one graph.

_eager.py stops each position at a total by giving it a thread, and marks shared tensors with a
subclass. Dynamo follows neither. Here a position stops by raising, and goes on by running again
with its earlier operators answered from a log, so that none of them is done twice.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ._eager import Reduction, combine, meeting
from ._errors import InvalidArgument
from ._trace.arithmetic import BINARY
from ._values import NUMBERS, find_lists, leaves_of, map_tree

_UPDATES = ("__setitem__", *(f"__i{name}__" for name in BINARY))


class _ReachedTotal(BaseException):
    """It stops a position, and the function's own `except Exception` does not catch it."""


def _is_update(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return name in _UPDATES or (name.endswith("_") and not name.endswith("__"))


class _Position(TorchFunctionMode):
    """`origins` has each tensor that may be the same at every position.

    With it are the numbers that it was made from, which must be equal at every position too.
    """

    def __init__(self, totals: list[Any], shared: list[Any], own: list[Any]) -> None:
        super().__init__()
        self.totals, self.share, self.is_done = totals, ("sum", None), False
        self.result: Any = None
        self.writes_shared = False
        self.origins: dict[Any, tuple[Any, ...]] = {x: () for x in shared}
        self._varying = set(own)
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
        writes_shared = len(tensors) > 0 and tensors[0] in self.origins and _is_update(function)
        self.writes_shared = self.writes_shared or writes_shared
        if any(x in self._varying for x in tensors):
            if writes_shared:
                raise InvalidArgument(
                    "a tensor that is written differs by position, so it must be a list"
                )
            for x in results:
                self._varying.add(x)
            return
        numbers = tuple(x for x in operands if isinstance(x, NUMBERS))
        for x in tensors:
            numbers += self.origins.get(x, ())
        for x in results:
            self.origins[x] = numbers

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


def _gathered(positions: list[_Position], leaves: tuple[Any, ...]) -> Any:
    if isinstance(leaves[0], torch.Tensor):
        origins = [each.origins.get(x) for each, x in zip(positions, leaves, strict=False)]
        is_shared = origins[0] is not None and all(x == origins[0] for x in origins)
        return leaves[-1] if is_shared else list(leaves)
    return leaves[0] if all(x == leaves[0] for x in leaves) else list(leaves)


def call_on_lists(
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
    others = [start(i, first.writes_shared or not first.is_done) for i in range(1, length)]
    returned = [x for x in leaves_of(first.result) if isinstance(x, torch.Tensor)]
    if first.is_done and not any(x in first.origins for x in returned):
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
