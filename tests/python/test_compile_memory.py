"""What torch.compile(backend="wick") saves, writes over, and updates in place."""

import functools

import pytest
import torch
from memory import peak_bytes
from torch import nn
from torch.nn import functional

import wick
from wick._compile import donation, failures, recomputation, updates

pytestmark = pytest.mark.usefixtures("fresh_compiler")
# A call that records a replay takes memory for that too, which test_replay_memory.py looks at.
compiled = functools.partial(
    torch.compile, backend="wick", fullgraph=True, options={"replay": False}
)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def leaves(device, *shapes):
    torch.manual_seed(0)
    options = {"dtype": torch.float64, "device": device, "requires_grad": True}
    return [torch.randn(shape, **options) for shape in shapes]


def saved_by(result, length, inputs=()):
    """The dtypes of the tensors of about that length or more, that were made to be saved."""
    given = {x.data_ptr() for x in inputs}
    saved = result.grad_fn.saved_tensors
    return [x.dtype for x in saved if 2 * x.numel() > length and x.data_ptr() not in given]


def assert_same_gradients(got, wanted, inputs):
    found = [(x, torch.autograd.grad(x.sin().sum(), inputs)) for x in (got, wanted)]
    torch.testing.assert_close(*found)


# ---- What is saved ----


@pytest.mark.parametrize("name", ["layer", slow("batch")])
def test_a_norms_result_is_computed_again_from_its_statistics(device, name):
    def function(x, w, b):
        if name == "layer":
            return functional.layer_norm(x, [40], w, b).sin().cos()
        return functional.batch_norm(x, None, None, w, b, training=True).relu().cos()

    inputs = leaves(device, (50, 40), 40, 40)
    got = compiled(function)(*inputs)
    assert saved_by(got, 2000, inputs) == []
    assert_same_gradients(got, function(*inputs), inputs)


@pytest.mark.slow
def test_a_maximum_after_a_norm_finds_its_element_again(device):
    def function(x, w):
        return (functional.layer_norm(x, [300], w) * 1.1).amax(1)

    inputs = [x.float() for x in leaves(device, (200, 300), 300)]
    assert_same_gradients(compiled(function)(*inputs), function(*inputs), inputs)


@pytest.mark.slow
def test_activations_before_products_cost_memory_but_no_launch(device, monkeypatch):
    torch.manual_seed(0)
    layers = [x for _ in range(4) for x in (nn.Linear(64, 64, bias=False), nn.GELU())]
    model, (x,) = nn.Sequential(*layers).to(device, torch.float64), leaves(device, (500, 64))
    counts = []
    for share in (0, 1):
        torch.compiler.reset()
        monkeypatch.setattr(recomputation, "TRADED_SHARE", share)
        before = wick.stats()["launches"]
        got = compiled(model)(x)
        saved = len(saved_by(got, 500 * 64, [x]))
        assert_same_gradients(got, model(x), [x, *model.parameters()])
        counts.append((saved, wick.stats()["launches"] - before))
    assert counts == [(7, 8), (4, 8)]


def test_a_relu_saves_a_mask(device):
    def function(x, w):
        return (x @ w).relu().sum(1)

    inputs = leaves(device, (50, 40), (40, 40))
    got = compiled(function)(*inputs)
    assert saved_by(got, 2000, inputs) == [torch.bool]
    assert_same_gradients(got, function(*inputs), inputs)


@pytest.mark.slow
def test_the_messages_of_a_graph_network_are_never_stored(device):
    def function(x, w, weights, source, destination):
        messages = (x @ w)[source] * weights[:, None]
        gate = (x @ w.T).sigmoid()
        return (torch.zeros_like(x).index_add(0, destination, messages) * gate).sum(1)

    inputs = leaves(device, (50, 64), (64, 64), 20_000)
    edges = torch.randint(50, (2, 20_000), device=device).unbind()
    run = compiled(function)
    assert_same_gradients(run(*inputs, *edges), function(*inputs, *edges), inputs)
    peak = peak_bytes(lambda: run(*inputs, *edges).sum().backward(), device)
    assert peak < 20_000 * 64 * 8 / 4


def test_casts_of_weights_and_of_their_gradients_share_launches(device, counted):
    def function(x, *weights):
        for w in weights:
            x = x @ w.float()
        return x

    x, *weights = leaves(device, (500, 8), *[(8, 8)] * 5)
    with counted(launches=2):
        got = compiled(function)(x.detach().float(), *weights)
        found = torch.autograd.grad(got, weights, got)
    wanted = function(x.detach().float(), *weights)
    torch.testing.assert_close(found, torch.autograd.grad(wanted, weights, wanted))


