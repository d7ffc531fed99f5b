"""Programs whose results must have the same bits natively and under `wick exec`.

    python same_bits.py [--small] [NAME...]

It prints a line for each: the name, and a digest or FAILED. After a failure, a crash or a hang, it
goes on in a new process.
"""

import argparse
import faulthandler
import hashlib
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

PROGRAMS = {}
PATIENCE = 120
torch = None  # Only the process that runs the programs pays to import it.


def program(function):
    """It takes whether to be small, and yields tensors."""
    PROGRAMS[function.__name__] = function
    return function


def random(*shape):
    return torch.randn(*shape, device="cuda")


@program
def sort_cumsum_nonzero(small):
    x = random(100_000)
    yield from (*x.sort(stable=True), x.cumsum(0), (x > 1).nonzero())


@program
def jiterator(small):
    yield torch.special.i1e(random(10_000))


@program
def products(small):
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        a, b = random(4, 96, 128).to(dtype), random(4, 128, 128).to(dtype)
        yield from (a @ b, a[0] @ b[0], torch.addmm(b[1, 0], a[0], b[0]))
        yield torch.baddbmm(a, a, b, alpha=0.5, beta=2)


@program
def fft(small):
    x = random(32, 1000)
    yield from (torch.fft.rfft(x), torch.fft.ifft2(x.double()), torch.fft.irfft(torch.fft.rfft(x)))


@program
def solve(small):
    a, b = torch.randn(200, 200).cuda(), random(200, 8)
    yield from (torch.linalg.solve(a, b), *torch.linalg.qr(a))


@program
def factorise(small):
    a = torch.randn(3, 48, 48).cuda()
    square = a @ a.mT + torch.eye(48, device="cuda")
    for x in (square, square[0], square[:, :16, :16]):
        yield from (
            *torch.linalg.svd(x),
            *torch.linalg.eigh(x),
            torch.linalg.cholesky(x),
            x.inverse(),
            x.det(),
            torch.linalg.solve(x, x.mT + 1),
        )


@program
def sparse(small):
    # Each row has one value, so the order of summing cannot matter.
    yield torch.randn(200).diag().to_sparse_csr().cuda() @ random(200, 16)


@program
def lstm(small):
    layer = torch.nn.LSTM(64, 128, num_layers=2, bidirectional=True).cuda()
    y = layer(random(20, 8, 64))[0]
    y.square().sum().backward()
    yield from (y, *(weight.grad for weight in layer.parameters()))


@program
def cudnn_attention(small):
    # Deterministic settings rule it out, but its forward pass repeats.
    torch.use_deterministic_algorithms(False)
    q, k, v = random(3, 2, 4, 256, 64).bfloat16()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        for scale in (0.125, 0.3):
            yield torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale)


@program
def cuda_graph(small):
    layer, host = torch.nn.Linear(64, 64).cuda(), torch.randn(32, 64).pin_memory()
    x, graph = host.cuda(), torch.cuda.CUDAGraph()
    layer(x)
    with torch.cuda.graph(graph):
        y = layer(x.copy_(host, non_blocking=True)).relu() + torch.rand_like(x)
    for _ in range(3):
        host.normal_()
        graph.replay()
        yield y


@program
def data_loader(small):
    total = random(16, 1000)
    rows = torch.randn(512, 1000)
    for batch in torch.utils.data.DataLoader(rows, 16, True, num_workers=2, pin_memory=True):
        total = total * 0.9 + batch.to("cuda", non_blocking=True)
    yield total


@program
def wick_adamw(small):
    import wick.optim

    weights = [random(size).requires_grad_() for size in (7, 4096, 1_000_003)]
    optimizer = wick.optim.AdamW(weights)
    for _ in range(3):
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        optimizer.step()
    yield from weights


def three_steps(name, small):
    sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
    import steps

    step = steps.PROGRAMS[name](small)
    for _ in range(3):
        results = step()
    yield from results


for name in ("resnet50_training", "gpt2_training", "gpt2_generate"):
    PROGRAMS[name] = partial(three_steps, name)


@program
def inductor(small):
    # Tuning by time could choose another order of summing.
    @torch.compile(options={"deterministic": True, "compile_threads": 1})
    def block(x, w):
        return torch.softmax(torch.nn.functional.gelu(x @ w) * 0.5 + x, -1)

    x, w = random(256, 512).requires_grad_(), random(512, 512)
    y = block(x, w)
    y.backward(torch.randn_like(y))
    yield from (y, x.grad)


def run_here(names, small):
    global torch
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch

    for name in names:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        start, digest = time.monotonic(), hashlib.sha256()
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(True)
        for tensor in PROGRAMS[name](small):
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy())
        print(f"{name} took {time.monotonic() - start:.1f} s", file=sys.stderr)
        print(name, digest.hexdigest()[:32], flush=True)


def supervise(names, small):
    """Gives whether all of them ran."""
    left, all_ran = list(names), True
    while left:
        command = [sys.executable, "-X", "faulthandler", __file__, "--here", *["--small"] * small]
        with subprocess.Popen([*command, *left], stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout:
                is_result = line.split()[:1] == left[:1]
                print(line, end="", file=sys.stdout if is_result else sys.stderr, flush=True)
                del left[:is_result]
        if left:
            print(left.pop(0), "FAILED", flush=True)
        all_ran &= child.returncode == 0
    return all_ran


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(PROGRAMS), help=", ".join(PROGRAMS))
    parser.add_argument("--small", action="store_true", help="shrink the models")
    parser.add_argument("--here", action="store_true", help="stop at the first failure")
    options = parser.parse_args()
    if options.here:
        run_here(options.names, options.small)
    else:
        sys.exit(not supervise(options.names, options.small))
