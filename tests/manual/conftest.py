"""A user's machine, on which the manual's commands and the examples run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from workers import BUILD, PATIENCE, ROOT, environment

sys.path.append(str(ROOT / "tests/tools/cli"))  # For nvidia_tools.

from nvidia_tools import KERNELS, nvcc, targets  # noqa: E402


@pytest.fixture
def shell(tmp_path, token):
    """Runs a command, or a line of shell, with `wick` and `python` on the path."""
    path = os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(*words, **settings):
        command = words if len(words) > 1 else ["bash", "-euo", "pipefail", "-c", str(*words)]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment(PATH=path, **settings),
            capture_output=True,
            text=True,
            timeout=5 * PATIENCE,
        )
        assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run


@pytest.fixture(scope="session")
def cuda_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    flags = ["-shared", "-cudart=none", "-DWORDS=2", "-DLAUNCH=launch", *targets("sm_80", "sm_90")]
    nvcc(*flags, KERNELS / "twin.cu", "-o", "libkernels.so", cwd=folder)
    return folder / "libkernels.so"
