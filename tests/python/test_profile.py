"""wick.profile, as Perfetto reads it."""

import os
import signal
import statistics
import subprocess
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from workers import PATIENCE, ROOT, Proxy, Trace, frozen, lies_inside, python_client, until

import wick

FALLBACK = "CUDA timings were asked for"
sin = wick.fuse(lambda x: x.sin())
cos = wick.fuse(lambda x: x.cos())
add = wick.fuse(lambda a, b: a + b)


@pytest.fixture(autouse=True)
def _no_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", wick.ProfileWarning)
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture
def far(worker):
    with wick.connect(worker.address) as connection:
        yield connection


def row(profile, node, kind, name):
    (found,) = [each for each in profile.rows if each[:3] == (node, kind, name)]
    return found


def assert_causal(trace, node):
    """A worker's span starts after its call does, and ends while the caller still expects it."""
    flights = trace.find(name="in flight", track=node)
    caused = [span for span in trace.find(node=node) if span.cause]
    for span in caused:
        assert span.cause.start <= span.start
        assert span.cause.kind != "wait" or lies_inside(span, span.cause)
        assert any(lies_inside(span, flight) for flight in flights)
    for span in trace.find(node=node):
        assert any(lies_inside(span, outer) for outer in caused)


# ---- Here ----


def test_calls_and_kernels(path):
    x = torch.ones(1000, 250)
    cos(x)
    with wick.profile(path) as profile:
        for _ in range(3):
            sin(x)
    cos(x)
    trace = Trace(path)
    calls, kernels = trace.find(kind="call"), trace.find(kind="cpu")
    assert [span.name for span in calls] == ["sin"] * 3
    for call, kernel in zip(calls, kernels, strict=True):
        assert lies_inside(kernel, call) and kernel.bytes == 2_000_000
    total = row(profile, "caller", "cpu", "sin")
    assert (total.events, total.failures, total.bytes) == (3, 0, 6_000_000)
    assert total.seconds == pytest.approx(sum(span.dur for span in kernels) / 1e9, abs=1e-8)
    (line,) = [line.split() for line in str(profile).splitlines() if line.startswith("  cpu ")]
    assert "GB/s" in str(profile) and (line[1], line[4], line[-1]) == ("3", "6.000", "sin")
    assert float(line[5]) == pytest.approx(0.006 / total.seconds, abs=0.051)


def test_an_empty_profile(path):
    with wick.profile(path) as profile:
        pass
    assert Trace(path).spans == profile.rows == [] and os.listdir(path.parent) == [path.name]


def test_misuse(path):
    with pytest.raises(wick.InvalidArgument, match="'tpu'"):
        wick.profile(path, "cpu,tpu")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        wick.profile(path.parent / "nowhere" / "trace.json").start()
    with wick.profile() as outer:
        with pytest.raises(wick.InvalidArgument, match="another profile"):
            wick.profile().start()
        with pytest.raises(wick.InvalidArgument, match="still running"):
            outer.write(path)
        sin(torch.ones(3))
    assert row(outer, "caller", "call", "sin").events == 1


def test_asked_for_cuda_it_times_the_cpu(path):
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with pytest.warns(wick.ProfileWarning) as seen, wick.profile(path, activities) as profile:
        assert_close(sin(sin(torch.zeros(3))), torch.zeros(3))
    trace = Trace(path)
    (warning,) = seen
    assert FALLBACK in str(warning.message) and warning.filename == __file__
    assert trace.warnings == profile.warnings == [str(warning.message)]
    assert len(trace.find(kind="cpu")) == 2


def test_a_failed_call_keeps_its_events(path):
    with pytest.raises(wick.InvalidArgument), wick.profile(path) as profile:
        add(torch.ones(3), torch.ones(3))
        add(torch.ones(3), torch.ones(4))
    good, bad = Trace(path).find(kind="call")
    assert good.error is None and "do not broadcast" in bad.error
    assert row(profile, "caller", "call", "add").failures == 1 and "1 failed" in str(profile)


# ---- On a worker ----


def test_tracks_arrows_and_rows(far, path):
    with wick.profile(path) as profile:
        x = far.put(torch.ones(250_000))
        for _ in range(10):
            x = cos(sin(x))
        x.cpu()
    trace = Trace(path)
    assert {span.node for span in trace.spans} == {"caller", far.name}
    assert_causal(trace, far.name)
    calls, theirs = (trace.find(node=node, kind="call") for node in ("caller", far.name))
    assert [span.name for span in calls] == ["upload"] + ["sin", "cos"] * 10
    assert [span.cause for span in theirs] == calls
    for kernel, call in zip(trace.find(kind="cpu"), theirs[1:], strict=True):
        assert kernel.node == far.name and kernel.name == call.name and lies_inside(kernel, call)
    total = row(profile, far.name, "cpu", "sin")
    assert (total.events, total.bytes) == (10, 20_000_000)
    assert [name.rpartition("_")[0] for name in total.kernels] == ["wick_sin"]
    assert far.name in str(profile).splitlines()


