"""Strides, broadcasting and awkward sizes."""

import pytest
import torch
from agree import assert_expressions_agree, sample

SHAPE = (3, 4, 5, 18)
LAYOUTS = {
    "dense": lambda: sample(SHAPE),
    "channels_last": lambda: sample(SHAPE).contiguous(memory_format=torch.channels_last),
    "reversed": lambda: sample(SHAPE[::-1]).permute(3, 2, 1, 0),
    "padded_rows": lambda: sample((3, 4, 5, 21))[..., :18],
    "every_other": lambda: sample((3, 4, 5, 36))[..., ::2],
    "misaligned": lambda: sample((1081,))[1:].view(SHAPE),
    "expanded": lambda: sample((3, 1, 5, 1)).expand(SHAPE),
    "row": lambda: sample((18,)),
    "channel": lambda: sample((4, 1, 1)),
    "no_dimensions": lambda: sample(()),
}


def layouts(always):
    return [pytest.param(n, marks=[] if n in always else pytest.mark.wide) for n in LAYOUTS]


@pytest.mark.parametrize("second", LAYOUTS)
@pytest.mark.parametrize("first", layouts(["dense", "channels_last"]))
def test_pairs(device, first, second):
    inputs = {"x": LAYOUTS[first](), "y": LAYOUTS[second]()}
    assert_expressions_agree(["x - y", "where(y > 0, y, x).half()"], inputs, device)


@pytest.mark.parametrize("layout", layouts(["channels_last", "misaligned"])[:7])
def test_reductions_and_norms(device, layout):
    expressions = [
        "x.sum()",
        "x.amax(1)",
        "x.mean((2, 3), keepdim=True)",
        "softmax(x, -1)",
        "layer_norm(x, [18])",
        "batch_norm(x, m, m * m + 1)",
        "cat([x, x], 1)",
    ]
    assert_expressions_agree(expressions, {"x": LAYOUTS[layout](), "m": sample((4,))}, device)


def test_strides_of_single_elements_do_not_count(device):
    x, y = (sample((200,)).as_strided((2, 1, 100), (100, middle, 1)) for middle in (100, 1))
    assert_expressions_agree(["x * y"], {"x": x, "y": y}, device)


def test_long_padded_rows(device):
    x = sample((9, 1493))[:, :1452]
    assert_expressions_agree(["x + 1", "softmax(x, -1)"], {"x": x}, device)


@pytest.mark.parametrize("length", [0, 1, 7, 64, 67, 65_535, 65_537, 1_000_003])
def test_lengths(device, length):
    inputs = {"x": sample((length,), torch.bfloat16), "y": sample((length,))}
    assert_expressions_agree(["x - 0.5 * y", "x + 1", "y.sum()"], inputs, device)


@pytest.mark.parametrize(
    "shape", [(0, 5), (5, 0), (1, 1), (3000, 3), (37, 129), (130, 4099), (2, 70_001)], ids=str
)
def test_rows_and_columns(device, shape):
    expressions = ["softmax(x, -1)", "x.sum(0)", "x - x.mean(-1, keepdim=True)"]
    assert_expressions_agree(expressions, {"x": sample(shape)}, device)


def test_strides_that_follow_channels_last():
    c = sample((2, 3, 4, 5))
    inputs = {"x": c.contiguous(memory_format=torch.channels_last), "c": c}
    expressions = ["stack([x, x])", "stack([x, x], 1)", "stack([x, x], -1)", "rsub(c, x)"]
    assert_expressions_agree([*expressions, "rms_norm(x, [5])"], inputs, "cpu")
