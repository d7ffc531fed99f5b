"""int8 state, master weights and a user's own buffers, in one process."""

import copy
import io
import math

import pytest
import torch
from references import NAMES, make_params, params_of, set_grads
from torch.testing import assert_close

import wick

PACKED = {"state_dtype": torch.int8, "master_bits": 24}
SHAPES = ((1003,), (16, 128), (5,), (64,), (7, 3, 5, 5), (0, 3))
OPTIONS = {
    "SGD": {"momentum": 0.9, "dampening": 0.1},
    "Adam": {"amsgrad": True},
    "Adagrad": {"initial_accumulator_value": 0.5},
    "RMSprop": {"momentum": 0.5},
}


def halves(device="cpu", shapes=SHAPES):
    return make_params(device, torch.bfloat16, shapes)


def widened(params):
    return [p.detach().float().requires_grad_() for p in params]


def copies(params):
    return [p.detach().clone().requires_grad_() for p in params]


def step_alike(steps, *optimizers, gradient=torch.randn_like):
    for _ in range(steps):
        for first, *others in zip(*map(params_of, optimizers), strict=True):
            first.grad = gradient(first)
            for p in others:
                p.grad = torch.empty_like(p).copy_(first.grad)
        for optimizer in optimizers:
            optimizer.step()


def flat(tensors):
    return torch.cat([x.detach().flatten().double() for x in tensors])


def masters(optimizer):
    return flat(map(optimizer.master_weight, params_of(optimizer)))


def drift(optimizer, exact, start):
    """How far it is from the exact optimizer, as a share of the way that that has gone."""
    wanted = flat(params_of(exact))
    return ((masters(optimizer) - wanted).norm() / (wanted - start).norm()).item()


def assert_same_bits(a, b):
    assert_close(params_of(a), params_of(b), rtol=0, atol=0)
    assert_close([*a.state.values()], [*b.state.values()], rtol=0, atol=0)


def through_file(saved):
    file = io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def momentum_of(values, **options):
    """What int8 makes of these values."""
    p = torch.zeros_like(values, requires_grad=True)
    p.grad = values
    optimizer = wick.optim.SGD([p], momentum=0.9, state_dtype=torch.int8, **options)
    optimizer.step()
    return optimizer.plain_state_dict()["state"][0]["momentum_buffer"]


# ---- Steps ----


@pytest.mark.parametrize(
    "name", [x if x == "AdamW" else pytest.param(x, marks=pytest.mark.slow) for x in NAMES.split()]
)
def test_every_optimizer_follows_float32(device, name):
    params, options = halves(device, SHAPES[:-1]), {"lr": 0.01, **OPTIONS.get(name, {})}
    if name == "Adafactor":
        options["eps"] = (1e-7, 1e-3)
    if name == "Adadelta":
        options["lr"] = 1.0
    start, kind = flat(params), getattr(wick.optim, name)
    packed, exact = kind(params, **options, **PACKED), kind(widened(params), **options)
    step_alike(20, packed, exact)
    # Lion takes a sign, which a small error turns over now and then.
    assert drift(packed, exact, start) < (0.15 if name == "Lion" else 0.05)
    for p in params:
        assert torch.equal(packed.master_weight(p).bfloat16(), p)
        assert all(x.dtype == torch.int8 for x in packed.state[p].values() if x.shape == p.shape), (
            name
        )


def test_one_launch_and_three_bytes(device, counted):
    params = [*halves(device), torch.randn(33, 65, device=device).bfloat16().t().requires_grad_()]
    optimizer = wick.optim.AdamW(params, **PACKED)
    for _ in range(2):
        set_grads(params)
        with counted(launches=1):
            optimizer.step()
    for states in (optimizer.state, optimizer.state_dict()["state"]):
        held = sum(x.nbytes for state in states.values() for x in state.values())
        assert held <= 3.2 * sum(p.numel() for p in params)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_weights_of_any_dtype(device, dtype):
    """Halves with no master bits round stochastically, so updates below their spacing add up."""
    p = torch.full((20_000,), 1.0, dtype=dtype, device=device, requires_grad=True)
    optimizer = wick.optim.Adam([p], lr=1e-4, state_dtype=torch.int8)
    step_alike(50, optimizer, gradient=torch.ones_like)
    assert p.double().mean().item() == pytest.approx(1 - 50e-4, abs=2e-4)


