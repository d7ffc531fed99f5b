"""A pointwise operator is one row of ops.def and one of spellings.def, and then works everywhere.

xlog1py has no other code. Each way of reaching it is held to PyTorch's torch.special.xlog1py.
"""

import math
from ctypes import byref, c_int32, c_size_t, c_void_p

import libwick
import pytest
import torch
from test_fallbacks import in_pytorch, logged  # noqa: F401

import wick

xlog1py = torch.special.xlog1py

IR = """graph(%x : Tensor, %y : Tensor):
  %z : Tensor = aten::special_xlog1py(%x, %y)
  return (%z)
"""


class Built(libwick.Function):
    """Made with the builder of wick.h, and no text."""

    def __init__(self, device):
        self.device, self.handle, self.result_count = device, c_void_p(), 1
        self.library = c = libwick.library()
        graph = c_void_p()
        libwick.check(c.wick_graph_create(byref(graph)))
        inputs = libwick.array(c_int32, [c.wick_graph_input(graph, name) for name in (b"x", b"y")])
        c.wick_graph_result(
            graph, b"z", c.wick_graph_op(graph, b"xlog1py", inputs, None, c_size_t(2))
        )
        status = c.wick_compile(graph, libwick.open_device(device), None, byref(self.handle))
        c.wick_graph_destroy(graph)
        libwick.check(status)


def every_pair(dtype, device):
    """log1p has its pole at -1. A zero `x` hides that, and the NaN below it, but not a NaN `y`."""
    values = [0, 1, -1, -2, 7]
    if dtype.is_floating_point:
        values += [-0.0, 1e-7, -1e-7, 0.3, -0.999, 6e4, math.inf, -math.inf, math.nan]
    values = torch.tensor(values, dtype=dtype, device=device)
    return [grid.contiguous() for grid in torch.meshgrid(values, values, indexing="ij")]


def assert_right(got, x, y):
    # No absolute tolerance, which would pass log(1 + y) for a tiny y.
    wanted = xlog1py(x, y)
    limits = torch.finfo(wanted.dtype)
    torch.testing.assert_close(
        got, wanted, rtol=4 * limits.eps, atol=limits.tiny * limits.eps, equal_nan=True
    )


each_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int32], ids=str
)


@each_dtype
def test_from_c(device, dtype):
    x, y = every_pair(dtype, device)
    assert_right(*Built(device)(x, y), x, y)


@each_dtype
@pytest.mark.parametrize("text", ["torch.special.xlog1py(x, y)", IR], ids=["formula", "ir"])
def test_from_text(device, dtype, text):
    x, y = every_pair(dtype, device)
    assert_right(*libwick.Function(text, device)(x, y), x, y)


@each_dtype
def test_from_fuse(device, dtype, counted):
    x, y = every_pair(dtype, device)
    fused = wick.fuse(lambda x, y: torch.special.xlog1py(x, y), strict=True)
    for operands in ((x, y), (x, 2.5), (0, y)):
        with counted(launches=1):
            assert_right(fused(*operands), *operands)


@each_dtype
def test_from_the_back_end(device, dtype, counted, fresh_compiler):
    x, y = every_pair(dtype, device)
    compiled = torch.compile(lambda x, y: xlog1py(-x, y).clone(), backend="wick", fullgraph=True)
    compiled(x, y)
    with counted(launches=1), torch.profiler.profile() as seen:
        got = compiled(x, y)
    names = {event.name for event in seen.events() if "log1p" in event.name}
    assert [name.rpartition("_")[0] for name in names] == ["wick_xlog1py_neg"]
    assert_right(got, -x, y)


@each_dtype
def test_its_fallback_runs_in_pytorch(device, dtype, logged):  # noqa: F811
    x, y = every_pair(dtype, device)
    _, block, inputs = logged("return xlog1py(x, y)", {"x": x, "y": y}, device)
    assert "aten::special_xlog1py" in block
    assert_right(*in_pytorch(block, inputs), x, y)
    assert_right(*libwick.Function(block, device)(*inputs), x, y)
