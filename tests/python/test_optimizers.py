"""Each optimizer against its plain counterpart, from equal state at every step."""

import pytest
import torch
from references import PLAIN, assert_step_agrees, make_params, params_of, plain_twin, set_grads
from torch.testing import assert_close

import wick

DECAY = {"weight_decay": 0.1}
# The first options of each are run on every kind of parameter.
OPTIONS = {
    "SGD": [
        {"momentum": 0.9, "dampening": 0.2, **DECAY},
        {},
        {"momentum": 0.8, "nesterov": True, "maximize": True},
    ],
    "Adam": [
        {"amsgrad": True, **DECAY},
        {},
        {"decoupled_weight_decay": True, "maximize": True, **DECAY},
    ],
    "AdamW": [{}, {"amsgrad": True, "betas": (0.4, 0.95), "eps": 1e-3, "maximize": True}],
    "Adagrad": [{"lr_decay": 0.1, "initial_accumulator_value": 0.5, **DECAY}, {"maximize": True}],
    "RMSprop": [{"centered": True, "momentum": 0.5, **DECAY}, {}, {"alpha": 0.5, "maximize": True}],
    "NAdam": [
        {"momentum_decay": 0.1, **DECAY},
        {"decoupled_weight_decay": True, "maximize": True, **DECAY},
    ],
    "RAdam": [
        DECAY,
        {"decoupled_weight_decay": True, "maximize": True, "betas": (0.9, 0.5), **DECAY},
    ],
    "Adamax": [DECAY, {"maximize": True, "betas": (0.5, 0.9)}],
    "Adadelta": [DECAY, {"maximize": True, "rho": 0.5}],
    "ASGD": [{"t0": 5, "lambd": 0.1, **DECAY}, {"maximize": True}],
    "Rprop": [{"step_sizes": (0.01, 0.1)}, {"maximize": True, "etas": (0.25, 1.5)}],
    "Adafactor": [DECAY, {"maximize": True, "eps": (1e-3, 2.0), "d": 2.0, "beta2_decay": -0.5}],
    "Lion": [DECAY, {}],
    "Lamb": [{}, {"weight_decay": 0.0}],
}
CASES = [
    pytest.param(name, each, id=f"{name}-{i}")
    for name in OPTIONS
    for i, each in enumerate(OPTIONS[name])
]


def make(name, params, options=None, **more):
    return getattr(wick.optim, name)(
        params, **{"lr": 0.05, **(OPTIONS[name][0] if options is None else options), **more}
    )


@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_hundred_steps(device, name, options):
    """Gradients are new tensors each step, one is often missing, and the rate is scheduled."""
    params = make_params(device)
    optimizer = make(name, [{"params": params[:2]}, {"params": params[2:], "lr": 0.01}], options)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 120)
    for step in range(100):
        set_grads(params)
        if step % 7 == 0:
            params[1].grad = None
        assert_step_agrees(optimizer)
        schedule.step()


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.complex64], ids=str)
def test_other_dtypes(device, name, dtype):
    if dtype.is_complex and name in ("Adafactor", "Lion", "Lamb"):
        pytest.skip("there is no plain one to follow")
    # A sign that is decided by rounding is right either way, so those gradients keep theirs.
    params = make_params(device, dtype, [(40, 50), (670,), (2, 30, 4, 5)])
    optimizer = make(name, params)
    for _ in range(8):
        set_grads(params)
        for p in params if name == "Lion" else ():
            p.grad.abs_()
        assert_step_agrees(optimizer)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_step_is_few_launches_and_compiles_once(device, name, counted):
    params = make_params(device, shapes=[(n + 40, 64) for n in range(60)])
    groups = [{"params": params[:30]}, {"params": params[30:], "lr": 0.01, "name": "other"}]
    optimizer = make(name, groups)
    set_grads(params)
    optimizer.step()
    launches = {} if name == "Adafactor" else {"launches": 20 if name == "Lamb" else 10}
    with counted(compiles=0, **launches):
        for step in range(10):
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 3)
            set_grads(params)
            optimizer.step()


@pytest.mark.parametrize("name", OPTIONS)
def test_state_loads_into_pytorch_and_back(device, name, tmp_path):
    params = make_params(device)
    ours, theirs, again = make(name, params), PLAIN[name](params), make(name, params, {})
    for source, target in [(ours, theirs), (theirs, again)]:
        set_grads(params)
        source.step()
        torch.save(source.state_dict(), tmp_path / "state.pt")
        target.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
        assert_close(target.state_dict()["state"], source.state_dict()["state"], check_device=False)
    set_grads(params)
    assert_step_agrees(again)


