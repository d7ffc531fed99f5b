"""Replays of forward and backward passes."""

import copy

import pytest
import torch
from replaying import both, mlp, random, replays_in, same
from torch import nn

import wick

pytestmark = pytest.mark.usefixtures("fresh_replays")


def train_both(model, step, steps=10):
    """`step(run, number)` makes the gradients. Gives the replays of the last step."""
    models = model, copy.deepcopy(model)
    outcomes, counts = [], []
    for run, own in zip(both(*models, mode="reduce-overhead"), models, strict=True):
        optimizer, seen = torch.optim.SGD(own.parameters(), 0.01), []
        torch.manual_seed(0)
        for number in range(steps):
            count = replays_in(lambda: seen.append(step(run, number)))  # noqa: B023
            seen.append([x.grad for x in own.parameters()])
            optimizer.step()
            optimizer.zero_grad()
        outcomes.append((seen, own.state_dict()))
        counts.append(count)
    same(*outcomes)
    return counts[0]


def one_step(run, number, shape=(8, 64)):
    x = random(*shape, requires_grad=True)
    loss = run(x).square().mean()
    loss.backward()
    return loss.detach(), x.grad


def test_training_with_dropout_and_running_statistics():
    model = nn.Sequential(mlp(), nn.BatchNorm1d(64), nn.Dropout(0.3), mlp()).cuda()
    assert train_both(model, one_step) == 2


def test_gradients_accumulate():
    assert train_both(mlp(), lambda run, n: [one_step(run, n) for _ in range(3)]) == 6


def test_several_forward_passes_before_a_backward_pass():
    def step(run, number):
        loss = sum(run(run(random(8, 64, requires_grad=True))).square().mean() for _ in range(2))
        loss.backward()
        return loss.detach()

    assert train_both(mlp(), step, steps=40) == 8


def test_a_retained_graph_keeps_its_saved_tensors():
    def step(run, number):
        first = run(random(8, 64)).square().mean()
        first.backward(retain_graph=True)
        run(random(8, 64)).sum().backward()
        first.backward()

    assert train_both(mlp(), step, steps=20) == 5


def test_hooks_on_saved_tensors_get_memory_of_their_own():
    def step(run, number):
        packed = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: packed.append(x) or x, lambda x: x):
            one_step(run, number)
        with torch.autograd.graph.save_on_cpu():
            return one_step(run, number), [x.detach() for x in packed if not x.requires_grad][:4]

    assert train_both(mlp(), step) >= 2


def test_a_weight_that_changes_between_the_passes_is_still_an_error():
    model = mlp()
    run = torch.compile(model, backend="wick", mode="reduce-overhead")
    for number in range(5):
        one_step(run, number)
    loss = run(random(8, 64, requires_grad=True)).sum()
    with torch.no_grad():
        model[2].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_attention_trains(dtype, dropout):
    def step(run, number):
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype != torch.float32):
            loss = run(random(2, 16, 64)).square().mean()
        loss.backward()
        return loss.detach()

    layer = nn.TransformerEncoderLayer(64, 2, 128, dropout, batch_first=True).cuda()
    is_split = dtype == torch.float32 and dropout > 0  # That kernel keeps its seed on the host.
    assert (train_both(layer, step) > 2) == is_split and wick.replay_stats()["recordings"]
