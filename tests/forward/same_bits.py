"""Programs whose results must have the same bits natively and under `wick exec`.

    python same_bits.py [--small] [NAME...]

It prints a line for each: the name, and a digest or FAILED. After a failure, a crash or a hang, it
goes on in a new process. A name may also be that of an operator in PyTorch's own samples, such as
add:float32.
"""

import argparse
import faulthandler
import hashlib
import os
import re
import subprocess
import sys
import time
import warnings
from functools import cache, partial
from pathlib import Path

PROGRAMS = {}
PATIENCE = 120
MOST_SAMPLES = 12
OF_LIBRARIES = r"^linalg\.|^fft\.r?fftn$|(mm|mv|dot|qr|qrf|solve|conv2d|batch_norm)$"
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
    yield torch.linalg.solve(a, b)


@program
def qr(small):
    yield from torch.linalg.qr(torch.randn(200, 200).cuda())


@program
def large_factorisations(small):
    """PyTorch chooses among cuSOLVER, cuBLAS and MAGMA by size."""
    for count, side in ((1, 600), (3, 300), (20, 150), (300, 40)):
        a = torch.randn(count, side, side).cuda()
        square = a @ a.mT + torch.eye(side, device="cuda")
        factor = torch.linalg.cholesky(square)
        yield from (torch.linalg.solve(a, square), torch.linalg.solve(a, a[..., :1]), a.inverse())
        yield from (*torch.linalg.lu_factor(a[:, 1:]), *a.slogdet(), *torch.linalg.eigh(square))
        yield from (factor, a.cholesky_solve(factor), factor.cholesky_inverse())
        yield from (torch.linalg.solve_triangular(factor, a, upper=False), a.matrix_exp())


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
def other_solvers(small):
    a = torch.randn(4, 64, 48).cuda()
    yield from torch.linalg.svd(a, full_matrices=False, driver="gesvda")
    yield from torch.linalg.svd(a, driver="gesvd")


@program
def magma(small):
    """It shares the work between the CPU and the GPU."""
    torch.backends.cuda.preferred_linalg_library("magma")
    try:
        for shape in ((600, 600), (5, 150, 150)):
            a = torch.randn(shape).cuda()
            square = a @ a.mT + torch.eye(shape[-1], device="cuda")
            yield from (torch.linalg.solve(a, square), torch.linalg.cholesky(square))
    finally:
        torch.backends.cuda.preferred_linalg_library("default")


def sparse(work, small):
    # Each row has one value, so the order of summing cannot matter.
    for dtype in (torch.float32, torch.float64, torch.complex64, torch.complex128):
        yield from (x.to_dense() for x in work(torch.randn(200, dtype=dtype).diag().cuda()))


def csr_products(dense):
    a = dense.to_sparse_csr()
    return a @ dense, a @ dense[0], a @ dense.flip(0).to_sparse_csr()


def csr_sum(dense):
    return [dense.to_sparse_csr() + dense.flip(0).to_sparse_csr()]


def csr_systems(dense):
    return [torch.triangular_solve(b + 1, dense.to_sparse_csr())[0] for b in (dense, dense[:, :1])]


def coo_products(dense):
    a = dense.to_sparse()
    return a @ dense, a @ a


def bsr_products(dense):
    a = dense.to_sparse_bsr(4)
    return a @ dense, a @ dense[0]


for work in (csr_products, csr_sum, csr_systems, coo_products, bsr_products):
    PROGRAMS[work.__name__] = partial(sparse, work)


@program
def lstm(small):
    layer = torch.nn.LSTM(64, 128, num_layers=2, bidirectional=True).cuda()
    y = layer(random(20, 8, 64))[0]
    y.square().sum().backward()
    yield from (y, *(weight.grad for weight in layer.parameters()))


@program
def semi_structured(small):
    """Two of each four weights are zero, and cuSPARSELt multiplies by the others."""
    mask = torch.tensor([1, 0, 0, 1]).repeat(64).cuda()
    for dtype in (torch.float16, torch.bfloat16):
        weight = torch.sparse.SparseSemiStructuredTensorCUSPARSELT.from_dense(
            (random(128, 256) * mask).to(dtype)
        )
        for bias in (None, *random(2, 128).to(dtype)):
            yield torch.nn.functional.linear(random(64, 256).to(dtype), weight, bias)


