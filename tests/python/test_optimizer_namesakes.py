"""Each optimizer that PyTorch has too, put where that one was."""

import copy
import inspect
import io
import warnings

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from references import NAMESAKES, make_params, set_grads
from torch.testing import assert_close

import wick


def samples_of(name):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_optimizers import optim_db

    return next(each for each in optim_db if each.optim_cls.__name__ == name)


def both(name):
    return getattr(wick.optim, name), getattr(torch.optim, name)


@pytest.mark.parametrize("name", NAMESAKES)
def test_it_is_its_namesake(name):
    ours, theirs = both(name)
    params = make_params()
    one, other = ours(params), theirs(params)
    assert isinstance(one, theirs) and isinstance(one, wick.optim.Optimizer)
    for find in (lambda kind: kind, lambda kind: kind.__init__):
        own, wanted = (list(inspect.signature(find(x)).parameters.values()) for x in both(name))
        assert own[: len(wanted)] == wanted
        assert {each.kind for each in own[len(wanted) :]} == {inspect.Parameter.KEYWORD_ONLY}
    assert "max_grad_norm" in inspect.signature(ours).parameters
    assert one.defaults == other.defaults
    assert one.state_dict()["param_groups"] == other.state_dict()["param_groups"]
    for _ in range(2):
        assert [list(x) for x in one.state.values()] == [list(x) for x in other.state.values()]
        set_grads(params[:2])
        one.step(), other.step()


def trained(kind, options, device, make_grad=torch.randn_like, tie=lambda params: params):
    torch.manual_seed(0)
    params = tie(make_params(device, torch.float64, [(6, 4), (4,), (5, 3)]))
    optimizer = kind(params, **copy.deepcopy(options))
    for _ in range(4):
        for group in optimizer.param_groups:
            for p in group["params"]:
                p.grad = make_grad(p)
        optimizer.step()
    states = optimizer.state_dict()["state"].items()
    dense = {at: {key: x.to_dense() for key, x in state.items()} for at, state in states}
    return [group["params"] for group in optimizer.param_groups], dense


def assert_trains_alike(name, options, device, **how):
    ours, theirs = both(name)
    looped = {key: False for key in ("foreach", "capturable") if key in {"foreach", *options}}
    wanted = trained(theirs, options | looped, device, **how)
    # PyTorch keeps some rates in float32.
    got = trained(ours, options, device, **how)
    assert_close(got, wanted, rtol=1e-5, atol=1e-6, check_device=False)


@pytest.mark.parametrize("name", NAMESAKES)
def test_pytorchs_samples(device, name):
    for sample in samples_of(name).optim_inputs_func(device=device, dtype=torch.float64):
        assert_trains_alike(name, sample.kwargs, device)


@pytest.mark.parametrize("name", NAMESAKES)
def test_pytorchs_errors(name):
    for sample in samples_of(name).optim_error_inputs_func(device="cpu", dtype=torch.float32):
        given = sample.optimizer_error_input
        if given.kwargs.get("foreach") or given.kwargs.get("fused"):
            continue  # The limits of kernels that wick does not use.
        expect = pytest.warns if issubclass(sample.error_type, Warning) else pytest.raises
        params = make_params() if given.params is None else given.params
        with expect(sample.error_type, match=sample.error_regex):
            optimizer = getattr(wick.optim, name)(params, **given.kwargs)
            if sample.error_on.name == "STEP_ERROR":
                optimizer.step()


def test_a_group_is_the_dict_that_was_given_and_keeps_to_no_range():
    p = torch.ones(2)
    group = {"params": [p], "lr": -1.0}
    optimizer = wick.optim.SGD([group])
    group["lr"] *= 2
    p.grad = torch.ones(2)
    optimizer.step()
    assert p.tolist() == [3, 3]


# ---- Shared memory ----


def leaves(*tensors):
    return [x.detach().requires_grad_() for x in tensors]


TIES = {
    "by data": lambda ps: leaves(ps[0], ps[1], ps[0], ps[0]),
    "transposed": lambda ps: leaves(ps[0], ps[0].T),
    "flat first": lambda ps: leaves(ps[0].view(-1), ps[0], ps[0][1]),
    "in a chain": lambda ps: leaves(ps[0][3:], ps[2], ps[0][1:4], ps[0][:2]),
    "listed twice": lambda ps: [ps[0], ps[1], ps[0]],
    "across groups": lambda ps: [
        {"params": leaves(ps[0], ps[1])},
        {"params": leaves(ps[0], ps[2]), "lr": 0.3, "maximize": True, "momentum": 0},
        {"params": leaves(ps[2])},
    ],
}
TIED_OPTIONS = {"SGD": {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.5}, "Rprop": {}}


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize("name", NAMESAKES)
def test_tied_parameters_are_stepped_in_order(device, name):
    options = {"lr": 0.1, **TIED_OPTIONS.get(name, {"weight_decay": 0.5})}
    for label, tie in TIES.items():
        # PyTorch gives the twice listed a new momentum both times, and so loses the first.
        is_lost = (name, label) == ("SGD", "listed twice")
        assert_trains_alike(
            name, options | {"momentum": 0} if is_lost else options, device, tie=tie
        )


