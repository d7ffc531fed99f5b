"""A crowded cache, a damaged one, and a disk that is really full."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from tensor_files import printed
from workers import BINARY, ROOT, environment

SUMS = {"y = (x + x).sum()": 90, "y = (x * x).sum()": 285, "y = (x - 1).abs().sum()": 37}


@pytest.fixture(autouse=True)
def x(wick):
    np.save("x.npy", np.arange(10, dtype=np.float32))


def test_eight_processes_share_a_cache_that_is_being_damaged(wick, tmp_path):
    cache, chance = tmp_path / "cache", random.Random(0)
    settings = environment(WICK_CACHE_DIR=cache, WICK_CPU_TIER="compile")

    def compute(formula):
        done = wick("run", "-e", formula, "x=x.npy", "--device", "cpu", env=settings)
        assert printed(done) == {"y": SUMS[formula]} and not done.stderr

    def flip(data):
        return data[:200] + bytes([data[200] ^ 1]) + data[201:]

    for damage in (flip, lambda data: data[: len(data) // 2], lambda data: b"", None):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(compute, [*SUMS, *chance.choices(list(SUMS), k=5)]))
        entries = list(cache.rglob("*.wick"))
        assert len(entries) == len(SUMS) and all(entry.stat().st_size > 1000 for entry in entries)
        for entry in entries if damage else []:
            entry.write_bytes(damage(entry.read_bytes()))


@pytest.fixture
def on_a_full_disk(tmp_path):
    """Runs wick where `disk` holds only `old`, and gives what it holds afterwards too."""
    Path("disk").mkdir()
    fill = "echo old > disk/old; exec 3> disk/rest; rm disk/rest; cat /dev/zero >&3 2> /dev/null"
    script = f'mount -t tmpfs -o size=8k,mode=700 none disk || exit; {fill}; "$@"; status=$?'
    script += "; (ls -A disk; cat disk/old) > after; exit $status"
    words = ["unshare", "-rm", "sh", "-c", script, "sh"]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("unshare is not permitted")

    def run(*command, **settings):
        done = subprocess.run(
            [*words, BINARY, *command], capture_output=True, text=True, env=environment(**settings)
        )
        return done, Path("after").read_text().split()

    return run


@pytest.mark.parametrize(
    "command",
    [
        "run -e y=x+1 x=x.npy -o disk/y.npy",
        "run -e y=x+1 x=x.safetensors -o disk/y.safetensors",
        "run -e y=x.sum() x=x.npy --profile disk/old",
        f"extract {ROOT}/samples/llama.log --out disk/graphs",
        "fatbin dump k.ptx --out disk/dump",
    ],
)
def test_a_full_disk_is_an_error_that_loses_nothing(on_a_full_disk, command):
    save_file({"w": np.ones(3, np.float32)}, "x.safetensors")
    Path("k.ptx").write_text(".version 8.0\n.target sm_80\n.visible .entry k()\n{\nret;\n}\n")
    done, left = on_a_full_disk(*command.split())
    assert done.returncode == 1 and "No space left" in done.stderr, done.stderr
    assert left == ["old", "old"]


def test_work_goes_on_with_nowhere_to_keep_a_kernel(on_a_full_disk, tmp_path):
    command = ["run", "-e", "y = (x * x).sum()", "x=x.npy", "--device", "cpu"]
    done, _ = on_a_full_disk(*command, WICK_CPU_TIER="compile", WICK_CACHE_DIR=tmp_path / "disk")
    assert printed(done) == {"y": 285}, done.stderr
