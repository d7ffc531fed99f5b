"""Tensors and arrays of indices in `wick.fuse`: what only the tracer can spell."""

import eager
import numpy as np
import pytest
import torch
from indexing_cases import lines
from torch.nn import functional
from torch.testing import assert_close

import wick


def operands():
    shapes = {"x": (4, 5, 30, 3), "y": (5, 6, 3), "w": (5,)}
    indices = {"i": torch.tensor([7, -2, 0, 29, 3, 11]), "j": torch.tensor([[3], [-1]])}
    indices |= {
        "k": torch.tensor(2),
        "t": torch.randint(5, (4, 30, 3)),
        "m": torch.rand(4, 5) < 0.5,
    }
    return {name: torch.randn(shape) for name, shape in shapes.items()} | indices


def function_of(statement, names):
    scope = {"torch": torch, "np": np, "F": functional}
    exec(f"def function({', '.join(names)}):\n {statement}", scope)
    return scope["function"]


FOR_BOTH = lines("""
    return x[[3, 0, 3]]; return x[:, [1, -1], ::2, [0, 2]]; return x[1, :, i]; return x[j, 2, i]
    return x[..., i, None, :]; return x[None, j, ..., 0]; x[:, :, i] = y; x[:, :, i] += y
    x[j, :, i] = 1.5; x[j, :, i] = w[:, None]; x[j, 2, i] = y[0]
    x[..., i, 1] = y[None, None, ..., 0]
    x[:, k, i] = y[0]; x[k] = y[:, :1]; x[m] = 0; x[m] = y[0, 0]; x[:, [0, 4]] *= 2
    z = x * 2~ z[1:, :, i] = y~ return z; z = x * 2~ z[:, m[0]] = -1~ return z
""")
FOR_TENSORS = lines("""
    x[1, :, i] = y; x[k, :, i] = y; x[1, :, i.abs()] += y[0, 0]; x[m[0, 0]] = 2
    z = x * 2~ z[m, 2] = 3~ return z
    x.index_put_((j, j), y[0, 0], accumulate=True); x.scatter_(1, t[:, None], value=1.0)
    return F.cross_entropy(x, t); return F.cross_entropy(x[..., 0], t[..., 0], w, reduction="none")
    return F.nll_loss(x[..., 0, 0], t[:, 0, 0], ignore_index=2, reduction="sum")
    return F.cross_entropy(w, k); return F.embedding(t, y[:, 0], padding_idx=0)
""")
FOR_ARRAYS = lines("""
    x[1, :, i] = y.transpose(1, 0, 2); return x[k]; return w[k]; return w[t.astype("uint8")]
    return np.take(x, i); return x.take(j, axis=-2); return np.take_along_axis(x, t[:, None] - 2, 1)
    np.put_along_axis(x, t[:1, None] - 2, 7, 1); np.add.at(w, t, 1)
    np.subtract.at(x, (j, j), y[0, 0])
    np.maximum.at(w, t - 3, x[:, 0]); np.multiply.at(x, j, 2); x[:, :, i] = t[0, 0]
""")


def assert_agrees(statement, make_inputs):
    inputs, plain = make_inputs(), make_inputs()
    function = function_of(statement.replace("~", ";"), inputs)
    got = wick.fuse(function, strict=True)(*inputs.values())
    assert_close((got, inputs), (function(**plain), plain), msg=lambda text: f"{statement}: {text}")


def test_tensors(device):
    inputs = operands()
    for statement in FOR_BOTH + FOR_TENSORS:
        assert_agrees(statement, lambda: eager.copied(inputs, device))


def test_arrays():
    inputs = operands()
    for statement in FOR_BOTH + FOR_ARRAYS:
        assert_agrees(statement, lambda: {name: x.numpy().copy() for name, x in inputs.items()})


@pytest.mark.parametrize("statement", ["x[:, :, i + 1] = y", "x[4, :, i] = y", "x[i] += 1"])
def test_a_bad_index_raises_and_changes_nothing(statement):
    inputs = operands()
    before = inputs["x"].clone()
    with pytest.raises(IndexError):
        wick.fuse(function_of(statement, inputs))(*inputs.values())
    assert torch.equal(inputs["x"], before)


def test_a_tensor_of_no_dimensions_still_gives_a_view(falls_back):
    x = torch.zeros(3, 2)
    with falls_back("gives a view"):
        wick.fuse(lambda x, k: x[k])(x, torch.tensor(1)).add_(1)
    assert x.sum() == 2


def test_new_sizes_compile_nothing(device, counted):
    @wick.fuse
    def messages(out, x, source, target, weight):
        return out.index_add(0, target, x[source] * weight[:, None])

    def check(nodes, edges):
        x, weight = torch.randn(nodes, 32, device=device), torch.rand(edges, device=device)
        inputs = x, x + 1, *torch.randint(nodes, (2, edges), device=device), weight
        assert_close(messages(*inputs), messages.__wrapped__(*inputs))

    check(120, 700)
    with counted(compiles=0):
        check(100, 900)
