"""wick.linear_cross_entropy gives eager's loss and gradients, and never holds all the logits."""

import functools

import pytest
import rule
import torch
from memory import peak_bytes
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import wick
from wick import _cross_entropy_rows, _linear_loss

SHAPE, WIDTH, CLASSES = (3, 23), 16, 53
OPTIONS = {"label_smoothing": 0.1, "softcap": 3.0, "ignore_index": 7}
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(_cross_entropy_rows, "MOST_CHUNK_BYTES", 2000)


def plain(hidden, weight, target, bias=None, softcap=None, **options):
    logits = functional.linear(hidden, weight, bias)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    loss = functional.cross_entropy(logits.flatten(0, -2), target.flatten(), **options)
    return loss.view(target.shape) if loss.ndim else loss


def problem(device, dtype=torch.float64, shape=SHAPE, ignored=-100):
    target = torch.randint(CLASSES, shape)
    target[torch.rand(shape) < 0.2] = ignored
    hidden, weight, bias = (torch.randn(x) for x in ((*shape, WIDTH), (CLASSES, WIDTH), (CLASSES,)))
    floats = [x.to(device, dtype) for x in (hidden, weight / 2, bias)]
    return *floats[:2], target.to(device), floats[2]


def outcome(function, inputs, above=0.37, trained=(0, 1, 3), **options):
    leaves = [x.detach().requires_grad_(i in trained) for i, x in enumerate(inputs)]
    loss = function(*leaves, **options)
    factors = torch.arange(loss.numel(), device=loss.device).view(loss.shape).double().cos() * above
    loss.backward(factors.to(loss.dtype))
    return [loss.detach(), *(leaves[i].grad for i in trained)]


def assert_agrees(inputs, function=wick.linear_cross_entropy, reference=plain, **options):
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    exact = outcome(plain, wide, **options)
    pairs = outcome(function, inputs, **options), outcome(reference, inputs, **options)
    for got, eager, right in zip(*pairs, exact, strict=True):
        assert (got.dtype, got.shape) == (eager.dtype, eager.shape)
        assert not rule.value_fault(got.cpu(), eager.cpu(), right.cpu)


@pytest.mark.parametrize("reduction", ["mean", pytest.param("sum", marks=slow), "none"])
@pytest.mark.parametrize(
    "dtype",
    [
        torch.float64,
        torch.bfloat16,
        *(pytest.param(x, marks=slow) for x in (torch.float, torch.half)),
    ],
)
def test_it_is_eagers(device, dtype, reduction):
    assert_agrees(problem(device, dtype), reduction=reduction)
    assert_agrees(
        problem(device, dtype, ignored=7)[:3], reduction=reduction, trained=(0, 1), **OPTIONS
    )


@pytest.mark.parametrize("trained", [(0,), (1,), (3,)])
def test_frozen_operands(device, trained):
    assert_agrees(problem(device), trained=trained)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_no_rows_or_none_that_counts(device, reduction):
    hidden, weight, target, bias = problem(device, torch.bfloat16)
    assert_agrees((hidden, weight, torch.full_like(target, -100), bias), reduction=reduction)
    assert_agrees((hidden[:0], weight, target[:0], bias), reduction=reduction)


def test_the_default_dtype_does_not_matter(device):
    inputs = problem(device, torch.float32)
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert_agrees(inputs, label_smoothing=0.1)
    finally:
        torch.set_default_dtype(torch.float32)


def test_strided_operands_and_masked_classes(device):
    hidden, weight, target, bias = problem(device)
    bias[5] = -torch.inf
    target[target == 5] = 6
    assert_agrees((hidden[:, :-1], weight.t().contiguous().t(), target[:, 1:], bias))


@pytest.mark.parametrize("reduction", ["mean", pytest.param("none", marks=slow)])
@pytest.mark.parametrize(("dtype", "above"), [(torch.bfloat16, 1.0), (torch.float16, 4096.0)])
def test_under_autocast(device, dtype, above, reduction):
    cast = torch.autocast(device, dtype)
    inputs = problem(device, torch.float32)
    assert_agrees(
        inputs, cast(wick.linear_cross_entropy), cast(plain), above=above, reduction=reduction
    )


