"""Lets torch.compile tell wick's callable objects apart."""

import functools
import itertools
import types
from collections.abc import Callable
from typing import Any

_numbers = itertools.count()


class OwnFrame:
    """Given such an object, torch.compile compiles a function that only this object has.

    Dynamo keeps compiled graphs with a function's code, and remembers by the code's name which
    sizes have changed. It calls all other objects through one function of its own, so they make
    each other's sizes dynamic, and share one limit of eight compilations.
    """

    __call__: Callable[..., Any]

    @functools.cached_property
    def _own_code(self) -> types.CodeType:
        return _caller_of(self).__code__.replace(co_name=f"call_{next(_numbers)}")

    def own_caller(self) -> Callable[..., Any]:
        caller = _caller_of(self)
        caller.__code__ = self._own_code
        return caller

    _torchdynamo_orig_callable = property(own_caller)

    @property
    def _torchdynamo_wrapper_id(self) -> int:
        return id(self)


def _caller_of(callee: OwnFrame) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return callee(*args, **kwargs)

    return call
