"""wick.optim.Muon in one process, against PyTorch's and a float64 iteration."""

import copy
import inspect
import io
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from muon_references import distance, errors_of_step, exact_step
from references import make_params, params_of, set_grads
from torch.distributed.checkpoint import state_dict
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import wick
from wick.optim import Muon, _muon_iteration, _muon_step

SHAPES = [(6, 16), (16, 6), (6, 16), (9, 7), (1, 5)]
# Two updates from bfloat16 iterations on such matrices differ by a few hundredths.
BFLOAT16_NOISE = 0.06


def matrices(device="cpu", dtype=torch.float32, shapes=SHAPES):
    torch.manual_seed(0)
    params = make_params(device, dtype, shapes)
    set_grads(params)
    return params


def assert_same(got, wanted):
    assert_close(got, wanted, rtol=0, atol=0)


def assert_moved_alike(got, wanted, start):
    for p, other, old in zip(got, wanted, start, strict=True):
        assert distance(p - old, other - old) < BFLOAT16_NOISE


@pytest.fixture(params=[torch.float16, torch.bfloat16, torch.float32], ids=str)
def each_precision(request, monkeypatch):
    """Each that some device iterates in."""
    monkeypatch.setattr(_muon_iteration, "_dtype_for", lambda *_: request.param)
    return request.param


# ---- Its namesake ----


def test_it_is_its_namesake():
    params = matrices()
    ours, theirs = Muon(params), torch.optim.Muon(params)
    assert isinstance(ours, torch.optim.Muon) and isinstance(ours, wick.optim.Optimizer)
    own, wanted = (list(inspect.signature(type(x)).parameters.values()) for x in (ours, theirs))
    assert own[: len(wanted)] == wanted
    assert {"max_grad_norm", "process_group"} < {each.name for each in own}
    assert ours.defaults == theirs.defaults
    params[1].grad = None
    ours.step(), theirs.step()
    assert ours.state_dict()["param_groups"] == theirs.state_dict()["param_groups"]
    assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])


@pytest.mark.slow
def test_pytorchs_samples_and_errors(device):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_optimizers import optim_db

    samples = next(each for each in optim_db if each.optim_cls is torch.optim.Muon)
    for sample in samples.optim_inputs_func(device=device, dtype=torch.float64):
        optimizer = Muon(matrices(device, torch.float64), **sample.kwargs)
        for _ in range(2):
            assert max(errors_of_step(optimizer)) < BFLOAT16_NOISE, sample.desc
            set_grads(params_of(optimizer))
    for sample in samples.optim_error_inputs_func(device=device, dtype=torch.float32):
        given = sample.optimizer_error_input
        expect = pytest.warns if issubclass(sample.error_type, Warning) else pytest.raises
        with expect(sample.error_type, match=sample.error_regex):
            Muon(given.params, **given.kwargs).step()


# ---- Accuracy ----


def with_spectrum(shape, values):
    left, right = (torch.linalg.qr(torch.randn(side, min(shape)))[0] for side in shape)
    return (left * values(torch.arange(1.0, min(shape) + 1))) @ right.T


GRADIENTS = {
    "normal": torch.randn,
    "power law": lambda shape: with_spectrum(shape, lambda at: at**-1.5),
    "exponential": lambda shape: with_spectrum(shape, lambda at: 0.7**at),
    "rank 2": lambda shape: torch.randn(shape[0], 2) @ torch.randn(2, shape[1]),
    "uneven rows": lambda shape: torch.randn(shape) * (2 * torch.randn(shape[0], 1)).exp(),
    "near eps": lambda shape: torch.randn(shape) * 1e-9,
    "tiny": lambda shape: torch.randn(shape) * 1e-15,
}


def mean_errors(kind, make_grad, device, shapes, **options):
    torch.manual_seed(0)
    params = [torch.zeros(shape, device=device) for shape in shapes]
    for p in params:
        p.grad = make_grad(p.shape).to(device)
    return torch.tensor(errors_of_step(kind(params, **options))).mean()


