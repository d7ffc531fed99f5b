"""Calls on lists, against a loop in Python."""

import cases
import pytest
import torch
from agree import assert_formula_agrees, dtype_params, sample
from libwick import Function, stats

SHAPES = [(3, 5), (), (0,), (1,), (67,), (64, 130), (2, 0, 3), (70_001,)]

ADAMW = """
    p *= 1 - lr * decay
    m.lerp_(g, 1 - beta1)
    v.mul_(beta2).addcmul_(g, g, value=1 - beta2)
    p -= lr / (1 - beta1 ** step) * m / (v.sqrt() / (1 - beta2 ** step) ** 0.5 + eps)
"""
CLIPPED_SGD = """
    length = total(g * g).sqrt()
    p -= lr * g / length.clamp(min=1.0)
    return length
"""


def tensors(dtype=torch.float32, shapes=SHAPES):
    return [sample(shape, dtype) for shape in shapes]


def launches_to_agree(formula, inputs, device):
    before = stats().launches
    assert_formula_agrees(formula, inputs, device)
    return stats().launches - before


@pytest.mark.parametrize("dtype", dtype_params([torch.bfloat16, torch.float32]))
def test_adamw_is_one_launch(device, dtype):
    shapes = [(300, 5), (0,), (670,), (64, 130), (70_001,)]
    state = {name: tensors(dtype, shapes) for name in "pmg"}
    state["v"] = [tensor.abs() + 0.1 for tensor in tensors(dtype, shapes)]
    numbers = {"lr": 0.1, "decay": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    steps = {"step": [1, 2, 3, 50, 1000]}
    assert launches_to_agree(ADAMW, state | numbers | steps, device) == 1


def test_clipping_is_two_launches(device):
    inputs = {"g": tensors(), "p": tensors(), "lr": 0.5}
    assert launches_to_agree(CLIPPED_SGD, inputs, device) == 2


@pytest.mark.parametrize(
    "dtype", dtype_params([torch.float16, torch.float32, torch.float64], [torch.float32])
)
def test_totals(device, dtype):
    inputs = {"x": [tensor / 8 for tensor in tensors(dtype)]}
    assert_formula_agrees("return " + ", ".join(cases.TOTALS), inputs, device)


def test_totals_of_integers_are_exact(device):
    inputs = {"x": [tensor + 2**45 for tensor in tensors(torch.int64)]}
    assert_formula_agrees("return total(x), total_max(x), total(x > 0)", inputs, device)


def test_a_total_of_a_total(device):
    formula = "centred = x - total_mean(x); return centred / total_max(centred.abs())"
    assert_formula_agrees(formula, {"x": tensors()}, device)


def test_reductions_of_each_tensor(device):
    inputs = {"p": tensors(), "g": tensors()}
    assert_formula_agrees("size = g.norm(); p -= g / (size + 1); return size", inputs, device)


def test_shared_tensors_and_a_number_for_each_position(device):
    shapes = [(3, 8), (8,), (0, 8), (50, 2, 8)]
    inputs = {
        "x": tensors(shapes=shapes),
        "w": sample((8,)),
        "s": sample(()),
        "k": [1.0, 2.5, 0.0, -3.0],
    }
    assert_formula_agrees("return x * w * s + k, softmax(x, -1)", inputs, device)


def test_mixed_dtypes_and_layouts(device):
    x = [sample((9, 8)), sample((67,), torch.bfloat16), sample((8, 9)).T, sample((9, 16))[:, ::2]]
    y = [sample(tensor.shape) for tensor in x]
    assert_formula_agrees("x += y; return y * 2", {"x": x, "y": y}, device)


def test_a_thousand_tensors(device):
    shapes = [(i % 71,) for i in range(1000)]
    inputs = {"x": tensors(shapes=shapes), "y": tensors(shapes=shapes)}
    assert launches_to_agree("x -= 0.5 * y", inputs, device) == 1


def test_new_numbers_and_lengths_compile_nothing(device):
    function = Function("x *= k", device)
    x = [torch.ones(10 + i, device=device) for i in range(201)]
    function.call([x[:200], 2.0])
    before = stats().compiles
    function.call([x[:200], 3.0])
    function.call([x, 0.5])
    assert stats().compiles == before
    assert [tensor.unique().tolist() for tensor in x] == [[3.0]] * 200 + [[0.5]]
