"""Lookups, scatters and bags: their values, skewed keys, updates in place, and bad indices."""

import eager
import indexing_cases
import pytest
import torch
from agree import assert_expressions_agree, assert_formula_agrees, dtype_params, sample
from libwick import DTYPES, OUT_OF_RANGE, UNSUPPORTED, Function, WickError, stats
from samples import FLOAT_DTYPES


@pytest.fixture(autouse=True)
def _one_thread():
    """With more, any of equal indices may be the one that sets a place in eager."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("dtype", dtype_params(DTYPES, [torch.bfloat16]))
def test_lookups(device, dtype):
    assert_expressions_agree(indexing_cases.LOOKUPS, indexing_cases.lookup_inputs(dtype), device)


@pytest.mark.parametrize("dtype", dtype_params(DTYPES, [torch.int8, torch.float32]))
def test_scatters(device, dtype):
    expressions = [*indexing_cases.SCATTERS, indexing_cases.SORTED_BEFOREHAND]
    optional = [x for x in expressions if dtype.is_complex and "_reduce" in x]
    assert_expressions_agree(expressions, indexing_cases.scatter_inputs(dtype), device, optional)


@pytest.mark.parametrize("dtype", dtype_params(FLOAT_DTYPES, [torch.float32]))
@pytest.mark.parametrize("family", ["bags", "image_losses"])
def test_bags_and_losses(device, family, dtype):
    expressions, make_inputs = indexing_cases.FAMILIES[family]
    assert_expressions_agree(expressions, make_inputs(dtype), device)


def test_a_bags_maximum_counts_only_a_first_nan(device):
    inputs = indexing_cases.bag_inputs(torch.float32)
    inputs["w"][::3, ::2] = torch.nan
    inputs["w"][1::3, ::5] = -torch.inf
    assert_expressions_agree([x for x in indexing_cases.BAGS if "max" in x], inputs, device)


def skewed(length, count):
    """Runs of every order of magnitude, in a random order."""
    return (count * torch.rand(length) ** 12).long()


@pytest.mark.parametrize("length", [257, 5000, pytest.param(300_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("keys", [skewed, lambda n, count: torch.full([n], count - 1)])
def test_most_keys_may_be_equal(device, keys, length):
    """The sums are of integers, so a row that is lost or added twice shows."""
    inputs = {"x": sample((700, 5), torch.int64), "y": torch.randint(-(10**6), 10**6, (length, 5))}
    inputs["i"] = keys(length, 700)
    expressions = indexing_cases.lines("""
        x.index_add(0, i, y); x.index_copy(0, i, y); x.index_reduce(0, i, y, 'amin')
        x.mT.scatter_add(1, (i + y.mT % 2) % 700, y.mT); segments(i - 3, 600)
        x.index_add(0, with_segments(i, segments(i, 700, torch.int32)), y)
    """)
    assert_expressions_agree(expressions, inputs, device)


def test_long_bags(device):
    inputs = {"w": sample((50, 9)), "i": torch.randint(50, (20_000,))}
    inputs["o"] = torch.tensor([0, 0, 31, 32, 97, 9000, 9001, 19_999])
    modes = ("'sum'", "'max'", "'mean', padding_idx=7")
    assert_expressions_agree([f"embedding_bag(i, w, o, mode={x})" for x in modes], inputs, device)


def test_a_sum_has_the_same_bits_every_time(device):
    function = Function("x.index_add(0, i, y)", device)
    inputs = sample((300, 16)), skewed(30_000, 300), sample((30_000, 16))
    first, second = (function(*(x.to(device, copy=True) for x in inputs))[0] for _ in range(2))
    assert torch.equal(first, second)


def test_places_that_no_index_names_keep_their_bits(device):
    x = torch.tensor([-0.0, torch.nan, 1.0] * 30, device=device)
    for length in (1, 20, 200):
        i, y = torch.full([length], 2, device=device), torch.ones(length, device=device)
        (result,) = Function("x.index_add(0, i, y)", device)(x, i, y)
        assert result[2] == 1 + length
        result[2] = 1
        assert torch.equal(result.view(torch.int32), x.view(torch.int32))


UPDATES = indexing_cases.lines("""
    x[:, i] = y; x[:, i] += y; x[j, :, j] = 2.5; x[..., i, :] *= y[0]; x.index_add_(1, i, y)
    x.index_reduce_(1, i, y, 'mean'); x.scatter_(1, e, y); x.scatter_add_(1, e, y)
    x.index_fill_(1, i, 7); x.copy_(x.index_copy(1, i, x[:, i + 1]))