@pytest.mark.parametrize("label", GRADIENTS)
def test_it_is_as_close_to_float64_as_pytorchs(device, each_precision, label):
    shapes = [(24, 96), (96, 24), (32, 32)] * 4
    ours, theirs = (
        mean_errors(kind, GRADIENTS[label], device, shapes) for kind in (Muon, torch.optim.Muon)
    )
    # In bfloat16 both take the same steps, and their roundings fall differently.
    assert ours < theirs * (1.1 if each_precision == torch.bfloat16 else 0.6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "make_grad"),
    [
        ((768, 192), GRADIENTS["uneven rows"]),
        ((24, 96), lambda shape: with_spectrum(shape, torch.reciprocal)),
    ],
    ids=["a few large rows", "harmonic"],
)
def test_the_hardest_cases_for_steps_on_one_gram_matrix(monkeypatch, shape, make_grad):
    """Three such steps fail the first if they come last, and the second if they come first."""
    monkeypatch.setattr(_muon_iteration, "_dtype_for", lambda *_: torch.float16)
    ours, theirs = (
        mean_errors(kind, make_grad, "cpu", [shape]) for kind in (Muon, torch.optim.Muon)
    )
    assert ours < 0.6 * theirs


@pytest.mark.parametrize("label", GRADIENTS)
def test_large_matrices_are_as_close_too(gpu, label):
    shapes = [(1024, 4096), (3072, 768), (1024, 1024), (64, 50257)]
    for shape in shapes:
        ours, theirs = (
            mean_errors(kind, GRADIENTS[label], gpu, [shape]) for kind in (Muon, torch.optim.Muon)
        )
        assert ours < theirs, shape


@pytest.mark.parametrize(
    "options",
    [
        {"nesterov": False, "momentum": 0.5, "adjust_lr_fn": "match_rms_adamw"},
        {"ns_steps": 0, "weight_decay": 0.0},
        {"ns_steps": 1, "eps": 100.0},
        {"ns_steps": 3, "lr": torch.tensor([0.1])},
        {"ns_steps": 12, "ns_coefficients": (1.875, -1.25, 0.375)},
    ],
    ids=str,
)
def test_options(device, options):
    params = matrices(device, torch.float64)
    optimizer = Muon([{"params": params[:2]}, {"params": params[2:], **options}], lr=0.02)
    for _ in range(2):
        assert max(errors_of_step(optimizer)) < BFLOAT16_NOISE
        set_grads(params)


def test_float16_is_chosen_only_where_it_holds_the_iteration():
    def chosen(**options):
        group = Muon(matrices(), **options).defaults
        return _muon_iteration.iteration_of(group, torch.device("cuda")).dtype

    assert chosen() == chosen(ns_coefficients=(2, -1.5, 0.5)) == torch.float16
    assert chosen(ns_steps=6) == chosen(ns_coefficients=(3, 0, 0)) == torch.bfloat16
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    try:
        assert chosen() == torch.bfloat16
    finally:
        torch.backends.cuda.matmul.allow_fp16_accumulation = False


@pytest.mark.parametrize("scale", [1e-30, 1e30, 3e37])
def test_tiny_and_huge_gradients(device, each_precision, scale):
    for eps in (1e-7, 0.0):
        error = mean_errors(Muon, lambda x: torch.randn(x) * scale, device, SHAPES, eps=eps)
        assert error < BFLOAT16_NOISE


def test_zeros_only_decay_and_a_nan_stays_in_its_matrix(device, each_precision):
    params = matrices(device, shapes=[(4, 8)] * 4)
    before = copy.deepcopy(params)
    params[0].grad.zero_()
    params[1].grad[0, 0], params[2].grad[0, 0] = torch.nan, torch.inf
    Muon(params, lr=1.0, weight_decay=0.5).step()
    assert_same(params[0], before[0] / 2)
    assert params[1].isnan().all() and params[2].isnan().all() and params[3].isfinite().all()


def test_dtypes_and_layouts_share_a_stack(device):
    params = [
        torch.zeros(8, 20, device=device, dtype=dtype)
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    ]
    params += [torch.zeros(20, 8, device=device).T, torch.zeros(8, 40, device=device)[:, ::2]]
    set_grads(params)
    assert max(errors_of_step(Muon(params, lr=1.0))) < BFLOAT16_NOISE


def test_a_matrix_without_elements():
    params = matrices(shapes=[(0, 4), (3, 4)])
    Muon(params[:1]).step()
    assert errors_of_step(Muon(params))[1] < BFLOAT16_NOISE


# ---- Cost ----


def products_and_peak(optimizer):
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        optimizer.step()
    events = profile.events()
    products = sum(event.name in ("aten::bmm", "aten::baddbmm") for event in events)
    return products, max(event.cpu_memory_usage for event in events)


