"""Times `wick fatbin` beside cuobjdump, on a library that is in the page cache."""

import argparse
import os
import shutil
import statistics
import subprocess
import sysconfig
import time
from pathlib import Path

WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13"


def anonymous_bytes(process: int) -> int:
    """The heap and the stacks. The file's own pages are mapped, and are the kernel's to drop."""
    with open(f"/proc/{process}/status") as status:
        return 1024 * sum(int(line.split()[1]) for line in status if line.startswith("RssAnon"))


def run(command: list[str], watches: bool) -> tuple[float, int]:
    """Seconds, and the most memory that was seen."""
    start, most = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while watches and process.poll() is None:
            most = max(most, anonymous_bytes(process.pid))
            time.sleep(0.002)
    if process.returncode:
        raise SystemExit(f"{command[0]} failed")
    return time.perf_counter() - start, most


def measure(name: str, command: list[str]) -> float:
    """The median of five runs, after one that watches the memory. A long one is not repeated."""
    seconds, most = run(command, watches=True)
    if seconds < 30:
        seconds = statistics.median(run(command, watches=False)[0] for _ in range(5))
    print(f"{name:32} {seconds:8.3f} s {most / 1e6:8.0f} MB", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", nargs="?", default=str(WHEELS / "lib" / "libcublasLt.so.13"))
    parser.add_argument("--build", type=Path, default=Path("build"))
    options = parser.parse_args()
    cuobjdump = shutil.which("cuobjdump", path=WHEELS / "bin") or "cuobjdump"
    print(f"{Path(options.library).name}, on {len(os.sched_getaffinity(0))} processors")
    for action, flags in (
        ("list", ["--list-elf"]),
        ("kernels", ["--dump-resource-usage", "--dump-elf"]),
    ):
        ours = measure(
            f"wick fatbin {action}",
            [str(options.build / "wick"), "fatbin", action, options.library],
        )
        for flag in flags:
            theirs = measure(f"cuobjdump {flag}", [cuobjdump, flag, options.library])
            print(f"{'':32} {theirs / ours:8.1f} x wick's time")


if __name__ == "__main__":
    main()