@pytest.mark.parametrize("name", OPTIONS)
def test_pytorchs_own_state_loads(name):
    params = make_params()
    theirs, ours = PLAIN[name](params, **OPTIONS[name][0]), make(name, params, {}, seed=3)
    set_grads(params)
    theirs.step()
    ours.load_state_dict(theirs.state_dict())
    assert ours.param_groups[0]["seed"] == 3
    assert_step_agrees(ours)


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("scale", [0.001, 10.0])
def test_clipping_is_folded_in(device, name, scale):
    params = make_params(device)
    optimizer = make(name, [{"params": params[:2]}, {"params": params[2:]}], max_grad_norm=0.5)
    for _ in range(3):
        set_grads(params, scale)
        norm = torch.nn.utils.get_total_norm([p.grad for p in params])
        assert_step_agrees(
            optimizer, lambda twin: torch.nn.utils.clip_grad_norm_(params_of(twin), 0.5)
        )
        assert_close(optimizer.grad_norm, norm)


def test_clipping_takes_one_more_launch(device, counted):
    params = make_params(device, shapes=[(n + 9, 8) for n in range(100)])
    optimizer = wick.optim.AdamW(
        [{"params": params[:9], "weight_decay": 0}, {"params": params[9:]}], max_grad_norm=1.0
    )
    set_grads(params)
    with counted(launches=2):
        optimizer.step()


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("fused", [None, True])
def test_the_scaler_unscales_and_skips(device, name, fused):
    params = make_params(device)
    optimizer = make(name, params, max_grad_norm=2.0, fused=fused)
    scaler = torch.amp.GradScaler(device, init_scale=1024.0)

    def unscale_and_clip(twin):
        for p in params_of(twin):
            p.grad /= scale
        torch.nn.utils.clip_grad_norm_(params_of(twin), 2.0)

    for step in range(10):
        optimizer.zero_grad()
        scaler.scale(sum((p * torch.randn_like(p)).sum() for p in params)).backward()
        scale = scaler.get_scale()
        if step == 3:
            scaler.unscale_(optimizer)
            scale = 1
        if step in (1, 5):
            params[0].grad[0, 0] = torch.inf
            before = plain_twin(optimizer)
            scaler.step(optimizer)
            after = plain_twin(optimizer)
            assert_close(params_of(after), params_of(before), rtol=0, atol=0)
            assert_close(list(after.state.values()), list(before.state.values()), rtol=0, atol=0)
        else:
            unscaled = params[0].grad / scale
            assert_step_agrees(optimizer, unscale_and_clip, lambda: scaler.step(optimizer))
            assert_close(params[0].grad, unscaled)
        scaler.update()
    assert scaler.get_scale() == 256


@pytest.mark.parametrize("name", OPTIONS)
def test_a_captured_step(gpu, name):
    params, rate = make_params(gpu), torch.tensor(0.05, device=gpu)
    optimizer = make(name, params, lr=rate, capturable=True, max_grad_norm=1e9)
    set_grads(params)
    optimizer.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        optimizer.step()
    others = make_params(gpu)
    set_grads(others)
    make(name, others).step()
    for _ in range(8):
        rate *= 0.9
        for p in params:
            p.grad.normal_()
        assert_step_agrees(optimizer, step=graph.replay)


