"""Operands that take turns in memory, which are moved as whole vectors where they are aligned."""

import re

import pytest
import torch
from agree import assert_formula_agrees, dtype_params, sample

TURNED = "stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)"
FORMULAS = [
    f"return x * w + {TURNED} * w.flip(0)",
    f"x += {TURNED}",
    f"return {TURNED} * table[at]",
    "return relu(x[..., ::2]) * x[..., 1::2], x[..., ::2] + 1",
    "return stack([x, y], -1), stack([y, x, -y, w.expand_as(x)], -1)",
    "return slice_scatter(y, x[..., ::2], -1, 1, None, 2) + x",
    "return x.reshape(x.size(0), -1, 4).permute(2, 0, 1).contiguous()",
    "return x.reshape(x.size(0), 2, -1).transpose(-1, -2).contiguous()",
    "return x.reshape(x.size(0), -1, 2).flip(-1).flatten(-2) - y",
    "z = x[..., ::2] * 2; x.copy_(stack([y[..., ::2], -y[..., 1::2]], -1).flatten(-2)); return z",
    "x.copy_(slice_scatter(x, x[..., 1::2] * 2, -1, 0, None, 2))",
]
# The rows, their length, how far apart they start, and where the first does.
LAYOUTS = [(33, 64, 64, 0), (1, 2052, 2052, 0), (3, 68, 72, 2), (3, 72, 73, 0), (3, 64, 64, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", dtype_params([torch.int8, torch.bfloat16, torch.float32]))
@pytest.mark.parametrize(("rows", "length", "pitch", "first"), LAYOUTS)
def test_agrees_with_eager(device, dtype, rows, length, pitch, first):
    everything = {
        "x": sample([first + rows * pitch], dtype).as_strided((rows, length), (pitch, 1), first),
        "y": sample((rows, length), dtype),
        "w": sample([length], dtype),
        "table": sample((5, length), dtype),
        "at": torch.randint(5, [rows]),
    }
    for formula in FORMULAS:
        names = set(re.findall(r"\w+", formula))
        assert_formula_agrees(formula, {k: v for k, v in everything.items() if k in names}, device)
