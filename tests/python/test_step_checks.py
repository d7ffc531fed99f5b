"""A step over a long list notices whatever a program has done to its tensors since the last one."""

import copy

import pytest
import torch
from torch.testing import assert_close

import wick
from wick._kernel import Kernel

COUNT, CHANGED = 70, 37  # Enough for the step counts to be packed, and for reading ahead.


def make(module, device):
    generator = torch.Generator().manual_seed(0)
    params = [torch.randn(4, 4, generator=generator).to(device) for _ in range(COUNT)]
    params = [torch.nn.Parameter(p) for p in params]
    for p in params:
        p.grad = torch.randn(4, 4, generator=generator).to(device)
    groups = [{"params": params[:30]}, {"params": params[30:], "weight_decay": 0.0, "lr": 0.2}]
    return params, module.AdamW(groups, lr=0.1)


def widen(p, state):
    for each in (p, p.grad, state["exp_avg"], state["exp_avg_sq"]):
        each.data = each.data.double()


def reshape(*shape):
    def change(p, state):
        for each in (p, p.grad, state["exp_avg"], state["exp_avg_sq"]):
            each.data = each.data.reshape(shape)

    return change


def offset(tensor):
    return torch.cat([tensor, tensor * 2])[4:]


CHANGES = {
    "new gradient": lambda p, state: setattr(p, "grad", p.grad * 3),
    "no gradient": lambda p, state: setattr(p, "grad", None),
    "gradient from autograd": lambda p, state: (setattr(p, "grad", None), p.sin().sum().backward()),
    "negated gradient": lambda p, state: setattr(p, "grad", p.grad._neg_view()),
    "expanded gradient": lambda p, state: setattr(p, "grad", p.grad[0].expand(4, 4)),
    "transposed gradient": lambda p, state: p.grad.t_(),
    "new data": lambda p, state: setattr(p, "data", p.data * 2),
    "data at an offset": lambda p, state: setattr(p, "data", offset(p.data)),
    "moved storage": lambda p, state: p.untyped_storage().resize_(4096),
    "new dtype": widen,
    "new shape": reshape(2, 8),
    "many dimensions": reshape(2, 1, 2, 1, 2, 2),
    "new state": lambda p, state: state.update(exp_avg=state["exp_avg"] * 5),
    "reordered state": lambda p, state: state.update(step=state.pop("step")),
    "cleared state": lambda p, state: state.clear(),
    "transposed state": lambda p, state: state["exp_avg"].t_(),
    "state set to other memory": lambda p, state: state["exp_avg"].set_(offset(state["exp_avg"])),
    "swapped state": lambda p, state: torch.utils.swap_tensors(state["exp_avg"], p.grad + 1),
    "edited count": lambda p, state: state["step"].fill_(9),
    "count with new data": lambda p, state: setattr(state["step"], "data", torch.tensor(7.0)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_steps_is_seen(device, name):
    results, runs = [], [make(module, device) for module in (wick.optim, torch.optim)]
    for _, optimizer in runs * 2:
        optimizer.step()
    # A tensor that is widened must not show the float32 roundings of those steps.
    ours, theirs = ([x[CHANGED], *optimizer.state[x[CHANGED]].values()] for x, optimizer in runs)
    assert_close(ours, theirs)
    for own, other in zip(ours, theirs, strict=True):
        other.detach().copy_(own)
    for params, optimizer in runs:
        CHANGES[name](params[CHANGED], optimizer.state[params[CHANGED]])
        optimizer.step()
        optimizer.step()
        results.append((params, [optimizer.state[p] for p in params]))
    assert_close(*results)


def test_each_tensor_that_is_written_gets_a_new_version(device):
    params, optimizer = make(wick.optim, device)
    optimizer.step()
    params[CHANGED].grad = None
    rows = [(p, *optimizer.state[p].values()) for p in params]
    grads = [p.grad for p in params if p.grad is not None]
    before = [[x._version for x in row] for row in rows]
    optimizer.step()
    for at, (row, versions) in enumerate(zip(rows, before, strict=True)):
        changes = [x._version - old for x, old in zip(row, versions, strict=True) if x.ndim]
        assert changes == [0 if at == CHANGED else 1] * 3
    assert not any(grad._version for grad in grads)


def test_memory_that_is_copied_on_write_is_copied(device):
    params, optimizer = make(wick.optim, device)
    optimizer.step()
    before = params[CHANGED].detach().clone()
    lazy = torch._lazy_clone(params[CHANGED].detach())
    optimizer.step()
    assert torch.equal(lazy, before)
    assert not torch.equal(params[CHANGED], before)


def test_freed_state_is_refused_before_anything_is_written(device):
    params, optimizer = make(wick.optim, device)
    optimizer.step()
    optimizer.state[params[CHANGED]]["exp_avg"].untyped_storage().resize_(0)
    before = copy.deepcopy(params)
    with pytest.raises((wick.InvalidArgument, RuntimeError)):
        optimizer.step()
    assert_close(params, before, rtol=0, atol=0)


def test_an_operand_that_moves_onto_what_is_written_is_refused(device):
    """The search for its neighbours starts from where the previous one ended."""
    add = Kernel(b"x += y; return", tracked=()).run
    memory = torch.zeros(2 * COUNT + 1, 8, device=device)
    written, between = list(memory[1::2]), list(memory[::2][:COUNT])
    add((written, between))
    for at in (0, 1, CHANGED, COUNT - 1):
        add((written, between[::-1]))
        straddling = memory.view(-1)[16 * at + 1 :][:8]
        with pytest.raises(wick.InvalidArgument, match="overlaps"):
            add((written, [*between[:5], straddling, *between[6:]]))


def test_a_mode_sees_the_gradients_being_read(device):
    class Counting(torch.overrides.TorchFunctionMode):
        reads = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.reads += getattr(function, "__self__", None) is torch.Tensor.grad
            return function(*args, **(kwargs or {}))

    params, _ = make(wick.optim, device)
    with Counting() as mode:
        wick._core.gather_state(params, {}, ())
    assert mode.reads == COUNT


def test_what_follows_from_the_position_is_computed_for_each(device):
    """Whether or not neighbours share a plan, and across the blocks that the host works in."""
    draw = wick.parse("return rand_like(x, seed=seed)")
    alike = draw([torch.empty(8, device=device)] * 150, 3)
    unlike = draw([torch.empty(8 + at, device=device) for at in range(150)], 3)
    seeds = draw([torch.empty(8, device=device)] * 150, [3 + at % 2 for at in range(150)])
    assert_close(alike, [x[:8] for x in unlike], rtol=0, atol=0)
    assert_close(alike[::2], seeds[::2], rtol=0, atol=0)
    assert len({x[0].item() for x in alike}) == 150
