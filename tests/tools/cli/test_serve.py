"""`wick serve`, and the commands as its clients."""

import contextlib
import os
import random
import re
import signal
import socket
import stat
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from workers import PATIENCE, TOKEN, Proxy, Worker, environment, frozen, python_client, until

OTHER_TOKEN = "ab" * 32


@pytest.fixture
def ask(wick, token):
    """Has a worker add two numbers. Keywords change the client's environment."""

    def call(url, status=0, **settings):
        words = ["run", "-e", "y = x + 2", "x=40", "--device", url]
        done = wick(*words, status=status, env=environment(**settings), timeout=PATIENCE)
        assert done.stdout == ("" if status else "y = 42\n")
        return done.stderr

    return call


@pytest.fixture
def refused_to_serve(wick, token):
    def call(*flags, status=1, **settings):
        done = wick("serve", *flags, status=status, env=environment(**settings), timeout=PATIENCE)
        assert done.stdout == ""
        return done.stderr

    return call


def is_hung_up(peer):
    with contextlib.suppress(ConnectionResetError):
        while peer.recv(1 << 16):
            pass
    return True


# ---- Starting and stopping ----


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("now", "'now'"),
        ("--max-clients", "needs N"),
        *[(f"--max-clients={n}", "--max-clients takes") for n in ("0", "-1", "2x", "99999")],
        ("--total-memory=0", "not a size"),
        ("--max-parked=-1", "not a size"),
        ("--idle-after=0", "takes seconds"),
        *[(f"--max-memory={n}", "not a size") for n in ("0", "-1G", "1X", "G", "nan", "1e30")],
        *[(f"--timeout={n}", "--timeout takes") for n in ("0", "-1", "soon", "inf", "nan")],
        *[(f"--resume-within={n}", "--resume-within takes") for n in ("-1", "soon", "inf")],
    ],
)
def test_wrong_usage(refused_to_serve, flags, message):
    assert message in refused_to_serve("--listen", "127.0.0.1:0", *flags.split(), status=2)


