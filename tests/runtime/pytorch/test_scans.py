"""The cumulative operators, along lines of every length and layout."""

import math

import pytest
import torch
from agree import (
    assert_expressions_agree,
    assert_formula_agrees,
    dtype_params,
    eager_accepts,
    refusal,
    sample,
)
from libwick import DTYPES, INVALID, stats
from scan_cases import SCANS, scan_inputs

EACH = "return cumsum(x, D), cumprod(1 + x / 4096, D), logcumsumexp(x, D), cummax(x, D)[1]"
NOT_COMPLEX = [case for case in SCANS if "cumprod" in case or "logcumsumexp" in case]


@pytest.mark.parametrize("dtype", dtype_params(DTYPES, [torch.int8, torch.bfloat16, torch.float32]))
def test_dtypes(device, dtype):
    optional = NOT_COMPLEX if dtype.is_complex else ()
    assert_expressions_agree(SCANS, scan_inputs(dtype), device, optional)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((3, 0, 2), 1),
        ((0, 7), 1),
        ((4, 1), 1),
        ((700, 2), 1),
        ((5, 1001), 1),
        ((301, 12), 0),
        ((300_000,), 0),
        slow((2, 20_000), 1),
        slow((3, 4096), 1),
        slow((9, 20, 1000), 1),
        slow((2, 300_007), 1),
        slow((2, 10_000, 4), 1),
        slow((10_007, 3), 0),
    ],
    ids=str,
)
def test_lengths(device, shape, dim):
    assert_formula_agrees(EACH.replace("D", str(dim)), {"x": sample(shape)}, device)


@pytest.mark.parametrize("dim", [0, 1])
def test_ties_and_values_that_are_not_finite(device, dim):
    choices = torch.tensor([-math.inf, -1000, -1, 0, 1, 1000, math.inf, math.nan])
    odds = torch.tensor([9, 9, 9, 9, 9, 2, 0.2, 0.2])
    x = choices[odds.multinomial(90 * 90, replacement=True)].view(90, 90)
    calls = "cumsum(x, D)", "logcumsumexp(x, D)", "cummax(x, D)[0]", "cummax(x, D)[1]"
    cases = [call.replace("D", str(dim)) for call in (*calls, "cummin(x, D)[1]")]
    assert_expressions_agree(cases, {"x": x}, device, each_element=True)


def test_halves_that_round_alike_are_ties(device):
    inputs = {"x": torch.linspace(1, 0.99, 200).bfloat16(), "y": torch.linspace(0, -1e-3, 200)}
    assert_formula_agrees("return cummax(x + y.bfloat16(), 0)[1]", inputs, device)


@pytest.mark.parametrize(
    "formula",
    [
        "return (softmax(x, 1).cumsum(1) < 0.9).sum(1)",
        "return x - x.cumsum(0) / x.abs().sum(0)",
        "return x.square().cumsum(1).cumsum(1).sqrt()",
        "x.cumsum_(1)",
    ],
)
def test_neighbours_share_the_launch(device, formula):
    before = stats().launches
    assert_formula_agrees(formula, {"x": sample((40, 200), torch.float64)}, device)
    assert stats().launches == before + 1


def test_a_list(device):
    lists = {"x": [sample(shape) for shape in ((3, 5), (2, 700), (0, 4), (6, 5))]}
    assert_formula_agrees("return cumsum(x, 1), cummin(x, 0)[1]", lists, device)


@pytest.mark.parametrize(
    "case",
    [
        "cumsum(x, 0, dtype=torch.bool)",
        "x.clone().cumsum_(0, dtype=torch.float64)",
        "(x > 0).cumsum_(0)",
        "logcumsumexp(x.long(), 0)",
    ],
)
def test_what_eager_refuses(case):
    inputs = {"x": sample((4, 3))}
    assert not eager_accepts(case, inputs)
    assert refusal(case, inputs, "cpu").status == INVALID
