"""Whole models through torch.compile(backend="wick"), against eager."""

import copy
import re

import networks
import pytest
import rule
import torch
from memory import peak_bytes

from wick._compile import layouts

pytestmark = pytest.mark.usefixtures("fresh_compiler")
each_model = pytest.mark.parametrize("name", networks.NAMES)


def step(model, batch, autocast=False):
    """The outputs, the gradients and the buffers, by name."""
    model.zero_grad()
    with torch.autocast(batch["labels"].device.type, torch.bfloat16, enabled=autocast):
        output = model(**batch)
    if torch.is_grad_enabled():
        output.loss.backward()
    gradients = {k: x.grad for k, x in model.named_parameters() if x.grad is not None}
    found = {
        "loss": output.loss,
        "logits": output.logits,
        **gradients,
        **dict(model.named_buffers()),
    }
    return {key.removeprefix("_orig_mod."): x.detach().clone() for key, x in found.items()}


def three_ways(name, device, **options):
    """Compiled, eager, and eager in float64."""
    model, batch = networks.network(name, device, small=True, dropout=0)
    compiled = torch.compile(copy.deepcopy(model), backend="wick", **options)
    return (compiled, model, copy.deepcopy(model).double()), batch


def widened(batch):
    return {key: x.double() if x.is_floating_point() else x for key, x in batch.items()}


def outcomes(models, batch, autocast=False):
    wide = widened(batch)
    return step(models[0], batch, autocast), step(models[1], batch, autocast), step(models[2], wide)


def assert_right(got, eager, exact):
    assert got.keys() == eager.keys()
    faults = {key: rule.fault(got[key], eager[key], lambda key=key: exact[key]) for key in eager}
    assert {key: fault for key, fault in faults.items() if fault} == {}


@each_model
def test_training(device, name, monkeypatch, capfd):
    monkeypatch.setenv("WICK_LOG", "groups")
    assert_right(*outcomes(*three_ways(name, device)))
    counts = re.findall(r"(\d+) of (\d+) pointwise and reduction nodes", capfd.readouterr().err)
    fused, wanted = (sum(map(int, column)) for column in zip(*counts, strict=True))
    assert fused >= 0.9 * wanted > 30


@each_model
def test_inference(device, name):
    models, batch = three_ways(name, device)
    with torch.no_grad():
        assert_right(*outcomes([model.eval() for model in models], batch))


@each_model
def test_autocast_with_the_layouts_of_a_gpu(device, name, monkeypatch):
    monkeypatch.setattr(layouts, "has_tensor_cores", lambda device: True)
    monkeypatch.setattr(layouts, "LEAST_PADDED_SIZE", 16)
    got, eager, exact = outcomes(*three_ways(name, device), autocast=True)
    assert [rule.layout_fault(got[key], eager[key]) for key in eager] == [None] * len(eager)
    # A tensor of a few numbers may be lucky in eager's rounding, so they are taken together.
    joined = [
        torch.cat([x.double().flatten() for x in each.values()]) for each in (got, eager, exact)
    ]
    assert (joined[0] - joined[2]).norm() <= 2 * (joined[1] - joined[2]).norm()
    assert not rule.value_fault(got["logits"], eager["logits"], lambda: exact["logits"])


@pytest.mark.parametrize("name", ["gpt2", "resnet18"])
def test_those_layouts_change_no_answer(name, monkeypatch):
    monkeypatch.setattr(layouts, "has_tensor_cores", lambda device: True)
    monkeypatch.setattr(layouts, "LEAST_PADDED_SIZE", 16)
    monkeypatch.setattr(layouts, "HALVES", (torch.float64,))
    (compiled, _, model), batch = three_ways(name, "cpu")
    batch = widened(batch)
    torch.testing.assert_close(
        step(compiled.double(), batch), step(model, batch), check_stride=True
    )


@pytest.mark.parametrize("name", ["bert", "resnet18"])
def test_dynamic_shapes(device, name):
    """In float64, where rounding will not put some value on the other side of a ReLU."""
    (compiled, _, model), _ = three_ways(name, device, dynamic=True)
    for size, length in ((5, 64), (7, 96)):
        batch = widened(networks.batch_for(model, name, size, length, device))
        torch.testing.assert_close(step(compiled.double(), batch), step(model, batch))


@each_model
def test_peak_memory_is_at_most_eagers(device, name):
    model, _ = networks.network(name, device, small=True)
    batch = networks.batch_for(model, name, 16, 64, device)
    peaks = []
    for run in (model, torch.compile(model, backend="wick")):
        for _ in range(2):
            model.zero_grad()
            peak = peak_bytes(lambda run=run: run(**batch).loss.backward(), device)
        peaks.append(peak)
    assert 0 < peaks[1] <= peaks[0]
