"""Muon on four gloo ranks on loopback, against one process that has whole matrices."""

import contextlib
import copy
import functools
import warnings
from unittest import mock

import pytest
import ranks
import torch
import torch.distributed as dist
from muon_references import distance
from torch.distributed.checkpoint import state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import wick
from wick.optim import Muon, _muon_iteration, _muon_step

RANKS = 4
# Of a whole update. Ranks sum in another order, which moves some roundings of the iteration.
NOISE = {torch.float32: 1e-3, torch.float16: 0.02}


@pytest.mark.slow
def test_four_ranks(tmp_path):
    ranks.run(__file__, RANKS, tmp_path)


def iterating_in(dtype):
    return mock.patch.object(_muon_iteration, "_dtype_for", lambda *_: dtype)


@contextlib.contextmanager
def counting_matrices():
    """Gives a list, which ends with the number that each rank has orthogonalised."""
    run, counts = _muon_iteration.Iteration.run, [None] * RANKS
    with mock.patch.object(_muon_iteration.Iteration, "run", autospec=True, side_effect=run) as spy:
        yield counts
    dist.all_gather_object(counts, sum(len(call.args[1]) for call in spy.call_args_list))


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def make_model():
    """Its rows do not divide among the ranks, and some shards of its last layer are empty."""
    torch.manual_seed(0)
    sizes = [6, 10, 6, 10, 6, 10, 2]
    return torch.nn.Sequential(*map(torch.nn.Linear, sizes, sizes[1:])).double()


def make_optimizer(model, **options):
    weights, biases = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
    groups = [{"params": weights}, {"params": biases, "use_muon": False}]
    return Muon(groups, lr=0.01, max_grad_norm=0.1, **options)


def check_training(wrap, part, **options):
    """`part` takes this rank's part of a batch."""
    start, plain, model = make_model(), make_model(), wrap(make_model())
    reference, optimizer = make_optimizer(plain), make_optimizer(model, **options)
    for step in range(3):
        batch = torch.randn(RANKS, 5, 6, dtype=torch.float64)
        plain(batch).square().mean().backward()
        model(part(batch)).square().mean().backward()
        reference.step()
        with counting_matrices() as counts:
            optimizer.step()
        assert sum(counts) == 6 and max(counts) <= 2, counts
        assert_close(optimizer.grad_norm, reference.grad_norm, rtol=1e-3, atol=0)
        reference.zero_grad(), optimizer.zero_grad()
        if step == 1:
            saved = copy.deepcopy(state_dict.get_optimizer_state_dict(model, optimizer))
            optimizer = make_optimizer(model, **options)
            state_dict.set_optimizer_state_dict(model, optimizer, saved)
    for p, wanted, old in zip(*(x.parameters() for x in (model, plain, start)), strict=True):
        assert distance(whole(p) - old, wanted - old) < NOISE[torch.float32]
        replica = whole(p).detach().clone()
        dist.broadcast(replica, 0)
        assert torch.equal(replica, whole(p))


def with_tensor_parallelism(model, mesh):
    plan = {str(at): (ColwiseParallel, RowwiseParallel)[at % 2]() for at in range(len(model))}
    return fully_shard(parallelize_module(model, mesh["inner"], plan), mesh=mesh["outer"])


def check_placements(mesh, placements, dtype):
    """With gradients of every size, in several passes, and a matrix that has none."""
    torch.manual_seed(0)
    shapes = [(7, 13)] * 5 + [(13, 7), (1, 9), (8, 8), (8, 8)]
    scales = [1, 1e-20, 1e30, 0, 1e-9, 1, 1, 1]
    plain = [torch.zeros(shape) for shape in shapes]
    params = [distribute_tensor(p.clone(), mesh, placements) for p in plain]
    for p, other, scale in zip(params, plain, scales, strict=False):
        other.grad = torch.randn_like(other) * scale
        p.grad = distribute_tensor(other.grad, mesh, placements)
    with iterating_in(dtype), mock.patch.multiple(_muon_step, STACK_BYTES=1, PASS_BYTES=400):
        Muon(plain).step(), Muon(params).step()
    for p, wanted in zip(map(whole, params), plain, strict=True):
        assert distance(p, wanted) < NOISE[dtype] if wanted.any() else not p.any()


def check_int8_state(mesh):
    torch.manual_seed(0)
    plain = [torch.randn(shape).bfloat16().float() for shape in ((30, 50), (30, 50), (2, 70))]
    start = copy.deepcopy(plain)
    params = [distribute_tensor(p.bfloat16(), mesh, [Shard(0)]) for p in plain]
    reference = Muon(plain, lr=0.01)
    optimizer = Muon(params, lr=0.01, state_dtype=torch.int8, master_bits=24)
    for _ in range(3):
        for p, other in zip(params, plain, strict=True):
            other.grad = torch.randn_like(other).bfloat16().float()
            p.grad = distribute_tensor(other.grad.bfloat16(), mesh, [Shard(0)])
        reference.step(), optimizer.step()
    for p, wanted, old in zip(params, plain, start, strict=True):
        assert distance(whole(optimizer.master_weight(p)) - old, wanted - old) < 0.05


