"""torch.compile(backend="wick"), a behaviour at a time."""

import functools
import gc
import math
import random
import weakref

import pytest
import rule
import torch
from compiling import assert_agrees, compiled, leaf, outcome
from memory import peak_bytes
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import wick
from wick._compile import group, layouts

pytestmark = pytest.mark.usefixtures("fresh_compiler")

ACTIVATIONS = ("relu", "gelu", "silu", "mish", "elu", "softplus", "selu", "logsigmoid")
LAYERS = {
    "activations": lambda x, w: sum(getattr(functional, name)(x * w) for name in ACTIVATIONS),
    "softmax": lambda x, w: (torch.softmax(x + w, -1), torch.log_softmax(x, 1)),
    "layer norm": lambda x, w: functional.layer_norm(x, [7], w, w.exp()),
    "rms norm": lambda x, w: functional.rms_norm(x, [7], w),
    "group norm": lambda x, w: functional.group_norm(x, 3, w[:6], w[1:]),
    "instance norm": lambda x, w: functional.instance_norm(x),
    "slices": lambda x, w: (x[1:, 2] * x[:-1, 0, :], functional.pad(x * w, (1, -2))),
    "pieces": lambda x, w: torch.stack([a * b for a, b in zip(x.unbind(1), w, strict=False)]),
    "cross-entropy": lambda x, w: functional.cross_entropy(
        x.flatten(0, 1), torch.arange(30, device=x.device) % 7, w.detach().abs(), ignore_index=3
    ),
    "gather": lambda x, w: (x * w).gather(1, x.argmax(1, keepdim=True)),
    "attention": lambda x, w: functional.scaled_dot_product_attention(*[(x * w)[None]] * 3),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_layers(device, name, dynamic):
    before = wick.stats()["launches"]
    assert_agrees(
        LAYERS[name], leaf(5, 6, 7, device=device), leaf(7, device=device), dynamic=dynamic
    )
    assert wick.stats()["launches"] > before


def test_a_chain_is_one_launch_each_way(device, counted):
    run = compiled(lambda x, r: functional.layer_norm(functional.gelu(x) + r, [64]))
    x, r = leaf(8, 64, device=device), leaf(8, 64, device=device)
    with counted(launches=1):
        y = run(x, r)
    with counted(launches=1):
        y.backward(y.detach())


def test_a_new_size_compiles_nothing(device, counted):
    run = compiled(lambda x: (torch.softmax(x, -1).view(-1) / x.shape[0]).tanh(), dynamic=True)
    run(leaf(9, 64, device=device)).sum().backward()
    with counted(compiles=0), torch.compiler.set_stance("fail_on_recompile"):
        for rows in (10, 33, 500):
            x = leaf(rows, 64, device=device)
            y = run(x)
            y.sum().backward()
            torch.testing.assert_close(y, (torch.softmax(x, -1).view(-1) / rows).tanh())


def test_views_stay_aliases_and_launch_nothing(device, counted):
    x = torch.randn(4, 6, device=device)
    with counted(launches=0):
        view, nothing = compiled(lambda x: (x.t()[1:], None))(x)
    assert nothing is None and view.data_ptr() == x[:, 1:].data_ptr()
    with counted(launches=1):
        whole, part = compiled(lambda x: ((y := x + 1), y[2]))(x)
    assert part.data_ptr() == whole[2].data_ptr()


def test_results_have_eagers_strides(device):
    x = torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last)

    def function(x):
        return x.relu(), x.mT * 2, x.contiguous() + 1, x.sum(0), torch.zeros_like(x)

    torch.testing.assert_close(compiled(function)(x), function(x), check_stride=True)


def test_updates_of_inputs(device):
    def function(x, y, z):
        old = x @ x
        x.mul_(2)
        y[1:].add_(x[0])
        z.copy_(z.t().clone())
        return old + x

    assert_agrees(function, *(torch.randn(4, 4, device=device) for _ in range(3)))


def test_what_wick_lacks_stays_with_aten(device, counted):
    def function(x, narrow):
        kept = x.cumsum(0).sort().values.exp() + torch.fft.fft(x).sin().real + x[::2].sum()
        wide = x.view(torch.int32).float() + narrow.float() + x.cpu().neg().to(x.device)
        return (
            kept,
            wide,
            x.as_strided([2], [3]) + 1,
            x.to(torch.float8_e5m2fnuz).float(),
            x.to_sparse().sum(),
        )

    x = torch.randn(6, device=device)
    run = torch.compile(function, backend="wick")
    torch.testing.assert_close(
        run(x, x.to(torch.float8_e4m3fnuz)), function(x, x.to(torch.float8_e4m3fnuz))
    )
    assert_agrees(lambda x: x.neg() + 1, torch.randn([1] * 20, device=device))


