"""wick.connect, when its link drops."""

import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from cuts import CUTS, uncut_and_cut
from faulty_relay import FaultyRelay
from workers import PATIENCE, needs_pidfd, python_client, until

import wick

TRAINING = """
import hashlib, sys
import numpy as np
import wick

@wick.fuse
def step(weights, x, labels):
    errors = 1 / (1 + np.exp(-(x * weights).sum(-1, keepdims=True))) - labels
    weights -= 0.5 * (errors * x).mean(0)
    return errors * x

random = np.random.default_rng(0)
points = random.standard_normal((4, 4096, 64), np.float32)
truth = (points @ random.standard_normal((64, 1)) > 0).astype(np.float32)
with wick.connect(sys.argv[1]) as far:
    weights = far.put(np.zeros(64, np.float32))
    print("ready", flush=True)
    input()
    for number in range(30):
        gradients = step(weights, *far.put([points[number % 4], truth[number % 4]]))
        print(hashlib.sha256(gradients.numpy().tobytes() + weights.numpy().tobytes()).hexdigest())
"""

WAITS = """
    x = far.put(np.arange(4.0))
    far.synchronize()
    print("ready")
    input()
    wick.parse("x += 1")(x)
    print(x.numpy().sum())
"""


def read_until(client, words):
    """A busy machine may add a false alarm, so this passes over other lines."""
    while words not in (line := client.stdout.readline()):
        assert line, f"it never said {words!r}"
    return line


@pytest.mark.slow
def test_training_through_100_cuts_gives_the_same_bits(serve, device, monkeypatch):
    monkeypatch.setenv("WICK_STRIPES", "2")
    worker = serve(gpu=device != "cpu")
    uncut, cut = uncut_and_cut(
        lambda address: [sys.executable, "-c", TRAINING, f"{address}/{device}"], worker.address
    )
    assert cut.cuts == CUTS and cut.printed == uncut.printed
    assert len(set(cut.printed.split())) == 30
    assert re.fullmatch(r"(.*is lost.*\n.*is back.*\n)+", cut.errors)


def test_one_line_when_it_is_lost_and_one_when_it_is_back(worker, capfd):
    with FaultyRelay(worker.address) as relay, wick.connect(relay.address) as far:
        x = far.put(np.arange(4.0))
        with relay.down():
            wick.parse("x += 1")(x)
        assert x.numpy().tolist() == [1, 2, 3, 4]
    lost, back = capfd.readouterr().err.splitlines()[-2:]
    name = f"wick: wick://{relay.address}"
    assert lost == f"{name}: the link is lost. Waiting up to 120 s for it to return"
    assert re.fullmatch(rf"{name}: the link is back after \d+\.\d s", back)


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["down", "silent", "stalled"])
def test_an_outage_is_waited_out(serve, outage):
    own = serve()
    with FaultyRelay(own.address) as relay, python_client(relay.address, WAITS) as client:
        read_until(client, "ready")
        with getattr(relay, outage)():
            print(file=client.stdin, flush=True)
            read_until(client, "the link is lost")
            until(lambda: "link lost" in own.info())
        said = client.communicate()[0]
    assert "10.0\n" in said and said.count("is back") == said.count("is lost") + 1
    until(lambda: not own.children())
    assert re.search(r"cpu, .*: it left", "\n".join(own.log()))


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["down", "silent"])
def test_both_ends_give_up_when_the_wait_ends(serve, outage):
    own = serve("--resume-within", "2")
    with FaultyRelay(own.address) as relay, python_client(relay.address, WAITS) as client:
        read_until(client, "ready")
        with getattr(relay, outage)():
            until(lambda: own.log("the link was lost") and not own.children())
            said = client.communicate("\n")[0]
    assert re.search("ConnectionError: .*the link was lost.* for 2 s", said)


def test_with_no_wait_a_cut_is_the_end(serve):
    own = serve("--resume-within", "0")
    with FaultyRelay(own.address) as relay, wick.connect(relay.address) as far:
        with relay.down(), pytest.raises(ConnectionError, match="closed"):
            far.synchronize()
        until(lambda: not own.children())


