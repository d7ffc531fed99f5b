"""Pooling, resizing, padding and repeating."""

import math

import eager
import pytest
import rule
import torch
import window_cases
from agree import assert_expressions_agree, dtype_params, eager_accepts, refusal, sample
from libwick import INVALID, OUT_OF_RANGE, UNSUPPORTED, Function, WickError, synchronize
from samples import FLOAT_DTYPES
from window_cases import lines

MOVES = [x for x in window_cases.COPIES + window_cases.PADDINGS if "backward" not in x]


@pytest.mark.parametrize("family", window_cases.FAMILIES)
@pytest.mark.parametrize("dtype", dtype_params(FLOAT_DTYPES, [torch.bfloat16, torch.float32]))
def test_floats(device, family, dtype):
    expressions, make_inputs = window_cases.FAMILIES[family]
    assert_expressions_agree(expressions, make_inputs(dtype), device)


@pytest.mark.parametrize("dtype", dtype_params([torch.bool, torch.int64, torch.complex64], []))
def test_moves_of_other_dtypes(device, dtype):
    assert_expressions_agree(
        MOVES, window_cases.inputs(dtype), device, optional=MOVES * dtype.is_complex
    )


def with_special_values(inputs, *values):
    for x in inputs.values():
        x.round_()
        for value in values:
            x.masked_fill_(torch.rand(x.shape) < 0.04, value)
    return inputs


def test_maxima_among_ties_and_nans(device):
    inputs = with_special_values(window_cases.inputs(torch.float32), math.nan, math.inf)
    inputs["x"][0, 0] = inputs["c"][0, 0] = -math.inf
    assert_expressions_agree(window_cases.MAXIMA, inputs, device)


def test_a_nan_reaches_only_its_own_windows(device):
    inputs = with_special_values(window_cases.inputs(torch.float32), math.nan)
    nearest = [x for x in window_cases.RESIZINGS if "upsample_nearest" in x]
    assert_expressions_agree(
        window_cases.AVERAGES + window_cases.PADDINGS + nearest, inputs, device
    )


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_a_nan_reaches_only_the_elements_that_were_interpolated(device, name):
    g = sample((1, 2, 20, 20))
    g[0, 0, 9, 10] = math.nan
    calls = [f"upsample_{name}2d_backward(g, [20, 20], [1, 2, 7, 10], {x})" for x in (True, False)]
    assert_expressions_agree([*calls, f"interpolate(g, [33, 9], mode='{name}')"], {"g": g}, device)


@pytest.mark.parametrize("family", window_cases.FAMILIES)
def test_channels_last_operands_give_the_layouts_of_that_device(device, family):
    expressions, make_inputs = window_cases.FAMILIES[family]
    given = eager.copied(make_inputs(torch.float32), device)
    given["x"] = given["c"]
    given["v"] = given["v"].contiguous(memory_format=torch.channels_last_3d)
    faults = []
    for call in (x.removesuffix(".contiguous()") for x in expressions):
        function, wanted = Function(f"return {call}", device), eager.evaluate(call, given)
        (layout,) = function.infer(function.in_order(given))
        got = torch.empty_strided(wanted.shape, layout.strides[: layout.ndim], device="meta")
        if rule.strides_that_matter(got) != rule.strides_that_matter(wanted):
            faults.append(f"{call}: {got.stride()}, eager has {wanted.stride()}")
    assert not faults, "\n".join(faults)


def test_a_lone_image_that_was_permuted_keeps_its_channels_last(device):
    x = sample((6, 8, 4)).permute(2, 0, 1)[None]
    calls = lines("max_pool2d(x.relu(), 2); avg_pool2d(x + x, 2); avg_pool2d(x * 2, 2)")
    assert_expressions_agree(calls, {"x": x}, device)


def test_a_double_just_short_of_an_element_reads_what_eager_does():
    x = sample((1, 247, 247), torch.float64)
    x.diagonal(dim1=1, dim2=2).fill_(math.nan)
    assert_expressions_agree(["upsample_linear1d(x, [419], True)"], {"x": x}, "cpu")


def test_sources_that_are_computed(device):
    """A cheap one is computed again at each tap, and a costly one is stored."""
    readers = lines("""
        max_pool2d({}, 3, 2, 1); avg_pool2d({}, 3, 1); interpolate({}, [9, 23], mode='bilinear')
        pad({}, [1, 2, 3, 0], 'reflect').contiguous()
    """)
    sources = [
        "(c * 2).relu()",
        "(c.sin() * c.exp()).tanh().cos()",
        "cat([c, -c], 1)",
        "x.softmax(1)",
    ]
    calls = [reader.format(source) for reader in readers for source in sources]
    assert_expressions_agree(calls, window_cases.inputs(torch.float32), device)


@pytest.mark.parametrize("channels_last", [False, True])
def test_large_windows(device, channels_last):
    calls = lines("""
        avg_pool2d(x, 13, 1, 6); avg_pool2d(x, [10, 12]); adaptive_avg_pool2d(x, [3, 5])
        max_pool2d(x, 13, 2, 6, return_indices=True)[1]; adaptive_max_pool2d(x, [3, 1], True)[1]
        upsample_bilinear2d_backward(x, [40, 48], [1, 8, 3, 5], False)
        replication_pad2d_backward(x, x[:, :, :4, :9].clone(), [30, 9, 16, 20]).contiguous()
    """)
    x = sample((1, 8, 40, 48))
    inputs = {"x": x.contiguous(memory_format=torch.channels_last) if channels_last else x}
    assert_expressions_agree(calls, inputs, device)


