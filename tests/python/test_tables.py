"""Formulas, the tracer and the eager interpreter read one table of PyTorch's spellings."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import wick
from wick import _core, _tables
from wick._interpret import interpret


@pytest.mark.filterwarnings("ignore:The use of `x.T`", "ignore:Tensor.T is deprecated")
@pytest.mark.parametrize("rank", range(5))
def test_t_reverses_every_axis(rank):
    x = torch.randn([2, 3, 4, 5][:rank])
    wanted = x.permute(list(range(rank))[::-1]) + 1
    formula = wick.parse("x.T + 1", strict=True)
    assert_close(formula(x), wanted)
    assert_close(*interpret(formula._kernel.graph, x), wanted)
    fused = wick.fuse(lambda x: x.T + 1, strict=True)
    assert_close(fused(x), wanted)
    assert np.array_equal(fused(x.numpy()), wanted.numpy())


@pytest.mark.parametrize("approximate", ["erf", "tanh"])
def test_an_operator_that_pytorch_lacks_is_interpreted_as_it_is_written(approximate):
    formula = wick.parse(f"gelu_{approximate}_backward(g, x)")
    g, x = torch.randn(2, 50, dtype=torch.float64)
    assert_close(*interpret(formula._kernel.graph, g, x), formula(g, x))


def test_one_with_no_spelling_is_refused_by_the_interpreter():
    formula = wick.parse("check(x > 0); return x + 1")
    with pytest.raises(wick.CannotFuse, match="check"):
        interpret(formula._kernel.graph, torch.ones(2))


def test_the_rows_name_what_exists():
    for name, _, _, axes in _core.OPERATORS.values():
        assert axes is None or axes in _tables.parameters_of(name)
    for table in (_core.ATTRIBUTES, _core.NUMPY_NAMES, _core.WRITTEN_CALLS):
        assert {op for ops, _ in table.values() for op in ops.split()} <= _core.OPERATORS.keys()
    assert all(hasattr(np, name) for name in _core.NUMPY_NAMES)
    assert all(hasattr(torch.Tensor, name) for name in _core.ATTRIBUTES)


def test_each_dtypes_row_is_pytorchs():
    for name, (_, size, method) in _core.DTYPE_TRAITS.items():
        dtype = getattr(torch, name)
        assert size == dtype.itemsize
        assert method is None or getattr(torch.ones(1), method)().dtype == dtype
        assert (name in _tables.dtypes_of(float)) == dtype.is_floating_point