@pytest.mark.slow
@pytest.mark.parametrize("path", ["direct", "relayed", "silent"])
@needs_pidfd
def test_a_client_that_is_killed_is_not_waited_for(serve, path):
    own = serve("--resume-within", "1000")
    with FaultyRelay(own.address) as relay:
        with python_client((own if path == "direct" else relay).address, WAITS) as client:
            read_until(client, "ready")
            with relay.silent() if path == "silent" else relay.stalled():
                client.kill()
        until(lambda: own.log("its process ended") and not own.children())


@pytest.mark.slow
@pytest.mark.parametrize("path", ["direct", "relayed"])
def test_a_client_whose_process_the_worker_cannot_watch(serve, path):
    """Its process goes on, as another program, so this is all that a far worker would see.

    That is a closed socket, and behind a relay the word of the client's sentinel.
    """
    own = serve("--resume-within", "1000")
    program = "far.synchronize(); print('ready'); os.execlp('cat', 'cat')"
    with (
        FaultyRelay(own.address) as relay,
        python_client((own if path == "direct" else relay).address, program) as client,
    ):
        read_until(client, "ready")
        until(lambda: own.log("its process ended"))
        assert client.poll() is None


@pytest.mark.slow
def test_a_client_that_exits_without_closing_says_so(serve):
    own = serve("--resume-within", "1000")
    program = "import ctypes; far.synchronize(); ctypes.CDLL(None).exit(0)"
    with python_client(own.address, program) as client:
        assert client.wait(PATIENCE) == 0
    until(lambda: own.log("it left"))


@pytest.mark.slow
@pytest.mark.parametrize("secret", [{}, {"WICK_TOKEN": "ab" * 32}], ids=["same", "another"])
def test_a_worker_that_has_restarted_says_so(serve, secret):
    own = serve()
    with FaultyRelay(own.address) as relay, python_client(relay.address, WAITS) as client:
        read_until(client, "ready")
        with relay.down():
            own.process.terminate()
            own.process.wait(PATIENCE)
            serve(listen=own.address, **secret)
        said = client.communicate("\n")[0]
    assert re.search(
        "ConnectionError: .*the worker has restarted.*all that was on it is lost", said
    )


@pytest.mark.slow
def test_ctrl_c_ends_a_wait_for_the_link_and_keeps_the_session(serve):
    program = """
        x = far.put(np.arange(4.0))
        far.synchronize()
        print("ready")
        input()
        try:
            print("waiting")
            x.numpy()
        except KeyboardInterrupt:
            print("interrupted")
        print(x.numpy().sum())
    """
    with FaultyRelay(serve().address) as relay, python_client(relay.address, program) as client:
        read_until(client, "ready")
        with relay.down():
            print(file=client.stdin, flush=True)
            read_until(client, "waiting")
            client.send_signal(signal.SIGINT)
            read_until(client, "interrupted")
        assert "6.0\n" in client.communicate()[0]


@pytest.mark.slow
def test_a_child_keeps_none_of_its_parents_attempts(serve):
    program = """
        x = far.put(np.arange(4.0))
        far.synchronize()
        print("ready")
        input()
        if os.fork() == 0:
            print(os.getpid(), "is the child")
            input()
            sys.exit()
        os.wait()
        print(x.numpy().sum())
    """
    with FaultyRelay(serve().address) as relay, python_client(relay.address, program) as client:
        read_until(client, "ready")
        with relay.silent():
            read_until(client, "the link is lost")
            print(file=client.stdin, flush=True)
            child = read_until(client, "is the child").split()[0]
            held = [str(each.readlink()) for each in Path(f"/proc/{child}/fd").iterdir()]
            assert all(each.startswith("pipe:") for each in held)
        assert "6.0\n" in client.communicate("\n")[0]


def test_a_cut_before_there_is_a_session(worker):
    for count in (100, 600, 800):  # In the handshake, and in the greetings.
        with FaultyRelay(worker.address) as relay:
            relay.cut_after([count])
            with wick.connect(relay.address) as far:
                assert far.put(np.ones(1)).item() == 1 and relay.cuts == 1
