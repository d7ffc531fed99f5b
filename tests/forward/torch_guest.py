"""PyTorch programs for a guest of the double, which computes only copies and float32 products.

It runs each one that a line of its input names, and then prints "passed" or "failed".
"""

import ctypes
import sys
import threading
import traceback

import torch
import torch.nn.functional as F


def whole_numbers(*shape):
    """Their products are exact, in any order."""
    return torch.randint(-4, 5, shape).float()


def devices():
    assert torch.cuda.is_available() and torch.cuda.device_count() == 2
    assert torch.cuda.get_device_name(1) == "NVIDIA H100 Double B"
    assert torch.cuda.get_device_capability() == (9, 0)
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total == torch.cuda.get_device_properties(0).total_memory
    x = torch.randn(100)
    assert torch.equal(x.to("cuda:1").to("cuda:0").cpu(), x)


def nothing_of_nvidias_runs_here():
    with open("/proc/self/maps") as maps:
        loaded = maps.read()
    for name in ("cu13/lib/libcudart", "cu13/lib/libcublas", "cudnn/lib/libcudnn"):
        assert name not in loaded, name


def copies():
    x = torch.randn(3 << 20)
    assert torch.equal(x.cuda().clone().cpu(), x)
    assert x.cuda()[77].item() == x[77].item()
    pinned, stream = x.pin_memory(), torch.cuda.Stream()
    assert pinned.is_pinned() and not x.is_pinned()
    with torch.cuda.stream(stream):
        back = pinned.to("cuda", non_blocking=True).to("cpu", non_blocking=True)
    stream.record_event().synchronize()
    assert torch.equal(back, x)


def products():
    a, b = whole_numbers(3, 8, 16), whole_numbers(3, 16, 24)
    assert torch.equal((a[0].cuda() @ b[0].cuda()).cpu(), a[0] @ b[0])
    assert torch.equal((a.cuda() @ b.cuda()).cpu(), a @ b)
    a.double().cuda()[0] @ b.double().cuda()[0]


def semi_structured():
    weight, x = whole_numbers(32, 64).half(), whole_numbers(64, 48).half().cuda()
    packed = torch._cslt_compress(weight.cuda())
    assert torch.equal(packed.cpu().flatten()[:1024], weight.flatten()[:1024])
    for bias in whole_numbers(4, 128).half().cuda()[:, :32]:
        torch._cslt_sparse_mm(packed, x, bias)
    scales = whole_numbers(32).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch._cslt_sparse_mm(packed, x, alpha=scales, alg_id=2)
    assert torch._C._cusparselt.mm_search(packed, x, None, None, None, False)[0] == 3
    for wrong in ({"dense_B": x, "alg_id": 9}, {"dense_B": whole_numbers(64, 40).half().cuda()}):
        try:
            torch._cslt_sparse_mm(packed, **wrong)
        except RuntimeError as error:
            assert "cusparseLt" in str(error)
        else:
            raise AssertionError(wrong)
    torch._cslt_sparse_mm(packed, x)
    torch.cuda.synchronize()


def linear():
    x, w, biases = whole_numbers(8, 16), whole_numbers(40, 16), whole_numbers(5, 64)
    for bias, far_bias in zip(biases[:, :40], biases.cuda()[:, :40], strict=True):
        assert torch.equal(F.linear(x.cuda(), w.cuda(), far_bias).cpu(), F.linear(x, w, bias))
    # The same shapes at a worse alignment need another algorithm.
    shifted = torch.cat([torch.zeros(4), w.flatten()]).cuda()[4:].view(40, 16)
    assert torch.equal(F.linear(x.cuda(), shifted, far_bias).cpu(), F.linear(x, w, bias))


def convolution():
    layers = torch.nn.Sequential(torch.nn.Conv2d(4, 6, 3), torch.nn.BatchNorm2d(6)).cuda()
    x = torch.zeros(2, 4, 16, 16, device="cuda", requires_grad=True)
    for _ in range(3):
        layers(x).sum().backward()
    with torch.cuda.stream(torch.cuda.Stream()):
        layers.eval()(x)


