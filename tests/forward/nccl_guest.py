"""Ranks that call NCCL. The arguments are a function's name, a folder, the rank and the count."""

import ctypes
import os
import sys
import threading
import time
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

cuda, nccl = ctypes.CDLL("libcudart.so.13"), ctypes.CDLL("libnccl.so.2")
nccl.ncclGetLastError.restype = ctypes.c_char_p
INT32, SUM, UPLOAD, DOWNLOAD, NO_COLOR = 2, 0, 1, 2, -1
INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS = 4, 5, 6, 7
UNSET = -(2**31)

name, folder, rank, ranks = sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])


class Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


class Config(ctypes.Structure):
    """As far as its name."""

    _fields_ = [
        ("size", c_size_t),
        ("magic", ctypes.c_uint),
        ("version", ctypes.c_uint),
        ("first", c_int * 4),
        ("net", ctypes.c_char_p),
        ("middle", c_int * 2),
        ("name", ctypes.c_char_p),
    ]


def config(blocking=1):
    first = (blocking, UNSET, UNSET, UNSET)
    return byref(
        Config(ctypes.sizeof(Config), 0xCAFEBEEF, 22800, first, None, (UNSET,) * 2, b"ours")
    )


def ok(status):
    assert status == 0, (status, nccl.ncclGetLastError(None))


def until(condition):
    while not condition():
        time.sleep(0.005)


def new_id():
    made = Id()
    ok(nccl.ncclGetUniqueId(byref(made)))
    return made


def joined():
    if rank == 0:
        (folder / "new").write_bytes(bytes(new_id()))
        (folder / "new").rename(folder / "id")
    until((folder / "id").exists)
    own, shared = c_void_p(), Id.from_buffer_copy((folder / "id").read_bytes())
    ok(nccl.ncclCommInitRankConfig(byref(own), ranks, shared, rank, config()))
    return own


def alone():
    own = c_void_p()
    ok(nccl.ncclCommInitRank(byref(own), 1, new_id(), 0))
    return own


def on_gpu(*numbers):
    memory, size = c_void_p(), c_size_t(4 * len(numbers))
    ok(cuda.cudaMalloc(byref(memory), size))
    ok(cuda.cudaMemcpy(memory, (c_int * len(numbers))(*numbers), size, UPLOAD))
    return memory


def fetch(memory, count=1):
    numbers = (c_int * count)()
    ok(cuda.cudaMemcpy(numbers, memory, c_size_t(4 * count), DOWNLOAD))
    return list(numbers)


def add_up(memory, own, count=1):
    return nccl.ncclAllReduce(memory, memory, c_size_t(count), INT32, SUM, own, None)


def ask(function, own):
    answer = c_int(-1)
    ok(function(own, byref(answer)))
    return answer.value


def state_of(own):
    return ask(nccl.ncclCommGetAsyncError, own)


# ---- What the tests run ----


def collectives():
    own, mine, gathered = joined(), on_gpu(rank + 1, 10 * (rank + 1)), on_gpu(*[0] * ranks)
    assert (ask(nccl.ncclCommCount, own), ask(nccl.ncclCommUserRank, own)) == (ranks, rank)
    ok(nccl.ncclAllGather(mine, gathered, c_size_t(1), INT32, own, None))
    ok(add_up(mine, own, 2))
    total = ranks * (ranks + 1) // 2
    assert fetch(gathered, ranks) == [*range(1, ranks + 1)]
    assert fetch(mine, 2) == [total, 10 * total]
    reversed_, none = c_void_p(), c_void_p(1)
    ok(nccl.ncclCommSplit(own, 0, -rank, byref(reversed_), None))
    assert ask(nccl.ncclCommUserRank, reversed_) == ranks - 1 - rank
    ok(nccl.ncclCommSplit(own, NO_COLOR, 0, byref(none), None))
    assert not none
    first = on_gpu(rank)
    ok(nccl.ncclBcast(first, c_size_t(1), INT32, 0, reversed_, None))
    assert fetch(first) == [ranks - 1]
    for each in (reversed_, own):
        ok(nccl.ncclCommFinalize(each))
        ok(nccl.ncclCommDestroy(each))


