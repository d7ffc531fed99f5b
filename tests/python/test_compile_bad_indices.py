"""A call of torch.compile(backend="wick") with a bad index updates nothing, wherever it is."""

import functools

import pytest
import torch
from memory import peak_bytes
from test_compile_memory import (
    by_index,
    by_index_in_a_layer,
    by_rows,
    by_scatter,
    by_slices,
    cache_and_rows,
    compiled,
    slow,
)

import wick
from wick._compile import failures, foreign_writes
from wick._tables import operators_with

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def twice(cache, new, at):
    cache[:, :, at] = new
    cache.index_add_(2, at + 1, (cache @ new.mT).amax(2, keepdim=True) * new)
    cache.index_fill_(2, at - 600, 0.5)


def decode(update, cache, new, at, before, after, derived):
    """`derived` counts only once the updated cache has been read."""
    update(cache, new + new.gather(0, before.view(1, 1, 1, 1)), at)
    scores = cache @ new.mT
    chosen = scores.argmax() % 2 * 0 + derived
    return scores.gather(0, (after * 1).view(1, 1, 1, 1)) + scores[chosen].sum()


def assert_raises_and_leaves(run, state, bad, good):
    updated = state.clone()
    with pytest.raises(IndexError):
        run(updated, *bad).sum().item()
        run(state.clone(), *good)
    assert torch.equal(updated, state)


@pytest.mark.parametrize(
    ("update", "dynamic"),
    [(by_index, False), slow(twice, True), slow(by_slices, True)]
    + [slow(x, False) for x in (by_index_in_a_layer, by_rows, by_scatter)],
)
def test_a_cache_is_left_alone_and_is_not_copied(device, update, dynamic):
    step = functools.partial(decode, update)
    run, (cache, new, at) = compiled(step, dynamic=dynamic), cache_and_rows(device)
    good = [new, at, *(torch.tensor([1], device=device) for _ in range(3))]
    for position in range(2 if update is by_slices else 1, len(good)):
        bad = [x + 9999 if i == position else x for i, x in enumerate(good)]
        assert_raises_and_leaves(run, cache, bad, good)
    wanted = cache.clone()
    torch.testing.assert_close((run(cache, *good), cache), (step(wanted, *good), wanted))
    run(cache, *good)  # On a GPU this call is recorded, which takes memory once.
    assert peak_bytes(lambda: run(cache, *good), device) < cache.nbytes / 4


@pytest.mark.parametrize("update", [by_index, *map(slow, (by_slices, by_scatter, twice))])
def test_a_gpus_way_of_taking_an_update_back(update, monkeypatch):
    """On a CPU an index raises at once, so here a good one is taken for bad."""
    monkeypatch.setattr(failures, "reports_errors_late", lambda device: True)
    size = failures.Index.size
    monkeypatch.setattr(
        failures.Index, "size", lambda x: 1 if x.counts_back and size(x) == 2 else size(x)
    )
    step = functools.partial(decode, update)
    run, (cache, new, at) = compiled(step), cache_and_rows("cpu")
    wanted, zero, one = cache.clone(), torch.tensor([0]), torch.tensor([1])
    run(cache, new, at, one, one.clone(), one.clone())
    assert torch.equal(cache, wanted)
    results = (f(x, new, at, one, one.clone(), zero) for f, x in ((run, cache), (step, wanted)))
    torch.testing.assert_close(*results)
    torch.testing.assert_close(cache, wanted)


@pytest.mark.slow
def test_a_bad_index_of_a_later_update_takes_an_earlier_one_back(device):
    def step(caches, new, at, derived):
        first, second = caches
        first[:, :, at] = new
        second[:, :, (first @ new.mT).argmax() * 0 + derived] = new
        return first[:, :, (second @ new.mT).argmax().view(1) * 0]

    run, (cache, new, at) = compiled(step), cache_and_rows(device)
    caches = [cache.clone(), cache.clone()]
    with pytest.raises(IndexError):
        run(caches, new, at, at + 9999).sum().item()
        run(caches, new, at, at + 1)
    assert all(torch.equal(x, cache) for x in caches)


