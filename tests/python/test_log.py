"""WICK_LOG, from programs of their own, and the round trip through PyTorch's tools and wick's."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils.jit import log_extract

ROOT = Path(__file__).resolve().parents[2]
BENCH = str(ROOT / "bench")
TRAINING = """
import sys, torch, wick
sys.path.insert(0, sys.argv[1])
from networks import network
model, batch = network(sys.argv[2], sys.argv[3], small=True)
if sys.argv[2] == "gpt2":  # So that a CPU too has a layer of fused attention, and makes its mask.
    model.transformer.h[0].attn.attn_dropout.p = 0.0
optimizer = wick.optim.AdamW(list(model.parameters())[:4], max_grad_norm=1.0)
compiled = torch.compile(model, backend="wick")
for _ in range(2):
    compiled(**batch).loss.backward()
    optimizer.step()
"""


def stderr_of(program, topics, *arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        env=os.environ | {"WICK_LOG": topics} | variables,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def blocks_of(log, folder):
    (folder / "train.log").write_text(log)
    return log_extract.extract_ir(folder / "train.log")


BOTH_PASSES = """
import torch, wick
from torch.nn import functional

@wick.fuse(strict=True)
def loss(x, w, target):
    x = functional.layer_norm(x, w.shape, w, w).float()
    x = x * torch.rsqrt(x.square().mean(-1, keepdim=True))
    return functional.cross_entropy(x[:, ::2].clamp(-1, 1), target)

x, w = (torch.randn(shape).bfloat16().requires_grad_() for shape in ((9, 16), 16))
loss(x, w, torch.zeros(9, dtype=torch.int64)).backward()
"""


@pytest.mark.slow
def test_both_passes_of_a_fused_function_are_logged(tmp_path):
    forward, backward = blocks_of(stderr_of(BOTH_PASSES, "fallbacks"), tmp_path)
    assert "aten::nll_loss_forward" in forward
    assert "aten::native_layer_norm_backward" in backward
    for block in (forward, backward):
        function, inputs = log_extract.load_graph_and_inputs(block)
        with log_extract.no_fuser():
            function(*inputs)


@pytest.mark.parametrize("name", ["gpt2", "resnet18"])
def test_the_round_trip(device, name, tmp_path):
    blocks = blocks_of(stderr_of(TRAINING, "fallbacks", BENCH, name, device), tmp_path)
    assert len(blocks) == len(set(blocks)) > 10
    assert re.search(r"aten::native_\w+_norm_backward", "".join(blocks))
    for block in blocks:
        function, inputs = log_extract.load_graph_and_inputs(block)
        assert all(x.device.type == device for x in inputs if x.ndim)
        with log_extract.no_fuser():
            function(*inputs)

    program = os.environ.get("WICK_BINARY") or shutil.which(
        "wick", path=Path(sys.executable).parent
    )
    done = subprocess.run(
        [program, "bench", tmp_path / "train.log", "--baseline", "--json", "--device", device],
        env=os.environ | {"WICK_PYTHON": sys.executable, "WICK_CPU_TIER": "interpret"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(row["ok"], row["notes"], "eager" in row["us"]) for row in rows] == [
        (True, {}, True)
    ] * len(blocks)


def test_every_front_end_logs(tmp_path):
    log = stderr_of(
        """
import numpy, torch, wick
wick.fuse(lambda x: numpy.sinh(x))(numpy.ones(3)[::-1])
wick.parse("y = cosh(x)")(torch.ones(3))
wick.foreach.erf_([torch.ones(3)] + [torch.ones(n) for n in range(1500)])
""",
        "fallbacks",
    )
    blocks = blocks_of(log, tmp_path)
    assert [re.search(r"aten::\w+", block)[0] for block in blocks] == [
        "aten::sinh",
        "aten::cosh",
    ] + ["aten::erf_"] * 3
    assert sum(len(log_extract.load_graph_and_inputs(block)[1]) for block in blocks[2:]) == 1501


def test_blocks_of_threads_and_ranks_do_not_interleave(tmp_path):
    """Each block is longer than a pipe holds, so a write of one must wait midway."""
    log = stderr_of(
        """