def test_the_untied_still_share_a_launch(device, counted):
    params = make_params(device, shapes=[(8,)] * 50)
    params += leaves(params[0])
    optimizer = wick.optim.AdamW(params)
    set_grads(params)
    with counted(launches=4):
        optimizer.step(), optimizer.step()
    params[-1].data = params[-1].data.clone()
    with counted(launches=2):
        optimizer.step(), optimizer.step()


def test_tied_parameters_are_clipped_as_one_and_skipped_together(device):
    weight = torch.zeros(2, device=device)
    params = leaves(weight, weight)
    optimizer = wick.optim.SGD(params, lr=1.0, max_grad_norm=1.0, fused=True)
    scaler = torch.amp.GradScaler(device, init_scale=8.0)
    for factor in (torch.inf, 3.0):
        optimizer.zero_grad()
        scaler.scale(sum(p.sum() for p in params) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_close(
        (optimizer.grad_norm.item(), weight.tolist()), (6.0, [-1.0, -1.0]), rtol=0, atol=1e-5
    )


def test_a_step_of_tied_parameters_is_captured(gpu):
    weight = torch.zeros(2, device=gpu)
    params = leaves(weight, weight)
    for p in params:
        p.grad = torch.ones_like(p)
    optimizer = wick.optim.Adam(params, lr=1.0, capturable=True, max_grad_norm=1.0)
    optimizer.step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()
    graph.replay(), graph.replay()
    assert_close(weight, torch.full_like(weight, -6))


def test_a_gradient_may_be_another_parameter(device):
    params = leaves(torch.ones(2, device=device), torch.ones(2, device=device))
    params[0].grad, params[1].grad = torch.full_like(params[0], 3), params[0].detach()
    wick.optim.SGD(params, lr=1.0).step()
    assert [p[0].item() for p in params] == [-2, 3]


def test_a_bad_parameter_in_a_later_turn_stops_the_first():
    weight = torch.ones(3)
    params = leaves(weight, weight[:1].expand(3))
    set_grads(params)
    with pytest.raises(RuntimeError, match="overlap"):
        wick.optim.SGD(params).step()
    assert weight.tolist() == [1, 1, 1]


@pytest.mark.parametrize("order", [2, float("inf")])
def test_gradients_that_share_memory_are_clipped(device, order):
    def clipped(clip):
        torch.manual_seed(0)
        params = make_params(device, shapes=[(12,), (4,), (4,), (3,)])
        set_grads(params)
        params[1].grad = params[2].grad = params[0].grad[2:6]
        return clip([*params, params[3]], 0.5, order, foreach=False), [p.grad for p in params]

    assert_close(clipped(wick.optim.clip_grad_norm_), clipped(torch.nn.utils.clip_grad_norm_))


def test_tied_parameters_are_averaged(device):
    weight = torch.zeros(2, 2, device=device)
    average = wick.optim.EMA(leaves(weight, weight.T, weight[0]), 0.5)
    weight += 4
    average.update()
    with average.applied():
        assert (weight == 2).all()
    assert (weight == 4).all()


# ---- Sparse gradients ----


def sparse_like(p):
    """Rows of a matrix, one of them twice, single elements, or dense."""
    if p.ndim == 1:
        return torch.randn_like(p)
    if p.shape[0] == 5:
        return (torch.randn_like(p) * (torch.rand_like(p) < 0.3)).to_sparse()
    rows = torch.randint(p.shape[0], (2,), device=p.device)[[0, 1, 0]]
    return torch.sparse_coo_tensor(
        rows[None], torch.randn_like(p[:3]), p.shape, check_invariants=True
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"maximize": True}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adagrad", {"eps": 0.0, "lr_decay": 0.1, "maximize": True}),
    ],
)
@pytest.mark.parametrize("tie", [list, TIES["by data"]], ids=["apart", "tied"])
def test_sparse_gradients(device, name, options, tie):
    assert_trains_alike(name, {"lr": 0.1, **options}, device, make_grad=sparse_like, tie=tie)


@pytest.mark.parametrize("name", [*NAMESAKES, "Lion", "Lamb"])
def test_sparse_gradients_are_refused_where_pytorch_refuses_them(name):
    params = make_params(shapes=[(4,), (6, 4)])
    before = copy.deepcopy(params)
    for p in params:
        p.grad = sparse_like(p)
    options = {"weight_decay": 0.1} if name in ("SGD", "Adagrad") else {}
    with pytest.raises(RuntimeError, match="sparse gradients: 'grad' at position 1"):
        getattr(wick.optim, name)(params, **options).step()
    assert_close(params, before, rtol=0, atol=0)


