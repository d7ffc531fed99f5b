"""An operator is taken apart where wick fuses the pieces, and only there."""

import pytest
import torch
from compiling import assert_agrees, compiled, leaf, left_to_aten
from torch.nn import functional

import wick
from wick._compile import biases

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def test_an_operator_stays_whole_on_a_device_that_wick_lacks():
    def function(x):
        return x.tril().triu(-1)

    assert left_to_aten(function, torch.randn(4, 4)) == set()
    assert left_to_aten(function, torch.empty(4, 4, device="meta")) == {"tril", "triu"}


# With the shapes of the input and of the weight.
CONVOLUTIONS = {
    "plain": (functional.conv2d, (2, 3, 6, 5), (4, 3, 3, 3)),
    "depthwise": (lambda *x: functional.conv2d(*x, groups=4), (2, 4, 6, 5), (4, 1, 3, 3)),
    "transposed": (lambda *x: functional.conv_transpose2d(*x, 2), (2, 3, 6, 5), (3, 4, 3, 3)),
    "of one axis": (functional.conv1d, (3, 6), (4, 3, 2)),
    "of three axes": (functional.conv3d, (2, 3, 4, 4, 4), (4, 3, 2, 2, 2)),
}


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(biases, "adds_bias_separately", lambda device: True)


def fused_in(function, *inputs):
    graphs = wick.explain(function, *inputs).graphs
    return [[x.operators.split() for x in graph.groups] for graph in graphs]


@pytest.mark.parametrize(
    "name", [x if x == "plain" else pytest.param(x, marks=pytest.mark.slow) for x in CONVOLUTIONS]
)
def test_a_convolutions_bias_fuses_with_its_neighbours(device, as_on_a_gpu, name):
    convolve, *shapes = CONVOLUTIONS[name]

    def function(x, w, b):
        return convolve(x, w, b).relu()

    inputs = [leaf(*shape, device=device) for shape in (*shapes, [4])]
    assert_agrees(function, *inputs, dynamic=name == "transposed")
    (forward,), (backward,) = fused_in(function, *inputs)
    assert {"add", "relu"} <= set(forward) and "sum" in backward and len(backward) > 1


@pytest.mark.slow
def test_a_depthwise_kernel_keeps_a_bias_that_would_fuse_with_nothing(device, as_on_a_gpu):
    convolve, *shapes = CONVOLUTIONS["depthwise"]
    inputs = [leaf(*shape, device=device).detach() for shape in (*shapes, [4])]
    assert fused_in(convolve, *inputs) == [[]]
    inputs[2].requires_grad_()
    assert_agrees(convolve, *inputs)


# ---- Operators of the user's own that write to a tensor ----

addresses = []


@torch.library.custom_op("wick_tests::add_into", mutates_args=["total"])
def add_into(x: torch.Tensor, total: torch.Tensor) -> None:
    addresses.append(total.data_ptr())
    total += x


def test_a_custom_operator_writes_to_an_input_and_not_to_a_copy(device):
    def function(x, total):
        add_into(x.sin(), total)
        add_into(x, total)
        return total * 2

    x, total = (torch.randn(50, device=device) for _ in range(2))
    assert_agrees(function, x, total)
    addresses.clear()
    compiled(function)(x, total)
    assert addresses == [total.data_ptr()] * 2


@pytest.mark.slow
def test_a_custom_operator_gets_a_copy_of_what_is_still_read(device):
    def function(x, total):
        before, fresh, same = total.exp(), torch.ones_like(x), torch.ones_like(x)
        add_into(x, total)
        between = total.sin()
        add_into(same, fresh)
        add_into(fresh, total[:])
        alone = x.cos()
        add_into(x, alone)
        return (before * between * total).msort(), fresh + same, alone

    assert_agrees(function, *(torch.randn(50, device=device) for _ in range(2)))
