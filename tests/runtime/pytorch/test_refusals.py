"""Where eager raises for an argument's value, so does wick, and nowhere else.

Eager's checks differ between devices, so here it runs on the device under test.
"""

import math

import cases
import eager
import pytest
import torch
from agree import sample
from libwick import INVALID, OUT_OF_RANGE, Function, WickError, stats, synchronize

EDGES = [0, -1, 127, 128, 255, 256, -128, -129, -255, -256, 70000, 2**31, 2**62]
FLOAT_EDGES = [0.5, -0.5, 255.5, -128.5, 65505.0, 3.39e38, 1e39, -1e39, math.inf, math.nan]
INTEGERS = [torch.uint8, torch.int8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]

ON_ANY_DTYPE = cases.lines("""
    add(x, y, alpha=s); sub(x, y, alpha=s); rsub(x, y, alpha=s); x ** s; addcmul(x, y, y, value=s)
    clamp(x, s); clamp(x, 0, s); clamp_min(x, s); clamp_max(x, s); where(c, x, s); where(c, s, x)
    masked_fill(x, c, s); threshold(x, s, 1); threshold(x, 1, s); threshold_backward(x, y, s)
    x.clone().fill_(s); full_like(x, s); constant_pad_nd(x, [1, 1], s); x[0, :1].clone().fill_(s)
    x + s; x * s; x < s; x // s; x % s; fmod(x, s); x.clone().copy_(s)
""")
ON_FLOATS = cases.lines("""
    addcdiv(x, y, y, value=s); lerp(x, y, s); logit(x, s); leaky_relu(x, s); hardtanh(x, s, 3)
    hardtanh(x, 0, s); hardshrink(x, s); softshrink(x, s); softplus(x, s); softplus(x, 1, s)
    elu(x, s); celu(x, s); batch_norm(x, None, None, training=True, eps=s)
""")


def raises_in_eager(expression, inputs):
    try:
        eager.evaluate(expression, inputs)
    except (RuntimeError, ValueError):
        return True
    return False


def is_refused(function, inputs):
    try:
        function(*function.in_order(inputs))
        synchronize(function.device)
    except WickError as error:
        assert error.status in (INVALID, OUT_OF_RANGE), error
        return True
    return False


@pytest.mark.parametrize("expression", ON_ANY_DTYPE + ON_FLOATS)
def test_numbers_at_the_edges_of_dtypes(device, expression):
    function, faults = Function(f"return {expression}", device), []
    for dtype in FLOATS if expression in ON_FLOATS else INTEGERS + FLOATS:
        inputs = {name: sample((4, 4), dtype).to(device) for name in "xy"}
        inputs["c"] = inputs["x"] > 1
        for number in EDGES + FLOAT_EDGES:
            inputs["s"] = number
            # Eager takes this as a bound of 255 or so, which would be an error made a number.
            wraps = (
                "clamp" in expression and dtype == torch.uint8 and number in EDGES and number < 0
            )
            wanted = wraps or raises_in_eager(expression, inputs)
            if is_refused(function, inputs) != wanted:
                faults.append(f"{dtype} {number}: eager {'raises' if wanted else 'does not'}")
    assert not faults, "; ".join(faults)


@pytest.mark.parametrize(
    "expression",
    cases.lines("""
        x - c; 1 - c; x - True; add(x, x, alpha=True); masked_fill(x, c, x); masked_fill(x, i, 1)
        masked_fill(x, c, 1j); masked_fill(i, c, x.amax() * 1e6); full([2], 300, dtype=i.dtype)
        x.t().view(-1); x.t().view_as(x.flatten()); x[None].squeeze((0, 0)); hardtanh(i, -1, 1)
        batch_norm(x[:1], None, None, training=True); leaky_relu_backward(x, x, -0.5, True)
        elu_backward(x, -1, 1, 1, True, x); x.clone().fill_(x); c.argmax(); vector_norm(x[:0], -1)
        vector_norm(x[:0], inf); vector_norm(x.double(), dtype=x.dtype); x[:0].amax(0)
        x[:0, :0].amax(1); x[:0].argmin(); complex(x, x.double()); x.max((0, 1))
        threshold(c, 0, 1); x.round(decimals=0.5)
    """),
)
def test_arguments_that_are_never_valid(device, expression):
    x = sample((4, 5)).to(device)
    inputs = {"x": x, "c": x > 0, "i": x.to(torch.uint8)}
    with pytest.raises((RuntimeError, ValueError, IndexError, TypeError)):
        eager.evaluate(expression, inputs)
    assert is_refused(Function(f"return {expression}", device), inputs)


