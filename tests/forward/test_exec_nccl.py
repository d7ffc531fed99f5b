"""NCCL as the worker runs it, several workers, and ranks that fail."""

import contextlib
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from doubles import HERE, Calls, added_waits, guest, started
from faulty_relay import FaultyRelay
from workers import PATIENCE, environment, until

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
REMOTE_ERROR = 6


def words(name, folder, rank=0, ranks=1):
    return [sys.executable, HERE / "nccl_guest.py", name, folder, str(rank), str(ranks)]


def together(*workers):
    return SimpleNamespace(address=",".join(x.address for x in workers), log=workers[0].log)


def calls_of(worker):
    return Calls(worker.record.read_text())


@contextlib.contextmanager
def ranks_of(workers, name, folder, **settings):
    """One for each worker, as torchrun would start them."""
    count = len(workers)
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                started(
                    together(*workers),
                    *words(name, folder, rank, count),
                    LOCAL_RANK=rank,
                    LOCAL_WORLD_SIZE=count,
                    **settings,
                )
            )
            for rank in range(count)
        ]


def outputs_of(ranks):
    printed = [rank.communicate(timeout=PATIENCE) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * len(ranks), printed
    return [out for out, _ in printed]


@pytest.fixture(params=["double", pytest.param("gpu", marks=needs_gpu)])
def two_workers(request, serve_double, serve):
    if request.param == "gpu":
        return [serve(gpu=True), serve(gpu=True)]
    return [serve_double(), serve_double()]


def test_collectives_between_two_workers(two_workers, tmp_path):
    with ranks_of(two_workers, "collectives", tmp_path) as ranks:
        outputs_of(ranks)


def test_one_thread_drives_two_gpus(far, tmp_path):
    joins = far.exec(*words("both_gpus_from_one_thread", tmp_path)).calls
    assert [x.board for x in joins.of("ncclCommInitRankScalable")] == ["0", "1"]


def test_a_group_holds_only_its_own_threads_calls(far, tmp_path):
    sums = far.exec(*words("a_group_beside_another_thread", tmp_path)).calls.of("ncclAllReduce")
    assert [(x.bytes, x.depth) for x in sums] == [("8", "0"), ("4", "1")]


def test_misuse_gives_nccls_errors(far, tmp_path):
    assert "ncclBcast gave status 4" in far.exec(*words("misuse", tmp_path)).stderr


def test_a_collective_adds_no_wait(far, tmp_path_factory):
    def stats(sums):
        command = words("many_sums", tmp_path_factory.mktemp("ranks"))
        return far.exec(*command, flags=["--stats"], input="\n", SUMS=sums).stderr

    assert added_waits(stats(1), stats(100)) == {}


def test_collectives_outlive_a_cut(serve_double, tmp_path):
    workers = [serve_double(), serve_double()]
    with FaultyRelay(workers[1].address) as relay:
        relay.log = workers[1].log
        with ranks_of([workers[0], relay], "many_sums", tmp_path, SUMS=300) as ranks:
            assert [x.stdout.readline() for x in ranks] == ["ready\n"] * 2
            with relay.down():
                assert "is lost" in ranks[1].stderr.readline()
                for rank in ranks:
                    print(file=rank.stdin)
            assert [x.stdout.readline() for x in ranks] == [f"{2 * (299 % 7) + 1}\n"] * 2
    assert [len(calls_of(x).of("ncclAllReduce")) for x in workers] == [300, 300]


# ---- Settings ----


def join_of(worker):
    return calls_of(worker).of("ncclCommInitRankScalable")[0]


def test_with_one_worker_nccl_stays_on_loopback(serve_double, tmp_path):
    worker = serve_double()
    settings = {"NCCL_SOCKET_IFNAME": "eth0", "NCCL_ALGO": "Ring", "NCCL_DEBUG_FILE": "/tmp/log"}
    worker.exec(*words("many_sums", tmp_path), input="\n", SUMS=1, **settings)
    join = join_of(worker)
    assert (join.interface, join.host, join.name) == ("=lo", "none", "ours")
    assert (join.algorithm, join.file) == ("Ring", "none")


def test_the_workers_own_settings_come_first(serve_double, tmp_path):
    worker = serve_double(NCCL_SOCKET_IFNAME="lo", NCCL_ALGO="Tree")
    worker.exec(*words("go_on_alone", tmp_path), NCCL_ALGO="Ring")
    assert (join_of(worker).interface, join_of(worker).algorithm) == ("lo", "Tree")


def test_workers_on_one_machine_count_as_two(serve_double, tmp_path):
    workers = [serve_double(), serve_double()]
    with ranks_of(workers, "collectives", tmp_path) as ranks:
        outputs_of(ranks)
    assert [(join_of(x).host, join_of(x).interface) for x in workers] == [
        (x.address, "=lo") for x in workers
    ]


# ---- Which worker a rank gets ----


@pytest.mark.parametrize(
    ("lent", "places"),
    [
        (("0,1", "0,1"), ["0 0/2 2/4", "0 1/2 2/4", "1 0/2 3/4", "1 1/2 3/4"]),
        (("0,1", "0,1"), ["0 0/1 2/4", "1 0/1 3/4"]),
        (("0", "0,1"), ["0 0/1 2/4", "1 0/2 3/4", "1 1/2 3/4"]),
        (("0", "0,1"), ["0 0/1 1/2"]),
    ],
)
def test_ranks_are_spread_over_the_gpus_in_order(serve_double, lent, places):
    workers = [serve_double(CUDA_VISIBLE_DEVICES=x) for x in lent]
    show = "echo $WICK_WORKER $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE"
    starts = [
        f"LOCAL_RANK={rank} LOCAL_WORLD_SIZE={len(places)} sh -c '{show}; sh -c \"$SHOW\"'"
        for rank in range(len(places))
    ]
    settings = {"SHOW": show, "GROUP_RANK": 1, "GROUP_WORLD_SIZE": 2}
    printed = guest(together(*workers), "sh", "-c", "; ".join(starts), **settings).stdout
    wanted = [f"{workers[int(x[0])].address}{x[1:]}" for x in places]
    lines = printed.splitlines()
    assert lines[::2] == wanted
    assert lines[1::2] == wanted, "a rank's child stays with it"


def test_no_program_starts_unless_every_worker_answers(serve_double):
    there, closed = serve_double(), serve_double("--no-exec")
    for workers, reason in [((there, closed), closed.address), ((there, there), "named twice")]:
        done = guest(together(*workers), "echo", "started", status=1)
        assert not done.stdout and reason in done.stderr


# ---- Ranks that fail ----


def test_a_rank_that_never_comes_can_be_given_up(two_workers, tmp_path):
    guest(two_workers[0], *words("give_up_on_a_rank", tmp_path))


def test_a_worker_serves_on_while_a_rank_is_awaited_and_ends_with_its_guest(serve_double, tmp_path):
    worker = serve_double()
    with started(worker, *words("wait_for_a_rank", tmp_path)) as process:
        until(lambda: calls_of(worker).of("ncclCommInitRankScalable"))
        print(file=process.stdin)
        assert process.stdout.readline() == "5\n"
    until(lambda: sum(" exec, " in line for line in worker.log()) == 2)


@pytest.mark.parametrize("sums", [0, 2])
def test_a_rank_that_dies_gives_nccls_error_and_the_other_goes_on(serve_double, tmp_path, sums):
    with ranks_of([serve_double(), serve_double()], "lose_a_rank", tmp_path, SUMS=sums) as ranks:
        assert outputs_of(ranks) == [f"{REMOTE_ERROR}\n", ""]


# ---- PyTorch ----


def torchrun(ranks, *arguments):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher = [sys.executable, "-m", "torch.distributed.run", *rendezvous]
    return [*launcher, f"--nproc-per-node={ranks}", HERE / "ranks_guest.py", *arguments]


def digests_of(done):
    assert "wick: " not in done.stderr, done.stderr
    return dict(x.split(" ", 1) for x in done.stdout.splitlines() if x[0].isdigit())


@pytest.mark.slow
def test_torchrun_reaches_both_workers(serve_double):
    workers = [serve_double(), serve_double()]
    done = guest(together(*workers), *torchrun(2), timeout=10 * PATIENCE)
    assert sorted(digests_of(done)) == ["0", "1"]
    for rank, worker in enumerate(workers):
        calls = calls_of(worker)
        assert (join_of(worker).rank, join_of(worker).board) == (str(rank), "0")
        assert all(calls.of(f"nccl{x}") for x in ("AllReduce", "AllGather", "ReduceScatter"))


@needs_gpu
def test_one_rank_trains_to_native_bits(serve):
    settings = environment(NCCL_SOCKET_IFNAME="=lo")
    native = subprocess.run(torchrun(1), capture_output=True, text=True, env=settings, check=True)
    done = guest(serve(gpu=True), *torchrun(1), timeout=10 * PATIENCE)
    assert digests_of(done) == digests_of(native) != {}


@needs_gpu
def test_two_ranks_on_one_gpu_get_right_sums(serve):
    workers = together(serve(gpu=True), serve(gpu=True))
    digests = digests_of(guest(workers, *torchrun(2, "sums"), timeout=10 * PATIENCE))
    assert digests["0"] == digests["1"]
