"""wick.parse."""

import functools
from typing import Any

from ._differentiable import DifferentiableKernel
from ._dynamo import hidden_from_dynamo, is_dynamo_tracing
from ._eager import run_eagerly
from ._errors import CannotFuse, InvalidArgument, message_of
from ._fallback import Fallbacks
from ._interpret import check_default_dtype, interpret
from ._own_frame import OwnFrame
from ._refusals import can_repeat, is_overlap, is_too_large, reason_of
from ._values import is_numpy_number


class Parsed(OwnFrame):
    """A formula or a TorchScript graph. `inputs` names its arguments, in order."""

    def __init__(self, text: str | bytes, strict: bool) -> None:
        self._source = text, strict
        self._fallbacks = Fallbacks("a parsed graph", strict)
        source = text.encode() if isinstance(text, str) else text
        self._kernel = DifferentiableKernel(source, self._fallbacks)
        self.inputs = tuple(self._kernel.names)

    def __reduce__(self) -> Any:
        return Parsed, self._source

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_tracing():
            return self._call_in_graph(args, kwargs)
        if kwargs or len(args) != len(self.inputs):
            args = self._kernel.in_order(args, kwargs, "the graph")
        try:
            check_default_dtype(self._kernel.graph, args)
            results = self._kernel.run(args)
        except (CannotFuse, InvalidArgument) as error:
            if isinstance(error, InvalidArgument):
                _raise_unless_eager_may_pass(error, args)
            self._fallbacks.check_possible(str(error), args)
            self._fallbacks.note(message_of(error))
            eager = functools.partial(interpret, self._kernel.graph)
            args = tuple(x.item() if is_numpy_number(x) else x for x in args)
            results = run_eagerly(eager, args, {}, self._kernel.names)
        return results[0] if len(results) == 1 else results or None

    def _call_in_graph(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from . import _in_graph

        text = self._source[0]
        if not _in_graph.takes((*args, *kwargs.values())):
            return hidden_from_dynamo(Parsed.__call__)(self, *args, **kwargs)
        results = _in_graph.run_graph(text, self._kernel.in_order(args, kwargs, "the graph"))
        return results[0] if len(results) == 1 else tuple(results) or None


class _DivisionByZero(InvalidArgument, ZeroDivisionError):
    pass


class _NoSuchFloat(InvalidArgument, OverflowError):
    pass


def _raise_unless_eager_may_pass(error: InvalidArgument, args: tuple[Any, ...]) -> None:
    """Python has integers of any size, and exceptions of its own for arithmetic."""
    if (is_overlap(error) or is_too_large(error)) and can_repeat(error, args):
        return
    kinds = {"ZERO_DIVISION": _DivisionByZero, "FLOAT_OVERFLOW": _NoSuchFloat}
    if kind := kinds.get(reason_of(error)):
        raise kind(message_of(error)) from None
    raise error


def parse(text: str | bytes, *, strict: bool = False) -> Parsed:
    """Reads a formula or TorchScript IR. A call gives one result, or a tuple of several."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"wick.parse takes text, not {type(text).__name__}")
    return Parsed(text, strict)
