"""Real graphs, against PyTorch's own interpreter, which fuses nothing.

The logs in samples/ are always run. So are logs/*.log.xz and torchbench/*.ir in the folder that
WICK_CORPUS names, if it exists.
"""

import functools
import lzma
import math
import os
import re
from pathlib import Path

import eager
import pytest
import rule
import torch
from libwick import ROOT, Function, stats

CORPUS = ROOT / Path(os.environ.get("WICK_CORPUS", "build/corpus"))
FLOAT64 = 7  # As a ScalarType, like the next.
NARROWER_FLOATS = {5, 6, 15}
NORMS = {"softmax", "_softmax", "log_softmax", "layer_norm", "native_layer_norm", "rms_norm"}
REDUCTIONS = {"sum", "mean", "amax", "max", "var"}
# The operand that must be positive for a finite result.
NEEDS_POSITIVE = {
    **dict.fromkeys(["sqrt", "rsqrt", "log", "reciprocal", "pow"], 0),
    "div": 1,
    "batch_norm": 4,
    "native_batch_norm": 4,
}


def blocks(name, log):
    found = re.findall(r"^.*<GRAPH_EXPORT>\n(?s:.*?)</GRAPH_EXPORT>", log, re.MULTILINE)
    return [pytest.param(block, id=f"{name}-{i}") for i, block in enumerate(found)]


def all_graphs():
    for path in sorted(ROOT.glob("samples/*.log")):
        yield from blocks(f"sample-{path.stem}", path.read_text())
    if not CORPUS.is_dir():
        yield pytest.param("", id="corpus", marks=pytest.mark.skip(reason=f"no folder {CORPUS}"))
    for path in sorted(CORPUS.glob("logs/*.log.xz")):
        yield from blocks(path.name.split(".")[0], lzma.decompress(path.read_bytes()).decode())
    for path in sorted(CORPUS.glob("torchbench/*.ir")):
        yield pytest.param(path.read_text(), id=path.stem)


def pytorch_graph(text, device):
    """Cleans the text without wick's help, so that wick's reading of it is tested too."""
    if "<GRAPH_EXPORT>" in text:
        width = text.index("<GRAPH_EXPORT>")
        text = "".join(line[width:] + "\n" for line in text.splitlines()[1:-1])
    text = re.sub(r"(, scope: | # ).*", "", text).replace("cuda:0", device)
    constant = r" *(%.*) = prim::Constant\[value=<Tensor>\]\(\)\n"
    lifted = "".join(f", {value}" for value in re.findall(constant, text))
    return torch._C.parse_ir(re.sub(constant, "", text).replace("):\n", lifted + "):\n", 1))


def name_of(node):
    return node.kind().split("::")[1]


def positive_values(graph):
    """All that flows into an operand that must be positive."""
    names = set()
    for node in reversed(list(graph.nodes())):
        operands = [value.debugName() for value in node.inputs()]
        if any(value.debugName() in names for value in node.outputs()):
            names.update(operands)
        if name_of(node) in NEEDS_POSITIVE:
            names.add(operands[NEEDS_POSITIVE[name_of(node)]])
    return names


def sane_tensor(declared, is_positive, device):
    sizes, strides, dtype = declared.sizes(), declared.strides() or [], declared.dtype()
    extent = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    storage = torch.empty(max(extent, 0), dtype=dtype, device=device)
    if dtype.is_floating_point:
        storage.uniform_(*((0.5, 1.5) if is_positive else (-2, 2)))
    else:
        storage.random_(*((0, 2) if dtype == torch.bool else (1, 4)))
    return storage.as_strided(sizes, strides)


def sane_input(value, is_positive, device):
    if isinstance(value.type(), torch.TensorType):
        return sane_tensor(value.type(), is_positive, device)
    users = {name_of(use.user) for use in value.uses()}
    # With a negative alpha, a difference of positive values is positive.
    number = -1 if is_positive and "sub" in users else 2
    return {"bool": False, "int": number, "float": 3.0}[str(value.type())]


def interpret(graph, inputs):
    graph = graph.copy()
    graph.makeMultiOutputIntoTuple()
    torch._C._jit_pass_erase_shape_information(graph)
    results = torch._C._jit_interpret_graph(graph, tuple(inputs))
    return results if isinstance(results, tuple) else (results,)


def interpret_in_float64(graph, inputs, device):
    graph = graph.copy()
    for node in graph.findAllNodes("aten::to"):
        position = 2 if node.inputsSize() == 6 else 1
        if node.inputsAt(position).toIValue() in NARROWER_FLOATS:
            wide = graph.insertConstant(FLOAT64)
            wide.node().moveBefore(node)
            node.replaceInput(position, wide)
    return interpret(graph, eager.copied(inputs, device, widen=True))


def launches_allowed(graph, results):
    """One for a norm, or pointwise work, and one more for each other shape among the results."""
    names = [name_of(node) for node in graph.nodes()]
    norms = sum(name in NORMS for name in names)
    if norms > 1 or REDUCTIONS.intersection(names):
        return math.inf
    return len({result.numel() if norms else result.shape for result in results})


@pytest.mark.parametrize("text", list(all_graphs()))
def test_graph(device, text):
    graph = pytorch_graph(text, device)
    positive = positive_values(graph)
    inputs = [sane_input(value, value.debugName() in positive, device) for value in graph.inputs()]
    wanted = interpret(graph, inputs)
    assert all(result.isfinite().all() for result in wanted), "these inputs would prove nothing"

    before = stats().launches
    results = Function(text, device)(*inputs)
    launches = stats().launches - before

    exact = functools.cache(lambda: interpret_in_float64(graph, inputs, device))
    for i, (got, right) in enumerate(zip(results, wanted, strict=True)):
        found = rule.fault(got, right, lambda i=i: exact()[i])
        assert not found, f"result {i}: {found}"
    assert launches <= launches_allowed(graph, wanted)
