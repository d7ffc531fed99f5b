"""`wick bench`. The times themselves are never held to anything."""

import ast
import json
import os
import re
import sys
from pathlib import Path

SAMPLE = str(Path(__file__).resolve().parents[3] / "samples" / "llama.log")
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


def test_a_graph_of_float8(wick, device):
    Path("f.txt").write_text("y = (x.float() * 3).to(torch.float8_e5m2)")
    done = wick("bench", "f.txt", "--shape", "64", "--dtype", "float8_e4m3fn", "--device", device)
    assert "1 of 1 graph passed" in done.stdout


def test_a_row_names_its_operators(wick):
    Path("f.txt").write_text("y = tanh(sin(cos(exp(abs(sin(x))))))")
    arguments = ("bench", "f.txt", "--shape", "8", "--device", "cpu")
    assert "ok     sin abs exp cos +1\n" in wick(*arguments).stdout
    (row,) = lines(wick(*arguments, "--json"))
    assert row["operators"] == ["sin", "abs", "exp", "cos", "tanh"]


def test_wrong_usage(wick):
    assert "not a shape" in wick("bench", SAMPLE, "--shape", "8by8", status=2).stderr
    assert "6" in wick("bench", SAMPLE, "--graphs", "99", status=1).stderr


# ---- PyTorch's runners ----


def with_python(path=sys.executable):
    return {"env": os.environ | {"WICK_PYTHON": str(path)}}


def test_pytorchs_runners(wick, device):
    Path("f.txt").write_text("z, mask = native_dropout(softmax(x * y, -1), 0.5, True)\nreturn z")
    Path("a.ir").write_text(graph("log_"))
    Path("torch.py").write_text("raise SystemExit('the working folder is no place for modules')")
    found = lines(
        wick(
            "bench",
            "a.ir",
            "f.txt",
            "--torch",
            "--shape",
            "8x64",
            "--json",
            "--device",
            device,
            **with_python(),
        )
    )
    runners = {"eager", "inductor"} | ({"nnc-static", "nnc-dynamic"} - found[0]["notes"].keys())
    assert all("LLVM" in note for note in found[0]["notes"].values())
    for line in found:
        assert line["ok"] and line["us"].keys() == runners | {"fused", "baseline", "floor"}
        assert line["first_ms"].keys() == runners | {"fused"}
    assert "eager" not in found[1]["notes"] and "random" in found[1]["notes"]["inductor"]


def test_the_flags_of_pytorchs_script(wick):
    Path("a.ir").write_text(graph("neg") + graph("exp"))
    words = "a.ir --device cpu --torch --no-nnc-static --no-nnc-dynamic --no-inductor --graphs 1"
    printed = wick("bench", *words.split(), "--output", **with_python()).stdout
    assert re.search(r"eager .* agrees", printed) and "nnc" not in printed
    assert "Geometric mean speed-up over eager" in printed
    assert ast.literal_eval(printed[printed.index('["""') :]) == [graph("exp")]
    (line,) = lines(wick("bench", *words.split(), "--no-baseline", "--json", **with_python()))
    assert line["us"].keys() == {"fused", "floor"}


def test_a_missing_runner_is_one_line(wick):
    Path("a.ir").write_text(graph("neg") + graph("exp"))
    printed = wick(
        "bench", "a.ir", "--inductor", "--device", "cpu", **with_python("nowhere")
    ).stdout
    assert printed.count("inductor    is missing: WICK_PYTHON") == 1 and "2 of 2" in printed


def fake_python(*replies):
    """Greets, and gives these replies to one request. Then it dies."""
    Path("python").write_text(
        "#!/bin/sh\necho {} >&3; read -r request <&3\n"
        + "".join(f"echo '{json.dumps(x)}' >&3\n" for x in replies)
        + "kill -9 $$"
    )
    Path("python").chmod(0o755)
    return with_python(Path("python").resolve())


def test_a_runner_that_dies_is_one_line_and_the_next_starts_afresh(wick):
    Path("a.ir").write_text(graph("neg"))
    python = fake_python({"us": 1e-6, "first_ms": 1, "difference": ""})
    printed = wick("bench", "a.ir", "--torch", "--device", "cpu", **python).stdout
    assert re.findall(r"^ +([\w-]+) +failed: Python was killed", printed, re.M) == [
        "nnc-static",
        "inductor",
    ]
    assert re.search(r"over nnc-dynamic: .* It lost most on graph 0 \(0.00x\)", printed)


def test_a_difference_from_eager_fails_the_graph(wick):
    # A cast in place of an operator whose type says that it did not cast.
    half = VECTOR.replace("Float", "Half")
    Path("a.ir").write_text(
        f"graph(%x : {VECTOR}):\n  %no : bool = prim::Constant[value=0]()\n"
        "  %half : int = prim::Constant[value=5]()\n"
        f"  %y : {half} = aten::_autocast_to_reduced_precision(%x, %no, %no, %half, %half)\n"
        "  return (%y)\n"
    )
    done = wick("bench", "a.ir", "--baseline", "--device", "cpu", status=1, **with_python())
    assert "FAILED" in done.stdout and "against eager, result 0 has another dtype" in done.stderr


def test_a_log_with_no_blocks_says_how_to_make_them(wick):
    Path("train.log").write_text("epoch 1: loss 0.3\nepoch 2: loss 0.2\n")
    assert "WICK_LOG=fallbacks" in wick("bench", "train.log", status=1).stderr


def test_a_constant_may_be_infinite(wick):
    Path("f.txt").write_text("y = full([4], -inf)")
    assert "1 of 1 graph passed" in wick("bench", "f.txt", "--device", "cpu").stdout


def test_a_mask_that_is_made_of_integers_may_be_mostly_infinite(wick):
    Path("f.txt").write_text("y = where((a == b) & (c <= a), 0.0, -inf)")
    done = wick("bench", "f.txt", "--device", "cpu", "--dtype", "int64")
    assert "1 of 1 graph passed" in done.stdout
