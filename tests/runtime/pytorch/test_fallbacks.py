"""Every operator's fallback: PyTorch loads it, wick reads it, and both agree with the call."""

import itertools

import block_cases
import cases
import eager
import pytest
import rule
import samples
import torch
from agree import eager_accepts, refusal, sample
from libwick import FLOAT8S, Function
from torch.utils.jit import log_extract

_names = itertools.count()


@pytest.fixture
def logged(monkeypatch, capfd, tmp_path):
    """Runs a formula. Gives its results, and the one block that it logs."""

    def run(formula, inputs, device):
        # A block is logged once in a process, so each gets an input that no other has.
        unused = f"unused{next(_names)}"
        formula = f"ignored = {unused}\n{formula}"
        function = Function(formula, device)
        with monkeypatch.context() as patch:
            patch.setenv("WICK_LOG", "fallbacks")
            given = {unused: torch.zeros(1, device=device), **inputs}
            results = function(*function.in_order(given))
        (tmp_path / "log").write_text("a progress bar with no end: 50%" + capfd.readouterr().err)
        (block,) = log_extract.extract_ir(tmp_path / "log")
        return results, block, function.in_order(given)

    return run


def flat(values):
    return [x for value in values for x in (value if isinstance(value, list) else [value])]


def tensors(values):
    return [x for x in flat(values) if isinstance(x, torch.Tensor)]


def in_pytorch(block, inputs):
    function, _ = log_extract.load_graph_and_inputs(block)
    with log_extract.no_fuser():
        results = function(*inputs)
    return results if isinstance(results, tuple) else [results]


def assert_round_trip(logged, formula, inputs, device="cpu", labels=(), updated=()):
    own = eager.copied(inputs, device)
    results, block, given = logged(formula, own, device)
    names = Function(formula, device).input_names
    original = [given[0], *(inputs[name] for name in names)]
    fresh = lambda **options: tensors(eager.copied(original, device, **options))  # noqa: E731
    theirs, again = in_pytorch(block, fresh()), Function(block, device)(*fresh())
    wanted = flat([*results, *(own[name] for name in updated)])
    faults = []
    for i, (got, right, reread) in enumerate(zip(wanted, theirs, again, strict=True)):
        exact = lambda i=i: in_pytorch(block, fresh(widen=True))[i]  # noqa: E731
        assert (got.dtype, got.shape) == (right.dtype, right.shape) == (reread.dtype, reread.shape)
        found = rule.value_fault(got, right, exact) or rule.value_fault(reread, right, exact)
        faults += [f"{labels[i] if labels else i}: {found}"] * bool(found)
    assert not faults
    return block


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_float8_and_bit_casts(logged, dtype):
    casts = (
        f"y = (x * q.float()).to({dtype}); return y.float(), y.view(torch.uint8), x.view(i.dtype)"
    )
    inputs = {"x": sample((3, 4)), "q": sample((3, 4)).to(dtype), "i": sample((1,), torch.int16)}
    assert_round_trip(logged, casts, inputs)
    assert_round_trip(logged, cases.BIT_CAST, inputs)


FAMILIES = {
    "elements": (cases.ON_ELEMENTS + cases.POINTWISE_GRADIENTS, samples.ordinary_inputs),
    "axes": (cases.ON_AXES, samples.axis_inputs),
    "gradients": (cases.NORM_GRADIENTS, samples.gradient_inputs),
    "gathers": (cases.GATHERS + cases.LOSSES, samples.index_inputs),
    "views": (cases.VIEWS + cases.COPIES + cases.CREATION, samples.view_inputs),
    **cases.FAMILIES,
}


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        *((family, torch.float32) for family in FAMILIES),
        *(("elements", x) for x in (torch.bool, torch.int32, torch.bfloat16, torch.complex64)),
        ("axes", torch.int64),
    ],
)
def test_every_operator(logged, family, dtype):
    expressions, make_inputs = FAMILIES[family]
    inputs = make_inputs(dtype)
    runnable = [
        x for x in expressions if eager_accepts(x, inputs) and not refusal(x, inputs, "cpu")
    ]
    for start in range(0, len(runnable), 16):
        some = runnable[start : start + 16]
        assert_round_trip(logged, f"return {', '.join(some)}", inputs, labels=some)


def test_every_update(logged):
    inputs = samples.ordinary_inputs(torch.float32)
    unary = [x.removesuffix("(x)") for x in cases.POINTWISE if x.endswith("(x)")]
    for name in [x for x in unary if not refusal(f"x.{x}_()", inputs, "cpu")]:
        assert_round_trip(logged, f"x.{name}_()", inputs, updated="x")
    for formula in ("x.maximum_(y)", "x.lerp_(y, 0.25)", "x.addcmul_(y, z, value=y[0, 0])"):
        assert_round_trip(logged, formula, inputs, updated="x")