@pytest.mark.slow
def test_a_bias_gets_its_gradient_from_the_pass_that_a_norm_makes(device, counted):
    def function(x, w, b, scale):
        return functional.layer_norm(torch.addmm(b, x, w), [512], scale)

    inputs = leaves(device, (2048, 8), (8, 512), 512, 512)
    got, wanted = compiled(function)(*inputs), function(*inputs)
    with counted(launches=2):  # The second adds up the blocks' sums.
        found = torch.autograd.grad(got, inputs, wanted.sin())
    torch.testing.assert_close(found, torch.autograd.grad(wanted, inputs, wanted.sin()))


@pytest.mark.slow
def test_a_relu_needs_no_mask_beside_the_copy_that_a_product_saves(device):
    def function(x, w):
        return ((x @ torch.eye(10, device=device)).relu().bfloat16() @ w).float()

    x, w = torch.zeros(200, 10, device=device), torch.ones(10, 1, device=device).bfloat16()
    x[0, :6] = torch.tensor([1e-44, -1e-44, 1e-30, -0.0, 2.0, -2.0])
    inputs = [x.requires_grad_(), w.requires_grad_()]
    got = compiled(function)(*inputs)
    assert saved_by(got, 2000, inputs) == [torch.bfloat16]
    assert_same_gradients(got, function(*inputs), inputs)
    tiny = torch.zeros(200, 10, device=device)
    tiny[:3, 0] = torch.tensor([1e-44, 2e-39, 5e-41])
    inputs = [tiny.requires_grad_(), (w.detach() * 1e38).requires_grad_()]
    assert torch.equal(compiled(function)(*inputs), function(*inputs))


@pytest.mark.slow
def test_a_gathered_gradient_takes_the_place_of_what_it_is_computed_from(device):
    def function(x, source, destination):
        return torch.zeros_like(x).index_add(0, destination, x[source]).tanh().square().sum()

    (x,), run = leaves(device, (10_000, 64)), compiled(function)
    edges = torch.randint(10_000, (2, 80_000), device=device).unbind()
    assert_same_gradients(run(x, *edges), function(x, *edges), [x])
    assert peak_bytes(lambda: torch.autograd.grad(run(x, *edges), x), device) < 2.8 * x.nbytes


# ---- Writing over what dies ----


def chain(x, w):
    return ((x @ w).tanh().unflatten(0, (4, -1)) * 2).softmax(-1)


@pytest.mark.parametrize("dynamic", [False, slow(True)])
def test_a_result_takes_the_place_of_an_operand_that_dies(device, dynamic, counted):
    run = compiled(chain, dynamic=dynamic)
    for rows in (2000, 2400)[: 1 + dynamic]:
        x, w = (each.detach() for each in leaves(device, (rows, 64), (64, 64)))
        with counted(launches=1):
            torch.testing.assert_close(run(x, w), chain(x, w), check_stride=True)
        assert peak_bytes(functools.partial(run, x, w), device) < 1.1 * x.nbytes


STILL_NEEDED = {
    "by another element": lambda h: h + h.T,
    "through a view": lambda h: h.exp() @ h[:, :9],
    "as a result": lambda h: (h.exp(), h[0]),
}


@pytest.mark.parametrize("name", [*map(slow, STILL_NEEDED)])
def test_an_operand_that_is_still_needed_is_kept(device, name, counted, monkeypatch):
    def function(x):
        return STILL_NEEDED[name](x @ x)

    monkeypatch.setattr(donation, "LEAST_BYTES", 0)
    x = leaves(device, (70, 70))[0].detach() / 9
    with counted(launches=1):
        torch.testing.assert_close(compiled(function)(x), function(x))


def test_a_saved_tensor_is_written_over_only_if_nothing_else_holds_it(device, monkeypatch):
    def function(x, w):
        return (x @ w).sin().sum()

    monkeypatch.setattr(donation, "LEAST_BYTES", 0)
    run, (x, w) = compiled(function), leaves(device, (2000, 64), (64, 64))
    x = x.detach()
    run(x, w).backward()
    wanted, loss = torch.autograd.grad(function(x, w), w), run(x, w)
    for retains in (True, True, False):
        torch.testing.assert_close(torch.autograd.grad(loss, w, retain_graph=retains), wanted)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        loss = run(x, w)
    copies = [each.clone() for each in kept]
    loss.backward()
    torch.testing.assert_close(kept, copies)
    assert peak_bytes(lambda: run(x, w).backward(), device) < 1.5 * x.nbytes


