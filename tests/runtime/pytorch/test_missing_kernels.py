"""Where eager has no kernel for a dtype on a device, wick refuses the call too."""

import cases
import eager
import pytest
import samples
import torch
from agree import eager_accepts, refusal
from libwick import DTYPES, INVALID

FAMILIES = {
    "elements": (cases.ON_ELEMENTS, samples.ordinary_inputs),
    "axes": (cases.ON_AXES, samples.axis_inputs),
    "moves": (cases.VIEWS + cases.COPIES, samples.view_inputs),
    "gathers": (cases.GATHERS + cases.LOSSES, samples.index_inputs),
    **cases.FAMILIES,
}


def eager_raises(expression, inputs):
    try:
        eager.evaluate(expression, inputs)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return True
    return False


def inputs_in_each_dtype(make, device):
    for dtype in DTYPES:
        try:
            yield dtype, eager.copied(make(dtype), device)
        except (RuntimeError, TypeError):
            continue  # The family's inputs are themselves results that the dtype does not have.


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_no_case_gives_a_result_where_eager_raises(device, family):
    expressions, make = FAMILIES[family]
    refused = [
        (expression, dtype, refusal(expression, inputs, device))
        for dtype, inputs in inputs_in_each_dtype(make, device)
        for expression in expressions
        if eager_raises(expression, inputs)
    ]
    taken = [f"{expression} of {dtype}" for expression, dtype, error in refused if error is None]
    assert not taken, "\n".join(taken)


def test_the_refusal_names_the_dtype_and_the_device():
    inputs = {"x": torch.ones(1, 1, 2, 2, 2, dtype=torch.float16)}
    assert not eager_accepts("avg_pool3d(x, 2)", inputs)
    error = refusal("avg_pool3d(x, 2)", inputs, "cpu")
    assert error.status == INVALID and "float16 on a CPU" in str(error)