@pytest.mark.slow
def test_later_indices_that_need_only_inputs_are_checked_first(monkeypatch):
    def layers(caches, new, lengths):
        for cache, length in zip(caches, lengths, strict=True):
            cache.index_copy_(2, torch.arange(1) + length, new)
            length.add_(1)
            new = (cache @ new.mT).amax(2, keepdim=True) * new
        return new

    monkeypatch.setattr(failures, "reports_errors_late", lambda device: True)
    (cache, new, _), lengths = cache_and_rows("cpu"), [torch.tensor(n) for n in (3, 4, 600)]
    caches = [cache.clone() for _ in lengths]
    with pytest.raises(IndexError):
        compiled(layers)(caches, new, lengths)
    assert all(torch.equal(x, cache) for x in caches) and lengths == [3, 4, 600]
    lengths[2].zero_()
    groups = wick.explain(layers, caches, new, lengths).graphs[0].groups
    assert not any("index_put" in x.operators for x in groups)


@pytest.mark.slow
def test_a_scatter_in_aten_that_stops_midway_is_taken_back():
    def step(table, at, values):
        table.put_(at, values)
        return table * 2

    table, values = torch.zeros(100_000), torch.ones(3)
    good, bad = torch.tensor([1, 2, 3]), torch.tensor([1, 2, 100_000])
    assert_raises_and_leaves(compiled(step), table, (bad, values), (good, values))


def bag(table, indices, offsets):
    return torch.nn.functional.embedding_bag(indices, table, offsets)


def table_gradient(table, indices, offsets):
    return torch.ops.aten.embedding_dense_backward(table[:4], indices, len(table), -1, False)


def pool_gradient(table, indices, offsets):
    gradient, plane, places = table[None, :2, :2], table[None, :4, :4], indices.view(1, 2, 2)
    return torch.ops.aten.max_pool2d_with_indices_backward(
        gradient, plane, [2, 2], [2, 2], [0, 0], [1, 1], False, places
    )


GOOD_INDICES, GOOD_OFFSETS = [0, 2, 8, 10], [0, 1, 1, 4]
BAD_LOOKUPS = {
    bag: [(GOOD_INDICES, x) for x in ([1, 1, 1, 4], [0, 3, 1, 4], [0, 1, 1, 5], [0, -1, 1, 4])],
    table_gradient: [([0, 2, 8, 12], GOOD_OFFSETS), ([0, -1, 8, 10], GOOD_OFFSETS)],
    pool_gradient: [([0, 2, 8, 16], GOOD_OFFSETS), ([0, -2, 8, 10], GOOD_OFFSETS)],
}


def after_an_update(look_up, cache, new, at, table, indices, offsets):
    cache[:, :, at] = new
    return look_up(table * (cache @ new.mT).amax(), indices, offsets)


def lookup_inputs(device, indices=GOOD_INDICES, offsets=GOOD_OFFSETS):
    table = torch.arange(60.0, device=device).view(12, 5)
    return table, torch.tensor(indices, device=device), torch.tensor(offsets, device=device)