@pytest.mark.slow
def test_a_chain_of_views_follows_its_base_from_call_to_call(device):
    def function(x, w):
        return x.T[1:][:, 2].expand(3, -1) @ w.split(5)[1]

    run, w = compiled(function, dynamic=True), leaves(device, (10, 4))[0].detach()
    for rows, start in ((7, 0), (7, 0), (7, 2), (9, 1)):
        x = torch.randn(rows + start, 6, dtype=torch.float64, device=device)[start:]
        torch.testing.assert_close(run(x, w), function(x, w))


# ---- Updates in place ----


def by_index(cache, new, at):
    cache[:, :, at] = new


def by_index_in_a_layer(cache, new, at):
    cache[1].index_copy_(1, at, new[0])


def by_slices(cache, new, at):
    cache[0, :, 2:3] = new[0]
    cache[:, :, 5:6] += new


def by_rows(cache, new, at):
    cache.view(-1, 16).index_add_(0, at, new[0, 0])


def by_scatter(cache, new, at):
    cache.scatter_(2, at.expand(new.shape), new)


def attend(update, cache, new, at):
    update(cache, new.sin(), at)
    return cache @ new.mT


def cache_and_rows(device, length=600):
    cache, new = (x.detach() for x in leaves(device, (2, 3, length, 16), (2, 3, 1, 16)))
    return cache, new, torch.tensor([7], device=device)


PARTIAL = [by_index, by_slices, *map(slow, (by_index_in_a_layer, by_rows, by_scatter))]


@pytest.mark.parametrize("update", PARTIAL)
@pytest.mark.parametrize("dynamic", [False, slow(True)])
def test_a_cache_is_not_copied(device, update, dynamic):
    step = functools.partial(attend, update)
    run, ours, eagers = compiled(step, dynamic=dynamic), *map(cache_and_rows, [device] * 2)
    torch.testing.assert_close((run(*ours), ours), (step(*eagers), eagers))
    assert peak_bytes(lambda: run(*ours), device) < ours[0].nbytes / 4


def read_later(cache, new, at):
    old = cache.clone()
    changed = cache.index_copy(2, at, new)
    result = changed @ cache.mT
    cache.copy_(changed)
    return result, old


def returned(cache, new, at):
    changed = cache.index_copy(2, at, new)
    cache.copy_(changed)
    return changed


def shifted(cache, new, at):
    cache.copy_(cache.slice_scatter(cache[:, :, 1:4], 2, 2, 5))
    return cache @ new.mT


def widened_before(cache, new, at):
    mask = cache[0, 0].float()[:, None] * torch.arange(40, device=at.device)[:, None]
    cache[:, :, at] = new
    return (cache @ new.mT).sum() * mask


def of_a_fused_value(cache, new, at):
    doubled = cache * 2
    doubled[0, 1:3, 2:5] = 0.25
    doubled.mT[1, :, 2:3] = at
    return doubled.sin() @ new.mT


STEPS = [of_a_fused_value, *map(slow, (read_later, returned, shifted, widened_before))]


@pytest.mark.parametrize("step", STEPS)
def test_old_values_that_are_needed_survive_an_update(device, step):
    ours, eagers = (cache_and_rows(device, 20) for _ in range(2))
    got, wanted = compiled(step)(*ours), step(*eagers)
    torch.testing.assert_close(ours, eagers)
    ours[0].zero_()
    torch.testing.assert_close(got, wanted)


def test_a_scatter_in_aten_after_a_bad_index_leaves_its_input_alone(device, monkeypatch):
    def step(cache, mask, table, rows):
        cache.masked_scatter_(mask, table[rows])

    monkeypatch.setattr(failures, "reports_errors_late", lambda device: True)
    made = []
    monkeypatch.setattr(updates, "mark_partial_update", made.append)
    cache, table = torch.zeros(64, device=device), torch.ones(4, device=device)
    mask, good = torch.arange(64, device=device) < 2, torch.tensor([0, 1], device=device)
    run = compiled(step)
    with pytest.raises(IndexError):
        run(cache, mask, table, good + 9)
        cache.sum().item()
        run(cache.clone(), mask, table, good)
    assert not made and not cache.any()
    run(cache, mask, table, good)
    assert torch.equal(cache, mask.float())
