"""Replays on a GPU, held to the same graphs run plainly, whose bits they must have."""

import copy
import gc
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.nn.attention.flex_attention import flex_attention

import wick
from wick._compile.replay import draws, memory, stretch

pytestmark = pytest.mark.usefixtures("gpu", "fresh_compiler")

WARM = 3  # Calls of a shape, the last of which is a replay.


def both(function, twin=None, **options):
    """Compiled to be replayed, and to be run plainly."""
    plain = {k: v for k, v in options.items() if k != "mode"} | {"options": {"replay": False}}
    return (
        torch.compile(function, backend="wick", **options),
        torch.compile(twin or function, backend="wick", **plain),
    )


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


def replays_in(work):
    before = wick.replay_stats()["replays"]
    work()
    return wick.replay_stats()["replays"] - before


def random(*shape, **options):
    return torch.randn(shape, device="cuda", **options)


def mlp(width=64, depth=3):
    layers = [x for _ in range(depth) for x in (nn.Linear(width, width), nn.GELU())]
    return nn.Sequential(*layers).cuda()


def layers(x, w):
    return (((x @ w).tanh() @ w).sin() @ w).cos()


@pytest.fixture(autouse=True)
def _parallel_pytest_draws_nothing(monkeypatch):
    monkeypatch.setattr(draws, "_QUIET", {*draws._QUIET, "execnet"})


@pytest.fixture(autouse=True)
def _no_earlier_recordings():
    for budget in memory.budgets.values():
        budget.drop_all()


@pytest.fixture
def serving():
    with torch.no_grad():
        yield


def check(function, make_inputs, replays=1, calls=8, **options):
    """Every result is kept to the end, and so is every input, so that each has a new address."""
    replayed, plain = both(function, **options)
    inputs = [make_inputs() for _ in range(calls + 1)]
    twins = copy.deepcopy(inputs)
    got = [replayed(*x) for x in inputs[:-1]]
    assert replays_in(lambda: got.append(replayed(*inputs[-1]))) == replays
    same((got, inputs), ([plain(*x) for x in twins], twins))
    return replayed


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


# ---- Splitting ----

effects = []


@torch.library.custom_op("replay_test::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    effects.append(None)
    return x + 1


noted.register_fake(torch.empty_like)

MIDDLES = {
    "on the CPU": lambda y: y.cpu().cumsum(0).cuda(),
    "a custom operator": noted,
    "a wait": lambda y: y * y.sum().item(),
    "a size from data": lambda y: y + y[y > -2].sum(),
    "a solver": lambda y: y @ torch.linalg.inv(y.t() @ y + torch.eye(16, device="cuda")),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_a_node_that_cannot_be_captured_splits_the_replay(serving, name):
    def function(x, w):
        return layers(MIDDLES[name](layers(x, w)), w)

    w = random(16, 16)
    replayed, plain = both(function, fullgraph=True)
    inputs = [random(4, 16) for _ in range(8)]
    effects.clear()
    got = [replayed(x, w) for x in inputs]
    assert len(effects) == (len(inputs) if name == "a custom operator" else 0)
    same(got, [plain(x, w) for x in inputs])
    assert replays_in(lambda: replayed(inputs[0], w)) >= (1 if name == "a wait" else 2)


def test_a_capture_that_fails_leaves_the_gpu_usable(serving):
    """ATen waits for the GPU, to count a mask's elements, though nothing of the graph says so."""

    def function(x, w, mask, values):
        y = torch.index_put(layers(x, w), (mask,), values, accumulate=True)
        return layers(y, w)

    mask = torch.tensor([True, False, True, False], device="cuda")
    check(function, lambda: (random(4, 16), random(16, 16), mask, random(2, 16)), replays=2)
    assert torch.rand(3, device="cuda").isfinite().all()


def test_regions_are_captured_and_branches_are_not(serving):
    region = torch.compiler.nested_compile_region(layers)

    def function(x, w):
        y = region(region(x, w), w)
        return layers(torch.cond(y[0, 0] > 0.7, torch.sin, torch.cos, (y,)), w)

    check(function, lambda: (random(4, 16), random(16, 16)), replays=2, fullgraph=True)


def test_a_collective_splits_the_replay(serving, tmp_path, monkeypatch):
    def function(x, w):
        total = collectives.all_reduce(layers(x, w), "sum", torch.distributed.group.WORLD)
        return layers(total + layers(x.cos(), w), w)

    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    try:
        check(function, lambda: (random(4, 16), random(16, 16)), replays=2, fullgraph=True)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_flex_attention_is_captured(serving):
    def function(x, w):
        y = layers(x, w)
        return flex_attention(y, y, y, lambda score, b, h, i, j: score + (i - j) / 64) @ w

    check(function, lambda: (random(1, 2, 128, 16), random(16, 16)), fullgraph=True)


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


# ---- Memory ----


def test_many_lengths_stay_under_the_cap(serving, monkeypatch):
    gc.collect()
    cap = wick.replay_stats()["bytes"] + (100 << 20)
    monkeypatch.setenv("WICK_REPLAY_MEMORY", str(cap >> 20))
    replayed, plain = both(mlp(256), dynamic=True)
    for length in range(2, 4002, 20):
        for _ in range(17):
            x = random(length, 256)
            got = replayed(x)
        same(got, plain(x))
        assert wick.replay_stats()["bytes"] <= cap
    assert replays_in(lambda: replayed(x)) == 1


def test_lengths_that_hardly_repeat_are_soon_no_longer_recorded(serving):
    replayed = both(mlp(), dynamic=True)[0]
    for length in sorted(list(range(2, 202)) * 5):
        replayed(random(length, 64))
    assert wick.replay_stats()["recordings"] == 4


def test_memory_comes_back_with_the_graph(serving):
    def reserved():
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved(), wick.replay_stats()["recordings"]

    check(mlp(), lambda: (random(64, 64),))  # Enough rows for cuBLAS, whose workspaces are kept.
    before = reserved()
    check(mlp(512), lambda: (random(1024, 512),))
    assert reserved() == before


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_call_with_no_memory_for_a_capture_runs_plainly(serving, monkeypatch, is_foreseen):
    if not is_foreseen:
        monkeypatch.setattr(memory, "can_spare", lambda gpu, size: True)
    torch.cuda.empty_cache()
    replayed, plain = both(mlp(512))
    x = random(1024, 512)
    wanted = plain(x)
    replayed(x)
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (1 << 20)) / total)
    try:
        assert replays_in(lambda: [same(replayed(x), wanted) for _ in range(WARM + 1)]) == 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert replays_in(lambda: [same(replayed(x), wanted) for _ in range(40)]) > 0


