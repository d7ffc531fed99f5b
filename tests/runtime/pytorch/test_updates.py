"""In-place operators, and results that go in the caller's tensors."""

import cases
import eager
import pytest
import torch
from agree import assert_formula_agrees, dtype_params, sample
from libwick import INVALID, Function, WickError

FORMULAS = [
    "x += y; x *= 0.5; x -= 1; x /= 3; return x",
    "x **= 2; x %= 1.5; y //= 0.25",
    "x.mul_(0.9).add_(y, alpha=0.1); y.clamp_(min=0).sqrt_()",
    "old = x.clone(); x.copy_(y); y.copy_(old)",
    "before = x * 2; x.zero_(); return before, x + y",
    "row = x[0]; x += y; return row * 2",
    "x -= x.mean(-1, keepdim=True)",
    "x /= x.norm()",
    "x.lerp_(y[0].type_as(x), 0.25); y.fill_(3)",
]


@pytest.mark.parametrize("dtype", dtype_params([torch.float32, torch.float64], [torch.float32]))
@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas(device, formula, dtype):
    assert_formula_agrees(formula, {"x": sample((9, 67), dtype), "y": sample((9, 67))}, device)


def test_integers(device):
    inputs = {"x": sample((67,), torch.int16), "y": sample((67,), torch.int64)}
    assert_formula_agrees("x <<= 3; x |= y; x ^= 5; x &= 127; x >>= 1; x *= 999", inputs, device)


@pytest.mark.parametrize(
    "view",
    [lambda x: x[1:-1, 3:-5], lambda x: x[:, ::3], lambda x: x.T, lambda x: x[4, 4]],
    ids=["inner", "strided", "transposed", "element"],
)
def test_only_the_view_is_written(device, view):
    x = view(sample((9, 67), torch.bfloat16))
    assert_formula_agrees("x += y", {"x": x, "y": sample(x.shape)}, device)


@pytest.mark.parametrize("found_inf", [0.0, 1.0])
def test_a_flag_on_the_device_skips_the_update(device, found_inf):
    inputs = {"found_inf": torch.tensor(found_inf), "p": sample((67,)), "g": sample((67,))}
    assert_formula_agrees(cases.SKIPPABLE_STEP, inputs, device)


def test_a_result_takes_the_layout_and_dtype_it_is_given(device):
    x = sample((9, 67)).to(device)
    target = torch.zeros(67, 9, dtype=torch.float64, device=device).T
    Function("-x", device).call([x, target])
    assert torch.equal(target, -x.double())


@pytest.mark.parametrize(
    ("make_target", "other"),
    [
        (lambda ones: ones.long(), 0.5),
        (lambda ones: ones[:1].expand(4), 1),
        (lambda ones: ones, torch.ones(2, 4)),
    ],
    ids=["float into integer", "stride of 0", "larger shape"],
)
def test_what_eager_refuses_changes_nothing(device, make_target, other):
    first, target = torch.ones(4, device=device), make_target(torch.ones(4, device=device))
    other = other.to(device) if isinstance(other, torch.Tensor) else other
    with pytest.raises(RuntimeError):
        target += other
    with pytest.raises(WickError) as refusal:
        Function("a += 1; x += y", device).call([first, target, other])
    assert refusal.value.status == INVALID
    assert (first == 1).all()
    assert (target == 1).all()


@pytest.mark.parametrize(
    "formula",
    [
        "a *= 0.5; b *= 0.5; return a",
        "a += 1; return b * 1",
        "old = b * 1; a += b; return old, b.sum()",
    ],
)
def test_one_tensor_under_two_names(device, formula):
    function, x = Function(formula, device), sample((67,))
    ours = x.to(device, copy=True)
    function(ours.clone(), ours.clone())
    results = function(ours, ours)
    wanted = eager.run_position(formula, {"a": x, "b": x}, [])
    torch.testing.assert_close([ours, *results], [x, *wanted], check_device=False)


@pytest.mark.parametrize(
    "part", ["h[1]", "h", "h.mT[1:, ::2]", "h.flatten(0, 1)[5:]", "h[None, 0, 2]"]
)
@pytest.mark.parametrize("whole", ["(x * 2).chunk(2, -1)[1]", "(x * 2)[:, :, 1::2]"])
def test_a_view_of_a_result_shares_its_memory(device, whole, part):
    formula, x = f"h = {whole}; return {part}, h", sample((3, 4, 6))
    ours, (theirs,) = Function(formula, device)(x.to(device)), eager.run(formula, {"x": x})[0]
    for view, _ in (ours, theirs):
        view.add_(100)
    torch.testing.assert_close(ours, list(theirs), check_device=False)
