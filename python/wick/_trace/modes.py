"""What PyTorch's settings do to an operator: its device, autocast and the default dtype."""

import functools
import sys
from typing import Any

from .._errors import CannotFuse
from .graph import Detail, Trace
from .symbols import Tensor


def check_device(trace: Trace, device: Any) -> None:
    wanted, own = sys.modules["torch"].device(device), trace.device()
    if wanted.type != own.type or wanted.index not in (None, own.index):
        raise CannotFuse(f"it moves a tensor from {own} to {wanted}")


def as_autocast(trace: Trace, op: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Of the operators that wick has, autocast either runs one in float32 or only promotes."""
    torch = sys.modules.get("torch")
    if not torch or not torch._C._is_any_autocast_enabled() or op in _PROMOTED_BY_AUTOCAST:
        return args
    if not args or not isinstance(args[0], Tensor) or args[0].is_array:
        return args
    device = trace.device().type
    if not torch.is_autocast_enabled(device) or not _has_autocast(op, device):
        return args
    halves = (torch.float16, torch.bfloat16)
    return tuple(x.float() if isinstance(x, Tensor) and x.dtype in halves else x for x in args)


_PROMOTED_BY_AUTOCAST = {"addcmul", "addcdiv", "atan2", "cat", "stack"}


@functools.cache
def _has_autocast(op: str, device: str) -> bool:
    torch = sys.modules["torch"]
    packet = getattr(torch.ops.aten, "linalg_vector_norm" if op == "vector_norm" else op, None)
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
