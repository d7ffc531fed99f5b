"""What PyTorch's settings do to an operator: its device, autocast, defaults and hooks."""

import functools
import sys
from typing import Any

from .._errors import CannotFuse
from .._tables import FACTORIES
from .._values import map_tree
from .graph import Detail, Trace
from .origins import is_replacement
from .symbols import Tensor, constant_tensor, tensors_in


def guard_settings(trace: Trace) -> None:
    guards, torch = trace.guards, sys.modules["torch"]
    is_casting = torch._C._is_any_autocast_enabled
    for setting in (torch.get_default_dtype, is_casting):
        guards.require("{}() is {}", setting, setting())
    for device in ("cpu", "cuda") if is_casting() else ():
        guards.pin(guards.apply(torch.is_autocast_enabled, device))


def check_module_class(trace: Trace, kind: type, *unseen: str) -> None:
    """Calling such a module must only call its `forward`. `unseen` is the methods not traced."""
    for name in ("__call__", "_call_impl", *unseen):
        if is_replacement(trace.guards.pin_attribute(kind, name)):
            raise CannotFuse(f"it calls a {kind.__name__}, which has a {name} of its own")
    module = sys.modules["torch"].nn.modules.module
    names = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    template = "bool(" + " or ".join(f"{{0}}._global_{name}" for name in names) + ")"
    if trace.guards.pin(trace.guards.compute(template, module)):
        raise CannotFuse("it calls a module, and there are hooks for all modules")


def _default_device() -> Any:
    torch = sys.modules["torch"]
    return torch.get_default_device() if torch._C._is_torch_function_mode_enabled() else "cpu"


def check_default_device(trace: Trace, is_scalar: bool) -> None:
    """For a tensor that is made with no device. A CPU's scalar goes with any."""
    device = trace.guards.pin(trace.guards.apply(_default_device))
    if not is_scalar or str(device) != "cpu":
        check_device(trace, device)


def check_device(trace: Trace, device: Any) -> None:
    wanted = sys.modules["torch"].device(device)
    if wanted.type == "cuda" and _has_no_tensors_yet(trace):
        _run_on(trace, wanted)
    own = trace.device()
    if wanted.type != own.type or wanted.index not in (None, own.index):
        raise CannotFuse(f"it moves a tensor from {own} to {wanted}")


def _has_no_tensors_yet(trace: Trace) -> bool:
    makes_some = any(kind == "op" and name in FACTORIES for kind, name, _ in trace.nodes)
    return not trace.tensors and not makes_some


def _run_on(trace: Trace, gpu: Any) -> None:
    """The engine runs where its inputs are, so a function that has none is given one."""
    torch = sys.modules["torch"]
    if gpu.index is None:
        trace.guards.pin(trace.guards.apply(torch.cuda.current_device))
    _ = constant_tensor(trace, torch.empty(0, device=gpu), is_of_literals=True).node


def as_autocast(trace: Trace, op: str, args: Any) -> Any:
    """Of the operators that wick has, autocast either runs one in float32 or only promotes."""
    torch = sys.modules.get("torch")
    if not torch or not torch._C._is_any_autocast_enabled() or op in _PROMOTED_BY_AUTOCAST:
        return args
    if all(x.is_array for x in tensors_in(args)):
        return args
    device = trace.device().type
    if not torch.is_autocast_enabled(device) or not has_autocast(op, device):
        return args
    halves = (torch.float16, torch.bfloat16)
    return map_tree(lambda x: x.float() if isinstance(x, Tensor) and x.dtype in halves else x, args)


# The operator that autocast meets, where that has another name.
_IN_ATEN = {"vector_norm": "linalg_vector_norm", "vecdot": "linalg_vecdot", "square": "pow"}
_PROMOTED_BY_AUTOCAST = {"addcmul", "addcdiv", "atan2", "cat", "stack"}
_PROMOTED_BY_AUTOCAST |= {"index_copy", "index_put", "scatter_add"}


@functools.cache
def has_autocast(op: str, device: str) -> bool:
    torch = sys.modules["torch"]
    packet = getattr(torch.ops.aten, _IN_ATEN.get(op, op), None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    has_kernel, key = torch._C._dispatch_has_kernel_for_dispatch_key, f"Autocast{device.upper()}"
    return any(
        torch._C._dispatch_has_kernel(x.name()) and has_kernel(x.name(), key) for x in overloads
    )


def check_default_dtype(trace: Trace) -> None:
    """Where an operator makes floats of integers or of nothing, the engine makes float32."""
    torch = sys.modules.get("torch")
    if torch is None or torch.get_default_dtype() == torch.float32:
        return

    def is_floating(node: int) -> bool:
        return trace.layout(node, Detail.KINDS)[0].startswith(("float", "bfloat", "complex"))

    for result, operands in trace.promotions:
        if is_floating(result) and not any(map(is_floating, operands)):
            raise CannotFuse("it makes floats of PyTorch's default dtype, which is not float32")
