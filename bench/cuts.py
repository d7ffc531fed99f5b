"""Trains under `wick exec` through 100 cuts, and times how soon work goes on after an outage."""

import argparse
import contextlib
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from faulty_relay import FaultyRelay

TRAINING = [sys.executable, str(Path(__file__).with_name("cut_training.py"))]
CUTS, LONGEST_RUN = 100, 600
OUTAGES = (0.0, 0.3, 2.1)  # Seconds.
FETCHER = """
import sys, numpy, wick
x = wick.connect(sys.argv[1] + "/cpu").put(numpy.ones(1 << 18))
for line in sys.stdin:
    print(x.numpy().sum(), flush=True)
"""

Command = Callable[[str], list[str]]  # For a worker's address.


@dataclass
class Run:
    printed: str
    errors: str
    seconds: float
    carried: int
    cuts: int


@contextlib.contextmanager
def running(command: list[str], errors: int) -> Iterator["subprocess.Popen[str]"]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    line: str = process.stdout.readline()
    return line


def run(command: Command, address: str, cuts_after: list[int]) -> Run:
    """The program says "ready" and waits for a line. Bytes are counted from there."""
    with (
        FaultyRelay(address) as relay,
        tempfile.TemporaryFile("w+") as errors,
        running(command(relay.address), errors.fileno()) as process,
    ):
        is_ready = read_line(process) == "ready\n"
        relay.cut_after(cuts_after)
        start, before = time.perf_counter(), relay.carried
        printed = process.communicate("\n", LONGEST_RUN)[0]
        errors.seek(0)
        if process.returncode or not is_ready:
            raise RuntimeError(f"the program failed: {errors.read()}")
        seconds = time.perf_counter() - start
        return Run(printed, errors.read(), seconds, relay.carried - before, relay.cuts)


def uncut_and_cut(command: Command, address: str) -> tuple[Run, Run]:
    """The cuts are spread over the bytes of the first run, less a margin for its heartbeats."""
    uncut = run(command, address, [])
    places = random.Random(0).sample(range(uncut.carried * 9 // 10), CUTS)
    return uncut, run(command, address, places)


def show_training(wick: str, address: str, flags: list[str], has_gpu: bool) -> None:
    uncut, cut = uncut_and_cut(
        lambda through: [wick, "exec", "--worker", through, "--", *TRAINING, *flags], address
    )
    verdicts = {True: "the same bits", False: "OTHER BITS"}
    print(f"Uncut: {uncut.carried / 1e6:.0f} MB in {uncut.seconds:.1f} s")
    print(f"{cut.cuts} cuts: {cut.seconds:.1f} s, {verdicts[cut.printed == uncut.printed]}")
    if has_gpu:
        native = run(lambda _: [*TRAINING, *flags], address, [])
        print(f"Natively: {native.seconds:.1f} s, {verdicts[native.printed == cut.printed]}")


def show_returns(address: str) -> None:
    """A fetch of 2 MB is begun during each outage, and timed from the outage's end."""
    with (
        FaultyRelay(address) as relay,
        running([sys.executable, "-c", FETCHER, relay.address], subprocess.DEVNULL) as process,
    ):

        def seconds_after(outage: contextlib.AbstractContextManager[None], length: float) -> float:
            with outage:
                print(file=process.stdin, flush=True)
                time.sleep(length)
            start = time.perf_counter()
            if not read_line(process):
                raise RuntimeError("the session was lost")
            return time.perf_counter() - start

        seconds_after(contextlib.nullcontext(), 0)
        for name, outage in [
            ("a cut", relay.down),
            ("a stall", relay.stalled),
            ("silence, from a new address", relay.silent),
        ]:
            worst = max(seconds_after(outage(), length) for length in OUTAGES)
            verdict = "met" if worst <= 1 else "MISSED"
            print(f"Going on after {name}: {worst:.2f} s at worst. 1 s: {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--small", action="store_true", help="shrink the training")
    parser.add_argument("--worker", help="one that is running already, on loopback")
    options = parser.parse_args()
    wick = str(options.build / "wick")
    with contextlib.ExitStack() as stack:
        if not (address := options.worker):
            os.environ["WICK_TOKEN"] = secrets.token_hex(32)
            serving = running([wick, "serve", "--listen", "127.0.0.1:0"], subprocess.DEVNULL)
            address = read_line(stack.enter_context(serving)).split()[-1]
        show_returns(address)
        if subprocess.run([wick, "exec", "--worker", address, "true"]).returncode:
            return print("Skipped the training: wick exec needs a worker with a GPU")
        show_training(wick, address, ["--small"] * options.small, has_gpu=not options.worker)


if __name__ == "__main__":
    main()
