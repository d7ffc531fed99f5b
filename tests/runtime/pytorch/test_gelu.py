"""GELU of halves has a polynomial of its own."""

import math

import pytest
import torch
from libwick import Function


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_is_rounded_as_well_as_float32_could(device, dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    function = Function("return gelu(x), gelu_backward(ones_like(x), x)", device)
    found = [y.cpu().double() for y in function(x.to(device))]
    wide = x.double()
    distribution = torch.special.erfc(-wide / math.sqrt(2)) / 2
    density = torch.exp(-wide * wide / 2) / math.sqrt(2 * math.pi)
    exact = wide * distribution, distribution + wide * density
    half_a_unit = torch.finfo(dtype).eps / 2
    for got, wanted in zip(found, exact, strict=True):
        torch.testing.assert_close(got, wanted, rtol=half_a_unit, atol=3e-7, equal_nan=True)
