"""Memory and events that the processes of one `wick exec` share."""

import sys
import zlib

import pytest
from doubles import HERE, Calls, guest
from faulty_relay import FaultyRelay
from talking import MIB, OUT_OF_MEMORY, SCARCE, await_idle, parked
from workers import PATIENCE, until

INVALID_VALUE, INVALID_CONTEXT, INVALID_HANDLE, NOT_READY = 1, 201, 400, 600
NOT_SUPPORTED = 801
SHARE = "in_child(f'open_memory({offer()})')"
SHARE_EVENT = "in_child(f'open_event({offer_event()})')"
QUERY = "in_child('call(\"EventQuery\", events[0])')"
slow = pytest.mark.slow


@pytest.mark.parametrize("size", [0.01, 3, pytest.param(258, marks=slow)])
def test_each_sees_what_the_other_wrote(lend, join, size):
    """Part of a block, a whole one, and several."""
    own = join(lend(), "allocate(0.02)", f"allocate({size})", "fill()", SHARE)
    assert own("in_child('checksums()')") == own("checksums()[1:]")
    before = own("checksums()")
    own.do("in_child('fill()')")
    after = own("checksums()")
    assert after[0] == before[0] and after[1:] == own("in_child('checksums()')") != before[1:]


def test_a_handle_opens_once_and_closes_as_often(far, join):
    own = join(far, "allocate(3)", "fill()", SHARE, SHARE)
    first, second = own("in_child('held')")
    assert first == second and own("offer() == offer()") is True
    own.do("in_child('close_memory()')")
    assert own("in_child('checksums()')") == own("checksums()")
    own.do("in_child('close_memory()')")
    assert own(f"in_child('call(\"IpcCloseMemHandle\", {first[0]})')") == INVALID_VALUE


def test_it_opens_only_within_its_wick_exec(far, join):
    own, other = join(far, "allocate(3)"), join(far)
    memory, event = own("offer()"), own("offer_event()")
    assert other(f"open_memory({memory})") == other(f"open_event({event})") == INVALID_HANDLE
    assert "must be from a living process of this 'wick exec'" in other.said()
    assert own(f"open_memory({memory})") == own(f"open_event({event})") == INVALID_CONTEXT
    own.do(f"in_child({f'open_memory({memory})'!r})", f"in_child({f'open_event({event})'!r})")


def test_stale_and_damaged_handles_are_errors(far, join):
    own = join(far, "allocate(3)")
    stale, event = own("offer()"), own("offer_event()")
    own.do("free()", "allocate(3)")
    good = own("offer()")
    assert good[24:] == stale[24:]  # The same address and size.
    cases = [stale, event, bytes(64), b"\xff" * 64]
    cases += [good[:at] + bytes([good[at] ^ 0x40]) + good[at + 1 :] for at in (0, 26, 34, 39, 55)]
    for handle in cases:
        assert own(f"in_child({f'open_memory({handle})'!r})") == INVALID_HANDLE, handle
    assert own(f"in_child({f'open_event({good})'!r})") == INVALID_HANDLE
    own.do("call('EventDestroy_v2', events[0])", "sync()")
    assert own(f"in_child({f'open_event({event})'!r})") == INVALID_HANDLE
    own.do(SHARE)
    assert own("offer_event(2)") == INVALID_HANDLE and own("offer_event(4)") == INVALID_VALUE
    assert own("in_child('offer()')") == own("in_child('free()')") == INVALID_VALUE


def test_a_handle_of_a_process_that_has_ended_is_an_error(serve_double, join):
    worker = serve_double()
    own = join(worker, "in_child('allocate(3)')", "in_child('allocate(4)')", "in_child('fill()')")
    kept, lost = own("in_child('offer(0)')"), own("in_child('offer(1)')")
    wanted = own("in_child('checksums()')")[:1]
    own.do(f"open_memory({kept})", "children[0].kill()")
    until(lambda: worker.info().count("exec,") == 1)
    assert own(f"open_memory({lost})") == INVALID_HANDLE and own("checksums()") == wanted


@pytest.mark.parametrize(
    "wait", ["call('EventSynchronize', events[0])", "call('StreamWaitEvent', 0, events[0], 0)"]
)
def test_an_event_orders_work_across_processes(lend, join, wait):
    own = join(lend(), "allocate(3)", SHARE, SHARE_EVENT, QUERY, "in_child('sync()')")
    assert own("nap(700), set_later(), call('EventRecord', events[0], stream)")
    own.do(f"in_child({wait!r})")
    assert own("in_child('checksums()')") == [zlib.crc32(b"\1" * 3 * MIB)]
    own.do(QUERY)


