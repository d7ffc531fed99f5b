"""What the suites share: tests that take `device` run on the CPU, and on a GPU if there is one."""

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="run the wide tests on the GPU too")


def pytest_configure(config):
    config.addinivalue_line("markers", "wide: repeats other tests' ground, with many more kernels")
    for harmless in ("ComplexHalf support", "Casting complex values to real"):
        config.addinivalue_line("filterwarnings", f"ignore:{harmless}")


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
