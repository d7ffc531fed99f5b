"""Every operator, over the dtypes that eager supports."""

import math
import re

import cases
import eager
import pytest
import torch
from agree import assert_expressions_agree, dtype_params, eager_accepts, sample
from libwick import DTYPES, Function, stats
from samples import (
    FLOAT_DTYPES,
    MAIN_DTYPES,
    REAL_DTYPES,
    SIDE,
    axis_inputs,
    gradient_inputs,
    index_inputs,
    ordinary_inputs,
    special_inputs,
    special_values,
    view_inputs,
)


def test_every_row_of_the_table_has_a_case():
    called = set(re.findall(r"(\w+)\(", " ".join(cases.ALL)))
    assert [name for name in eager.OP_NAMES if not {name, name + "_"} & called] == []


@pytest.mark.parametrize(
    ("expressions", "make_inputs"),
    [
        (cases.ON_ELEMENTS, ordinary_inputs),
        (cases.ON_AXES, axis_inputs),
        (cases.VIEWS + cases.COPIES + cases.CREATION, view_inputs),
        (cases.POINTWISE_GRADIENTS, ordinary_inputs),
        (cases.GATHERS + cases.LOSSES, index_inputs),
        *cases.FAMILIES.values(),
    ],
    ids=["elements", "axes", "views", "gradients", "gathers", *cases.FAMILIES],
)
def test_eager_accepts_every_case(expressions, make_inputs):
    """A case that it refused for every dtype would be passed over in silence."""
    inputs = [make_inputs(dtype) for dtype in (torch.float32, torch.int64, torch.complex64)]
    assert [e for e in expressions if not any(eager_accepts(e, some) for some in inputs)] == []


@pytest.mark.parametrize("dtype", dtype_params(DTYPES, [*MAIN_DTYPES, torch.complex64]))
def test_pointwise(device, dtype):
    optional = cases.POINTWISE if dtype.is_complex else ()
    expressions = cases.ARITHMETIC + cases.POINTWISE
    assert_expressions_agree(expressions, ordinary_inputs(dtype), device, optional)


@pytest.mark.parametrize("dtype", dtype_params(REAL_DTYPES[1:], MAIN_DTYPES))
def test_pointwise_on_special_values(device, dtype):
    expressions = cases.ARITHMETIC + cases.POINTWISE
    if not dtype.is_floating_point:
        expressions.remove("softsign(x)")  # Eager's abs(x) + 1 wraps around.
    assert_expressions_agree(expressions, special_inputs(dtype), device, each_element=True)


@pytest.mark.parametrize("dtype", dtype_params([torch.int32, torch.float32], []))
def test_aliases(device, dtype):
    assert_expressions_agree(cases.ALIASES, ordinary_inputs(dtype), device)


@pytest.mark.parametrize("dtype", dtype_params(DTYPES))
def test_casts(device, dtype):
    # A float outside the range of an integer type has no defined value in it.
    casts = [f"{'x' if target.is_signed else 'x.abs()'}.to({target})" for target in DTYPES]
    casts += ["x.bool()", "x.half().float()", "x.bfloat16().double()"]
    assert_expressions_agree(casts, {"x": sample((SIDE, SIDE), dtype)}, device)


@pytest.mark.parametrize("dtype", dtype_params(FLOAT_DTYPES))
def test_casts_of_special_values(device, dtype):
    casts = [f"x.to({target})" for target in [torch.bool, *FLOAT_DTYPES]]
    assert_expressions_agree(casts, {"x": special_values(dtype)}, device, each_element=True)


@pytest.mark.parametrize(
    "dtype", dtype_params(DTYPES, [torch.int64, torch.bfloat16, torch.float32, torch.complex64])
)
def test_sums(device, dtype):
    assert_expressions_agree(cases.SUMS, axis_inputs(dtype), device)


@pytest.mark.parametrize("dtype", dtype_params(REAL_DTYPES, [torch.int32, torch.float32]))
def test_reductions(device, dtype):
    assert_expressions_agree(cases.REDUCTIONS, axis_inputs(dtype), device)


@pytest.mark.parametrize("dtype", dtype_params(FLOAT_DTYPES, [torch.bfloat16, torch.float32]))
def test_norms(device, dtype):
    expressions, inputs = cases.NORMS, axis_inputs(dtype)
    if device == "cuda" and dtype.itemsize == 2:
        # On a GPU, eager keeps the statistics of halves in float32, so there it is the reference.
        statistics = [e for e in expressions if "native_" in e and e[-2] in "12"]
        expressions = [e for e in expressions if e not in statistics]
        assert_expressions_agree(statistics, eager.copied(inputs, device), device)
    assert_expressions_agree(expressions, inputs, device)


@pytest.mark.parametrize("dtype", dtype_params(FLOAT_DTYPES, [torch.bfloat16, torch.float32]))
def test_gradients(device, dtype):
    assert_expressions_agree(cases.POINTWISE_GRADIENTS, ordinary_inputs(dtype), device)
    inputs = gradient_inputs(dtype)
    assert all(eager_accepts(case, inputs) for case in cases.NORM_GRADIENTS)
    assert_expressions_agree(cases.NORM_GRADIENTS, inputs, device)


@pytest.mark.parametrize("outlier", [0, 30_000])
def test_batch_norm_of_halves_far_from_zero(device, outlier):
    """Their variance takes one pass, about a value that the first element must not decide."""
    x = (200 + torch.randn(64, 3, 300)).half()
    x[0, :, 0] += outlier
    inputs = {"x": x, "m": torch.randn(3), "v": torch.rand(3) + 1}
    assert_expressions_agree([f"{cases.BATCH_NORM}[{i}]" for i in range(5)], inputs, device)


