"""Guests whose link drops."""

import sys
from types import SimpleNamespace

import pytest
import torch
from cuts import CUTS, TRAINING, run, uncut_and_cut
from doubles import exec_words, started
from faulty_relay import FaultyRelay
from workers import PATIENCE, needs_pidfd, until


def as_guest(*command):
    return lambda address: [*exec_words(SimpleNamespace(address=address)), *command]


@pytest.mark.slow
def test_100_cuts_in_uploads_replays_and_downloads(far, program):
    uncut, cut = uncut_and_cut(as_guest(program, "replay_between_copies"), far.address)
    assert cut.cuts == CUTS and cut.printed == uncut.printed
    assert cut.printed.splitlines()[-1] == "120 41"
    assert cut.errors.count("is lost") == cut.errors.count("is back") > 0


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_training_through_100_cuts_gives_native_bits(serve):
    worker = serve(gpu=True)
    uncut, cut = uncut_and_cut(as_guest(*TRAINING), worker.address)
    native = run(lambda _: TRAINING, worker.address, [])
    assert cut.cuts == CUTS and cut.printed == uncut.printed == native.printed
    assert len(set(cut.printed.split())) == 200


def test_a_guest_says_one_line_each_way_and_goes_on(far, program):
    with (
        FaultyRelay(far.address) as relay,
        started(relay, program, "go_on_after_a_line") as process,
    ):
        assert process.stdout.readline() == "ready\n"
        with relay.down():
            lost = process.stderr.readline()
            print(file=process.stdin)
        printed, said = process.communicate(timeout=PATIENCE)
    assert lost.startswith(f"wick: wick://{relay.address}: the link is lost. Waiting up to 120 s")
    assert said.startswith(f"wick: wick://{relay.address}: the link is back after")
    assert printed.split() == ["cudaSuccess"] * 2


@pytest.mark.slow
@needs_pidfd
def test_a_guest_that_is_killed_behind_a_relay_is_not_waited_for(serve_double, program):
    worker = serve_double("--resume-within", "1000")
    with (
        FaultyRelay(worker.address) as relay,
        started(relay, program, "wait_for_a_minute") as guest,
    ):
        assert guest.stdout.readline() == "ready\n"
        guest.kill()
        until(lambda: not worker.children())


@pytest.mark.slow
def test_a_guests_sentinel_tells_a_worker_that_cannot_watch_its_process(serve_double):
    """The process goes on as another program, and a child that it has forked lives on too."""
    worker = serve_double("--resume-within", "1000")
    script = """
import ctypes, os, sys
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("no child", flush=True)
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
os.execlp("cat", "cat")
"""
    with (
        FaultyRelay(worker.address) as relay,
        started(relay, sys.executable, "-S", "-c", script) as guest,
    ):
        assert guest.stdout.readline() == "no child\n"
        until(lambda: worker.log("its process ended") and not worker.children())
        assert guest.poll() is None
