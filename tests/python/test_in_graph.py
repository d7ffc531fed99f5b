"""Inside torch.compile, wick's functions are part of the graph."""

import pytest
import torch
from compiling import leaf
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import wick
from wick._values import leaves_of, map_tree

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def plain_norm(x, w, eps=1e-6):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * w


SCALE = torch.tensor(3.0)
rms_norm = wick.fuse(plain_norm)
parsed_norm = wick.parse("x * rsqrt((x * x).mean(-1, True) + eps) * w")
parsed_clipping = wick.parse(
    "n = total(g * g).sqrt(); p -= (1 - keep) * g / n.clamp(min=1.0); return n, total_mean(p)"
)
parsed_skipping = wick.parse("skip_if(flag); x += 1; return")


@wick.fuse
def clipped_sgd(p, g, lr, steps):
    steps += 1
    g *= 2  # This must happen once, though each position stops at both totals after it.
    norm = wick.total(g * g).sqrt()
    p -= lr * g / norm.clamp(min=1.0) / steps
    return norm, wick.total(p, "max"), p * 2, norm * lr


@wick.fuse
def by_rank(x):
    return {"sum": x.sum(-1) if x.ndim > 1 else -x, "kind": "rank"}


@wick.fuse
def partly_shared(x, w):
    return x * w, w * 2, w * x.numel()


@wick.fuse
def nested(x, w):
    return rms_norm(x, w) / wick.total(x.abs())


@wick.fuse
def with_a_formula(x, w):
    return parsed_norm(x, 0.1, w) * 2, x.data.sum() + 1, wick.total(x) * SCALE


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(1, 2, 4))

    @wick.fuse
    def forward(self, x):
        return plain_norm(x, self.weight)


CALLS = {
    "a function": lambda xs, ys, w: rms_norm(xs[0] + 1, w, eps=1e-3).sin(),
    "lists": lambda xs, ys, w: rms_norm(xs, w, [1e-3, 0.1]),
    "empty lists": lambda xs, ys, w: (rms_norm([], w), w + 1),
    "branches": lambda xs, ys, w: by_rank(xs),
    "a shared result": lambda xs, ys, w: partly_shared(xs, w),
    "totals and updates": lambda xs, ys, w: clipped_sgd(xs, ys, [0.1, 0.2], w[0]),
    "one in another": lambda xs, ys, w: (nested(xs, w), nested(xs[0], w)),
    "a formula": lambda xs, ys, w: (parsed_norm(xs[0], w=w, eps=0.1), parsed_norm(xs, 0.1, w)),
    "a formula's totals": lambda xs, ys, w: parsed_clipping(ys, xs, 0.9),
    "a skip": lambda xs, ys, w: (parsed_skipping(w[0] == w[0], xs), parsed_skipping(w[0] > 9, ys)),
    "foreach": lambda xs, ys, w: (
        wick.foreach.addcmul(xs, ys, ys, value=2),
        wick.foreach.add(xs, w, alpha=3),
        wick.foreach.where(wick.foreach.gt(xs, 0), xs, ys),
        wick.foreach.norm(xs, 1),
        wick.foreach.sum(ys, torch.float32),
        wick.foreach.clone(xs),
    ),
    "foreach in place": lambda xs, ys, w: (
        wick.foreach.lerp_(xs, ys, 0.25),
        wick.foreach.mul_(inputs=ys, scalars=[2, 3]),
        wick.foreach.addcmul_(xs, ys, ys, w[:2]),
        wick.foreach.copy_(ys, xs),
    ),
}
UPDATING = ("totals and updates", "a formula's totals", "a skip", "foreach in place")
QUICK = ("a function", "a formula's totals")


