"""Calls on a GPU whose memory is all PyTorch's: cached, cached in parts, or in use."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch

import wick

MB = 1 << 20

# Each case has a process of its own, in which wick holds no memory and has loaded no kernel.
PRELUDE = """
import ctypes, warnings
import pytest, torch, wick
warnings.simplefilter("error", wick.FallbackWarning)
MB = 1 << 20

def fill():
    held, size = [], 1 << 36
    while size >= 512:
        try:
            held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            size //= 2
    return held

def drain_driver():
    "Takes the rest of the driver's blocks, which PyTorch cannot use."
    allocate, size = ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2, 2 * MB
    while size >= 4096:
        if allocate(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)):
            size //= 2

def model():
    params = [torch.ones(1000 + i, device="cuda") for i in range(300)]
    for param in params:
        param.grad = torch.ones_like(param)
    return params

x = torch.ones(1 << 16, 4096, device="cuda")
column_sums = wick.fuse(lambda x: (x * x).sum(0))
"""

CASES = {
    "the first call of all": """
        fill()
        assert column_sums(x).tolist() == [1 << 16] * 4096
    """,
    "new kernels, tables and groups": """
        params = model()
        optimizer = wick.optim.SGD(params, lr=1, momentum=0.5)
        optimizer.step()
        compiled = torch.compile(lambda x: (x + 1).sum(0), backend="wick")
        for call in (
            lambda: column_sums(x),
            lambda: wick.foreach.add_(params, 3),
            lambda: compiled(x),
            wick.optim.SGD(params[1:], lr=1).step,
        ):
            fill()
            drain_driver()
            call()
        assert [set(p.tolist()) for p in params[:3]] == [{3}, {2}, {2}]
    """,
    "a cache of split blocks": """
        params = model()
        normalise = wick.fuse(lambda p: p.div_(wick.total(p.max())))
        normalise([p.clone() for p in params[:200]])
        column_sums(x)
        torch.empty(256 * MB, dtype=torch.uint8, device="cuda")
        pin = torch.empty(64 * MB, dtype=torch.uint8, device="cuda")
        rest = torch.empty(192 * MB, dtype=torch.uint8, device="cuda")
        result = torch.empty(4096, device="cuda")
        held = fill()
        drain_driver()
        del rest, result
        assert column_sums(x[1000:]).tolist() == [(1 << 16) - 1000] * 4096
        for wanted in (1 / 300, 1 / 300):
            normalise(params)
            assert [p[-1].item() for p in params] == pytest.approx([wanted] * 300)
    """,
    "no memory at all": """
        params = model()
        optimizer = wick.optim.Adam(params, lr=0.25)
        optimizer.step()
        params[0].grad = None
        centre = wick.fuse(lambda x: x.sub_(x.mean(0)))
        held = fill()
        drain_driver()
        for call in (optimizer.step, lambda: centre(x), lambda: column_sums(x)):
            with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory.") as raised:
                call()
            assert isinstance(raised.value, MemoryError)
        del held
        torch.cuda.empty_cache()
        assert x.min().item() == 1 and params[1].tolist() == pytest.approx([0.75] * 1001)
        assert optimizer.state[params[1]]["step"] == 1
        optimizer.step()
        assert params[1].tolist() == pytest.approx([0.5] * 1001)
        assert centre(x).abs().max().item() == 0
    """,
}


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it needs the GPU to itself")
@pytest.mark.parametrize("name", CASES)
def test_full_gpu(gpu, name):
    script = PRELUDE + textwrap.dedent(CASES[name])
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


def test_partial_results_are_pytorchs_and_only_for_the_call(gpu):
    x = torch.ones(4096, device=gpu).expand(1 << 19, -1)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    assert wick.fuse(lambda x: (x * x).sum(0))(x).tolist() == [1 << 19] * 4096
    assert torch.cuda.max_memory_allocated() >= before + MB
    assert torch.cuda.memory_allocated() == before


def test_borrowed_partial_results_on_streams_and_in_a_graph(gpu):
    sums = wick.fuse(lambda x: (x * x).sum(0))
    inputs = [torch.full((1 << 15, 4096), i + 1.0, device=gpu) for i in range(2)]
    streams, graph = [torch.cuda.Stream() for _ in inputs], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = sums(inputs[1])
        torch.full((32 * MB,), 7.0, device=gpu)
    torch.cuda.synchronize()
    results = []
    for _ in range(10):
        graph.replay()
        results.append((captured.clone(), 4 << 15))
        for x, stream, square in zip(inputs, streams, (1, 4), strict=True):
            with torch.cuda.stream(stream):
                results.append((sums(x), square << 15))
                torch.full((MB,), 7.0, device=gpu)
    torch.cuda.synchronize()
    assert all(result.tolist() == [wanted] * 4096 for result, wanted in results)