def test_a_worker_with_no_cuda_times_its_cpu(serve, path):
    own = serve()
    with wick.connect(own.address) as far:
        with pytest.warns(wick.ProfileWarning) as seen, wick.profile(path, "cuda") as profile:
            for _ in range(3):
                assert sin(far.put(torch.zeros(1))).item() == 0
        (logged,) = own.log(FALLBACK)
        words = f"{far.name}: {logged.partition('warning: ')[2]}"
        trace = Trace(path)
        assert [str(x.message) for x in seen] == profile.warnings == trace.warnings == [words]
        assert len(trace.find(node=far.name, kind="cpu")) == 3
        with wick.profile():  # The default asks for nothing that is missing.
            sin(far.put(torch.zeros(1)))
    assert own.log(FALLBACK) == [logged]


def test_work_that_ends_after_its_call_and_a_stop_from_another_thread(serve, path):
    own = serve()
    with wick.connect(own.address) as far, ThreadPoolExecutor(1) as pool:
        with wick.profile(path) as profile:
            x = far.put(torch.ones(3))
            with frozen(*own.children()):
                pool.submit(sin, x).result(PATIENCE)
                cos(x)
                stopped = pool.submit(profile.stop)
                time.sleep(0.05)
                assert not stopped.done()
            stopped.result(PATIENCE)
            add(x, x)
        trace = Trace(path)
    late = [span for span in trace.find(node=far.name, kind="call") if span.name != "upload"]
    assert [(span.name, span.cause.name) for span in late] == [("sin", "sin"), ("cos", "cos")]
    assert all(span.start > span.cause.end for span in late)
    assert late[0].cause.track != late[1].cause.track
    assert_causal(trace, far.name)


def test_profiles_come_and_go_while_threads_work(far, path):
    done = threading.Event()

    def work(k):
        while not done.is_set():
            assert add(far.put(torch.ones(1)), k).item() == 1 + k

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(work, k) for k in range(3)]
        try:
            for _ in range(30):
                with wick.profile(path):
                    sin(far.put(torch.ones(1))).cpu()
                    time.sleep(0.002)
        finally:
            done.set()
    assert [each.result() for each in workers] == [None] * 3
    trace = Trace(path)
    assert trace.find(node=far.name, kind="cpu", name="sin")
    assert all(span.name == span.cause.name for span in trace.spans if span.cause)


def test_failed_calls_keep_their_events(far, path):
    pick = wick.fuse(lambda x, index: x.gather(0, index))
    x, index = far.put([torch.ones(3), torch.tensor([0, 9])])
    with pytest.raises(wick.OutOfRange), wick.profile(path) as profile:
        with pytest.raises(wick.InvalidArgument):
            add(x, index)
        pick(x, index).cpu()
    trace = Trace(path)
    (refused,), (failed,) = trace.find(name="add"), trace.find(node=far.name, kind="call")
    assert refused.node == "caller" and "do not broadcast" in refused.error
    assert "out of range" in failed.error and failed.cause.name == "gather"
    assert "out of range" in trace.find(node="caller", name="fetch")[0].error
    assert row(profile, far.name, "call", "gather").failures == 1


def test_a_large_fetch_is_one_span(far, path):
    x = far.put(torch.ones(5_000_000))
    with wick.profile(path):
        x.cpu()
    trace = Trace(path)
    (ours,), (theirs,) = (trace.find(node=node, name="fetch") for node in ("caller", far.name))
    assert ours.bytes == 20_000_000 and theirs.cause is ours and lies_inside(theirs, ours)
    assert all(lies_inside(span, ours) for span in trace.spans if span.name != "in flight")


def test_many_events_all_arrive(far):
    x = far.put(torch.ones(1))
    with wick.profile() as profile:
        for _ in range(10_000):
            sin(x)
    assert row(profile, far.name, "cpu", "sin").events == 10_000


def test_one_client_never_sees_anothers_events(worker, far, path):
    program = """
        with wick.profile() as profile:
            for _ in range(2):
                wick.parse("y = tanh(x)")(far.put(np.ones(3))).numpy()
                print("called")
                input()
        print(sorted({row.name for row in profile.rows if row.kind == "cpu"}))
    """
    with python_client(worker.address, program) as other, wick.profile(path):
        for _ in range(2):
            assert other.stdout.readline() == "called\n"
            sin(far.put(torch.ones(3))).cpu()
            print(file=other.stdin, flush=True)
        assert other.stdout.read() == "['tanh']\n"
    assert "tanh" not in path.read_text() and len(Trace(path).find(kind="cpu")) == 2


