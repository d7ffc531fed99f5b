"""`x.view(dtype)`. The engine's is a copy, where PyTorch's shares the memory of `x`."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from .. import _core
from .._aliases import MAY_SHARE, root_of
from .._errors import CannotFuse, TraceFailed
from .._values import Node, is_torch
from .composites import handles
from .graph import Detail, Trace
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


def _starts_at_multiple(x: Any, size: int) -> bool:
    return not is_torch(x) or x.storage_offset() * x.element_size() % size == 0


def _size_of_viewed_elements(trace: Trace, index: int) -> int:
    """In bytes. It is 1 for a node that is no view as another dtype."""
    node = trace.nodes[index]
    if _is_bit_cast(node):
        name = _DTYPE_NAMES[trace.nodes[node[2][1]][1]]
    elif node[:2] == ("op", "view_as_complex"):
        name = trace.layout(index, Detail.KINDS)[0]
    else:
        return 1
    return int(getattr(sys.modules["torch"], name).itemsize)


def guard_storage_offsets(trace: Trace) -> None:
    """Eager views elements only at a multiple of their size from the start of the storage.

    The engine counts from the start of an input, so that must be at such a multiple too.
    """
    registers = {node: register for register, node in trace.inputs.items()}
    for index in range(len(trace.nodes)):
        size = _size_of_viewed_elements(trace, index)
        if size == 1:
            continue
        viewed = registers.get(root_of(trace.nodes, index, MAY_SHARE | _COPIED_VIEWS))
        if viewed and not trace.decide(trace.guards.apply(_starts_at_multiple, viewed, size)):
            raise TraceFailed(f"a bit cast's input does not start at a multiple of {size} bytes")