def attention():
    q = torch.zeros(2, 4, 128, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        for scale in (0.25, 0.5):
            F.scaled_dot_product_attention(q, q, q, is_causal=True, scale=scale).sum().backward()


def default_attention():
    q = torch.zeros(2, 4, 128, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    for options in ({"is_causal": True}, {"dropout_p": 0.1}):
        F.scaled_dot_product_attention(q, q, q, **options).sum().backward()


def library_kernels():
    """From PyTorch 2.16 on, these shapes have kernels that it loads with cudaLibraryLoadData."""
    x = torch.zeros(4096, 4096, device="cuda")
    x.topk(64)
    x.scatter_add_(0, torch.zeros(4096, 1, dtype=torch.int64).cuda().expand_as(x), x.clone())


def data_loader():
    rows = torch.arange(64 * 100.0).view(64, 100)
    torch.zeros(1, device="cuda")
    loader = torch.utils.data.DataLoader(rows, 8, num_workers=2, pin_memory=True)
    for _ in range(2):
        batches = [batch.to("cuda", non_blocking=True) for batch in loader]
        assert torch.equal(torch.cat([batch.cpu() for batch in batches]), rows)


def threads():
    agreed = []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(20):
                a = whole_numbers(8, 8)
                agreed.append(torch.equal((a.cuda() @ a.cuda()).cpu(), a @ a))

    started = [threading.Thread(target=work) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in started:
            step(thread)
    assert agreed == [True] * 60


def graph():
    host, w = whole_numbers(8, 8).pin_memory(), whole_numbers(8, 8)
    x, far_w, captured = host.cuda(), w.cuda(), torch.cuda.CUDAGraph()
    x @ far_w
    with torch.cuda.graph(captured):
        x.copy_(host, non_blocking=True)
        y = x @ far_w
        y.relu()
    for _ in range(3):
        host.copy_(whole_numbers(8, 8))
        captured.replay()
        assert torch.equal(y.cpu(), host @ w)


def jiterator():
    torch.special.i1e(torch.zeros(100, device="cuda"))


def wick_adamw():
    import wick.optim

    weights = [torch.zeros(size, device="cuda", requires_grad=True) for size in (10, 5000)]
    optimizer = wick.optim.AdamW(weights)
    for _ in range(2):
        for weight in weights:
            weight.grad = torch.empty_like(weight)
        optimizer.step()


def inductor():
    compiled = torch.compile(lambda x: x.sin() + 1, options={"compile_threads": 1})
    compiled(torch.zeros(100, device="cuda"))


def lstm():
    layer = torch.nn.LSTM(12, 20, num_layers=2, dropout=0.25).cuda()
    for _ in range(2):
        layer(torch.zeros(7, 3, 12, device="cuda"))[0].sum().backward()
    # Where cuDNN says that each weight lies must be a place of its own in the buffer.
    weights = sorted(layer.parameters(), key=torch.Tensor.data_ptr)
    for first, second in zip(weights, weights[1:], strict=False):
        assert first.data_ptr() + first.nbytes == second.data_ptr()


def moving_lstm():
    """Its weights lie at a new address each time."""
    layers = [torch.nn.LSTM(12, 20).cuda() for _ in range(3)]
    for layer in layers:
        weights = sorted(layer.parameters(), key=torch.Tensor.data_ptr)
        assert weights[0].data_ptr() == weights[0].untyped_storage().data_ptr()
        layer(torch.zeros(7, 3, 12, device="cuda"))


def weights():
    """Each is uploaded on one stream and synchronised, and then read on another."""
    here = [torch.randn(50_000) for _ in range(40)]
    there = [x.cuda() for x in here]
    with torch.cuda.stream(torch.cuda.Stream()):
        back = [x.to("cpu", non_blocking=True) for x in reversed(there)]
    torch.cuda.synchronize()
    assert all(map(torch.equal, back, reversed(here)))


def fft():
    torch.fft.irfft(torch.fft.rfft(torch.zeros(5, 48, device="cuda")))


def linear_algebra():
    a = torch.eye(24).cuda()
    # `solve` would check a flag that no kernel has written here.
    torch.linalg.solve_ex(a, a[:, :3])
    torch.linalg.qr(a)
    torch.eye(24).to_sparse_csr().cuda() @ a


def eigenvalues():
    torch.linalg.eigh(torch.eye(48).cuda())


def batched_determinants():
    """MAGMA's kernels take their lists of matrices in pinned memory."""
    torch.linalg.det(torch.eye(24).repeat(20, 1, 1).cuda())


def made(create, *before, after=()):
    handle = ctypes.c_void_p()
    assert create(*before, ctypes.byref(handle), *after) == 0
    return handle


def attribute_with_less_room_than_claimed():
    dnn, size = ctypes.CDLL("libcudnn.so.9"), ctypes.c_int64
    tensor_descriptor, dimensions, int64 = 17, 902, 3
    tensor = made(dnn.cudnnBackendCreateDescriptor, tensor_descriptor)
    assert dnn.cudnnBackendSetAttribute(tensor, dimensions, int64, size(2), (size * 2)(5, 7)) == 0
    assert dnn.cudnnBackendFinalize(tensor) == 0
    for beyond in (1, 2):  # The second answer is a remembered one.
        count, room = size(), (size * 4)(0, 0, beyond, beyond)
        dnn.cudnnBackendGetAttribute(tensor, dimensions, int64, size(4), ctypes.byref(count), room)
        assert (count.value, *room) == (2, 5, 7, beyond, beyond)


def refused_product():
    lt, size = ctypes.CDLL("libcublasLt.so.13"), ctypes.c_int64
    handle, one = made(lt.cublasLtCreate), ctypes.byref(ctypes.c_float(1))
    operation = made(lt.cublasLtMatmulDescCreate, after=(68, 0))
    layout = made(lt.cublasLtMatrixLayoutCreate, after=(0, size(2), size(2), size(2)))
    x = torch.empty(4, device="cuda")
    matrix, stale = (size(x.data_ptr()), layout), (size * 8)(1)
    words = (handle, operation, one, *matrix * 2, one, *matrix * 2)
    for algorithm, status in [(stale, 15), (None, 0)] * 2:
        assert lt.cublasLtMatmul(*words, algorithm, None, size(0), None) == status


def out_of_memory():
    held = torch.empty(100, device="cuda")
    try:
        torch.empty(5 << 30, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError as error:
        assert "CUDA out of memory. Tried to allocate 5.00 GiB" in str(error)
        assert "this process has" in str(error)
    else:
        raise AssertionError("it fitted")
    # The second fits only once PyTorch has given back the first.
    for size in (2 << 30, 3 << 30):
        torch.empty(size, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    assert held.copy_(torch.full((100,), 3))[7].item() == 3


def hold(megabytes):
    torch.empty(int(megabytes) << 20, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()


def decode(name, steps):
    """As `generate` does, which here would go on for as long as stale memory told it to."""
    from networks import network

    model = network(name, "cpu", small=True).model.cuda().eval()
    tokens, cache = torch.ones(1, 8, dtype=torch.int64, device="cuda"), None
    for _ in range(int(steps)):
        with torch.no_grad():
            made = model(tokens, past_key_values=cache, use_cache=True)
        tokens, cache = made.logits[:, -1:].argmax(-1), made.past_key_values
        tokens.cpu()


def recur(name, steps):
    layer = getattr(torch.nn, name.upper())(12, 20, num_layers=2).cuda()
    for _ in range(int(steps)):
        loss = layer(torch.zeros(7, 3, 12, device="cuda"))[0].sum()
        loss.backward()
        loss.item()


def train(name, steps):
    from networks import network

    model, batch = network(name, "cpu", small=True)
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    for _ in range(int(steps)):
        sent = {key: x.pin_memory().to("cuda", non_blocking=True) for key, x in batch.items()}
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**sent).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        del sent, loss


if __name__ == "__main__":
    for line in sys.stdin:
        name, *arguments = line.split()
        try:
            globals()[name](*arguments)
            torch.cuda.synchronize()
            print("passed", flush=True)
        except Exception:
            traceback.print_exc()
            print("failed", flush=True)
