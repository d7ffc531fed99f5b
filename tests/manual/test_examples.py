"""The programs in examples/. The one in C is in test_install.py."""

import re
import runpy
import zipfile

import pytest
import torch
from safetensors.torch import load_file, save_file
from workers import ROOT

import wick

EXAMPLES = ROOT / "examples"


def last_numbers(printed):
    return [float(line.split()[-1]) for line in printed.splitlines()]


def test_merge_checkpoints(shell, tmp_path):
    first, second = ({"w": torch.randn(30, 5), "ids": torch.arange(4)} for _ in range(2))
    save_file(first, tmp_path / "the first.safetensors")
    save_file(second, tmp_path / "second.safetensors")
    names = ["the first.safetensors", "second.safetensors", "out.safetensors"]
    printed = shell(EXAMPLES / "merge_checkpoints.sh", *names, "0.25")
    wanted = {"w": first["w"].lerp(second["w"], 0.25), "ids": first["ids"]}
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), wanted)
    distances = first["w"].dist(second["w"]) * torch.tensor([0.25, 0.75])
    torch.testing.assert_close(torch.tensor(last_numbers(printed)), distances)


def test_new_optimizer(shell):
    losses = last_numbers(
        shell("python", "-W", "error::UserWarning", EXAMPLES / "new_optimizer.py")
    )
    assert losses[-1] < losses[0] / 20


def test_the_new_optimizers_first_step_is_the_papers():
    """The mean is a tenth of the gradient, so the surprise is nine tenths of it."""
    p = torch.zeros(2, requires_grad=True)
    p.grad = torch.tensor([3.0, -0.5])
    runpy.run_path(EXAMPLES / "new_optimizer.py")["AdaBelief"]([p], lr=0.9).step()
    torch.testing.assert_close(p.detach(), torch.tensor([-1.0, 1.0]))


@pytest.mark.slow
def test_fused_llama_follows_the_unpatched_model(device):
    before = wick.stats()
    losses = runpy.run_path(str(EXAMPLES / "fused_llama.py"))["losses_of_each"](device, steps=20)
    unpatched, formulas, float8 = map(torch.tensor, losses.values())
    assert unpatched[-1] < unpatched[0] / 2
    torch.testing.assert_close(formulas, unpatched, rtol=1e-3, atol=0)
    torch.testing.assert_close(float8, unpatched, rtol=2e-2, atol=0)
    assert not torch.equal(float8, formulas)
    # In each of two models' steps: five norms, two rotary embeddings and two SwiGLUs, both ways.
    assert wick.stats()["launches"] - before["launches"] >= 2 * 20 * 9 * 2
    assert wick.stats()["fallbacks"] == before["fallbacks"]


def test_slowest_group(shell):
    printed = shell("python", EXAMPLES / "slowest_group.py")
    times = [int(x) for x in re.findall(r"(\d+) us .* GB/s  \w", printed)]
    assert len(times) == 3 and times == sorted(times, reverse=True) and times[0] > 0


def test_wheel_size(shell, cuda_library, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        wheel.write(cuda_library, "my package/libkernels.so.1")
        wheel.writestr("my package/small.so", "no library")
    printed = shell(EXAMPLES / "wheel_size.sh", "a.whl")
    assert "sm_80" in printed and "sm_90" in printed


def test_train_on_a_worker(shell, worker):
    accuracies = last_numbers(shell("python", EXAMPLES / "train_on_a_worker.py", worker.address))
    assert accuracies[0] < 0.6 and accuracies[-1] > 0.98