@pytest.mark.parametrize("how", ["folded", "before", "scaled"])
def test_sparse_gradients_are_clipped(device, how):
    table = torch.nn.Embedding.from_pretrained(torch.zeros(4, 1, device=device), False, sparse=True)
    limit = None if how == "before" else 1.0
    optimizer = wick.optim.SGD(table.parameters(), 1.0, max_grad_norm=limit, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=how == "scaled")
    scaler.scale(table(torch.tensor([1] * 3 + [3] * 4, device=device)).sum()).backward()
    norm = None if limit else wick.optim.clip_grad_norm_(table.parameters(), 1.0)
    scaler.step(optimizer)
    assert (optimizer.grad_norm if limit else norm) == 5
    assert_close(table.weight.cpu().view(-1), torch.tensor([0, -0.6, 0, -0.8]))


def test_pytorchs_sparse_momentum_loads():
    p = torch.zeros(3)
    p.grad = torch.tensor([0.0, 1, 0]).to_sparse()
    theirs, ours = torch.optim.SGD([p], 1.0, 0.5), wick.optim.SGD([p])
    theirs.step()
    ours.load_state_dict(theirs.state_dict())
    ours.step()
    assert p.tolist() == [0, -2.5, 0]


# ---- What only PyTorch's step can take ----


def test_a_sparse_parameter(falls_back):
    p = torch.eye(2).to_sparse().requires_grad_()
    p.grad = torch.eye(2).to_sparse()
    optimizer = wick.optim.SGD([p], 0.25, momentum=0.5)
    with falls_back("sparse", calls=2):
        optimizer.step(), optimizer.step()
    assert_close(p.to_dense(), torch.eye(2) * 0.375)


def test_meta_parameters(falls_back):
    params = make_params("meta")
    set_grads(params)
    optimizer = wick.optim.AdamW(params)
    with falls_back("meta"):
        optimizer.step()
    assert optimizer.state[params[0]]["exp_avg"].is_meta and optimizer.state[params[0]]["step"] == 1


def test_fake_parameters(falls_back):
    with torch._subclasses.FakeTensorMode(), falls_back("fake"):
        params = make_params()
        set_grads(params)
        optimizer = wick.optim.AdamW(params)
        optimizer.step()
    assert optimizer.state[params[0]]["exp_avg"].shape == params[0].shape


def test_options_that_require_gradients(falls_back):
    def gradients(kind):
        values = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (0.1, 0.8, 0.9)]
        p = torch.arange(3.0, dtype=torch.float64, requires_grad=True).clone()
        optimizer = kind([p], values[0], tuple(values[1:]), differentiable=True)
        for grad in (1, 3):
            p.grad = torch.full_like(p, grad)
            optimizer.step()
        return torch.autograd.grad(p.square().sum(), values)

    with falls_back("requires a gradient", calls=2):
        assert_close(gradients(wick.optim.AdamW), gradients(torch.optim.AdamW))


# ---- Options from configs ----


@pytest.mark.parametrize("name", ["AdamW", "Lamb", "Adafactor", "Rprop"])
@pytest.mark.parametrize("place", ["constructor", "group", "afterwards"])
@pytest.mark.parametrize("listed", [OmegaConf.create, np.array, lambda xs: [*np.float32(xs)]])
def test_options_are_stored_as_plain_numbers(name, place, listed):
    key, pair = {"Adafactor": ("eps", [0.5, 1]), "Rprop": ("etas", [0.5, 2])}.get(
        name, ("betas", [0, 0.75])
    )
    options = {key: listed(pair), "lr": np.float32(0.25), "seed": np.int64(3), "maximize": np.True_}
    params, kind = make_params(), getattr(wick.optim, name)
    group = {"params": params} | (options if place == "group" else {})
    optimizer = kind([group], **options if place == "constructor" else {})
    group.update(options if place == "afterwards" else {})
    twins = copy.deepcopy(params)
    twin = kind(twins, **{key: tuple(pair)}, lr=0.25, maximize=True)
    set_grads(params)
    for p, other in zip(params, twins, strict=True):
        other.grad = p.grad
    optimizer.step(), twin.step()
    assert_close(params, twins)
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    (saved,) = torch.load(file, weights_only=True)["param_groups"]
    assert (list(saved[key]), saved["lr"], saved["seed"]) == (pair, 0.25, 3)


def test_clipping_a_spent_generator_warns():
    params = (p for p in make_params())
    with warnings.catch_warnings(action="error"):
        wick.optim.clip_grad_norm_(params, np.float32(1))
    with pytest.warns(UserWarning, match="empty generator"):
        wick.optim.clip_grad_norm_(params, 1.0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool], ids=str)
def test_buffers_of_integers_are_averaged_as_in_pytorch(device, dtype):
    start, current = torch.randint(250, (2, 500), device=device).to(dtype)
    ours, theirs = start.clone(), start.clone()
    wick.optim.get_ema_multi_avg_fn(0.75)([ours], [current], 1)
    torch.optim.swa_utils.get_ema_multi_avg_fn(0.75)([theirs], [current], 1)
    assert_close(ours, theirs)
    wick.optim.get_swa_multi_avg_fn()([ours := start.clone()], [current], 1)
    assert_close(ours, ((start.double() + current) / 2).to(dtype))
