"""Evaluates each line of its input, and prints the value. With only the driver, it starts fast.

Sizes are in MiB. A call that fails gives its status.
"""

import ast
import ctypes
import random
import subprocess
import sys
import zlib
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
NAP = b""".version 8.0
.target sm_75
.address_size 64
.visible .entry nap(.param .u32 milliseconds)
{
.reg .u64 end, now;
.reg .u32 length;
.reg .pred early;
ld.param.u32 length, [milliseconds];
mov.u64 now, %globaltimer;
mad.wide.u32 end, length, 1000000, now;
again:
mov.u64 now, %globaltimer;
setp.lt.u64 early, now, end;
@early bra again;
ret;
}
"""
driver = ctypes.CDLL("libcuda.so.1")
held = []  # Addresses and bytes.
events, children = [], []
stream, graph = c_void_p(), c_void_p()


class CudaError(Exception):
    pass


def call(name, *arguments):
    """Plain integers are passed in 64 bits."""
    words = (c_uint64(x) if isinstance(x, int) else x for x in arguments)
    if status := getattr(driver, f"cu{name}")(*words):
        raise CudaError(status)


def result(kind, name, *arguments):
    out = kind()
    call(name, byref(out), *arguments)
    return out.value


def use(device):
    call("Init", 0)
    call("CtxSetCurrent", result(c_void_p, "DevicePrimaryCtxRetain", device))


def allocate(size, count=1):
    for _ in range(count):
        held.append((result(c_uint64, "MemAlloc_v2", int(size * MIB)), int(size * MIB)))


def map_in_two(size):
    """As expandable segments do, but with the handles released at once."""
    half, start = size * MIB // 2, result(c_uint64, "MemAddressReserve", size * MIB, 0, 0, 0)
    for offset in (0, half):
        handle = result(c_uint64, "MemCreate", half, (c_int * 8)(1, 0, 1, 0), 0)
        call("MemMap", start + offset, half, 0, handle, 0)
        call("MemRelease", handle)
    call("MemSetAccess", start, size * MIB, (c_int * 3)(1, 0, 3), 1)
    held.append((start, size * MIB))


def free(index=-1):
    call("MemFree_v2", held.pop(index)[0])


def unmap():
    call("MemUnmap", *held.pop())


def sync():
    call("CtxSynchronize")


def pattern(address, size):
    """Its period is no divisor of any block, so a piece in the wrong place shows."""
    period = random.Random(address).randbytes(4099)
    return (period * (size // len(period) + 1))[:size]


def fill():
    for address, size in held:
        call("MemcpyHtoD_v2", address, pattern(address, size), size)
    sync()


def read(address, size):
    out = ctypes.create_string_buffer(size)
    call("MemcpyDtoH_v2", out, address, size)
    return out.raw


def is_intact():
    return all(read(*each) == pattern(*each) for each in held)


def checksums():
    return [zlib.crc32(read(*each)) for each in held]


def is_blank():
    return all(read(address, size) == bytes(size) for address, size in held)


def free_memory():
    return result(c_size_t, "MemGetInfo_v2", byref(c_size_t())) // MIB


def free_memory_in_nvml():
    nvml, gpu, counts = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p(), (c_uint64 * 3)()
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, byref(gpu)) == 0
    assert nvml.nvmlDeviceGetMemoryInfo(gpu, counts) == 0
    return counts[1] // MIB


def begin_capture():
    """The graph copies the first allocation to the second."""
    call("StreamCreate", byref(stream), 1)
    call("StreamBeginCapture_v2", stream, 2)
    call("MemcpyDtoDAsync_v2", held[1][0], *held[0], stream)


def end_capture():
    captured = c_void_p()
    call("StreamEndCapture", stream, byref(captured))
    call("GraphInstantiateWithFlags", byref(graph), captured, 0)


def replays_right():
    call("GraphLaunch", graph, stream)
    sync()
    return read(*held[1]) == pattern(*held[0])


def nap(milliseconds):
    """Launches a kernel that takes so long, on a stream of its own."""
    module, kernel = result(c_void_p, "ModuleLoadData", NAP), c_void_p()
    call("ModuleGetFunction", byref(kernel), module, b"nap")
    call("StreamCreate", byref(stream), 1)
    arguments = (c_void_p * 1)(ctypes.addressof(length := c_int(milliseconds)))
    call("LaunchKernel", kernel, *[1] * 6, 0, stream, arguments, None)
    return length.value


def set_later():
    """Fills the latest allocation with ones, behind the latest nap."""
    call("MemsetD8Async", held[-1][0], 1, held[-1][1], stream)


def enable_peer(device):
    return ctypes.CDLL("libcudart.so.13").cudaDeviceEnablePeerAccess(device, 0)


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def in_child(line):
    """Has another process of this guest evaluate it."""
    if not children:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        children.append(subprocess.Popen([sys.executable, "-S", __file__], **pipes))
    print(line, file=children[0].stdin, flush=True)
    return ast.literal_eval(children[0].stdout.readline())


def handle_of(kind, what):
    call(f"IpcGet{kind}Handle", byref(made := Handle()), what)
    return bytes(made)


def offer(index=-1):
    return handle_of("Mem", held[index][0])


def open_memory(handle):
    address = result(c_uint64, "IpcOpenMemHandle_v2", Handle.from_buffer_copy(handle), 1)
    call("MemGetAddressRange_v2", None, byref(size := c_size_t()), address)
    held.append((address, size.value))


def close_memory():
    call("IpcCloseMemHandle", held.pop()[0])


def offer_event(flags=6):
    events.append(result(c_void_p, "EventCreate", flags))
    return handle_of("Event", events[-1])


def open_event(handle):
    events.append(result(c_void_p, "IpcOpenEventHandle", Handle.from_buffer_copy(handle)))


use(0)
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except CudaError as error:
        print(error, flush=True)
