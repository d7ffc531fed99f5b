"""Short filters along a sequence, which a GPU's graphs write out."""

import math

import pytest
import torch
from torch.nn import functional

import wick
from wick._compile import filters, layouts

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(filters, "runs_filters_slowly", lambda _: True)
    monkeypatch.setattr(layouts, "has_tensor_cores", lambda _: True)


def operands(device, length, taps, has_bias=True, inputs=1):
    shapes = [(2, length, 24), (16, inputs, taps), (16,)][: 2 + has_bias]
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def filtering(**options):
    def function(x, weight, bias=None):
        y = functional.conv1d(x[..., 8:].mT, weight, bias, **{"groups": 16} | options)
        return y, functional.silu(y[..., 1:].mT)

    return function


def check(function, compiled, given):
    found = []
    for run in (compiled, function):
        results = run(*given)
        gradients = torch.autograd.grad(sum(y.sin().sum() for y in results), given)
        found.append((*results, *gradients))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4, equal_nan=True)
    assert [y.stride() for y in found[0][:2]] == [y.stride() for y in found[1][:2]]


def calls_of_aten(function, given):
    return {row.operators for graph in wick.explain(function, *given).graphs for row in graph.aten}


def test_a_causal_filter_is_fused(device):
    function, given = filtering(padding=3), operands(device, 70, 4)
    check(function, torch.compile(function, backend="wick"), given)
    assert not calls_of_aten(function, given)


@pytest.mark.slow
@pytest.mark.parametrize(("taps", "padding", "dilation"), [(2, 0, 1), (3, 1, 2), (5, 7, 1)])
def test_any_padding_and_length(device, taps, padding, dilation):
    function = filtering(padding=padding, dilation=dilation)
    compiled = torch.compile(function, backend="wick", dynamic=True)
    with torch.no_grad():
        assert compiled(*operands(device, 9, taps, taps != 3))[0].is_contiguous()
    for length in (9, 5, 130):
        given = operands(device, length, taps, taps != 3)
        given[1] = torch.nn.Parameter(given[1].detach())
        check(function, compiled, given)


@pytest.mark.slow
def test_an_infinity_on_the_edge_reaches_only_its_own_windows(device):
    function, given = filtering(padding=5), operands(device, 12, 3)
    with torch.no_grad():
        given[0][:, [0, -1]] = math.inf
        compiled = torch.compile(function, backend="wick")
        torch.testing.assert_close(compiled(*given), function(*given), equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"stride": 2}, {"groups": 8}])
def test_other_convolutions_stay_with_aten(device, options):
    function = filtering(**options)
    given = operands(device, 20, 3, inputs=16 // options.get("groups", 16))
    with torch.backends.cudnn.flags(allow_tf32=False):
        check(function, torch.compile(function, backend="wick"), given)
    assert calls_of_aten(function, given)
