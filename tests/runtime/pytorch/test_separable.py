"""A resizing's backward pass over large images, which a GPU gives to a routine."""

import math

import eager
import pytest
import rule
import torch
from libwick import Function

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)

FIRST, LAST = torch.contiguous_format, torch.channels_last
# The gradient's shape and layout, and the sides of the input.
IMAGES = {
    "several planes to a tile": ((9, 130, 64, 64), FIRST, (32, 32)),
    "odd sides": ((2, 19, 353, 473), FIRST, (45, 60)),
    "strips": ((1, 3, 700, 2500), FIRST, (411, 1000)),
    "one axis barely grows": ((4, 16, 257, 400), FIRST, (256, 100)),
    "few taps": ((4, 64, 256, 256), FIRST, (128, 128)),
    "three channels last": ((4, 3, 600, 601), LAST, (200, 150)),
    "a vector past the channels": ((2, 150, 128, 128), LAST, (32, 32)),
    "whole vectors of channels": ((3, 256, 80, 72), LAST, (40, 36)),
}


def gradient(shape, layout, dtype):
    """It has as many bytes in any dtype. Its NaN is far from the edges, where eager gives some
    elements a weight of 0."""
    shape = shape[0] * 4 // dtype.itemsize, *shape[1:]
    g = torch.empty(shape, dtype=dtype, device="cuda", memory_format=layout).normal_()
    g[0, 1, shape[2] // 2, shape[3] // 3] = math.nan
    return g


def backward(source, g, sides, mode="bilinear", rest="False"):
    sizes = f"{list(g.shape[2:])}, {[*g.shape[:2], *sides]}"
    return f"upsample_{mode}2d_backward({source}, {sizes}, {rest})"


def assert_agrees(expressions, g):
    function = Function("return " + ", ".join(expressions), "cuda")
    results = function(g)
    for expression, got, again in zip(expressions, results, function(g), strict=True):
        exact = eager.evaluate(expression, {"g": g.double()}).cpu()
        wanted = eager.evaluate(expression, {"g": g}).cpu()
        assert not rule.fault(got.cpu(), wanted, lambda exact=exact: exact), expression
        torch.testing.assert_close(got, again, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("images", IMAGES)
def test_layouts_and_sizes(device, images, mode, dtype):
    shape, layout, sides = IMAGES[images]
    g = gradient(shape, layout, dtype)
    assert_agrees([backward("g", g, sides, mode, corners) for corners in (False, True)], g)


@pytest.mark.parametrize("layout", [FIRST, LAST])
def test_views_casts_and_other_readers(device, layout):
    whole = gradient((4, 100, 120, 160), layout, torch.float16)
    g = whole[:, 1:97]
    call = backward("g", g, (40, 50))
    assert_agrees([call, f"{call}.flip(2)", f"{call}.amax((0, 2, 3))"], g)
    assert_agrees([backward("g.flip(0, 2).float()", g, (40, 50)) + ".half()"], g)


@pytest.mark.parametrize("factor", [3.04, 4.5])
def test_factors_that_differ_from_the_sizes(device, factor):
    g = gradient((4, 32, 200, 200), FIRST, torch.float32)
    assert_agrees([backward("g", g, (66, 66), rest=f"False, {factor}, {factor}")], g)
