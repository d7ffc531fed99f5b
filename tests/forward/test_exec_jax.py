"""JAX, with its stock CUDA 13 plug-in, as a guest."""

import importlib.util
import json
import subprocess
import sys

import pytest
import torch
from doubles import HERE, guest
from workers import PATIENCE, environment

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["jax_cuda13_plugin", "flax"])), reason="no JAX for CUDA"
)

COMMAND = [sys.executable, HERE / "jax_guest.py"]
# Tuning compares the kernels' results and times, so it would choose differently in each run.
UNTUNED = {"XLA_FLAGS": "--xla_gpu_autotune_level=0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@pytest.mark.slow
def test_it_finds_the_gpu_and_replays_its_graphs(far):
    done = far.exec(*COMMAND, "16", "6", "0", timeout=10 * PATIENCE, **UNTUNED)
    assert json.loads(done.stdout)["device"] == "gpu" and "wick: " not in done.stderr
    assert done.calls.of("cuGraphAddNode_v2") and len(done.calls.of("cuGraphLaunch")) >= 6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_flax_model_trains_to_the_native_loss(serve):
    command = [*COMMAND, "128", "30", "1"]
    native = json.loads(subprocess.check_output(command, env=environment(**UNTUNED)))
    done = guest(serve(gpu=True), *command, timeout=10 * PATIENCE, **UNTUNED)
    found = json.loads(done.stdout)
    assert found["device"] == native["device"] == "gpu" and "wick: " not in done.stderr
    assert found["losses"][-1] < found["losses"][0] / 2
    assert found["losses"] == pytest.approx(native["losses"], rel=1e-2, abs=1e-3)