def outcome(function, inputs, trains):
    inputs = map_tree(lambda x: x.detach().clone().requires_grad_(trains), inputs)
    results = function(*inputs)
    outputs = [x for x in leaves_of(results) if torch.is_tensor(x) and x.requires_grad]
    if trains:
        sum(x.sin().sum() for x in outputs).backward()
    numbers = map_tree(lambda x: hash(x) if isinstance(x, str) else x, results)
    return numbers, inputs, map_tree(lambda x: x.grad, inputs)


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        pytest.param(x, y, marks=[] if x in QUICK and y == "eager" else pytest.mark.slow)
        for x in CALLS
        for y in ("eager", "wick")
        if y == "wick" or x in QUICK
    ],
)
def test_a_call_is_in_the_graph_and_gives_what_it_does_outside(device, name, backend):
    pair = [leaf(3, 4, device=device), leaf(4, device=device)]
    inputs = pair, [torch.rand_like(x) for x in pair], torch.rand_like(pair[1]) + 1
    trains = name not in UPDATING
    wanted = outcome(CALLS[name], inputs, trains)
    got = outcome(torch.compile(CALLS[name], backend=backend, fullgraph=True), inputs, trains)
    assert_close(got, wanted)


def graph_of(function, *inputs):
    graphs = []
    torch.compile(function, backend=lambda x, _: graphs.append(x) or x, fullgraph=True)(*inputs)
    (module,) = graphs
    return [node.target for node in module.graph.nodes if node.op != "placeholder"]


@pytest.mark.slow
def test_in_a_checkpoint_under_autocast_with_a_tuple_of_sizes(device):
    norm = wick.fuse(lambda x, sizes: functional.layer_norm(x, sizes) / wick.total(x.abs()))

    def step(x):
        with torch.autocast(device, torch.bfloat16):
            return checkpoint(norm, x, (4,), use_reentrant=False)

    inputs = [leaf(3, 4, device=device)]
    got = outcome(torch.compile(step, backend="wick", fullgraph=True), inputs, trains=True)
    assert_close(got, outcome(step, inputs, trains=True))


def test_the_decorator_leaves_the_graph_as_it_is():
    inputs = leaf(3, 4), leaf(4)
    decorated = graph_of(lambda x, w: rms_norm(x + 1, w), *inputs)
    assert decorated == graph_of(lambda x, w: plain_norm(x + 1, w), *inputs)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda x: x, nn.Sequential, lambda x: x.forward])
def test_a_module_whose_forward_is_fused(device, wrap):
    layer, x = Layer().to(device), torch.randn(3, 4, device=device)
    got, wanted = torch.compile(wrap(layer), backend="aot_eager", fullgraph=True)(x), layer(x)
    assert_close(got, wanted)
    assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in (got, wanted)))


@pytest.mark.slow
def test_each_function_that_is_compiled_by_itself_has_its_own_limit_of_recompiles():
    with torch._dynamo.config.patch(recompile_limit=1):
        for function in (lambda x: x + 1, lambda x: x * 3):
            compiled = torch.compile(wick.fuse(function), backend="eager", fullgraph=True)
            assert compiled(torch.ones(1)) == function(1)


@pytest.mark.slow
def test_numbers_and_sizes_that_change(device):
    def step(xs, w, eps):
        return parsed_norm(xs, eps, w), wick.foreach.mul(xs, eps), rms_norm(xs, w, eps)

    compiled = torch.compile(step, backend="wick", fullgraph=True)
    for rows, eps in ((3, 0.1), (5, 0.2), (6, 0.3)):
        inputs = [torch.randn(rows, 4, device=device)], torch.randn(4, device=device), eps
        assert_close(compiled(*inputs), step(*inputs))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_a_formula_inside_a_function_on_lists_gives_each_position_its_own(count):
    xs, w = [torch.randn(3, 4) for _ in range(count)], torch.randn(4)
    compiled = torch.compile(with_a_formula, backend="aot_eager", fullgraph=True)
    normed, sums, scaled = compiled(xs, w)
    assert_close(normed, [plain_norm(x, w, 0.1) * 2 for x in xs])
    assert_close(sums, [x.sum() + 1 for x in xs])
    assert count == 1 or torch.allclose(scaled, torch.cat(xs).sum() * 3, atol=1e-4)


@pytest.mark.slow
def test_random_numbers_before_a_total_are_drawn_once():
    @wick.fuse
    def share(x):
        dropped = functional.dropout(x)
        return dropped / wick.total(dropped)

    xs = [torch.ones(1000), torch.ones(500)]
    shares = torch.compile(lambda xs: share(xs), backend="aot_eager", fullgraph=True)(xs)
    assert_close(torch.cat(shares).sum(), torch.tensor(1.0))
    of_shared = wick.fuse(lambda _, w: functional.dropout(w))
    first, second = torch.compile(of_shared, backend="aot_eager", fullgraph=True)(xs, xs[0] + 1)
    assert not torch.equal(first, second)


