"""Workers whose GPUs are a double, and CUDA programs to run on them."""

import contextlib
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tools" / "cli"))  # For nvidia_tools.

from doubles import DoubledWorker, build_double, build_programs  # noqa: E402


@pytest.fixture(scope="session")
def double(tmp_path_factory):
    folder = tmp_path_factory.mktemp("double")
    build_double(folder)
    return folder


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """Its argument names a check or an action of programs/."""
    folder = tmp_path_factory.mktemp("programs")
    build_programs(folder)
    return folder / "shared"


@pytest.fixture(scope="session")
def far(double, token, tmp_path_factory):
    """A worker for the tests that leave it as they found it, apart from its cache."""
    with DoubledWorker(tmp_path_factory.mktemp("worker"), double) as shared:
        yield shared


@pytest.fixture
def serve_double(double, token, tmp_path_factory):
    """`serve_double(*flags, **environment)` starts a worker that ends with the test."""
    with contextlib.ExitStack() as started:
        yield lambda *flags, **settings: started.enter_context(
            DoubledWorker(tmp_path_factory.mktemp("worker"), double, *flags, **settings)
        )
