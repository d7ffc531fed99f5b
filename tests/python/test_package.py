"""The package in a process of its own."""

import importlib.metadata
import importlib.resources
import subprocess
import sys
import sysconfig
import textwrap

import pytest

import wick


def run(program):
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", textwrap.dedent(program)],
        check=True,
        timeout=120,
    )


def test_it_works_without_pytorch():
    run("""
        import sys
        sys.modules["torch"] = None
        import wick
        assert "numpy" not in sys.modules
        assert wick.stats() == {"compiles": 0, "launches": 0, "fallbacks": 0}
        import numpy as np
        assert wick.fuse(lambda x: (x * wick.total(x).sqrt()).clamp(max=3))([np.ones(4)])[0][0] == 2
        assert wick.foreach.add([np.ones(1)], 2)[0] == 3
    """)


def test_pytorchs_threads_do_the_work_and_a_fork_has_its_own():
    run("""
        import os, pathlib, torch, wick
        def own_threads():
            wick.foreach.add_([x], 1)
            names = pathlib.Path("/proc/self/task").glob("*/comm")
            return [name for name in names if name.read_text() == "wick\\n"]
        x = torch.zeros(1 << 22)
        torch.set_num_threads(3)
        assert not own_threads()
        if os.fork() == 0:
            os._exit(len(own_threads()))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
    """)


def test_it_links_no_pytorch():
    needed = subprocess.run(
        ["ldd", wick._core.__file__], capture_output=True, text=True, check=True
    )
    assert wick._core.__file__.endswith(".abi3.so") and "torch" not in needed.stdout


def test_what_is_installed():
    try:
        version = importlib.metadata.version("wick-runtime")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("wick is on the path, not installed")
    printed = subprocess.check_output(
        [f"{sysconfig.get_path('scripts')}/wick", "--version"], text=True
    )
    assert version == wick.__version__ == printed.split()[-1]
    assert (importlib.resources.files(wick) / "py.typed").is_file()
