"""torch.compile's replays as a guest of the double, which captures as a GPU does."""

import sys

import pytest
from doubles import HERE
from workers import PATIENCE


@pytest.mark.slow
def test_replays_give_true_values(far, tmp_path):
    done = far.exec(
        sys.executable, HERE / "replay_guest.py", timeout=3 * PATIENCE, WICK_CACHE_DIR=tmp_path
    )
    replays = {name: int(count) for name, count in map(str.split, done.stdout.splitlines())}
    assert replays["results_stay_valid"] == 4 and replays["a_custom_operator_splits"] == 12
    assert replays["training"] >= 16 and replays["draws_advance_the_generator"] >= 4
    assert replays["equal_layers_share_a_workspace"] == 2
    assert len(done.calls.of("cuGraphLaunch")) >= sum(replays.values())
    assert "wick: " not in done.stderr
