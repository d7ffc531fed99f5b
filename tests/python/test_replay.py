"""Replays on a GPU: their results, their arguments and their options."""

import copy
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from replaying import WARM, both, check, layers, mlp, random, replays_in, same
from torch import nn

import wick
from wick._compile.replay import memory, stretch

pytestmark = pytest.mark.usefixtures("fresh_replays")


# ---- Results and arguments ----


def test_results_stay_valid(serving):
    check(mlp(), lambda: (random(4, 64),), calls=WARM - 1)


def test_inference_mode_and_no_grad_take_turns():
    replayed, plain = both(mlp())
    for mode in (torch.inference_mode, torch.no_grad) * 4:
        with mode():
            x = random(4, 64)
            got = replayed(x)
            same(got, plain(x))
            assert got.is_inference() == (mode is torch.inference_mode)


def test_results_share_memory_as_they_do_plainly(serving):
    def function(x, w):
        y = layers(x, w)
        return y, y, y[1:, ::2], y.t(), x[2], x, y.sum(), y[:0], 3, None, (y > 0).expand(2, -1, -1)

    x, w = random(5, 16), random(16, 16)
    got = check(function, lambda: (random(5, 16), w.clone()))(x, w)
    storages = [y.untyped_storage().data_ptr() for y in got[:6]]
    assert storages == [storages[0]] * 4 + [x.data_ptr()] * 2
    assert got[0] is got[1] and got[5] is x
    assert [y.stride() for y in got[:5]] == [y.stride() for y in function(x, w)[:5]]


def test_a_result_of_another_dtype_over_the_same_memory(serving):
    def function(x, w):
        y = layers(x, w)
        return y, y.view(torch.int32)

    got = check(function, lambda: (random(5, 16), random(16, 16)))(random(5, 16), random(16, 16))
    assert got[0].data_ptr() == got[1].data_ptr()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float64])
def test_arguments_of_any_length_and_alignment_are_copied(serving, dtype):
    def function(w, *parts):
        return layers(w, w), [x + 1 for x in parts]

    lengths = [1, 3, 15, 16, 17, 33, 4097, 70_001] * 9
    w = random(8, 8)

    def make_inputs():
        pools = [torch.randint(100, (2 * n + 40,), device="cuda").to(dtype) for n in lengths]
        steps = enumerate(zip(pools, lengths, strict=True))
        return w, *(x[i % 19 :: 1 + i % 2][:n] for i, (x, n) in steps)

    check(function, make_inputs, calls=4)


def test_products_that_run_side_by_side(serving):
    """They are large enough to overlap, and their operands' memory is soon wanted again."""

    def function(x, a, b, c):
        for _ in range(4):
            p, q, r = x @ a, x.sin() @ b, x @ c
            x = (p.tanh() @ a + q * r + x @ b).sin()
        return x

    weights = [random(512, 512) for _ in range(3)]
    check(function, lambda: (random(512, 512), *weights), calls=20)


def test_groups_take_turns_in_one_workspace(serving):
    def centred_layers(x, w):
        for _ in range(4):  # So long a sum is split, and has tickets and partial results.
            x = (x - x.mean()) @ w
            x = (x / x.abs().amax()) @ w
        return x

    w = random(64, 64)
    check(centred_layers, lambda: (random(2048, 64), w))


def test_parameters_that_change_or_move_are_noticed(serving):
    model = mlp()
    replayed, plain = both(model)
    x = random(4, 64)
    held = []  # So that no address comes back.

    def assign():
        model.load_state_dict(mlp().state_dict(), assign=True)

    def swap_data():
        model[0].weight.data = random(64, 64)

    for change in (lambda: model[2].bias.add_(1), assign, swap_data, lambda: model.cpu().cuda()):
        held += [p.data for p in model.parameters()]
        change()
        for _ in range(WARM + 2):
            same(replayed(x), plain(x))
        assert replays_in(lambda: replayed(x)) == 1


def test_layers_that_share_a_graph_each_get_a_recording(serving):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = mlp()

        def forward(self, x):
            return x + self.inner(x)

    model = nn.Sequential(*[Block() for _ in range(4)])
    twin = copy.deepcopy(model)
    for block, other in zip(model, twin, strict=True):
        block.compile(backend="wick")
        other.compile(backend="wick", options={"replay": False})
    for _ in range(30):
        x = random(4, 64)
        same(model(x), twin(x))
    assert replays_in(lambda: model(x)) == 4


def test_updated_inputs_are_updated_once_a_call(serving):
    def function(x, w, total, cache, at):
        y = layers(x, w)
        total += y.sum()
        cache[at] = y[:1]
        return cache.sum(0) @ w

    def make_inputs():
        at = torch.randint(9, (1,), device="cuda")
        return random(2, 16), random(16, 16), random(), random(9, 16), at

    check(function, make_inputs)
    replayed, plain = both(function)
    inputs = make_inputs()
    twins = copy.deepcopy(inputs)
    for _ in range(6):
        version = inputs[2]._version
        same((replayed(*inputs), inputs), (plain(*twins), twins))
        assert inputs[2]._version > version


