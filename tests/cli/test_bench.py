"""`wick bench`. The times themselves are never held to anything."""

import json
from pathlib import Path

SAMPLE = str(Path(__file__).resolve().parents[2] / "samples" / "llama.log")
VECTOR = "Float(64, strides=[1], requires_grad=0, device=cuda:0)"


def graph(operator):
    return f"graph(%x : {VECTOR}):\n  %y : {VECTOR} = aten::{operator}(%x)\n  return (%y)\n"


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_log_gives_a_line_for_each_chosen_graph(wick, device):
    found = lines(wick("bench", SAMPLE, "--graphs", "1", "3", "--json", "--device", device))
    assert [(line["graph"], line["ok"], line["launches"]) for line in found] == [
        (1, True, 1),
        (3, True, 1),
    ]
    # Graph 3 reads scores and a mask in bfloat16, and writes scores.
    assert found[1]["bytes"] == 2 * (2 * 2 * 8 * 64 * 64 + 2 * 64 * 64)
    assert found[1]["baseline_launches"] == 2
    assert all(found[0]["us"][runner] > 0 for runner in ("fused", "baseline", "floor"))


def test_it_goes_on_past_a_graph_that_fails(wick, device):
    Path("a.ir").write_text(graph("matrix_exp") + graph("log"))
    done = wick("bench", "a.ir", "--json", "--device", device, status=1)
    first, second = lines(done)
    assert not first["ok"] and "matrix_exp" in first["error"] and "matrix_exp" in done.stderr
    assert second["ok"]  # Which needs positive inputs.


def test_results_that_are_never_finite_prove_nothing(wick, device):
    Path("f.txt").write_text("y = sqrt(-1 - abs(x))")
    done = wick("bench", "f.txt", "--shape", "8x8", "--device", device, status=1)
    assert "FAILED" in done.stdout and "finite" in done.stderr


def test_the_table_says_what_the_baseline_is(wick, device):
    Path("f.txt").write_text("x += softmax(x * 2, -1) + rand_like(x) * randn_like(x)")
    done = wick("bench", "f.txt", "--shape", "8x64", "--dtype", "half", "--device", device)
    assert "wick kernel of its own" in done.stdout and "1 of 1 graph passed" in done.stdout


def test_wrong_usage(wick):
    assert "not a shape" in wick("bench", SAMPLE, "--shape", "8by8", status=2).stderr
    assert "6" in wick("bench", SAMPLE, "--graphs", "99", status=1).stderr
