"""Keeps a worker busy, and shows whether its memory or its open files grow.

One client stays throughout, with ever new shapes and formulas. Others come and go. Now and
then a copy is large enough for stripes.
"""

import argparse
import contextlib
import os
import secrets
import socket
import time
from pathlib import Path

import numpy as np
from guests import pipe, running

import wick

RANDOM = np.random.default_rng(0)
READINGS = 10
LARGE = RANDOM.random(5 << 20, np.float32)  # Stripes open after 16 MiB.


def work(far: wick.Worker) -> None:
    rows, columns = RANDOM.integers(1, 300, 2)
    here = [RANDOM.random((rows, columns), np.float32) for _ in range(RANDOM.integers(1, 5))]
    shift = int(RANDOM.integers(1 << 20))
    function = wick.parse(f"y = (x * x).sum(-1) + {shift}")
    with wick.profile() if shift % 16 == 0 else contextlib.nullcontext():
        results = function(far.put(here))
    for x, y in zip(here, results, strict=True):
        np.testing.assert_allclose(y.numpy(), (x * x).sum(-1) + shift, rtol=1e-5)


def copy_much(far: wick.Worker) -> None:
    here = LARGE[RANDOM.integers(1 << 18) :]
    np.testing.assert_array_equal(far.put(here).numpy(), here)


def visit(address: str, copies_much: bool) -> None:
    with wick.connect(address) as far:
        work(far)
        if copies_much:
            copy_much(far)
    host, port = address.rsplit(":", 1)
    with socket.create_connection((host, int(port))) as stranger:
        stranger.sendall(b"no handshake")


def holdings(process: int) -> str:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    files = len(os.listdir(f"/proc/{process}/fd"))
    return f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:7.1f} MB {files:3} files"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--seconds", type=float, default=600)
    options = parser.parse_args()
    os.environ["WICK_TOKEN"] = secrets.token_hex(32)
    os.environ.setdefault("WICK_STRIPES", "2")  # A small machine would open none.
    serve = 'exec "$0" serve --listen 127.0.0.1:0 2> /dev/null'
    with running("sh", "-c", serve, options.build / "wick") as worker:
        address = pipe(worker.stdout).readline().split()[-1]
        with wick.connect(address) as far:
            session = int(Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text())
            start, rounds = time.monotonic(), 0
            for reading in range(1, READINGS + 1):
                while time.monotonic() < start + options.seconds * reading / READINGS:
                    work(far)
                    if (rounds := rounds + 1) % 50 == 0:
                        visit(address, copies_much=rounds % 500 == 0)
                    if rounds % 500 == 0:
                        copy_much(far)
                time.sleep(0.2)  # For the last visitors to be seen off.
                sides = {"listener": worker.pid, "session": session, "client": os.getpid()}
                shown = ", ".join(f"{name} {holdings(pid)}" for name, pid in sides.items())
                print(f"{rounds:8} rounds: {shown}", flush=True)


if __name__ == "__main__":
    main()