def test_launches_do_not_grow_with_the_matrices(device, counted):
    params = matrices(device, shapes=[(128, 512), (512, 128)] * 3)
    optimizer = Muon([{"params": params[:2]}, {"params": params[2:], "lr": 0.1}])
    optimizer.step()
    before = wick.stats()["launches"]
    with counted(compiles=0):
        optimizer.step()
    assert wick.stats()["launches"] - before <= 3


@pytest.mark.slow
def test_products_are_batched_and_scratch_is_bounded(monkeypatch):
    few, many = (Muon(matrices(shapes=[(16, 64)] * count)) for count in (1, 40))
    few.step(), many.step()
    twin = copy.deepcopy(many)
    for p, other in zip(params_of(twin), params_of(many), strict=True):
        p.grad = other.grad
    products, unbounded = products_and_peak(many)
    assert products == products_and_peak(few)[0]
    monkeypatch.setattr(_muon_step, "STACK_BYTES", 8 << 10)
    monkeypatch.setattr(_muon_step, "PASS_BYTES", 16 << 10)
    assert products_and_peak(twin)[1] <= 32 << 10 < unbounded
    assert_close(params_of(twin), params_of(many), rtol=0, atol=1e-4)


# ---- One optimizer for a whole model ----


def test_a_group_may_choose_adamw(device):
    shapes = [*SHAPES, (5,), (4, 3), ()]
    params, twins = matrices(device, shapes=shapes), matrices(device, shapes=shapes)
    adamw = {"lr": 0.1, "betas": (0.8, 0.9), "amsgrad": True}
    groups = [
        {"params": params[:5]},
        {"params": params[5:7], "use_muon": False, **adamw},
        {"params": params[7:], "use_muon": False},
    ]
    optimizer = Muon(groups, max_grad_norm=0.5, maximize=True)
    apart = [
        Muon(twins[:5]),
        torch.optim.AdamW([{"params": twins[5:7], **adamw}, {"params": twins[7:]}], 1e-3),
    ]
    for group in apart[1].param_groups:
        group["weight_decay"] = 0.1
    for _ in range(3):
        set_grads(params)
        for p, twin in zip(params, twins, strict=True):
            twin.grad = -p.grad
        norm = torch.nn.utils.clip_grad_norm_(twins, 0.5)
        for each in (optimizer, *apart):
            each.step()
        assert_close(optimizer.grad_norm, norm)
    assert_close(params[:5], twins[:5], rtol=0, atol=1e-4)
    assert_close(params[5:], twins[5:])
    states = [apart[0].state.get(p) or apart[1].state[p] for p in twins]
    assert_close([optimizer.state[p] for p in params], states)


def test_what_is_no_matrix_is_refused_by_name():
    model = torch.nn.Sequential(torch.nn.Linear(2, 3))
    with pytest.raises(ValueError, match=r"2D parameters, and '0\.bias' has the shape \(3,\)"):
        Muon(model.named_parameters())
    optimizer = Muon([model[0].weight])
    with pytest.raises(ValueError, match=r"position 0 of group 1 has the shape \(2, 2, 2\)"):
        optimizer.add_param_group({"params": [torch.zeros(2, 2, 2)]})
    assert len(optimizer.param_groups) == 1


def reshape_last(optimizer, p):
    p.data, p.grad = p.data.view(-1), p.grad.view(-1)


def set_state(**state):
    return lambda optimizer, p: optimizer.state.__setitem__(p, state)


def set_option(**options):
    return lambda optimizer, p: optimizer.param_groups[1].update(options)


