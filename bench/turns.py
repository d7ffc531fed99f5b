"""Two guests that each need 60% of a GPU take turns. It checks their bits, and times the moves."""

import argparse
import contextlib
import os
import re
import secrets
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from cuts import read_line, running

TRAINING = [sys.executable, str(Path(__file__).with_name("turn_training.py"))]
STANDARD_ERROR = 2
SHARE, IDLE_AFTER, TARGET = 0.6, 0.1, 10e9
GIB = 1 << 30


@dataclass
class Move:
    bytes: float
    seconds: float


@dataclass
class Outcome:
    size: int
    native: list[str]
    guests: list[str]
    out: Move  # While the second guest allocates.
    turns: list[Move]  # So many bytes come back, and about as many leave.
    back: Move  # Once the second guest has freed its memory.


def tell(program: "subprocess.Popen[str]", command: str, number: int = 0) -> tuple[float, str]:
    print(command, number, file=program.stdin, flush=True)
    if not (line := read_line(program)):
        raise RuntimeError(f"the program failed at '{command}'")
    seconds, result = line.split()
    return float(seconds), result


def native_digests(program: "subprocess.Popen[str]", size: int, turns: int) -> list[str]:
    """In the order in which the guests will give theirs."""
    by_seed = []
    for seed in range(2):
        for command, number in [("start", seed), ("grow", size), ("fill", 0)]:
            tell(program, command, number)
        by_seed.append([tell(program, "turn")[1] for _ in range(turns)])
        tell(program, "drop")
    return [digest for pair in zip(*by_seed, strict=True) for digest in pair]


def take_turns(wick: str, address: str, turns: int = 2) -> Outcome:
    """The worker's --idle-after must be IDLE_AFTER."""
    with contextlib.ExitStack() as stack:
        words = [wick, "exec", "--worker", address, "--"]
        native, first, second = (
            stack.enter_context(running([*before, *TRAINING], STANDARD_ERROR))
            for before in ([], words, words)
        )
        free = int(tell(first, "free")[1])
        size = int(SHARE * free) >> 21 << 21
        for seed, guest in enumerate((first, second)):
            print("start", seed, file=guest.stdin, flush=True)
        expected = native_digests(native, size, turns)
        native.communicate()
        for guest in (first, second):
            read_line(guest)

        def parked_once_idle() -> float:
            while True:
                command = [wick, "info", "--worker", address]
                shown = subprocess.check_output(command, text=True, timeout=60)
                if shown.count("idle for") == 2:
                    return (
                        sum(float(x) for x in re.findall(r"([\d.]+) MB of it parked", shown)) * 1e6
                    )
                time.sleep(IDLE_AFTER)

        parked_once_idle()
        tell(first, "grow", size)
        tell(first, "fill")
        tell(second, "grow", max((free - size) // GIB - 3, 0) * GIB)  # Nothing moves for this part.
        before = parked_once_idle()
        seconds = tell(second, "grow", size)[0]
        tell(second, "fill")
        out = Move((parked := parked_once_idle()) - before, seconds)
        digests, moves = [], []
        for guest in (first, second) * turns:
            moves.append(Move(parked, tell(guest, "touch")[0]))
            digests.append(tell(guest, "turn")[1])
            parked = parked_once_idle()
        tell(second, "drop")
        return Outcome(size, expected, digests, out, moves, Move(parked, tell(first, "touch")[0]))


def show(outcome: Outcome) -> None:
    bits = "native bits" if outcome.guests == outcome.native else "OTHER BITS"
    print(f"Two guests of {outcome.size / 1e9:.1f} GB, {len(outcome.turns)} turns: {bits}")
    for name, move in [("To the host", outcome.out), ("Back", outcome.back)]:
        rate = move.bytes / move.seconds
        verdict = "met" if rate >= TARGET else "MISSED"
        print(
            f"{name}: {move.bytes / 1e9:.1f} GB in {move.seconds:.2f} s, {rate / 1e9:.1f} GB/s."
            f" {TARGET / 1e9:.0f} GB/s: {verdict}"
        )
    turns = ", ".join(f"{x.bytes / 1e9:.1f} GB in {x.seconds:.2f} s" for x in outcome.turns)
    print(f"Changing places, each way: {turns}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--total-memory", metavar="SIZE", help="use only so much of the GPU")
    parser.add_argument("--turns", type=int, default=2, help="for each guest")
    options = parser.parse_args()
    wick = str(options.build / "wick")
    os.environ["WICK_TOKEN"] = secrets.token_hex(32)
    command = [wick, "serve", "--listen", "127.0.0.1:0", "--idle-after", str(IDLE_AFTER)]
    command += ["--total-memory", options.total_memory] if options.total_memory else []
    with running(command, subprocess.DEVNULL) as worker:
        address = read_line(worker).split()[-1]
        if subprocess.run([wick, "exec", "--worker", address, "true"]).returncode:
            return print("Skipped: wick exec needs a worker with a GPU")
        show(take_turns(wick, address, options.turns))


if __name__ == "__main__":
    main()
