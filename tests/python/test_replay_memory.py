"""Replays stay under their cap, and give their memory back."""

import gc

import pytest
import torch
from replaying import WARM, both, check, mlp, random, replays_in, same

import wick
from wick._compile.replay import memory

pytestmark = pytest.mark.usefixtures("fresh_replays")


def test_many_lengths_stay_under_the_cap(serving, monkeypatch):
    gc.collect()
    cap = wick.replay_stats()["bytes"] + (100 << 20)
    monkeypatch.setenv("WICK_REPLAY_MEMORY", str(cap >> 20))
    replayed, plain = both(mlp(256), dynamic=True)
    for length in range(2, 4002, 20):
        for _ in range(17):
            x = random(length, 256)
            got = replayed(x)
        same(got, plain(x))
        assert wick.replay_stats()["bytes"] <= cap
    assert replays_in(lambda: replayed(x)) == 1


def test_lengths_that_hardly_repeat_are_soon_no_longer_recorded(serving):
    replayed = both(mlp(), dynamic=True)[0]
    for length in sorted(list(range(2, 202)) * 5):
        replayed(random(length, 64))
    assert wick.replay_stats()["recordings"] == 4


def test_memory_comes_back_with_the_graph(serving):
    def reserved():
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved(), wick.replay_stats()["recordings"]

    check(mlp(), lambda: (random(64, 64),))  # Enough rows for cuBLAS, whose workspaces are kept.
    before = reserved()
    check(mlp(512), lambda: (random(1024, 512),))
    assert reserved() == before


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_call_with_no_memory_for_a_capture_runs_plainly(serving, monkeypatch, is_foreseen):
    if not is_foreseen:
        monkeypatch.setattr(memory, "can_spare", lambda gpu, size: True)
    torch.cuda.empty_cache()
    replayed, plain = both(mlp(512))
    x = random(1024, 512)
    wanted = plain(x).cpu()  # Comparing on the GPU would need memory too.

    def call(count):
        for _ in range(count):
            same(replayed(x).cpu(), wanted)

    call(1)
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (1 << 20)) / total)
    try:
        assert replays_in(lambda: call(WARM + 1)) == 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert replays_in(lambda: call(40)) > 0


def test_freeing_the_workspaces_of_cublas_does_no_harm(serving):
    model = mlp(1024).half()
    replayed, x = check(model, lambda: (random(8, 1024).half(),)), random(8, 1024).half()
    wanted = replayed(x)
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    guards = [torch.zeros(32 << 20, dtype=torch.uint8, device="cuda") for _ in range(4)]
    same(replayed(x), wanted)
    assert not any(y.any() for y in guards)