""")


@pytest.mark.parametrize("dtype", dtype_params([torch.bfloat16, torch.float32], [torch.float32]))
@pytest.mark.parametrize("length", [1, 9, 70, pytest.param(300, marks=pytest.mark.wide)])
def test_updates(device, length, dtype):
    inputs = {"x": sample((3, 1300, 4), dtype), "y": sample((3, length, 4), dtype)}
    inputs |= {"i": skewed(length, 1299), "j": torch.randint(3, (length,))}
    inputs["e"] = skewed(12 * length, 1300).view(3, length, 4)
    for update in UPDATES:
        formula = f"{update}; return"
        names = Function(formula, device).input_names
        assert_formula_agrees(formula, {name: inputs[name] for name in names}, device)
    del inputs["j"], inputs["e"]
    assert_formula_agrees(
        "x[:, i] = y; x.index_add_(1, i + 1, y); return x[:, i] + 1", inputs, device
    )


@pytest.mark.parametrize("length", [1, 9, 300])
@pytest.mark.parametrize("update", ["x[i] = y", "x.index_add_(0, i, y)"])
def test_an_update_of_few_rows_writes_no_others(monkeypatch, capfd, update, length):
    """No loop of its plan is as long as the table."""
    x, i = torch.zeros(54_321, 8), torch.randint(54_321, (length,))
    monkeypatch.setenv("WICK_LOG", "plan")
    Function(f"{update}; return", "cpu")(x, i, torch.ones(length, 8))
    loops = [line for line in capfd.readouterr().err.splitlines() if " program " in line]
    assert loops and not [x for x in loops if any(n in x for n in ("54321", "54322", "434568"))]
    assert x[i].min() >= 1


def test_lists_of_scatters_share_their_launches(device):
    def launches(positions):
        inputs = {"x": [sample((20 + 8 * n, 3)) for n in range(positions)]}
        inputs |= {"i": [torch.randint(20, (104 + 8 * n,)) for n in range(positions)]}
        inputs |= {"y": [sample((104 + 8 * n, 3)) for n in range(positions)]}
        before = stats().launches
        assert_formula_agrees("return x.index_add(0, i, y)", inputs, device)
        return stats().launches - before

    assert launches(5) == launches(2)


def test_a_tensor_of_over_2_to_the_31_elements(device):
    """Few of its pages are ever touched."""
    x = torch.empty(2**21 + 3, 1024, dtype=torch.uint8, device=device)
    for length in (2, 200):
        i = len(x) - 1 - torch.arange(length, device=device)
        y = sample((length, 1024), torch.uint8).to(device)
        Function("x[i] = y; return", device)(x, i, y)
        Function("x.index_add_(0, i, y); return", device)(x, i, y)
        rows, last = Function("x[i], x.take(1024 * i + 5)", device)(x, i)
        assert torch.equal(x[-length:].flip(0), 2 * y)
        assert torch.equal(rows, 2 * y) and torch.equal(last, 2 * y[:, 5])


WITH_BAD_INDICES = indexing_cases.lines("""
    x[i] = y; x.index_add_(0, i, y); x.index_copy_(0, i, y); x.scatter_(0, i[:, None], y)
    x[0 * i, i] = 1; x += x[i].sum(); x += embedding(i, x).sum(); x += embedding_bag(i[None], x)
""")


@pytest.mark.parametrize("length", [2, 100])
@pytest.mark.parametrize("bad", [500, -501, 2**40 + 1])
def test_a_bad_index_is_an_error_and_updates_nothing(device, bad, length):
    inputs = {"x": sample((500, 3)), "y": sample((length, 3)), "i": torch.randint(3, (length,))}
    good = eager.copied(inputs, device)
    inputs["i"][1] = bad
    for formula in WITH_BAD_INDICES:
        function, given = Function(f"{formula}; return", device), eager.copied(inputs, device)
        with pytest.raises(WickError, match=f"the index {bad} is out of range") as raised:
            function(*function.in_order(given))
            assert device == "cuda" and torch.equal(given["x"].cpu(), inputs["x"])
            function(*function.in_order(good))  # A GPU reports it at the next call.
        assert raised.value.status == OUT_OF_RANGE
        assert torch.equal(given["x"].cpu(), inputs["x"]), formula


def test_no_index_is_read_where_no_element_moves(device):
    inputs = {"x": sample((3, 0)), "y": sample((2, 0)), "i": torch.tensor([1, 7])}
    assert_formula_agrees(
        "return x[i], x.index_add(0, i, y), x.index_fill(0, i, 1)", inputs, device
    )


@pytest.mark.parametrize("offsets", [[1, 2], [0, 3, 2], [0, 9], [0, -1]])
def test_offsets_must_be_in_order(offsets):
    with pytest.raises(WickError, match="out of range"):
        Function("embedding_bag(i, w, o)", "cpu")(
            torch.arange(4), torch.ones(4, 2), torch.tensor(offsets)
        )


def test_segments_may_be_anything():
    function = Function("x.index_add(0, with_segments(i, s), y)", "cpu")
    garbage = torch.randint(-(2**62), 2**62, (1000 + 11,))
    (result,) = function(torch.ones(10), torch.randint(10, (1000,)), garbage, torch.zeros(1000))
    assert torch.equal(result, torch.ones(10))


@pytest.mark.parametrize("formula", ["x[x > 0]", "x[x > 0] = x", "x[None][i, i[0]]"])
def test_what_depends_on_a_masks_count_or_on_pythons_rules_is_unsupported(formula):
    function = Function(formula, "cpu")
    with pytest.raises(WickError) as raised:
        function(*function.in_order({"x": torch.ones(3), "i": torch.zeros(2, dtype=torch.int64)}))
    assert raised.value.status == UNSUPPORTED


@pytest.mark.parametrize("length", [200, 255, 300])
def test_a_mean_of_integers_counts_in_their_dtype(device, length):
    inputs = {"x": sample((3,), torch.int8), "y": sample((length,), torch.int8)}
    inputs["i"] = torch.ones(length, dtype=torch.int64)
    assert_expressions_agree(["x.scatter_reduce(0, i, y, 'mean')"], inputs, device)


OVERLAPPING = indexing_cases.lines("""
    x[i] = x; x[i] = x[0]; x.index_add_(0, i, x); x.index_copy_(0, i, x); x.scatter_(0, x, 1)
    x.scatter_add_(0, i[None], x); x[x[0]] = 1; x.index_fill_(0, x[1], 1)
""")


@pytest.mark.parametrize("update", OVERLAPPING)
def test_a_scatter_in_place_refuses_operands_in_its_own_memory(update):
    inputs = {"x": torch.tensor([[1, 0], [0, 1]]), "i": torch.tensor([1, 0])}
    with pytest.raises(RuntimeError, match="single memory location"):
        exec(update, {}, inputs)
    function = Function(f"{update}; return", "cpu")
    with pytest.raises(WickError, match="shares memory"):
        function(*function.in_order(inputs))
