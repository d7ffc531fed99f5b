"""Arithmetic on Python's numbers is Python's, and a function's handlers take their branch."""

import contextlib
import math

import cases
import numpy as np
import pytest
import torch
from plain import assert_as_plain

import wick

NUMBERS = [0, 1, -3, 70, 7_000_000_000, 0.0, -0.0, 0.5, -8.0, 1e300, math.inf, math.nan]
ARITHMETIC = cases.lines("""
    6 * a * b / 1e18; a / b; a // b; a % b; b ** 0.5; a ** min(b, 70); -a * a * a / 7; 2.0 ** b
    math.sqrt(a); math.log(a); math.log(a, 2); math.exp(b); math.pow(a, 0.25); math.acos(b)
    math.fmod(a, b); math.floor(a) / 3; round(a); round(b, 1); divmod(a, 4)[1]; (a < b) + 1
    math.copysign(1, float(a)); max(a, b); min(a, 2.0); a.real; (a << 62) / 2**60; math.sin(b)
    pow(a, 3, 7)
""")


def function_of(expression):
    return eval(f"lambda x, a, b: (x * ({expression}), {expression})", {"math": math})


@pytest.mark.parametrize("expression", ARITHMETIC)
def test_arithmetic(device, expression):
    function = function_of(expression)
    fused = wick.fuse(function)
    for a, b in [(a, b) for a in NUMBERS for b in NUMBERS]:
        x = torch.ones(2, dtype=torch.float64, device=device)
        assert_as_plain(function, lambda x=x, a=a, b=b: (x, a, b), fused=fused)


@pytest.mark.parametrize(
    "expression",
    cases.lines("""
        6 * x.numel() * a * a / 1e18; a / (x.size(0) - 2); math.log(x.shape[0] - 2) + a
        (x.numel() - 5) ** 0.5; (x.size(0) * a) ** 3 / 1e30; (x.numel() << 63) / 2**60
    """),
)
def test_arithmetic_on_sizes(device, expression):
    function = eval(f"lambda x, a: x * ({expression})", {"math": math})
    fused = wick.fuse(function)
    for size in (9, 2, 3, 9):
        x = torch.ones(size, dtype=torch.float64, device=device)
        assert_as_plain(function, lambda x=x: (x, 7_000_000_000), fused=fused)


def test_arithmetic_at_each_position(device):
    fused = wick.fuse(lambda x, n: x * (6 * n * n / 1e18) + 1 / n, strict=True)
    xs = [torch.ones((), device=device)] * 2
    assert [y.item() for y in fused(xs, [2, 4])] == [0.5, 0.25]
    assert [y.item() for y in fused(xs, [1, 10**10])] == [1, 600]
    with pytest.raises(ZeroDivisionError):
        fused(xs, [1, 0])


def test_a_result_that_nothing_uses_still_fails():
    function = wick.fuse(lambda x, n: (1 / n, 1 / (x.size(0) - 1), x + 1)[2])
    assert function(torch.ones(2), 1).tolist() == [2, 2]
    for size, n in [(2, 0), (1, 1)]:
        with pytest.raises(ZeroDivisionError):
            function(torch.ones(size), n)


def test_a_schedule_is_traced_and_compiled_once(device, counted, capsys):
    @wick.fuse
    def update(p, step):
        print("traced")
        p -= 0.5 * (1 + math.cos(math.pi * step / 100)) / (1 - 0.9**step) * math.floor(step / 3)

    p = torch.zeros(3, device=device)
    with counted(compiles=1, launches=50):
        for step in range(1, 51):
            update(p, step)
    assert capsys.readouterr().out == "traced\n"


def scaled(x, n):
    try:
        scale = 10.0**n / n
    except ZeroDivisionError:
        scale = -1.0
    except OverflowError:
        scale = -2.0
    return x * scale


def suppressing(x, n):
    with contextlib.suppress(ValueError):
        x = x * math.sqrt(n - x.size(0))
    return x + 1


