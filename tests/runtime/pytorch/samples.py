"""The inputs that the cases speak of."""

import math

import torch
from agree import sample
from libwick import DTYPES

SIDE = 23
REAL_DTYPES = [dtype for dtype in DTYPES if not dtype.is_complex]
FLOAT_DTYPES = [dtype for dtype in DTYPES if dtype.is_floating_point]
# One for each type that kernels compute in, and one that is stored narrower.
MAIN_DTYPES = [torch.bool, torch.int8, torch.int64, torch.bfloat16, torch.float32, torch.float64]


def with_divisor(x, y, z):
    # Eager raises on an integer divided by 0, and dies of the least one divided by -1.
    is_integer = not (y.is_floating_point() or y.is_complex())
    d = y.masked_fill((y == 0) | (y.long() == -1), 1) if is_integer else y
    return {"x": x, "y": y, "z": z, "d": d, "c": sample(x.shape, torch.bool)}


def ordinary_inputs(dtype):
    return with_divisor(*(sample((SIDE, SIDE), dtype) for _ in range(3)))


def special_values(dtype):
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        sizes = [0.0, limits.tiny / 4, 1e-4, 0.5, 1, 2, 2.5, 21, 100, limits.max, math.inf]
        return torch.tensor([*sizes, *(-size for size in sizes), math.nan], dtype=dtype)
    limits = torch.iinfo(dtype)
    edges = [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.bits - 1, limits.bits]
    return torch.tensor([*edges, *range(-8, 9)]).to(dtype)


def special_inputs(dtype):
    """Every pair of special values."""
    x, y = (
        grid.contiguous() for grid in torch.meshgrid([special_values(dtype)] * 2, indexing="ij")
    )
    inputs = with_divisor(x, y, sample(x.shape, dtype))
    if dtype == torch.float64:
        # Eager's vector fmod gives NaN if the quotient overflows; no wider type can overrule it.
        inputs["d"] = y.masked_fill((x / y).isinf() & x.isfinite() & (y != 0), 1)
    return inputs


def axis_inputs(dtype):
    shapes = {"x": (5, 6, 70), "w": (70,), "b": (70,), "m": (6,)}
    positive = (torch.rand(6) + 1).to(dtype)
    return {name: sample(shape, dtype) for name, shape in shapes.items()} | {"v": positive}


def view_inputs(dtype=torch.float32):
    return {"x": sample((4, 1, 6, 10), dtype), "y": sample((4, 3, 6, 10), dtype)}


def gradient_inputs(dtype):
    inputs = axis_inputs(dtype)
    _, centre, scale = torch.native_layer_norm(inputs["x"], [70], None, None, 1e-5)
    return inputs | {"g": sample((5, 6, 70), dtype), "c": centre, "s": scale}


def index_inputs(dtype):
    indices = {"i": torch.randint(6, (37, 3, 5)), "t": torch.randint(6, (37,))}
    return {"x": sample((37, 6, 70), dtype), "w": sample((70,), dtype)} | indices