@slow
def test_float16_keeps_small_gradients_and_shows_a_scaler_its_overflow(device):
    inputs = problem(device, torch.float16)
    assert_agrees(inputs, above=2.0**14)
    assert_agrees(inputs, above=2.0**-8)
    hidden, weight, target, _ = problem(device, torch.float32)
    weight = torch.nn.Parameter(weight)
    optimizer, scaler = torch.optim.SGD([weight], lr=1.0), torch.amp.GradScaler(device, 2.0**126)
    for is_skipped in (True, False):
        before = weight.detach().clone()
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = wick.linear_cross_entropy(hidden, weight, target, reduction="sum")
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update(1024.0)
        assert torch.equal(weight, before) == is_skipped


@slow
def test_with_no_gradients_there_is_one_product(device):
    hidden, weight, target, bias = problem(device)
    weight.requires_grad_()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode(), torch.profiler.profile() as seen:
            loss = wick.linear_cross_entropy(hidden, weight, target)
        products = {x.name for x in seen.events() if "mm" in x.name and "aten" in x.name}
        assert products == {"aten::mm"} and not loss.requires_grad
        torch.testing.assert_close(loss, plain(hidden, weight, target))


@slow
def test_backward_twice_and_of_the_backward(device):
    hidden, weight, target, bias = problem(device, shape=(1, 5))
    leaves = [x.requires_grad_() for x in (hidden[..., :2], weight[:, :2], bias)]

    def function(x, w, b):
        return wick.linear_cross_entropy(x, w, target, b, softcap=5.0)

    assert torch.autograd.gradcheck(function, leaves, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


def test_an_update_of_an_operand_before_the_backward_pass_raises(device):
    hidden, weight, target, _ = problem(device)
    loss = wick.linear_cross_entropy(hidden.requires_grad_(), weight, target)
    weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@slow
def test_under_checkpoints_modes_and_transforms(device):
    def counted(*inputs):
        with FlopCounterMode(display=False):
            return wick.linear_cross_entropy(*inputs)

    inputs = problem(device)
    for reentrant in (False, True):
        assert_agrees(
            inputs,
            functools.partial(checkpoint, wick.linear_cross_entropy, use_reentrant=reentrant),
        )
    assert_agrees(inputs, counted)
    gradients = (torch.func.grad(each)(*inputs) for each in (wick.linear_cross_entropy, plain))
    torch.testing.assert_close(*gradients)


@slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(
    ("backend", "reduction", "dynamic"),
    [("wick", "mean", False), ("aot_eager", "none", True), ("eager", "sum", False)],
)
def test_inside_torch_compile(device, backend, reduction, dynamic):
    def function(*inputs, **options):
        return wick.linear_cross_entropy(*inputs, **options) * 2

    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
    for length in (23, 9) if dynamic else (23,):
        inputs = problem(device, torch.bfloat16, (3, length), ignored=7)
        assert_agrees(inputs, lambda *x, **y: compiled(*x, **y) / 2, reduction=reduction, **OPTIONS)


def by_transforms(function, hidden, weight, target, bias):
    def loss(weight, hidden=hidden, target=target):
        return function(hidden, weight, target, bias)

    each = torch.vmap(torch.func.grad(loss), (None, 0, 0))(weight, hidden, target)
    return torch.func.grad(loss)(weight), torch.func.jvp(loss, (weight,), (weight,)), each


@slow
@pytest.mark.usefixtures("fresh_compiler")
def test_under_transforms_inside_torch_compile(device):
    inputs = problem(device)
    compiled = torch.compile(by_transforms, backend="eager", fullgraph=True)
    wanted = by_transforms(plain, *inputs)
    torch.testing.assert_close(compiled(wick.linear_cross_entropy, *inputs), wanted)


class Loss(torch.nn.Module):
    def forward(self, hidden, weight, target, bias):
        return wick.linear_cross_entropy(hidden, weight, target, bias)


TRACERS = {
    "compile": lambda inputs: torch.compile(Loss(), backend="eager", fullgraph=True),
    "export": lambda inputs: torch.export.export(Loss(), inputs).module(),
    "make_fx": lambda inputs: make_fx(Loss())(*inputs),
}


def with_a_penalty(function, hidden, weight, target, bias):
    loss = function(hidden, weight, target, bias)
    return loss + torch.autograd.grad(loss, weight, create_graph=True)[0].square().sum()


@slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_graph_can_be_differentiated_twice(device, tracer):
    inputs = problem(device)
    traced = TRACERS[tracer](inputs)
    assert_agrees(inputs, traced)
    got, wanted = (outcome(functools.partial(with_a_penalty, x), inputs) for x in (traced, plain))
    torch.testing.assert_close(got, wanted)


def under_a_mode(gradient, above):
    with FlopCounterMode(display=False):
        return gradient(above[0])


BACKWARD_PASSES = {
    "batched": lambda gradient, above: gradient(above, is_grads_batched=True),
    "vmap": lambda gradient, above: torch.vmap(gradient)(above),
    "a mode": under_a_mode,
    "compile": lambda gradient, above: torch.compile(gradient, backend="eager")(above[0]),
}


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    "way", ["batched", *(pytest.param(x, marks=slow) for x in ("vmap", "a mode", "compile"))]
)
def test_a_backward_pass_that_pytorch_watches(device, way, reduction):
    hidden, weight, target, bias = problem(device)
    leaves = [x.requires_grad_() for x in (hidden, weight, bias)]
    above = torch.randn(2, *(SHAPE if reduction == "none" else ()), dtype=torch.float64).to(device)
    found = []
    for function in (wick.linear_cross_entropy, plain):
        loss = function(hidden, weight, target, bias, reduction=reduction)
        gradient = functools.partial(torch.autograd.grad, loss, leaves)
        found.append(BACKWARD_PASSES[way](gradient, above))
    torch.testing.assert_close(*found)