@program
def ctc_loss(small):
    """cuDNN has one form for lengths that are numbers, and another for tensors on the GPU."""
    scores = random(50, 4, 20).log_softmax(2).requires_grad_()
    labels = torch.randint(1, 20, [26], dtype=torch.int32)
    numbers = labels, [50] * 4, [5, 6, 7, 8]
    tensors = [torch.as_tensor(x, dtype=torch.int32).cuda() for x in numbers]
    for given in (numbers, tensors):
        loss = torch.nn.functional.ctc_loss(scores, *given, reduction="sum")
        assert "Cudnn" in loss.grad_fn.next_functions[0][0].name()
        yield from (loss, *torch.autograd.grad(loss, scores))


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


for name in ("resnet50_training", "resnet50_prefetched", "gpt2_training", "gpt2_generate"):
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


@program
def inductor_with_graphs(small):
    options = {"deterministic": True, "compile_threads": 1, "triton.cudagraphs": True}
    layer = torch.compile(torch.nn.LayerNorm(256).cuda(), options=options)
    for _ in range(4):
        layer.zero_grad()
        y = layer(random(64, 256))
        y.backward(torch.randn_like(y))
        yield from (y, layer.weight.grad)


@program
def scaled_half_precision(small):
    layers = torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True).cuda()
    optimizer, scaler = torch.optim.Adam(layers.parameters(), fused=True), torch.GradScaler()
    for _ in range(3):
        with torch.autocast("cuda"):
            loss = layers(random(8, 32, 128)).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    yield from layers.parameters()


@program
def out_of_memory(small):
    x = random(1000)
    try:
        torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        yield x * 2


@cache
def operators():
    """Each in its usual dtype. Those that call NVIDIA's libraries have a function for each."""
    from torch import float32
    from torch.testing._internal.common_methods_invocations import op_db

    found = {}
    for info in op_db:
        dtypes = sorted(info.supported_dtypes("cuda"), key=lambda x: (x != float32, str(x)))
        others = [x for x in dtypes[1:] if x.is_floating_point or x.is_complex]
        for dtype in dtypes[:1] + (others if re.search(OF_LIBRARIES, info.name) else []):
            found[f"{info.full_name}:{str(dtype).removeprefix('torch.')}"] = info, dtype
    return found


def forward_and_backward(info, sample):
    from torch.utils._pytree import tree_leaves

    def tensors(tree):
        return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]

    results = tensors(info(sample.input, *sample.args, **sample.kwargs))
    yield from results
    if outputs := [y for y in results if y.requires_grad and y.layout == torch.strided]:
        inputs = [x for x in tensors([sample.input, sample.args]) if x.requires_grad]
        weights = list(map(torch.ones_like, outputs))
        yield from tensors(torch.autograd.grad(outputs, inputs, weights, allow_unused=True))


def operator(name, small):
    """Its samples from all along the list. An error counts as a result."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    warnings.simplefilter("ignore")
    info, dtype = operators()[name]
    has_gradients = info.supports_autograd and dtype in info.supported_backward_dtypes("cuda")
    samples = list(info.sample_inputs("cuda", dtype, requires_grad=has_gradients))
    for sample in samples[:: max(1, len(samples) // MOST_SAMPLES)]:
        try:
            yield from (x.detach().to_dense() for x in forward_and_backward(info, sample))
        except Exception as error:
            print(name, repr(error)[:200], file=sys.stderr)
            yield torch.tensor(list(type(error).__name__.encode()))


def bytes_of(tensor):
    plain = tensor.detach().cpu().resolve_conj().resolve_neg().flatten()
    return plain.new_empty(plain.shape).copy_(plain).view(torch.uint8).numpy()


def run_here(names, small):
    global torch
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch

    for name in names:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        start, digest = time.monotonic(), hashlib.sha256()
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(True)
        for tensor in PROGRAMS.get(name, partial(operator, name))(small):
            digest.update(bytes_of(tensor))
        if (seconds := time.monotonic() - start) > 1:
            print(f"{name} took {seconds:.1f} s", file=sys.stderr)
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
