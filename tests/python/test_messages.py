"""Code acts on an error's facts, so a name that reads like a message misleads nothing."""

import pickle
import re
import warnings
from pathlib import Path

import pytest
import torch

import wick
from wick._errors import message_of

ROOT = Path(__file__).parents[2]


def test_an_error_keeps_its_facts_through_pickle():
    with pytest.raises(ValueError) as raised:
        wick.foreach.add([torch.ones(2), torch.ones(2)], [torch.ones(2), torch.ones(3)])
    message = message_of(pickle.loads(pickle.dumps(raised.value)))
    assert (message.reason, message.operator, message.position) == ("SHAPES", "add", 1)
    assert message == str(raised.value) and message.startswith("position 1: add: the shapes")
    assert message.with_positions(lambda at: at + 4).startswith("position 5: add: the shapes")
    assert "where" in message and "where" not in message.gist


@pytest.mark.parametrize("name", ["fit in 64 bits", "is written, but overlaps", "position 7"])
def test_a_name_is_not_taken_for_a_reason(name):
    graph = [("input", name, ()), ("input", "y", ()), ("op", "mul", (0, 1))]
    kernel = wick._kernel.Kernel((tuple(graph), (2,)), takes_turns=True)
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError) as raised:
        wick._kernel.check_parts(
            [wick._kernel.Part.whole(kernel, ([torch.ones(2)] * 3, torch.ones(3))).at([2])]
        )
    assert str(raised.value).startswith("position 2: mul:")
    assert f"'{name}' is float32 [2]" in str(raised.value)
    assert not wick._refusals.is_too_large(raised.value)
    assert not wick._refusals.is_overlap(raised.value)


def test_the_package_names_only_reasons_that_exist():
    header = (ROOT / "include/wick/wick.h").read_text().partition("#define WICK_REASONS")[2]
    reasons = set(re.findall(r"X\((\w+)\)", header.partition("typedef")[0]))
    sources = (ROOT / "python/wick").rglob("*.py")
    lines = [x for path in sources for x in path.read_text().splitlines() if "reason" in x]
    lines += (ROOT / "python/wick/_refusals.py").read_text().splitlines()
    named = {name for line in lines for name in re.findall(r'"([A-Z_]{5,})"', line)}
    assert named and named <= reasons
