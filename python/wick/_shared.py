"""Marks the tensors of an eager list call that are the same at every position.

A fused call gives one result where it depends only on totals and on shared tensors. These
subclasses pass the mark on to such results, so that an eager call can do the same. A position's
own numbers and sizes carry no mark, so each result also has a digest of how it was made.
"""

import functools
import itertools
import re
import sys
from typing import Any

from ._errors import InvalidArgument
from ._values import is_tensor, is_torch, leaves_of, map_tree

_IN_PLACE = re.compile(r"__i\w+__|[a-z]\w*_")
_RANDOM = ("rand", "dropout", "bernoulli", "gumbel")
_draws = itertools.count(1)


@functools.cache
def _shared_tensor() -> Any:
    torch = sys.modules["torch"]

    def dispatch(kind: Any, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs or {})
        name = function.__name__
        return _inherit(result, bool(_IN_PLACE.fullmatch(name)), name, args, kwargs)

    return type("Shared", (torch.Tensor,), {"__torch_function__": classmethod(dispatch)})


@functools.cache
def _shared_array() -> Any:
    def dispatch(_: Any, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        result = getattr(ufunc, method)(*map_tree(unmark, args), **map_tree(unmark, kwargs))
        return _inherit(
            kwargs.get("out", [result])[0], "out" in kwargs, ufunc.__name__, args, kwargs
        )

    def finalize(view: Any, base: Any) -> None:
        view.wick_recipe = _recipe_of(base)

    members = {"__array_ufunc__": dispatch, "__array_finalize__": finalize}
    return type("Shared", (sys.modules["numpy"].ndarray,), members)


def _recipe_of(value: Any) -> Any:
    return getattr(value, "wick_recipe", 0) if is_tensor(value) else repr(value)


def _inherit(result: Any, written: bool, name: str, *operands: Any) -> Any:
    if any(is_tensor(x) and not is_shared(x) for x in leaves_of(operands)):
        if is_shared(result) and written:
            raise InvalidArgument(
                "a tensor that is written differs by position, so it must be a list"
            )
        return result
    marked = map_tree(lambda x: mark(x) if hasattr(x, "ndim") else x, result)
    is_random = any(word in name for word in _RANDOM)
    recipe = next(_draws) if is_random else hash((name, *map(_recipe_of, leaves_of(operands))))
    for each in filter(is_shared, leaves_of((marked, operands[0][:1] if written else ()))):
        each.wick_recipe = recipe
    # A torch.Size and the result of `max` are tuples with attributes, which map_tree has dropped.
    return type(result)(marked) if type(marked) is tuple else marked


def is_shared(value: Any) -> bool:
    kind = _shared_tensor if is_torch(value) else _shared_array
    return is_tensor(value) and type(value) is kind()


def are_one(values: tuple[Any, ...]) -> bool:
    """Whether the positions' values are all shared, and were made alike."""
    return all(map(is_shared, values)) and len(set(map(_recipe_of, values))) == 1


def mark(value: Any) -> Any:
    if not is_torch(value):
        return sys.modules["numpy"].asarray(value).view(_shared_array())
    is_plain = type(value) in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter)
    return value.as_subclass(_shared_tensor()) if is_plain else value


def unmark(value: Any) -> Any:
    if not is_shared(value):
        return value
    if is_torch(value):
        with sys.modules["torch"]._C.DisableTorchFunctionSubclass():
            return value.as_subclass(sys.modules["torch"].Tensor)
    return value.view(sys.modules["numpy"].ndarray)
