"""Nodes that cannot be captured split a replay, and do not end it."""

import pytest
import torch
from replaying import both, check, layers, random, replays_in, same
from torch.distributed import _functional_collectives as collectives
from torch.nn.attention.flex_attention import flex_attention

pytestmark = pytest.mark.usefixtures("fresh_replays")


effects = []


@torch.library.custom_op("replay_test::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    effects.append(None)
    return x + 1


noted.register_fake(torch.empty_like)

MIDDLES = {
    "on the CPU": lambda y: y.cpu().cumsum(0).cuda(),
    "a custom operator": noted,
    "a wait": lambda y: y * y.sum().item(),
    "a size from data": lambda y: y + y[y > -2].sum(),
    "a solver": lambda y: y @ torch.linalg.inv(y.t() @ y + torch.eye(16, device="cuda")),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_a_node_that_cannot_be_captured_splits_the_replay(serving, name):
    def function(x, w):
        return layers(MIDDLES[name](layers(x, w)), w)

    w = random(16, 16)
    replayed, plain = both(function, fullgraph=True)
    inputs = [random(4, 16) for _ in range(8)]
    effects.clear()
    got = [replayed(x, w) for x in inputs]
    assert len(effects) == (len(inputs) if name == "a custom operator" else 0)
    same(got, [plain(x, w) for x in inputs])
    assert replays_in(lambda: replayed(inputs[0], w)) >= (1 if name == "a wait" else 2)


def test_a_capture_that_fails_leaves_the_gpu_usable(serving):
    """ATen waits for the GPU, to count a mask's elements, though nothing of the graph says so."""

    def function(x, w, mask, values):
        y = torch.index_put(layers(x, w), (mask,), values, accumulate=True)
        return layers(y, w)

    mask = torch.tensor([True, False, True, False], device="cuda")
    check(function, lambda: (random(4, 16), random(16, 16), mask, random(2, 16)), replays=2)
    assert torch.rand(3, device="cuda").isfinite().all()


def test_regions_are_captured_and_branches_are_not(serving):
    region = torch.compiler.nested_compile_region(layers)

    def function(x, w):
        y = region(region(x, w), w)
        return layers(torch.cond(y[0, 0] > 0.7, torch.sin, torch.cos, (y,)), w)

    check(function, lambda: (random(4, 16), random(16, 16)), replays=2, fullgraph=True)


def test_a_collective_splits_the_replay(serving, tmp_path, monkeypatch):
    def function(x, w):
        total = collectives.all_reduce(layers(x, w), "sum", torch.distributed.group.WORLD)
        return layers(total + layers(x.cos(), w), w)

    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    try:
        check(function, lambda: (random(4, 16), random(16, 16)), replays=2, fullgraph=True)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_flex_attention_is_captured(serving):
    def function(x, w):
        y = layers(x, w)
        return flex_attention(y, y, y, lambda score, b, h, i, j: score + (i - j) / 64) @ w

    check(function, lambda: (random(1, 2, 128, 16), random(16, 16)), fullgraph=True)
