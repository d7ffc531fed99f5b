"""The judge of all the other tests must be able to say no."""

import math

import pytest
import rule
import torch


def fault(got, eager, exact, **options):
    exact = torch.tensor(exact, dtype=torch.float64)
    return rule.fault(torch.tensor(got), torch.tensor(eager), lambda: exact, **options)


@pytest.mark.parametrize("dtype", rule.TOLERANCES, ids=str)
def test_tolerances_are_those_of_assert_close(dtype):
    assert rule.TOLERANCES[dtype] == torch.testing._comparison.default_tolerances(dtype)


def test_twice_eagers_error_is_the_limit():
    assert not fault([0.81], [1.1], [1.0])
    assert fault([0.79], [1.1], [1.0])
    assert fault([3], [2], [3])


def test_a_huge_element_need_not_excuse_a_small_one():
    values = [1e9, 2.0], [1e9, 1.0], [1e9 + 9, 1.0]
    assert not fault(*values)
    assert fault(*values, each_element=True)


def test_overflow_in_eager_excuses_only_the_exact_value():
    assert not fault([5.0], [math.inf], [5.0])
    assert fault([6.0], [math.inf], [5.0])
    assert fault([math.nan], [1.0], [1.0])
    assert fault([1.0], [math.nan], [math.nan])


def test_layouts_must_match():
    square = torch.ones(3, 3)
    for other in (square.T, square.double(), square[None]):
        assert rule.layout_fault(other, square)