@slow
def test_under_ddp(tmp_path):
    class Tied(torch.nn.Embedding):
        def forward(self, tokens, function=wick.linear_cross_entropy):
            return function(super().forward(tokens[:, :-1]), self.weight, tokens[:, 1:])

    model, tokens = Tied(CLASSES, WIDTH), torch.randint(CLASSES, SHAPE)
    (wanted,) = torch.autograd.grad(model(tokens, plain), model.weight)
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        for _ in range(2):
            wrapped(tokens).backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(model.weight.grad, 2 * wanted)


@slow
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_it_never_holds_all_the_logits(device, reduction, monkeypatch):
    rows, classes = 2048, 8192
    logits_bytes = rows * classes * 4
    monkeypatch.setattr(_cross_entropy_rows, "MOST_CHUNK_BYTES", logits_bytes // 4)
    inputs = [torch.randn(x, WIDTH, device=device) for x in (rows, classes)]
    inputs.append(torch.randint(classes, (rows,), device=device))
    work = functools.partial(
        outcome, wick.linear_cross_entropy, inputs, trained=(0, 1), reduction=reduction
    )
    work()
    assert peak_bytes(work, device) < logits_bytes / 3


@pytest.mark.parametrize("options", [{}, OPTIONS])
def test_a_first_chunk_that_lies_in_the_sum(device, options, monkeypatch):
    """Its logits are in two blocks of classes, of which one may be wholly masked."""
    widths, write_logits = [], _linear_loss._write_logits

    def watched(blocks, *others):
        widths.append([x.shape[1] for x in blocks])
        write_logits(blocks, *others)

    monkeypatch.setattr(_linear_loss, "_write_logits", watched)
    ignored = options.get("ignore_index", -100)
    hidden, weight, target, bias = problem(device, torch.bfloat16, ignored=ignored)
    assert_agrees((hidden, weight, target, bias), **options)
    first, _ = widths[0]
    bias[:first] = -torch.inf
    assert_agrees((hidden, weight, target.clamp(min=first), bias))


def test_bad_arguments():
    hidden, weight, target, bias = problem("cpu")
    good = {"hidden": hidden, "weight": weight, "target": target}
    for kind, changes in (
        (IndexError, {"target": torch.full_like(target, CLASSES)}),
        (IndexError, {"target": torch.full_like(target, -1)}),
        (ValueError, {"target": target.flatten()}),
        (RuntimeError, {"target": target.float()}),
        (RuntimeError, {"weight": weight.t()}),
        (RuntimeError, {"weight": weight.float()}),
        (RuntimeError, {"bias": bias[1:]}),
        (ValueError, {"reduction": "average"}),
        (RuntimeError, {"label_smoothing": 1.5}),
        (ValueError, {"softcap": 0}),
        (TypeError, {"softcap": torch.ones((), requires_grad=True)}),
    ):
        with pytest.raises(kind):
            wick.linear_cross_entropy(**good | changes)
