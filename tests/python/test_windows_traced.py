"""Pooling, resizing and padding in wick.fuse, beyond the cases that every operator has."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import wick


def test_modules(device, counted):
    layers = nn.Sequential(
        nn.ReflectionPad2d(1), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.AvgPool2d(2)
    )
    x = torch.randn(2, 3, 8, 10, device=device)
    with counted(launches=1):
        assert_close(wick.fuse(lambda x: layers(x))(x), layers(x))


def test_new_sizes_compile_nothing(device, counted):
    @wick.fuse
    def merge(low, skip):
        return functional.interpolate(low, skip.shape[2:], mode="bilinear") + skip

    def check(side, larger):
        low, skip = (torch.randn(2, 8, n, n + 2, device=device) for n in (side, larger))
        assert_close(merge(low, skip), merge.__wrapped__(low, skip))

    check(9, 21)
    with counted(compiles=0):
        check(11, 17)
        check(30, 23)


def test_a_list(device):
    images = [torch.randn(1, 2, n, n + 3, device=device) for n in (5, 8, 13)]
    pool = wick.fuse(lambda x: functional.max_pool2d(x, 3, 2, 1, return_indices=True))
    wanted = [pool.__wrapped__(x) for x in images]
    assert_close(pool(images), tuple(map(list, zip(*wanted, strict=True))))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.interpolate(x, scale_factor=2),
        lambda x: functional.interpolate(x, 3, mode="area"),
        lambda x: functional.pad(x, [1] * 6, "reflect"),
        lambda x: functional.max_pool3d(x, 2),
        lambda x: functional.max_pool3d(x, 2, return_indices=True)[0],
        lambda x: functional.adaptive_max_pool3d(x, 2),
        lambda x: functional.avg_pool3d(x, 2),
    ],
)
def test_autocast(device, function):
    x = torch.randn(1, 2, 4, 4, 4, device=device).bfloat16()
    with torch.autocast(device, torch.bfloat16):
        assert_close(wick.fuse(function)(x), function(x))


def test_an_arrays_repeat_is_numpys():
    def function(x):
        return x.repeat(2), x.repeat(3, axis=0), x[0].repeat(2)

    x = np.arange(6.0).reshape(2, 3)
    assert_close(wick.fuse(function)(x), function(x))


def test_places_past_32_bits():
    """Only the pages that are read are ever mapped."""
    x = torch.empty(1, 1, 2**16, 2**15 + 8, dtype=torch.uint8)
    x[..., -8:, -8:] = torch.randperm(64).view(8, 8)

    def corners(x):
        maxima, indices = functional.max_pool2d(x, 3, 2, 1, return_indices=True)
        padded = functional.pad(x, [1, 2, 1, 2], "reflect")
        return [
            y[..., -3:, -3:].clone() for y in (maxima, indices, padded, x.flip(2, 3).flip(2, 3))
        ]

    wanted = corners(x[..., -8:, -8:])
    rows, columns = wanted[1] // 8 + x.size(2) - 8, wanted[1] % 8 + x.size(3) - 8
    wanted[1] = rows * x.size(3) + columns
    assert_close(wick.fuse(corners)(x), wanted)
