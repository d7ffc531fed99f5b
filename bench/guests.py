"""Times programs under `wick exec` beside their native runs, on loopback with TLS on."""

import argparse
import contextlib
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from fatbin import WHEELS
from relay import delayed

HERE = Path(__file__).resolve().parent
ROUNDS, STEPS = 5, 5
SETTLED, COUNTED_STEPS = 8, 20  # PyTorch's allocator still grows after ResNet's third step.
# The program, the round trip in seconds, and the most that it may take, as a multiple of native.
TARGETS = [
    ("gpt2_training", 0.0, 1.05),
    ("resnet50_resident", 0.0, 1.05),
    ("resnet50_prefetched", 0.0, 1.1),
    ("resnet50_training", 0.0, None),
    ("gpt2_generate", 0.0, 1.1),
    ("gpt2_training", 0.001, 1.1),
    ("gpt2_training", 0.01, 1.25),
]
COUNTED = ("gpt2_training", "resnet50_training", "gpt2_generate")
STARTED = ("resnet50", "efficientnet_b0")
MOST_EXTRA_SECONDS = {"cold": 6, "warm": 3}  # For a first step at 10 ms, beyond a native one.
FIRST_RESULT = "import torch; x = torch.ones(64, 64, device='cuda'); (x @ x).relu().sum().item()"


def pipe(stream: IO[str] | None) -> IO[str]:
    assert stream
    return stream


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator["subprocess.Popen[str]"]:
    pipes = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, bufsize=1) as process:
        try:
            yield process
        finally:
            process.terminate()


def show(name: str, native: float | None, guest: float, unit: str, most: float | None) -> None:
    ratio = f"{native:10.2f} {guest:10.2f} {guest / native:6.2f} x" if native else f"{guest:21.2f}"
    verdict = "" if most is None else f"{most:.2f}: {'met' if guest <= most else 'MISSED'}"
    print(f"{name + ', ' + unit:48} {ratio:30} {verdict}", flush=True)