def test_freeing_the_workspaces_of_cublas_does_no_harm(serving):
    model = mlp(1024).half()
    replayed, x = check(model, lambda: (random(8, 1024).half(),)), random(8, 1024).half()
    wanted = replayed(x)
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    guards = [torch.zeros(32 << 20, dtype=torch.uint8, device="cuda") for _ in range(4)]
    same(replayed(x), wanted)
    assert not any(y.any() for y in guards)


# ---- Among others ----


@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_get_their_own_results(serving, own_streams):
    replayed, plain = both(mlp())
    inputs = [random(4, 64) for _ in range(4)]
    wanted = [plain(x) for x in inputs]
    replayed(inputs[0])
    torch.cuda.synchronize()
    start = threading.Barrier(len(inputs))

    def work(x):
        stream = torch.cuda.Stream() if own_streams else torch.cuda.current_stream()
        results = []
        start.wait()
        with torch.cuda.stream(stream), torch.no_grad():
            for step in range(100):
                results.append(replayed(x.clone()))
                torch.rand(3, device="cuda")
                if step % 3 == 0:
                    torch.cuda.synchronize()
        stream.synchronize()
        return results

    got = []
    with ThreadPoolExecutor(len(inputs)) as pool:
        assert replays_in(lambda: got.extend(pool.map(work, inputs))) > 100
    same(got, [[y] * 100 for y in wanted])


def test_a_recording_of_cudnns_kernels_ends_with_its_thread(serving):
    replayed, plain = both(nn.Sequential(*[nn.Conv2d(8, 8, 3), nn.ReLU()] * 2).cuda())
    x = random(1, 8, 16, 16)
    thread = threading.Thread(target=torch.no_grad()(lambda: [replayed(x) for _ in range(WARM)]))
    assert replays_in(lambda: (thread.start(), thread.join())) == 1
    assert wick.replay_stats()["recordings"] == 0
    for _ in range(WARM):
        same(replayed(x), plain(x))


def test_under_profilers(serving):
    replayed, plain = both(mlp())
    x = random(4, 64)
    wanted = plain(x)
    replayed(x)
    with torch.profiler.profile():
        assert replays_in(lambda: [same(replayed(x), wanted) for _ in range(WARM)]) == 2
    with wick.profile():  # It times each kernel.
        assert replays_in(lambda: same(replayed(x), wanted)) == 0


