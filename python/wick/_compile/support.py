"""Which nodes the engine can run. The engine itself is asked, so no operators are listed here."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node, map_arg

from .._aten.miniatures import error_of
from .._errors import CannotFuse, InvalidArgument, message_of
from .nodes import (
    Layout,
    as_sequence,
    aten,
    base_of,
    device_of,
    example,
    is_partial_update,
    is_random,
    is_update,
    is_view,
    tensors_in,
)
from .scatters import is_faster_in_aten
from .subgraph import Subgraph
from .windows import is_window_faster_in_aten

_CLAMPS = (aten.clamp, aten.clamp_min, aten.clamp_max)


class Verdict(NamedTuple):
    refusal: str = ""  # Why it stays with ATen.
    reduces: bool = False


# By the call and its operands' layouts, since a model's layers repeat the same few calls.
_remembered: dict[Any, Verdict] = {}
MOST_VERDICTS = 4096


def verdict_on(node: Node) -> Verdict:
    try:
        _check_operator(node)
        _check_devices(node)
        subgraph = Subgraph(node.all_input_nodes, [node], [node])
        key = node.target, subgraph.key(), subgraph.inputs, torch.get_default_dtype()
        verdict = _remembered.get(key) or _probe(node, subgraph)
    except (CannotFuse, InvalidArgument) as error:
        return Verdict(message_of(error).gist)
    if len(_remembered) >= MOST_VERDICTS:
        _remembered.clear()
    _remembered[key] = verdict
    return verdict


def _check_operator(node: Node) -> None:
    op = node.target
    if hasattr(op, "aten_name") or getattr(op, "namespace", "") == "wick":
        return
    if not isinstance(op, OpOverload) or op.namespace != "aten":
        raise CannotFuse("it is not one of ATen's operators")
    if is_random(op):
        raise CannotFuse("it draws from PyTorch's generator")
    is_of_input = is_update(node) and node.all_input_nodes[0].op == "placeholder"
    updates_input = op is aten.copy_.default and (is_of_input or is_partial_update(node))
    if is_update(node) and not updates_input:
        raise CannotFuse("it updates a tensor that is not an input")
    if updates_input and base_of(node) is base_of(node.all_input_nodes[-1]):
        raise CannotFuse("it copies a tensor to itself")
    if op.overloadpacket in _CLAMPS and example(node).dtype == torch.uint8:
        bounds = (*node.args, *node.kwargs.values())
        if any(isinstance(x, int) and x < 0 for x in bounds):
            raise CannotFuse("PyTorch's versions differ on a negative bound of uint8")
    if node.kwargs.get("pin_memory"):
        raise CannotFuse("it pins memory")
    if is_faster_in_aten(node) or is_window_faster_in_aten(node):
        raise CannotFuse("on a CPU, ATen's kernel is faster for this call")


def _check_devices(node: Node) -> None:
    """A CPU tensor with no dimensions may take part on any device, as it may in eager."""
    device = device_of(node)
    if device is None:
        raise CannotFuse("it gives no tensor")
    for tensor in (x for source in node.all_input_nodes for x in tensors_in(example(source))):
        if tensor.device != device and (tensor.ndim > 0 or tensor.device.type != "cpu"):
            raise CannotFuse("it moves data between devices")


def _probe(node: Node, subgraph: Subgraph) -> Verdict:
    """Raises unless the engine would give what was traced, and eager would take the call."""
    wanted = example(node)
    results = as_sequence(wanted)
    kept = [i for i, x in enumerate(results) if isinstance(x, Tensor)]
    # The engine's default dtype is float32. Another shows in the result, unless that is of bools.
    is_predicate = isinstance(wanted, Tensor) and wanted.dtype == torch.bool
    operands = list(map(example, node.args))
    if is_predicate and torch.get_default_dtype() != torch.float32:
        has_float = any(isinstance(x, float | torch.SymFloat) for x in operands)
        if has_float and not any(x.is_floating_point() for x in tensors_in(operands)):
            raise CannotFuse(f"it compares in {torch.get_default_dtype()}, the default dtype")
    found, reduces = subgraph.function().probe(subgraph.inputs, subgraph.place)
    for index, (dtype, sizes) in zip(kept, found, strict=True):
        tensor, layout = results[index], Layout.of(results[index])
        # On a CPU, PyTorch traces a norm's statistics as halves, but computes floats as wick does.
        is_statistic = index > 0 and dtype == "float32" and tensor.is_floating_point()
        if sizes != layout.sizes or not (tensor.dtype == getattr(torch, dtype) or is_statistic):
            raise CannotFuse(f"wick would give {dtype} {list(sizes)}")
        if not (layout.is_dense or is_view(node) or is_update(node)):
            raise CannotFuse("its result has gaps")
    if isinstance(node.target, OpOverload):
        args, kwargs = map_arg((node.args, node.kwargs), example)
        if error := error_of(node.target, args, kwargs):
            raise CannotFuse(f"eager refuses it: {error}")
    return Verdict(reduces=reduces)
