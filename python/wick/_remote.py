"""wick.connect."""

import math
import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn, Self

from . import _core
from ._errors import InvalidArgument
from ._kernel import Kernel
from ._values import dtype_name, fault_of, is_array, is_numpy_number, is_remote, is_torch

if TYPE_CHECKING:
    import numpy as np
    import torch

_NOT_IN_NUMPY = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
_pack = Kernel(b"y = x.contiguous()")


def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether its elements fill a stretch of memory, in whatever order."""
    axes = sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size != 1)
    return all(stride == math.prod(n for _, n in axes[:i]) for i, (stride, _) in enumerate(axes))


class RemoteTensor(_core.Remote):
    """A tensor on a worker, for wick.fuse, wick.parse and wick.foreach. Only fetching it waits."""

    __slots__ = ("__weakref__",)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout()[1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return getattr(sys.modules["torch"], self._layout()[0])

    @property
    def worker(self) -> "Worker":
        found: Worker = self._layout()[3]
        return found

    def _fetch_into(self, allocate: Any) -> Any:
        # A slice would bring its gaps along.
        dense = self if _is_dense(*self._layout()[1:3]) else _pack.run((self,))[0]
        dtype, shape, strides, _ = dense._layout()
        return dense._fetch(allocate(shape, strides, dtype))

    def numpy(self) -> "np.ndarray[Any, Any]":
        from ._numpy import allocate

        if (name := self._layout()[0]) in _NOT_IN_NUMPY:
            raise TypeError(f"NumPy has no {name}: use .cpu(), or cast it on the worker")
        fetched: np.ndarray[Any, Any] = self._fetch_into(allocate)
        return fetched

    def cpu(self) -> "torch.Tensor":
        import torch

        fetched: torch.Tensor = self._fetch_into(
            lambda shape, strides, dtype: torch.empty_strided(
                shape, strides, dtype=getattr(torch, dtype), device="cpu"
            )
        )
        return fetched

    def item(self) -> Any:
        return self.cpu().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("it is on a worker: fetch it with .numpy(), or compute with wick.fuse")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor on a worker cannot be pickled or copied: fetch it first")

    def __repr__(self) -> str:
        dtype, shape, _, worker = self._layout()
        return f"<{dtype}{list(shape)} on {worker.name}>"


class RemoteArray(RemoteTensor):
    """One that came from NumPy, whose rules a fused function then follows."""

    __slots__ = ()

    @property
    def dtype(self) -> Any:
        name = self._layout()[0]
        return super().dtype if name in _NOT_IN_NUMPY else sys.modules["numpy"].dtype(name)

    def item(self) -> Any:
        return self.numpy().item()

    def __array_function__(self, *_: Any) -> NoReturn:
        self.__array__()


class Worker(_core.Connection):
    """A connection to one device of a worker. It ends when it and its tensors are gone."""

    __slots__ = ("__weakref__",)

    @property
    def name(self) -> str:
        return self._names()[0]

    @property
    def description(self) -> str:
        return self._names()[1]

    def put(self, value: Any) -> Any:
        """Copies a tensor or an array there, or each of a list's. It does not wait for a reply."""
        if isinstance(value, list | tuple):
            return [self.put(item) for item in value]
        if is_remote(value):
            if value.worker is self:
                return value
            value = value.numpy() if isinstance(value, RemoteArray) else value.cpu()
        if is_torch(value):
            return self._put(RemoteTensor, _plain_tensor(value))
        if is_array(value) or is_numpy_number(value):
            return self._put(RemoteArray, _plain_array(value))
        raise TypeError(f"put takes a tensor, an array or a list, not {type(value).__name__}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.name}: {self.description}>"


def _check_dtype(dtype: object) -> None:
    if not dtype_name(dtype):
        raise InvalidArgument(f"the tensor is {dtype}, which is not a dtype that wick has")


def _plain_tensor(tensor: Any) -> Any:
    if fault := fault_of(tensor):
        raise InvalidArgument(f"the tensor {fault}")
    _check_dtype(tensor.dtype)
    tensor = tensor.detach().cpu()
    return tensor if _is_dense(tensor.shape, tensor.stride()) else tensor.contiguous()


def _plain_array(array: Any) -> Any:
    numpy = sys.modules["numpy"]
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise InvalidArgument("a worker cannot hold an array's mask")
    array = numpy.asarray(array, array.dtype.newbyteorder("="))
    _check_dtype(array.dtype)
    strides = tuple(stride / array.itemsize for stride in array.strides)
    is_usable = array.flags.aligned and array.size and _is_dense(array.shape, strides)
    return array if is_usable else array.copy()


def _program() -> str | None:
    """The `wick` that was built or installed with this package."""
    import sysconfig

    folders = os.path.dirname(os.path.realpath(_core.__file__)), sysconfig.get_path("scripts")
    paths = (os.path.join(folder, "wick") for folder in folders)
    return next(filter(os.path.isfile, paths), None)


def connect(address: str) -> Worker:
    """Connects to `wick serve` at HOST:PORT. "/cpu" or "/cuda:N" after that picks a device."""
    return Worker(address, _program())