@pytest.mark.slow
def test_strides_with_gaps_and_gradients_of_other_strides(device):
    memory = torch.randn(2, 9, 130, device=device).bfloat16()
    before = memory.clone()
    params = [memory[0, :, :21], memory[1, :, 2:], *halves(device, [(9, 21)])]
    start = flat(params)
    packed, exact = wick.optim.AdamW(params, **PACKED), wick.optim.AdamW(widened(params))
    step_alike(10, packed, exact, gradient=lambda p: torch.randn(p.shape[::-1]).to(p).t())
    assert drift(packed, exact, start) < 0.05
    assert torch.equal(memory[0, :, 21:], before[0, :, 21:])


@pytest.mark.slow
def test_a_group_of_mixed_dtypes_is_clipped_as_one(device):
    params = halves(device) + make_params(device) + make_params(device, torch.complex64, [(5,)])
    twins = [p.detach().to(torch.promote_types(p.dtype, torch.float32), copy=True) for p in params]
    options = {"lr": 1.0, "momentum": 0.9, "max_grad_norm": 0.5}
    packed, exact = wick.optim.SGD(params, **options, **PACKED), wick.optim.SGD(twins, **options)
    step_alike(5, packed, exact)
    assert_close(packed.grad_norm, exact.grad_norm)
    assert_close([packed.master_weight(p) for p in params], twins, rtol=0, atol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler(device, fused):
    params = make_params(device, shapes=SHAPES[:-1])
    options = {"state_dtype": torch.int8, "max_grad_norm": 1.0}
    scaled = wick.optim.AdamW(params, fused=fused, **options)
    plain, scaler = wick.optim.AdamW(copies(params), **options), torch.amp.GradScaler(device)
    start = flat(params)
    for step in range(5):
        set_grads(params_of(plain))
        scaled.zero_grad()
        loss = sum((p * q.grad).sum() for p, q in zip(params, params_of(plain), strict=True))
        scaler.scale(loss * (math.inf if step == 2 else 1)).backward()
        before = copy.deepcopy(scaled)
        scaler.step(scaled)
        scaler.update()
        if step == 2:
            assert_same_bits(scaled, before)
        else:
            plain.step()
    assert drift(scaled, plain, start) < 1e-3


def test_capture(gpu):
    params = halves(gpu)
    captured = wick.optim.AdamW(params, capturable=True, max_grad_norm=1.0, **PACKED)
    direct = wick.optim.AdamW(copies(params), capturable=True, max_grad_norm=1.0, **PACKED)
    step_alike(1, captured, direct)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured.step()
    for _ in range(3):
        graph.replay()
        direct.step()
    assert_same_bits(captured, direct)


def test_a_gpu_makes_no_full_size_temporary(gpu):
    params = halves(gpu, [(30_000_001,)])
    plain = torch.optim.AdamW(widened([p.cpu() for p in params]))
    step_alike(1, plain)
    set_grads(params)
    optimizer = wick.optim.AdamW(params, **PACKED)
    torch.cuda.reset_peak_memory_stats()
    optimizer.step()
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 1 << 20
    optimizer.state.clear()
    torch.cuda.reset_peak_memory_stats()
    optimizer.load_state_dict(plain.state_dict())
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 10 << 20


@pytest.mark.slow
def test_sparse_gradients():
    tables = [torch.nn.Embedding(50, 6, sparse=True) for _ in range(2)]
    tables[1].load_state_dict(tables[0].state_dict())
    start = flat([tables[0].weight])
    packed = wick.optim.Adagrad(tables[0].parameters(), state_dtype=torch.int8)
    exact = wick.optim.Adagrad(tables[1].parameters())
    for rows in torch.randint(50, (10, 8)):
        for table, optimizer in zip(tables, (packed, exact), strict=True):
            optimizer.zero_grad()
            table(rows).square().sum().backward()
            optimizer.step()
    assert drift(packed, exact, start) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("name", "buffer"), [("Adam", "exp_avg"), ("SGD", "momentum_buffer")])