class Bench:
    def __init__(self, options: argparse.Namespace, address: str) -> None:
        self.wick, self.address, self.is_alone = options.build / "wick", address, options.worker
        self.steps = [sys.executable, str(HERE / "steps.py"), *["--small"] * options.small]
        self.batch = 2 if options.small else 64

    def guest(self, *flags: str, round_trip: float = 0) -> list[str]:
        address = delayed(self.address, round_trip) if round_trip else self.address
        return [str(self.wick), "exec", "--worker", address, *flags, "--"]

    def sides(self) -> list[list[str]]:
        """What goes before a command: for the guest, and then if there is a GPU here, natively."""
        return [self.guest()] if self.is_alone else [self.guest(), []]

    def calls(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            os.symlink(WHEELS / "lib" / "libcudart.so.13", f"{folder}/libcudart.so")
            program = f"{folder}/calls"
            flags = [
                "-O2",
                "-cudart=shared",
                f"-L{folder},{WHEELS}/lib",
                f"-Xlinker=-rpath={WHEELS}/lib",
            ]
            compiler = WHEELS / "bin" / "nvcc"
            subprocess.run(
                [
                    compiler if compiler.exists() else "nvcc",
                    *flags,
                    HERE / "calls.cu",
                    "-o",
                    program,
                ],
                check=True,
            )
            costs = [subprocess.check_output([*side, program]).split() for side in self.sides()]
        for i, (name, most) in enumerate([("CPU for a launch", 1000), ("A local call", 20)]):
            show(name, float(costs[1][i]) if costs[1:] else None, float(costs[0][i]), "ns", most)

    def start(self) -> None:
        def seconds(side: list[str]) -> float:
            start = time.perf_counter()
            subprocess.run([*side, sys.executable, "-c", FIRST_RESULT], check=True)
            return time.perf_counter() - start

        rounds = [[seconds(side) for side in self.sides()] for _ in range(4)]
        guest, *native = map(statistics.median, zip(*rounds[1:], strict=True))
        show(
            "Start to first result",
            native[0] if native else None,
            guest,
            "s",
            native[0] + 1 if native else None,
        )

    def far(self) -> None:
        """A first step, in which the weights go up, cuDNN builds its plans and the allocator grows.

        The worker's own cache is filled first. Cold and warm are of the guest's cache of answers.
        """

        def seconds(side: list[str], model: str, cache: str | Path) -> float:
            command = [
                *side,
                sys.executable,
                str(HERE / "first_steps.py"),
                model,
                f"--batch={self.batch}",
            ]
            settings = os.environ | {"WICK_CACHE_DIR": str(cache)}
            return float(subprocess.check_output(command, env=settings))

        for model in STARTED:
            try:
                seconds(self.guest(), model, "off")
                native = None if self.is_alone else seconds([], model, "off")
                with tempfile.TemporaryDirectory() as cache:
                    for state, allowance in MOST_EXTRA_SECONDS.items():
                        guest = seconds(self.guest(round_trip=0.01), model, cache)
                        label = f"{model} at 10 ms, {state}"
                        show(label, native, guest, "first step s", native and native + allowance)
            except subprocess.CalledProcessError as error:
                print(f"{model} failed with status {error.returncode}", flush=True)

    def waits(self) -> None:
        """From the difference between a short run and a longer one. The first fills the cache."""

        def counts(name: str, steps: int) -> tuple[int, int]:
            command = [*self.guest("--stats"), *self.steps]
            said = subprocess.run(
                command, input=f"{name} {steps}", text=True, capture_output=True, check=True
            ).stderr
            own = re.findall(r"^cuda\w+Synchronize +(\d+)", said, re.MULTILINE)
            total = re.findall(r"^total +\d+ +\d+ +(\d+)", said, re.MULTILINE)
            return sum(map(int, own)), int(total[0])

        def a_step(name: str) -> list[float]:
            lengths = SETTLED, SETTLED, SETTLED + COUNTED_STEPS
            _, few, many = (counts(name, steps) for steps in lengths)
            pairs = zip(few, many, strict=True)
            return [(after - before) / COUNTED_STEPS for before, after in pairs]

        with ThreadPoolExecutor() as pool:
            for name, (own, waits) in zip(COUNTED, pool.map(a_step, COUNTED), strict=True):
                show(name, own, waits, "waits a step", own)

    def speeds(self) -> None:
        """The two sides stay alive and take turns, after some steps that warm them up."""

        def seconds(process: "subprocess.Popen[str]", name: str) -> float:
            print(name, STEPS, file=pipe(process.stdin))
            return float(pipe(process.stdout).readline())

        with contextlib.ExitStack() as stack:
            native = stack.enter_context(running(*self.steps))
            guests = {
                delay: stack.enter_context(running(*self.guest(round_trip=delay), *self.steps))
                for delay in dict.fromkeys(row[1] for row in TARGETS)
            }
            for delay, guest in guests.items():
                for name, _, most in (row for row in TARGETS if row[1] == delay):
                    rounds = [
                        [1e3 * seconds(side, name) for side in (native, guest)]
                        for _ in range(ROUNDS + 1)
                    ]
                    here, there = map(statistics.median, zip(*rounds[1:], strict=True))
                    label = f"{name} at {1e3 * delay:g} ms"
                    show(label, here, there, "ms a step", most and most * here)
                guest.terminate()  # The next needs its room on the GPU.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["calls", "start", "speeds", "waits", "far"])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--small", action="store_true", help="shrink the models")
    parser.add_argument("--worker", help="one that is running already. Nothing then runs natively")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if not (address := options.worker):
            os.environ["WICK_TOKEN"] = secrets.token_hex(32)
            worker = stack.enter_context(
                running(options.build / "wick", "serve", "--listen", "127.0.0.1:0")
            )
            address = pipe(worker.stdout).readline().split()[-1]
        bench = Bench(options, address)
        if subprocess.run([*bench.guest(), "true"]).returncode:
            return print("Skipped: wick exec needs a worker with a GPU")
        print(f"{'':48} {'native':>10} {'guest':>10} {'':8} target")
        for part in options.parts:
            if part != "speeds" or not options.worker:
                getattr(bench, part)()


if __name__ == "__main__":
    main()
