"""wick.fuse on NumPy's arrays gives NumPy's answers."""

import operator
import warnings

import cases
import numpy as np
import pytest
from plain import assert_as_plain

import wick

EXPRESSIONS = cases.lines("""
    x + y; x - 2; 2.5 * x; x / y; x // y; x % y; x ** 2; -x; abs(x); x < y; x == 2; x * f; x + i
    x / 3; np.exp(x); np.tanh(y); np.sqrt(y); np.log1p(y); np.maximum(x, y); np.minimum(x, 0)
    np.sign(x); np.floor(x); np.rint(x); np.arctan2(x, y); np.square(x); np.isnan(x); np.power(y, n)
    np.logical_and(x, y); (x > 0) & (y > 2); x * np.sqrt(n); x * np.float32(2); x * np.sqrt(2.0)
    np.where(x > 0, x, 0); np.where(x > 0, 1.5, i); np.clip(x, -1, 2); x.clip(0.5, None); x.sum()
    x.sum(axis=0); np.sum(x, -1, keepdims=True); x.mean(1); x.max(axis=1); np.min(x); x.var(0)
    np.std(x, axis=1, ddof=1); x.argmax(1); (x > 0).any(0); np.linalg.norm(x, axis=1); x.T + 1
    x.astype(np.float16); x.reshape(-1, 2) * 2; x[1:, ::2] + 1; np.concatenate([x, f], axis=1)
    np.stack([x, y]); np.zeros_like(x); np.full_like(x, 3); np.expand_dims(x, 0) * 1; x / x.size
    np.add.reduce(x); x * np.arange(6); x + np.ones(x.shape[1], np.float32); x.transpose(1, 0) * 2
    np.multiply(x, y, out=x.copy()); x.flatten(); x * n; (x > 0).sum(); x * n / (n + 1)
    np.asarray(x) + 1; np.nan_to_num(x); x * [1, 2, 3, 4, 5, 6]; x > -100_000; x * np.isscalar(n)
    np.cumsum(y); x.cumsum(1); (x > 0).cumsum(axis=0); np.cumprod(y, 0, float); x.sum().cumsum()
""")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int16"])
def test_expressions(dtype):
    draw = np.random.default_rng(0).uniform
    x, y = draw(-4, 4, (5, 6)).astype(dtype), draw(1, 5, (5, 6)).astype(dtype)
    inputs = x, y, draw(size=(5, 6)).astype("float32"), np.arange(6), 3
    for expression in EXPRESSIONS:
        function = eval(f"lambda x, y, f, i, n: {expression}", {"np": np})
        got, wanted = wick.fuse(function)(*inputs), function(*inputs)
        assert (type(got), got.dtype) == (type(wanted), wanted.dtype), expression
        np.testing.assert_allclose(got, wanted, rtol=2e-6, atol=2e-6, err_msg=expression)


def test_the_sign_of_nan_is_nan():
    assert np.isnan(wick.fuse(lambda x: np.sign(x))(np.array([np.nan])))


def test_lists_in_place_in_any_layout(counted):
    @wick.fuse
    def clipped_sgd(p, g, lr):
        p -= lr * g / np.maximum(np.sqrt(wick.total(g * g)), 1.0)

    whole = np.zeros((4, 6))
    params = [np.zeros((2, 3), order="F"), whole[::-2, 1::2]]
    clipped_sgd(params, [np.full((2, 3), 2.0)] * 2, 48**0.5)
    np.testing.assert_allclose(params, -2)
    assert whole.sum() == pytest.approx(-12)


def test_a_view_shares_memory():
    x = np.arange(12.0).reshape(3, 4)[::-1]
    view = wick.fuse(lambda x: x[1:, 2])(x)
    assert view.tolist() == [6, 2] and np.shares_memory(view, x)


@pytest.mark.parametrize(
    "array",
    [
        np.ones(3, "uint16"),
        np.ones(3, ">f4"),
        np.ma.masked_equal([1, 2], 2),
        np.ones(3, "object"),
        np.zeros(3, "i1, f4")["f1"],
    ],
)
def test_other_arrays_run_in_numpy(array, falls_back):
    with falls_back(""):
        got = wick.fuse(lambda x: x + x)(array)
    assert repr(got) == repr(array + array)


def test_an_update_keeps_to_numpys_casting():
    def halve(x):
        x *= 0.5

    x = np.ones(3, int)
    with pytest.raises(TypeError, match="Cannot cast"):
        wick.fuse(halve)(x)


def test_scalars_and_constants_are_values():
    def function(x):
        x, weights = x.copy(), np.ones(2)
        first, total = x[0], x.sum()
        saved, before = total, x * weights
        x *= 2
        total += 1
        weights *= 3
        return x / first + saved + total + before + x * weights

    np.testing.assert_array_equal(wick.fuse(function)(np.array([1.0, 2.0])), [16, 25])


def test_what_only_numpy_allows_runs_in_it(falls_back):
    with falls_back("step"):
        assert wick.fuse(lambda x: x[::-1] * 2)(np.arange(3)).tolist() == [4, 2, 0]


@pytest.mark.parametrize("bounds", [(0, 256), (-5, 300), (-1, 2.5), (1, 5)])
def test_clipping_to_bounds_that_the_dtype_cannot_hold(bounds):
    x = np.uint8([0, 1, 9])
    got = wick.fuse(lambda x, low, high: np.clip(x, low, high))(x, *bounds)
    np.testing.assert_array_equal(got, np.clip(x, *bounds), strict=True)


