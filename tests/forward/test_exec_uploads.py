"""Uploads that go on beside a guest's other work."""

import contextlib
from types import SimpleNamespace

import pytest
from doubles import started
from faulty_relay import FaultyRelay
from workers import until

# So that the relay's oldest connection stays the session's own, however busy the machine is.
ONE_LINK = "--resume-within", "0"


@pytest.fixture
def uploading(serve_double, program):
    """`uploading(*flags, **environment)` gives a guest behind a relay, whose stripes are up."""
    with contextlib.ExitStack() as stack:

        def start(*flags, stripes=2, **settings):
            worker = serve_double(*flags, WICK_STRIPES=stripes, **settings)
            relay = stack.enter_context(FaultyRelay(worker.address))
            guest = stack.enter_context(
                started(relay, program, "upload_when_told", WICK_STRIPES=stripes)
            )

            def tell(line):
                print(line, file=guest.stdin)
                return guest.stdout.readline().strip()

            def is_up():
                tell("start")
                assert tell("finish") == "cudaSuccess"
                return "cuStreamWaitValue32" in worker.record.read_text()

            until(is_up)
            return SimpleNamespace(worker=worker, relay=relay, guest=guest, tell=tell)

        yield start


@pytest.mark.parametrize("stripes", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_kernels_run_while_an_upload_is_held_up(uploading, stripes):
    scene = uploading(*ONE_LINK, stripes=stripes)
    with scene.relay.stalled(spares_first=True):
        assert scene.tell("start") == "cudaErrorNotReady"
    assert scene.tell("finish") == "cudaSuccess"


@pytest.mark.slow
def test_an_upload_goes_on_after_cuts(uploading):
    scene = uploading()
    scene.relay.cut_after(range(1 << 20, 9 << 20, 1 << 20))
    scene.tell("start")
    assert scene.tell("finish") == "cudaSuccess"
    assert scene.relay.cuts == 8


@pytest.mark.slow
def test_a_driver_whose_streams_cannot_wait_for_a_value(uploading):
    scene = uploading(DOUBLE_NO_VALUE_WAITS=1)
    scene.tell("start")
    assert scene.tell("finish") == "cudaSuccess"


@pytest.mark.slow
def test_an_upload_that_can_never_arrive_ends_the_session(uploading):
    scene = uploading(*ONE_LINK, "--timeout", "5")
    with scene.relay.stalled(spares_first=True):
        assert scene.tell("start") == "cudaErrorNotReady"
        assert scene.tell("finish") == "cudaErrorDevicesUnavailable"


@pytest.mark.slow
def test_a_guest_that_is_killed_in_the_middle_of_an_upload_leaves_nothing(uploading):
    scene = uploading(*ONE_LINK)
    with scene.relay.stalled(spares_first=True):
        assert scene.tell("start") == "cudaErrorNotReady"
        scene.guest.kill()
        until(lambda: not scene.worker.children())
