"""Stored state: distributed checkpoints, older formats, missing moments and narrow dtypes."""

import contextlib
import copy
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from references import NAMES, NAMESAKES, make_params, set_grads
from torch.distributed.checkpoint import state_dict
from torch.testing import assert_close

import wick

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

MOMENTUM = {"SGD": {"momentum": 0.9, "dampening": 0.5}}
# Each run has the parameter and the state after two steps, and a third step's gradient and result.
FORMAT_1 = torch.load(Path(__file__).parent / "stored" / "format-1-runs.pt", weights_only=True)


def make(name, params, module=wick.optim, **options):
    return getattr(module, name)(params, **MOMENTUM.get(name, {}), **options)


def train(model, optimizer):
    model(torch.arange(6.0).view(2, 3)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def assert_resumes(make_first, make_second, folder, flatten):
    how = {"options": state_dict.StateDictOptions(flatten_optimizer_state_dict=flatten)}
    first = torch.nn.Linear(3, 2)
    source = make_first(first.parameters())
    train(first, source)
    second = copy.deepcopy(first)
    target = make_second(second.parameters())
    dcp.save(state_dict.get_optimizer_state_dict(first, source, **how), checkpoint_id=folder)
    loaded = state_dict.get_optimizer_state_dict(second, target, **how)
    dcp.load(loaded, checkpoint_id=folder)
    state_dict.set_optimizer_state_dict(second, target, loaded, **how)
    train(first, source)
    train(second, target)
    assert_close(second.state_dict(), first.state_dict())
    return target


@pytest.mark.parametrize("name", NAMESAKES)
@pytest.mark.parametrize("flatten", [False, True])
def test_distributed_checkpoints_load_both_ways(name, flatten, tmp_path):
    def theirs(params):
        return make(name, params, torch.optim, lr=0.1)

    def clipping(params):
        return make(name, params, max_grad_norm=1e9, state_dtype=torch.float32)

    assert_resumes(theirs, lambda params: make(name, params), tmp_path / "in", flatten)
    assert_resumes(clipping, theirs, tmp_path / "out", flatten)
    resumed = assert_resumes(theirs, clipping, tmp_path / "with options", flatten)
    assert resumed.grad_norm > 0 and resumed.param_groups[0]["max_grad_norm"] == 1e9


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Lion"])
@pytest.mark.parametrize("flatten", [False, True])
def test_a_distributed_checkpoint_goes_on_with_the_same_random_bits(name, flatten, tmp_path):
    def narrow(params):
        return make(name, params, lr=0.1, state_dtype=torch.bfloat16, seed=5)

    assert_resumes(narrow, narrow, tmp_path, flatten)


@pytest.mark.parametrize("label", FORMAT_1["runs"])
def test_format_1_goes_on(label):
    run = copy.deepcopy(FORMAT_1["runs"][label])
    p, saved, is_widened = run["before"], run["state"], label == "float16 squares"
    optimizer = getattr(wick.optim, run["class"])([p])
    with pytest.warns(match="goes on in float32") if is_widened else contextlib.nullcontext():
        optimizer.load_state_dict(saved)
    again = optimizer.state_dict()
    changes = {"state_dtype": torch.float32} if is_widened else {}
    assert again["param_groups"] == [saved["param_groups"][0] | changes]
    if label != "first step skipped":
        assert_close(again["state"], saved["state"], rtol=0, atol=0, check_dtype=not is_widened)
    p.grad = run["grad"]
    optimizer.step()
    assert_close(p, run["after"])
    assert not is_widened or optimizer.state[p]["exp_avg_sq"].all()


def test_a_narrow_average_of_format_1_goes_on():
    p = torch.tensor([2.5, 3.5, 4.5])
    average = wick.optim.EMA([p], dtype=torch.bfloat16)
    average.load_state_dict(FORMAT_1["narrow average"])
    average.update()
    assert average.averages[0].tolist() == [2, 3, 4]


# ---- Missing state ----


@pytest.mark.parametrize("name", NAMES.split())
def test_state_that_lacks_a_moment_is_an_error(name):
    params = make_params()
    optimizer = make(name, params)
    set_grads(params)
    optimizer.step()
    whole, before = optimizer.state_dict(), copy.deepcopy(params)
    for key in whole["state"][3]:
        saved = copy.deepcopy(whole)
        saved["state"][3]["other"] = saved["state"][3].pop(key)
        resumed = make(name, params)
        with pytest.raises(KeyError, match=f"lacks.*{key}") as raised:
            resumed.load_state_dict(saved)
            resumed.step()
        assert isinstance(raised.value, wick.InvalidArgument)
    assert_close(params, before, rtol=0, atol=0)


def test_sgd_takes_up_a_momentum_at_any_step(device):
    def run(module):
        p = torch.zeros(2, device=device)
        p.grad = torch.ones_like(p)
        optimizer = module.SGD([p], 1.0, dampening=0.5)
        optimizer.step()
        optimizer.state[p].update(note=torch.ones(2), momentum_buffer=None)
        optimizer.param_groups[0]["momentum"] = 0.25
        optimizer.step(), optimizer.step()
        return p

    assert_close(run(wick.optim), run(torch.optim))


def test_sgd_does_not_dampen_the_first_step_that_is_taken(device):
    p = torch.zeros(2, device=device, requires_grad=True)
    optimizer = wick.optim.SGD([p], 1.0, 0.5, 0.5, fused=True)
    scaler = torch.amp.GradScaler(device)
    for factor in (torch.inf, 1, torch.inf, 2):
        optimizer.zero_grad()
        scaler.scale(p.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert p.tolist() == [-2.5, -2.5]


# ---- Narrow state ----


class Decaying(wick.optim.Optimizer):
    """Its state is the mean of a power of the gradients."""

    def __init__(self, params, power=1, is_fusible=True, **options):
        super().__init__(params, {}, **options)
        self.power, self.is_fusible = power, is_fusible

    def buffers(self, group):
        return {"mean": 0.0}

    def update(self, p, g, state, group):
        g = g if self.is_fusible else g.cumprod(0) * 0 + g.median()
        state["mean"] = 0.999 * state["mean"] + 0.001 * g**self.power


SQUARING = "Adam AdamW NAdam RAdam Lamb Adagrad RMSprop Adadelta Adafactor"


@pytest.mark.parametrize("name", SQUARING.split())
def test_float16_is_refused_for_squares_beside_wider_weights(name):
    for dtype in (torch.float32, torch.bfloat16):
        with pytest.raises(ValueError, match="would underflow"):
            make(name, make_params(dtype=dtype), state_dtype=torch.float16)
    params = make_params(dtype=torch.float16)
    optimizer = make(name, params, state_dtype=torch.float16)
    with pytest.raises(ValueError, match="would underflow"):
        optimizer.add_param_group({"params": make_params()})
    assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize("name", sorted(set(NAMES.split()) - set(SQUARING.split())))
def test_float16_trains_where_it_is_taken(name):
    def loss(**options):
        torch.manual_seed(0)
        model, x = torch.nn.Linear(32, 32), torch.randn(64, 32)
        optimizer = make(name, model.parameters(), lr=1.0 if "SGD" in name else 3e-3, **options)
        for _ in range(60):
            optimizer.zero_grad()
            (value := torch.nn.functional.mse_loss(model(x), x)).backward()
            optimizer.step()
        return value.item()

    # It starts at 1.3, and some reach the noise of their last steps.
    assert loss(state_dtype=torch.float16) == pytest.approx(loss(), rel=0.1, abs=1e-3)


def test_a_users_own_is_tried_for_underflow():
    params = make_params()
    set_grads(params)
    Decaying(params, 1, state_dtype=torch.float16).step()
    with pytest.raises(ValueError, match="'mean' would underflow"):
        Decaying(params, 2, state_dtype=torch.float16).step()


def decayed(kind, key, device, weights=torch.float32, **options):
    """The mean of a moment that started at 1, and has had 50 gradients of 0."""
    p = torch.ones(4000, dtype=weights, device=device)
    p.grad = torch.zeros_like(p)
    optimizer = kind([p], state_dtype=torch.bfloat16, **options)
    optimizer.step()
    optimizer.state[p][key].fill_(1)
    for _ in range(50):
        optimizer.step()
    return optimizer.state[p][key].float().mean().item()


DECAYED = pytest.approx(0.999**50, abs=1e-3)  # The mean's deviation is 2e-4.


@pytest.mark.parametrize(
    ("kind", "key"),
    [(wick.optim.AdamW, "exp_avg_sq"), (wick.optim.Adamax, "exp_inf"), (Decaying, "mean")],
)
def test_narrower_state_rounds_stochastically_unless_told_otherwise(device, kind, key):
    assert decayed(kind, key, device) == DECAYED
    assert decayed(kind, key, device, stochastic_rounding=False) == 1
    assert decayed(kind, key, device, torch.bfloat16) == 1


def test_an_eager_update_rounds_stochastically_too(device, falls_back):
    with falls_back("", calls=51):
        assert decayed(Decaying, "mean", device, is_fusible=False) == DECAYED


def test_weights_as_narrow_as_the_state_are_rounded_to_nearest_among_wider_ones(device):
    params = [torch.ones(4000, dtype=x, device=device) for x in (torch.float32, torch.bfloat16)]
    for p in params:
        p.grad = torch.full_like(p, 1.001)
    optimizer = wick.optim.SGD(params, momentum=0.5, state_dtype=torch.bfloat16, max_grad_norm=1e9)
    optimizer.step()
    assert optimizer.state[params[0]]["momentum_buffer"].max() > 1
    assert (params[1] == 1).all()


def test_a_narrow_average_moves_and_resumes(device):
    p = torch.ones(4000, device=device)
    average, resumed = (wick.optim.EMA([p], dtype=torch.bfloat16) for _ in range(2))
    nearest = wick.optim.EMA([p], dtype=torch.bfloat16, stochastic_rounding=False)
    p.zero_()
    for step in range(50):
        if step == 20:
            resumed.load_state_dict(average.state_dict())
        for each in (average, resumed, nearest):
            each.update()
    assert average.averages[0].float().mean().item() == DECAYED
    assert torch.equal(resumed.averages[0], average.averages[0])
    assert (nearest.averages[0] == 1).all()
    assert [each.state_dict()["wick_format"] for each in (nearest, average)] == [1, 2]