def test_a_group_takes_up_int8_state_and_gives_it_up(name, buffer):
    params, kind = make_params(shapes=SHAPES), getattr(wick.optim, name)
    start = flat(params)
    changed, exact = (kind(x, **OPTIONS[name]) for x in (params, copies(params)))
    for dtype in (None, torch.int8, None):
        changed.param_groups[0]["state_dtype"] = dtype
        step_alike(3, changed, exact)
        keys = {key for key in changed.state[params[0]] if key.startswith(buffer)}
        assert (buffer in keys) != (f"{buffer}_block_codes" in keys) == (dtype is torch.int8)
        assert drift(changed, exact, start) < 0.05


def test_adagrad_shares_its_scales_with_its_codes():
    optimizer = wick.optim.Adagrad(halves(shapes=[(5,)]), **PACKED)
    optimizer.share_memory()
    (state,) = optimizer.state.values()
    assert [name for name in state if not state[name].is_shared()] == ["step"]


# ---- Codes ----


def test_codes_keep_their_precision_in_any_range(device):
    scales = torch.tensor([1e-40, 1e-30, 1e-8, 1, 1e8, 1e37], device=device)[:, None]
    values = (1 + torch.rand(6, 64, device=device)) * scales
    values[::2, ::3] *= -1
    values[:, 5] = 0
    assert_close(momentum_of(values)[1:], values[1:], rtol=1 / 16, atol=0)
    assert_close(momentum_of(values)[0], values[0], rtol=0, atol=2.0**-131)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_rounding_keeps_the_mean(device, sign):
    values = (sign * torch.logspace(0, -3, 64, device=device)).repeat(4096, 1)
    assert_close(momentum_of(values).mean(0), values[0], rtol=2e-3, atol=0)
    nearest = momentum_of(values, stochastic_rounding=False)
    assert torch.equal(nearest, nearest[:1].expand_as(nearest))


@pytest.mark.slow
def test_a_variance_that_decays_slowly_still_moves(device):
    params = make_params(device, shapes=[(4096,)])
    packed, exact = wick.optim.Adam(params, state_dtype=torch.int8), wick.optim.Adam(copies(params))
    step_alike(1, packed, exact)
    step_alike(1000, packed, exact, gradient=torch.zeros_like)
    found, wanted = (x.plain_state_dict()["state"][0]["exp_avg_sq"] for x in (packed, exact))
    assert (found.sum() / wanted.sum()).item() == pytest.approx(1, abs=0.03)


# ---- Bad input ----


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-15, 1e18, 1e30])
def test_gradients_of_any_size(device, scale):
    """A square that overflows stops its element, as it does in float32."""
    params = halves(device)
    options = {"lr": 0.01, "eps": 1e-8 if scale == 1e-30 else 1e-20}
    start, packed = flat(params), wick.optim.AdamW(params, **options, **PACKED)
    exact = wick.optim.AdamW(widened(params), **options)
    step_alike(10, packed, exact, gradient=lambda p: (torch.rand_like(p) + 0.5) * scale)
    assert drift(packed, exact, start) < 0.05


