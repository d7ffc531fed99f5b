"""libwick.so on torch tensors, through ctypes and include/wick/wick.h alone."""

import ctypes
import functools
import os
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[3]
MAX_RANK = 16
INVALID, UNSUPPORTED, OUT_OF_RANGE = 1, 3, 9
ARG_NONE, ARG_TENSOR, ARG_TENSORS, ARG_SCALAR, ARG_SCALARS = range(5)
DLPACK_DEVICES = {"cpu": 1, "cuda": 2}
DLPACK_CODES = {
    torch.bool: 6,
    torch.uint8: 1,
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], 0),
    torch.bfloat16: 4,
    **dict.fromkeys([torch.float16, torch.float32, torch.float64], 2),
    **dict.fromkeys([torch.complex64, torch.complex128], 5),
}
DTYPES = list(DLPACK_CODES)  # Those that take arithmetic.
FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2]
DLPACK_CODES |= dict(zip(FLOAT8S, (10, 12), strict=True))
TORCH_DTYPES = {(code, 8 * dtype.itemsize): dtype for dtype, code in DLPACK_CODES.items()}


class DLDataType(ctypes.Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", ctypes.c_uint16))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Scalar(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("integer", c_int64),
        ("real", ctypes.c_double),
        ("imaginary", ctypes.c_double),
    )


class Arg(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("count", c_size_t),
        ("tensors", POINTER(DLTensor)),
        ("scalars", POINTER(Scalar)),
        ("scalar", Scalar),
    )


class Layout(ctypes.Structure):
    _fields_ = (
        ("dtype", DLDataType),
        ("ndim", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
        ("per_position", ctypes.c_bool),
        ("view_of", c_int32),
        ("offset", c_int64),
    )

    @property
    def torch_dtype(self):
        return TORCH_DTYPES[self.dtype.code, self.dtype.bits]


class Statistics(ctypes.Structure):
    _fields_ = (("compiles", ctypes.c_uint64), ("launches", ctypes.c_uint64))


class WickError(Exception):
    def __init__(self, status):
        super().__init__(library().wick_error_message().decode())
        self.status = status


@functools.cache
def library():
    loaded = ctypes.CDLL(os.environ.get("WICK_LIBRARY", str(ROOT / "build" / "libwick.so")))
    loaded.wick_error_message.restype = c_char_p
    loaded.wick_graph_input_name.restype = c_char_p
    loaded.wick_graph_input_count.restype = c_size_t
    loaded.wick_graph_result_count.restype = c_size_t
    loaded.wick_stats.restype = Statistics
    return loaded


def check(status):
    if status != 0:
        raise WickError(status)


def stats():
    return library().wick_stats()


@functools.cache
def open_device(name):
    handle = c_void_p()
    check(library().wick_device_open(name.encode(), byref(handle)))
    return handle


def synchronize(device):
    check(library().wick_synchronize(open_device(device), None))


def array(kind, items):
    return (kind * len(items))(*items)


def as_dltensor(tensor):
    return DLTensor(
        data=tensor.data_ptr(),
        device_type=DLPACK_DEVICES[tensor.device.type],
        device_id=tensor.device.index or 0,
        ndim=tensor.ndim,
        dtype=DLDataType(DLPACK_CODES[tensor.dtype], 8 * tensor.itemsize, 1),
        shape=array(c_int64, tensor.shape),
        strides=array(c_int64, tensor.stride()),
    )


def as_scalar(number):
    kind = [bool, int, float, complex].index(type(number))
    if isinstance(number, int):
        return Scalar(kind, integer=number)
    return Scalar(kind, real=number.real, imaginary=number.imag)


def as_arg(value):
    if value is None:
        return Arg(ARG_NONE)
    if isinstance(value, torch.Tensor):
        return Arg(ARG_TENSOR, 1, tensors=array(DLTensor, [as_dltensor(value)]))
    if not isinstance(value, list):
        return Arg(ARG_SCALAR, 1, scalar=as_scalar(value))
    if all(isinstance(item, torch.Tensor) for item in value):
        return Arg(ARG_TENSORS, len(value), array(DLTensor, [as_dltensor(t) for t in value]))
    return Arg(ARG_SCALARS, len(value), scalars=array(Scalar, [as_scalar(n) for n in value]))


def as_args(values):
    return array(Arg, [as_arg(value) for value in values]), c_size_t(len(values))


def at_position(value, position):
    return value[position] if isinstance(value, list) else value


def list_length(values):
    """None if there are no lists."""
    return next((len(value) for value in values if isinstance(value, list)), None)


class Function:
    """A formula or IR, compiled. Python lists are wick's lists."""

    def __init__(self, source, device):
        self.device = device
        self.handle = c_void_p()
        self.library = wick = library()
        graph, text = c_void_p(), source.encode()
        check(wick.wick_graph_parse(text, c_size_t(len(text)), byref(graph)))
        try:
            self.input_names = [
                wick.wick_graph_input_name(graph, c_size_t(i)).decode()
                for i in range(wick.wick_graph_input_count(graph))
            ]
            self.result_count = wick.wick_graph_result_count(graph)
            check(wick.wick_compile(graph, open_device(device), None, byref(self.handle)))
        finally:
            wick.wick_graph_destroy(graph)

    def __del__(self):
        if self.handle:
            self.library.wick_function_destroy(self.handle)

    def in_order(self, named):
        return [named[name] for name in self.input_names]

    def infer(self, inputs, position=0):
        layouts = (Layout * self.result_count)()
        check(self.library.wick_infer(self.handle, *as_args(inputs), c_size_t(position), layouts))
        return list(layouts)

    def call(self, args):
        """The inputs, then tensors for the results. It uses the default stream, as torch does."""
        check(self.library.wick_call(self.handle, *as_args(args), None))

    def __call__(self, *inputs):
        """Allocates the results as wick_infer lays them out, and fills them."""
        layouts = [self.infer(inputs, i) for i in range(list_length(inputs) or 1)]
        by_result = list(zip(*layouts, strict=True))
        args = [*inputs, *(self._each(self._allocate, result) for result in by_result)]
        self.call(args)

        def finished(layout, position):
            base = at_position(args[layout.view_of], position)
            shape, strides = layout.shape[: layout.ndim], layout.strides[: layout.ndim]
            return base.as_strided(shape, strides, base.storage_offset() + layout.offset)

        return [
            target if result[0].view_of < 0 else self._each(finished, result)
            for result, target in zip(by_result, args[len(inputs) :], strict=True)
        ]

    @staticmethod
    def _each(make, layouts):
        first = make(layouts[0], 0)
        if first is None or not layouts[0].per_position:
            return first
        return [first, *(make(layouts[i], i) for i in range(1, len(layouts)))]

    def _allocate(self, layout, _position):
        if layout.view_of >= 0:
            return None
        shape, strides = layout.shape[: layout.ndim], layout.strides[: layout.ndim]
        # Not left empty, since torch may hand back memory that still holds the right answer.
        return torch.empty_strided(
            shape, strides, dtype=layout.torch_dtype, device=self.device
        ).fill_(77)