def test_a_number_is_checked_at_every_call_and_compiles_nothing(device):
    function, x = Function("x.clamp_(0, top)", device), torch.full((9,), 200, device=device).byte()
    function(x, 255)
    before = stats().compiles
    for _ in range(2):
        with pytest.raises(WickError, match="clamp_: 'max' is 256, which uint8 cannot hold"):
            function(x, 256)
    assert (x == 200).all()
    function(x, 100)
    assert (x == 100).all()
    assert stats().compiles == before


@pytest.mark.parametrize("fill", [300, [1, 2, 300]])
def test_a_list_with_one_bad_position_changes_at_none(device, fill):
    xs = [torch.zeros(5, dtype=d, device=device) for d in (torch.int32, torch.float32, torch.int8)]
    with pytest.raises(WickError, match="position 2"):
        Function("x.fill_(fill)", device).call([xs, fill])
    assert not any(x.any() for x in xs)


@pytest.mark.parametrize(
    "quotient", cases.lines("x // y; x % y; fmod(x, y); div(x, y, rounding_mode='trunc')")
)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_the_cpu_refuses_an_integer_divisor_of_zero(quotient, dtype):
    function = Function(f"x += {quotient}", "cpu")
    x, y = torch.full((3, 5000), 7, dtype=dtype), torch.ones(5000, dtype=dtype)
    y[4321] = 0
    with pytest.raises(WickError, match="ZeroDivisionError"):
        function(x, y)
    assert (x == 7).all()
    function(x[:0], y)
    y[4321] = 2
    wanted = x + eager.evaluate(quotient, {"x": x, "y": y})
    function(x, y)
    assert torch.equal(x, wanted)


def test_a_division_by_zero_cancels_the_floats_of_its_list_too():
    function, xs = Function("x //= y", "cpu"), [torch.full((9,), 8.0), torch.full((7,), 8)]
    with pytest.raises(WickError, match="ZeroDivisionError"):
        function(xs, [torch.full_like(xs[0], 2), torch.zeros_like(xs[1])])
    assert all((x == 8).all() for x in xs)
    function(xs, [torch.full_like(x, 2) for x in xs])
    assert all((x == 4).all() for x in xs)


@pytest.mark.parametrize(
    "formula",
    [
        cases.CHECKED_STEP,
        "p += p[:5].gather(0, g)",
        "p.mul_(2); h.add_(nll_loss_forward(p.view(-1, 5), g[:600], None, 1, -100)[0])",
        "h += 1; p *= 0.5; return p[:5].gather(0, g)",
    ],
)
def test_a_bad_element_cancels_every_update(device, formula):
    function = Function(formula, device)
    good = {"p": [sample((3000,)), sample((3000,))], "h": [sample((), torch.bfloat16)] * 2}
    good["g"] = [torch.randint(5, (3000,)) for _ in range(2)]
    given = eager.copied(good, device)
    given["g"][1][123] = 5
    assert is_refused(function, given)
    for name in "ph":
        assert all(map(torch.equal, eager.copied(given[name]), good[name]))
    given["g"][1][123] = 4
    assert not is_refused(function, given)
    assert not torch.equal(given["p"][0].cpu(), good["p"][0])


def test_a_bad_index_leaves_an_input_that_is_also_the_result(device):
    x, index = torch.arange(9.0, device=device), torch.full((9,), 9, device=device)
    with pytest.raises(WickError, match="index 9"):
        Function("x.gather(0, i)", device).call([x, index, x])
        synchronize(device)
    assert x.tolist() == list(range(9))
