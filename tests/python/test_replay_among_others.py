"""Replays beside threads, streams, profilers and captures, and with a bad index."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from replaying import WARM, both, layers, mlp, random, replays_in, same
from torch import nn

import wick

pytestmark = pytest.mark.usefixtures("fresh_replays")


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