def test_a_large_cache_that_moves_is_updated_where_it_lies(serving, monkeypatch):
    def function(x, w, cache):
        cache[:4] = layers(x, w)

    monkeypatch.setattr(stretch, "MOST_RECORDINGS", 2)
    replayed, plain = both(function)
    x, w = random(4, 16), random(16, 16)
    for cache in [random(1 << 14, 16) for _ in range(4)]:
        twin = cache.clone()
        plain(x, w, twin)
        assert replays_in(lambda: [replayed(x, w, cache) for _ in range(10)]) == 8  # noqa: B023
        same(cache, twin)
        recordings = memory.budget_of(0).recordings()
        assert len(recordings) <= 2 and all(len(y.copied) < 3 for y in recordings)


def test_an_argument_that_comes_to_overlap_an_updated_one(serving):
    def function(x, w, out):
        out += 1
        return layers(layers(w, w) + x, w)

    replayed, plain = both(function)
    w, out = random(16, 16), random(16, 16)
    held = [random(16, 16) for _ in range(WARM)]
    for x in held:
        replayed(x, w, out)
    assert replays_in(lambda: replayed(held[0], w, out)) == 1
    plain(held[0], w, out.clone())
    assert replays_in(lambda: replayed(out.view(16, 16), w, out)) == 0


def test_numbers_and_scalars_of_the_host_are_not_frozen(serving):
    def function(x, w, count, scale):
        return layers(layers(x, w) * scale + count, w)

    replayed, plain = both(function, dynamic=True)
    x, w, scale = random(4, 16), random(16, 16), torch.tensor(2.0)
    for count, value in [(3, 2.0)] * 4 + [(5, 2.0), (3, -1.0), (3, 2.0)]:
        scale.fill_(value)
        same(replayed(x, w, count, scale), plain(x, w, count, scale))
    assert replays_in(lambda: replayed(x, w, 3, scale)) == 1
    for value in range(12):
        scale.fill_(value)
        same(replayed(x, w, 3, scale), plain(x, w, 3, scale))
    assert replays_in(lambda: replayed(x, w, 3, scale.fill_(77))) == 2


def test_a_change_of_precision_is_noticed(serving):
    model = nn.Sequential(*[nn.Conv2d(64, 64, 3), nn.ReLU()] * 2).cuda()
    replayed, plain = both(model)
    x = random(2, 64, 32, 32)
    for allowed in (False, True, False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            for _ in range(WARM + 1):
                same(replayed(x), plain(x))
            assert replays_in(lambda: replayed(x)) == 1


@pytest.mark.parametrize("mode, stretches", [("default", 2), ("reduce-overhead", 1)])
def test_random_numbers_are_new_and_follow_the_seed(serving, mode, stretches):
    def function(x, w):
        y = layers(F.dropout(layers(x, w), 0.5) + torch.randn(16, device="cuda"), w)
        return layers(y + torch.rand_like(y), w)

    x, w = random(4, 16), random(16, 16)
    runs = []
    for run in both(function, mode=mode):
        run(x, w)
        torch.manual_seed(3)
        runs.append([run(x, w) for _ in range(8)] + [torch.rand(3, device="cuda")])
    same(*runs)
    assert len({y.sum().item() for y in runs[0]}) == 9
    assert replays_in(lambda: both(function, mode=mode)[0](x, w)) == stretches


def test_a_thread_that_draws_meanwhile_is_not_refused(serving):
    def function(x, w):
        y = layers(x, w)
        return layers(y + torch.rand_like(y), w)

    def draw():
        while not is_done.wait(0.0001):
            torch.rand(3, device="cuda")

    run, is_done = both(function, mode="reduce-overhead")[0], threading.Event()
    x, w = random(4, 16), random(16, 16)
    run(x, w)
    with ThreadPoolExecutor(1) as pool:
        drawing = pool.submit(draw)
        try:
            counts = [replays_in(lambda: run(x, w)) for _ in range(6)]
        finally:
            is_done.set()
    drawing.result()
    assert counts[-1] == 2


# ---- Options ----


@pytest.mark.parametrize(
    "options, serves, trains",
    [
        ({}, 1, 0),
        ({"mode": "reduce-overhead"}, 1, 2),
        ({"mode": "max-autotune-no-cudagraphs"}, 0, 0),
        ({"options": {"replay": False}}, 0, 0),
    ],
)
def test_what_each_option_replays(options, serves, trains):
    run, x = torch.compile(mlp(), backend="wick", **options), random(4, 64)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "wick")
        with torch.no_grad():
            assert [replays_in(lambda: run(x)) for _ in range(WARM)] == [0, 0, serves]
        assert [replays_in(lambda: run(x).sum().backward()) for _ in range(4)][-1] == trains


def test_a_graph_that_is_not_bound_by_launches_is_left_alone(serving):
    replayed, x = both(mlp(), dynamic=True)[0], random(1 << 16, 64)
    assert replays_in(lambda: [replayed(x) for _ in range(WARM + 1)]) == 0
    assert wick.replay_stats()["recordings"] == 0
    assert replays_in(lambda: [replayed(x[:8]) for _ in range(WARM)]) == 1


def test_launches_are_counted_as_in_a_plain_run(serving):
    replayed, x = both(mlp())[0], random(4, 64)
    counts = []
    for _ in range(WARM + 1):
        before = wick.stats()["launches"]
        replayed(x)
        counts.append(wick.stats()["launches"] - before)
    assert counts == [3] * (WARM + 1)
