"""Pooling, resizing and padding under torch.compile, and the layouts of networks that use them."""

import functools

import pytest
import rule
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import wick
from wick._compile import group, layouts, pools, schedule

pytestmark = pytest.mark.usefixtures("fresh_compiler")
compiled = functools.partial(torch.compile, backend="wick", fullgraph=True)


@pytest.fixture
def schedules(monkeypatch):
    """Those of the graphs that are compiled."""
    made, plain = [], schedule.Schedule.__init__

    def keep(self, *args, **kwargs):
        plain(self, *args, **kwargs)
        made.append(self)

    monkeypatch.setattr(schedule.Schedule, "__init__", keep)
    return made


def left_to_aten(schedules):
    steps = (x for each in schedules for x in each.steps.values() if not x.is_fused)
    return {str(x.node.target).split(".")[1] for x in steps if "aten." in str(x.node.target)} - {
        "sym_size"
    }


def results_and_gradients(function, inputs):
    results = function(*inputs)
    floats = [x for x in results if x.requires_grad]
    weights = [
        torch.arange(x.numel(), device=x.device).view(x.shape).to(x.dtype).cos() for x in floats
    ]
    return results, torch.autograd.grad(floats, inputs, weights, allow_unused=True)


def assert_agrees(run, function, *inputs):
    got, wanted = (results_and_gradients(f, inputs) for f in (run, function))
    assert_close(got, wanted, equal_nan=True)
    assert not any(map(rule.layout_fault, got[0], wanted[0]))


def image(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=device).requires_grad_()


def windows(x):
    return (
        functional.max_pool2d(x.sin(), 3, 2, 1),
        functional.avg_pool2d(x, 2).exp(),
        functional.adaptive_avg_pool2d(x, (3, 2)),
        functional.interpolate(x, scale_factor=2.0),
        functional.interpolate(x, (5, 11), mode="bilinear"),
        functional.pad(x, (1, 2, 0, 1), "reflect").flip(1),
        functional.pad(x, (1, 2, 2, 1), "circular"),
        x[..., 1::3].repeat(1, 2, 1, 1),
    )


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_none_is_left_to_aten(device, dynamic, schedules):
    run = compiled(windows, dynamic=dynamic)
    for shape in [(2, 4, 6, 7), (3, 5, 9, 12)][: 1 + dynamic]:
        assert_agrees(run, windows, image(*shape, device=device))
    assert left_to_aten(schedules) == set()


def test_a_max_pool_saves_a_byte_for_each_maximum(device):
    y = compiled(lambda x: functional.max_pool2d(x * 2, 3, 2, 1))(image(2, 3, 8, 8, device=device))
    assert [(x.dtype, x.shape) for x in y.grad_fn.saved_tensors] == [(torch.uint8, y.shape)]


def test_a_max_pool_falls_back(monkeypatch, falls_back):
    def function(x):
        return (functional.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True),)

    monkeypatch.setattr(group.Group, "compile", lambda self: None)
    with falls_back("not been compiled", calls=None):
        assert_agrees(compiled(function), function, image(2, 3, 8, 9))


def test_only_a_pools_own_indices_go_unchecked(device, schedules):
    def function(x):
        maxima, indices = functional.max_pool2d(x, 2, return_indices=True)
        backward = torch.ops.aten.max_pool2d_with_indices_backward
        stray = backward(maxima.detach(), x.detach(), 4, 2, 1, 1, False, indices)
        return maxima, stray, functional.adaptive_max_pool2d(x, (3, 1))

    assert_agrees(compiled(function), function, image(2, 3, 8, 8, device=device))
    calls = [x.node.target for each in schedules for x in each.steps.values() if x.is_fused]
    assert {pools.max_pool2d_with_indices_backward, pools.adaptive_max_pool2d_backward} < set(calls)
    assert calls.count(torch.ops.aten.max_pool2d_with_indices_backward.default) == 1


