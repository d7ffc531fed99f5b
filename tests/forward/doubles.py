"""Builds the double of NVIDIA's libraries and the CUDA programs, and runs commands as guests."""

import contextlib
import os
import re
import signal
import subprocess
import threading
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from nvidia_tools import PACKAGES, WHEELS, nvcc, targets
from workers import BINARY, PATIENCE, ROOT, Proxy, Worker, environment

HERE = Path(__file__).resolve().parent
LIBRARY = Path(os.environ.get("WICK_LIBRARY", ROOT / "build" / "libwick.so")).resolve()
DNN = PACKAGES / "nvidia" / "cudnn"
NCCL = PACKAGES / "nvidia" / "nccl"
SPARSE_LT = PACKAGES / "nvidia" / "cusparselt"
INCLUDES = [folder / "include" for folder in (WHEELS, DNN, NCCL, SPARSE_LT)]
SONAMES = [
    "libcuda.so.1",
    "libcudart.so.13",
    "libnvidia-ml.so.1",
    "libcublas.so.13",
    "libcublasLt.so.13",
    "libcudnn.so.9",
    "libcufft.so.12",
    "libcusolver.so.12",
    "libcusparse.so.12",
    "libcusparseLt.so.0",
    "libnccl.so.2",
    "libcupti.so.13",
]
# With a cache of answers, what a guest asks would depend on the tests before it.
GUEST_SETTINGS = {"CUDA_VISIBLE_DEVICES": None, "WICK_CACHE_DIR": "off"}
Row = namedtuple("Row", "calls bytes waits")
CHECKS = [
    name
    for source in sorted(HERE.glob("programs/*.cu"))
    for name in re.findall(r"^CHECK\((\w+)\)", source.read_text(), re.MULTILINE)
]


def build_double(folder):
    """Fills the folder with every library that a worker looks for."""
    headers = [*INCLUDES, ROOT / "third_party/dlpack"]
    command = ["cc", "-std=gnu11", "-O1", "-g", "-Wall", "-Wextra", "-Wno-unused-parameter"]
    command += ["-Werror", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic,--no-undefined"]
    command += ["-D_GNU_SOURCE", *(f"-isystem{each}" for each in headers)]
    command += [f"-I{ROOT / x}" for x in ("include", "src")]
    command += [*sorted(HERE.glob("double/*.c")), LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]
    subprocess.run([*command, "-o", folder / "double.so"], check=True)
    for name in SONAMES:
        (folder / name).symlink_to("double.so")


def build_programs(folder):
    """Makes `shared` and `static`, which differ in how they link the runtime."""
    sources = sorted(HERE.glob("programs/*.cu"))
    flags = targets("sm_90", "compute_75")

    def compile_one(source):
        own = ["--default-stream=per-thread"] if source.stem == "per_thread" else []
        nvcc(*flags, *own, f"-I{DNN / 'include'}", "-c", source, cwd=folder)

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_one, sources))
    # The wheel lacks the name that the linker looks for.
    (folder / "libcudart.so").symlink_to(WHEELS / "lib" / "libcudart.so.13")
    flags += [f"{source.stem}.o" for source in sources]
    flags += ["-L.", f"-L{DNN / 'lib'}", f"-Xlinker=-rpath={WHEELS / 'lib'}:{DNN / 'lib'}"]
    names = ["nvrtc.so.13", "cublas.so.13", "cublasLt.so.13", "cudnn.so.9"]
    names += ["cufft.so.12", "cusparse.so.12"]
    flags += [f"-l:lib{name}" for name in names]
    # NVRTC opens this by its bare name, which finds nothing on a machine with no toolkit.
    flags += [
        "-Xlinker=--no-as-needed",
        f"-l:{min(WHEELS.glob('lib/libnvrtc-builtins.so.*')).name}",
    ]
    for kind in ("shared", "static"):
        nvcc(*flags, "-cudart", kind, "-o", kind, cwd=folder)


class DoubledWorker(Worker):
    """A worker whose GPUs are the double's, with an empty cache."""

    def __init__(self, folder, double, *flags, **settings):
        self.record = folder / "calls"
        self.record.touch()
        defaults = {
            "WICK_CUDA_LIBRARIES": double,
            "WICK_LIBCUDA": double / "libcuda.so.1",
            "WICK_CACHE_DIR": folder / "cache",
            "DOUBLE_LOG": self.record,
            "CUDA_VISIBLE_DEVICES": None,
        }
        super().__init__(folder, *flags, gpu=True, **defaults | settings)
        assert self.address, self.log()

    def exec(self, *command, **options):
        """As `guest` does. The result's `calls` are those that the double got."""
        start = self.record.stat().st_size
        done = guest(self, *command, **options)
        done.calls = Calls(self.record.read_bytes()[start:].decode())
        return done


class Calls(list):
    """Lines of the double's log. Each has a `function`, and its arguments as strings."""

    def __init__(self, text):
        for function, *words in map(str.split, text.splitlines()):
            self.append(SimpleNamespace(function=function, **dict(x.split("=", 1) for x in words)))

    def of(self, function):
        return [call for call in self if call.function == function]


class Relay(Proxy):
    """A proxy for any number of connections, since each process of a guest has its own."""

    def _relay(self, worker):
        while self._listener.fileno() >= 0:
            super()._relay(worker)


def exec_words(worker, *flags):
    return [BINARY, "exec", "--worker", worker.address, *flags, "--"]


def guest(worker, *command, flags=(), status=0, input="", timeout=PATIENCE, **settings):
    """Runs `wick exec`, and checks its exit status unless that is None."""
    done = subprocess.run(
        [*exec_words(worker, *flags), *command],
        input=input,
        capture_output=True,
        text=True,
        timeout=timeout,
        env=environment(**GUEST_SETTINGS | settings),
    )
    assert status in (None, done.returncode), "\n".join(
        [done.stdout, done.stderr, *worker.log()[-5:]]
    )
    return done


@contextlib.contextmanager
def started(worker, *command, errors=subprocess.PIPE, **settings):
    """A guest to talk to, which is killed if it outlives the block or hangs."""
    with subprocess.Popen(
        [*exec_words(worker), *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        text=True,
        bufsize=1,
        env=environment(**GUEST_SETTINGS | settings),
        start_new_session=True,
    ) as process:

        def kill():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        watchdog = threading.Timer(4 * PATIENCE, kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            if process.poll() is None:
                kill()


def read_stats(text):
    """The rows of `--stats` by function."""
    rows = re.findall(r"^ *(\w+) +([\d,]+) +([\d,]+) +([\d,]+)\b", text, re.MULTILINE)
    assert rows, text
    return {
        name: Row(*(int(number.replace(",", "")) for number in numbers)) for name, *numbers in rows
    }


def added_waits(before, after):
    """By function, from two runs' `--stats`.

    Whether an allocation waits depends on the time since the one before, so each counts as a wait.
    """
    before, after = (
        Counter(
            {
                name: row.calls if name == "cudaMalloc" else row.waits
                for name, row in read_stats(text).items()
                if name != "total"
            }
        )
        for text in (before, after)
    )
    return dict(after - before)
