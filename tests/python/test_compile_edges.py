"""torch.compile(backend="wick") has eager's errors, dtypes, strides and aliases."""

import functools
import math
import operator

import pytest
import torch
from torch.nn import functional

import wick
from wick._compile import failures

pytestmark = pytest.mark.usefixtures("fresh_compiler")
compiled = functools.partial(torch.compile, backend="wick")


def assert_same(function, *inputs):
    got = compiled(function, fullgraph=True)(*inputs)
    torch.testing.assert_close(got, function(*inputs), check_stride=True, equal_nan=True)


# ---- Errors ----

REFUSED = {
    "a negative beta": (lambda x: functional.smooth_l1_loss(x, x * 2, beta=-1.0), torch.float32),
    "a delta of 0": (lambda x: functional.huber_loss(x, x * 2, delta=0.0), torch.float32),
    "a negative lambda": (lambda x: functional.softshrink(x, -1.0), torch.float32),
    "a bound": (lambda x: x.clamp(min=256), torch.uint8),
    "a fill": (lambda x: x.masked_fill(x > 0, 300), torch.int8),
    "a half's fill": (lambda x: torch.full_like(x, 1e9), torch.float16),
    "a new tensor's fill": (lambda x: x.new_full([3], 300), torch.int8),
    "a padding": (lambda x: functional.pad(x, (1, 1), value=300), torch.int8),
    "an alpha": (lambda x: x.add(x, alpha=300), torch.int8),
    "a negative power": (lambda x: x**-1, torch.int32),
    "a division in place": (lambda x: x.div_(2), torch.int8),
    "a float in place": (lambda x: operator.iadd(x[1:], 0.5), torch.int64),
    "a sine in place": (lambda x: (x + 1).sin_(), torch.int32),
    "a complex number in place": (lambda x: x.mul_(1j), torch.float32),
    "a narrow out": (lambda x: torch.add(x, 1, out=x.long()), torch.float32),
    "a narrow out of a scan": (lambda x: torch.logcumsumexp(x, 0, out=x.int()), torch.float32),
    "floats added by index": (
        lambda x: x.index_add_(0, x[:, 0].long(), x.float()),
        torch.int32,
    ),
    "a dtype": (lambda x: functional.logsigmoid(x), torch.int32),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_eager_refuses_is_refused(device, name):
    function, dtype = REFUSED[name]
    x = torch.ones(40, 50, dtype=dtype, device=device)
    with pytest.raises(RuntimeError):
        function(x)
    with pytest.raises(RuntimeError):
        compiled(function)(x)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, n: x.clamp(min=n), 300),
        (lambda x, n: x.masked_fill(x > 0, n), 300),
        (lambda x, n: torch.full_like(x, n), 300),
        (lambda x, n: x * (n * n), 2**40),
        (lambda x, n: x * math.sqrt(n), -1),
        (lambda x, n: x * (1.5 / (n - 7)), 7),
    ],
)
def test_a_number_is_checked_at_each_call(device, function, bad):
    run, x = compiled(function, dynamic=True), torch.ones(5, dtype=torch.uint8, device=device)
    torch.testing.assert_close(run(x, 2), function(x, 2))
    for each in (function, run):
        with pytest.raises((RuntimeError, ValueError, ArithmeticError)):
            each(x, bad)
    torch.testing.assert_close(run(x, 3), function(x, 3))


def test_integers_in_place_and_one_hot_classes_are_fused(device):
    def function(x):
        return functional.one_hot(x.clone().add_(1).clamp_(max=4).t(), num_classes=5)

    before = wick.stats()["launches"]
    assert_same(function, torch.randint(5, (3, 4), device=device))
    assert wick.stats()["launches"] > before


def test_an_error_of_the_miniatures_alone_leaves_a_graph_fused(device):
    def function(x):
        out = x.new_empty(3), x.new_empty(3, dtype=torch.int64)
        return torch.topk(x, 3, out=out)[0].neg()

    before = wick.stats()["launches"]
    assert_same(function, torch.arange(9.0, device=device))
    assert wick.stats()["launches"] > before


@pytest.mark.parametrize("pair", [(1, 1.0), (1, True), (0.0, -0.0)])
def test_constants_that_compare_equal_are_told_apart(device, pair):
    def function(x, y):
        return x * pair[0], y * pair[1]

    x, y = (torch.tensor([True, False], device=device) for _ in pair)
    assert repr(compiled(function)(x, y)) == repr(function(x, y))


def test_a_tensor_of_too_many_dimensions_stays_with_aten(device):
    assert_same(lambda x: x.neg().flatten().neg(), torch.ones([1] * 19 + [3], device=device))


def test_a_negative_bound_of_an_unsigned_dtype(device):
    assert_same(lambda x: x.clamp(-1, 9), torch.tensor([1, 200], dtype=torch.uint8, device=device))


# ---- A call that fails updates nothing ----

