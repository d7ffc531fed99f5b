"""Tensors too large for one slab."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tensor_files import assert_close, noise, printed, save_raw

SIDE = 3001  # 36 MB of float32, in slabs that do not divide it evenly.


def softmax(x, axis):
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def standardise(x, axis=None, ddof=0, eps=0):
    spread = np.sqrt(x.var(axis, keepdims=True, ddof=ddof) + eps)
    return (x - x.mean(axis, keepdims=True)) / spread


def gelu_slope(x):
    """Of the approximation by tanh."""
    scale = np.sqrt(2 / np.pi)
    t = np.tanh(scale * (x + 0.044715 * x**3))
    return (1 + t + x * (1 - t * t) * scale * (1 + 3 * 0.044715 * x * x)) / 2


CASES = {
    "x * v + v[:, None]": lambda x, v: x * v + v[:, None],
    "x.t() - v.unsqueeze(1)": lambda x, v: x.T - v[:, None],
    "x.T - v.T.unsqueeze(1)": lambda x, v: x.T - v[:, None],
    "x + x.t()": lambda x, v: x + x.T,
    "v[..., None] * v.clone() + x.t().t()": lambda x, v: v[:, None] * v + x,
    "softmax(x, -1) * 1000 + v": lambda x, v: softmax(x, -1) * 1000 + v,
    "softmax(x, 0) * 1000": lambda x, v: softmax(x, 0) * 1000,
    f"layer_norm(x, [{SIDE}], v)": lambda x, v: standardise(x, -1, eps=1e-5) * v,
    "cummax(x, 0)[0] + v": lambda x, v: np.maximum.accumulate(x, 0) + v,
    "x.mean(1) + v": lambda x, v: x.mean(1) + v,
    "x - x.amax(1)": lambda x, v: x - x.max(1),
    "x.max(0)[1].float()": lambda x, v: x.argmax(0),
    "x.argmax().float()": lambda x, v: x.argmax(),
    "(x - x.mean()) / x.std()": lambda x, v: standardise(x, ddof=1),
    "x / v.abs().mean()": lambda x, v: x / abs(v).mean(),
    "x / x.abs().max() + v.sum(0)": lambda x, v: x / abs(x).max() + v.sum(),
    "x.amax(1).mean()": lambda x, v: x.max(1).mean(),
    "gelu_backward(x, v[:, None], 'tanh')": lambda x, v: x * gelu_slope(v)[:, None],
    "imag(conj_physical(complex(v, x)))": lambda x, v: -x,
    "widen(x.half()) + v": lambda x, v: x.astype(np.float16) + v,
    "x * x.size(0) / 1000": lambda x, v: x * SIDE / 1000,
    "x * x.shape[0] / 1000": lambda x, v: x * SIDE / 1000,
    "layer_norm(x, x.shape[-2:])": lambda x, v: standardise(x, eps=1e-5),
    "x[1:] - x[:-1]": lambda x, v: x[1:] - x[:-1],
    "x.chunk(2, 1)[1] + x[:, 0, None]": lambda x, v: x[:, 1501:] + x[:, :1],
    f"x + arange({SIDE})": lambda x, v: x + np.arange(SIDE),
}


@pytest.mark.parametrize("formula", CASES)
def test_slabs_give_the_whole_answer(run, formula):
    x, v = noise(SIDE, SIDE), noise(SIDE, seed=1)
    np.save("x.npy", x)
    np.save("v.npy", v)
    run(f"unused = v; y = {formula}", "x=x.npy v=v.npy -o y.npy")
    wanted = CASES[formula](x.astype(np.float64), v.astype(np.float64))
    assert_close(np.load("y.npy"), np.asarray(wanted, np.float32), 1e-4)


def test_tiles_of_mixed_orders(run):
    a, b = noise(5, 700, 1301), noise(5, 700, 1301, seed=1)
    np.save("a.npy", a.astype(">f4", order="F"))
    np.save("b.npy", b)
    run("y = a - b", "a=a.npy b=b.npy -o y.npy")
    assert_close(np.load("y.npy"), a - b, 0)


@pytest.mark.parametrize(
    ("update", "misalign"), [("y = x + 1", 0), ("y = x + 1", 1), ("x += 1", 0)]
)
def test_mapped_tensors(run, update, misalign):
    x = noise(2, 7_000_000)
    save_raw("x.safetensors", {"w": ("F32", x.shape, x.tobytes())}, misalign)
    before = Path("x.safetensors").read_bytes()
    run(f"{update}; z = {update[0]}.reshape(-1)", "x=x.safetensors -o z.safetensors")
    assert np.array_equal(load_file("z.safetensors")["w"], x.ravel() + 1)
    assert Path("x.safetensors").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["x.safetensors", "z.safetensors"]


def test_tensor_wide_and_list_wide_together(run):
    tensors = {"big": noise(SIDE, SIDE) + 3, "small": noise(5, seed=1)}
    save_file(tensors, "x.safetensors")
    run("c = x - x.mean(); y = c / total_max(c) + x.min()", "x=x.safetensors -o y.safetensors")
    centred = {name: x - x.mean(dtype=np.float64) for name, x in tensors.items()}
    peak = max(c.max() for c in centred.values())
    for name, got in load_file("y.safetensors").items():
        assert_close(got, np.float32(centred[name] / peak + tensors[name].min()))


def test_slabs_get_different_noise(run):
    np.save("x.npy", np.zeros(5_000_000))
    run("y = rand_like(x)", "x=x.npy -o y.npy")
    assert len(np.unique(np.load("y.npy"))) == 5_000_000


def peak_megabytes(*command):
    # From a small parent, because a child's peak starts at its parent's.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, *command])) / 1024


@pytest.mark.parametrize(
    "formula", ["x * 2 + 1", "rms_norm(x, x.shape[-1:])", "x.sum(0)", "x - x.max()", "x + total(x)"]
)
def test_memory_is_bounded(wick, binary, device, formula):
    def peak(rows):
        save_raw("x.safetensors", {"w": ("F32", [rows, 4096], rows * 4096 * 4)})
        arguments = ["x=x.safetensors", "-o", "y.safetensors", "--device", device]
        megabytes = peak_megabytes(binary, "run", "-e", f"y = {formula}", *arguments)
        Path("y.safetensors").unlink()
        return megabytes

    assert peak(rows=40_000) - peak(rows=8) < 100  # The first is 655 MB.


def test_progress_and_offsets_past_4_gb(run):
    save_raw("x.safetensors", {"w": ("F64", [2**29 + 1], 8 * (2**29 + 1))})
    with open("x.safetensors", "r+b") as file:
        file.seek(-8, 2)
        file.write(np.float64(7).tobytes())
    done = run("t = total(x)", "x=x.safetensors")
    assert printed(done) == {"t": 7}
    assert "% of 4.3 GB" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing(wick, binary, device, number):
    save_raw("x.safetensors", {"w": ("F32", [2**37], 2**39)})
    command = [binary, "run", "-e", "y = x.std()", "x=x.safetensors", "-o", "out/"]
    with subprocess.Popen([*command, "--device", device]) as process:
        while process.poll() is None and not list(Path().glob("out*/*")):
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == -number
    assert [path.name for path in Path().iterdir()] == ["x.safetensors"]