def test_sizes_that_depend_on_data(device):
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        assert_agrees(
            lambda x: (x[x > 0].exp().sum(), x * (x > 0).sum().item()), leaf(9, device=device)
        )


def test_a_number_on_the_cpu_goes_with_any_device(device):
    assert_agrees(lambda x, s: x * (s + 1) + s, leaf(9, device=device), torch.tensor(2.0))


def test_a_group_with_no_tensors_on_its_device_runs_there(device):
    def function(scale):
        return torch.arange(5, device=device) * scale, torch.full([2], 3, device=device).msort()

    assert_agrees(function, torch.tensor(2.0))


def test_a_mask_that_is_broadcast_along_its_rows_keeps_attention_fused(device, monkeypatch):
    def function(x):
        mask = is_shown.expand(2, 1, 16, 16)
        return functional.scaled_dot_product_attention(x, x, x, attn_mask=mask)

    monkeypatch.setattr(layouts, "has_tensor_cores", lambda device: True)
    is_shown = torch.ones(16, 1, dtype=torch.bool, device=device)
    x = leaf(2, 3, 16, 32, device=device, dtype=torch.float32)
    y = compiled(function)(x)
    assert not any(
        saved.shape == (2, 3, 16, 16) and saved.stride(1) for saved in y.grad_fn.saved_tensors
    )
    torch.testing.assert_close(y, functional.scaled_dot_product_attention(x, x, x))


@pytest.mark.parametrize("widens_first", [True, False])
def test_a_cross_entropy_on_halves_saves_only_its_logits(device, widens_first):
    def function(x, target):
        scores = x.float().log_softmax(1) if widens_first else x.log_softmax(1).float()
        return functional.nll_loss(scores, target, reduction="none")

    x = (100 + torch.randn(40, 50, device=device)).bfloat16().requires_grad_()
    target = torch.arange(40, device=device)
    loss = compiled(function)(x, target)
    saved = loss.grad_fn.saved_tensors
    assert [each.data_ptr() for each in saved if each.numel() > 40] == [x.data_ptr()]
    runs = (
        (compiled(function), x),
        (function, x),
        (functools.partial(functional.cross_entropy, reduction="none"), x.double()),
    )
    got, eager, exact = ([x[0][0], x[1][0]] for x in (outcome(f, [x, target]) for f, x in runs))
    assert [rule.fault(got[i], eager[i], lambda i=i: exact[i]) for i in range(2)] == [None, None]


def test_equal_layers_share_a_group(device):
    def function(x):
        for _ in range(4):
            x = functional.dropout(x @ x, 0.5).tanh()
        return x

    compiled(function)(torch.ones(3, 3, device=device))
    assert sum("native_dropout" in text and "tanh" in text for text in group._known) == 1


def test_a_bad_class_is_an_error(device):
    run = compiled(functional.cross_entropy)
    x, target = torch.randn(3, 5, device=device), torch.tensor([0, 5, 1], device=device)
    with pytest.raises(IndexError, match="the index 5 is out of range"):
        assert run(x, target).isnan() and device == "cuda"
        run(x, target * 0)
    torch.testing.assert_close(run(x, target * 0), functional.cross_entropy(x, target * 0))


def test_saved_tensors_are_freed_at_their_last_use():
    saved, alive = [], []

    @torch.library.custom_op("wick_test::count", mutates_args=())
    def count(x: torch.Tensor) -> torch.Tensor:
        alive.append(sum(not x.expired() for x in saved))
        return x.clone()

    count.register_fake(torch.empty_like)
    count.register_autograd(lambda context, gradient: count(gradient))

    def function(x, w):
        x = count(x)
        for _ in range(6):
            x = (x @ w).sin()
        return x.sum()

    def note(x):
        saved.append(torch.multiprocessing.reductions.StorageWeakRef(x.untyped_storage()))
        return x

    run, x, w = compiled(function), leaf(8, 8), leaf(8, 8)
    loss = run(x, w)
    for each in loss.grad_fn.saved_tensors:
        note(each)
    del each
    loss.backward()
    assert len(saved) >= 6 and alive[-1] <= 2


