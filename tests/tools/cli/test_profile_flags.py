"""--profile and --activities."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from workers import Trace, environment

FALLBACK = "CUDA timings were asked for"


def kernel_kind(device):
    return "cuda" if device == "cuda" else "cpu"


def node_of(device):
    return f"{device}/cpu" if device.startswith("wick://") else "caller"


def test_run(run, device):
    np.save("x.npy", np.zeros(250_000, np.float32))
    done = run("y = cos(x)", "x=x.npy -o y.npy --profile trace.json")
    assert np.load("y.npy").min() == 1
    assert done.stdout == "" and "GB/s" in done.stderr and "warning" not in done.stderr
    kernels = Trace("trace.json").find(node=node_of(device), kind=kernel_kind(device), name="cos")
    assert sum(span.bytes for span in kernels) == 2_000_000


def test_bench(wick, device):
    Path("f.txt").write_text("y = cos(x)")
    words = f"f.txt --shape 512x512 --json --profile trace.json --device {device}"
    done = wick("bench", *words.split())
    assert json.loads(done.stdout)["ok"] and "GB/s" in done.stderr
    assert Trace("trace.json").find(node=node_of(device), kind=kernel_kind(device), name="cos")


@pytest.mark.parametrize("activities", ["cuda", "cpu,cuda"])
@pytest.mark.parametrize("place", ["here", "worker"])
def test_with_no_cuda_it_times_the_cpu(wick, serve, place, activities):
    np.save("x.npy", np.zeros(3))
    device = serve().url if place == "worker" else "cpu"
    words = f"-ey=cos(x) x=x.npy --device {device} --profile trace.json --activities {activities}"
    done = wick("run", *words.split(), env=environment(CUDA_VISIBLE_DEVICES=""))
    trace = Trace("trace.json")
    (warning,) = trace.warnings
    assert done.stderr.count(FALLBACK) == 1 and f"warning: {warning}\n" in done.stderr
    assert trace.find(node=node_of(device), kind="cpu", name="cos")


def test_a_run_that_fails_leaves_its_trace(run):
    np.save("x.npy", np.zeros(3))
    np.save("i.npy", np.array([9]))
    done = run("y = gather(x, 0, i)", "x=x.npy i=i.npy --profile trace.json", status=1)
    assert "out of range" in done.stderr
    assert any("out of range" in (span.error or "") for span in Trace("trace.json").spans)


@pytest.mark.parametrize("command", ["run f.txt x=1", "bench f.txt"])
@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--activities cpu", 2, "needs --profile"),
        ("--profile t.json --activities cpu,tpu", 2, "'cpu,tpu'"),
        ("--profile t.json --activities ,", 2, "--activities takes"),
        ("--profile nowhere/t.json", 1, "cannot write nowhere/t.json"),
        ("--profile .", 1, "cannot write ."),
    ],
)
def test_a_mistake_shows_before_the_work(wick, command, flags, status, message):
    Path("f.txt").write_text("y = x + 1")
    done = wick(*command.split(), *flags.split(), status=status)
    assert message in done.stderr and done.stdout == "" and os.listdir() == ["f.txt"]