@pytest.mark.parametrize("total", cases.TOTALS)
def test_a_total_becomes_operators_that_pytorch_has(logged, total):
    lists = {"x": [sample((3, 4)), sample((0,)), sample((7,)), sample(())]}
    assert "total" not in assert_round_trip(logged, f"return {total}, x - {total}", lists)


@pytest.mark.parametrize("found_inf", [0.0, 1.0])
def test_a_skip(logged, found_inf):
    lists = {name: [sample((5,)), sample((2, 3))] for name in "pg"}
    formula = f"{cases.SKIPPABLE_STEP}; return p + 0"
    _, block, given = logged(
        formula, eager.copied(lists) | {"found_inf": torch.tensor(found_inf)}, "cpu"
    )
    updated = in_pytorch(block, [*given[:2], *eager.copied(lists["p"]), *lists["g"]])[2:]
    torch.testing.assert_close(list(updated), given[2])


def test_a_step_over_lists_on_each_device(logged, device):
    lists = {name: [sample((300,)), sample((4, 5)).mT] for name in "pg"}
    formula = "norm = total(g * g).sqrt(); p -= lr * g / norm.clamp(min=1.0); return norm"
    block = assert_round_trip(logged, formula, lists | {"lr": [0.5, 0.25]}, device, updated="p")
    assert f"Float(5, 4, strides=[1, 5], requires_grad=0, device={device}" in block


def test_a_softmax_stays_one_softmax(logged):
    _, block, _ = logged("return softmax(x * 0.125, -1)", {"x": sample((3, 5))}, "cpu")
    assert block.count("aten::softmax") == 1 and "aten::exp" not in block


def test_a_variance_keeps_an_axis_that_follows_its_flag(logged):
    assert_round_trip(logged, "return x.var(False, 1)", {"x": sample((3, 5))})


def test_numbers_that_have_no_literal(logged):
    formula = "return where(x > 0, x, nan), x.clamp(max=inf), x.masked_fill(x < 0, -inf), x * 1e-30"
    formula += ", x * (1 - 2j), x.double() * 1e-320 * 1e300"
    assert_round_trip(logged, formula, {"x": sample((9,))})


@pytest.mark.parametrize("formula", [*cases.RANDOM, cases.DROPOUT, cases.ROUNDED_AT_RANDOM])
def test_random_operators_lose_their_seeds(logged, formula):
    inputs = {"x": sample((100, 1000)), "s": 12345, "p": 0.5}
    results, block, _ = logged(
        formula if "return" in formula else f"return {formula}", inputs, "cpu"
    )
    assert "12345" not in block
    theirs = in_pytorch(block, log_extract.load_graph_and_inputs(block)[1])
    assert [(x.dtype, x.shape) for x in theirs] == [(x.dtype, x.shape) for x in results]


def test_indices_may_be_whatever_was_in_memory(logged):
    inputs = samples.index_inputs(torch.float32)
    _, block, given = logged(f"return {cases.GATHERS[0]}, {', '.join(cases.LOSSES)}", inputs, "cpu")
    in_pytorch(block, [x if x.is_floating_point() else x * 10**9 - 10**9 for x in given])


@pytest.mark.parametrize("family", ["lookups", "scatters"])
def test_so_may_those_of_lookups_and_scatters(logged, family):
    expressions, make_inputs = cases.FAMILIES[family]
    _, block, given = logged(f"return {', '.join(expressions)}", make_inputs(torch.float32), "cpu")
    in_pytorch(block, [x * 10**9 - 10**9 if x.dtype == torch.int64 else x for x in given])


def test_indexed_updates(logged):
    inputs = cases.indexing_cases.scatter_inputs(torch.float32)
    for formula in ("x[..., i, :] += y[:, :1]", "x[c] = 2", "x.scatter_add_(1, e, y)"):
        assert_round_trip(logged, f"{formula}; return", inputs, updated="x")


def test_segments_are_a_stable_sort(logged):
    inputs = cases.indexing_cases.scatter_inputs(torch.float32)
    formula = f"return segments(e - 2, 20, int32), {cases.indexing_cases.SORTED_BEFOREHAND}"
    results, block, given = logged(formula, inputs, "cpu")
    torch.testing.assert_close(list(in_pytorch(block, given)), list(results))


def test_integer_divisors_may_be_zeros(logged):
    inputs = samples.ordinary_inputs(torch.int64)
    _, block, given = logged(
        "return x // d, x % d, div(x, d, rounding_mode='trunc')", inputs, "cpu"
    )
    in_pytorch(block, [x * 0 for x in given])


def test_blocks(logged):
    inputs = block_cases.block_inputs(torch.int16)
    assert_round_trip(logged, f"return {', '.join(block_cases.BLOCKS)}", inputs)
