"""Workers on loopback, a proxy to put before one, and the traces that come back."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from relay import Way

ROOT = Path(__file__).resolve().parents[1]
BINARY = str(Path(os.environ.get("WICK_BINARY", ROOT / "build" / "wick")).resolve())
BUILD = Path(BINARY).parent
TOKEN = "0123456789abcdef" * 4
PATIENCE = 60  # Only a failing test waits this long.


def _has_pidfd():
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):
        return False
    return True


needs_pidfd = pytest.mark.skipif(not _has_pidfd(), reason="this kernel cannot watch a process")


def until(condition):
    """Gives its first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def environment(**changes):
    """This process's, where None removes a variable."""
    return {name: str(x) for name, x in {**os.environ, **changes}.items() if x is not None}


def process_status(pid):
    """The fields after its name in /proc, or none if it has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: process_status(pid)[0] == "T")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


class Worker:
    """`wick serve`, with no GPU unless asked. Keywords change its environment."""

    def __init__(self, folder, *flags, listen="127.0.0.1:0", gpu=False, **settings):
        self.temporary, self._log = folder / "tmp", folder / "log"
        self.temporary.mkdir()
        settings = {"TMPDIR": self.temporary, "XDG_CONFIG_HOME": folder, **settings}
        if not gpu:
            settings["CUDA_VISIBLE_DEVICES"] = ""
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [BINARY, "serve", *(["--listen", listen] if listen else []), *flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment(**settings),
            )
        self.greeting = self.process.stdout.readline()
        self.address = self.greeting.removeprefix("listening on ").strip()
        self.url = f"wick://{self.address}"

    def log(self, words=""):
        """The lines that hold those words."""
        return [line for line in self._log.read_text().splitlines() if words in line]

    def children(self):
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in pids if process_status(pid)[1:2] == [str(self.process.pid)]]

    def holdings(self):
        descriptors = sorted(os.listdir(f"/proc/{self.process.pid}/fd"))
        return self.children(), descriptors, os.listdir(self.temporary)

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def info(self):
        command = [BINARY, "info", "--worker", self.address]
        return subprocess.check_output(command, text=True, timeout=PATIENCE)

    def dial(self):
        """A bare connection."""
        host, port = self.address.rsplit(":", 1)
        return socket.create_connection((host, int(port)), timeout=PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.terminate()
            try:
                self.process.wait(PATIENCE)
            finally:
                self.process.kill()


class Proxy:
    """Relays one connection. `up` and `down` keep what they carry, and hold it unless `open`."""

    def __init__(self, worker, delay_up=0.0, delay_down=0.0):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"wick://{self.address}"
        self.up, self.down = Way(delay_up, keeps=True), Way(delay_down, keeps=True)
        threading.Thread(target=self._relay, args=[worker], daemon=True).start()

    def _relay(self, worker):
        with contextlib.suppress(OSError):
            ends = [self._listener.accept()[0], worker.dial()]
            self._sockets += ends
            self.up.start(*ends)
            self.down.start(*reversed(ends))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.up.open.set()
        self.down.open.set()


# What a client's program starts with. PyTorch would take seconds to import.
_PRELUDE = """
import os, sys
import numpy as np
import wick

far = wick.connect(sys.argv[1])

def start_endless_call():
    column, row = far.put([np.ones((1 << 20, 1), "f4"), np.ones((1, 1 << 20), "f4")])
    far.synchronize()
    return wick.parse("y = sum(sin(a * b))")(column, row)
"""


@contextlib.contextmanager
def python_client(address, program, **settings):
    """Another process, where `far` is a connection. Its errors come with its output."""
    with subprocess.Popen(
        [sys.executable, "-u", "-c", _PRELUDE + textwrap.dedent(program), address],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment(OPENBLAS_NUM_THREADS=1, **settings),
    ) as process:
        watchdog = threading.Timer(2 * PATIENCE, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


_SPANS = """
    select s.id, s.name, s.category as kind, s.ts as start, s.ts + s.dur as end, s.dur,
        p.name as node, p.upid as machine, t.name as track,
        extract_arg(s.arg_set_id, 'args.bytes') as bytes,
        extract_arg(s.arg_set_id, 'args.error') as error,
        extract_arg(s.arg_set_id, 'args.unfinished') as unfinished
    from slice s join thread_track k on s.track_id = k.id
        join thread t using (utid) join process p using (upid)
    order by s.ts, s.id
"""


def _strict_object(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
    return dict(pairs)


def _no_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Trace:
    """A trace as Perfetto sees it, with nothing lost. A span's `cause` is its arrow's tail."""

    def __init__(self, path):
        from perfetto_engine import query

        whole = json.loads(
            Path(path).read_text("utf-8"),
            object_pairs_hook=_strict_object,
            parse_constant=_no_constant,
        )
        self.events, self.warnings = whole["traceEvents"], whole["otherData"]["warnings"]
        losses, spans, flows, notes = query(
            path,
            "select name, value from stats where severity in ('error', 'data_loss') and value > 0",
            _SPANS,
            "select slice_out, slice_in from flow",
            "select name from slice where category = 'warning' order by id",
        )
        assert losses == []
        phases = [event["ph"] for event in self.events]
        assert len(spans) == phases.count("X")
        assert len(flows) == phases.count("s") == phases.count("f")
        assert [note["name"] for note in notes] == self.warnings
        by_id = {row["id"]: SimpleNamespace(**row, cause=None) for row in spans}
        self.spans = list(by_id.values())
        assert all(span.dur >= 0 for span in self.spans)
        for flow in flows:
            head = by_id[flow["slice_in"]]
            assert head.cause is None
            head.cause = by_id[flow["slice_out"]]
            assert head.cause.node == "caller" and head.cause.start <= head.start

    def find(self, **wanted):
        return [span for span in self.spans if wanted.items() <= vars(span).items()]


def lies_inside(inner, outer):
    return outer.start <= inner.start and inner.end <= outer.end
