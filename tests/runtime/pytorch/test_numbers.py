"""Arithmetic on numbers alone is Python's."""

import math
import random

import cases
import pytest
import torch
from agree import assert_expressions_agree, sample
from libwick import Function, WickError

ERRORS = (ZeroDivisionError, OverflowError, ValueError, TypeError)
ZERO = torch.zeros((), dtype=torch.float64)


def in_python(expression, numbers):
    """The value as a float, or None if there is none."""
    try:
        return float(eval(expression, {"math": math}, numbers))
    except ERRORS:
        return None


def in_wick(function, numbers):
    try:
        return function(*function.in_order({"zero": ZERO, **numbers}))[0].item()
    except WickError:
        return None


def compiled(expression):
    return Function(f"return zero + ({expression}) * 1.0", "cpu")


def is_same(got, wanted):
    if got is None or wanted is None:
        return got is wanted
    return got == pytest.approx(wanted, rel=1e-12, abs=0, nan_ok=True)


def test_with_tensors(device):
    inputs = {"x": sample((64,)), "i": sample((64,), torch.int32), "beta": 0.99999, "step": 3}
    inputs |= {"n": -7, "params": 7_000_000_000, "tokens": 2_000_000_000}
    expressions = cases.lines("""
        x / (1 - beta ** step); x + n // 2; x + n % step; x * (n / 2); i * round(beta)
        x * (6 * params * tokens / 1e18); x * (params * tokens / (params * tokens + step))
    """)
    assert_expressions_agree(expressions, inputs, device)


@pytest.mark.parametrize(
    "expression",
    cases.lines("""
        a / b; a // b; a % b; a ** b; a * b; a - b; -a; abs(a); math.sqrt(a); math.log(a)
        math.exp(a); math.acos(a); math.log1p(a); math.sin(a); math.fmod(a, b); math.floor(a)
        math.ceil(a); math.trunc(a); round(a); math.hypot(a, b); math.atanh(a); a * a * b / 1e18
    """),
)
def test_values_and_errors(expression):
    values = [0, 1, -1, 2, -7, 40, 0.0, 0.5, -2.5, 800.0, 1e300, math.inf, -math.inf, math.nan]
    function, faults = compiled(expression), []
    for numbers in ({"a": a, "b": b} for a in values for b in values):
        got, wanted = in_wick(function, numbers), in_python(expression, numbers)
        if not is_same(got, wanted):
            faults.append(f"{numbers}: {got}, not {wanted}")
    assert not faults, "; ".join(faults)


def random_expression(choose, depth):
    if depth == 0:
        return choose.choice("abc")
    left, right = (random_expression(choose, choose.randrange(depth)) for _ in range(2))
    form = choose.choice(["*", "*", "*", "+", "-", "//", "%", "&", "<", "**", "<<", "neg"])
    if form in ("**", "<<"):
        return f"({left} {form} {choose.choice([1, 2, 3])})"
    return f"(-{left})" if form == "neg" else f"({left} {form} {right})"


def test_an_integer_never_wraps():
    """Past 64 bits an integer may be refused, if its low bits matter. It is never wrong."""
    choose, answered = random.Random(0), 0
    sizes = [0, 1, 3, 10**9 + 7, 2**32, 2**62, 2**63 - 1]
    for _ in range(300):
        expression = random_expression(choose, 4)
        function = compiled(expression)
        for _ in range(8):
            numbers = {name: choose.choice(sizes) * choose.choice([1, -1]) for name in "abc"}
            got, wanted = in_wick(function, numbers), in_python(expression, numbers)
            assert got is None or is_same(got, wanted), (expression, numbers)
            answered += got is not None and abs(got) > 2**63
    assert answered > 200


@pytest.mark.parametrize("formula", ["x * (n * n)", "x[: n * n]", "n * n", "x + (1 << -n)"])
def test_an_integer_that_eager_cannot_take_is_refused(formula):
    function = Function(formula, "cpu")
    with pytest.raises(WickError, match=r"64 bits|negative"):
        function(*function.in_order({"x": torch.ones(3), "n": 2**32}))


def test_a_huge_power_serves_as_a_float():
    assert Function("x / (2 * 10 ** 20)", "cpu")(ZERO + 1)[0].item() == 5e-21
