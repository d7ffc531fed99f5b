"""Temporaries that lie as the outputs do, and not in the order of their index."""

import itertools

import pytest
from agree import assert_formula_agrees, sample

STAGES = "".join(f"x = x.sin() - x.mean({axis % 4}, True)\n" for axis in range(1, 9))
FORMULAS = {
    "an update": "x.add_(x.flip(3))",
    "an update in pieces": "x.add_(cat([x[:, 2:], x[:, :2]], 1))",
    "many stages": STAGES + "return x",
    "a reader that cannot follow": "y = x * 2 + x.flip(1)\nz = y.reshape(5, 7, 6, 4).sum(1)\n"
    "x.copy_(y)\nreturn z",
}


@pytest.mark.parametrize("name", FORMULAS)
def test_each_order_of_the_axes(device, name):
    sizes = 4, 6, 7, 5
    for order in list(itertools.permutations(range(4)))[3::7]:
        x = sample([sizes[axis] for axis in order]).permute([order.index(d) for d in range(4)])
        assert_formula_agrees(FORMULAS[name], {"x": x}, device)
