"""An optimizer with int8 state as a guest of the double, whose kernels NVRTC really compiles."""

import sys

import pytest
from doubles import HERE
from workers import PATIENCE


@pytest.mark.slow
def test_launches_and_temporaries(far):
    done = far.exec(sys.executable, HERE / "int8_guest.py", timeout=3 * PATIENCE)
    rows = [line.split() for line in done.stdout.splitlines()]
    launches = {name: int(count) for name, count, _ in rows}
    assert launches == {"first": 1, "later": 1, "clipped": 2, "captured": 2, "scaled": 2}
    assert max(int(spare) for _, _, spare in rows) < 20_000, rows
    assert len(done.calls.of("cuGraphLaunch")) == 1
    assert "wick: " not in done.stderr and "Warning" not in done.stderr
