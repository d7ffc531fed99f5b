"""Higher-order operators under torch.compile(backend="wick")."""

import pytest
import torch
from compiling import assert_agrees, compiled, leaf, left_to_aten, outcome
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.compiler import nested_compile_region
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

import wick
from wick import _compile
from wick._compile import flex

pytestmark = pytest.mark.usefixtures("fresh_compiler")
slow = pytest.mark.slow


@nested_compile_region
def block(x, w):
    return functional.layer_norm(functional.silu(x @ w.t()), x.shape[-1:]) + x


@nested_compile_region
def nested_block(x, w):
    return block(x, w).tanh()


def branch(x, w):
    return torch.cond(x.sum() > 0, lambda x: (x @ w).sin(), lambda x: x.softmax(1) * w[0], (x,))


def loop(x, w):
    def body(i, x):
        return i + 1, (x @ w).tanh() * 0.5 + x

    return while_loop(lambda i, _: i < 3, body, (torch.zeros((), device=x.device).long(), x))[1]


def recurrence(x, w):
    def cell(state, row):
        state = (state @ w + row).tanh()
        return state, state.exp()

    return scan(cell, torch.zeros_like(x[0]), x)


CASES = {
    "regions": lambda x, w: block(block(block(x, w), w * 2), w.t().contiguous()),
    "regions in regions": lambda x, w: nested_block(nested_block(x, w), w),
    "a region in a checkpoint": lambda x, w: checkpoint(
        lambda x: block(block(x, w), w), x, use_reentrant=False
    ),
    "cond": lambda x, w: branch(x.abs(), w),
    "cond's other branch": lambda x, w: branch(-x.abs(), w),
    "while_loop": loop,
    "scan": recurrence,
    "map": lambda x, w: map_rows(lambda row, w: (row @ w).softmax(0), x, w),
}


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [
        ("regions", False),
        *(pytest.param(name, False, marks=slow) for name in CASES if name != "regions"),
        *(pytest.param(name, True, marks=slow) for name in ("regions", "cond")),
    ],
)
def test_subgraphs_agree_and_are_fused(device, name, dynamic):
    inputs = leaf(5, 6, device=device), leaf(6, 6, device=device)
    assert_agrees(CASES[name], *inputs, dynamic=dynamic)
    if not dynamic:
        graphs = wick.explain(compiled(CASES[name]), *inputs).graphs
        inner = [x for x in graphs if "subgraph" in x.name]
        for direction in ("forward", "backward"):
            assert sum(x.launches for x in inner if direction in x.name) > 0
        # A loop's backward pass counts its rounds in ATen, with a number or two.
        assert {x.operators for graph in inner for x in graph.aten if x.bytes > 100} <= {"mm"}


@slow
def test_an_associative_scan_is_unrolled_and_fused(device):
    def function(x):
        def combine(a, b):
            return [a * b + a + b]

        return torch.ops.higher_order.associative_scan(combine, [x], ())[0]

    x = torch.rand(11, 3, dtype=torch.float64, device=device)
    torch.testing.assert_close(compiled(function)(x), (x + 1).cumprod(0) - 1)
    assert not {"associative_scan", "mul", "add"} & left_to_aten(function, x)


def test_a_region_is_compiled_once(monkeypatch):
    names = []
    original = _compile._compile

    def watched(module, name, *rest, **options):
        names.append(name)
        return original(module, name, *rest, **options)

    monkeypatch.setattr(_compile, "_compile", watched)
    compiled(lambda x, w: block(block(block(x, w), w), w))(torch.ones(5, 6), torch.ones(6, 6))
    assert names == ["inference", "inference, subgraph"]


@slow
def test_a_backward_pass_spares_the_inputs_and_results_that_a_region_saved(device):
    squash = nested_compile_region(lambda x: (x.t() * x).tanh())

    def function(x, y):
        return squash(x * 2).sum(), squash(y)

    assert_agrees(function, leaf(40, 40, device=device), leaf(40, 40, device=device))


@slow
def test_a_region_may_update_its_input(device):
    @nested_compile_region
    def count(x, total):
        total.add_(x.exp())
        return x.cos()

    with torch.no_grad():
        inputs = [leaf(4, 5, device=device).detach() for _ in range(2)]
        assert_agrees(lambda x, total: count(count(x, total), total), *inputs)


@slow
def test_each_call_of_a_region_has_its_own_dropout_mask(device):
    drop = nested_compile_region(lambda x: functional.dropout(x, 0.5))
    x = torch.ones(40, 40, device=device, requires_grad=True)
    first, second = compiled(lambda x: (drop(x), drop(x)))(x)
    (first + 4 * second).sum().backward()
    assert not torch.equal(first, second)
    torch.testing.assert_close(x.grad, (first + 4 * second).detach())


# ---- flex_attention ----


def two_flex_layers(q, k, v, slopes, documents):
    def score(s, b, h, i, j):
        return 5 * (s / 5).tanh() + slopes[h] * (j - i)

    def is_shown(b, h, i, j):
        return (j <= i) & (documents[i] == documents[j])

    mask = create_block_mask(is_shown, None, None, q.shape[2], k.shape[2], device=q.device)
    for _ in range(2):
        q = flex_attention(q.sin(), k, v, score, mask)
    return q * 2


def flex_inputs(device, length=160):
    tensors = [torch.randn(2, 2, length, 16, device=device) for _ in range(3)]
    tensors.append(torch.rand(2, device=device) / 50)
    # PyTorch has no backward pass for a CPU.
    tensors = [x.requires_grad_(device != "cpu") for x in tensors]
    return *tensors, torch.arange(length, device=device) // 70


@slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_runs_pytorchs_kernel(device, monkeypatch):
    compiles = []
    original = flex._compiled_by_inductor
    monkeypatch.setattr(
        flex, "_compiled_by_inductor", lambda *x: compiles.append(0) or original(*x)
    )
    inputs = flex_inputs(device)
    got, wanted = outcome(compiled(two_flex_layers), inputs), outcome(two_flex_layers, inputs)
    torch.testing.assert_close(got[0], wanted[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(got[1], wanted[1], atol=1e-3, rtol=1e-3)
    assert len(compiles) == (1 if device == "cpu" else 2)


@slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_warns_if_pytorch_has_no_kernel_for_it(falls_back):
    q = torch.randn(1, 2, 8, 16, dtype=torch.float64)
    with falls_back("stores every score"):
        got = compiled(lambda q: flex_attention(q, q, q))(q)
    torch.testing.assert_close(got, functional.scaled_dot_product_attention(q, q, q))
