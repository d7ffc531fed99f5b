"""Every differentiable operator, on PyTorch's samples and on the engine's own cases."""

import os
import sys

import cases
import eager
import pytest
import rule
import samples
import torch
from operator_samples import operators, samples_of
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import wick
from wick import _core
from wick._gradients.rules import NO_GRADIENT, RULES
from wick._tables import operators_with


def tracked(results):
    return [x for x in tree_leaves(results) if torch.is_tensor(x) and x.requires_grad]


def gradients(function, inputs):
    """With an upstream gradient that is the same in every dtype. Each input is left as it was."""
    leaves = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    outputs = tracked(function(*leaves))
    generator = torch.Generator().manual_seed(1)
    upstreams = [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in outputs]
    found = torch.autograd.grad(outputs, tracked(leaves), upstreams, allow_unused=True)
    return [len(outputs), *found]


def assert_gradients_agree(fused, plain, inputs):
    wanted, got = gradients(plain, inputs), gradients(fused, inputs)
    if all(x.dtype in (torch.float64, torch.complex128) for x in tracked(inputs)):
        assert_close(got, wanted, equal_nan=True)
        return
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    assert got[0] == wanted[0]
    for i in range(1, len(got)):
        assert (got[i] is None) == (wanted[i] is None)
        if got[i] is not None:
            assert not rule.value_fault(got[i], wanted[i], lambda i=i: gradients(plain, wide)[i])


def has_gradients(function, inputs):
    try:
        gradients(function, inputs)
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    return True


# ---- The engine's cases, which have every row of ops.def ----

ELEMENTWISE = cases.ON_ELEMENTS
FAMILIES = {
    "elements": (ELEMENTWISE, samples.ordinary_inputs),
    "axes": (cases.ON_AXES, samples.axis_inputs),
    "moves": (cases.VIEWS + cases.COPIES, samples.view_inputs),
    "gathers": (cases.GATHERS + cases.LOSSES, samples.index_inputs),
    **cases.FAMILIES,
}
# The forward pass fuses, but wick has no gradient for it.
RUNS_EAGERLY = ("sparse gradients", "scale_grad_by_freq", "complex numbers", "_backward")


def require_gradients(function, tensors):
    """Of all that eager has one for."""
    for x in tensors:
        x.requires_grad_(x.is_floating_point() or x.is_complex())
        x.requires_grad_(x.requires_grad and has_gradients(function, tensors))


def fault_of(label, check, *arguments):
    try:
        check(*arguments)
    except Exception as error:
        if not any(reason in str(error) for reason in RUNS_EAGERLY):
            return f"{label}: {error!r:.300}"
    return None


def as_function(expression, names):
    return lambda *given: eager.evaluate(expression, dict(zip(names, given, strict=True)))


def faults_in_cases(expressions, inputs, device, check):
    """Gives a fault or None for each case that has a gradient."""
    for expression in expressions:
        parsed = wick.parse(expression, strict=True)
        plain = as_function(expression, parsed.inputs)
        tensors = [eager.copied(inputs[name], device) for name in parsed.inputs]
        require_gradients(plain, tensors)
        if tracked(tensors):
            yield fault_of(expression, check, parsed, plain, tensors)


def assert_no_faults(tried):
    tried = list(tried)
    assert not "\n".join(filter(None, tried))
    assert tried


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_cases_agree_with_eager(device, family, dtype):
    expressions, make = FAMILIES[family]
    assert_no_faults(faults_in_cases(expressions, make(dtype), device, assert_gradients_agree))


@pytest.mark.slow
def test_operands_that_broadcast_and_promote():
    x, y, z = torch.randn(3, 1, 4), torch.randn(5, 1, dtype=torch.float64), torch.randn(())
    inputs = samples.with_divisor(x, y, z)
    assert_no_faults(faults_in_cases(ELEMENTWISE, inputs, "cpu", assert_gradients_agree))


@pytest.mark.slow
def test_complex_arithmetic():
    inputs = samples.ordinary_inputs(torch.complex128)
    assert_no_faults(faults_in_cases(cases.ARITHMETIC, inputs, "cpu", assert_gradients_agree))


def passes_gradcheck(fused, plain, inputs):
    """Where eager's does: it fails at kinks, out of an operator's domain and after a narrowing."""
    options = {"fast_mode": True, "check_undefined_grad": False}
    try:
        torch.autograd.gradcheck(plain, inputs, **options)
    except RuntimeError:
        return
    torch.autograd.gradcheck(fused, inputs, fast_mode=True)


