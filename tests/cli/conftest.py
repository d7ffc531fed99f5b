"""Fixtures that run the `wick` program in a temporary folder."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = str(Path(os.environ.get("WICK_BINARY", ROOT / "build" / "wick")).resolve())


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WICK_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield BINARY


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, binary):
    info = subprocess.run([binary, "info"], capture_output=True, text=True, check=True).stdout
    if request.param == "cuda" and not re.search(r"^\s*cuda:0 ", info, re.MULTILINE):
        pytest.skip("`wick info` shows no CUDA device")
    return request.param


@pytest.fixture
def wick(binary, tmp_path, monkeypatch):
    """Runs the program, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(*words, status=0, **options):
        options.setdefault("stdout", subprocess.PIPE)
        done = subprocess.run(
            [binary, *words], check=False, stderr=subprocess.PIPE, text=True, **options
        )
        assert done.returncode == status, done.stderr
        return done

    return call


@pytest.fixture
def run(wick, device):
    """`wick run -e FORMULA ARGUMENTS`, where spaces separate the arguments."""

    def call(formula, arguments="", **options):
        return wick("run", "-e", formula, *arguments.split(), "--device", device, **options)

    return call


@pytest.fixture
def refused(run):
    """Gives the error of a run that must fail and change no file."""

    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def call(formula, arguments="", status=1, **options):
        before = snapshot()
        done = run(formula, arguments, status=status, **options)
        assert snapshot() == before
        assert done.stdout == ""
        return done.stderr

    return call
