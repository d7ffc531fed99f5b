"""`wick exec` beside a native run, on a real GPU."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from doubles import CHECKS, HERE, exec_words
from same_bits import PATIENCE, PROGRAMS
from workers import Worker, environment

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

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


def test_the_same_bits(sides, tmp_path_factory):
    def run(words, caches):
        # With a shared cache, the guest would compile nothing.
        names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH")
        command = [*words, sys.executable, HERE / "same_bits.py"]
        settings = environment(**dict.fromkeys(names, caches))
        return subprocess.run(command, capture_output=True, text=True, env=settings)

    with ThreadPoolExecutor() as pool:
        native, guest = pool.map(run, sides.values(), map(tmp_path_factory.mktemp, sides))
    print(native.stdout, native.stderr, guest.stdout, guest.stderr, sep="\n----\n")
    assert len(native.stdout.splitlines()) == len(PROGRAMS)
    assert guest.stdout.splitlines() == native.stdout.splitlines()
    assert native.returncode == guest.returncode == 0


# Natively, this holds the checks themselves to NVIDIA's behaviour.
@pytest.mark.parametrize("side", ["native", "guest"])
@pytest.mark.parametrize("name", CHECKS)
def test_check(sides, program, name, side):
    command = [*sides[side], program, name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