@pytest.mark.slow
def test_a_formulas_random_numbers_follow_its_seed(device):
    noise = wick.parse(
        "return randn_like(x, seed=seed) + arange(x.size(0)) * 0, rand([x.size(0)], seed=seed), "
        "native_dropout(x, 0.25, True, seed)[0]"
    )
    compiled = torch.compile(lambda xs, seed: noise(xs, seed), backend="wick", fullgraph=True)
    xs = [torch.ones(20_000, device=device)] * 2
    first, other, again = (compiled(xs, torch.tensor(seed, device=device)) for seed in (1, 2, 1))
    assert_close(first, again, rtol=0, atol=0)
    for own, others, mean in zip(first, other, (0, 0.5, 1), strict=True):
        assert not torch.equal(*own) and not torch.equal(own[0], others[0])
        assert abs(own[0].mean() - mean) < 0.05  # Seven standard deviations, or more.


@pytest.mark.slow
def test_a_break_inside_the_function_is_a_break_like_any_other(falls_back):
    @wick.fuse
    def broken(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x / wick.total(x)

    compiled, x = torch.compile(lambda x: broken(x), backend="eager"), torch.ones(2)
    assert_close(compiled(x), x / 2)
    with falls_back("graph_break"):
        assert_close(compiled([x, x]), [x / 4, x / 4])


@pytest.mark.parametrize(
    "formula",
    [
        "z = x + y; x *= 3; return widen(z.to(bfloat16).t()), widen(total(x * y))",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in (
                "z = x + y; return z, widen(z * 2), widen(softmax(x * y, 1))",
                "x += y; y *= y; return widen(x), widen(y * 2)",
                "x.copy_(y.float() * 1.001); w = widen(x); w += y; return w, widen(x)",
            )
        ),
    ],
)
def test_widen_reads_a_half_before_it_is_rounded(device, formula):
    parsed = wick.parse(formula)
    inputs = [[torch.randn(4, 6, device=device).bfloat16() for _ in range(2)] for _ in range(2)]
    compiled = torch.compile(lambda x, y: parsed(x=x, y=y), backend="eager", fullgraph=True)
    assert_close(outcome(compiled, inputs, False), outcome(parsed, inputs, False))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "formula"),
    [
        (torch.bfloat16, "stochastic_round(x + y, seed)"),
        (torch.float16, "z = x * 1; z += y; z.stochastic_round_(seed); return z"),
    ],
)
def test_stochastic_rounding_is_unbiased_and_follows_its_seed(device, dtype, formula):
    parsed = wick.parse(formula)
    compiled = torch.compile(lambda *given: parsed(*given), backend="wick", fullgraph=True)
    limits = torch.finfo(dtype)
    starts = torch.tensor([1, -3, -0.0, torch.inf, torch.nan], dtype=dtype, device=device)
    x = starts[:, None].repeat(1, 20_000).requires_grad_()
    y = torch.tensor([limits.eps / 4] * 2 + [-0.0] * 3, dtype=dtype, device=device)[:, None]
    first, other, again = (compiled([x, x], y, torch.tensor(seed)) for seed in (1, 2, 1))
    assert_close(first, again, rtol=0, atol=0, equal_nan=True)
    assert not torch.equal(first[0][0], first[1][0]) and not torch.equal(first[0][0], other[0][0])
    steps = (first[0][:2].double() - starts[:2, None]) / limits.eps
    assert steps[0].unique().tolist() == [0, 1] and steps[1].unique().tolist() == [0, 2]
    assert (steps.mean(1) - 0.25).abs().max() < 0.03  # Six standard deviations, or more.
    assert_close(first[0][2:], x[2:], equal_nan=True)
    assert first[0][2].signbit().all()
    first[0].backward(torch.ones_like(x))
    assert torch.equal(x.grad, torch.ones_like(x))


def test_a_skip_in_inference_mode():
    compiled = torch.compile(lambda *x: parsed_skipping(*x), backend="eager", fullgraph=True)
    with torch.inference_mode():
        x = torch.zeros(3)
        for flag in (False, True):
            compiled(torch.tensor(flag), x)
    assert x.tolist() == [1, 1, 1]
