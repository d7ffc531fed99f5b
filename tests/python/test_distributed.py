"""Two gloo ranks on loopback, against one process that sees the whole batch."""

import copy
import warnings

import pytest
import ranks
import torch
import torch.distributed as dist
from references import PLAIN
from torch.distributed.checkpoint import state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

import wick

RANKS = 2


def test_two_ranks(tmp_path):
    ranks.run(__file__, RANKS, tmp_path)


def make_model():
    """Its last layer has one row, so that one rank's shard of it is empty."""
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Linear(6, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1)
    ).double()


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def check_training(name, wrap, folds):
    plain, model = make_model(), wrap(make_model())
    reference = PLAIN[name](plain.parameters(), lr=0.05)
    options = {"lr": 0.05, "max_grad_norm": 0.1 if folds else None}
    optimizer = getattr(wick.optim, name)(model.parameters(), **options)
    for step in range(4):
        batch = torch.randn(RANKS, 5, 6, dtype=torch.float64)
        plain(batch).square().mean().backward()
        model(batch[dist.get_rank()]).square().mean().backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1)
        own_norm = None if folds else wick.optim.clip_grad_norm_(model.parameters(), 0.1)
        for each in (reference, optimizer):
            each.step()
            each.zero_grad()
        assert_close(optimizer.grad_norm if folds else own_norm, norm)
        assert_close([whole(p) for p in model.parameters()], list(plain.parameters()))
        if step == 1:
            saved = copy.deepcopy(state_dict.get_optimizer_state_dict(model, optimizer))
            optimizer = getattr(wick.optim, name)(model.parameters(), **options)
            state_dict.set_optimizer_state_dict(model, optimizer, saved)
    for p, state in optimizer.state.items():
        assert all(
            isinstance(x, DTensor) == isinstance(p, DTensor) for x in state.values() if x.ndim
        )


def check_replicas_count_once(mesh):
    tensors = [distribute_tensor(torch.ones(4), mesh, [place]) for place in (Shard(0), Replicate())]
    params = [x.requires_grad_() for x in (*tensors, torch.ones(1))]
    for p in params:
        p.grad = torch.ones_like(p)
    optimizer = wick.optim.SGD(params, lr=3.0, max_grad_norm=1.0)
    optimizer.step()
    assert_close(optimizer.grad_norm, torch.tensor(3.0))
    assert_close(torch.cat([whole(p) for p in params]), torch.zeros(9))


def check_state_that_is_laid_out_otherwise(mesh):
    p = distribute_tensor(torch.zeros(4), mesh, [Shard(0)]).requires_grad_()
    p.grad = distribute_tensor(torch.arange(4.0), mesh, [Shard(0)])
    optimizer = wick.optim.SGD([p], momentum=0.5)
    momentum = distribute_tensor(torch.ones(4), mesh, [Replicate()])
    optimizer.state[p]["momentum_buffer"] = momentum
    optimizer.step()
    assert_close(momentum.to_local(), torch.arange(4.0) + 0.5)


def check_formulas_that_need_whole_tensors(mesh):
    class ByRows(wick.optim.SGD):
        def update(self, p, g, state, group):
            p -= g.mean(0) * p.numel()

    p = distribute_tensor(torch.zeros(3, 2), mesh, [Shard(0)]).requires_grad_()
    p.grad = distribute_tensor(torch.arange(6.0).view(3, 2), mesh, [Shard(0)])
    with pytest.warns(wick.FallbackWarning, match="DTensor"):
        ByRows([p]).step()
    assert_close(whole(p), torch.tensor([[-12.0, -18.0]] * 3))
    with pytest.warns(wick.FallbackWarning, match="DTensor"):
        check_training("Adafactor", lambda model: fully_shard(model, mesh=mesh), True)


def check_zero_redundancy(name):
    plain, model = make_model(), torch.nn.parallel.DistributedDataParallel(make_model())
    reference = PLAIN[name](plain.parameters(), lr=0.05)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), getattr(wick.optim, name), lr=0.05)
    for _ in range(3):
        batch = torch.randn(RANKS, 5, 6, dtype=torch.float64)
        plain(batch).square().mean().backward()
        model(batch[dist.get_rank()]).square().mean().backward()
        for each in (reference, optimizer):
            each.step()
            each.zero_grad()
            each.param_groups[0]["lr"] *= 0.5
        assert_close(list(model.parameters()), list(plain.parameters()))
        for rank in range(RANKS):
            optimizer.consolidate_state_dict(rank)
            if rank == dist.get_rank():
                saved = copy.deepcopy(optimizer.state_dict())
        optimizer.load_state_dict(saved)


class FusedNorm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(7))

    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True)) * self.weight.exp()


def check_fused_gradients(wrap):
    """Under FSDP the norm's weight is freed after the forward pass, and gathered again."""
    plain = torch.nn.Sequential(make_model()[0], FusedNorm(), FusedNorm()).double()
    model = copy.deepcopy(plain)
    for norm in model[1:]:
        norm.forward = wick.fuse(FusedNorm.forward, strict=True).__get__(norm)
    wrapped = wrap(model)
    for _ in range(2):
        batch = torch.randn(RANKS, 5, 6, dtype=torch.float64)
        plain(batch).sin().mean().backward()
        wrapped(batch[dist.get_rank()]).sin().mean().backward()
    assert_close([whole(p.grad) for p in model.parameters()], [p.grad for p in plain.parameters()])


def shard_each_layer(model, mesh):
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


def check_everything():
    cpus = init_device_mesh("cpu", (RANKS,))
    for each_name in ("AdamW", "Lamb", "NAdam"):
        for is_folded in (True, False):
            check_training(each_name, lambda model: fully_shard(model, mesh=cpus), is_folded)
    for each_name in ("AdamW", "Lamb", "Adafactor"):
        check_training(each_name, torch.nn.parallel.DistributedDataParallel, True)
    check_replicas_count_once(cpus)
    check_state_that_is_laid_out_otherwise(cpus)
    for each_name in ("AdamW", "NAdam"):
        check_zero_redundancy(each_name)
    check_fused_gradients(torch.nn.parallel.DistributedDataParallel)
    check_fused_gradients(lambda model: shard_each_layer(model, cpus))
    assert wick.stats()["fallbacks"] == 0
    check_formulas_that_need_whole_tensors(cpus)


if __name__ == "__main__":
    warnings.simplefilter("error", wick.FallbackWarning)
    with ranks.joined():
        check_everything()