import os, threading, numpy, wick
rank = 2 * bool(os.fork()) + bool(os.fork())
def work(thread):
    for call in range(4):
        wick.foreach.exp([numpy.ones(1 + 100 * rank + 10 * thread + call)] * 330)
threads = [threading.Thread(target=work, args=[i]) for i in range(3)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
""",
        "fallbacks",
    )
    blocks = blocks_of(log, tmp_path)
    assert len(blocks) == 48 and min(map(len, blocks)) > 4096
    for block in blocks:
        assert len({x.shape for x in log_extract.load_graph_and_inputs(block)[1]}) == 1


def test_the_other_topics():
    log = stderr_of(
        """
import torch
torch.compile(lambda x: (x.exp() @ x).sin(), backend="wick")(torch.ones(3, 3))
""",
        "groups, breaks,source,nonsense",
    )
    assert "[wick groups] graph 0: 2 of 2 pointwise and reduction nodes, in 2 groups" in log
    assert re.search(r"\[wick groups\] cpu, 1 launch, .*: exp\n", log)
    assert re.search(r"\[wick breaks\] .* before sin: mm .* runs in ATen: unknown operator", log)
    assert re.search(r"\[wick source\] .*exp_f32", log) and "GRAPH_EXPORT" not in log
    assert log.count("WICK_LOG has no topic 'nonsense'") == 1


def plan_log_of(program):
    lines = stderr_of(program, "plan").splitlines(keepends=True)
    return "".join(line.removeprefix("[wick plan] ") for line in lines)


def test_the_manual_shows_real_plans():
    """Every block that starts as a level does is part of the log of the manual's command."""
    logs, architecture = ((ROOT / f"docs/{p}.md").read_text() for p in ("logs", "architecture"))
    log = plan_log_of(re.search(r"WICK_LOG=plan python -c '([^']*)'", logs)[1])
    level = r"^```\w*\n((?:graph:|expressions:|tasks:|program \d).*?)^```"
    assert "".join(re.findall(level, logs, re.M | re.S)) == log
    for block in re.findall(level, architecture, re.M | re.S):
        assert block in log


def test_a_refused_call_logs_its_graph():
    log = plan_log_of(
        """
import contextlib, numpy, wick
with contextlib.suppress(ValueError):
    wick.foreach.add_([numpy.ones(2)], [numpy.ones(3)])
"""
    )
    assert re.match(r"graph:\n  input \S+: list of float64\[2\]\n", log)
    assert "expressions:" not in log


def test_a_kernel_that_does_not_compile_is_tried_once_and_warned_of_once(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\necho x >> "$0.calls"; echo out of order; exit 1\n')
    compiler.chmod(0o755)
    log = stderr_of(
        """
import pathlib, sys, warnings, torch, wick
warnings.simplefilter("always", wick.FallbackWarning)
x, tries = torch.rand(5), []
compiled = torch.compile(lambda x: x.sin() + 1, backend="wick")
for run in compiled, wick.fuse(lambda x: 1 + torch.sin(x * 1.0 - 0)):
    for _ in range(3):
        assert torch.equal(run(x), x.sin() + 1)
        tries.append(pathlib.Path(sys.argv[1]).read_text().count("x"))
assert tries[0] == tries[2] < tries[3] == tries[5] and wick.stats()["fallbacks"] == 6, tries
""",
        "fallbacks",
        f"{compiler}.calls",
        WICK_CC=str(compiler),
        WICK_CPU_TIER="compile",
        WICK_CACHE_DIR=str(tmp_path / "cache"),
    )
    assert len(re.findall("FallbackWarning.*out of order", log)) == 2
    assert len(blocks_of(log, tmp_path)) == 2
