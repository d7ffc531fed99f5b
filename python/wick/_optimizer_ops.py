"""Operators that only wick has, for the optimizers' formulas. Each works eagerly too."""

from typing import Any

from ._trace.symbols import Tensor as Symbol
from ._trace.updates import update


def widen(x: Any) -> Any:
    """A half as the float32 that it is computed in."""
    if isinstance(x, Symbol):
        return x.apply("widen")
    return x.float() if x.is_floating_point() and x.itemsize == 2 else x.clone()


def round_stochastically_(x: Any, seed: Any) -> None:
    """Chooses how an updated half is rounded when it is stored. Eagerly, it already has been."""
    if isinstance(x, Symbol):
        update("stochastic_round_", x, seed)


def skips_if(flag: Any) -> bool:
    """Cancels the call's updates where the flag is set. If this gives True, make none."""
    if isinstance(flag, Symbol):
        flag.apply("skip_if")
        return False
    return bool(flag)


def is_traced(x: Any) -> bool:
    """A traced function cannot ask this itself, since its symbols pass for tensors."""
    return isinstance(x, Symbol)
