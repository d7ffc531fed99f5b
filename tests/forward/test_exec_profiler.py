"""torch.profiler in a guest."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict

import pytest
import torch
from doubles import HERE, guest
from workers import PATIENCE

COMMAND = [sys.executable, HERE / "profiler_guest.py"]


class Profile:
    def __init__(self, printed):
        found = json.loads(printed.splitlines()[-1])
        self.events, self.device_times = found["events"], found["device_times"]

    def of(self, *categories):
        return [x for x in self.events if x["cat"] in categories]

    def kernel_times(self):
        """By the operator that launched them, and their own name."""
        operators = {x["args"]["External id"]: x["name"] for x in self.of("cpu_op")}
        times = defaultdict(list)
        for kernel in self.of("kernel"):
            times[operators[kernel["args"]["External id"]], kernel["name"]].append(kernel["dur"])
        return times

    def check_links(self):
        calls = {x["args"]["correlation"]: x for x in self.of("cuda_runtime", "cuda_driver")}
        last_wait = max(x["ts"] + x["dur"] for x in calls.values() if "Synchronize" in x["name"])
        for kernel in self.of("kernel"):
            launch = calls[kernel["args"]["correlation"]]
            assert "Launch" in launch["name"]
            assert launch["args"]["External id"] == kernel["args"]["External id"]
            # Two clocks are compared by a round trip, which a busy machine can stretch.
            assert launch["ts"] - 50_000 < kernel["ts"] < last_wait + 50_000
        sines = [x for (operator, _), x in self.kernel_times().items() if operator == "aten::sin"]
        assert [len(x) for x in sines] == [10]
        assert self.device_times["aten::sin"] == pytest.approx(sum(sines[0]), abs=1)
        assert [x["name"] for x in self.of("gpu_user_annotation")] == ["our step"]


@pytest.mark.slow
def test_kernels_are_linked_to_their_operators(far):
    done = far.exec(*COMMAND, "64", timeout=5 * PATIENCE)
    assert "wick: " not in done.stderr
    Profile(done.stdout).check_links()


@pytest.mark.slow
def test_a_worker_that_cannot_trace_leaves_the_cpus_profile(serve_double):
    done = serve_double(DOUBLE_NO_TRACING=1).exec(*COMMAND, "64", timeout=5 * PATIENCE)
    found = Profile(done.stdout)
    assert not found.of("kernel") and "aten::sin" in {x["name"] for x in found.of("cpu_op")}
    assert "so the profile has only the CPU: it lacks the privileges" in done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_it_shows_what_a_native_profile_does(serve):
    native = Profile(subprocess.check_output([*COMMAND, "4096"], text=True))
    done = guest(serve(gpu=True), *COMMAND, "4096", timeout=5 * PATIENCE)
    assert "wick: " not in done.stderr
    found = Profile(done.stdout)
    found.check_links()
    ours, theirs = found.kernel_times(), native.kernel_times()
    assert {k: len(x) for k, x in ours.items()} == {k: len(x) for k, x in theirs.items()}
    assert sum(x["args"]["bytes"] for x in found.of("gpu_memcpy")) == 8 * 4096 * 4
    for key, times in ours.items():
        print(*key, statistics.median(times), statistics.median(theirs[key]))
