"""A product and its cross-entropy run in chunks of rows, and give eager's answer."""

import functools

import pytest
import rule
import torch
from memory import peak_bytes
from torch.nn import functional

from wick import _linear_loss
from wick._compile import chunked_loss, row_function

pytestmark = pytest.mark.usefixtures("fresh_compiler")
compiled = functools.partial(torch.compile, backend="wick", fullgraph=True)
BATCH, LENGTH, WIDTH, CLASSES = 3, 11, 8, 37


@pytest.fixture
def chunks(monkeypatch):
    """Makes chunks of a few rows, and lists the rows of each call that took them."""
    calls = []

    def counted(function, hidden, *others):
        calls.append(len(hidden))
        return _linear_loss.linear_loss(function, hidden, *others)

    monkeypatch.setattr(row_function, "linear_loss", counted)
    monkeypatch.setattr(chunked_loss, "LEAST_BYTES", 0)
    monkeypatch.setattr(_linear_loss, "ROW_MULTIPLE", 2)
    for kind in ("cpu", "cuda"):
        monkeypatch.setitem(_linear_loss.LEAST_ROWS, kind, 4)
        monkeypatch.setitem(_linear_loss.ENOUGH_ELEMENTS, kind, 0)
    return calls


def problem(device, dtype=torch.float64, length=LENGTH, classes=CLASSES):
    torch.manual_seed(length)
    shapes = (BATCH, length, WIDTH), (classes, WIDTH), (classes,)
    target = torch.randint(classes, (BATCH, length))
    target[torch.rand(BATCH, length) < 0.2] = -100
    return *(torch.randn(x).to(device, dtype) for x in shapes), target.to(device)


def outcome(function, inputs, scale=0.37):
    leaves = [x.detach().requires_grad_() for x in inputs[:3]]
    loss = function(*leaves, *inputs[3:])
    (loss * scale).sum().backward()
    return [loss.detach(), *(x.grad for x in leaves if x.grad is not None)]


def entropy(logits, target, **options):
    return functional.cross_entropy(logits.flatten(0, -2), target.flatten(), **options)


def plain(x, w, b, y):
    return entropy(functional.linear(x, w, b), y)


def shifted(x, w, b, y):
    return entropy((x @ w.T)[..., :-1, :].contiguous(), y[:, 1:], label_smoothing=0.1)


def masked(x, w, b, y):
    each = entropy(functional.linear(x, w), y, reduction="none").view(y.shape)
    weights = (y % 3 > 0).to(x.dtype)
    return ((each * weights).sum(1) / weights.sum(1).clamp(min=1)).mean()


def with_z_loss(x, w, b, y):
    logits = functional.linear(x, w, b)
    is_right = logits.argmax(-1) == y
    return entropy(logits, y) + 0.01 * logits.logsumexp(-1).square().mean() + is_right.sum()


def gathered(x, w, b, y):
    scores = (x @ w.T / 0.7).log_softmax(-1)
    return -scores.gather(-1, y.clamp(min=0)[..., None]).squeeze(-1)[:, 2:].mean()


CHUNKED = {
    "a bias": plain,
    "shifted logits, smoothed": shifted,
    "a soft cap and padded labels": lambda x, w, b, y: entropy(
        (functional.linear(x, w) / 3).tanh() * 3, functional.pad(y, (0, 1), value=-100)[:, 1:]
    ),
    "tied weights, summed and scaled": lambda x, w, b, y: (
        entropy((x + w[y.abs() % 9]) @ w.T + b, y, reduction="sum").sqrt() / 4
    ),
    "weights of classes": lambda x, w, b, y: entropy(
        x @ w.T.contiguous(), y.abs() % 9, weight=b.detach().abs(), ignore_index=3
    ),
    "a mask of rows": masked,
    "classes before length": lambda x, w, b, y: functional.cross_entropy((x @ w.T).mT, y),
    "a z-loss and an accuracy": with_z_loss,
    "a gather": gathered,
    "a frozen weight": lambda x, w, b, y: plain(x, w.detach(), b, y),
    "a learned temperature": lambda x, w, b, y: entropy(x @ w.T * b[0].exp(), y),
    "probabilities as targets": lambda x, w, b, y: functional.cross_entropy(
        x.flatten(0, 1) @ w.T, (y.view(-1, 1) * b.detach()).sin().softmax(1)
    ),
}