def fan_out(x, w):
    h = functional.layer_norm(x @ w, [64])
    return sum(((h * i) @ w).sum() for i in range(32))


def running_sum(x, w):
    total = x
    for i in range(32):
        total = total + (x @ (w + i)).sin()
    return total


@pytest.mark.parametrize("function", [fan_out, running_sum])
def test_fusing_does_not_pile_tensors_up(function):
    x, w, run = torch.randn(1024, 64), torch.randn(64, 64), compiled(function)
    run(x, w)
    ours, eagers = (peak_bytes(functools.partial(f, x, w), "cpu") for f in (run, function))
    assert ours <= eagers + 1.1 * x.nbytes


@pytest.mark.parametrize("requires_grad", [False, True])
def test_equal_nodes_that_must_stay_apart(requires_grad):
    def function(x):
        noise = (x + torch.randn_like(x)) - (x + torch.randn_like(x))
        return noise, x.sort()[0], x.sort()[0]

    noise, first, second = compiled(function)(torch.randn(99, requires_grad=requires_grad))
    assert noise.std() > 1 and first.data_ptr() != second.data_ptr()


def test_nothing_crosses_an_operator_that_is_there_for_its_effect():
    x = torch.zeros(3)

    @torch.library.custom_op("wick_test::arrive", mutates_args=())
    def arrive() -> None:
        x.numpy()[:] += 1

    arrive.register_fake(lambda: None)
    torch.fx.has_side_effect(torch.ops.wick_test.arrive.default)

    def function(x):
        before = x * 3
        arrive()
        return before + x * 2

    assert compiled(function)(x).tolist() == [2, 2, 2]


def test_a_long_chain_of_views():
    def function(x):
        for _ in range(400):
            x = x[1:]
        return x.msort()

    assert_agrees(function, torch.randn(500))


def test_an_update_beside_a_view_that_aten_makes(device):
    assert_agrees(lambda x: x.sub_(x.diagonal().clone()) + 1, torch.randn(4, 4, device=device))


def test_a_contiguous_copy_of_a_convolution_can_be_viewed(device, monkeypatch):
    def function(x, w):
        y = functional.conv2d(x, w)
        return y.clone(memory_format=torch.contiguous_format) * 2, y.view(2, -1)

    monkeypatch.setattr(layouts, "has_tensor_cores", lambda device: True)
    x, w = (
        torch.randint(3, shape, device=device).bfloat16() for shape in ((2, 8, 5, 5), (8, 8, 3, 3))
    )
    torch.testing.assert_close(compiled(function)(x, w), function(x, w), check_stride=True)


def test_a_convolutions_result_has_eagers_strides_on_axes_of_one_element(device, monkeypatch):
    def function(x, to_one_channel, to_one_pixel):
        return functional.conv2d(x, to_one_channel), functional.conv2d(x, to_one_pixel)[1:]

    monkeypatch.setattr(layouts, "has_tensor_cores", lambda device: True)
    shapes = (3, 8, 5, 5), (1, 8, 3, 3), (4, 8, 5, 5)
    inputs = [torch.randint(2, shape, device=device).bfloat16() for shape in shapes]
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs), check_stride=True)


def test_a_comparison_in_another_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert compiled(lambda x: x > 16777216.5)(torch.tensor([16777217]))
    finally:
        torch.set_default_dtype(torch.float32)


# ---- Dropout ----


def dropped(x):
    return functional.dropout(x.exp(), 0.25) + functional.dropout(x.exp(), 0.25) * 2


def test_dropout_has_its_statistics_and_follows_the_seed(device):
    run, x = compiled(dropped), torch.zeros(200, 500, device=device, requires_grad=True)
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(run(x), first) and not torch.equal(first, second)
    # The two masks are independent, so each of the four sums has the odds of a product.
    shares = torch.bincount((first.detach() * 0.75).round().long().flatten()).cpu() / x.numel()
    odds = torch.tensor([1, 3, 3, 9]) / 16
    assert (shares - odds).abs().max() < 2.5 / math.sqrt(x.numel())
    first.sum().backward()
    torch.testing.assert_close(x.grad, first.detach())


