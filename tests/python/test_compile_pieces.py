"""An operator is taken apart where wick fuses the pieces, and only there."""

import pytest
import rule
import torch
from compiling import assert_agrees, compiled, leaf, left_to_aten, outcome
from torch.nn import functional
from torch.utils._pytree import tree_flatten, tree_leaves

import wick
from wick._compile import biases

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def test_an_operator_stays_whole_on_a_device_that_wick_lacks():
    def function(x):
        return x.tril().triu(-1)

    assert left_to_aten(function, torch.randn(4, 4)) == set()
    assert left_to_aten(function, torch.empty(4, 4, device="meta")) == {"tril", "triu"}


SAMPLED = """aminmax count_nonzero nn.functional.channel_shuffle diag_embed eye rot90 addr
    nn.functional.unfold expand_copy"""


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED.split())
def test_pytorchs_samples_of_a_decomposed_operator(device, name):
    from torch.testing._internal.common_methods_invocations import op_db  # It takes seconds.

    (info,) = [x for x in op_db if x.name == name]
    samples = list(info.sample_inputs(device, torch.float64, requires_grad=info.supports_autograd))
    calls = [((x.input, *x.args), x.kwargs) for x in samples[:: 1 + len(samples) // 4]]
    tensors, layout = tree_flatten(calls)
    given = [x for x in tensors if torch.is_tensor(x)]
    op = info.op

    def function(*inputs):
        rest = list(inputs)
        filled = [rest.pop(0) if torch.is_tensor(x) else x for x in tensors]
        return tuple(
            tree_leaves([op(*args, **kwargs) for args, kwargs in layout.unflatten(filled)])
        )

    got, wanted = outcome(compiled(function), given), outcome(function, given)
    torch.testing.assert_close(got, wanted)
    assert not any(map(rule.layout_fault, got[0], wanted[0]))
    assert not {info.aten_name, "im2col"} & left_to_aten(function, *given)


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


def test_a_triton_kernel_writes_to_its_own_output(gpu):
    triton = pytest.importorskip("triton")
    global language
    language = triton.language

    @triton.jit
    def add(source, total):
        at = language.arange(0, 64)
        language.store(total + at, language.load(total + at) + language.load(source + at))

    def function(x, total):
        fresh = x.cos()
        add[(1,)](x, fresh)
        add[(1,)](fresh, total)
        return fresh * total

    inputs = [torch.randn(64, device=gpu) for _ in range(2)]
    assert_agrees(function, *inputs)
    assert not any("copy_" in x.operators for x in wick.explain(function, *inputs).graphs[0].groups)


# ---- Sizes that depend on data ----


@pytest.mark.slow
def test_work_on_a_size_that_depends_on_data_is_fused(device):
    def function(x, limit):
        rows = x[x[:, 0] > limit]
        count = (x[:, 1] > limit).sum().item()
        torch._check(count >= 0)
        kept = functional.silu(rows * 2).softmax(1) + rows.sum(0)
        return kept, torch.arange(count, device=device).sin()

    x = leaf(9, 4, device=device)
    greatest = x[:, 0].detach().msort()
    for limit in (greatest[3], greatest[-2], greatest[-1]):
        assert_agrees(function, x, limit)
    assert not {"mul", "sin", "_softmax", "sum"} & left_to_aten(compiled(function), x, greatest[3])