def quick(names, count):
    """All but the first few are slow."""
    slow = [pytest.param(x, marks=pytest.mark.slow) for x in list(names)[count:]]
    return [*list(names)[:count], *slow]


@pytest.mark.parametrize("name", quick(CHUNKED, 2))
def test_it_is_eagers_answer(device, chunks, name):
    inputs = problem(device)
    got = outcome(compiled(CHUNKED[name]), inputs)
    torch.testing.assert_close(got, outcome(CHUNKED[name], inputs), check_stride=True)
    assert chunks == [BATCH * LENGTH]


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient.clamp(-1e-3, 1e-3)


WHOLE = {
    "logits that are returned": lambda x, w, b, y: entropy(z := x @ w.T, y) + z,
    "a gradient that is clipped": lambda x, w, b, y: entropy(Clipped.apply(x @ w.T), y),
    "a loss for each row": lambda x, w, b, y: entropy(x @ w.T, y, reduction="none"),
    "logits that are centred": lambda x, w, b, y: entropy((z := x @ w.T) - z.mean(1, True), y),
    "rows that are weighed by the loss": lambda x, w, b, y: (
        (each := entropy(x @ w.T, y, reduction="none")) * each.detach().softmax(0)
    ).sum(),
}


@pytest.mark.parametrize("name", quick(WHOLE, 1))
def test_what_needs_all_the_logits_keeps_them(device, chunks, name):
    inputs = problem(device)
    torch.testing.assert_close(outcome(compiled(WHOLE[name]), inputs), outcome(WHOLE[name], inputs))
    assert not chunks


@pytest.mark.slow
@pytest.mark.parametrize("function", [plain, shifted, masked])
def test_dynamic_shapes(device, chunks, function):
    run = compiled(function, dynamic=True)
    for length, classes, stance in ((11, 37, "default"), (30, 64, "fail_on_recompile")):
        inputs = problem(device, length=length, classes=classes)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(outcome(run, inputs), outcome(function, inputs))
    assert chunks == [BATCH * 11, BATCH * 30]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "length", "scale"),
    [(torch.bfloat16, 700, 0.37), (torch.bfloat16, 20, 0.37), (torch.float16, 700, 2.0**15)],
)
def test_halves_are_as_accurate_as_eagers(device, chunks, dtype, length, scale):
    """Unscaled, float16's gradient would underflow for most classes."""

    def function(x, w, b, y):
        return entropy(functional.linear(x, w, b).float(), y)

    x, w, b, y = problem(device, dtype, length=length, classes=1001)
    inputs = x, w, b, y.clamp(max=0)
    got, eager = (outcome(f, inputs, scale) for f in (compiled(function), function))
    exact = outcome(plain, [*(each.double() for each in inputs[:3]), inputs[3]], scale)
    assert [rule.fault(got[i], eager[i], lambda i=i: exact[i]) for i in range(4)] == [None] * 4
    rare = [(each[2][1:] - exact[2][1:]).norm() for each in (got, eager)]
    assert chunks and rare[0] <= 2 * rare[1]


def test_a_second_backward_pass_no_gradient_and_bad_classes(device, chunks):
    x, w, b, y = problem(device)
    run, leaves = compiled(plain), [each.requires_grad_() for each in (x, w, b)]
    loss = run(x, w, b, y)
    first = torch.autograd.grad(loss * 2, leaves, retain_graph=True)
    torch.testing.assert_close(first, [2 * each for each in torch.autograd.grad(loss, leaves)])
    ignored = x, w, b, torch.full_like(y, -100)
    torch.testing.assert_close(outcome(run, ignored), outcome(plain, ignored), equal_nan=True)
    with pytest.raises(IndexError, match=f"{CLASSES} is out of range"):
        run(x, w, b, torch.full_like(y, CLASSES)).item()
        run(x, w, b, y)
    with torch.no_grad():
        torch.testing.assert_close(run(x, w, b, y), plain(x, w, b, y))


@pytest.mark.slow
def test_the_logits_are_never_held(device):
    x, w = (torch.randn(rows, 16, device=device, requires_grad=True) for rows in (32768, 256))
    run, y = compiled(plain), torch.randint(256, (32768,), device=device)
    peaks = [peak_bytes(lambda: run(x, w, None, y).backward(), device) for _ in range(2)]
    assert peaks[1] < 0.5 * 32768 * 256 * 4
