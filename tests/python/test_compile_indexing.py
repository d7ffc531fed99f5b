"""Indexing under torch.compile: PyTorch's samples, shared sorts, and what is never stored."""

import functools
import random
import re

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from wick._compile import segments

pytestmark = pytest.mark.usefixtures("fresh_compiler")
compiled = functools.partial(torch.compile, backend="wick", fullgraph=True)

INDEXING = re.compile(r"aten::_?(index|embedding|scatter|take|gather|nll_loss|unsafe_index|sort)")


def results_and_gradients(function, inputs):
    inputs = tree_map_only(
        torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), inputs
    )
    results = tree_leaves(function(*inputs))
    leaves = [x for x in tree_leaves(inputs) if getattr(x, "requires_grad", False)]
    wanted = [x for x in results if x.requires_grad]
    upstream = [torch.linspace(-1, 2, x.numel()).view(x.shape).to(x) for x in wanted]
    gradients = torch.autograd.grad(wanted, leaves, upstream, allow_unused=True) if wanted else ()
    return results, gradients


def assert_agrees(function, *inputs, left_to_aten=(), **options):
    run = compiled(function, **options)
    got, wanted = (results_and_gradients(each, inputs) for each in (run, function))
    assert_close(got, wanted, equal_nan=True)
    assert_close(got[0], wanted[0], equal_nan=True, check_stride=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as seen:
        results_and_gradients(run, inputs)
    outermost = (
        x for x in seen.events() if not getattr(x.cpu_parent, "name", "").startswith("aten")
    )
    assert {x.name for x in outermost if INDEXING.match(x.name)} == set(left_to_aten)
    return run


SAMPLED = """
    __getitem__ index_select take take_along_dim index_put index_add index_copy index_fill
    index_reduce scatter scatter_add scatter_reduce nn.functional.embedding
    nn.functional.embedding_bag nn.functional.nll_loss
"""
MOST_SAMPLES = 4  # Tracing takes the time. With --wide, all of them run.


def can_be_compiled(name, sample):
    """Not if it changes the table, or gives a sparse gradient, or a size that depends on data."""
    has_mask = any(getattr(x, "dtype", None) == torch.bool for x in tree_leaves(sample.args))
    needs_unique = name == "index_fill" and torch.is_tensor(sample.args[-1])  # For its gradient.
    return not (has_mask or needs_unique or any(map(sample.kwargs.get, ("max_norm", "sparse"))))


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", SAMPLED.split())
def test_pytorchs_samples(request, device, name, dynamic):
    from torch.testing._internal.common_methods_invocations import op_db  # It takes seconds.

    infos = [x for x in op_db if x.name == name]
    samples = [x for info in infos for x in info.sample_inputs(device, torch.float64, True)]
    samples = [x for x in samples if can_be_compiled(name, x)]
    if not request.config.getoption("--wide"):
        samples = random.Random(dynamic).sample(samples, min(len(samples), MOST_SAMPLES))
    operator = infos[0].op

    def all_of_them(calls):
        return [operator(*args, **kwargs) for args, kwargs in calls]

    assert_agrees(all_of_them, [((x.input, *x.args), x.kwargs) for x in samples], dynamic=dynamic)


def test_a_mask_that_places_values_stays_with_aten(device):
    def fill(x, mask, values):
        return (x * 2).index_put((mask,), values)

    mask = torch.tensor([True, False, True], device=device)
    x, values = torch.randn(3, device=device), torch.randn(2, device=device)
    assert_agrees(fill, x, mask, values, left_to_aten=["aten::index_put_"])


@pytest.mark.slow
def test_many_single_elements_stay_with_aten_on_a_cpu():
    x, index = torch.randn(256, 256), torch.randint(256, (256, 256))
    assert_agrees(
        lambda x, i: x.scatter_add(1, i, -x), x, index, left_to_aten=["aten::scatter_add"]
    )


@pytest.fixture
def sorts(monkeypatch):
    """The sorts that the pass has shared so far."""
    made, sort = [], segments._sort
    monkeypatch.setattr(segments, "_sort", lambda x: made.append(sort(x)) or made[-1])
    return made


def graph_of(nodes, edges, device):
    x = torch.randn(nodes, 24, device=device, requires_grad=True)
    matrix = (torch.randn(24, 24, device=device) / 5).requires_grad_()
    weights = (torch.rand(edges, device=device) / 10).requires_grad_()
    return x, matrix, torch.randint(nodes, (2, edges), device=device), weights


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_layer_and_both_passes_share_a_sort(device, sorts, dynamic):
    def network(x, matrix, edges, weights):
        for layer in range(2):
            x = x @ matrix
            source, target = edges[0], edges[1]
            messages = (x[source] - x[target]) * weights[:, None]
            if layer:
                x = torch.zeros_like(x).scatter_add(
                    0, target[:, None].expand_as(messages), messages
                )
            else:
                x = torch.zeros_like(x).index_add(0, target, messages).tanh()
        return x

    run = assert_agrees(network, *graph_of(40, 300, device), dynamic=dynamic)
    assert len(sorts) == 2
    if dynamic:
        other = graph_of(55, 90, device)
        assert_close(results_and_gradients(run, other), results_and_gradients(network, other))
        assert len(sorts) == 2


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sorts_of_several_indices_and_of_batches_are_shared(device, sorts, dynamic):
    def twice(x, matrix, rows, columns, each):
        for _ in range(2):
            x = x.index_put((rows, columns), x[rows, columns].sin(), accumulate=True) @ matrix
            x = x + x.gather(0, each.expand(-1, -1, 6))[:7]
        return x

    x, matrix = torch.randn(7, 5, 6, device=device), torch.randn(6, 6, device=device) / 9
    rows, columns = (torch.randint(-5, 5, size, device=device) for size in ((9, 1), (8,)))
    each = torch.randint(7, (70, 5, 1), device=device)
    assert_agrees(
        twice, x.double().requires_grad_(), matrix.double(), rows, columns, each, dynamic=dynamic
    )
    assert len(sorts) == 2


@pytest.mark.slow
def test_an_index_that_is_updated_is_sorted_again(device):
    def function(x, index):
        counts = torch.zeros_like(x).index_add(0, index, x.detach()[index])
        index.add_(1).remainder_(30)
        return (x * counts)[index]

    x = torch.randn(30, 8, device=device, requires_grad=True)
    index = torch.randint(30, (100,), device=device)
    got, wanted = (
        results_and_gradients(f, (x, index.clone())) for f in (compiled(function), function)
    )
    assert_close(got, wanted)


@pytest.mark.slow
def test_tied_embeddings_and_bags(device):
    def model(table, tokens, offsets, weights):
        hidden = functional.embedding(tokens, table, padding_idx=3)
        flat = tokens.flatten()
        bags = functional.embedding_bag(
            flat, table, offsets, mode="sum", per_sample_weights=weights
        )
        return hidden @ table.T, bags

    table = (torch.randn(50, 16, device=device) / 9).requires_grad_()
    tokens = torch.randint(50, (4, 100), device=device)
    offsets = torch.tensor([0, 3, 3, 390], device=device)
    assert_agrees(model, table, tokens, offsets, torch.rand(400, device=device, requires_grad=True))


@pytest.mark.slow
def test_the_gradients_of_many_bags_are_not_copied_into_temporaries(device, monkeypatch, capfd):
    def model(tables, items):
        bags = [functional.embedding_bag(i, x) for i, x in zip(items, tables, strict=True)]
        features = torch.stack(bags, dim=1)
        return (features @ features.mT).square().sum()

    tables = [torch.randn(50, 64, device=device, requires_grad=True) for _ in range(6)]
    items = torch.randint(50, (6, 4096, 3), device=device)
    monkeypatch.setenv("WICK_LOG", "plan")
    got, wanted = (torch.autograd.grad(f(tables, items), tables) for f in (compiled(model), model))
    assert_close(got, wanted, rtol=1e-4, atol=0.1)
    temporaries = re.findall(
        r"temporary t\d+: f32\[(\d+)\].*\n.* gathered:", capfd.readouterr().err
    )
    assert temporaries and max(map(int, temporaries)) < 4096 * 64