@pytest.mark.parametrize("address", [":0", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:x", "[::1"])
def test_a_malformed_address(refused_to_serve, ask, address):
    assert "not an address" in refused_to_serve("--listen", address)
    assert "not an address" in ask(f"wick://{address}", status=1)


def test_a_port_in_use(refused_to_serve, worker):
    assert f"cannot listen on {worker.address}" in refused_to_serve("--listen", worker.address)


def test_it_listens_on_loopback_by_default(token, tmp_path):
    with Worker(tmp_path, listen=None) as own:
        is_taken = own.log("cannot listen on 127.0.0.1")
        assert is_taken or own.greeting == "listening on 127.0.0.1:7466\n"


def test_ipv6(serve, ask):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")
    ask(serve(listen="[::1]:0").url)


def test_one_line_a_connection(serve, ask):
    own = serve()
    ask(own.url)
    ask(own.url + "/cpu")
    assert "CUDA" in ask(own.url + "/cuda", status=1).upper()
    assert "tpu" in ask(own.url + "/tpu\nwick: forged", status=1)
    assert "only its own" in ask(f"{own.url}/{own.url}", status=1)
    own.dial().close()
    until(lambda: len(own.log()) >= 6 and not own.children())
    assert len(own.log()) == 6 and len(own.log("it left")) == 2
    assert all(re.match(r"wick: 127\.0\.0\.1:\d+: ", line) for line in own.log())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_cleanly_during_a_call(serve, ask, number):
    own = serve()
    program = "y = start_endless_call(); print('called'); y.numpy()"
    with python_client(own.address, program) as client, own.dial() as stranger:
        assert client.stdout.readline() == "called\n"
        (child,) = own.children()
        own.process.send_signal(number)
        assert own.process.wait(PATIENCE) == 0
        assert f"ConnectionError: {own.url}: the worker is shutting down" in client.stdout.read()
        assert is_hung_up(stranger)
    assert len(own.log("shutting down")) == 2 and own.process.stdout.read() == ""
    assert not Path(f"/proc/{child}").exists() and not list(own.temporary.iterdir())
    ask(serve(listen=own.address).url)  # Its port is free at once.


def test_info_shows_devices_clients_and_limits(serve):
    own = serve("--max-clients", "5", "--max-memory", "30MB")
    program = "x = far.put(np.ones(1_000_000)); far.synchronize(); print('ready'); input()"
    with python_client(own.address, program) as client:
        assert client.stdout.readline() == "ready\n"
        info = own.info()
    assert re.search(r"^  cpu ", info, re.MULTILINE) and re.search(r"cuda +missing", info)
    assert "TLS 1.3" in info and "Clients: 1 of 5" in info and "30.0 MB" in info
    assert re.search(r"127\.0\.0\.1:\d+ +cpu, .* 8\.0 MB", info)
    until(lambda: "Clients: 0 of 5" in own.info())


# ---- The secret ----


def test_the_first_run_makes_a_secret(serve, ask, tmp_path):
    home = {"WICK_TOKEN": None, "XDG_CONFIG_HOME": None, "HOME": tmp_path}
    path = tmp_path / ".config" / "wick" / "secret"
    first = serve(**home)
    saved = path.read_text()
    digits = saved.splitlines()[-1]
    assert re.fullmatch("[0-9a-f]{64}", digits) and os.listdir(path.parent) == ["secret"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    (advice,) = first.log()
    assert str(path) in advice and "WICK_TOKEN" in advice and digits not in advice

    second = serve(**home)
    assert second.log() == [] and path.read_text() == saved
    ask(second.url, **home)
    ask(second.url, WICK_TOKEN=digits)
    ask(second.url, WICK_TOKEN=None, WICK_TOKEN_FILE=path)
    ask(second.url, WICK_TOKEN=None, XDG_CONFIG_HOME=tmp_path / ".config")
    assert "secret" in ask(serve(WICK_TOKEN=None).url, status=1, **home)  # Each is random.


def test_only_a_worker_with_no_token_makes_a_secret(serve, ask, tmp_path):
    own = serve(XDG_CONFIG_HOME=tmp_path)
    error = ask(own.url, status=1, WICK_TOKEN=None, XDG_CONFIG_HOME=tmp_path)
    assert str(tmp_path / "wick" / "secret") in error and "WICK_TOKEN" in error
    assert os.listdir(tmp_path) == []


def save_secret(contents, mode=0o600):
    path = Path("secret").resolve()
    path.write_bytes(contents)
    path.chmod(mode)
    return path


# Users have files like this one, so it must open in every later version.
FORMAT_1 = "wick-secret 1\n0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\n"
SECRETS = {
    "format 1": FORMAT_1.encode(),
    "CRLF": FORMAT_1.replace("\n", "\r\n").encode(),
    "BOM": FORMAT_1.encode("utf-8-sig"),
    "UTF-16": FORMAT_1.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": ("\ufeff" + FORMAT_1).encode("utf-16-be"),
    "bare": TOKEN.encode(),
    "capitals": f" {TOKEN.upper()}\n\n".encode(),
}


@pytest.mark.parametrize("kind", SECRETS)
def test_a_secret_as_an_editor_saved_it(worker, ask, kind):
    ask(worker.url, WICK_TOKEN=None, WICK_TOKEN_FILE=save_secret(SECRETS[kind]))


def test_the_flag_beats_the_environment(serve, ask):
    ask(serve("--token-file", save_secret(SECRETS["format 1"]), WICK_TOKEN=OTHER_TOKEN).url)


@pytest.mark.parametrize(
    ("contents", "mode", "message"),
    [
        (f"wick-secret 2\n{TOKEN}\n", 0o600, "format 2, and this wick reads format 1"),
        (FORMAT_1, 0o644, "chmod 600"),
        (FORMAT_1, 0o602, "chmod 600"),
        ("", 0o600, "64 hex digits"),
        (TOKEN[:-1], 0o600, "64 hex digits"),
        (TOKEN + "0", 0o600, "64 hex digits"),
        (TOKEN[:-1] + "g", 0o600, "64 hex digits"),
    ],
    ids=["newer", "readable", "writable", "empty", "short", "long", "not hex"],
)
def test_a_bad_secret_is_left_alone(worker, ask, refused_to_serve, contents, mode, message):
    path = save_secret(contents.encode(), mode)
    for error in (
        refused_to_serve("--listen", "127.0.0.1:0", "--token-file", path),
        ask(worker.url, status=1, WICK_TOKEN=None, WICK_TOKEN_FILE=path),
    ):
        assert message in error and str(path) in error and TOKEN[:32] not in error
    assert path.read_text() == contents


def test_a_malformed_token(worker, ask, refused_to_serve):
    message = "WICK_TOKEN does not hold a secret"
    assert message in refused_to_serve("--listen", "127.0.0.1:0", WICK_TOKEN="hunter2")
    assert message in ask(worker.url, status=1, WICK_TOKEN="hunter2")


# ---- Peers that have not proved it ----


def test_strangers_get_no_process_and_hurt_nobody(serve, ask):
    own = serve("--max-clients", "1")
    before = own.holdings()
    # Making a client's folder would change this, however briefly its process lived.
    os.utime(own.temporary, (0, 0))
    assert "another secret" in ask(own.url, status=1, WICK_TOKEN=OTHER_TOKEN)
    until(lambda: own.log("refused: wrong secret"))
    noise = random.Random(0).randbytes(4000)
    garbage = [b"GET / HTTP/1.1\r\n\r\n", bytes(100), b"\x16\x03\x01\xff\xff" + noise, noise]
    for words in garbage:
        with own.dial() as peer:
            peer.sendall(words)
            assert is_hung_up(peer) and not own.log("in time")
    with contextlib.ExitStack() as dawdlers:
        for i in range(300):  # More than it keeps.
            dawdlers.enter_context(own.dial()).sendall(b"\x16\x03\x01\x02"[: i % 5])
        until(lambda: own.log("too many peers"))
        assert own.children() == [] and own.temporary.stat().st_mtime == 0
        ask(own.url)
    until(lambda: own.holdings() == before and len(own.log()) == 1 + len(garbage) + 300 + 1)
    assert own.temporary.stat().st_mtime != 0


@pytest.mark.parametrize("stops", [False, True], ids=["running", "stopped"])
def test_many_refusals_are_counted_in_a_few_lines(serve, ask, stops):
    start, own, peers = time.monotonic(), serve(), 1500
    for _ in range(peers):
        with own.dial() as peer:
            peer.sendall(b"GET / HTTP/1.1\r\n\r\n")
            is_hung_up(peer)
    if stops:
        own.process.terminate()
        assert own.process.wait(PATIENCE) == 0
    else:
        ask(own.url)
        until(lambda: own.log("it left"))

    def refusals():
        sums = re.findall(r"refused (\d+) more", "\n".join(own.log()))
        return len(own.log("refused:")) + sum(map(int, sums))

    until(lambda: refusals() == peers)
    assert len(own.log("refused:")) >= 500
    assert len(own.log("refused")) <= 500 + (time.monotonic() - start) + 1


def test_a_trickle_does_not_keep_a_stranger_connected(serve):
    own = serve("--timeout", "0.3")
    with own.dial() as peer:
        peer.sendall(b"\x16\x03\x01\x3f\xff")

        def has_been_dropped():
            with contextlib.suppress(ConnectionError):
                peer.send(b"\x01")
            return own.log("no secret was proved in time")

        until(has_been_dropped)


def test_a_recorded_connection_proves_nothing(serve, ask):
    own = serve()
    with Proxy(own) as proxy:
        ask(proxy.url)
    until(own.log)
    os.utime(own.temporary, (0, 0))
    with own.dial() as peer:
        peer.sendall(proxy.up.seen)
        assert is_hung_up(peer)
    assert own.log("refused") and not own.log("in time") and own.temporary.stat().st_mtime == 0


def test_a_crowd_of_handshakes_leaves_no_memory_behind(serve, ask):
    own = serve()
    with Proxy(own) as proxy:
        ask(proxy.url)
    until(own.log)
    resident = own.resident_bytes()
    first_record = proxy.up.seen[: 5 + int.from_bytes(proxy.up.seen[3:5], "big")]
    with contextlib.ExitStack() as crowd:
        for _ in range(200):
            peer = crowd.enter_context(own.dial())
            peer.sendall(first_record)
            assert peer.recv(1) == b"\x16"  # The handshake goes on.
        assert own.resident_bytes() - resident > 4 << 20
    until(lambda: own.resident_bytes() - resident < 1 << 20)
    ask(own.url)


@pytest.mark.parametrize("flags", [(), ("--no-tls",)], ids=["default", "no-tls"])
def test_what_the_path_sees(serve, wick, ask, flags):
    own, words = serve(*flags), b"the weights of a model "
    np.save("x.npy", np.frombuffer(words * 1000, np.uint8))
    with Proxy(own) as proxy:
        wick("run", "-e", "y = x * 1", "x=x.npy", "-o", "y.npy", "--device", proxy.url)
    assert np.load("y.npy").tobytes() == words * 1000
    for seen in (proxy.up.seen, proxy.down.seen):
        assert (words in seen) == bool(flags)
        assert TOKEN.encode() not in seen and bytes.fromhex(TOKEN) not in seen
    assert ("no encryption" in own.info()) == bool(flags)
    assert "another secret" in ask(own.url, status=1, WICK_TOKEN=OTHER_TOKEN)


# ---- Workers that fail ----


def test_nothing_listens(ask, wick):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert f"{address}: cannot connect" in ask(f"wick://{address}", status=1)
        assert "wick serve" in wick("info", "--worker", address, status=1).stderr


def test_something_else_listens(ask):
    with socket.create_server(("127.0.0.1", 0)) as other:

        def answer():
            with other.accept()[0] as peer:
                peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                is_hung_up(peer)

        threading.Thread(target=answer, daemon=True).start()
        assert "not a worker" in ask(f"wick://127.0.0.1:{other.getsockname()[1]}", status=1)


def test_a_frozen_listener(serve, ask):
    own = serve()
    with frozen(own.process.pid):
        assert "did not answer in time" in ask(own.url, status=1, WICK_TIMEOUT=0.2)
    ask(own.url)
    assert "WICK_TIMEOUT is 'soon'" in ask(own.url, status=1, WICK_TIMEOUT="soon")


def test_a_killed_listener_takes_its_processes_along(serve):
    own = serve()
    program = "y = start_endless_call(); print('called'); y.numpy()"
    with python_client(own.address, program) as client:
        assert client.stdout.readline() == "called\n"
        own.process.kill()
        assert f"ConnectionError: {own.url}: the other end closed" in client.stdout.read()


# ---- Clients ----

WAITS = """
    x = far.put(np.arange(4.0))
    far.synchronize()
    print("ready")
    input()
    print(x.numpy().sum())
"""


def test_a_silent_client_is_dropped_and_an_idle_one_kept(serve):
    own = serve("--timeout", "1")
    with python_client(own.address, WAITS) as idle, python_client(own.address, WAITS) as silent:
        assert idle.stdout.readline() == silent.stdout.readline() == "ready\n"
        with frozen(silent.pid):
            until(lambda: own.log("no whole message came for 1 s"))
            assert len(own.children()) == 1
        assert idle.communicate("\n")[0] == "6.0\n"
        assert "ConnectionError" in silent.communicate("\n")[0]


def test_a_crash_hurts_nobody_else(serve, ask):
    own = serve()
    with python_client(own.address, WAITS) as unlucky:
        assert unlucky.stdout.readline() == "ready\n"
        (child,) = own.children()
        with python_client(own.address, WAITS) as other:
            assert other.stdout.readline() == "ready\n"
            os.kill(child, signal.SIGKILL)
            until(lambda: own.log("its process died: Killed"))
            assert "ConnectionError" in unlucky.communicate("\n")[0]
            assert other.communicate("\n")[0] == "6.0\n"
    ask(own.url)


def test_max_clients(serve, ask):
    own = serve("--max-clients", "1")
    with python_client(own.address, WAITS) as seated:
        assert seated.stdout.readline() == "ready\n"
        assert "full: it takes 1 client at once" in ask(own.url, status=1)
        assert "Clients: 1 of 1" in own.info()
        assert seated.communicate("\n")[0] == "6.0\n"
    for _ in range(20):  # One that has just left does not keep the next out.
        ask(own.url)


def test_32_clients_while_some_are_killed(serve, ask, binary):
    own = serve()
    at_first = own.holdings()
    np.save("column.npy", np.ones((1 << 20, 1), np.float32))
    np.save("row.npy", np.ones((1, 1 << 20), np.float32))
    ask(own.url)  # OpenSSL loads its tables.
    resident = own.resident_bytes()
    # One interpreter forks them all, since starting 24 would take longer than the test.
    program = """
        far.close()

        def work(number):
            own = wick.connect(sys.argv[1])
            x = np.arange(50_000) * number
            there, step = own.put(x), wick.parse("x += k")
            own.synchronize()
            os.write(1, b"ready\\n")
            os.read(0, 1)
            for k in range(200):
                step(there, k)
                x += k
                assert k % 20 or np.array_equal(there.numpy(), x)
            assert np.array_equal(there.numpy(), x)
            os.write(1, b"right\\n")

        for number in range(24):
            if os.fork() == 0:
                work(number)
                os._exit(0)
        for _ in range(24):
            os.wait()
    """
    endless = [binary, "run", "-e", "y = sum(sin(a * b))", "a=column.npy", "b=row.npy"]
    with python_client(own.address, program) as steady, contextlib.ExitStack() as stack:
        assert [steady.stdout.readline() for _ in range(24)] == ["ready\n"] * 24
        doomed = []
        for _ in range(8):
            doomed.append(stack.enter_context(subprocess.Popen([*endless, "--device", own.url])))
            stack.callback(doomed[-1].kill)
        until(lambda: len(re.findall(r"s, 8\.\d MB", own.info())) == 8)
        assert "Clients: 32 of 64" in own.info()
        steady.stdin.close()
        for each in doomed:
            assert each.poll() is None
            each.kill()
        assert steady.stdout.read() == "right\n" * 24
    until(lambda: own.holdings() == at_first)
    assert own.resident_bytes() - resident < 2 << 20
    assert not own.log("died") and not own.log("failed")
    assert "Clients: 0 of 64" in own.info()