@pytest.mark.parametrize("function", [scaled, suppressing])
def test_a_handler_of_arithmetic_stays_fused(device, function):
    fused, numbers = wick.fuse(function, strict=True), [2, 0, 400, 6, 0, 2]
    x = torch.ones(2, device=device)
    for n in numbers:
        assert_as_plain(function, lambda n=n: (x, n), fused=fused)
    for order in (numbers, numbers[::-1]):
        got = fused([x] * len(order), order)
        assert [y.tolist() for y in got] == [function(x, n).tolist() for n in order]


def guarded(work, kind):
    def function(x, y):
        x += 1
        try:
            return work(x, y)
        except kind:
            return x - 100

    return function


@pytest.mark.parametrize(
    ("work", "kind", "bad"),
    [
        (lambda x, y: x + y, RuntimeError, [1, 2, 3]),
        (lambda x, y: (x + y).to((x + y).dtype), RuntimeError, [1, 2, 3]),
        (lambda x, y: x.gather(0, y), RuntimeError, [0, 7]),
        (lambda x, y: x // y, RuntimeError, [1, 0]),
        (lambda x, y: y[1] * x, IndexError, [1]),
        (lambda x, y: x * y.view(2), Exception, [1, 1, 1]),
    ],
)
def test_a_handler_of_an_operators_error_takes_its_branch(work, kind, bad, falls_back):
    function = guarded(work, kind)
    fused = wick.fuse(function)
    for y in (bad, [1, 1], bad, [1, 1]):
        with falls_back("", calls=None):
            assert_as_plain(
                function,
                lambda y=y: (torch.tensor([4, 6]), torch.tensor(y)),
                fused=fused,
                fuses=y is not bad,
            )


def lacking(x, n):
    try:
        return torch.repeat_interleave(x, n, output_size=2 * n)
    except:  # noqa: E722
        return x * 0


def weighted(x, n):
    try:
        return x * int.bit_length(n)
    except TypeError:
        return x * 0


@pytest.mark.parametrize("function", [lacking, weighted])
def test_an_error_that_only_a_symbol_causes_takes_no_branch(function, falls_back):
    with falls_back("", calls=None):
        assert_as_plain(function, lambda: (torch.ones(2), 3), fuses=False)


def test_a_strict_function_raises_what_the_same_clause_catches():
    with pytest.raises(ZeroDivisionError) as caught:
        wick.fuse(lambda x, n: x / (1 / n), strict=True)(torch.ones(1), 0)
    assert isinstance(caught.value, wick.CannotFuse)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("n", [np.float32(0.1), np.float64(0), np.int8(100), np.int64(3)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (x * (n + n), n * n, 1 / n),
        lambda x, n: (n * x, np.sqrt(2.0) * x, np.float64(1) - x),
    ],
)
def test_numpys_scalars_keep_their_own_arithmetic(function, n):
    for x in (torch.ones(2), np.ones(2, np.float32)):
        assert_as_plain(function, lambda x=x: (x, n))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.sqrt(x.sum()),
        lambda x: x / math.sqrt(x.sum()),
        lambda x: x.sum() * (1 / math.log(x.sum())),
        lambda x: x * max(math.exp(x.max()), 1.0),
        lambda x: x * max(x.sum(), 1.0),
        lambda x: math.sqrt(x),
        lambda x: max(x, -x),
    ],
)
@pytest.mark.parametrize("library", [torch, np])
def test_pythons_functions_of_a_tensor(function, library, falls_back):
    for values in ([1.0, 3.0], [1.0, -3.0], [0.5, 0.5], [1, 3]):
        dtype = library.float32 if isinstance(values[0], float) else library.int64
        with falls_back("", calls=None):
            assert_as_plain(
                function,
                lambda v=values, d=dtype: (library.asarray(v, dtype=d),),
                fuses=dtype is library.float32,
            )


def test_a_formulas_numbers_are_pythons_too(falls_back):
    x = torch.ones(1, dtype=torch.float64)
    assert wick.parse("x * (6 * n * d / 1e18)")(x, 7 * 10**9, 2 * 10**9) == 84
    with falls_back("64 bits"):
        assert wick.parse("x * (n * n % 7)")(x, 10**10) == 10**20 % 7
    with pytest.raises(ZeroDivisionError):
        wick.parse("x * (1 / n)")(x, 0)
    with pytest.raises(OverflowError):
        wick.parse("x * 10.0 ** n")(x, 400)
