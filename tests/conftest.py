"""What the suites share: tests that take `device` run on the CPU, and on a GPU if there is one."""

import contextlib
import gc
import os
import signal

# A stored graph would hide the passes from the tests that alter or watch them, and from any test
# that runs twice. PyTorch reads this as it is imported.
os.environ.setdefault("TORCHINDUCTOR_AUTOGRAD_CACHE", "0")

import pytest
import slow_list
import torch
from workers import TOKEN, Worker

# The compiler checks every plan that a test makes, here and in the programs that tests start.
os.environ.setdefault("WICK_VERIFY", "1")


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="run the wide tests on the GPU too")


def pytest_configure(config):
    config.addinivalue_line("markers", "wide: repeats other tests' ground, with many more kernels")
    config.addinivalue_line("markers", "slow: left to `make test-all`, like all in slow.txt")
    for harmless in ("ComplexHalf support", "Casting complex values to real"):
        config.addinivalue_line("filterwarnings", f"ignore:{harmless}")
    # A shell's background job ignores SIGINT, and the programs that tests interrupt would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # Before -m and -k drop any test.
def pytest_collection_modifyitems(config, items):
    config.stash[slow_list.COLLECTED] = [item.nodeid for item in items]
    entries = slow_list.read(slow_list.LIST.read_text())
    for item in items:
        if slow_list.is_slow(entries, item.nodeid):
            item.add_marker("slow")


def pytest_collection_finish():
    # Hundreds of tests collect garbage, and each would visit every object that the imports made.
    gc.collect()
    gc.freeze()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        if request.node.get_closest_marker("wide") and not request.config.getoption("--wide"):
            pytest.skip("slow to compile for a GPU: pass --wide")
    return request.param


@pytest.fixture(autouse=True)
def _device_first(request):
    """So a test that is skipped for want of a GPU does not set up its other fixtures."""
    if "device" in request.fixturenames:
        request.getfixturevalue("device")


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