FAULTS = {
    "position 2 of group 1 has the shape": reshape_last,
    "position 2 of group 1 lacks": set_state(exp_avg=torch.zeros(1, 5)),
    "position 2 of group 1 .* 'momentum_buffer'": set_state(momentum_buffer=torch.zeros(2, 3)),
    "sparse gradients": lambda optimizer, p: setattr(p, "grad", p.grad.to_sparse()),
    "overlap": lambda optimizer, p: setattr(p, "data", torch.ones(1, 1).expand(1, 5)),
    "less than 100": set_option(ns_steps=100),
    "exactly 3": set_option(ns_coefficients=(1, 2)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_step_that_raises_has_written_nothing(message, monkeypatch):
    monkeypatch.setattr(_muon_step, "PASS_BYTES", 1)
    params = matrices()
    optimizer = Muon([{"params": params[:2]}, {"params": params[2:]}])
    optimizer.step()
    FAULTS[message](optimizer, params[-1])
    before = copy.deepcopy((params, optimizer.state_dict()["state"]))
    with pytest.raises((RuntimeError, ValueError), match=message):
        optimizer.step()
    assert_same((params, optimizer.state_dict()["state"]), before)


def test_bad_arguments():
    for options in ({"lr": -1}, {"differentiable": True}, {"max_grad_norm": 0}):
        with pytest.raises(ValueError):
            Muon(matrices(), **options)
    for group in ({"use_muon": "adamw"}, {"use_muon": False, "betas": (0.9, 1)}):
        with pytest.raises(ValueError):
            Muon([{"params": matrices(), **group}])
    with pytest.raises(TypeError, match="process_group"):
        Muon(matrices(), process_group=True)


# ---- As a trainer uses it ----


def trained(kind, params, steps=3, **options):
    optimizer = kind(params, lr=0.1, **options)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
    torch.manual_seed(1)
    for step in range(steps):
        set_grads(params)
        params[step].grad = None
        optimizer.step()
        schedule.step()
    return optimizer


def test_a_schedule_and_missing_gradients(device):
    ours, theirs = (trained(kind, matrices(device)) for kind in (Muon, torch.optim.Muon))
    assert_moved_alike(params_of(ours), params_of(theirs), matrices(device))
    assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])
    assert_same(params_of(trained(Muon, matrices(device))), params_of(ours))


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_tied_parameters_are_stepped_in_order(device):
    def tied():
        first, second = matrices(device, shapes=[(6, 16), (16, 6)])
        views = (first, first.T, first[1:4], second)
        return [*(x.detach().requires_grad_() for x in views), second, second]

    ours, theirs = (trained(kind, tied(), weight_decay=2.0) for kind in (Muon, torch.optim.Muon))
    assert_moved_alike(params_of(ours), params_of(theirs), tied())


@pytest.mark.parametrize("fused", [None, True])
def test_a_scaler_skips_and_unscales(device, fused):
    def make():
        params = matrices(device, shapes=[(6, 16), (5,)])
        groups = [{"params": params[:1]}, {"params": params[1:], "use_muon": False}]
        return params, Muon(groups, max_grad_norm=1.0, fused=fused)

    (params, optimizer), (twins, plain) = make(), make()
    scaler = torch.amp.GradScaler(device, init_scale=1024.0)
    for factor in (1.0, torch.inf, 3.0):
        optimizer.zero_grad(), plain.zero_grad()
        scaler.scale(sum(p.sin().sum() for p in params) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        if factor != torch.inf:
            (sum(p.sin().sum() for p in twins) * factor).backward()
            plain.step()
    assert_close(params, twins, rtol=0, atol=1e-4)
    assert_close(optimizer.state_dict()["state"], plain.state_dict()["state"], check_device=False)


def test_a_step_is_captured(gpu):
    def make():
        params = matrices(gpu, shapes=[*SHAPES, (5,)])
        groups = [{"params": params[:-1]}, {"params": params[-1:], "use_muon": False}]
        rate = torch.tensor(0.1, device=gpu)
        optimizer = Muon(groups, rate, capturable=True, max_grad_norm=1.0, stochastic_rounding=True)
        optimizer.step()
        return params, optimizer, rate

    (params, optimizer, rate), (twins, plain, plain_rate) = make(), make()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()
    for _ in range(2):
        graph.replay(), plain.step()
        rate /= 2
        plain_rate /= 2
    assert_same(params, twins)
    assert [state["step"] for state in optimizer.state.values()] == [3] * 6


def test_a_step_waits_for_nothing(gpu):
    optimizer = Muon(matrices(gpu), max_grad_norm=1.0)
    optimizer.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_modes_change_nothing(device, falls_back):
    wanted = params_of(trained(Muon, matrices(device)))
    with torch.autocast(device):
        assert_same(params_of(trained(Muon, matrices(device))), wanted)
    with falls_back("must see each operator", calls=None), FlopCounterMode(display=False):
        got = params_of(trained(Muon, matrices(device)))
    assert_moved_alike(got, wanted, matrices(device))


def test_meta_parameters_are_left_to_pytorch(falls_back):
    optimizer = Muon(matrices("meta"))
    with falls_back("meta"):
        optimizer.step()
    assert all(state["momentum_buffer"].is_meta for state in optimizer.state.values())


def test_narrow_state_and_small_updates_of_halves_add_up(device):
    params = [torch.ones(16, 64, device=device, dtype=torch.bfloat16)]
    set_grads(params)
    optimizer = Muon(params, 1e-4, weight_decay=10.0, stochastic_rounding=True)
    for _ in range(20):
        optimizer.step()
    assert params[0].float().mean().item() == pytest.approx(0.999**20, abs=2e-3)
    assert optimizer.state[params[0]]["step"] == 20
    for dtype in (torch.bfloat16, torch.float16):
        optimizer = Muon(matrices(device, torch.float64), state_dtype=dtype)
        assert max(errors_of_step(optimizer)) < BFLOAT16_NOISE
        assert {state["momentum_buffer"].dtype for state in optimizer.state.values()} == {dtype}


@pytest.mark.slow
@pytest.mark.parametrize("bits", [24, 32])
def test_int8_state_and_master_bits(device, bits):
    """Most of these steps are too small to move a bfloat16 weight."""
    params = matrices(device, torch.bfloat16, [(24, 50), (50, 24), (16, 64)])
    start, twins = ([p.detach().float() for p in params] for _ in range(2))
    optimizer, plain = Muon(params, state_dtype=torch.int8, master_bits=bits), Muon(twins)
    for _ in range(10):
        set_grads(params)
        for p, twin in zip(params, twins, strict=True):
            twin.grad = p.grad.float()
        optimizer.step(), plain.step()
    assert_moved_alike([optimizer.master_weight(p) for p in params], twins, start)
    for p in params:
        state = optimizer.state[p]
        assert state["momentum_buffer_block_codes"].dtype == torch.int8 and state["step"] == 10
    theirs = torch.optim.Muon(twins)
    theirs.load_state_dict(optimizer.plain_state_dict())
    for twin in twins:
        assert distance(*(x.state[twin]["momentum_buffer"] for x in (theirs, plain))) < 0.05


# ---- Stored state ----


def through_a_file(saved):
    file = io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("kinds", [(Muon, torch.optim.Muon), (torch.optim.Muon, Muon)])
def test_checkpoints_load_both_ways(device, kinds):
    saved = trained(kinds[0], matrices(device), momentum=0.8)
    params = copy.deepcopy(params_of(saved))
    loaded = kinds[1](params)
    loaded.load_state_dict(through_a_file(saved.state_dict()))
    set_grads(params)
    p, group = params_of(saved)[0], saved.param_groups[0]
    _, wanted = exact_step(p, params[0].grad, saved.state[p]["momentum_buffer"], group)
    assert max(errors_of_step(loaded)) < BFLOAT16_NOISE
    assert_close(loaded.state[params[0]]["momentum_buffer"].cpu(), wanted.float())


def whole_model(**options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 6), torch.nn.Linear(6, 16)).bfloat16()
    weights, biases = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
    return model, Muon([{"params": weights}, {"params": biases, "use_muon": False}], **options)