@pytest.mark.slow
def test_small_gradients_beside_a_huge_one_neither_stop_nor_explode(device):
    """The least codes of a variance are four times apart, so a step may be twice as long."""
    params = make_params(device, shapes=[(8, 64)])
    sizes = torch.ones(8, 64, device=device)
    sizes[:, 0] = torch.logspace(1, 8, 8)
    start, optimizer = params[0].detach().clone(), wick.optim.Adam(params, state_dtype=torch.int8)
    step_alike(100, optimizer, gradient=lambda p: sizes * (0.5 + torch.rand_like(p)))
    progress = (start - params[0].detach()) / (100 * 1e-3)
    assert_close(progress[:3].mean(1), progress.new_ones(3), rtol=0.15, atol=0)
    assert progress[:3].min() > 0.5 and progress.min() > 0 and progress.max() < 2


@pytest.mark.slow
def test_rows_that_are_rarely_touched(device):
    """Eight rows share each block, and the first is touched at every step."""
    params = halves(device, [(256, 8)])
    chances = torch.full((256, 1), 0.01, device=device)
    chances[::8], chances[1::8] = 1, 0
    start, packed = flat(params), wick.optim.Adam(params, **PACKED)
    exact = wick.optim.Adam(widened(params))

    def gradient(p):
        return torch.randn_like(p) * (torch.rand_like(chances) < chances)

    step_alike(500, packed, exact, gradient=gradient)
    error, way = (x.view(256, 8) for x in (masters(packed), flat(params_of(exact))))
    error, way = error - way, way - start.view(256, 8)
    assert not error[1::8].any()
    # A sum of squares would be that of a few elements, and vary threefold with the seed.
    assert error[chances[:, 0] < 1].abs().sum() < 0.08 * way[chances[:, 0] < 1].abs().sum()


def test_a_nan_is_not_hidden(device):
    params = halves(device)
    optimizer = wick.optim.AdamW(params, **PACKED)
    set_grads(params)
    params[0].grad[70] = params[0].grad[1002] = math.nan
    optimizer.step()
    assert params[0].isnan().nonzero().flatten().tolist() == [70, 1002]
    step_alike(2, optimizer)
    state = optimizer.plain_state_dict()["state"][0]
    for x in (params[0], optimizer.master_weight(params[0]), state["exp_avg"], state["exp_avg_sq"]):
        assert x.isnan().nonzero().flatten().tolist() == [*range(64, 128), *range(960, 1003)]


@pytest.mark.slow
def test_centered_rmsprop_with_a_steady_gradient(device):
    params = make_params(device, shapes=[(512,)])
    steady, start = torch.randn_like(params[0]), flat(params)
    optimizer = wick.optim.RMSprop(params, alpha=0.5, centered=True, state_dtype=torch.int8)
    step_alike(30, optimizer, gradient=lambda p: steady)
    assert (flat(params) - start).abs().max() < 30 * 0.01 * 5


def test_options_that_are_refused():
    for params, options in [
        (halves(), {"master_bits": 16}),
        (halves(), {"state_dtype": torch.uint8}),
        (make_params(dtype=torch.float16), {"master_bits": 24}),
        (halves(), {"state_dtype": torch.int8, "differentiable": True}),
    ]:
        with pytest.raises(ValueError, match="master_bits|state_dtype"):
            wick.optim.AdamW(params, **options)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["no scales", "floats", "few scales"])
def test_damaged_state_changes_nothing(fault):
    params = halves()
    optimizer = wick.optim.AdamW(params, **PACKED)
    step_alike(1, optimizer)
    state, before = optimizer.state[params[1]], flat(params)
    if fault == "no scales":
        del state["exp_avg_block_scale"]
    elif fault == "floats":
        state["exp_avg_block_codes"] = state["exp_avg_block_codes"].float()
    else:
        state["exp_avg_block_scale"] = state["exp_avg_block_scale"][1:]
    with pytest.raises(wick.InvalidArgument):
        optimizer.step()
    assert torch.equal(flat(params), before)


# ---- Master weights ----


@pytest.mark.slow
def test_32_bits_are_float32(device):
    params = halves(device)
    split = wick.optim.AdamW(params, state_dtype=torch.float32, master_bits=32)
    whole = wick.optim.AdamW(widened(params))
    step_alike(20, split, whole)
    assert torch.equal(masters(split), flat(params_of(whole)))


