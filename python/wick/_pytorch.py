"""What the extension needs of PyTorch. It imports this once the program has imported that."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._errors import CannotFuse, InvalidArgument
from ._values import fault_of, leaves_of

if not hasattr(Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"wick needs PyTorch 2.10 or later, but this is {torch.__version__}")

Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]

Parameter = torch.nn.Parameter
exchange_api = Tensor.__dlpack_c_exchange_api__
dtypes = tuple(getattr(torch, name) for name in _core.DTYPES)
is_conj, is_neg = Tensor.is_conj, Tensor.is_neg
is_inferring = torch.is_inference_mode_enabled
is_grad_enabled, get_num_threads = torch.is_grad_enabled, torch.get_num_threads
forward_ad, dual_level = torch.autograd.forward_ad, "_current_level"
requires_grad, grad = "requires_grad", "grad"
grad_getter = vars(torch._C.TensorBase)[grad]
library = torch._C.__file__
with torch._C.DisableTorchFunction():
    sample = torch.empty(0)
    sample_address = sample._cdata


def _make_field_samples() -> tuple[Any, ...]:
    """Tensors whose fields are known, by which fields.c checks where this PyTorch keeps them."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableFuncTorch(),
        torch.inference_mode(False),
    ):
        base, *others = (torch.empty(64, dtype=torch.float32, device="cpu") for _ in range(3))
        for _ in range(3):
            base.zero_()
        strided = base.as_strided((3, 5), (13, 2), 7).detach()
        strided.grad = torch.empty_like(strided)
        lazy = [torch._lazy_clone(each) for each in others]
        storage = base.untyped_storage()._cdata
        return strided, storage, strided._version, strided._neg_view(), *lazy


try:
    field_samples = _make_field_samples()
except (AttributeError, RuntimeError):
    field_samples = ()  # Tensors are then read by libtorch's functions.


def _casts_to(number: float, wanted: float) -> bool:
    """Whether this PyTorch makes that float8_e4m3fn of that double. Its versions differ."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        given = torch.full((1,), number, dtype=torch.float64, device="cpu")
        return torch.equal(given.to(torch.float8_e4m3fn).double(), torch.full_like(given, wanted))


_core.follow_casts(_casts_to(1000, 448), _casts_to(17 + 2**-40, 18))

# Inductor's allocators skip the dispatcher, which is most of the cost of torch.empty_strided.
_quick: Any = torch._C._dynamo.guards


def _allocate(device: str, shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


allocate_cpu = getattr(_quick, "_empty_strided_cpu", functools.partial(_allocate, "cpu"))
_allocate_on_current_gpu: Allocator | None = getattr(_quick, "_empty_strided_cuda", None)


def _detached_view(base: Tensor, shape: Any, strides: Any, offset: int = 0) -> Tensor:
    return view(base, shape, strides, offset).detach()


reinterpret = getattr(_quick, "_reinterpret_tensor", _detached_view)
reinterprets_freely = reinterpret is not _detached_view  # Even past the end of the memory.


def allocator_of(gpu: int) -> Allocator:
    if _allocate_on_current_gpu and torch._C._cuda_getDevice() == gpu:
        return _allocate_on_current_gpu
    return functools.partial(_allocate, f"cuda:{gpu}")


def make_room(gpu: int) -> None:
    """Gives the cache's free blocks back to the driver. That waits, which a capture forbids."""
    with torch.cuda.device(gpu):
        if not torch.cuda.is_current_stream_capturing():
            torch.cuda.empty_cache()


class OutOfMemory(torch.OutOfMemoryError, MemoryError):
    """A GPU has no memory for a call, in the driver or in PyTorch's cache."""


def as_out_of_memory(error: BaseException) -> OutOfMemory | None:
    if isinstance(error, torch.OutOfMemoryError):
        return OutOfMemory(*error.args)
    # Batch size finders, such as Accelerate's and Lightning's, look for these words.
    return OutOfMemory(f"CUDA out of memory. {error}") if isinstance(error, MemoryError) else None


def is_watched() -> bool:
    """Whether PyTorch must see each operator."""
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack():
        return True
    if torch._C._are_functorch_transforms_active():
        return True
    if not torch._C._is_torch_function_mode_enabled():
        return False
    # A default device is a function mode too, but one that a trace allows for.
    modes = torch.overrides._get_current_function_mode_stack()
    return any(type(mode).__module__ != "torch.utils._device" for mode in modes)


def bump_version(tensor: Tensor) -> bool:
    torch.autograd.graph.increment_version(tensor)
    return not tensor.is_inference()


def refuse_if_shared(lazy: Tensor, inputs: tuple[Any, ...]) -> None:
    storages = [x.untyped_storage().data_ptr() for x in leaves_of(inputs) if isinstance(x, Tensor)]
    if storages.count(lazy.untyped_storage().data_ptr()) > 1:
        raise CannotFuse("a lazy conjugate or negative shares its memory with another tensor")


def view(base: Tensor, shape: Any, strides: Any, offset: int) -> Tensor:
    """It keeps `base` alive, so autograd takes only one of the two as a leaf's own gradient."""
    plain = base.detach() if base.requires_grad else base
    return plain.as_strided(shape, strides, base.storage_offset() + offset)


def resolve(lazy: Tensor) -> Tensor:
    with torch.no_grad():
        return lazy.resolve_conj().resolve_neg().requires_grad_(lazy.requires_grad)


def write_back(lazy: Tensor, values: Tensor) -> None:
    with torch.no_grad():
        lazy.copy_(values)


def acts_plain(tensor: Tensor) -> bool:
    """Whether a subclass leaves the operators as they are, as most kinds of Parameter do."""
    kind: Any = type(tensor)
    return (
        kind.__torch_dispatch__ is Tensor.__torch_dispatch__
        and kind.__torch_function__ is Parameter.__torch_function__
    )


def refusal_of(tensor: Tensor) -> tuple[type[Exception], str]:
    """Why a tensor cannot be read."""
    if fault := fault_of(tensor):
        return InvalidArgument, fault
    if type(tensor) not in (Tensor, Parameter) and not acts_plain(tensor):
        return CannotFuse, f"is a {type(tensor).__name__}, which has operators of its own"
    return CannotFuse, f"({tensor.dtype} on {tensor.device}) is not memory that wick can read"
