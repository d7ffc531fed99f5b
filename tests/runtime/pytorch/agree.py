"""Runs formulas in wick and in eager PyTorch, and compares them.

Eager runs on the CPU for every device, so all devices are held to the same answers.
"""

import functools

import eager
import pytest
import rule
import torch
from libwick import DTYPES, UNSUPPORTED, Function, WickError, at_position

# Compiling is most of the cost of a test, so expressions share a formula.
BATCH = 32


def dtype_params(dtypes, always=None):
    """Those not in `always` are marked as wide."""
    return [
        pytest.param(
            dtype,
            id=str(dtype).removeprefix("torch."),
            marks=[] if always is None or dtype in always else pytest.mark.wide,
        )
        for dtype in dtypes
    ]


def sample(shape, dtype=torch.float32):
    """Ordinary values of both signs. conftest.py seeds them."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_floating_point or dtype.is_complex:
        return (2 * torch.randn(shape, dtype=torch.promote_types(dtype, torch.float64))).to(dtype)
    return torch.randint(-9 if dtype.is_signed else 0, 10, shape, dtype=dtype)


def eager_accepts(expression, inputs):
    try:
        result = eager.evaluate(expression, inputs)
    except (RuntimeError, TypeError, ValueError):
        return False
    # Two numbers make a number, and wick has no complex32.
    return getattr(result, "dtype", None) in DTYPES


def refusal(expression, inputs, device):
    try:
        function = Function(f"return {expression}", device)
        function.infer(function.in_order(inputs))
    except WickError as error:
        return error
    return None


def batch_faults(expressions, inputs, device, each_element):
    function = Function("return " + ", ".join(expressions), device)
    results = function(*function.in_order(eager.copied(inputs, device)))
    for expression, got in zip(expressions, results, strict=True):
        find_exact = functools.partial(widened, expression, inputs)
        if found := rule.fault(got, eager.evaluate(expression, inputs), find_exact, each_element):
            yield f"{expression}: {found}"


def widened(expression, inputs):
    return eager.evaluate(expression, eager.copied(inputs, widen=True))


def assert_expressions_agree(expressions, inputs, device, optional=(), each_element=False):
    """Checks those that eager accepts. wick may call the `optional` ones unsupported."""
    faults, runnable = [], []
    for expression in expressions:
        if not eager_accepts(expression, inputs):
            continue
        error = refusal(expression, eager.copied(inputs, device), device)
        if error is None:
            runnable.append(expression)
        elif not eager_accepts(expression, eager.copied(inputs, device)):
            continue  # On this device eager has no kernel for the dtype.
        elif error.status != UNSUPPORTED or expression not in optional:
            faults.append(f"{expression}: refused: {error}")
    assert runnable or faults, "nothing was checked"
    for start in range(0, len(runnable), BATCH):
        faults += batch_faults(runnable[start : start + BATCH], inputs, device, each_element)
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


def assert_formula_agrees(formula, inputs, device):
    """Checks the results, and all the memory of the inputs, at every position of any lists."""
    function = Function(formula, device)
    given = eager.copied(inputs, device)
    results = function(*function.in_order(given))
    wanted, updated = eager.run(formula, inputs)
    exact, exactly_updated = eager.run(formula, eager.copied(inputs, widen=True))

    for position, wanted_here in enumerate(wanted):
        checks = {
            f"result {i}": (at_position(results[i], position), tensor, exact[position][i])
            for i, tensor in enumerate(wanted_here)
        }
        for name in inputs:
            versions = [at_position(v[name], position) for v in (given, updated, exactly_updated)]
            if isinstance(versions[0], torch.Tensor):
                checks[f"input {name}"] = [eager.storage_of(tensor) for tensor in versions]
        for what, (got, right, exactly) in checks.items():
            found = rule.fault(got, right, lambda exactly=exactly: exactly)
            assert not found, f"{what} at position {position}: {found}"
