"""Muon's sharing and int8 state under NCCL. One GPU allows one rank, which sends to itself."""

import warnings
from pathlib import Path
from unittest import mock

import pytest
import ranks
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from muon_references import distance
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import wick
from wick.optim import _muon_ranks, _muon_step

DEVICE = "cuda"


@pytest.mark.slow
def test_one_rank(gpu, tmp_path):
    ranks.run(__file__, 1, tmp_path, tmp_path, on_gpu=True)


def new_run(wrap, dtype=torch.float32, **options):
    torch.manual_seed(0)
    sizes = [128, 37, 128, 37, 8]
    model = wrap(torch.nn.Sequential(*map(torch.nn.Linear, sizes, sizes[1:])).to(DEVICE, dtype))
    weights, biases = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
    groups = [{"params": weights}, {"params": biases, "use_muon": False}]
    return model, wick.optim.Muon(groups, lr=0.01, max_grad_norm=0.1, **options)


def train(model, optimizer, steps):
    for step in steps:
        torch.manual_seed(step)
        optimizer.zero_grad()
        batch = torch.randn(64, 128).to(DEVICE, next(model.parameters()).dtype)
        model(batch).square().mean().backward()
        optimizer.step()


def weights_of(model, optimizer):
    found = map(optimizer.master_weight, model.parameters())
    return [x.full_tensor() if hasattr(x, "full_tensor") else x for x in found]


def sharing_with_itself(split):
    """A group of one rank is otherwise left out of a matrix's layout, and sends nothing."""

    def layout(shape):
        return _muon_ranks.Layout(tuple(shape), (_muon_ranks.Axis(dist.group.WORLD, 1, 0, split),))

    return mock.patch.multiple(
        _muon_step,
        layout_of_replica=lambda shape, _: layout(shape),
        layout_of_dtensor=lambda matrix: layout(matrix.shape),
    )


def check_sharing(wrap, split, collective, **options):
    plain, shared = new_run(lambda model: model), new_run(wrap, **options)
    start = weights_of(*plain)
    train(*plain, range(3))
    with (
        sharing_with_itself(split),
        mock.patch.object(dist, collective, wraps=getattr(dist, collective)) as spy,
    ):
        train(*shared, range(3))
    assert spy.call_count >= 3
    for found, wanted, old in zip(weights_of(*shared), weights_of(*plain), start, strict=True):
        assert distance(found - old, wanted - old) < 0.02


def check_int8_checkpoint(folder):
    options = {"state_dtype": torch.int8, "master_bits": 24}
    first, second = (new_run(fully_shard, torch.bfloat16, **options) for _ in range(2))
    train(*first, range(3))
    dcp.save(dict(enumerate(states.get_state_dict(*first))), checkpoint_id=folder)
    saved = dict(enumerate(states.get_state_dict(*second)))
    dcp.load(saved, checkpoint_id=folder)
    states.set_state_dict(*second, model_state_dict=saved[0], optim_state_dict=saved[1])
    for run in (first, second):
        train(*run, range(3, 6))
    assert_close(weights_of(*first), weights_of(*second), rtol=0, atol=0)


if __name__ == "__main__":
    warnings.simplefilter("error", wick.FallbackWarning)
    with ranks.joined("nccl") as (folder,):
        check_sharing(DistributedDataParallel, None, "broadcast", process_group=dist.group.WORLD)
        check_sharing(fully_shard, 0, "all_to_all_single")
        check_int8_checkpoint(Path(folder) / "run")
