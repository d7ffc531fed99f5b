"""Dropout in a fused function draws from PyTorch's generator."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import wick


@wick.fuse(strict=True)
def dropped(x, p=0.25):
    return F.dropout(x, p)


def test_it_keeps_the_right_share_and_scales_it(device):
    x = torch.rand(100_000, device=device) + 1
    y = dropped(x)
    assert abs((y == 0).float().mean() - 0.25) < 0.01  # Seven standard deviations.
    assert_close(y[y != 0], x[y != 0] / 0.75)
    assert dropped(x, 0.0) is x and not dropped(x, 1.0).any()


def test_masks_follow_the_generator_from_the_first_call_on(device):
    fused, x = wick.fuse(lambda x: F.dropout(x).tril()), torch.ones(30, 30, device=device)

    def three_calls():
        torch.manual_seed(5)
        return [fused(x), fused(x), fused(x[:1])]

    first, second = three_calls(), three_calls()
    assert all(map(torch.equal, first, second)) and not torch.equal(*first[:2])


def test_each_dropout_and_each_position_has_its_own_mask(device, counted):
    twice, x = wick.fuse(lambda x: (F.dropout(x), F.dropout(x))), torch.ones(200, device=device)
    with counted(launches=1):
        firsts, seconds = twice([x, x])
    assert len({tuple(each.tolist()) for each in firsts + seconds}) == 4


def test_positions_that_take_different_branches_have_their_own_masks(device):
    by_rank = wick.fuse(lambda x: F.dropout(x) if x.ndim == 1 else F.dropout(x[0]))
    x = torch.ones(200, device=device)
    assert not torch.equal(*by_rank([x, x[None]]))


def test_a_module_in_both_modes_and_in_place(device):
    module, x = nn.Dropout(inplace=True), torch.ones(200, device=device)
    fused = wick.fuse(lambda x: module(x))
    assert fused(x) is x and set(x.tolist()) == {0, 2}
    module.eval()
    assert set(fused(x).tolist()) == {0, 2}


def test_a_new_probability_compiles_nothing(device, counted):
    x = torch.ones(200, device=device)
    dropped(x, 0.3)
    with counted(compiles=0):
        assert dropped(x, 0.6).max() == 2.5


@pytest.mark.parametrize("p", [-0.1, 1.5])
def test_a_bad_probability(p):
    with pytest.raises(ValueError, match="probability"):
        dropped(torch.ones(3), p)


def test_each_replay_of_a_cuda_graph_has_a_new_mask(gpu):
    x, graph = torch.ones(1000, device=gpu), torch.cuda.CUDAGraph()
    dropped(x)
    with torch.cuda.graph(graph):
        y = dropped(x)
    masks = set()
    for _ in range(3):
        graph.replay()
        masks.add(tuple(y.tolist()))
    assert len(masks) == 3