@pytest.mark.parametrize("bits", [24, pytest.param(32, marks=pytest.mark.slow)])
def test_reading_and_setting(device, bits):
    (p,) = halves(device, [(100_000,)])
    optimizer = wick.optim.AdamW([p], state_dtype=torch.int8, master_bits=bits)
    assert torch.equal(optimizer.master_weight(p), p.float())
    value = torch.randn(p.shape) * 10 ** torch.empty(p.shape).uniform_(-30, 30)
    value[:5] = torch.tensor([0, math.inf, -math.inf, math.nan, 1])
    value[4:5].view(torch.int32).fill_(-1)  # A NaN that rounding would carry round to 0.
    optimizer.set_master_weight(p, value)
    found, error = optimizer.master_weight(p).cpu(), 2**-16 * 1.01 if bits == 24 else 0
    assert_close(found, value, rtol=error, atol=0, equal_nan=True)
    assert_close(p.cpu().float(), value, rtol=2**-8 * 1.01, atol=0, equal_nan=True)
    p.data.zero_()
    assert not optimizer.master_weight(p).any()
    step_alike(1, optimizer)
    assert p.isfinite().all()
    with pytest.raises(wick.InvalidArgument, match="shape"):
        optimizer.set_master_weight(p, value[1:])
    with pytest.raises(wick.InvalidArgument, match="not among"):
        optimizer.master_weight(value)


# ---- A user's optimizer ----


class RowWise(wick.optim.Optimizer):
    """It has a buffer of each kind."""

    def __init__(self, params, **options):
        super().__init__(params, {"lr": 0.01}, **options)

    def buffers(self, group):
        return {
            "mean": 0.0,
            "rows": wick.optim.Buffer(1.0, torch.float32, lambda shape: (shape[0], 1)),
            "rises": wick.optim.Buffer(0, torch.int32),
        }

    def update(self, p, g, state, group):
        state["mean"] = 0.9 * state["mean"] + 0.1 * g
        state["rows"].lerp_(g.square().mean(1, keepdim=True), 0.1)
        state["rises"] += g > 0
        p -= group["lr"] * state["mean"] / state["rows"].sqrt()


class Eager(RowWise):
    def update(self, p, g, state, group):
        g.tolist()
        super().update(p, g, state, group)


MATRICES = ((7, 128), (9, 21))


def test_buffers_of_other_shapes_and_dtypes(device):
    params = make_params(device, shapes=MATRICES)
    optimizer, twins = RowWise(params), copies(params)
    states = [
        {"mean": 0, "rows": p.new_ones(len(p), 1), "rises": torch.zeros_like(p).int()}
        for p in twins
    ]
    for _ in range(3):
        step_alike(1, optimizer)
        for p, twin, state in zip(params, twins, states, strict=True):
            optimizer.update(twin.detach(), p.grad, state, {"lr": 0.01})
    assert_close(params, twins)
    loaded = RowWise(params, state_dtype=torch.bfloat16)
    loaded.load_state_dict(through_file(optimizer.state_dict()))
    for each in (optimizer, loaded):
        assert_close([{name: each.state[p][name] for name in states[0]} for p in params], states)


@pytest.mark.slow
def test_a_users_update_with_int8_state(device, falls_back):
    params = halves(device, MATRICES)
    start, packed, exact = flat(params), RowWise(params, **PACKED), RowWise(widened(params))
    eager = Eager(copies(params), **PACKED)
    with falls_back("reads it", calls=10):
        step_alike(10, packed, exact, eager)
    assert drift(packed, exact, start) < 0.05 and drift(eager, exact, start) < 0.05
    kinds = [packed.state[params[0]][x].dtype for x in ("mean_block_codes", "rows", "rises")]
    assert kinds == [torch.int8, torch.float32, torch.int32]
    assert torch.equal(packed.state[params[1]]["rises"], exact.state[params_of(exact)[1]]["rises"])


