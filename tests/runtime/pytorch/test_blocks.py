"""The operators on blocks."""

import pytest
import torch
from agree import assert_expressions_agree, assert_formula_agrees, refusal
from block_cases import BLOCKS, block_inputs

# As int8 state does: each block's old scale is read, and replaced, in the loops that update it.
RESCALE = "y = x + block_expand(s, x) + g; m = block_amax(y, x); x.copy_(y - block_expand(m, x)); "


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_operators(device, dtype):
    assert_expressions_agree(BLOCKS, block_inputs(dtype), device)


def test_the_largest_float_is_a_nan(device):
    inputs = block_inputs(torch.int32)
    inputs["x"] = inputs["x"] / 7
    inputs["x"][1, 2, 3] = torch.nan
    assert_expressions_agree(["block_amax(x, y)"], inputs, device)


def whole(*shape):
    return torch.randint(-999, 999, shape, dtype=torch.int32)


LAYOUTS = {
    "permuted": lambda: (whole(7, 5, 6).permute(1, 2, 0), whole(7, 5, 6).permute(1, 2, 0)),
    "crossed": lambda: (whole(9, 21), whole(21, 9).t()),
    "gaps": lambda: (whole(9, 30)[:, :21], whole(9, 21)),
    "gaps between blocks": lambda: (whole(3, 200)[:, :128], whole(3, 128)),
    "every other": lambda: (whole(300)[::2], whole(150)),
    "broadcast": lambda: (whole(3, 128), whole(3, 1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "ending", [*(f"s.copy_({x}); return" for x in ("m", "m + x.sum()", "m.flip(0)")), "return m"]
)
def test_updates_in_any_layout(device, layout, ending):
    x, g = LAYOUTS[layout]()
    assert_formula_agrees(
        RESCALE + ending, {"x": x, "s": whole(-(-x.numel() // 64)), "g": g}, device
    )


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("block_amax(x.half(), x)", "must be of integers"),
        ("block_amax(x[1:], x)", "shape"),
        ("block_expand(s[1:], x)", "shape"),
    ],
)
def test_refusals(expression, words):
    assert words in str(refusal(expression, block_inputs(torch.int32), "cpu"))