def test_a_cpu_leaves_to_aten_what_it_runs_faster(schedules):
    def function(x):
        return functional.max_pool2d(x, 5, 1, 2), functional.pad(x, [1] * 4, "replicate")

    assert_agrees(compiled(function), function, image(1, 4, 64, 64))
    assert left_to_aten(schedules) == {"max_pool2d_with_indices_backward", "replication_pad2d"}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(16, 8, 1)
        self.depthwise = nn.Conv2d(8, 8, 3, groups=8, padding=1, padding_mode="reflect")
        self.norms = nn.ModuleList([nn.GroupNorm(2, 8), nn.GroupNorm(4, 16)])

    def forward(self, x):
        skip = functional.silu(self.norms[0](self.stem(x)))
        low = self.depthwise(functional.max_pool2d(skip, 2))
        joined = torch.cat(
            [functional.interpolate(low, scale_factor=2.0, mode="bilinear"), skip], 1
        )
        y = self.head(self.norms[1](joined))
        return y, y.flatten(2).mT, y[:, 1:].sort().values


def test_images_between_convolutions_stay_channels_last(monkeypatch, schedules):
    """On a CPU, since cuDNN gives no doubles with their channels last."""
    monkeypatch.setattr(layouts, "has_tensor_cores", lambda device: True)
    monkeypatch.setattr(layouts, "HALVES", (torch.float64,))
    model, x = Network().double(), image(2, 3, 6, 10)
    run = compiled(model)
    assert_agrees(lambda x, *_: run(x), lambda x, *_: model(x), x, *model.parameters())

    groups = (x for each in schedules for x in each.order if isinstance(x, schedule.Members))
    stored = [x.meta["val"] for members in groups for x in members.results]
    images = [x for x in stored if x.ndim >= 4 and x.numel() >= 2 * 8 * 15 and x.size(0) == 2]
    # These are the gradient of x, y for the caller, and the gradient that the sort gives.
    in_planes = {tuple(x.shape) for x in images if x.stride(-1) == 1}
    assert len(images) > 8 and in_planes <= {(2, 3, 6, 10), (2, 8, 6, 10), (2, 7, 6, 10)}
    assert sum(x.stride(-1) == 1 for x in images) <= 4


def test_a_global_average_of_channels_last_images(device, schedules):
    def function(x):
        means = functional.adaptive_avg_pool2d(x, 1)
        return x * means, means

    x = image(2, 5, 6, 4, device=device).movedim(-1, 1)
    run = compiled(function)
    assert_agrees(run, function, x)
    assert run(x)[1].stride() == function(x)[1].stride()
    assert left_to_aten(schedules) == set()


# ---- PyTorch's own samples ----

SAMPLED = """
    flip repeat tile unfold slice_scatter nn.functional.interpolate nn.functional.pad
    nn.functional.avg_pool nn.functional.max_pool nn.functional.adaptive_avg_pool
    nn.functional.adaptive_max_pool
"""


def calls_from_samples(name, device, requires_grad):
    from torch.testing._internal.common_methods_invocations import op_db

    found = [x for x in op_db if x.name.rstrip("123d") == name.rstrip("d")]
    samples = [
        (info.method_variant or info.op, sample)
        for info in found
        for sample in info.sample_inputs(device, torch.float64, requires_grad=requires_grad)
    ]
    assert samples
    return samples


@pytest.mark.slow
@pytest.mark.parametrize(("dynamic", "most"), [(False, 12), (True, 3)])
@pytest.mark.parametrize("name", SAMPLED.split())
def test_pytorchs_samples(device, name, dynamic, most):
    calls = calls_from_samples(name, device, True)
    calls = calls[:: -(-len(calls) // most)]

    def function(*inputs):
        results = (op(x, *y.args, **y.kwargs) for x, (op, y) in zip(inputs, calls, strict=True))
        return [x * 2 for each in results for x in (each if isinstance(each, tuple) else [each])]

    inputs = [sample.input for _, sample in calls]
    assert_agrees(torch.compile(function, backend="wick", dynamic=dynamic), function, *inputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED.replace("unfold", "").split())
def test_pytorchs_samples_in_fused_functions(device, name):
    def fused(op, sample):
        args, kwargs = sample.args, sample.kwargs
        return wick.fuse(lambda x: op(x, *args, **kwargs), strict=True)(sample.input)

    calls = calls_from_samples(name, device, False)
    for op, sample in calls[:: -(-len(calls) // 200)]:
        try:
            got = fused(op, sample)
        except wick.CannotFuse as error:
            assert "antialias" in str(error) or "cuts off what it would be filled" in str(error)
        else:
            assert_close(got, op(sample.input, *sample.args, **sample.kwargs))