def check_a_matrix_that_is_listed_twice(mesh):
    """Two of the ranks have none of its rows, so there it overlaps nothing."""
    torch.manual_seed(0)
    start, grad = torch.randn(2, 2, 10, dtype=torch.float64)
    results = []
    for spread in (torch.clone, lambda x: distribute_tensor(x.clone(), mesh, [Shard(0)])):
        p = spread(start).requires_grad_()
        p.grad = spread(grad)
        with pytest.warns(UserWarning, match="duplicate"):
            Muon([p, p], lr=0.01, max_grad_norm=0.1).step()
        results.append(whole(p).detach() - start)
    assert distance(*results) < NOISE[torch.float32]


def check_nothing_is_shared_unasked(mesh):
    """Each rank has a model of its own, as a pipeline's stages do, and steps when it likes."""
    torch.manual_seed(dist.get_rank())
    params = [torch.zeros(4, 6) for _ in range(dist.get_rank() + 1)]
    params.append(DTensor.from_local(torch.zeros(4, 6), mesh, [Replicate()], run_check=False))
    for p in params:
        p.grad = torch.ones_like(p)
    with counting_matrices() as counts:
        for _ in range(dist.get_rank()):
            Muon(params).step()
    assert counts == [rank * (rank + 2) for rank in range(RANKS)]


def check_stages_share_within_their_own_groups(mesh):
    stage = mesh.get_local_rank("outer")
    torch.manual_seed(stage)
    plain = [torch.randn(4, 6 + stage) for _ in range(2 + stage)]
    params = copy.deepcopy(plain)
    for p, other in zip(params, plain, strict=True):
        p.grad = other.grad = torch.randn_like(p)
    Muon(plain, lr=1.0).step()
    with counting_matrices() as counts:
        Muon(params, lr=1.0, process_group=mesh.get_group("inner")).step()
    assert counts == [1, 1, 2, 1]
    assert_close(params, plain, rtol=0, atol=1e-3)


def check_ranks_without_replicas_are_refused():
    is_odd_one = dist.get_rank() == 2
    for shapes, value in (([(4, 6)], 1.0 + is_odd_one), ([(4, 6)] * (1 + is_odd_one), 1.0)):
        params = [torch.zeros(shape) for shape in shapes]
        for p in params:
            p.grad = torch.full_like(p, value)
        with pytest.raises(wick.InvalidArgument, match="no replicas"):
            Muon(params, process_group=dist.group.WORLD).step()
        assert not any(p.any() for p in params)


def check_zero_redundancy():
    plain, model = make_model(), DistributedDataParallel(make_model())
    weights = [[p for p in each.parameters() if p.ndim == 2] for each in (plain, model)]
    batch = torch.randn(RANKS, 5, 6, dtype=torch.float64)
    plain(batch).square().mean().backward()
    model(batch[dist.get_rank()]).square().mean().backward()
    Muon(weights[0]).step(), ZeroRedundancyOptimizer(weights[1], Muon).step()
    assert_close(*weights, rtol=0, atol=1e-6)


if __name__ == "__main__":
    warnings.simplefilter("error", wick.FallbackWarning)
    torch.set_num_threads(1)
    with ranks.joined(), iterating_in(torch.float32):
        line = init_device_mesh("cpu", (RANKS,))
        square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))

        def own_part(batch):
            return batch[dist.get_rank()]

        check_training(DistributedDataParallel, own_part, process_group=dist.group.WORLD)
        for each_mesh in (line, square):
            check_training(functools.partial(fully_shard, mesh=each_mesh), own_part)
        check_training(
            functools.partial(with_tensor_parallelism, mesh=square),
            lambda batch: batch.chunk(2)[square.get_local_rank("outer")],
        )
        for each_dtype in NOISE:
            check_placements(line, [Shard(1)], each_dtype)
            for places in ([Shard(0), Shard(0)], [Shard(1), Shard(0)], [Shard(0), Replicate()]):
                check_placements(square, places, each_dtype)
        check_int8_state(line)
        check_a_matrix_that_is_listed_twice(line)
        check_nothing_is_shared_unasked(line)
        check_stages_share_within_their_own_groups(square)
        check_ranks_without_replicas_are_refused()
        check_zero_redundancy()
        assert wick.stats()["fallbacks"] == 0
