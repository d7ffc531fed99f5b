"""Which of the back end's CPU kernels are compiled with their graph."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import pathlib, sys, torch
for length in 10, 100_000:
    x = torch.randn(length)
    run = torch.compile(lambda x: x.sin() * x + length, backend="wick", dynamic=False)
    torch.testing.assert_close(run(x), x.sin() * x + length)
    print(len(pathlib.Path(sys.argv[1]).read_text()))
"""


@pytest.mark.slow
def test_a_kernel_is_compiled_before_its_first_call_unless_it_is_small(tmp_path):
    compiler, runs = tmp_path / "compiler", tmp_path / "compiler.runs"
    compiler.write_text('#!/bin/sh\necho >> "$0.runs"\nexec cc "$@"\n')
    compiler.chmod(0o700)
    runs.touch()
    settings = {"WICK_CC": compiler, "WICK_CACHE_DIR": tmp_path / "cache", "WICK_CPU_TIER": "auto"}
    command = [sys.executable, "-c", PROGRAM, runs]
    assert subprocess.check_output(command, env=os.environ | settings).split() == [b"0", b"1"]
