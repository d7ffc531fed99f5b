"""On a GPU the back end runs products of a few rows itself, and attention of a few queries.

A CPU's graphs are given the same passes here.
"""

import copy
import math

import pytest
import torch
from compiling import assert_agrees, compiled, left_to_aten
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import wick
from wick._compile import layouts, products

pytestmark = pytest.mark.usefixtures("fresh_compiler")
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(products, "fuses_products", lambda device: True)
    monkeypatch.setattr(layouts, "has_tensor_cores", lambda device: True)


def randn(device, *shapes, dtype=torch.float32):
    return [(torch.randn(x, device=device) / 4).to(dtype) for x in shapes]


def assert_as_exact_as_eager(got, wanted, exact):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    # PyTorch traces attention with another stride for a lone query than its kernels give.
    assert got.squeeze().stride() == wanted.squeeze().stride()
    if not torch.allclose(got, wanted, rtol=1.3e-6, atol=1e-5):
        assert (got - exact).abs().max() <= 2 * (wanted - exact).abs().max()


def assert_fused(function, *inputs, **options):
    exact = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    assert_as_exact_as_eager(compiled(function, **options)(*inputs), function(*inputs), exact)
    assert not left_to_aten(function, *inputs)


def gated(x, w, b):
    gate, value = F.linear(x, w, b).chunk(2, -1)
    return F.silu(gate) * value


PRODUCTS = {
    "mm": (torch.mm, (3, 64), (64, 40)),
    "few columns": (lambda w, x: w @ x.t(), (40, 64), (2, 64)),
    "mv": (torch.mv, (40, 64), (64,)),
    "addmv": (torch.addmv, (40,), (40, 64), (64,)),
    "a bias for each row": (torch.addmm, (4, 1), (4, 36), (36, 8)),
    "bmm": (torch.bmm, (5, 2, 32), (5, 32, 64)),
    "baddbmm": (torch.baddbmm, (64,), (5, 1, 32), (5, 32, 64)),
    "gated": (gated, (2, 1, 64), (80, 64), (80,)),
    "alternating": (lambda x, w: (y := x @ w)[:, ::2].relu() * y[:, 1::2], (1, 64), (64, 80)),
    "dequantised": (lambda x, w, s: F.linear(x, w.round() * s), (1, 64), (40, 64), (40, 1)),
}


@slow
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(device, name):
    function, *shapes = PRODUCTS[name]
    dtypes = torch.float32, torch.bfloat16, torch.float16
    assert_fused(function, *randn(device, *shapes, dtype=dtypes[list(PRODUCTS).index(name) % 3]))


def test_a_gated_layer_is_two_launches_and_sees_new_weights(device, counted):
    def layer(x, w, b, down):
        return x + F.linear(gated(x, w, b), down)

    inputs, run = randn(device, (2, 64), (80, 64), (80,), (64, 40)), compiled(layer)
    for _ in range(4):
        inputs[3].add_(1 / 64)
        assert_close(run(*inputs), layer(*inputs))
    with counted(launches=2):
        compiled(layer, options={"replay": False})(*inputs)


@slow
def test_a_result_is_rounded_before_it_is_used(device):
    def excess(x, w):
        return (x @ w).float() - 256

    x = torch.ones(1, 64, dtype=torch.bfloat16, device=device)
    w = torch.full((64, 8), 4, dtype=torch.bfloat16, device=device)
    w[0] = 4.5
    assert torch.equal(compiled(excess)(x, w), torch.zeros(1, 8, device=device))


@slow
def test_what_stays_with_aten(device):
    def three(x, y, w, odd):
        return x @ w, y @ odd, torch.addmm(w[0], y, w, alpha=2)

    inputs = randn(device, (5, 64), (1, 64), (64, 40), (64, 41))
    (graph,) = wick.explain(three, *inputs).graphs
    assert sum(x.calls for x in graph.aten) == 3
    with pytest.raises(RuntimeError, match="dtype"):
        compiled(torch.mm)(inputs[1], inputs[2].half())


@slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients(device, dynamic):
    inputs = [x.requires_grad_() for x in randn(device, (1, 64), (80, 64), (80,))]
    assert_agrees(gated, *inputs, dynamic=dynamic)


# ---- Attention ----


def attend(q, k, v, mask=None):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


