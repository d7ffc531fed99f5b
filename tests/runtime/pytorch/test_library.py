"""What libwick.so exports, and what it pulls in."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
LIBRARY = str(Path(os.environ.get("WICK_LIBRARY", ROOT / "build" / "libwick.so")).resolve())


def output_of(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def test_it_exports_the_headers_and_nothing_else():
    header = "".join(path.read_text() for path in (ROOT / "include" / "wick").glob("*.h"))
    declared = set(re.findall(r"^WICK_API [^(]*?(\w+)\(", header, re.MULTILINE))
    symbols = output_of("nm", "--dynamic", "--defined-only", LIBRARY)
    assert {line.split()[-1] for line in symbols.splitlines()} == declared


def test_the_cpu_needs_no_library_of_nvidias():
    program = (
        "import ctypes, sys; wick = ctypes.CDLL(sys.argv[1]); device = ctypes.c_void_p();"
        "assert wick.wick_device_open(b'cpu', ctypes.byref(device)) == 0;"
        "print(open('/proc/self/maps').read())"
    )
    loaded = output_of(sys.executable, "-c", program, LIBRARY)
    assert "libwick" in loaded and not re.search("libcuda|libnvrtc", loaded)


# As when a C extension links libwick.so, and Python imports the package too.
TWO_COPIES = """
import os, sys, libwick, torch

held = []
for path, formula in zip(sys.argv[1:], ["y = x + x", "y = x * x"]):
    os.environ["WICK_LIBRARY"] = path
    libwick.library.cache_clear(), libwick.open_device.cache_clear()
    held.append(libwick.Function(formula, "cpu"))
    print(held[-1](torch.tensor([3.0]))[0].item())
"""


def test_two_copies_in_a_process_each_run_their_own_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("WICK_CPU_TIER", "compile")
    monkeypatch.chdir(Path(__file__).parent)
    copy = shutil.copy(LIBRARY, tmp_path)
    assert output_of(sys.executable, "-c", TWO_COPIES, LIBRARY, copy).split() == ["6.0", "9.0"]
