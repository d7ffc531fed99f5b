"""`wick exec` beside a native run, on a real GPU."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from doubles import CHECKS, HERE, exec_words
from same_bits import PATIENCE, PROGRAMS, operators
from workers import Worker, environment

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

PARTS = 4  # So that pytest can run them side by side.
HIDE = 'for f in /dev/nvidia*; do [ ! -c "$f" ] || mount --bind /dev/null "$f" || exit; done'


@pytest.fixture(scope="module")
def hidden():
    """The words that hide the GPU from a command, in a mount namespace of its own."""
    for flags in ("-m", "-rm"):
        words = ["unshare", flags, "sh", "-c", f'{HIDE}; exec "$@"', "sh"]
        if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
            return words
    warnings.warn("unshare is not permitted, so the guest can see the GPU", stacklevel=1)
    return []


@pytest.fixture(scope="module")
def sides(hidden, token, tmp_path_factory):
    """What goes before a command, to run it natively or as a guest."""
    with Worker(tmp_path_factory.mktemp("worker"), gpu=True) as worker:
        yield {"native": [], "guest": [*hidden, *exec_words(worker)]}


def test_the_gpu_is_hidden(hidden):
    if not hidden:
        pytest.skip("unshare is not permitted")
    ask = "import ctypes; exit(not ctypes.CDLL('libcuda.so.1').cuInit(0))"
    subprocess.run([*hidden, sys.executable, "-c", ask], check=True)


@pytest.fixture
def digests(tmp_path_factory):
    """Runs those programs after each list of words, all at once."""

    def run(names, words, caches):
        # With a shared cache, the guest would compile nothing.
        folders = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH")
        command = [*words, sys.executable, HERE / "same_bits.py", *names]
        settings = environment(**dict.fromkeys(folders, caches))
        with (caches / "digests").open("w") as out, (caches / "errors").open("w") as errors:
            subprocess.run(command, stdout=out, stderr=errors, env=settings)
        print("guest" if words else "native", (caches / "errors").read_text(), sep="\n")
        return dict(map(str.split, (caches / "digests").read_text().splitlines()))

    def run_all(names, *sides):
        caches = [tmp_path_factory.mktemp("caches") for _ in sides]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(partial(run, names), sides, caches))

    return run_all


def differences(native, guest):
    return {name: guest.get(name) for name in native if guest.get(name) != native[name]}


@pytest.mark.parametrize("part", range(PARTS))
def test_the_same_bits(sides, digests, part):
    names = list(PROGRAMS)[part::PARTS]
    native, guest = digests(names, *sides.values())
    assert list(native) == names and "FAILED" not in native.values()
    assert not differences(native, guest)


def test_the_same_bits_with_an_empty_cache_of_answers_and_a_warm_one(sides, digests, tmp_path):
    names = ["resnet50_training", "cudnn_attention", "lstm", "products"]
    guest = ["env", f"WICK_CACHE_DIR={tmp_path}", *sides["guest"]]
    native, cold = digests(names, sides["native"], guest)
    assert list(native) == names and "FAILED" not in native.values()
    assert list(tmp_path.glob("*.wick"))
    assert cold == native == digests(names, guest)[0]


@pytest.mark.parametrize("part", range(PARTS))
def test_the_same_bits_from_each_of_pytorchs_operators(sides, digests, part):
    names = list(operators())[part::PARTS]
    native, guest, again = digests(names, *sides.values(), sides["native"])
    # Some sum with atomics, and some do not run natively either.
    steady = {name: x for name, x in native.items() if x == again[name] != "FAILED"}
    print("Left out:", *sorted(set(names) - set(steady)))
    assert len(steady) > 0.95 * len(names)
    assert not differences(steady, guest)


def test_the_same_bits_from_pytorchs_pool_allocator(sides, digests):
    names = ["resnet50_training", "sort_cumsum_nonzero", "data_loader"]
    pooled = ["env", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync"]
    native, guest = digests(names, *([*pooled, *words] for words in sides.values()))
    assert list(native) == names and "FAILED" not in native.values()
    assert not differences(native, guest)


def test_a_bad_index_reads_as_it_does_natively(sides):
    text = "import torch; torch.ones(4, device='cuda')[torch.tensor([9]).cuda()].cpu()"
    native, guest = (
        subprocess.run([*words, sys.executable, "-c", text], capture_output=True, text=True)
        for words in sides.values()
    )
    assert "index out of bounds" in native.stderr and "device-side assert" in native.stderr
    assert (guest.returncode, guest.stderr) == (native.returncode, native.stderr)


# Natively, this holds the checks themselves to NVIDIA's behaviour.
@pytest.mark.parametrize("side", ["native", "guest"])
@pytest.mark.parametrize("name", CHECKS)
def test_check(sides, program, name, side):
    command = [*sides[side], program, name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
