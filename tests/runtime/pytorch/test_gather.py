"""Indices that are data: gathers, the cross-entropy, and what a bad index does."""

import cases
import pytest
import torch
from agree import assert_expressions_agree, assert_formula_agrees, dtype_params, sample
from libwick import DTYPES, OUT_OF_RANGE, Function, WickError, stats
from samples import FLOAT_DTYPES, index_inputs

CROSS_ENTROPY = "return nll_loss_forward(log_softmax(x, -1), t, None, 1, -100)[0]"


@pytest.mark.parametrize("dtype", dtype_params(DTYPES, [torch.int8, torch.bfloat16, torch.float32]))
def test_gathers(device, dtype):
    assert_expressions_agree(cases.GATHERS, index_inputs(dtype), device)


@pytest.mark.parametrize("dtype", dtype_params(FLOAT_DTYPES, [torch.float32]))
def test_losses(device, dtype):
    assert_expressions_agree(cases.LOSSES, index_inputs(dtype), device)


def test_a_loss_with_every_target_ignored_is_nan(device):
    inputs = {"x": sample((9, 5)), "t": torch.full((9,), -100)}
    assert_formula_agrees(CROSS_ENTROPY, inputs, device)


def test_an_update_reads_the_tensor_as_it_was(device):
    inputs = {"x": sample((5000,)), "i": torch.randperm(5000)}
    assert_formula_agrees("x += x.gather(0, i)", inputs, device)


def test_gathers_from_a_list_are_one_launch(device):
    lists = {"x": [sample((n,)) for n in (7, 300)], "i": [torch.randint(7, (n,)) for n in (7, 200)]}
    before = stats().launches
    assert_formula_agrees("return x.gather(0, i)", lists, device)
    assert stats().launches == before + 1


@pytest.mark.parametrize("bad", [5, -1, 2**40, -(2**40)])
@pytest.mark.parametrize("formula", [CROSS_ENTROPY, "return x.gather(1, t[:, None])"])
def test_a_bad_index_is_an_error(device, formula, bad):
    function = Function(formula, device)
    x, good = torch.randn(3000, 5, device=device), torch.randint(5, (3000,), device=device)
    wrong = good.clone()
    wrong[1234] = bad
    with pytest.raises(WickError, match=f"the index {bad} is out of range") as raised:
        (result,) = function(x, wrong)
        # A GPU's call does not wait. Its result shows the fault, and the next call reports it.
        assert device == "cuda" and result.isnan().sum() == 1
        function(x, good)
    assert raised.value.status == OUT_OF_RANGE
    assert function(x, good)[0].isfinite().all()


@pytest.mark.parametrize("bad", [-(2**63), 2**62, 2**63 - 1])
def test_a_huge_index_is_not_reported_as_a_small_one(bad):
    with pytest.raises(WickError, match="far out of range"):
        Function("x.gather(0, i)", "cpu")(torch.ones(3), torch.tensor([0, bad]))