def test_unary_plus_copies():
    def function(x):
        y = +x
        x += 1
        return y

    assert wick.fuse(function)(np.zeros(2)).tolist() == [0, 0]


@pytest.mark.parametrize("function", [lambda x: np.round(x, -1), lambda x: np.squeeze(x, 0)])
def test_what_would_be_wrong_is_not_fused(function):
    with pytest.raises(wick.CannotFuse):
        wick.fuse(function, strict=True)(np.array([14, 26]))


def test_a_formula_does_not_round_integers_to_tens():
    rounded = wick.parse("return round(x, places)", strict=True)
    assert rounded(np.array([14, 26]), 0).tolist() == [14, 26]
    assert wick.fuse(lambda x: np.round(x, 1))(np.array([14, 26])).tolist() == [14, 26]
    with pytest.raises(wick.InvalidArgument, match="as in PyTorch"):
        rounded(np.array([14, 26]), 1)
    with pytest.raises(wick.CannotFuse, match="tens"):
        rounded(np.array([14, 26]), -1)


def function_of(statement, parameters):
    scope = {"np": np}
    exec(f"def function({parameters}): {statement}", scope)
    return scope["function"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "statement",
    cases.lines("""
        return x + n; return n - x; return x * n; return x // n; return x % n; return x & n
        return x ** n; return x / n; return x < n; return np.maximum(x, n); return x.clip(n, None)
        return np.clip(x, 1, n); return np.full_like(x, n); x[...] = n; x.fill(n); x += n
        x[x > 1] = n; return np.fmod(x, n); return x + 300; return x * (x.size * 50)
    """),
)
def test_a_number_beside_an_array(statement, falls_back):
    function = function_of(statement, "x, n")
    fused = wick.fuse(function)
    for dtype in ("uint8", "int16", "int64", "float32", "bool"):
        for n in (2, 0, 300, -1, 2**40, 10**20, 2.5, 2):
            with falls_back("", calls=None):
                assert_as_plain(
                    function,
                    lambda n=n, dtype=dtype: (np.array([0, 1, 3], dtype), n),
                    fused=fused,
                    fuses=n in (0, 2) and dtype != "bool",
                )


@pytest.mark.parametrize("function", [lambda a, b: a**b, lambda a, b: np.power(2, b) + a])
def test_an_array_of_integer_exponents(function):
    fused = wick.fuse(function)
    for exponents in ([2, 0], [2, -1], [1, 3]):
        assert_as_plain(function, lambda e=exponents: (np.array([2, 3]), np.array(e)), fused=fused)


@pytest.mark.parametrize(
    "function", [lambda m: m**2, lambda m: m**3, lambda m: np.power(m, 2), lambda m: m.any() ** 2]
)
def test_powers_of_bools(function):
    assert_as_plain(function, lambda: (np.array([True, False]),))


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod, np.fmod])
def test_integers_divided_by_zero_give_zero_and_a_warning(function):
    fused, a = wick.fuse(lambda a, b: function(a, b), strict=True), np.array([7, -7, 9])
    for b in (np.array([2, 0, -4]), 0):
        with pytest.warns(RuntimeWarning, match="divide by zero"):
            got = fused(a, b)
        with np.errstate(divide="ignore"), warnings.catch_warnings(action="error"):
            assert got.tolist() == fused(a, b).tolist() == function(a, b).tolist()
    with warnings.catch_warnings(record=True) as seen:
        assert fused(a, a).tolist() == function(a, a).tolist()
    assert not seen


FAULTS = [
    (lambda x: 1 / x, 0.0),
    (lambda x: np.sqrt(x), -1.0),
    (lambda x: np.log(x), 0.0),
    (lambda x: np.exp(x), 1e3),
    (lambda x: np.exp(x), -1e3),
    (lambda x: (x * 1e308).sum(), 1.0),
    (lambda x: x.astype(np.float32), 1e300),
    (lambda x: x.astype(np.int32), np.nan),
    (lambda x: 7 // x.astype(int), 0.0),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("work", "bad"), FAULTS)
def test_errstate(work, bad, falls_back):
    def handling(x):
        try:
            with np.errstate(all="raise"):
                return work(x)
        except FloatingPointError:
            return -x

    fused, handled = wick.fuse(work), wick.fuse(handling)
    fused(np.array([1.0, 1.0]))
    for x in (np.array([1.0, bad]), np.array([1.0]), np.array([1.0, bad])):
        for strictly in (np.errstate(all="raise"), warnings.catch_warnings(action="error")):
            with strictly:
                assert_as_plain(work, lambda x=x: (x,), fused=fused)
        with falls_back("", calls=None):
            assert_as_plain(handling, lambda x=x: (x,), fused=handled, fuses=len(x) == 1)


def test_a_nan_that_was_there_is_no_error():
    with np.errstate(all="raise"):
        assert_as_plain(lambda x: x * 2 + 1, lambda: (np.array([np.nan, np.inf, 0]),))


def test_an_assignment_reads_before_it_writes():
    def function(x):
        x[...] = x.T
        x -= x[0]

    assert_as_plain(function, lambda: (np.arange(9.0).reshape(3, 3),))