def test_a_step_with_counts_on_the_host_refuses_capture(gpu):
    params = make_params(gpu)
    optimizer = wick.optim.AdamW(params)
    set_grads(params)
    optimizer.step()
    with (
        pytest.raises(RuntimeError, match="capturable=True"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        params[0].grad.mul_(1)
        optimizer.step()


@pytest.mark.parametrize(
    "name", ["Adam", "RMSprop", "Adagrad", "Adadelta", "NAdam", "Adamax", "ASGD"]
)
def test_a_differentiable_step_runs_eagerly(name, falls_back):
    start, grad = (torch.rand(5, dtype=torch.float64, requires_grad=True) for _ in range(2))

    def gradients(kind):
        p = start.clone()
        p.grad = grad + 1
        kind([p], lr=0.1, differentiable=True, **OPTIONS[name][0]).step()
        return torch.autograd.grad(p.square().sum(), (start, grad))

    with falls_back("requires a gradient"):
        assert_close(
            gradients(getattr(wick.optim, name)), gradients(PLAIN[name]), rtol=1e-5, atol=1e-6
        )


class Signum(wick.optim.Optimizer):
    def __init__(self, params, lr=1e-3, beta=0.9, **options):
        super().__init__(params, {"lr": lr, "beta": beta}, **options)

    def buffers(self, group):
        return {"momentum": 0.0}

    def update(self, p, g, state, group):
        state["momentum"].lerp_(g, 1 - group["beta"])
        if p.ndim > 1 and state["step"] > 1:
            p *= 0.5
        p -= group["lr"] * state["momentum"].sign()


def test_a_users_own_with_branches(device):
    params = [torch.ones(shape, device=device, requires_grad=True) for shape in [(2, 2), (5,)]]
    optimizer = Signum(params, lr=0.25, max_grad_norm=1.0)
    for p in params:
        p.grad = torch.ones_like(p)
    optimizer.step(), optimizer.step()
    assert [p.mean().item() for p in params] == [0.125, 0.5]
    assert_close(optimizer.state[params[1]]["momentum"].mean().item(), 0.19 / 3)


def test_a_users_own_that_cannot_be_fused(falls_back):
    class Orthogonal(Signum):
        def update(self, p, g, state, group):
            state["momentum"] = state["momentum"] + g @ g.T
            p -= group["lr"] * state["step"] * state["momentum"]

    params = [torch.zeros(n, n, requires_grad=True) for n in (1, 2)]
    optimizer = Orthogonal(
        [{"params": params[:1], "lr": 2.0}, {"params": params[1:]}], lr=1.0, max_grad_norm=99
    )
    for p in params:
        p.grad = torch.ones_like(p)
    with falls_back("matmul", calls=4):
        optimizer.step(), optimizer.step()
    assert [p.mean().item() for p in params] == [-10, -10]


def test_a_users_own_may_hand_one_moment_to_another(device):
    class Delayed(Signum):
        def buffers(self, group):
            return {"latest": 1.0, "before": 2.0, "same": 3.0}

        def update(self, p, g, state, group):
            state["before"], state["latest"] = state["latest"], state["latest"] + g
            state["same"] = state["same"].detach()

    p = torch.zeros(2, device=device)
    p.grad = torch.full_like(p, 10)
    optimizer = Delayed([p])
    optimizer.step()
    assert [optimizer.state[p][name][0] for name in ("latest", "before", "same")] == [11, 1, 3]


def test_narrow_state(device):
    params = make_params(device)
    narrow, wide = (
        wick.optim.AdamW(params, state_dtype=torch.bfloat16),
        torch.optim.AdamW([p.detach().clone() for p in params]),
    )
    for _ in range(5):
        set_grads(params)
        for p, twin in zip(params, params_of(wide), strict=True):
            twin.grad = p.grad
        narrow.step(), wide.step()
    assert narrow.state[params[0]]["exp_avg"].dtype == torch.bfloat16
    # Each step moves about 1e-3, and bfloat16 has eight bits.
    assert_close(params, params_of(wide), rtol=0, atol=5e-3 * 2**-6)


def test_stochastic_rounding_keeps_small_updates(device):
    def run(**options):
        p = torch.ones(20_000, dtype=torch.bfloat16, device=device, requires_grad=True)
        p.grad = torch.ones_like(p)
        optimizer = wick.optim.SGD([p], lr=1e-3, **options)
        for _ in range(50):
            optimizer.step()
        return p.detach().float()

    assert (run() == 1).all()
    first, again, other = (run(stochastic_rounding=True, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    # Each step drops an element by 2**-8 with the odds 0.256, independently.
    deviation = 2**-8 * (50 * 0.256 * 0.744) ** 0.5
    assert abs(first.mean() - 0.95) < 5 * deviation / 20_000**0.5
    assert first.std().item() == pytest.approx(deviation, rel=0.05)


def test_state_must_be_declared():
    class Lazy(Signum):
        def update(self, p, g, state, group):
            p -= state.setdefault("sum", torch.zeros_like(p)).add_(g)

    params = make_params()
    set_grads(params)
    with pytest.raises(ValueError, match=r"'sum' to the state: declare it in buffers\(\)"):
        Lazy(params).step()


def test_a_key_that_only_some_groups_have():
    class Scaled(Signum):
        def update(self, p, g, state, group):
            p -= g * (5 if "boost" in group else 1)

    params = [torch.zeros(1), torch.zeros(1)]
    for p in params:
        p.grad = torch.ones(1)
    Scaled([{"params": params[:1], "boost": True}, {"params": params[1:]}]).step()
    assert params == [-5, -1]


def test_unequal_step_counts_across_branches(device):
    params = make_params(device, shapes=[(3, 4), (2, 3, 4), (5,)])
    optimizer = wick.optim.Adafactor(params)
    for active in (params[1:], params, params):
        set_grads(active)
        assert_step_agrees(optimizer)


def test_no_decay_leaves_an_infinite_parameter_alone():
    p = torch.tensor([torch.inf, 1])
    p.grad = torch.ones(2)
    wick.optim.SGD([p], lr=1.0).step()
    assert p.tolist() == [torch.inf, 0]


@pytest.mark.parametrize("name", OPTIONS)
def test_another_default_dtype(name):
    torch.set_default_dtype(torch.float64)
    try:
        params = make_params(dtype=torch.float64)
        set_grads(params)
        assert_step_agrees(make(name, params, max_grad_norm=1e9, stochastic_rounding=True))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", ["NAdam", "ASGD", "Adagrad"])
def test_long_groups(device, name):
    params = make_params(device, shapes=[(3,)] * 140)
    optimizer = make(name, [{"params": params[:70]}, {"params": params[70:], "lr": 0.01}])
    for step in range(4):
        set_grads(params)
        params[5].grad = None if step == 1 else params[5].grad
        assert_step_agrees(optimizer)