@pytest.mark.parametrize("name", ["upsample_nearest", "_upsample_nearest_exact"])
def test_nearest_elements_are_rounded_as_on_that_device(device, name):
    forward = Function(f"return {name}2d(x, [2, n], None, factor)", device)
    backward = Function(f"return {name}2d_backward(x, [2, n], [1, 1, 2, m], None, factor)", device)
    sizes = [(m, n, None) for m in (1, 2, 6, 14, 49) for n in (3, 41, 46, 82, 147, 150)]
    sizes += [(m, int(m * f), f) for m in (10, 19, 130) for f in (0.6, 1.05, 1.7, 2.04, 3.0)]
    for m, n, factor in sizes:
        for function, width in ((forward, m), (backward, n)):
            x = torch.arange(2.0 * width, device=device).view(1, 1, 2, -1)
            given = {"x": x, "m": m, "n": n, "factor": factor}
            sizes = [[2, n]] if function is forward else [[2, n], [1, 1, 2, m]]
            own = eager.NAMESPACE[f"{name}2d{'_backward' * (function is backward)}"]
            (got,) = function(*function.in_order(given))
            assert torch.equal(got, own(x, *sizes, None, factor)), (m, n, factor)


STRAY_INDICES = {
    "max_pool2d_with_indices_backward(g, x, 2, 2, 0, 1, False, i)": ((6, 8), (3, 4)),
    "max_pool2d_with_indices_backward(g, x, 2, 1, 0, 3, False, i)": ((14, 12), (11, 9)),
    "max_pool3d_with_indices_backward(g, x, 2, 2, 0, 1, False, i)": ((2, 4, 4), (1, 2, 2)),
    "adaptive_max_pool2d_backward(g, x, i)": ((5, 7), (2, 3)),
    "adaptive_max_pool3d_backward(g, x, i)": ((3, 4, 2), (1, 1, 1)),
}


@pytest.mark.parametrize("call", STRAY_INDICES)
def test_indices_from_outside_a_window_are_taken_as_on_that_device(device, call):
    sizes, pooled = STRAY_INDICES[call]
    plane, least = math.prod(sizes), 0 if "adaptive" in call else -1
    given = {"x": sample((2, 3, *sizes)), "g": sample((2, 3, *pooled)).round()}
    given = eager.copied(given | {"i": torch.randint(least, plane, given["g"].shape)}, device)
    function = Function(f"return {call}", device)
    assert torch.equal(function(*function.in_order(given))[0], eager.evaluate(call, given))
    for bad in (plane, least - 1, 2**40):
        given["i"].view(-1)[-1] = bad
        with pytest.raises(WickError) as raised:
            function(*function.in_order(given))
            synchronize(device)
        assert raised.value.status == OUT_OF_RANGE


def test_what_eager_refuses():
    calls = lines("""
        flip(x, [1, -3]); flip(x, [4]); x.repeat(2, 2); tile(x, [-1]); x.repeat_interleave(-1)
        x.repeat_interleave(2, 0, output_size=3); avg_pool2d(x, 0); avg_pool2d(x, 7)
        avg_pool2d(x, 2, 0); avg_pool2d(x, 2, 2, 2); avg_pool2d(x, [2, 2, 2]); max_pool2d(x > 0, 2)
        avg_pool2d(x, 2, divisor_override=0); avg_pool3d(v, 5, 1, 2); max_pool2d(x, 2, 1, -1)
        max_pool2d(x, 2, 1, 0, 0); max_pool2d(x[:, :0], 2); adaptive_avg_pool2d(x, [2, -1])
        adaptive_max_pool2d(x, [1, 2, 3]); interpolate(x); interpolate(x, 3, 2.0)
        interpolate(x, 0); interpolate(x, [3]); interpolate(x, 3, mode='linear')
        interpolate(x, 3, align_corners=True); interpolate(x[0, 0], 3); interpolate(x, None, -1.0)
        interpolate(x, 3, recompute_scale_factor=True); pad(x, [10, 0, 0, 0], 'reflect')
        pad(x, [11, 0, 0, 0], 'circular'); pad(x, [1, 1], 'replicate'); pad(x, [1, 1], 'edge')
        avg_pool1d(x, 2); pad(x, [1, 1, 1, 1], 'reflect', 1); pad(x, [-6, -6, 0, 0], 'replicate')
        avg_pool2d_backward(x, x, [2, 2], [], [0, 0], False, True, None)
        upsample_nearest2d_backward(x, [6, 9], [2, 4, 3, 3])
    """)
    inputs = window_cases.inputs(torch.float32)
    for call in calls:
        with pytest.raises((RuntimeError, ValueError, IndexError, TypeError)):
            eager.evaluate(call, inputs)
        assert getattr(refusal(call, inputs, "cpu"), "status", None) == INVALID, call


def test_what_is_left_to_aten():
    inputs = window_cases.inputs(torch.float32)
    for call in lines("""
        interpolate(x, 3, mode='bilinear', antialias=True); avg_pool2d(x.long(), 2)
        interpolate(x.byte(), 3, mode='bicubic'); interpolate(s[:1, :1], 2 ** 23 + 1)
    """):
        assert eager_accepts(call, inputs)
        assert refusal(call, inputs, "cpu").status == UNSUPPORTED