FAILURES = {
    "a class": lambda x, i: functional.cross_entropy(x, i),
    "a gather": lambda x, i: x.gather(1, i[:, None]).sum(),
    "a gather before a product": lambda x, i: (x.gather(1, i[:, None]).t() @ x).sum(),
    "a one-hot class": lambda x, i: (functional.one_hot(i, 3) * x).sum(),
    "an embedding": lambda x, i: functional.embedding(i, x).sum(),
}


def counted_step(failure):
    def step(x, i, count, total, other, waves):
        count.add_(1)
        loss = failure(x, i)
        total.lerp_(loss, 0.5)
        other.mul_(2).add_(1).sin_()
        waves.sin_()  # It is complex, and so ATen's.

    return step


def state_on(device):
    dtypes = torch.int64, torch.float32, torch.bfloat16, torch.complex64
    return [torch.ones((), dtype=dtype, device=device) for dtype in dtypes]


@pytest.mark.parametrize("name", FAILURES)
def test_a_bad_index_updates_nothing(device, name):
    if (device, name) == ("cuda", "an embedding"):
        pytest.skip("ATen's device-side assert would end the use of the GPU")
    step, x = counted_step(FAILURES[name]), torch.randn(3, 3, device=device)
    run, good = compiled(step), torch.tensor([0, 2, 1], device=device)
    state, wanted = state_on(device), state_on(device)
    run(x, good, *state)
    step(x, good, *wanted)
    with pytest.raises(IndexError):
        run(x, good * 3, *state)
        torch.cuda.synchronize()
        run(x, good, *state_on(device))
    torch.testing.assert_close(state, wanted)


def test_a_division_by_zero_updates_nothing():
    step = counted_step(lambda x, i: (x.long() // i).sum().float())
    state = state_on("cpu")
    with pytest.raises(RuntimeError, match="(?i)zero"):
        compiled(step)(torch.randn(3, 3), torch.tensor([1, 0, 1]), *state)
    torch.testing.assert_close(state, state_on("cpu"))


def test_updates_that_look_at_the_indices_first_are_made(monkeypatch):
    def failure(x, i):
        return functional.cross_entropy(x, i - 1, ignore_index=-1) + x.gather(0, i[None]).sum()

    monkeypatch.setattr(failures, "reports_errors_late", lambda device: True)
    step, x, i = counted_step(failure), torch.randn(3, 3), torch.tensor([0, 2, 1])
    state, wanted = state_on("cpu"), state_on("cpu")
    compiled(step, dynamic=True)(x, i, *state)
    step(x, i, *wanted)
    torch.testing.assert_close(state, wanted)


# ---- Dtypes, layouts and aliases ----


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (3, 2, 1, 0), (0, 1, 3, 2)])
def test_decompositions_keep_eagers_strides(device, order):
    def function(x, dense):
        results = (
            x.roll(1, 2),
            functional.logsigmoid(x),
            torch.floor_divide(x, dense),
            x.tril(),
            functional.glu(x, 1),
            functional.pixel_shuffle(x, 2),
            functional.group_norm(x, 2),
            functional.mse_loss(x, dense, reduction="none"),
        )
        return results, [(x + 1).flatten(1) for x in results]

    x = torch.randn(8, 8, 8, 8, device=device).permute(order)
    assert_same(function, x, torch.rand(x.shape, device=device) + 1)


@pytest.mark.parametrize("make", [compiled, functools.partial(wick.fuse, strict=True)])
def test_a_deviation_beside_its_mean_keeps_its_range_on_the_cpu(make):
    def function(x):
        return torch.std_mean(x, 1), torch.std_mean(x, dim=(1,), correction=0, keepdim=True)

    x = (torch.randn(2, 50) + 3) * torch.tensor([[1e-25], [1e25]])
    torch.testing.assert_close(make(function)(x), function(x), atol=0, rtol=1e-5)


RESIZINGS = {
    3: ("nearest", "nearest-exact", "linear"),
    4: ("nearest", "nearest-exact", "bilinear", "bicubic"),
    5: ("nearest", "nearest-exact", "trilinear"),
}


@pytest.mark.parametrize("rank", RESIZINGS)
def test_resizing(device, rank):
    def function(x):
        return [functional.interpolate(x, scale_factor=1.7, mode=m) for m in RESIZINGS[rank]]

    def step(run):
        return [(y, torch.autograd.grad(y, x, y, retain_graph=True)) for y in run(x)]

    x = torch.randn(2, *[5] * (rank - 2), 3, device=device).movedim(-1, 1).requires_grad_()
    run = compiled(function, dynamic=True)
    torch.testing.assert_close(step(run), step(function))
    torch.testing.assert_close(run(x), function(x), check_stride=True)


