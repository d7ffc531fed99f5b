"""What libwick.so exports, and what it pulls in."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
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
