"""What trainers, schedulers and checkpoints do to an optimizer."""

import copy
import pickle
import weakref
from pathlib import Path

import pytest
import torch
from references import assert_step_agrees, make_params, params_of, set_grads
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

import wick


@pytest.fixture(params=[0, 64], ids=["few", "many"])
def stepped(device, request):
    """The step counts of many parameters are views of one array."""
    optimizer = wick.optim.AdamW(
        make_params(device) + make_params(device, shapes=[(2,)] * request.param), lr=0.1
    )
    set_grads(params_of(optimizer))
    optimizer.step()
    return optimizer


def swap_params(optimizer, p):
    optimizer.param_groups[0]["params"] = [
        x.detach().clone().requires_grad_() for x in params_of(optimizer)
    ]


def move_state(optimizer, p):
    for value in optimizer.state[p].values():
        value.data = value.data.clone()


CHANGES = {
    "params swapped": swap_params,
    "params reordered": lambda optimizer, p: optimizer.param_groups[0]["params"].reverse(),
    "betas": lambda optimizer, p: optimizer.param_groups[0].update(betas=[0.5, 0.6]),
    "flag": lambda optimizer, p: optimizer.param_groups[0].update(maximize=True),
    "data": lambda optimizer, p: setattr(p, "data", p.data + 1),
    "strides": lambda optimizer, p: setattr(p, "data", p.data.view(5, 7).t()),
    "shared memory": lambda optimizer, p: p.share_memory_(),
    "state replaced": lambda optimizer, p: optimizer.state[p].update(exp_avg=torch.ones_like(p)),
    "state moved": move_state,
    "step set": lambda optimizer, p: optimizer.state[p]["step"].fill_(50),
    "step replaced": lambda optimizer, p: optimizer.state[p].update(step=torch.tensor(7.0)),
    "state dropped": lambda optimizer, p: optimizer.state.pop(p),
    "state cleared": lambda optimizer, p: optimizer.state.clear(),
    "group added": lambda optimizer, p: optimizer.add_param_group(
        {"params": make_params(p.device), "amsgrad": True}
    ),
    "loaded": lambda optimizer, p: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_next_step_notices(stepped, change):
    CHANGES[change](stepped, params_of(stepped)[0])
    for _ in range(2):
        set_grads(params_of(stepped))
        assert_step_agrees(stepped)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_tensors(stepped, duplicate):
    twin, before = duplicate(stepped), [p.clone() for p in params_of(stepped)]
    set_grads(params_of(twin))
    assert_step_agrees(twin)
    assert_close(params_of(stepped), before, rtol=0, atol=0)


def test_a_model_is_cast(device):
    model = torch.nn.Linear(3, 2, device=device)
    optimizer = wick.optim.SGD(model.parameters(), lr=0.5)
    for dtype in (torch.float32, torch.float64):
        set_grads(model.to(dtype).parameters())
        assert_step_agrees(optimizer)


def test_a_tensor_rate_is_filled_in_place(device, counted):
    params = make_params(device)
    for rate in (torch.tensor(0.1), torch.tensor([0.1], device=device)):
        optimizer = wick.optim.AdamW(params, lr=rate, fused=True, foreach=None, capturable=False)
        optimizer.param_groups[0]["fused"] = None
        for value in (0.1, 0.5):
            rate.fill_(value)
            set_grads(params)
            assert_step_agrees(optimizer)


def test_one_cycle_and_hooks_and_closures(device):
    params, calls = make_params(device), []
    optimizer = wick.optim.AdamW(params)
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9)
    for _ in range(5):
        set_grads(params)
        assert_step_agrees(optimizer)
        schedule.step()
    with torch.no_grad():
        assert optimizer.step(torch.is_grad_enabled) is True
    assert len(calls) == 6


def test_each_step_count_is_a_live_tensor_of_its_own(stepped):
    counts = [state["step"] for state in stepped.state.values()]
    params_of(stepped)[0].grad = None
    stepped.step()
    assert [count.item() for count in counts] == [1] + [2] * len(counts[1:])


def test_old_and_shared_step_counts_load(stepped):
    for step in (3, torch.tensor(3.0)):
        saved = copy.deepcopy(stepped.state_dict())
        for state in saved["state"].values():
            state["step"] = step
        stepped.load_state_dict(saved)
        params_of(stepped)[0].grad = None
        stepped.step()
        first, *others = (float(state["step"]) for state in stepped.state.values())
        assert (first, set(others)) == (3, {4})


def test_wide_moments_and_integers_survive_loading(device, tmp_path):
    params = make_params(device, torch.bfloat16)
    optimizer = wick.optim.NAdam(
        params, state_dtype=torch.float32, stochastic_rounding=True, seed=2**62 + 1
    )
    set_grads(params)
    optimizer.step()
    optimizer.state[params[0]]["note"] = torch.tensor([2**40 + 1], device=device)
    torch.save(optimizer.state_dict(), tmp_path / "state.pt")
    copies = [p.detach().clone() for p in params]
    resumed = wick.optim.NAdam(copies)
    resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    for p, twin in zip(params, copies, strict=True):
        twin.grad = p.grad
    optimizer.step(), resumed.step()
    assert_close(resumed.state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0)
    assert_close(copies, [p.detach() for p in params], rtol=0, atol=0)


