"""A guest's memory: allocating with no wait, and making way while it is idle."""

import os
import re
import signal
import struct
from functools import partial

import numpy as np
import pytest
import torch
from doubles import Calls, read_stats
from faulty_relay import FaultyRelay
from talking import COMMAND, MIB, OUT_OF_MEMORY, SCARCE, await_idle, parked
from turns import take_turns
from workers import BINARY, frozen, needs_pidfd, until

import wick

slow = pytest.mark.slow


@pytest.fixture
def board(tmp_path):
    """For a double whose processes share its 4 GiB. `leave` has another program take the rest."""

    class Board:
        path = tmp_path / "boards"
        path.write_bytes(bytes(64 * 24))

        def leave(self, size):
            with self.path.open("r+b") as file:
                slots = list(struct.iter_unpack("qqq", file.read()))
                left = (4096 - size) * MIB - sum(used for _, used, _ in slots[1:])
                file.seek(0)
                file.write(struct.pack("qq", os.getpid(), left))

    return Board()


def keep_busy(guest):
    """It has made its last call, so only a look at its streams can tell that it is at work."""
    assert guest("nap(200_000), free_memory()")


# ---- Allocating ----


def test_few_allocations_wait(far):
    done = far.exec(*COMMAND, flags=["--stats"], input="allocate(2, 200)\nallocate(0.001, 5000)\n")
    row = read_stats(done.stderr)["cuMemAlloc_v2"]
    assert done.stdout.split() == ["None"] * 2 and row.calls == 5200 and row.waits < 25
    assert len(done.calls.of("cuMemMap")) == 200 + 4


@slow
@pytest.mark.parametrize("can_map", [True, False])
def test_allocations_never_overlap_and_all_comes_back(serve_double, join, can_map):
    guest = join(serve_double(DOUBLE_CANNOT_MAP=int(not can_map)), "random.seed(0)")
    before = guest("free_memory()")
    guest.do("allocate(3)")
    assert guest("is_blank()") is True
    for _ in range(4):
        guest("[allocate(2 ** random.uniform(-20, 2)) for _ in range(100)]")
        guest("[free(random.randrange(len(held))) for _ in range(60)]")
    spans = sorted(guest("held"))
    assert all(a + size <= b for (a, size), (b, _) in zip(spans, spans[1:], strict=False))
    assert all(address % 512 == 0 for address, _ in spans)
    assert guest.do("fill()")("is_intact()") is True
    guest("[free() for _ in held[:]]")
    assert guest("free_memory()") == before


@slow
def test_running_out_is_reported_by_the_call_though_the_gpu_filled_after_a_grant(
    serve_double, board, join
):
    guest = join(serve_double(DOUBLE_BOARDS=board.path), "allocate(2)")
    board.leave(0)
    assert guest("allocate(2, 100)") == OUT_OF_MEMORY
    assert guest.do("fill()")("is_intact()") is True
    board.leave(1024)
    assert guest("allocate(2048)") == guest("allocate(2 ** 43)") == OUT_OF_MEMORY
    guest.do("allocate(512)", "sync()")


@slow
def test_freed_memory_is_not_used_again_before_its_work_has_ended(lend, join):
    guest = join(lend(), "allocate(0.1, 2)")
    guest("nap(200), set_later(), free(), allocate(0.1), fill()")
    assert guest("is_intact()") is True


@slow
def test_allocating_and_freeing_during_a_capture(lend, join):
    guest = join(lend(*SCARCE), "allocate(4, 3)", "fill()", "begin_capture()")
    guest.do("free()", "allocate(2)", "end_capture()")
    assert guest("replays_right(), free_memory()") == (True, 10)


