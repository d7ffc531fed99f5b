"""Holds a call to the signatures of PyTorch's function, which are narrower than the operator's."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from .._values import map_tree
from .graph import Trace
from .numbers import Number
from .recording import StandIn
from .symbols import Tensor, tensors_in


@functools.cache
def _parsing_mode() -> Any:
    """PyTorch asks a mode once it has parsed the arguments, and this one then does nothing."""
    members = {"__torch_function__": lambda *_, **__: None}
    return type("Parsing", (sys.modules["torch"].overrides.TorchFunctionMode,), members)


def _parse(function: Any, arguments: Any, make_tensor: Callable[[Tensor], Any]) -> None:
    def example(value: Any) -> Any:
        if isinstance(value, StandIn):
            return map_tree(example, value.wick_contents())
        if isinstance(value, Tensor):
            return 1.0 if value.is_number else make_tensor(value)
        return value.example if isinstance(value, Number) else value

    args, kwargs = map_tree(example, arguments)
    with _parsing_mode()():
        function(*args, **kwargs)


def check_signature(
    trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Raises PyTorch's TypeError, as for a number where only a tensor will do."""
    has_arrays = any(x.is_array for x in tensors_in((args, kwargs)))
    is_native = inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)
    if not trace.is_user_code or has_arrays or not is_native:
        return
    empty = functools.partial(sys.modules["torch"].ones, device="cpu")
    try:
        _parse(function, (args, kwargs), lambda _: empty(2))
    except TypeError:
        # A tensor with no dimensions may pass for a number. Only now must ranks be guarded.
        parse_exactly = functools.partial(_parse, function, (args, kwargs))
        trace.guards.run_as_eager(parse_exactly, lambda x: empty([2] * x.ndim, dtype=x.dtype))
