"""Workers whose GPUs are a double, and CUDA programs to run on them."""

import contextlib
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "tools" / "cli"))  # For nvidia_tools.

from doubles import DoubledWorker, build_double, build_programs, started  # noqa: E402
from nvidia_tools import WHEELS  # noqa: E402
from talking import COMMAND, Guest  # noqa: E402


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
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **settings: stack.enter_context(
            DoubledWorker(tmp_path_factory.mktemp("worker"), double, *flags, **settings)
        )


@pytest.fixture
def join():
    """`join(worker, *lines)` starts a guest that ends with the test, and has it do those."""
    with contextlib.ExitStack() as stack:
        yield lambda worker, *lines, **settings: Guest(
            stack.enter_context(started(worker, *COMMAND, **settings))
        ).do(*lines)


@pytest.fixture(params=["double", "gpu"])
def lend(request):
    """`lend(*flags)` starts a worker, on the double and on a real GPU."""
    if request.param == "double":
        serve = request.getfixturevalue("serve_double")
        return partial(serve, WICK_LIBNVRTC=WHEELS / "lib" / "libnvrtc.so.13")
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return lambda *flags: request.getfixturevalue("serve")(*flags, gpu=True)