@pytest.mark.parametrize("unusual", ["0, :, 0, 0", "..., ::255, ::255", "..., 128, 128", "..., 0"])
def test_batch_norm_of_halves_with_unusual_borders(device, unusual):
    x = (1000 + torch.randn(8, 2, 256, 256) / 2).half()
    x[-1, :, -1, -1] = 0
    exec(f"x[{unusual}] = 0")
    inputs = {"x": x, "m": torch.randn(2), "v": torch.rand(2) + 1}
    assert_expressions_agree([f"{cases.BATCH_NORM}[{i}]" for i in (1, 2, 4)], inputs, device)


def test_reductions_and_norms_of_special_values(device):
    inputs = axis_inputs(torch.float32)
    x = inputs["x"]
    x[0, 0, 9], x[1, 1, 0], x[2, 2, ::2], x[3, 3], x[4, 4] = math.nan, math.inf, -math.inf, 1, 0
    x[4, 5] = -math.inf
    # Eager takes these means by Welford's method, which turns an infinite one into NaN.
    running_means = ["var_mean(x, -1)[1]", "native_layer_norm(x, [70], w, b, 1e-5)[1]"]
    expressions = [case for case in cases.ON_AXES if case not in running_means]
    assert_expressions_agree(expressions, inputs, device)


def test_variance_of_values_far_from_zero(device):
    inputs = axis_inputs(torch.float32)
    inputs["x"] += 10_000
    assert_expressions_agree(["x.var(-1)", "x.std()", "layer_norm(x, [70], w, b)"], inputs, device)


def test_views_of_inputs_launch_nothing(device):
    before = stats().launches
    assert_expressions_agree(cases.VIEWS, view_inputs(), device)
    assert stats().launches == before


def test_work_after_views(device):
    assert_expressions_agree([f"-{view}" for view in cases.VIEWS], view_inputs(), device)


@pytest.mark.wide
def test_work_before_views(device):
    views = [re.sub(r"\bx\b", "(x + y[:, :1])", view) for view in cases.VIEWS]
    assert_expressions_agree(views, view_inputs(), device)


@pytest.mark.parametrize("dtype", dtype_params(DTYPES, [torch.float32]))
def test_copies(device, dtype):
    optional = [x for x in cases.COPIES if dtype.is_complex and re.search("_pad|_scatter", x)]
    assert_expressions_agree(cases.COPIES, view_inputs(dtype), device, optional)


def test_new_tensors(device):
    assert_expressions_agree(cases.CREATION, {}, device)


@pytest.mark.parametrize("expression", cases.RANDOM)
def test_random_numbers(device, expression):
    """They are wick's own, so only their statistics can be PyTorch's."""
    function = Function(f"return {expression}, {expression}", device)
    x = torch.empty(100, 1000, device=device)
    (first, second), (again, _), (reseeded, _) = (
        function(*function.in_order({"x": x, "s": seed})) for seed in (1, 1, 2)
    )
    assert (first.shape, first.dtype) == (x.shape, x.dtype)
    assert torch.equal(first, again)

    mean, deviation = cases.RANDOM[expression]
    five_sigma = 5 / math.sqrt(x.numel())
    assert abs(first.mean() - mean) < five_sigma * deviation
    assert abs(first.std() - deviation) < five_sigma * deviation
    draws = torch.stack([first, second, reseeded, first.roll(1)]).flatten(1).cpu()
    assert (draws.corrcoef() - torch.eye(len(draws))).abs().max() < five_sigma


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_stochastic_rounding_picks_a_neighbour_and_keeps_the_mean(device, dtype):
    draws, limits = 20_000, torch.finfo(dtype)
    values = [1, -3, 2 - limits.eps, 1100, limits.tiny / 2, 0, math.inf, math.nan]
    x = torch.tensor(values, dtype=dtype, device=device).repeat(draws, 1)
    rounded, exact = Function(cases.ROUNDED_AT_RANDOM, device)(x, 7)
    torch.testing.assert_close(exact, x.float() * 1.001, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(rounded[:, -3:], x[:, -3:], rtol=0, atol=0, equal_nan=True)

    rounded, exact = rounded[:, :-3].cpu(), exact[0, :-3].cpu().double()
    low, high = rounded.amin(0), rounded.amax(0)
    assert torch.equal(torch.nextafter(low, high), high)
    assert ((low < exact) & (exact < high)).all()
    spacing = high.double() - low.double()
    assert ((rounded.double().mean(0) - exact).abs() < 2.5 * spacing / math.sqrt(draws)).all()


@pytest.mark.parametrize("p", [0.0, 0.1, 0.75, 1.0])
def test_dropout_keeps_its_share_and_the_mean(device, p):
    x = torch.rand(100, 1000, device=device) + 1
    (y, mask), (_, again), (_, reseeded) = (
        Function(cases.DROPOUT, device)(x, p, s) for s in (1, 1, 2)
    )
    torch.testing.assert_close(y, torch.where(mask, x / (1 - p), 0))
    assert torch.equal(mask, again)
    assert abs(mask.float().mean() - (1 - p)) <= 5 * math.sqrt(p * (1 - p) / x.numel())
    if 0 < p < 1:
        draws = (
            torch.stack([mask, reseeded, mask.roll(1), mask.roll(1, 0)]).flatten(1).cpu().float()
        )
        assert (draws.corrcoef() - torch.eye(len(draws))).abs().max() < 5 / math.sqrt(x.numel())


def test_a_seeded_dropout_does_not_depend_on_its_place(device):
    x = torch.ones(1000, device=device)
    later = Function(f"noise = rand_like(x); {cases.DROPOUT}", device)
    assert torch.equal(later(x, 0.5, 3)[1], Function(cases.DROPOUT, device)(x, 0.5, 3)[1])
