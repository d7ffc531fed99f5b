"""What one of ATen's overloads is to the tracer: an operator of wick's, or made of others."""

import functools
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload

from .. import _core
from .._aliases import MAY_SHARE
from .._aten.calls import ENUMERATORS, arguments_of, aten, is_random
from .._errors import CannotFuse, InvalidArgument, forgiven
from .._tables import parameters_of
from .._values import Node
from .placeholders import symbols_of


@functools.cache
def is_composite(op: OpOverload) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(has_kernel(op.name(), DispatchKey.CompositeImplicitAutograd))


@functools.cache
def functional_twin(op: OpOverload) -> OpOverload | None:
    """The operator that gives what this one writes to its first operand, or to `out`."""
    changes_layout = torch.Tag.inplace_view in op.tags
    if op.namespace != "aten" or not op._schema.is_mutable or changes_layout or is_random(op):
        return None
    packet = getattr(aten, op.overloadpacket.__name__.removesuffix("_"), None)
    twins: list[OpOverload] = [getattr(packet, x) for x in packet.overloads()] if packet else []
    for twin in twins:
        if not twin._schema.is_mutable and _parameters(twin) == _parameters(op):
            return twin
    return None


def _parameters(op: OpOverload) -> list[tuple[str, Any]]:
    return [(x.name, x.type) for x in op._schema.arguments if x.name != "out"]


def as_wick_operator(op: Any, args: Any, kwargs: Any) -> tuple[str, dict[str, Any]] | None:
    """Its name and its operands by name, as the engine's table of spellings reads ATen's call."""
    if op.namespace != "aten" or any(x.is_out for x in op._schema.arguments):
        return None
    # The table is held to the overloads that the back end meets. Another of the same name may
    # take other operands, so it is taken apart, unless what that gives depends on strides.
    is_unusual = is_composite(op) and op._overloadname != "default"
    if is_unusual and op.overloadpacket.__name__ not in MAY_SHARE:
        return None
    if op is aten.sum_to_size.default:  # The engine's is always a copy, and PyTorch's may not be.
        return None
    nodes: list[Node] = []
    values: list[Any] = []  # What each node stands for.

    def add(value: Any) -> int:
        node: Node
        if isinstance(value, list | tuple):
            node = "list", None, tuple(map(add, value))
        elif isinstance(value, torch.Tensor):
            node = "input", f"x{len(nodes)}", ()
        elif isinstance(value, torch.dtype | torch.memory_format | torch.layout | torch.device):
            if value not in ENUMERATORS and not isinstance(value, torch.device):
                raise CannotFuse(f"wick lacks {value}")
            node = "constant", ENUMERATORS.get(value), ()
        else:
            node = "constant", value.node.hint if hasattr(value, "node") else value, ()
        nodes.append(node)
        values.append(value)
        return len(nodes) - 1

    operands = tuple(map(add, arguments_of(op, args, kwargs).values()))
    scalar = -1, ENUMERATORS[torch.float32], (), ()  # Only that it is a tensor matters here.
    examples = tuple(scalar for kind, _, _ in nodes if kind == "input")
    try:
        with forgiven():
            graph = (*nodes, ("aten", op._schema.name, operands)), ()
            read, _ = _core.Function(graph, None, examples).nodes()
    except (CannotFuse, InvalidArgument):
        return None
    _, name, indices = read[-1]
    keys = (key.lstrip("*") for key in parameters_of(name.removesuffix("_")))
    given = (symbols_of(values[i]) if i < len(values) else read[i][1] for i in indices)
    return name, dict(zip(keys, given, strict=True))
