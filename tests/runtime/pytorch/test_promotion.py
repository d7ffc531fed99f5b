"""Type promotion among tensors, tensors of no dimensions, and numbers."""

import eager
import pytest
import torch
from agree import assert_expressions_agree, dtype_params, eager_accepts, sample
from libwick import DTYPES, Function, WickError

NUMBERS = [True, 3, 2.5, 1.5 - 2j]
FORMULAS = [
    "a + b",
    "a * b",
    "a / b",
    "a // b",
    "a ** b",
    "a == b",
    "a & b",
    "atan2(a, b)",
    "maximum(a, b)",
    "clamp(a, b)",
    "where(c, a, b)",
    "addcmul(a, b, b)",
    "cat([a, b])",
]


def operands(make):
    return [*(make(shape, dtype) for shape in [(5,), ()] for dtype in DTYPES), *NUMBERS]


def describe(operand):
    is_tensor = isinstance(operand, torch.Tensor)
    return f"{operand.dtype}{list(operand.shape)}" if is_tensor else repr(operand)


def is_complex(operand):
    return torch.as_tensor(operand).is_complex()


@pytest.mark.parametrize("formula", FORMULAS)
def test_result_dtypes(formula):
    """Every pair. This only infers, which is the same on all devices."""
    function = Function(formula, "cpu")
    ones = operands(lambda shape, dtype: torch.ones(shape, dtype=dtype))
    faults = []
    for a, b in ((a, b) for a in ones for b in ones):
        inputs = {"a": a, "b": b, "c": torch.ones(5, dtype=torch.bool)}
        if not eager_accepts(formula, inputs):
            continue
        wanted = eager.evaluate(formula, inputs).dtype
        try:
            got = function.infer(function.in_order(inputs))[0].torch_dtype
        except WickError as error:
            if formula == "a ** b" and (is_complex(a) or is_complex(b)):
                continue
            got = error
        if got != wanted:
            faults.append(f"{describe(a)}, {describe(b)}: got {got}, eager has {wanted}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "dtype", dtype_params(DTYPES, [torch.uint8, torch.int64, torch.float16, torch.float32])
)
def test_values(device, dtype):
    others = {f"b{i}": operand for i, operand in enumerate(operands(sample))}
    inputs = {"a": sample((5,), dtype), **others}
    expressions = [f"a {symbol} {name}" for symbol in "+*<" for name in others]
    assert_expressions_agree(expressions, inputs, device)


def test_numbers_keep_their_precision(device):
    inputs = {"h": sample((64,), torch.float16) / 100, "n": torch.tensor([2**53, -(2**62)])}
    expressions = ["h * 100000.0", "h / 1e-6 / 1e6", "n + 1", "n - 9007199254740993", "n == n + 1"]
    assert_expressions_agree(expressions, inputs, device)
