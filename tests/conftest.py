"""What the suites share: tests that take `device` run on the CPU, and on a GPU if there is one."""

import contextlib
import signal

import pytest
import torch
from workers import TOKEN, Worker


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="run the wide tests on the GPU too")


def pytest_configure(config):
    config.addinivalue_line("markers", "wide: repeats other tests' ground, with many more kernels")
    for harmless in ("ComplexHalf support", "Casting complex values to real"):
        config.addinivalue_line("filterwarnings", f"ignore:{harmless}")
    # A shell's background job ignores SIGINT, and the programs that tests interrupt would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        if request.node.get_closest_marker("wide") and not request.config.getoption("--wide"):
            pytest.skip("slow to compile for a GPU: pass --wide")
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def token():
    """The secret of every worker and client, so that none reads or makes the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WICK_TOKEN", TOKEN)
        patch.delenv("WICK_TOKEN_FILE", raising=False)
        patch.delenv("WICK_TIMEOUT", raising=False)
        yield TOKEN


@pytest.fixture(scope="session")
def worker(token, tmp_path_factory):
    """One with no GPU, for the tests that leave it as they found it."""
    with Worker(tmp_path_factory.mktemp("worker")) as shared:
        assert shared.address, shared.log()
        yield shared


@pytest.fixture
def serve(token, tmp_path_factory):
    """`serve(*flags, **environment)` starts a worker that ends with the test."""
    with contextlib.ExitStack() as started:

        def start(*flags, **options):
            own = started.enter_context(
                Worker(tmp_path_factory.mktemp("worker"), *flags, **options)
            )
            assert own.address, own.log()
            return own

        yield start