class Optimistic(RowWise):
    """It moves one quantised buffer into another, and has buffers of one value and of bools."""

    def buffers(self, group):
        norm, seen = wick.optim.Buffer(1.0, shape=()), wick.optim.Buffer(0, torch.bool)
        return {"last": 0.0, "older": 0.0, "unused": 3.0, "norm": norm, "seen": seen}

    def update(self, p, g, state, group):
        state["seen"] |= g > 1
        g = g / state["norm"].lerp_(g.square().mean(), 0.5).sqrt()
        p -= group["lr"] * (3 * g - 2 * state["last"] + state["older"]) * state["seen"]
        state["older"], state["last"] = state["last"], g


@pytest.mark.slow
def test_a_users_state_is_saved_and_given_back(device):
    params = halves(device, MATRICES)
    start, packed, exact = flat(params), Optimistic(params, **PACKED), Optimistic(widened(params))
    step_alike(5, packed, exact)
    resumed, plain = Optimistic(copies(params)), Optimistic(list(map(packed.master_weight, params)))
    resumed.load_state_dict(through_file(packed.state_dict()))
    plain.load_state_dict(through_file(packed.plain_state_dict()))
    step_alike(5, packed, exact, resumed, plain)
    assert_same_bits(packed, resumed)
    assert drift(packed, exact, start) < 0.05 and drift(packed, plain, start) < 0.05
    assert (plain.state[params_of(plain)[0]]["unused"] == 3).all()


class Namesakes(RowWise):
    def buffers(self, group):
        return dict.fromkeys(("low_bits", "sum", "sum_block_codes", "sum_block_scale"), 0.0)

    def update(self, p, g, state, group):
        for name in self.buffers(group):
            state[name] += g


def test_the_names_of_packed_state_are_free_without_it():
    (p,) = make_params(shapes=[(5,)])
    first, second = Namesakes([p]), Namesakes([p])
    step_alike(1, first)
    second.load_state_dict(first.state_dict())
    assert all(torch.equal(second.state[p][name], p.grad) for name in first.buffers({}))


@pytest.mark.parametrize("options", [{"dtype": "int8"}, {"shape": 3}])
def test_bad_buffers(options):
    with pytest.raises(TypeError, match="Buffer"):
        wick.optim.Buffer(**options)


# ---- Stored state ----


def test_a_saved_run_continues_with_the_same_bits(device):
    first = wick.optim.AdamW(halves(device), **PACKED)
    step_alike(3, first)
    saved = through_file(first.state_dict())
    assert saved["param_groups"][0]["wick_format"] == 2
    second = wick.optim.AdamW(copies(params_of(first)))
    second.load_state_dict(saved)
    third = copy.deepcopy(first)
    step_alike(3, first, second, third)
    assert_same_bits(first, second)
    assert_same_bits(first, third)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AdamW", "SGD", "Adagrad"])
def test_to_pytorch_and_back(device, name):
    options = {"lr": 0.01, **OPTIONS.get(name, {})}
    params = halves(device)
    plain = getattr(torch.optim, name)(widened(params), **options)
    step_alike(3, plain)
    packed = getattr(wick.optim, name)(params, **options, **PACKED)
    packed.load_state_dict(through_file(plain.state_dict()))
    for p, value in zip(params, params_of(plain), strict=True):
        packed.set_master_weight(p, value)
    start = masters(packed)
    step_alike(3, packed, plain)
    assert drift(packed, plain, start) < 0.05

    saved = through_file(packed.plain_state_dict())
    assert saved["param_groups"][0].keys() <= {*plain.param_groups[0], "wick_format"}
    assert saved["state"][0].keys() - {"step"} == plain.state[params_of(plain)[0]].keys() - {"step"}
    again = getattr(torch.optim, name)([packed.master_weight(p) for p in params], **options)
    again.load_state_dict(saved)
    step_alike(3, packed, again)
    assert drift(packed, again, start) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", [*(x for x in NAMES.split() if hasattr(torch.optim, x)), "Muon"])
