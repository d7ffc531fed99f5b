from pathlib import Path

import pytest


def block(op):
    lines = [
        "<GRAPH_EXPORT>",
        "graph(%x : Float(2, strides=[1], device=cpu)):",
        f"  %y : Float(2, strides=[1], device=cpu) = {op}(%x), scope: m/act # model.py:3:0",
        "  return (%y)",
        "</GRAPH_EXPORT>",
    ]
    return "".join(f"[DUMP tensorexpr_fuser.cpp:1] {line}\n" for line in lines) + "loss 0.5\n"


@pytest.fixture(autouse=True)
def logs(wick):
    Path("a.log").write_text("epoch 1\n" + block("aten::sin") + block("aten::cos"))
    Path("b.log").write_text(block("aten::not_in_wick"))


def test_prints_clean_graphs(wick):
    out = wick("extract", "a.log", "b.log").stdout
    assert out.count("graph(") == 3
    assert out.index("aten::sin") < out.index("aten::cos") < out.index("aten::not_in_wick")
    assert not any(noise in out for noise in ("DUMP", "scope", "loss", "model.py"))


def test_reads_standard_input(wick):
    assert "aten::exp" in wick("extract", "-", input=block("aten::exp")).stdout


@pytest.mark.parametrize("selection", ["--graphs 0 2", "--graphs=2,0", "--graphs 0 --graphs 2"])
def test_numbers_run_across_logs(wick, selection):
    wick("extract", *selection.split(), "a.log", "b.log", "--out", "graphs")
    assert sorted(path.name for path in Path("graphs").iterdir()) == ["0.ir", "2.ir"]
    assert Path("graphs/2.ir").read_text() == wick("extract", "b.log").stdout


@pytest.mark.parametrize("out", [[], ["--out", "graphs"]])
def test_index_past_the_end(wick, out):
    done = wick("extract", "a.log", "--graphs", "0", "2", *out, status=1)
    assert "no graph 2: found 2 graphs" in done.stderr
    assert done.stdout == ""
    assert sorted(path.name for path in Path().iterdir()) == ["a.log", "b.log"]


@pytest.mark.parametrize("name", ["train.log", "stderr.txt"])
@pytest.mark.parametrize("contents", ["", "epoch 1: loss 0.5\n"])
def test_says_how_to_make_a_log(wick, name, contents):
    Path(name).write_text(contents)
    assert "PYTORCH_JIT_LOG_LEVEL='>>tensorexpr_fuser'" in wick("extract", name, status=1).stderr


def test_a_damaged_graph_does_not_cost_the_rest(wick):
    Path("bad.log").write_text(block("aten::sin((") + block("aten::cos"))
    done = wick("extract", "bad.log")
    assert "graph 0 is left out: bad.log: line 3" in done.stderr
    assert done.stdout.count("graph(") == 1
    wick("extract", "bad.log", "--graphs", "0", status=1)
