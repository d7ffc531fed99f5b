"""int8 state and master bits under DDP and FSDP2, and in distributed checkpoints.

Each rank has the same batch, so that the gradients are those of one process.
"""

import warnings
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict as states
from torch.testing import assert_close

import wick

PACKED = {"state_dtype": torch.int8, "master_bits": 24}
FLATTENED = states.StateDictOptions(flatten_optimizer_state_dict=True)


class RowWise(wick.optim.Optimizer):
    def __init__(self, params, **options):
        super().__init__(params, {"lr": 0.01}, **options)

    def buffers(self, group):
        return {"mean": 0.0, "rows": wick.optim.Buffer(1.0, shape=lambda shape: (shape[0], 1))}

    def update(self, p, g, state, group):
        state["rows"].lerp_(g.square().mean(1, keepdim=True), 0.1)
        p -= group["lr"] * state["mean"].lerp_(g, 0.1) / state["rows"].sqrt()


def new_model(sharded=False):
    """The first weight's rows are whole blocks. The last layer leaves some ranks nothing."""
    torch.manual_seed(0)
    sizes = (128, 37), (37, 70), (70, 1)
    model = torch.nn.Sequential(*(torch.nn.Linear(*x) for x in sizes)).bfloat16()
    if sharded:
        torch.distributed.fsdp.fully_shard(model)
    return model


def new_run(sharded=False):
    model = new_model(sharded)
    return model, wick.optim.AdamW(model.parameters(), lr=1e-3, max_grad_norm=1.0, **PACKED)


def train(model, optimizer, steps):
    for step in steps:
        x = torch.randn(16, 128, generator=torch.Generator().manual_seed(step)).bfloat16()
        optimizer.zero_grad()
        (model(x).float() - x[:, :1]).square().mean().backward()
        optimizer.step()


def whole(x):
    return x.full_tensor() if hasattr(x, "full_tensor") else x


def masters(optimizer):
    return [whole(optimizer.master_weight(p)) for p in optimizer.param_groups[0]["params"]]


def moments(optimizer):
    saved = optimizer.plain_state_dict()["state"]
    return [whole(x[name]) for x in saved.values() for name in ("exp_avg", "exp_avg_sq")]


def assert_near(found, wanted, share):
    for a, b in zip(found, wanted, strict=True):
        assert (a - b).norm() <= share * b.norm()


def state_of(run, options):
    return dict(
        zip(("model", "optimizer"), states.get_state_dict(*run, options=options), strict=True)
    )


def save(run, folder, options=None):
    dcp.save(state_of(run, options), checkpoint_id=folder)


def load(run, folder, options):
    saved = state_of(run, options)
    dcp.load(saved, checkpoint_id=folder)
    states.set_state_dict(
        *run, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"], options=options
    )


def loaded(sharded, folder, options=None):
    run = new_run(sharded)
    load(run, folder, options)
    return run


def assert_resumes(sharded, folder):
    """From a checkpoint of another number of ranks."""
    model, optimizer = loaded(sharded, folder / "run")
    wanted = torch.load(folder / "wanted", weights_only=True)
    assert_close(masters(optimizer), wanted["masters"], rtol=0, atol=0)
    assert_close(moments(optimizer)[:2], wanted["moments"][:2], rtol=0, atol=0)
    assert_near(moments(optimizer), wanted["moments"], 0.02)
    train(model, optimizer, range(3, 6))
    assert_near(masters(optimizer), wanted["later"], 0.01)


def train_and_save(sharded, folder):
    run = new_run(sharded)
    train(*run, range(3))
    save(run, folder / "run")
    save(run, folder / "flattened", FLATTENED)
    wanted = {"masters": masters(run[1]), "moments": moments(run[1])}
    train(*run, range(3, 6))
    wanted["later"] = masters(run[1])
    if not sharded or torch.distributed.get_rank() == 0:
        torch.save(wanted, folder / "wanted")
    for name, options in (("run", None), ("flattened", FLATTENED)):
        again = loaded(sharded, folder / name, options)
        train(*again, range(3, 6))
        assert_close(masters(again[1]), wanted["later"], rtol=0, atol=0)
        assert_close(moments(again[1]), moments(run[1]), rtol=0, atol=0)
    return run


def on_two_ranks(folder):
    alone = new_run()
    train(*alone, range(6))
    model, optimizer = new_run()
    train(torch.nn.parallel.DistributedDataParallel(model), optimizer, range(6))
    assert_close(masters(optimizer), masters(alone[1]), rtol=0, atol=0)

    model, optimizer = train_and_save(True, folder / "two")
    assert_near(masters(optimizer), masters(alone[1]), 0.01)
    assert_resumes(True, folder / "one")

    full, again = states.StateDictOptions(full_state_dict=True), new_run(sharded=True)
    saved = states.get_optimizer_state_dict(model, optimizer, options=full)
    states.set_optimizer_state_dict(*again, saved, options=full)
    assert_close(moments(again[1]), moments(optimizer), rtol=0, atol=0)
    for p, value in zip(again[0].parameters(), masters(optimizer), strict=True):
        again[1].set_master_weight(p, value)
    assert_close(masters(again[1]), masters(optimizer), rtol=0, atol=0)

    plain = torch.optim.AdamW(model.parameters())
    plain.load_state_dict(optimizer.plain_state_dict())
    again[1].load_state_dict(plain.state_dict())
    assert_near(moments(again[1]), moments(optimizer), 0.001)


def reduce_along_an_axis():
    """That runs eagerly on shards."""
    found = []
    for model in (new_model(), new_model(sharded=True)):
        optimizer = RowWise([layer.weight for layer in model], **PACKED)
        with warnings.catch_warnings(action="ignore", category=wick.FallbackWarning):
            train(model, optimizer, range(1))
            model.zero_grad()
            train(model, optimizer, range(1, 2))
        found.append(masters(optimizer))
    assert_near(*found, 1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")
def test_between_one_and_two_ranks(tmp_path):
    train_and_save(False, tmp_path / "one")
    ranks.run(__file__, 2, tmp_path, tmp_path)
    assert_resumes(False, tmp_path / "two")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")
@pytest.mark.parametrize("options", [None, FLATTENED], ids=["nested", "flattened"])
@pytest.mark.parametrize(("name", "own"), [("AdamW", {}), ("SGD", {"momentum": 0.9})])
def test_master_weights_that_were_set_before_loading(name, own, options, tmp_path):
    """A script that starts from float32 weights does so whether or not it then resumes."""
    models = new_model(), new_model()
    first, second = (
        (model, getattr(wick.optim, name)(model.parameters(), **own, **PACKED)) for model in models
    )
    train(*first, range(3))
    save(first, tmp_path, options)
    second[1].set_master_weight(second[0][0].weight, torch.ones(37, 128))
    load(second, tmp_path, options)
    for run in (first, second):
        train(*run, range(3, 6))
    assert_close(masters(first[1]), masters(second[1]), rtol=0, atol=0)


if __name__ == "__main__":
    import torch.distributed.fsdp

    warnings.simplefilter("error", wick.FallbackWarning)
    with ranks.joined() as (folder,):
        on_two_ranks(Path(folder))
        reduce_along_an_axis()
