"""Every command and snippet of the README and docs/."""

import lzma
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from workers import BUILD, ROOT

import wick

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# The commands that cannot run here, by how they begin, and what covers them instead.
ELSEWHERE = {
    r"tools/setup.sh|pip install|make |cmake ": "`make test` and test_install.py build and install",
    r"cc formula.c": "test_install.py",
    r"(\.venv/bin/python bench|build/wick-targets)": "a benchmark",
    r"wick serve": "it never ends: test_serve.py",
    r"wick exec|PYTORCH_NO_CUDA|    pytest": "it needs a GPU",
    r"scp |sudo |echo WICK_LISTEN": "it changes a machine",
}

TRAIN = """
import os, torch
x = torch.randn(64, 64, requires_grad=True)
def forward(x):
    for _ in range(4):
        x = (x.tanh() * 2 + 1) @ x
    return x
if "WICK_LOG" in os.environ:
    torch.compile(forward, backend="wick")(x).sum().backward()
else:  # PyTorch's own fuser needs a GPU, so this stands for its log.
    print(open("sample.log").read(), file=__import__("sys").stderr)
"""
ONE_GRAPH = "graph(%x : Float(3)):\n  %y : Tensor = aten::neg(%x)\n  return (%y)\n"


def blocks(*languages):
    """Those with `--torch` are slow, since they run Inductor."""
    return [
        pytest.param(
            code, id=f"{page.stem}-{i}", marks=pytest.mark.slow if "wick bench" in code else ()
        )
        for page in PAGES
        for i, (language, code) in enumerate(
            re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
        )
        if language in languages
    ]


def on_loopback(code, worker):
    return re.sub(r"\b(gpu-box|HOST)(:7466)?", worker.address, code)


@pytest.fixture
def users_files(tmp_path, cuda_library):
    for name in ("x.safetensors", "y.safetensors", "llama/a.safetensors", "chat/a.safetensors"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save_file({"w": torch.randn(4, 3)}, tmp_path / name)
    np.save(tmp_path / "x.npy", np.ones(3, np.float32))
    log = 4 * f"<GRAPH_EXPORT>\n{ONE_GRAPH}</GRAPH_EXPORT>\n"
    texts = {"train.py": TRAIN, "swiglu.txt": "y = silu(a) * b", "graph.ir": ONE_GRAPH}
    for name, text in (texts | {"a.ir": ONE_GRAPH, "train.log": log, "sample.log": log}).items():
        (tmp_path / name).write_text(text)
    (tmp_path / "train.log.xz").write_bytes(lzma.compress(log.encode()))
    shutil.copy(cuda_library, tmp_path / "libtorch_cuda.so")
    for name, target in {
        "build": BUILD,
        **{x: ROOT / x for x in ("examples", "include", "third_party")},
    }.items():
        (tmp_path / name).symlink_to(target)


@pytest.mark.parametrize("code", blocks("sh"))
def test_commands(code, shell, worker, users_files, tmp_path):
    lines = [x for x in code.splitlines() if not any(re.match(start, x) for start in ELSEWHERE)]
    if not lines:
        pytest.skip("none of these commands can run in a test")
    for line in lines:
        shell(on_loopback(line, worker).replace("softmax_warp", "."))
        if "--torch" in line or "2> train.log" in line:  # The peers take seconds for each graph.
            assert "<GRAPH_EXPORT>" in (tmp_path / "train.log").read_text()
            (tmp_path / "train.log").write_text((tmp_path / "sample.log").read_text())


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, worker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if re.search(r"^return ", code, re.MULTILINE):
        formula = wick.parse(code)
        formula(*(torch.rand(2, 4) for _ in formula.inputs))
        return
    model = torch.nn.Linear(3, 3)
    params = list(model.parameters())
    grads, before = [torch.ones_like(p) for p in params], wick.stats()["fallbacks"]
    names = {"torch": torch, "wick": wick, "model": model, "params": params, "grads": grads}
    (tmp_path / "snippet.py").write_text(on_loopback(code, worker))
    exec(
        compile(on_loopback(code, worker), "snippet.py", "exec"),
        names | {"step": lambda: wick.foreach.add(grads, 1)},
    )
    assert wick.stats()["fallbacks"] == before


def test_the_chart_is_of_the_readmes_table(shell):
    drawn = shell("python", ROOT / "tools" / "chart.py")
    assert drawn == (ROOT / "docs" / "speed.svg").read_text() and drawn.count("wick, ") == 5
