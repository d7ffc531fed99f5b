"""Whether time and memory grow faster than the work, at ten times its size."""

import argparse
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

SAMPLE = Path(__file__).resolve().parents[1] / "samples" / "llama.log"
RUNS = 5

# Each writes its files into the working folder, and gives the words of a wick command.
Case = Callable[[int], str]


def tensor_list(size: int) -> str:
    """The lengths differ, so the tensors share no plan."""
    tensors = {f"t{i}": np.ones(8 + i % 1000, np.float32) for i in range(size)}
    save_file(tensors, "x.safetensors")
    return "run -e y=x/total_norm(x) x=x.safetensors -o y.safetensors"


def repeated(line: str) -> Case:
    def case(size: int) -> str:
        np.save("x.npy", np.ones((8, 16), np.float32))
        Path("graph").write_text("y = x\n" + "".join(f"{line.format(i)}\n" for i in range(size)))
        return "run graph x=x.npy -o y.npy"

    return case


def log(size: int) -> str:
    Path("log").write_text(SAMPLE.read_text() * size)
    return "extract log"


CASES: dict[str, tuple[Case, int]] = {
    "tensors in a list": (tensor_list, 5000),
    "pointwise lines": (repeated("y = sin(y) * {} + x"), 1000),
    "row norms": (repeated("y = softmax(y, -1) * {} + x"), 300),
    "turns of axis": (repeated("y = y - y.mean({} % 2, keepdim=True) * x"), 300),
    "stencil steps": (repeated("y = cat([y[1:], y[:1]]) + cat([y[:, 1:], y[:, :1]], 1) * {}"), 100),
    "summed rolls": (repeated("y = y + cat([x[:, {0} % 15 + 1 :], x[:, : {0} % 15 + 1]], 1)"), 100),
    "dependent gathers": (repeated("y = y.gather(0, (y > {}).long()) * 0.5 + y * 0.5"), 200),
    "copies of a log": (log, 200),
}


def childrens_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: list[str]) -> tuple[float, float]:
    """The least seconds of processor time, and the peak megabytes."""

    def once() -> tuple[float, float]:
        start = childrens_seconds()
        # A child's peak starts at its parent's size, so a small program stands between.
        subprocess.run(
            ["/usr/bin/time", "-f%M", "-opeak", *command], stdout=subprocess.DEVNULL, check=True
        )
        return childrens_seconds() - start, int(Path("peak").read_text()) / 1024

    return min(once() for _ in range(RUNS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    wick = str(parser.parse_args().build.resolve() / "wick")
    os.environ |= {
        "CUDA_VISIBLE_DEVICES": "",
        "WICK_CPU_TIER": "interpret",
        "WICK_NUM_THREADS": "1",
    }
    print("On the CPU's interpreter. Growth leaves out what a size of 1 costs, and 10 is linear.")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, (case, size) in CASES.items():
            least, small, large = (measure([wick, *case(n).split()]) for n in (1, size, 10 * size))
            line = f"{size:6} {name:18}"
            for i, (unit, scale) in enumerate([("ms", 1e3), ("MB", 1)]):
                growth = (large[i] - least[i]) / max(small[i] - least[i], 1 / scale)
                line += (
                    f" {scale * small[i]:7.1f} to {scale * large[i]:7.1f} {unit} {growth:5.1f} x"
                )
            print(line, flush=True)


if __name__ == "__main__":
    main()