def test_format_1_loads():
    """The file was saved after the first of these steps."""
    p = torch.ones(3, dtype=torch.bfloat16)
    p.grad = torch.tensor([1, 2, 4]).to(p)
    saved = torch.load(Path(__file__).parent / "stored" / "format-1.pt", weights_only=True)
    optimizer, average = wick.optim.AdamW([p]), wick.optim.EMA([p])
    optimizer.load_state_dict(saved["optimizer"])
    average.load_state_dict(saved["average"])
    optimizer.step()
    assert_close(optimizer.state[p]["exp_avg"], torch.tensor([0.19, 0.38, 0.76]))
    assert (optimizer.state[p]["step"], optimizer.param_groups[0]["seed"]) == (2, 7)
    assert (average.decay, average.averages[0].tolist()) == (0.5, [0.75] * 3)


def test_a_newer_format_is_refused(stepped):
    saved = stepped.state_dict()
    saved["param_groups"][0].update(wick_format=3, lr=9)
    with pytest.raises(ValueError, match="newer wick"):
        stepped.load_state_dict(saved)
    assert stepped.param_groups[0]["lr"] == 0.1


def test_distributed_checkpointing_fills_empty_state():
    from torch.distributed.checkpoint import state_dict

    model = torch.nn.Linear(3, 2)
    optimizer, before = wick.optim.AdamW(model.parameters()), model.weight.clone()
    assert not optimizer.state
    saved = state_dict.get_optimizer_state_dict(model, optimizer)
    assert saved["state"]["weight"].keys() == {"step", "exp_avg", "exp_avg_sq"}
    state_dict.set_optimizer_state_dict(model, optimizer, saved)
    assert torch.equal(model.weight, before)
    set_grads(model.parameters())
    assert_step_agrees(optimizer)


def test_it_keeps_no_gradient_or_replaced_state_alive(stepped):
    p = params_of(stepped)[0]
    held = [weakref.ref(p.grad), weakref.ref(stepped.state[p].pop("exp_avg"))]
    stepped.zero_grad()
    assert [each() for each in held] == [None, None]


def test_a_bad_gradient_stops_the_step_before_any_write(stepped):
    stepped.add_param_group(
        {"params": [torch.ones(2, device=params_of(stepped)[0].device)], "amsgrad": True}
    )
    *good, bad = params_of(stepped)
    bad.grad, before = torch.ones_like(bad).to_sparse(), [p.clone() for p in good]
    with pytest.raises(RuntimeError, match="'grad' at position 0 of group 1 is sparse"):
        stepped.step()
    assert_close(good, before, rtol=0, atol=0)
    assert stepped.state[good[0]]["step"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"lr": -1},
        {"lr": torch.ones(2)},
        {"betas": (0.9, 1.0)},
        {"eps": -1},
        {"max_grad_norm": 0},
        {"state_dtype": torch.int16},
        {"weight_decay": float("nan")},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"Invalid|1-element"):
        wick.optim.AdamW(make_params(), **options)
    with pytest.raises(TypeError, match="momentum"):
        wick.optim.AdamW(make_params(), momentum=0.9)


def test_parameters_on_both_devices(gpu):
    params = make_params(gpu) + make_params("cpu")
    optimizer = wick.optim.AdamW(params, max_grad_norm=1.0)
    set_grads(params)
    assert_step_agrees(optimizer, lambda twin: torch.nn.utils.clip_grad_norm_(params_of(twin), 1.0))


def test_the_current_stream_is_used(gpu):
    p = torch.zeros(1 << 20, device=gpu)
    p.grad = torch.zeros_like(p)
    optimizer = wick.optim.SGD([p], lr=1.0)
    optimizer.step()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        p.grad.fill_(1)
        optimizer.step()
        assert not torch.cuda.current_stream().query(), "the step waited for the GPU"
        assert (p == -1).all()


@pytest.mark.parametrize("order", [2, 1, 3.5, 0, float("inf")])
@pytest.mark.parametrize("checks", [False, True])
def test_clip_grad_norm(device, order, checks, counted):
    params = make_params(device)
    set_grads(params[1:])
    twins = [p.detach().clone() for p in params]
    for p, twin in zip(params[1:], twins[1:], strict=True):
        twin.grad = p.grad.clone()
    wanted = torch.nn.utils.clip_grad_norm_(twins, 0.5, order)
    assert_close(wick.optim.clip_grad_norm_(iter(params), 0.5, order, checks), wanted)
    assert_close([p.grad for p in params[1:]], [p.grad for p in twins[1:]])


def test_clipping_nothing_and_infinity():
    p = torch.ones(2)
    assert wick.optim.clip_grad_norm_(p, 1.0) == 0
    p.grad = torch.tensor([1, torch.inf])
    with pytest.raises(RuntimeError, match="non-finite"):
        wick.optim.clip_grad_norm_(p, 1.0, error_if_nonfinite=True)
    assert p.grad[0] == 1


def test_averaging(device, counted):
    model = torch.nn.Linear(30, 20, device=device)
    ours, swa = wick.optim.EMA(model, 0.9), torch.optim.swa_utils
    averaged = [
        AveragedModel(model, multi_avg_fn=make(module))
        for make in (lambda m: m.get_ema_multi_avg_fn(0.9), lambda m: m.get_swa_multi_avg_fn())
        for module in (swa, wick.optim)
    ]
    for step in range(5):
        for p in model.parameters() if step else ():
            p.data.normal_()
        for each in averaged:
            each.update_parameters(model)
        ours.update()
    lists = [list(each.parameters()) for each in averaged]
    assert_close([lists[1], lists[3], ours.averages], [lists[0], lists[2], lists[0]])
    before = model.weight.clone()
    with ours.applied():
        assert torch.equal(model.weight, ours.averages[0])
    assert torch.equal(model.weight, before)