def test_pytorch_cannot_take_codes_for_values(name, foreach):
    params = make_params(shapes=[(1, 1), (3, 64)] if name == "Muon" else [(1,), (70,)])
    options = OPTIONS.get(name, {})
    packed = getattr(wick.optim, name)(params, state_dtype=torch.int8, foreach=foreach, **options)
    step_alike(1, packed)
    plain, before = getattr(torch.optim, name)(params, **options), flat(params)
    with pytest.raises((KeyError, AttributeError, TypeError, AssertionError)):
        plain.load_state_dict(through_file(packed.state_dict()))
        plain.step()
    assert torch.equal(flat(params), before)


@pytest.mark.slow
@pytest.mark.parametrize("lost", [["codes"], ["scale"], ["codes", "scale"]], ids="+".join)
def test_a_momentum_that_has_lost_a_part_does_not_restart(lost):
    optimizer = wick.optim.SGD(halves(), momentum=0.9, **PACKED)
    step_alike(1, optimizer)
    saved = through_file(optimizer.state_dict())
    for part in lost:
        del saved["state"][0][f"momentum_buffer_block_{part}"]
    with pytest.raises(KeyError, match=lost[0]):
        optimizer.load_state_dict(saved)


@pytest.mark.slow
def test_low_bits_that_pytorch_has_cast():
    first = wick.optim.AdamW(halves(), master_bits=24)
    step_alike(2, first)
    between = torch.optim.AdamW(copies(params_of(first)))
    between.load_state_dict(through_file(first.state_dict()))
    second = wick.optim.AdamW(params_of(between))
    second.load_state_dict(between.state_dict())
    step_alike(2, first, second)
    assert_same_bits(first, second)


@pytest.mark.slow
def test_loading_into_other_strides_or_floats(counted):
    first = wick.optim.AdamW(halves(), **PACKED)
    step_alike(3, first)
    wanted, saved = first.plain_state_dict()["state"], first.state_dict()
    saved["state"] = {
        at: {name: x.contiguous() for name, x in state.items()}  # As safetensors would leave it.
        for at, state in saved["state"].items()
    }
    same = wick.optim.AdamW(copies(params_of(first)))
    same.load_state_dict(through_file(saved))
    assert_same_bits(same, first)
    set_grads(params_of(same))
    with counted(launches=1):
        same.step()
    other = wick.optim.AdamW([p.detach().contiguous() for p in params_of(first)])
    other.load_state_dict(saved)
    assert_close(other.plain_state_dict()["state"], wanted, rtol=0.1, atol=2e-3)
    saved["param_groups"][0]["state_dtype"] = torch.float32
    other.load_state_dict(saved)
    assert_close(other.plain_state_dict()["state"], wanted, rtol=0.1, atol=2e-3)
    assert other.state[params_of(other)[0]]["exp_avg"].dtype == torch.float32


@pytest.mark.parametrize("fault", ["no scales", "few scales", "cast", "newer"])
def test_a_damaged_checkpoint_is_refused_whole(fault):
    optimizer = wick.optim.AdamW(halves(), **PACKED)
    step_alike(1, optimizer)
    before, saved = copy.deepcopy(optimizer), through_file(optimizer.state_dict())
    state = saved["state"][1]
    if fault == "no scales":
        del state["exp_avg_block_scale"]
    elif fault == "few scales":
        state["exp_avg_block_scale"] = state["exp_avg_block_scale"][1:]
    elif fault == "cast":
        state["exp_avg_block_scale"] = state["exp_avg_block_scale"].bfloat16()
    else:
        saved["param_groups"][0]["wick_format"] = 3
    with pytest.raises(wick.InvalidArgument):
        optimizer.load_state_dict(saved)
    assert_same_bits(optimizer, before)
