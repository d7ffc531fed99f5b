"""Fixtures that run the `wick` program in a temporary folder."""

import re
import subprocess
from pathlib import Path

import pytest
from workers import BINARY


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WICK_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield BINARY


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        # Through a worker, these would take a minute.
        is_slow = metafunc.module.__name__ in ("test_bench", "test_run_large")
        names = ["cpu", "cuda"] if is_slow else ["cpu", "cuda", "worker"]
        names = getattr(metafunc.module, "DEVICES", names)
        metafunc.parametrize("device", names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request, binary):
    if request.param == "worker":
        return request.getfixturevalue("worker").url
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