def test_inside_the_programs_own_capture(serving):
    replayed, plain = both(mlp())
    x, stream, graph = random(4, 64), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        assert replays_in(lambda: [replayed(x) for _ in range(WARM)]) == 1
    with torch.cuda.graph(graph, stream=stream):
        results = [replayed(x) for _ in range(WARM)]
    x.copy_(random(4, 64))
    graph.replay()
    same(results, [plain(x)] * WARM)


def test_a_bad_index_is_reported_and_updates_nothing(serving):
    def function(table, at, w, total):
        y = layers(table[at], w)
        total += y.sum()
        return y

    replayed = both(function)[0]
    table, w, total = random(9, 16), random(16, 16), random()
    at = torch.tensor([1, 2], device="cuda")
    for _ in range(WARM):
        wanted = replayed(table, at, w, total)
    before = total.clone()
    at[1] = 9
    assert replays_in(lambda: replayed(table, at, w, total)) == 1
    at[1] = 2
    torch.cuda.synchronize()
    with pytest.raises(wick.OutOfRange):
        replayed(table, at, w, total)
    same(total, before)
    same(replayed(table, at, w, total), wanted)


def test_a_bad_index_in_the_call_that_records_is_not_lost(serving):
    replayed = both(lambda table, at, w: layers(layers(w, w)[at] + table[at], w))[0]
    table, w, at = random(9, 16), random(16, 16), torch.tensor([1, 2], device="cuda")
    replayed(table, at, w)
    at[1] = 99
    with pytest.raises(wick.OutOfRange):
        replayed(table, at, w)
        torch.cuda.synchronize()
        replayed(table, at, w)
    torch.cuda.synchronize()


# ---- Training ----


def train_both(model, step, steps=10):
    """`step(run, number)` makes the gradients. Gives the replays of the last step."""
    models = model, copy.deepcopy(model)
    outcomes, counts = [], []
    for run, own in zip(both(*models, mode="reduce-overhead"), models, strict=True):
        optimizer, seen = torch.optim.SGD(own.parameters(), 0.01), []
        torch.manual_seed(0)
        for number in range(steps):
            count = replays_in(lambda: seen.append(step(run, number)))  # noqa: B023
            seen.append([x.grad for x in own.parameters()])
            optimizer.step()
            optimizer.zero_grad()
        outcomes.append((seen, own.state_dict()))
        counts.append(count)
    same(*outcomes)
    return counts[0]


def one_step(run, number, shape=(8, 64)):
    x = random(*shape, requires_grad=True)
    loss = run(x).square().mean()
    loss.backward()
    return loss.detach(), x.grad


def test_training_with_dropout_and_running_statistics():
    model = nn.Sequential(mlp(), nn.BatchNorm1d(64), nn.Dropout(0.3), mlp()).cuda()
    assert train_both(model, one_step) == 2


def test_gradients_accumulate():
    assert train_both(mlp(), lambda run, n: [one_step(run, n) for _ in range(3)]) == 6


def test_several_forward_passes_before_a_backward_pass():
    def step(run, number):
        loss = sum(run(run(random(8, 64, requires_grad=True))).square().mean() for _ in range(2))
        loss.backward()
        return loss.detach()

    assert train_both(mlp(), step, steps=40) == 8


def test_a_retained_graph_keeps_its_saved_tensors():
    def step(run, number):
        first = run(random(8, 64)).square().mean()
        first.backward(retain_graph=True)
        run(random(8, 64)).sum().backward()
        first.backward()

    assert train_both(mlp(), step, steps=20) == 5


def test_hooks_on_saved_tensors_get_memory_of_their_own():
    def step(run, number):
        packed = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: packed.append(x) or x, lambda x: x):
            one_step(run, number)
        with torch.autograd.graph.save_on_cpu():
            return one_step(run, number), [x.detach() for x in packed if not x.requires_grad][:4]

    assert train_both(mlp(), step) >= 2


def test_a_weight_that_changes_between_the_passes_is_still_an_error():
    model = mlp()
    run = torch.compile(model, backend="wick", mode="reduce-overhead")
    for number in range(5):
        one_step(run, number)
    loss = run(random(8, 64, requires_grad=True)).sum()
    with torch.no_grad():
        model[2].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_attention_trains(dtype, dropout):
    def step(run, number):
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype != torch.float32):
            loss = run(random(2, 16, 64)).square().mean()
        loss.backward()
        return loss.detach()

    layer = nn.TransformerEncoderLayer(64, 2, 128, dropout, batch_first=True).cuda()
    is_split = dtype == torch.float32 and dropout > 0  # That kernel keeps its seed on the host.
    assert (train_both(layer, step) > 2) == is_split and wick.replay_stats()["recordings"]