@slow
def test_peers_reach_old_new_and_returned_memory(serve_double, join):
    worker = serve_double(*SCARCE)
    first = join(worker, "allocate(6)", "use(1)")
    assert first("enable_peer(0)") == 0
    first.do("use(0)", "allocate(8)", "fill()")
    await_idle(worker)
    join(worker, "allocate(12)").end()
    assert first("is_intact()") is True
    calls = Calls(worker.record.read_text()).of("cuMemSetAccess")
    shared = [int(call.size) // MIB for call in calls if call.gpus == "2"]
    assert shared == [6, 8, 6]


# ---- Making way ----


def test_two_guests_take_turns(lend, join):
    worker = lend(*SCARCE)
    first = join(worker, "allocate(4, 3)", "fill()")
    await_idle(worker)
    second = join(worker)
    assert second("free_memory()") == second("free_memory_in_nvml()") == 20
    assert second.do("allocate(12)")("is_blank()") is True
    assert parked(worker) == [4]
    second.do("fill()")
    assert first("is_intact()") is True and parked(worker) == [12]
    assert second("is_intact()") is True and parked(worker) == [4]


@slow
def test_graphs_and_the_programs_own_mappings_come_back(lend, join):
    worker = lend(*SCARCE)
    first = join(worker, "allocate(4)", "map_in_two(4)", "map_in_two(8)", "allocate(0.01, 9)")
    first.do("fill()", "begin_capture()", "end_capture()")
    await_idle(worker)
    second = join(worker, "map_in_two(20)")
    assert second("is_blank()") is True and parked(worker) == [18]
    assert first("is_intact(), replays_right()") == (True, True)
    second.do("unmap()", "sync()")
    assert parked(worker) == []


@slow
@pytest.mark.parametrize("work", ["a kernel", "a capture"])
def test_a_guest_at_work_keeps_its_memory(serve_double, join, work):
    worker = serve_double(*SCARCE)
    first = join(worker, "allocate(6, 2)", "fill()")
    keep_busy(first) if work == "a kernel" else first.do("begin_capture()")("free_memory()")
    second = join(worker, "allocate(2)", "sync()")
    await_idle(worker)  # The second, whose last call came later.
    assert second("free_memory()") == 6 and second("allocate(8)") == OUT_OF_MEMORY
    assert parked(worker) == []
    if work == "a capture":
        assert first.do("end_capture()")("replays_right()") is True


@slow
def test_memory_that_nccl_may_know_of_is_never_moved(serve_double, join):
    worker = serve_double(*SCARCE)
    first = join(worker, "allocate(6, 2)", "fill()")
    assert first("ctypes.CDLL('libnccl.so.2').ncclCommInitAll(byref(c_void_p()), 1, None)") == 0
    second = join(worker, "allocate(2)", "sync()")
    await_idle(worker)  # The second, whose last call came later.
    assert second("allocate(8)") == OUT_OF_MEMORY and parked(worker) == []


@slow
def test_memory_stays_until_idle_after(serve_double, join):
    worker = serve_double("--total-memory", "20M", "--idle-after", "1000")
    join(worker, "allocate(12)", "sync()")
    assert join(worker)("free_memory(), allocate(12)") == OUT_OF_MEMORY


def displace(worker, join, through=None):
    """Gives a guest that is parked, and one that is at work in its place."""
    first = join(through or worker, "allocate(12)", "fill()")
    await_idle(worker)
    second = join(worker, "allocate(12)")
    keep_busy(second)
    return first, second


@slow
def test_a_guest_that_must_wait_is_told_why(lend, join):
    worker = lend(*SCARCE)
    first, second = displace(worker, join)
    first.begin("is_intact()")
    assert re.match(r"wick: waiting for the GPU: 12.6 MB .* other programs are using", first.said())
    assert "12.6 MB, 12.6 MB of it parked, waiting for memory" in worker.info()
    second.process.kill()
    assert first.answer() is True
    assert first.said().startswith("wick: the memory is back on the GPU after")


@slow
def test_a_parked_guest_can_watch_free_and_end_without_waiting(serve_double, join):
    worker = serve_double(*SCARCE)
    first, _ = displace(worker, join)
    assert first("free_memory(), free_memory_in_nvml(), sync()") == (0, 0, None)
    assert first.do("free()")("free_memory()") == 8 and parked(worker) == []
    first.end()


@slow
@needs_pidfd
def test_a_guest_that_is_killed_as_it_waits_frees_its_seat(serve_double, join):
    worker = serve_double(*SCARCE)
    first, _ = displace(worker, join)
    first.begin("fill()")
    assert "waiting" in first.said()
    first.process.kill()
    until(lambda: "Clients: 1 of" in worker.info())
    assert parked(worker) == []


@slow
def test_a_guest_that_dies_as_it_is_asked_to_park_holds_nobody_up(serve_double, join):
    worker = serve_double(*SCARCE)
    join(worker, "allocate(12)", "sync()")
    await_idle(worker)
    (process,) = until(lambda: len(found := worker.children()) == 1 and found)
    second = join(worker, "allocate(2)")
    with frozen(process):
        messages = partial(re.findall, r"(\d+) messages")
        before = messages(worker.info())
        second.begin("allocate(12)")
        until(lambda: messages(worker.info()) != before)
        os.kill(process, signal.SIGKILL)
        # The other may just have gone between its first try and its look for idle guests.
        assert second.answer() is None or until(lambda: second("allocate(12)") is None)


@slow
def test_parking_and_waiting_outlast_a_cut_link(serve_double, join):
    worker = serve_double(*SCARCE)
    with FaultyRelay(worker.address) as relay:
        first = join(relay, "allocate(12)", "fill()")
        with relay.down():
            assert "the link is lost" in first.said()
            await_idle(worker)
            second = join(worker, "allocate(12)")
            keep_busy(second)
            first.begin("fill(), is_intact()")
        said = first.said() + first.said()
        assert "the link is back" in said and "waiting for the GPU" in said
        with relay.down():
            second.process.kill()
            until(lambda: parked(worker) == [])
        assert first.answer() == (None, True)
        first.end()


@slow
def test_three_guests_that_all_wait_all_get_their_turns(lend, join):
    worker = lend(*SCARCE)
    guests = []
    for _ in range(3):
        await_idle(worker, len(guests))
        guests.append(join(worker, "allocate(2, 7)", "fill()"))
    for _ in range(2):
        for guest in guests:
            guest.begin("is_intact()")
        assert [guest.answer() for guest in guests] == [True] * 3


@slow
@pytest.mark.parametrize("room", ["0", "6M"])
def test_if_the_host_is_full_the_newcomer_runs_out_and_the_first_loses_nothing(
    serve_double, join, room
):
    worker = serve_double(*SCARCE, "--max-parked", room)
    first = join(worker, "allocate(2, 8)", "fill()")
    await_idle(worker)
    second = join(worker)
    assert second("free_memory()") == 4 + int(room.rstrip("M"))
    assert second("allocate(12)") == OUT_OF_MEMORY and parked(worker) == []
    assert second.do("allocate(4)", "fill()")("is_intact()") is first("is_intact()") is True


@slow
def test_likewise_if_the_system_refuses_the_memory(serve_double, join):
    resource = pytest.importorskip("resource")
    worker = serve_double(*SCARCE)
    first = join(worker, "allocate(12)", "fill()")
    await_idle(worker)
    (process,) = until(lambda: len(found := worker.children()) == 1 and found)
    before = resource.prlimit(process, resource.RLIMIT_AS)
    resource.prlimit(process, resource.RLIMIT_AS, (MIB, before[1]))
    assert join(worker)("allocate(12)") == OUT_OF_MEMORY
    resource.prlimit(process, resource.RLIMIT_AS, before)
    assert first("is_intact()") is True


@slow
def test_guests_change_places_though_the_host_holds_only_one(serve_double, join):
    worker = serve_double(*SCARCE, "--max-parked", "12M")
    first = join(worker, "allocate(2, 8)", "fill()")
    await_idle(worker)
    second = join(worker, "allocate(2, 8)", "fill()")
    assert first("is_intact()") is second("is_intact()") is True


@slow
def test_on_a_full_gpu_a_newcomers_context_and_kernels_get_room(serve_double, board, join):
    worker = serve_double("--idle-after", "0.1", DOUBLE_BOARDS=board.path)
    board.leave(64 + 100)
    first = join(worker, "allocate(10, 10)", "fill()")
    assert first("free_memory()") == 0
    await_idle(worker)
    second = join(worker, "allocate(30)", "fill()")
    assert second("is_intact()") is True and parked(worker) == [100]
    second.end()
    assert first("is_intact()") is True


@slow
def test_clients_that_see_the_gpus_in_other_orders_share_the_same_one(serve_double, join):
    worker = serve_double(*SCARCE)
    first = join(worker, "allocate(12)", "use(1)", "allocate(14)", "fill()")
    await_idle(worker)
    join(worker, "allocate(12)", CUDA_VISIBLE_DEVICES=1)
    assert parked(worker) == [14] and first("is_intact()") is True


@slow
def test_a_guest_makes_way_for_a_client_of_graphs(lend, join):
    worker = lend(*SCARCE)
    first = join(worker, "allocate(12)", "fill()")
    await_idle(worker)
    values = np.arange(3 * MIB, dtype="f4")
    with wick.connect(f"{worker.address}/cuda") as far:
        there = far.put(values)
        assert np.array_equal(there.numpy(), values) and parked(worker) == [12]
        with pytest.raises(MemoryError):
            far.put(values).numpy()
    assert first("is_intact()") is True


@slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("is_expandable", [False, True])
def test_pytorch_takes_turns_with_native_bits(serve, monkeypatch, is_expandable):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{is_expandable}")
    worker = serve("--total-memory", "4G", "--idle-after", "0.1", gpu=True)
    outcome = take_turns(BINARY, worker.address)
    assert outcome.guests == outcome.native and len(set(outcome.native)) == len(outcome.native)
    assert all(each.bytes > 0.1 * 2**32 for each in (outcome.out, outcome.back, *outcome.turns))