def many_sums():
    """It says "ready", and waits for a line."""
    own, mine = joined(), on_gpu(0)
    print("ready", flush=True)
    input()
    for step in range(int(os.environ["SUMS"])):
        ok(cuda.cudaMemsetAsync(mine, rank + step % 7, c_size_t(1), None))
        ok(nccl.ncclGroupStart())
        ok(add_up(mine, own))
        ok(nccl.ncclGroupEnd())
        ok(state_of(own))
    print(*fetch(mine))


def both_gpus_from_one_thread():
    pair, memories = (c_void_p * 2)(), []
    ok(nccl.ncclCommInitAll(pair, 2, None))
    ok(nccl.ncclGroupStart())
    for device, own in enumerate(map(c_void_p, pair)):
        assert ask(nccl.ncclCommCuDevice, own) == device
        ok(cuda.cudaSetDevice(device))
        memories.append(on_gpu(device + 1))
        ok(add_up(memories[-1], own))
    ok(nccl.ncclGroupEnd())
    for device, memory in enumerate(memories):
        ok(cuda.cudaSetDevice(device))
        assert fetch(memory) == [3]


def a_group_beside_another_thread():
    first, second, memory = alone(), alone(), on_gpu(1, 2)
    ok(nccl.ncclGroupStart())
    ok(add_up(memory, first, 1))
    other = threading.Thread(target=add_up, args=(memory, second, 2))
    other.start()
    other.join()
    ok(nccl.ncclGroupEnd())
    assert fetch(memory, 2) == [1, 2]


def misuse():
    own, memory, pinned = alone(), on_gpu(1), c_void_p()
    assert nccl.ncclGroupEnd() == INVALID_USAGE
    assert add_up(memory, memory) == INVALID_ARGUMENT
    assert nccl.ncclCommInitRank(byref(c_void_p()), 2, new_id(), 2) == INVALID_ARGUMENT
    ok(nccl.ncclBcast(memory, c_size_t(1), INT32, 5, own, None))
    assert cuda.cudaDeviceSynchronize() != 0
    assert state_of(own) == INVALID_ARGUMENT and nccl.ncclGetLastError(own)
    ok(cuda.cudaMallocHost(byref(pinned), c_size_t(4)))
    assert add_up(pinned, own) == INVALID_USAGE
    ok(nccl.ncclCommAbort(own))
    assert nccl.ncclCommAbort(own) == INVALID_ARGUMENT


def go_on_alone():
    memory = on_gpu(7)
    ok(add_up(memory, alone()))
    assert fetch(memory) == [7]


def give_up_on_a_rank():
    own = c_void_p()
    status = nccl.ncclCommInitRankConfig(byref(own), 2, new_id(), 0, config(blocking=0))
    assert status == state_of(own) == IN_PROGRESS
    ok(nccl.ncclCommAbort(own))
    go_on_alone()


def wait_for_a_rank():
    """Another thread shows that the worker still serves this process."""
    arguments = (byref(c_void_p()), 2, new_id(), 0)
    threading.Thread(target=nccl.ncclCommInitRank, args=arguments).start()
    input()
    print(*fetch(on_gpu(5)), flush=True)


def lose_a_rank():
    """Rank 1 leaves after as many collectives as SUMS says. With none, NCCL waits on the host."""
    own, memory = joined(), on_gpu(1)
    for _ in range(int(os.environ["SUMS"])):
        ok(add_up(memory, own))
    ok(cuda.cudaDeviceSynchronize())
    if rank == 1:
        os._exit(0)

    def watch():
        until(lambda: state_of(own) != 0)
        print(state_of(own), flush=True)
        ok(nccl.ncclCommAbort(own))

    for _ in range(3):
        ok(add_up(memory, own))
    watchdog = threading.Thread(target=watch)
    watchdog.start()
    ok(cuda.cudaDeviceSynchronize())
    watchdog.join()
    go_on_alone()


globals()[name]()