LOSSES = {
    "smooth_l1": functools.partial(functional.smooth_l1_loss, beta=0.7),
    "huber": functional.huber_loss,
    "mse": functional.mse_loss,
    "soft margin": lambda x, y: functional.soft_margin_loss(x, y.detach()),
    "logits": functional.binary_cross_entropy_with_logits,
    "logit": lambda x, y: x.logit(0.1).sum() + y.logit().sum(),
    "shrinks": lambda x, y: functional.softshrink(x).sum() + functional.hardshrink(y).sum(),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("copies", [1, 32])
def test_gradients_at_special_values(device, name, copies):
    x = torch.tensor([math.nan, math.inf, -math.inf, 0.3, 2, -1, 0.5], device=device)
    y = torch.tensor([1, 1, 1, 0.1, math.nan, -1, 0.9], device=device)
    x, y = leaves = [each.repeat(copies).requires_grad_() for each in (x, y)]
    got, wanted = (
        torch.autograd.grad(loss(x, y), leaves, materialize_grads=True)
        for loss in (compiled(lambda x, y: LOSSES[name](x, y)), LOSSES[name])
    )
    torch.testing.assert_close(got, wanted, equal_nan=True)


def test_a_wide_weight_widens_neither_a_loss_nor_its_gradient(device):
    def step(loss):
        leaf = x.clone().requires_grad_()
        value = loss(leaf, x.sigmoid(), weight)
        return value, torch.autograd.grad(value, leaf)

    x, weight = torch.randn(4, 6, device=device).bfloat16(), torch.rand(6, device=device)
    loss = functional.binary_cross_entropy_with_logits
    torch.testing.assert_close(step(compiled(loss)), step(loss), atol=1e-3, rtol=0.02)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_equal_results_do_not_share_memory(requires_grad):
    def function(x):
        pieces = [(x + 1).unsafe_chunk(2)[0] for _ in range(2)]
        pieces += [(x + 1).unsafe_split_with_sizes([1, 3])[1] for _ in range(2)]
        return *pieces, x + 1, (x + 1).sin(), x.clone(), x.roll(0), torch.ones(3), torch.ones(3)

    x = torch.randn(4, 3, requires_grad=requires_grad)
    results = [x, *compiled(function)(x)]
    assert len({x.untyped_storage().data_ptr() for x in results}) == len(results)


# ---- Halves ----


def kahan(p, c, update):
    c.add_(update)
    old = p.clone()
    p.add_(c)
    c.add_(old.sub_(p))


def kahan_of_a_slice(p, c, update):
    kahan(p[1:], c[1:], update[1:])


def kahan_and_more(p, c, update):
    kahan(p, c, update)
    p.clamp_(max=5)


def kahan_by_copies(p, c, update):
    total = p + (update + c)
    c.copy_((p - total) + (update + c))
    p.copy_(total)


@pytest.mark.parametrize("step", [kahan, kahan_of_a_slice, kahan_and_more, kahan_by_copies])
def test_kahans_summation(device, step):
    p, c, update = (torch.full([4], x, dtype=torch.bfloat16, device=device) for x in (1, 0, 1e-3))
    run = compiled(step)
    for _ in range(300):
        run(p, c, update)
    assert abs(p[-1].item() - 1.3) < 0.02


def kahan_into_new_tensors(p, c, update):
    total = p + (update + c)
    return torch.stack([total, (p - total) + (update + c)]).unbind()


def kahan_on_clones(p, c, update):
    p, c = p.clone(), c.clone()
    kahan(p, c, update)
    return p.clamp(max=5), c


@pytest.mark.parametrize("step", [kahan_into_new_tensors, kahan_on_clones])
def test_kahans_summation_without_updates(device, step):
    p, c, update = (torch.full([4], x, dtype=torch.bfloat16, device=device) for x in (1, 0, 1e-3))
    run = compiled(step)
    for _ in range(300):
        p, c = (x.clone() for x in run(p, c, update))
    assert abs(p[-1].item() - 1.3) < 0.02


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_moving_halves_changes_no_bit(device, dtype):
    def function(x, into):
        into[1:].copy_(x[1:])
        return torch.cat([x, x.clone()]), x.roll(3), functional.pad(x, (1, 1)), into

    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    got, wanted = (
        [y.view(torch.int16) for y in run(x, torch.zeros_like(x))]
        for run in (compiled(function), function)
    )
    torch.testing.assert_close(got, wanted)


class Image(torch.Tensor):
    """As torchvision's and MONAI's are, it is a subclass with only a `__torch_function__`."""


@pytest.mark.slow
def test_an_input_of_a_subclass_is_fused_updated_and_differentiated(device):
    def function(x, scale, weight):
        x *= 2
        return (x.sin() * scale) @ weight

    found = []
    for run in (torch.compile(function, backend="wick", fullgraph=True), function):
        torch.manual_seed(0)
        x, scale, weight = torch.randn(3, 4, 4, device=device).unbind()
        x, scale = x.clone().as_subclass(Image), scale.clone().as_subclass(Image).requires_grad_()
        result = run(x, scale, weight)
        result.sum().backward()
        assert type(result) is Image
        found.append([each.as_subclass(torch.Tensor) for each in (result, x, scale.grad)])
    torch.testing.assert_close(*found)
