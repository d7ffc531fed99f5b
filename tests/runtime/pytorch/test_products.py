"""`vecdot`, by which the back end multiplies a few rows with a matrix, and what fuses with it."""

import pytest
import torch
from agree import assert_formula_agrees, dtype_params, refusal, sample
from eager import copied
from libwick import INVALID, UNSUPPORTED, Function, WickError
from torch.testing import assert_close

# x is [rows, 1, k], w and u are [n, k], b and r go with the results, and g with the sums.
FUSED = [
    "return vecdot(x, w)",
    "return silu(vecdot(rms_norm(x, [K], g, 1e-6), w) + b) * vecdot(rms_norm(x, [K], g, 1e-6), u)",
    "h = vecdot(layer_norm(x, [K], g), w) + r; return h, vecdot(h.unsqueeze(1), u.t()) + x[:, 0]",
    "return vecdot(softmax(x, 2), w * b.unsqueeze(1)) / w.abs().amax(1) + arange(N)",
    "r += vecdot(x.flip(2), w) * b[at]; return vecdot(x, u[at])",
]


def inputs_of(rows, n, k, dtype, is_transposed):
    shapes = {"x": (rows, 1, k), "b": (n,), "r": (rows, n), "g": (k,)}
    matrices = {
        x: sample((k, n), dtype).t() if is_transposed else sample((n, k), dtype) for x in "wu"
    }
    others = {name: sample(shape, dtype) for name, shape in shapes.items()}
    return matrices | others | {"at": torch.randint(n, (n,))}


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("rows", "n", "k", "dtype", "is_transposed"),
    [
        (2, 70, 136, torch.float32, False),
        slow(1, 1100, 72, torch.bfloat16, False),
        slow(3, 72, 2100, torch.float16, True),
        slow(9, 33, 45, torch.float64, True),
    ],
    ids=str,
)
@pytest.mark.parametrize("formula", FUSED, ids=range(len(FUSED)))
def test_with_its_neighbours(device, formula, rows, n, k, dtype, is_transposed):
    formula = formula.replace("K", str(k)).replace("N", str(n))
    assert_formula_agrees(formula, inputs_of(rows, n, k, dtype, is_transposed), device)


def test_an_update_of_its_own_rows_waits_for_all_their_readers(device):
    inputs = {"x": sample((2, 300)), "w": sample((300, 300))}
    assert_formula_agrees("x += vecdot(softmax(x, 1).unsqueeze(1), w)", inputs, device)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", dtype_params([torch.float32, torch.float64]))
def test_pytorchs_samples(device, dtype):
    from torch.testing._internal.opinfo.definitions.linalg import op_db

    (info,) = (x for x in op_db if x.name == "linalg.vecdot")
    for each in info.sample_inputs("cpu", dtype):
        function = Function(f"return vecdot(x, y, {each.kwargs.get('dim', -1)})", device)
        (got,) = function(each.input.to(device), each.args[0].to(device))
        assert_close(got.cpu(), info(each.input, *each.args, **each.kwargs), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("x", "y", "dim"),
    [
        (torch.ones(3), torch.ones(1), 0),
        (torch.ones(2, 3), torch.ones(2, 4), 0),
        (torch.ones(2, 3), torch.ones(3), 2),
        (torch.ones(3), torch.ones(3).double(), 0),
        (torch.ones(3).long(), torch.ones(3).long(), 0),
    ],
    ids=["two vectors", "shapes", "axis", "dtypes", "integers"],
)
def test_it_refuses_what_eager_does(device, x, y, dim):
    with pytest.raises((RuntimeError, IndexError)):
        torch.linalg.vecdot(x, y, dim=dim)
    error = refusal(f"vecdot(x, y, {dim})", copied({"x": x, "y": y}, device), device)
    assert isinstance(error, WickError) and error.status == INVALID


def test_complex_numbers_are_left_to_pytorch(device):
    x = torch.ones(3, dtype=torch.complex64, device=device)
    assert refusal("vecdot(x, x)", {"x": x}, device).status == UNSUPPORTED