@slow
@pytest.mark.parametrize(
    ("heads", "groups", "count", "length", "dtype"),
    [(2, 2, 1, 37, torch.float32), (6, 2, 3, 200, torch.bfloat16), (8, 1, 1, 2500, torch.float16)],
)
def test_attention(device, heads, groups, count, length, dtype):
    shapes = (2, heads, count, 32), (2, groups, length, 32), (2, groups, length, 16)
    inputs = randn(device, *shapes, dtype=dtype)
    hidden = torch.rand(2, 1, count, length, device=device) < 0.3
    bias = torch.randn(hidden.shape, device=device).to(dtype).masked_fill(hidden, -math.inf)
    assert_fused(attend, *inputs, bias if count > 1 else ~hidden)


@slow
def test_a_query_with_no_keys_gives_zeros_and_a_nan_spreads(device):
    q, k, v = randn(device, (1, 3, 1, 32), (1, 3, 40, 32), (1, 3, 40, 32))
    mask = torch.ones(1, 3, 1, 40, dtype=torch.bool, device=device)
    mask[0, 0], k[0, 1, 7, 3] = False, math.nan
    wanted = attend(q.cpu(), k.cpu(), v.cpu(), mask.cpu())
    assert not wanted[0, 0].any() and wanted[0, 1].isnan().all()
    assert_close(compiled(attend)(q, k, v, mask).cpu(), wanted, equal_nan=True)


@slow
def test_a_cache_that_grows(device):
    def step(q, k, v, past_k, past_v):
        k, v = torch.cat((past_k, k), 2), torch.cat((past_v, v), 2)
        return attend(q, k, v), k, v

    run = compiled(step)
    cache = randn(device, (1, 2, 3, 32), (1, 2, 3, 32))
    for _ in range(4):
        new = randn(device, (1, 4, 1, 32), (1, 2, 1, 32), (1, 2, 1, 32))
        got = run(*new, *cache)
        assert_close(got, step(*new, *cache))
        cache = got[1:]


@slow
def test_attention_that_takes_gradients_stays_whole(device):
    inputs = [x.requires_grad_() for x in randn(device, *[(1, 2, 3, 32)] * 3)]
    assert_agrees(attend, *inputs)


@slow
def test_attention_in_a_branch_takes_gradients(device):
    def either(q, k, v):
        return torch.cond(q.sum() > -99, attend, lambda q, k, v: attend(2 * q, k, v), (q, k, v))

    assert_agrees(either, *(x.requires_grad_() for x in randn(device, *[(2, 2, 3, 32)] * 3)))


@slow
@torch.no_grad()
def test_under_autocast(device):
    def step(x, w, k, v):
        return attend(F.linear(x, w).view(1, 2, 1, 32), k, v)

    inputs = randn(device, (1, 64), (64, 64), (1, 1, 50, 32), (1, 1, 50, 32))
    with torch.autocast(device, torch.bfloat16):
        assert_fused(step, *inputs)


# ---- Whole models ----


@slow
def test_generate_gives_eagers_tokens(device):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 200}
    config = transformers.MistralConfig(
        **sizes, num_attention_heads=4, num_key_value_heads=2, sliding_window=64, eos_token_id=None
    )
    model = transformers.MistralForCausalLM(config).to(device).eval()
    prompt = torch.randint(200, (2, 5), device=device)
    options = {"max_new_tokens": 12, "do_sample": False, "cache_implementation": "static"}
    wanted = copy.deepcopy(model).generate(prompt, **options, disable_compile=True)
    settings = transformers.CompileConfig(backend="wick")
    settings._compile_all_devices = True
    before = wick.stats()["launches"]
    assert torch.equal(model.generate(prompt, **options, compile_config=settings), wanted)
    assert wick.stats()["launches"] > before


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 64) for _ in range(3))

    def forward(self, x, returns_one=False):
        q, k, v = (f(x).view(1, 9, 2, 32).transpose(1, 2) for f in self.layers)
        return F.scaled_dot_product_attention(q, k, v), v if returns_one else None


@slow
@pytest.mark.parametrize(("returns_one", "products_left"), [(False, 1), (True, 3)])
@torch.no_grad()
def test_small_products_of_one_input_are_joined(device, returns_one, products_left):
    model, (x,) = Projections().to(device), randn(device, (1, 9, 32))
    run = compiled(model)
    for _ in range(4):
        model.layers[1].weight.mul_(2)
        assert_close(run(x, returns_one), model(x, returns_one), check_stride=True)
    (graph,) = wick.explain(model, x, returns_one).graphs
    assert sum(x.calls for x in graph.aten if x.operators == "addmm") == products_left