def continued(optimizer):
    torch.manual_seed(1)
    for _ in range(2):
        set_grads(params_of(optimizer))
        optimizer.step()
    return params_of(optimizer)


@pytest.mark.parametrize(
    "options", [{"stochastic_rounding": True}, {"state_dtype": torch.int8, "master_bits": 24}]
)
def test_a_saved_run_continues_with_the_same_bits(options):
    model, optimizer = whole_model(lr=0.01, seed=3, **options)
    continued(optimizer)
    other_model, loaded = whole_model()
    other_model.load_state_dict(model.state_dict())
    loaded.load_state_dict(through_a_file(optimizer.state_dict()))
    copies = [loaded, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    wanted = continued(optimizer)
    for each in copies:
        assert_same(continued(each), wanted)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("flatten", [False, True])
def test_distributed_checkpoints(flatten, tmp_path):
    def transfer(source, target, folder):
        how = state_dict.StateDictOptions(flatten_optimizer_state_dict=flatten)
        dcp.save(state_dict.get_optimizer_state_dict(*source, options=how), checkpoint_id=folder)
        loaded = state_dict.get_optimizer_state_dict(*target, options=how)
        dcp.load(loaded, checkpoint_id=folder)
        state_dict.set_optimizer_state_dict(*target, loaded, options=how)
        assert_same(target[1].state_dict()["state"], source[1].state_dict()["state"])

    def layer(kind, **options):
        model = torch.nn.Linear(4, 6, bias=False)
        return model, kind(model.parameters(), **options)

    pairs = [
        (layer(Muon, max_grad_norm=1.0), layer(torch.optim.Muon)),
        (layer(torch.optim.Muon), layer(Muon, max_grad_norm=1.0)),
        (whole_model(), whole_model()),
    ]
    for at, (source, target) in enumerate(pairs):
        continued(source[1])
        transfer(source, target, tmp_path / str(at))
        continued(target[1])