@pytest.mark.parametrize(
    "make",
    [
        lambda: compiled(
            lambda x: checkpoint(lambda x: dropped(x).square(), x, use_reentrant=False)
        ),
        lambda: (
            lambda x: checkpoint(compiled(lambda x: dropped(x).square()), x, use_reentrant=False)
        ),
        lambda: (
            lambda x: checkpoint(compiled(lambda x: dropped(x).square()), x, use_reentrant=True)
        ),
    ],
    ids=["inside", "around", "around and reentrant"],
)
def test_a_checkpoint_repeats_the_mask(device, make):
    x = leaf(50, 50, device=device)
    y = make()(x)
    torch.rand(9, device=device)
    y.sum().backward()
    assert 0 < (y == 0).sum() < 500
    torch.testing.assert_close(x.grad, 2 * y.detach())


def test_a_checkpoint_saves_no_mask():
    y = compiled(lambda x: checkpoint(dropped, x, use_reentrant=False))(leaf(50, 50))
    assert [x.numel() for x in y.grad_fn.saved_tensors if x.numel() > 2] == [2500]


def test_each_replay_of_a_cuda_graph_has_a_new_mask(gpu):
    run, x = compiled(lambda x: dropped(x).softmax(0)), torch.zeros(20000, 64, device=gpu)
    run(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = run(x)
    replays = [(graph.replay(), y.clone())[1] for _ in range(2)]
    assert not torch.equal(*replays)
    torch.testing.assert_close(replays[1].sum(0), torch.ones(64, device=gpu))


# ---- Fallbacks ----


def test_a_group_that_cannot_be_bound_runs_in_aten(device, falls_back):
    def function(x, y):
        x.add_(y * 3)
        return x + 1

    run, memory = compiled(function), torch.arange(8.0, device=device)
    run(torch.ones(4, device=device), torch.ones(4, device=device))
    wanted = memory.clone()
    with falls_back("overlap", calls=3):
        for _ in range(3):
            torch.testing.assert_close(
                run(memory[:4], memory[2:6]), function(wanted[:4], wanted[2:6])
            )


def test_a_dropout_that_falls_back_has_the_kernels_mask(device, falls_back, monkeypatch):
    run, x = compiled(lambda x: dropped(x.mT)), leaf(30, 40, device=device)
    torch.manual_seed(1)
    fused = run(x)
    for known in group._known.values():
        monkeypatch.setattr(known, "_kernel", None)
    torch.compiler.reset()
    torch.manual_seed(1)
    with falls_back("has not been compiled"):
        torch.testing.assert_close(run(x), fused, check_stride=True)


def test_a_dropout_may_fall_back_at_its_first_call(device, falls_back, monkeypatch):
    x = leaf(30, 40, device=device)
    torch.manual_seed(1)
    fused = compiled(dropped)(x)
    torch.compiler.reset()
    monkeypatch.setattr(group, "_known", {})
    monkeypatch.setattr(group.Group, "compile", lambda self: None)
    torch.manual_seed(1)
    with falls_back("has not been compiled"):
        torch.testing.assert_close(compiled(dropped)(x), fused)


def test_a_model_is_freed_with_its_groups():
    run = compiled(lambda x: x.sinh().cosh().erf())
    run(torch.ones(3))
    groups = [weakref.ref(x) for text, x in group._known.items() if "sinh" in text]
    torch.compiler.reset()
    del run
    gc.collect()
    assert groups and not any(x() for x in groups)


# ---- Seeded random programs, for the schedule ----

STEPS = [
    lambda a, b: a * b.tanh(),
    lambda a, b: a + b.t(),
    lambda a, b: (a @ b).sin(),
    lambda a, b: a.softmax(0) - b.mean(1, keepdim=True),
    lambda a, b: torch.cat([a[2:], b[:2]]),
    lambda a, b: a.t().reshape(3, 12).msort().reshape(6, 6) / 9,
    lambda a, b: torch.where(a > 0, b, torch.full_like(a, 0.5)),
    lambda a, b: torch.var_mean(a, 0)[1] + b,
    lambda a, b: a.float().double().detach() + b.chunk(2, 1)[1].sum(),
    lambda a, b: a.t(),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    draw = random.Random(seed)
    program = [(draw.choice(STEPS), draw.randrange(n), draw.randrange(n)) for n in range(3, 24)]
    updates = {draw.randrange(len(program)) for _ in range(2 * (seed % 2))}

    def function(*inputs):
        values = list(inputs)
        for i, (step, a, b) in enumerate(program):
            values.append(step(values[a], values[b]))
            if i in updates:
                inputs[0].copy_(values[-1] * 0.5)
        return tuple(values[-1::-4])

    inputs = [leaf(6, 6).requires_grad_(not updates) for _ in range(3)]
    assert_agrees(function, *inputs, dynamic=seed % 3 == 0)