def test_either_process_may_record_and_the_other_sees_it_at_once(far, join):
    own = join(far, SHARE_EVENT)
    record = "nap(200_000), call('EventRecord', events[0], stream)"
    assert own(f"in_child({record!r}), call('EventQuery', events[0])") == NOT_READY
    own = join(far, SHARE_EVENT)
    assert own(f"{record}, {QUERY}")[-1] == NOT_READY


def test_an_upload_has_landed_when_its_stream_says_so(far, join):
    own = join(far, "allocate(8)", SHARE, "call('StreamSynchronize', 0)")
    upload = "call('MemcpyHtoDAsync_v2', held[0][0], bytes([{}]) * 4096, 4096, 0)"
    look = "in_child('read(held[0][0], 1)[0]')"
    for value in range(1, 20):
        assert own(f"{upload.format(value)}, call('StreamSynchronize', 0), {look}")[-1] == value
        pushed = f"call('MemcpyHtoD_v2', held[0][0] + MIB, bytes([{value}]), 1)"
        assert own(f"{pushed}, in_child('read(held[0][0] + MIB, 1)[0]')")[-1] == value
        own.do("call('StreamSynchronize', 0)")


def test_what_is_offered_is_never_parked(serve_double, join):
    worker = serve_double(*SCARCE)
    own = join(worker, "allocate(8, 2)", "fill()")
    assert own("offer(0)")
    await_idle(worker)
    other = join(worker)
    assert other("allocate(14)") == OUT_OF_MEMORY and parked(worker) == []
    other.do("allocate(12)")
    assert parked(worker) == [8]
    other.end()
    assert own("is_intact()") is True


def test_what_is_opened_counts_against_the_limit(serve_double, join):
    own = join(serve_double("--max-memory", "20M"), "allocate(12)", "in_child('allocate(12)')")
    assert own(SHARE) == OUT_OF_MEMORY
    own.do("in_child('free()')", SHARE)
    assert own("in_child('allocate(12)')") == OUT_OF_MEMORY
    own.do("in_child('close_memory()')", "in_child('allocate(12)')")


def test_an_offer_waits_for_no_work_and_leaves_a_capture_whole(far, join):
    own = join(far, "allocate(3, 2)", "fill()", "begin_capture()", SHARE, "end_capture()")
    assert own("replays_right()") is True
    assert own("in_child('checksums()')") == own("checksums()[1:]")
    assert own("nap(200_000), offer(0)")


def test_what_is_opened_is_open_to_peers(serve_double, join):
    worker = serve_double()
    own = join(worker, "allocate(4)", SHARE, "in_child('use(1)')")
    assert own("in_child('enable_peer(0)')") == 0
    own.do("in_child('use(0)')", "allocate(6)", SHARE)
    granted = [
        (int(x.size) // MIB, x.gpus) for x in Calls(worker.record.read_text()).of("cuMemSetAccess")
    ]
    assert granted == [(4, "1"), (4, "1"), (4, "2"), (6, "1"), (6, "2")]


@slow
def test_sharing_outlasts_a_cut_link(serve_double, join):
    with FaultyRelay(serve_double().address) as relay:
        own = join(relay, "allocate(3)", "fill()", SHARE, SHARE_EVENT, "allocate(4)", "fill()")
        with relay.down():
            assert "the link is lost" in own.said()
            own.begin(SHARE)
        assert own.answer() is None
        own.do("in_child('fill()')", QUERY)
        assert own("is_intact()") is False and own("checksums()") == own("in_child('checksums()')")


@pytest.mark.parametrize("lack", ["DOUBLE_CANNOT_MAP", "DOUBLE_CANNOT_EXPORT"])
def test_a_gpu_that_cannot_share_refuses_only_that(serve_double, join, lack):
    own = join(serve_double(**{lack: 1}), "allocate(3, 2)", "fill()")
    assert own("is_intact()") is True
    assert own("offer()") == NOT_SUPPORTED and "sharing memory on this GPU" in own.said()


@slow
def test_pytorchs_tensors_and_events(lend):
    done = guest(lend(), sys.executable, HERE / "ipc_guest.py", timeout=4 * PATIENCE)
    assert done.stdout == "passed\n" and "wick: " not in done.stderr