@pytest.mark.slow
@pytest.mark.parametrize("look_up", BAD_LOOKUPS)
def test_offsets_and_the_indices_of_gradients(device, look_up):
    step = functools.partial(after_an_update, look_up)
    run, (cache, new, at) = compiled(step), cache_and_rows(device)
    good = new, at, *lookup_inputs(device)
    for bad in BAD_LOOKUPS[look_up]:
        assert_raises_and_leaves(run, cache, (new, at, *lookup_inputs(device, *bad)), good)
    wanted = cache.clone()
    torch.testing.assert_close((run(cache, *good), cache), (step(wanted, *good), wanted))


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("look_up", BAD_LOOKUPS)
def test_a_gpus_flags_for_them(look_up, dynamic, monkeypatch):
    """With nothing kept to write back, only the flag can stop the update."""
    monkeypatch.setattr(failures, "reports_errors_late", lambda device: True)
    step = functools.partial(after_an_update, look_up)
    run, (cache, new, at) = compiled(step, dynamic=dynamic), cache_and_rows("cpu")
    good = new, at, *lookup_inputs("cpu")
    for bad in BAD_LOOKUPS[look_up]:
        assert_raises_and_leaves(run, cache, (new, at, *lookup_inputs("cpu", *bad)), good)
    wanted = cache.clone()
    torch.testing.assert_close((run(cache, *good), cache), (step(wanted, *good), wanted))


def test_the_back_end_knows_every_operator_that_checks_an_index():
    known = {x.__name__ for x in (*failures._INDEXED, *failures._DIVISIONS)}
    # Tracing decomposes the first two. The rest take no index.
    others = {"embedding_bag", "take_along_dim", "check", "masked_fill", "trunc_divide"}
    assert operators_with("CHECKS_ELEMENTS") - known == others


addresses = []


@torch.library.custom_op("wick_tests::fill_first", mutates_args=["cache"])
def fill_first(cache: torch.Tensor, row: torch.Tensor) -> None:
    addresses.append(cache.data_ptr())
    cache[0] = row[0]


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("is_derived", [False, True])
def test_a_custom_operators_write(device, is_large, is_derived, monkeypatch):
    def step(cache, table, before, after):
        fill_first(cache, table[before])
        return cache[after + (cache[0, 0] > 5 if is_derived else 0)] * 2

    monkeypatch.setattr(foreign_writes, "LEAST_BYTES_TO_CHECK_FIRST", 0 if is_large else 1 << 30)
    run, cache, table = (
        compiled(step),
        torch.zeros(9, 4, device=device),
        torch.ones(3, 4, device=device),
    )
    good, bad = torch.tensor([2], device=device), torch.tensor([9], device=device)
    for indices in (bad, good), (good, bad):
        assert_raises_and_leaves(run, cache, (table, *indices), (table, good, good.clone()))
    run(cache, table, good, good.clone())
    assert cache[0].all() and not cache[1:].any()
    assert (addresses[-1] == cache.data_ptr()) == (is_large and not is_derived)


def test_a_custom_operators_write_in_the_users_own_capture(gpu, monkeypatch):
    def step(cache, table, at):
        fill_first(cache, table[at])
        return cache[at] * 2

    monkeypatch.setattr(foreign_writes, "LEAST_BYTES_TO_CHECK_FIRST", 0)
    run, graph = compiled(step), torch.cuda.CUDAGraph()
    cache, table = torch.zeros(9, 4, device=gpu), torch.rand(3, 4, device=gpu)
    at = torch.tensor([2], device=gpu)
    run(cache, table, at)
    with torch.cuda.graph(graph):
        result = run(cache, table, at)
    at.zero_()
    graph.replay()
    assert torch.equal(result[0], table[0] * 2) and addresses[-1] == cache.data_ptr()


@torch.library.custom_op("wick_tests::after_waiting", mutates_args=[])
def after_waiting(x: torch.Tensor) -> torch.Tensor:
    return x.cpu().to(x.device)


after_waiting.register_fake(torch.empty_like)


def test_a_report_never_comes_between_a_graphs_updates(gpu):
    def step(cache, new, at, derived):
        cache[:, :, at] = new
        scores = cache @ new.mT
        return after_waiting(scores[scores.argmax() * 0 + derived]).sin()

    run, (cache, new, at) = compiled(step), cache_and_rows(gpu)
    updated = cache.clone()
    run(updated, new, at, at + 9)
    assert torch.equal(updated, cache)
    with pytest.raises(IndexError):
        run(updated, new, at, at * 0)
    assert torch.equal(updated, cache)
