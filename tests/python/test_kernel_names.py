"""Kernels are named for their main operators, in wick's profiler and in PyTorch's."""

import json
import re

import pytest
import torch
from torch.nn import functional as F

import wick


def kernels_of(function, *inputs):
    with wick.profile() as profile:
        function(*inputs)
    return [name for row in profile.rows for name in row.kernels]


def operators_of(name):
    return re.fullmatch(r"wick_(\w+)_[0-9a-f]{4}", name)[1]


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: F.rms_norm(x + x.t(), [64]), "rms_norm_add"),
        (lambda x: x.t().half().exp().view(64, 1, 64), "exp"),
        (lambda x: x.sin().cos().tan().exp().sum(1), "sum_exp_sin"),
        (lambda x: x.half(), "cast"),
        (lambda x: x.t().contiguous(), "copy"),
    ],
)
def test_the_heaviest_operators_come_first(device, function, wanted):
    (name,) = kernels_of(wick.fuse(function), torch.randn(64, 64, device=device))
    assert operators_of(name) == wanted


def test_each_launch_of_a_call_has_its_own_operators(device):
    scaled = wick.fuse(lambda x: x.tanh() / x.abs().sum())
    names = kernels_of(scaled, torch.randn(3_000_000, device=device))
    assert sorted(map(operators_of, names)) == ["sum_abs", "true_divide_tanh"]


def test_long_names_are_cut_at_a_word(device):
    formula = "hardsigmoid_backward(leaky_relu_backward(gelu_tanh_backward(x, x), x, 0.5), x)"
    (name,) = kernels_of(wick.parse(formula), torch.ones(8, device=device))
    assert operators_of(name) == "gelu_tanh_backward_hardsigmoid_backward"


def test_a_new_size_keeps_the_name_and_compiles_nothing(device, counted):
    function = wick.fuse(lambda x: F.softplus(x) * x)
    first = kernels_of(function, torch.randn(1000, device=device))
    with counted(compiles=0):
        assert kernels_of(function, torch.randn(77, 31, device=device)) == first


def test_equal_code_from_other_operators_has_another_name(device):
    x = torch.randn(100, device=device)
    names = [kernels_of(wick.fuse(f), x)[0] for f in (lambda x: x * x, lambda x: x.square())]
    assert list(map(operators_of, names)) == ["mul", "square"]


def test_both_profilers_show_one_name(device, tmp_path):
    function, x = wick.fuse(lambda x: x.sigmoid()), torch.randn(100, device=device)
    with wick.profile(tmp_path / "trace.json") as own:
        function(x)
    with torch.profiler.profile(acc_events=True) as theirs:
        function(x)
    (name,) = [name for row in own.rows for name in row.kernels]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert name in str(own) and name in [x.get("args", {}).get("kernel") for x in events]
    seen = {event.device_type.name for event in theirs.events() if event.name == name}
    assert seen == {"CPU", torch.device(device).type.upper()}