def test_workers_that_leave_or_die_during_a_profile(serve, worker, path):
    own = serve()
    with (
        pytest.warns(wick.ProfileWarning, match=f"lost.*{own.address}") as seen,
        wick.connect(own.address) as doomed,
        wick.profile(path),
    ):
        with wick.connect(worker.address) as closed:
            sin(closed.put(torch.ones(3)))
        sin(wick.connect(worker.address).put(torch.ones(3)))  # It is collected.
        y = cos(doomed.put(torch.ones(3)))
        os.kill(*own.children(), signal.SIGKILL)
        until(own.log)
        with pytest.raises(ConnectionError):
            y.cpu()
    trace = Trace(path)
    assert len(seen) == len(trace.warnings) == 1
    assert len({span.machine for span in trace.find(node=closed.name, kind="cpu")}) == 2
    assert trace.find(node="caller", name="cos") and trace.find(name="fetch")[0].error


@pytest.fixture(scope="module")
def skewed_clock(tmp_path_factory):
    library = tmp_path_factory.mktemp("clock") / "skewed_clock.so"
    source = ROOT / "tests" / "skewed_clock.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


# A path that is slower one way fools an estimate from round trips alone.
@pytest.mark.parametrize(
    ("skew", "drift", "delays"),
    [(1, 0, (0, 0)), (-1, 0, (0, 0)), (1, 1e-3, (0.01, 0)), (-1, -1e-3, (0, 0.01))],
)
def test_a_workers_clock_is_corrected(serve, skewed_clock, path, skew, drift, delays):
    own = serve(LD_PRELOAD=skewed_clock, SKEW_SECONDS=skew, SKEW_DRIFT=drift)
    with Proxy(own, *delays) as proxy, wick.connect(proxy.address) as far, wick.profile(path):
        x = far.put(torch.ones(1000))
        for _ in range(8):
            cos(sin(x)).cpu()
            time.sleep(0.01)
        sin(x)
    trace = Trace(path)
    offsets = [event.get("args", {}).get("clock_offset_us") for event in trace.events]
    assert [x / 1e6 for x in offsets if x] == [pytest.approx(skew, abs=0.25)]
    assert len([span for span in trace.spans if span.cause]) == 1 + 8 * 3 + 1
    assert_causal(trace, far.name)


# ---- On a GPU ----

# A millisecond or so, mostly of arithmetic, which varies less than memory's speed does.
SLOW = wick.fuse(lambda x: x.sin().exp().cos().exp().sin().exp().cos())
SLOW_SIZE = 1 << 27


def median_ms(spans):
    return statistics.median(span.dur for span in spans) / 1e6


def timed_by_events(x):
    SLOW(x)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(20):
        SLOW(x)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 20


def test_a_gpus_kernels_have_their_true_times(gpu, path):
    x = torch.ones(SLOW_SIZE, device=gpu)
    wanted = timed_by_events(x)
    with wick.profile(path, "cuda"):
        for _ in range(20):
            SLOW(x)
    trace = Trace(path)
    kernels = trace.find(kind="cuda")
    assert [span.cause for span in kernels] == trace.find(kind="call") and len(kernels) == 20
    assert median_ms(kernels) == pytest.approx(wanted, rel=0.3)
    assert all(span.bytes == 8 * SLOW_SIZE for span in kernels)
    assert kernels[-1].end > kernels[-1].cause.end


def test_a_workers_gpu_has_its_true_times(gpu, serve, path):
    wanted = timed_by_events(torch.ones(SLOW_SIZE, device=gpu))
    own = serve(gpu=True)
    with wick.connect(own.address + "/cuda") as far:
        x = far.put(torch.ones(SLOW_SIZE))
        SLOW(x)
        far.synchronize()
        with wick.profile(path, "cuda"):
            for _ in range(20):
                SLOW(x)
            far.synchronize()
    trace = Trace(path)
    kernels = trace.find(node=far.name, kind="cuda")
    assert [span.cause for span in kernels] == trace.find(node="caller", kind="call")
    assert len(kernels) == 20 and median_ms(kernels) == pytest.approx(wanted, rel=0.3)
    assert all("stream" in span.track for span in kernels) and not own.log("warning")


def test_each_stream_has_a_track(gpu, path):
    x = torch.ones(1000, device=gpu)
    torch.cuda.synchronize()
    with wick.profile(path):
        for function in (sin, cos):
            with torch.cuda.stream(torch.cuda.Stream()):
                function(x)
                function(x)
    kernels = Trace(path).find(kind="cuda")
    assert len(kernels) == 4
    assert len({span.track for span in kernels}) == len({(x.track, x.name) for x in kernels}) == 2


def test_a_capture_works_during_a_profile(gpu, path):
    x, graph = torch.zeros(1000, device=gpu), torch.cuda.CUDAGraph()
    with wick.profile(path):
        sin(x)
        with torch.cuda.graph(graph):
            y = sin(x)
        x.fill_(1)
        graph.replay()
        cos(x)
    assert_close(y, x.sin())
    assert [span.name for span in Trace(path).find(kind="cuda")] == ["sin", "cos"]
