"""Adds to src/forward/stand_ins/*.txt the name of every function in each of NVIDIA's libraries.

A program does not load unless each name that it imports exists. Run this in an environment that
has requirements-newest.txt. The names that only older versions have stay.
"""

import re
import subprocess
import sysconfig
from pathlib import Path

WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"
LISTS = Path(__file__).resolve().parents[1] / "src" / "forward" / "stand_ins"

# The driver's libraries come in no wheel. Their headers show the older forms only on request.
HEADERS = {
    "libcuda.so.1": ("cuda.h", r"cu[A-Z]\w+", "__CUDA_API_VERSION_INTERNAL"),
    "libnvidia-ml.so.1": ("nvml.h", r"nvml[A-Z]\w+", "NVML_NO_UNVERSIONED_FUNC_DEFS"),
}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def declared(header: str, name: str, macro: str) -> set[str]:
    path = WHEELS / "cu13" / "include" / header
    text = output_of("cc", "-E", path) + output_of("cc", "-E", f"-D{macro}", path)
    return set(re.findall(rf"\b({name})\s*\(", text))


def exported(file: str) -> set[str]:
    (path,) = WHEELS.glob(f"*/lib/{file}")
    symbols = output_of("nm", "--dynamic", "--defined-only", path)
    return set(re.findall(r" (?:T |W (?=nccl))(\w+)", symbols))  # NCCL's are weak, for profilers.


def functions_of(file: str) -> set[str]:
    return declared(*HEADERS[file]) if file in HEADERS else exported(file)


if __name__ == "__main__":
    for listing in LISTS.glob("lib*.txt"):
        names = functions_of(listing.stem) | set(listing.read_text().split())
        listing.write_text("".join(f"{name}\n" for name in sorted(names)))