def within_every_domain(dtype):
    x, y, z = (0.1 + 0.8 * torch.rand(3, 4, dtype=dtype) for _ in range(3))
    return samples.with_divisor(x, y, z)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_gradcheck(family, monkeypatch):
    # After a failure, the fast mode would work out the whole Jacobian for its message.
    gradcheck = sys.modules["torch.autograd.gradcheck"]
    monkeypatch.setattr(gradcheck, "_run_slow_mode_and_get_error", lambda *_: "")
    expressions, make = FAMILIES[family]
    if family == "elements":
        expressions, make = [*expressions, "acosh(x + 1)"], within_every_domain
    assert_no_faults(faults_in_cases(expressions, make(torch.float64), "cpu", passes_gradcheck))


KINKS = [0.0, -0.0, 0.125, 0.5, -0.5, 1, -1, 1.5, 2, -2, 2.5, 3, -3, 6, 20, 21]


@pytest.mark.slow
@pytest.mark.wide
def test_ties_and_kinks_of_elements(device):
    x, y, z = torch.cartesian_prod(*[torch.tensor(KINKS, dtype=torch.float64)] * 3).T.contiguous()
    inputs = samples.with_divisor(x, y, z)
    assert_no_faults(faults_in_cases(ELEMENTWISE, inputs, device, assert_gradients_agree))


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.parametrize("family", ["axes", "scans", "scatters", "pools", "bags"])
def test_ties_and_zeros_along_axes(device, family):
    expressions, make = FAMILIES[family]
    inputs = make(torch.float64)
    for name, x in inputs.items():
        if x.is_floating_point() and name != "v":
            inputs[name] = (x / x.std()).round()
            inputs[name][0] = 0
    assert_no_faults(faults_in_cases(expressions, inputs, device, assert_gradients_agree))


def test_every_operator_has_a_derivative_or_needs_none():
    names = {row[0] for row in _core.OPERATORS.values()}
    needless = NO_GRADIENT.union(*map(operators_with, ("INTEGRAL", "METADATA", "CREATES")))
    needless |= {name for name in names if "backward" in name or "bitwise" in name}
    # PyTorch has no derivative for the first three either, and `view` is taken for `reshape`.
    assert names - needless - RULES.keys() == {
        "floor_divide", "heaviside", "_embedding_bag_forward_only", "view", "view_as",
        "check", "check_length", "skip_if", "with_segments",
    }  # fmt: skip


# ---- PyTorch's samples ----

# These draw random numbers or leave memory as it is, so two calls differ.
UNREPEATABLE = ("dropout", "empty", "rand", "rrelu", "normal_", "uniform", "bernoulli", "fraction")


def fuses_forward(function, inputs):
    try:
        with torch.no_grad():
            wick.fuse(function, strict=True)(*[x.clone() for x in inputs])
    except (wick.CannotFuse, ValueError):
        return False
    return True


def faults_in_samples(name, device, dtype, count):
    """Gives a fault or None for each sample that was tried."""
    for index, (function, inputs) in enumerate(samples_of(operators()[name], device, dtype, count)):
        if not fuses_forward(function, inputs):
            return
        require_gradients(function, inputs)
        if tracked(inputs):
            fused = wick.fuse(function, strict=True)
            yield fault_of(f"{name} {index}", assert_gradients_agree, fused, function, inputs)


def differentiable_operators(device, dtype):
    return [
        name
        for name, info in operators().items()
        if info.supports_autograd and dtype in info.supported_backward_dtypes(device)
        if not any(word in name for word in UNREPEATABLE)
        if not name.startswith(("linalg.", "fft.", "sparse")) or "norm" in name or "vecdot" in name
    ]


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pytorchs_samples(device):
    """WICK_FULL_SWEEP takes more samples, and more dtypes."""
    is_full = "WICK_FULL_SWEEP" in os.environ
    tried = [
        fault
        for dtype in [torch.float64, *([torch.float32, torch.bfloat16] if is_full else [])]
        for name in differentiable_operators(device, dtype)
        for fault in faults_in_samples(name, device, dtype, 24 if is_full else 3)
    ]
    assert_no_faults(tried)
    assert len(tried) > 500
