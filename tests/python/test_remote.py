"""wick.connect."""

import copy
import gc
import os
import pickle
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from workers import PATIENCE, Proxy, frozen, python_client, until

import wick

DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
add = wick.fuse(lambda a, b: a + b)
pick = wick.fuse(lambda x, index: x.gather(0, index))


def rmsnorm(x, w, eps):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * w


@pytest.fixture
def far(worker):
    with wick.connect(worker.address) as connection:
        yield connection


@pytest.fixture(params=["cpu", "cuda"])
def either(request, worker):
    """A connection to a worker's CPU, and to its GPU."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        worker = request.getfixturevalue("serve")(gpu=True)
    with wick.connect(worker.address) as connection:
        assert connection.name.startswith(f"{worker.url}/{request.param}")
        yield connection


@pytest.fixture
def background():
    """Runs a function on another thread. A test must end whatever that waits for."""
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    pool.shutdown(wait=False)


def start_endless_call(far):
    column, row = far.put([torch.ones(1 << 20, 1), torch.ones(1, 1 << 20)])
    return wick.parse("y = sum(sin(a * b))")(column, row)


def megabytes_held(worker):
    return [float(x) for x in re.findall(r" s, ([\d.]+) MB$", worker.info(), re.MULTILINE)]


# ---- Answers ----


def test_the_designs_example(either, counted):
    x, w = torch.randn(300, 1000), torch.randn(1000)
    with counted(launches=1):
        y = wick.fuse(rmsnorm)(either.put(x), either.put(w), 1e-6)
        assert (y.shape, y.ndim, y.dtype, y.worker) == ((300, 1000), 2, torch.float32, either)
        assert_close(torch.from_numpy(y.numpy()), rmsnorm(x, w, 1e-6))
    assert repr(y) == f"<float32[300, 1000] on {either.name}>"


def test_dtypes(either):
    for name in [*DTYPES.split(), "bfloat16"]:
        x = (torch.rand(3, 37) * 50).to(getattr(torch, name))
        there = either.put(x)
        assert there.dtype == x.dtype
        assert_close(there.cpu(), x, rtol=0, atol=0)
        assert_close(add(there, there).cpu(), x + x)
    with pytest.raises(TypeError, match="bfloat16"):
        there.numpy()


def test_arrays_follow_numpys_rules(far):
    for name in DTYPES.split():
        x = np.arange(12).reshape(3, 4).astype(name)
        y = add(far.put(x), 0.5)
        assert y.dtype == (x + 0.5).dtype
        np.testing.assert_array_equal(y.numpy(), x + 0.5, strict=True)


TENSORS = {
    "transposed": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[1:, ::2, 3:5],
    "expanded": lambda x: x[:1].expand(3, -1, -1),
    "channels last": lambda x: x[None].contiguous(memory_format=torch.channels_last),
    "empty": lambda x: x[:, :0],
    "0-d": lambda x: x[1, 2, 3],
    "conjugate": lambda x: torch.complex(x, x).conj(),
    "parameter": torch.nn.Parameter,
}


@pytest.mark.parametrize("layout", TENSORS)
def test_a_tensors_layouts(far, layout):
    x = TENSORS[layout](torch.randn(4, 5, 6))
    assert_close(far.put(x).cpu(), x)
    assert_close(add(far.put(x), 1).cpu(), x + 1, check_stride=layout != "empty")


ARRAYS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "big-endian": lambda x: x.astype(">f8"),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), offset=1),
    "field": lambda x: np.rec.fromarrays([x, x.astype("i1")])["f0"],
    "empty": lambda x: x[:0],
    "number": lambda x: x[1, 2],
}


@pytest.mark.parametrize("layout", ARRAYS)
def test_an_arrays_layouts(far, layout):
    x = ARRAYS[layout](np.arange(20.0).reshape(4, 5))
    assert np.array_equal(far.put(x).numpy(), x)
    assert np.array_equal(add(far.put(x), 1).numpy(), x + 1)


@pytest.mark.parametrize("size", [15_999, 16_000, (1 << 20) - 1, 1 << 20, (5 << 20) + 1])
def test_copies_of_awkward_sizes(either, size):
    x = torch.randint(256, [size], dtype=torch.uint8)
    there, kept = either.put(x), x.clone()
    x.zero_()  # It is the caller's again at once.
    assert torch.equal(there.cpu(), kept)


def test_views_share_memory_and_keep_it(either):
    def views(x):
        return x.T, x[1:, ::2], x[2, 3], x[:0], x[0].expand(2, -1)

    x = torch.randn(4, 6)
    base = either.put(x)
    here, there = views(x), wick.fuse(views)(base)
    wick.parse("x += 1")(there[1])
    here[1].add_(1)
    assert_close(base.cpu(), x)
    del base
    either.put(torch.zeros(4, 6))  # It would reuse that memory.
    assert_close([view.cpu() for view in there], list(here))


def test_lists_updates_and_totals(either):
    @wick.fuse
    def clipped_sgd(p, g, lr):
        p -= lr * g / wick.total(g * g).sqrt().clamp(min=1.0)

    params = [torch.randn(shape) for shape in [(3, 4), (0,), (), (70_000,)]]
    grads = [torch.randn_like(p) for p in params]
    there, rates = either.put(params), [0.1, 0.2, 0.3, 0.4]
    clipped_sgd(there, either.put(grads), rates)
    norm = torch.cat([g.flatten() for g in grads]).norm()
    wanted = [p - lr * g / norm for p, g, lr in zip(params, grads, rates, strict=True)]
    assert_close([p.cpu() for p in there], wanted)


def test_parse_and_foreach(either):
    xs = [torch.randn(5), torch.randn(2, 3).double()]
    there = either.put(xs)
    low, top = wick.parse("return x - k, amax(x)")(there[0], 2)
    assert_close((low.cpu(), top.item()), (xs[0] - 2, xs[0].max().item()))
    wick.foreach.addcmul_(there, either.put(xs), either.put(xs), value=0.5)
    torch._foreach_addcmul_(xs, xs, xs, value=0.5)
    assert_close([x.cpu() for x in there], xs)
    assert_close([x.cpu() for x in wick.foreach.norm(there)], list(torch._foreach_norm(xs)))


def test_scalars_may_stay_here(either):
    x = torch.arange(4, dtype=torch.int32)
    for k in (True, 2**20, -0.5, 1j, torch.tensor(3), torch.tensor(0.1).half(), torch.tensor(2j)):
        assert_close(add(either.put(x), k).cpu(), x + k)
    for k in (np.float32(0.1), np.array(7)):
        assert_close(add(either.put(x.numpy()), k).numpy(), x.numpy() + k)


# ---- Errors ----


@pytest.mark.parametrize("ones", [torch.ones, np.ones], ids=["torch", "numpy"])
def test_devices_do_not_mix(worker, far, ones):
    x = far.put(ones(3))
    with wick.connect(worker.address) as other:
        for stranger in (ones(3), other.put(ones(3))):
            with pytest.raises(Exception, match=f"'[ab]' is on {re.escape(far.name)}"):
                add(x, stranger)
        assert add(other.put(x), 1).numpy().tolist() == [2, 2, 2]
    assert far.put(x) is x


def test_a_refusal_comes_at_once_and_costs_nothing(far):
    x = far.put(torch.ones(3))
    with pytest.raises(wick.InvalidArgument, match=r"\[3\] and \[4\]"):
        add(x, far.put(torch.ones(4)))
    with pytest.raises(wick.InvalidArgument, match="overlaps"):
        wick.foreach.add_([x], x)
    for unfusable in (lambda x: x.sort(), lambda x: x if x.sum() > 0 else -x):
        with pytest.raises(wick.CannotFuse, match="cannot run on a worker"):
            wick.fuse(unfusable)(x)
    for misuse in (np.asarray, pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="fetch"):
            misuse(x)
    assert x.cpu().tolist() == [1, 1, 1]


def test_what_cannot_be_put(far):
    masked = np.ma.array([1.0], mask=[True])
    for bad in (torch.eye(2).to_sparse(), torch.ones(2, device="meta"), np.array(["a"]), masked):
        with pytest.raises(wick.InvalidArgument):
            far.put(bad)
    with pytest.raises(TypeError, match="not dict"):
        far.put({})


def test_a_bad_index_shows_at_the_next_wait(either):
    x = either.put(torch.arange(4.0))
    y = pick(x, either.put(torch.tensor([1, 9])))
    with pytest.raises(wick.OutOfRange, match="out of range"):
        y.cpu()
    assert pick(x, either.put(torch.tensor([3]))).item() == 3


def test_a_failed_calls_result_never_passes_for_an_answer(far):
    y = pick(far.put(torch.arange(4.0)), far.put(torch.tensor([1, 9])))
    with pytest.raises(wick.OutOfRange):
        far.synchronize()
    with pytest.raises((wick.OutOfRange, wick.InvalidArgument)):
        y.cpu()


def test_max_memory(serve):
    own = serve("--max-memory", "10MB")
    with wick.connect(own.address) as far, wick.connect(own.address) as other:
        x, theirs = far.put(torch.ones(1200, 1200)), other.put(torch.ones(1200, 1200))
        for too_much in (lambda: far.put(torch.ones(1200, 1200)), lambda: add(x, 1)):
            with pytest.raises(MemoryError, match=r"allows a client 10\.0 MB"):
                too_much()
        del theirs
        for size in range(1_000_000, 1_000_020):  # What is freed is not counted.
            far.put(torch.ones(size))
        far.synchronize()


def test_temporaries_count_against_max_memory(serve):
    with wick.connect(serve("--max-memory", "10MB").address) as far:
        column, row = far.put([torch.ones(2000, 1), torch.ones(1, 2000)])
        y = wick.parse("y = sum(cat([a * b, a + b]))")(column, row)
        z = add(y, 1)
        with pytest.raises(MemoryError, match="temporaries"):
            z.cpu()
        for spoiled in (y, z):
            with pytest.raises(MemoryError, match="a call that failed"):
                spoiled.cpu()
        assert add(row, 1).cpu().sum() == 4000


# ---- Waiting ----


def test_1000_calls_and_a_fetch_cost_one_round_trip(worker, background):
    with Proxy(worker) as proxy, wick.connect(proxy.address) as far:
        proxy.down.open.clear()
        heard = len(proxy.down.seen)

        def work():
            x = far.put(torch.zeros(2000))
            for _ in range(1000):
                x = add(x, 1)
            return x.cpu()

        fetched = background(work)
        # The answer leaves the worker before the client has heard a byte, and is all that it needs.
        until(lambda: len(proxy.down.seen) - heard > 8000)
        proxy.up.open.clear()
        assert not fetched.done()
        proxy.down.open.set()
        assert_close(fetched.result(PATIENCE), torch.full([2000], 1000.0))
        assert len(proxy.down.seen) - heard < 10_000  # No call had a reply.


def test_calls_start_without_a_fetch(serve):
    own = serve()
    with wick.connect(own.address) as far:
        column, row = far.put([torch.ones(1000, 1), torch.ones(1, 1000)])
        far.synchronize()
        result = add(column, row)
        until(lambda: megabytes_held(own) == [4.0])
        del result
        until(lambda: megabytes_held(own) == [0.0])


def test_a_busy_worker_is_waited_for(serve, monkeypatch, background):
    own = serve("--timeout", "1")
    monkeypatch.setenv("WICK_TIMEOUT", "1")
    with wick.connect(own.address) as far:
        # The copy is more than the sockets hold, so it waits too.
        waits = [
            background(start_endless_call(far).cpu),
            background(far.put, torch.empty(50_000_000, dtype=torch.uint8)),
        ]
        time.sleep(2)
        assert not any(wait.done() for wait in waits)
        os.kill(*own.children(), signal.SIGKILL)
        for wait in waits:
            assert isinstance(wait.exception(PATIENCE), ConnectionError)


@pytest.mark.parametrize("action", ["fetch", "put", "call"])
def test_a_frozen_worker_is_an_error(serve, monkeypatch, action):
    own = serve()
    monkeypatch.setenv("WICK_TIMEOUT", "1")
    with wick.connect(own.address) as far:
        x, large = far.put(torch.ones(3)), torch.empty(1 << 20)
        act = {"fetch": x.cpu, "put": lambda: far.put(large), "call": lambda: add(x, 1)}[action]
        with frozen(*own.children()), pytest.raises(ConnectionError, match="for 1 s"):
            for _ in range(1_000_000):
                act()
        with pytest.raises(ConnectionError, match=own.address):
            x.cpu()
    until(lambda: not own.children())


def test_a_path_that_swallows_everything_ends_both_sides(serve, monkeypatch):
    own = serve("--timeout", "1")
    monkeypatch.setenv("WICK_TIMEOUT", "1")
    with Proxy(own) as proxy, wick.connect(proxy.address) as far:
        proxy.up.open.clear()
        proxy.down.open.clear()
        with pytest.raises(ConnectionError, match="no whole message"):
            far.synchronize()
        until(lambda: own.log("no whole message"))


def test_a_path_with_room_for_one_connection_needs_no_stripes(serve, monkeypatch):
    own, x = serve(WICK_STRIPES=2), torch.randn(5 << 20)
    monkeypatch.setenv("WICK_STRIPES", "2")
    with Proxy(own) as proxy, wick.connect(proxy.address) as far:
        assert torch.equal(far.put(x).cpu(), x)
        assert min(len(proxy.up.seen), len(proxy.down.seen)) > x.nbytes


def test_a_wait_never_holds_up_other_threads(serve, monkeypatch, background):
    own = serve()
    monkeypatch.setenv("WICK_TIMEOUT", "5")
    with wick.connect(own.address) as far:
        garbage = [far.put(torch.ones(3))]
        with frozen(*own.children()):
            waits = [background(far.put, torch.empty(50_000_000, dtype=torch.uint8))]
            time.sleep(0.2)
            waits.append(background(garbage.clear))
            time.sleep(0.1)  # If that kept the GIL, the worker would thaw too late.
        assert [wait.exception(PATIENCE) for wait in waits] == [None, None]


def test_ctrl_c_ends_a_wait(serve):
    program = """
        y = start_endless_call()
        print("called")
        y.numpy()
    """
    with python_client(serve().address, program) as client:
        assert client.stdout.readline() == "called\n"
        time.sleep(0.2)
        client.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in client.communicate(timeout=10)[0]


# ---- A connection's life ----


def test_threads_share_a_connection(either, background):
    def work(number):
        x = torch.arange(10 + 60_000 * number)
        for k in range(30):
            assert torch.equal(add(add(either.put(x), k), number).cpu(), x + k + number)

    for each in [background(work, number) for number in range(6)]:
        each.result(PATIENCE)


def test_close(serve, background):
    own = serve()
    far = wick.connect(own.url + "/cpu")
    x = far.put(torch.ones(3))
    waiting = background(start_endless_call(far).cpu)
    time.sleep(0.05)
    far.close()
    far.close()
    assert isinstance(waiting.exception(PATIENCE), ConnectionError)
    for late in (x.cpu, far.synchronize, lambda: add(x, 1), lambda: far.put(torch.ones(1))):
        with pytest.raises(ConnectionError, match="closed"):
            late()
    until(lambda: not own.children())


def test_a_connection_lasts_as_long_as_its_tensors(serve):
    own = serve()
    y = add(wick.connect(own.address).put(torch.ones(3)), 1)
    gc.collect()
    assert y.cpu().tolist() == [2, 2, 2]
    del y
    until(lambda: own.log("it left"))


def test_connections_leave_nothing_here(worker):
    def holdings():
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]

    def visit():
        with wick.connect(worker.address) as far:
            assert add(far.put(torch.ones(1)), 1).item() == 2

    visit()
    before = holdings()
    for _ in range(40):
        visit()
    until(lambda: all(now <= then for now, then in zip(holdings(), before, strict=True)))


def test_fork_and_exit_with_a_connection_open(serve):
    own = serve()
    program = """
        step = wick.parse("y = x + 1")
        x = step(far.put(np.arange(3)))
        if os.fork() == 0:
            for use in (x.numpy, lambda: step(x), lambda: far.put(np.ones(1))):
                try:
                    use()
                except ConnectionError as error:
                    print("fork" in str(error))
            print(step(wick.connect(sys.argv[1]).put(np.arange(2))).numpy())
            far.close()
            sys.exit()
        print(os.wait()[1], step(x).numpy())
        y = start_endless_call()
    """
    with python_client(own.address, program) as client:
        assert client.communicate()[0] == "True\nTrue\nTrue\n[1 2]\n0 [2 3 4]\n"
        assert client.returncode == 0
    until(lambda: len(own.log()) == 2 and not own.children())
