"""`x.view(dtype)`. The engine's is a copy, where PyTorch's shares the memory of `x`."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from .. import _core
from .._aliases import MAY_SHARE, root_of
from .._errors import CannotFuse
from .._values import Node
from .composites import handles
from .graph import Trace
from .symbols import Tensor

_COPIED_VIEWS = {"view_dtype", "view_as_real", "view_as_complex"}
_DTYPE_NAMES = {number: name for name, number in _core.DTYPES.items()}


def _viewer(name: str) -> Callable[[Any], Any]:
    return lambda x: x.view(getattr(sys.modules["torch"], name))


# What a call does to a result, by the dtype's name.
BIT_CAST_STEPS = {name: _viewer(name) for name in _core.DTYPES}


@handles("view")
def _view(trace: Trace, _: str, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    given = [*args, *kwargs.values()]
    is_dtype = len(given) == 1 and isinstance(given[0], sys.modules["torch"].dtype)
    if is_dtype and not x.is_writable:
        x = x.apply("clone")  # Later calls share a constant, so no result may be a view of it.
    return x.apply("view_dtype" if is_dtype else "view", *args, **kwargs)


def _is_bit_cast(node: Node) -> bool:
    return node[:2] == ("op", "view_dtype")


def before_bit_casts(x: Tensor) -> tuple[Tensor, tuple[str, ...]]:
    """What to return in place of `x`, and the steps that then make `x` as a view of that."""
    nodes = x.trace.nodes
    steps: tuple[str, ...] = ()
    while not x.input_register and _is_bit_cast(nodes[x.node]) and not x.trace.is_remote():
        source, dtype = nodes[x.node][2]
        x, steps = Tensor(x.trace, source, False), (_DTYPE_NAMES[nodes[dtype][1]], *steps)
    return x, steps


def check_no_sharing_is_lost(trace: Trace, results: Iterable[int]) -> None:
    """A returned view of a bit cast must share no memory with an input or another result."""
    nodes = trace.nodes
    roots = {root_of(nodes, result) for result in results}
    owners = [root_of(nodes, root, MAY_SHARE | _COPIED_VIEWS) for root in roots]
    for root, owner in zip(roots, owners, strict=True):
        is_shared = nodes[owner][0] == "input" or owners.count(owner) > 1
        if root != owner and is_shared and not trace.is_remote():
            raise CannotFuse(
                "it returns a view of a bit cast, which shares another tensor's memory"
            )
