"""What must be eager's to the bit: stored halves, and data that is only moved."""

import cases
import eager
import pytest
import torch
from agree import assert_expressions_agree, dtype_params, sample
from libwick import Function

HALVES = [torch.float16, torch.bfloat16]


def bits(tensor):
    return tensor.cpu().view({2: torch.int16, 4: torch.int32}[tensor.itemsize])


@pytest.mark.parametrize("dtype", dtype_params(HALVES))
@pytest.mark.parametrize(
    "formula",
    [
        "old = p.clone(); p.add_(u); c.copy_(old.sub_(p)); return c",
        "t = p + u; c.copy_(t - p); p.copy_(t); return c",
        "t = p + u; return t, t - p",
        "t = p + u; return t.view(4, -1).t(), t - p",
        "t = p + u; return cat([t, c]), t - p",
        "t = p + u; p.copy_(where(c > 0, t, t)); return t - c",
        "return masked_fill(p, u > 0.01, 1.01) - p, where(u > 0.01, 1.01, p) - p",
        "old = p * u; p.copy_(where(p > 1.5, c, u)); return old, cat([c, c * u])",
        "t = p.clone(); t += u; return t - p",
        "head = p[:8]; old = head.clone(); p += u; return head - old",
        "m = var_mean(p.view(-1, 4), 1)[1]; return m, m - p[::4]",
        "old = p.clone(); p += u.float() * 0.5; return p - old",
    ],
)
def test_a_stored_half_is_read_as_stored(device, formula, dtype):
    inputs = {"p": (1 + torch.rand(64)).to(dtype), "u": (torch.rand(64) / 50).to(dtype)}
    inputs["c"] = torch.ones(64, dtype=dtype)
    function, given = Function(formula, device), eager.copied(inputs, device)
    results = function(*function.in_order(given))
    (wanted,), updated = eager.run(formula, inputs)
    for got, right in zip([*results, *given.values()], [*wanted, *updated.values()], strict=True):
        assert torch.equal(got.cpu(), right)


def test_kahan_summation_adds_up_what_rounding_would_lose(device):
    step = Function("c += u; old = p.clone(); p += c; c += old - p", device)
    c, u, p = (torch.full((5,), v, dtype=torch.bfloat16, device=device) for v in (0, 2**-10, 1))
    for _ in range(1024):
        step(c, u, p)
    assert (p == 2).all()


def test_updates_before_a_stochastic_rounding_are_not_rounded(device):
    p = torch.ones(100_000, dtype=torch.bfloat16, device=device)
    Function("p *= 1.001; p += 0.001; p.stochastic_round_(1)", device)(p)
    assert p.double().mean().item() == pytest.approx(1.002, abs=1e-4)


MOVES = cases.lines("""
    x.clone(); x.t().contiguous(); x[::2, 1::3].clone(); cat([x, y], 1); stack([x, y], -1)
    where(c, x, y); masked_fill(x, c, 0.1); constant_pad_nd(x, [1, 2], s); y.clone().copy_(x)
    cat([x, z * 3]); where(c, x, z + 1); slice_scatter(x, z[:9] * 3, 0, 1, 10); x.gather(1, i)
    cat([x, y], 1).gather(1, 2 * i); x[:1].expand(5, -1).contiguous(); x.to(x.dtype, copy=True)
    cat([x[9:], y[:9]]).gather(1, i).gather(0, i)
""")


@pytest.mark.parametrize("dtype", dtype_params([*HALVES, torch.float32]))
@pytest.mark.parametrize("expression", MOVES)
def test_moving_changes_no_bit(device, expression, dtype):
    patterns = torch.arange(-(2**15), 2**15, dtype=torch.int32).view(256, 256)
    x = (patterns.short() if dtype in HALVES else patterns << 16 | 1).view(dtype)
    inputs = {"x": x, "y": bits(x).flip(0).view(dtype), "z": sample(x.shape, dtype), "s": 0.3}
    inputs |= {"c": sample(x.shape, torch.bool), "i": torch.randint(256, x.shape)}
    function = Function(f"return {expression}", device)
    (got,) = function(*function.in_order(eager.copied(inputs, device)))
    # Which element is where, from numbers that no conversion can change.
    numbered = inputs | {"x": patterns.double() + 2**20, "y": patterns.flip(0).double() + 2**20}
    origin = eager.evaluate(expression, numbered)
    is_moved = origin > 2**19
    wanted = bits(x).flatten()[(origin[is_moved] - 2**20 + 2**15).long()]
    assert torch.equal(bits(got)[is_moved], wanted)
    assert torch.equal(got.cpu()[~is_moved], eager.evaluate(expression, inputs)[~is_moved])


@pytest.mark.parametrize("dtype", dtype_params(HALVES))
@pytest.mark.parametrize("expression", ["x % 0.3", "fmod(x, 0.3)", "x % s", "(x * 3) % 1.1"])
def test_a_remainder_is_of_rounded_operands(device, expression, dtype):
    inputs = {"x": (torch.arange(-40, 40) * 0.3).to(dtype), "s": torch.tensor(0.3)}
    function = Function(f"return {expression}", device)
    (got,) = function(*function.in_order(eager.copied(inputs, device)))
    torch.testing.assert_close(got.cpu(), eager.evaluate(expression, inputs))


@pytest.mark.parametrize("size", [1e-37, 1e-25, 1e18, 1e25, 3e37])
@pytest.mark.parametrize("length", [3, 2000])
def test_a_variance_keeps_its_range_on_the_cpu(size, length):
    x = (torch.randn(4, length) + 3) * size
    for expression in cases.lines("""
        x.var(); x.std(); x.std(1); x.t().std(0); var_mean(x, 1)[1]; complex(x, y).std()
        total_std(x)
    """):
        scope = {"x": x, "y": x.flip(0), "total_std": torch.std}
        function = Function(f"return {expression}", "cpu")
        (got,) = function(*function.in_order(scope))
        wanted = eager.evaluate(expression, eager.copied(scope, widen=True)).float()
        torch.testing.assert_close(got, wanted, atol=1e-45, rtol=1e-5)


def test_a_variance_of_special_values():
    rows = [[0, 0, 0], [1e38] * 3, [1, torch.inf, 2], [1, torch.nan, 2], [3e38, -3e38, 0]]
    inputs = {"x": torch.tensor(rows).repeat(1, 9)}
    assert_expressions_agree(["x.var(1)", "x.std(1)"], inputs, "cpu", each_element=True)
