"""Holds a fused function to the plain one: its results, its updates, its errors and its memory."""

import itertools
import warnings

import numpy as np
import torch
from torch.testing import assert_close

import wick
from wick._values import is_tensor, leaves_of


def outcome(function, arguments):
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


def shares_memory(a, b):
    if torch.is_tensor(a) and torch.is_tensor(b):
        return a.numel() > 0 and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)


def traits(value):
    if torch.is_tensor(value):
        strides = [s for s, n in zip(value.stride(), value.shape, strict=True) if n > 1]
        flags = value.is_conj(), value.is_neg(), value.is_inference()
        return type(value), strides if value.numel() else [], value.storage_offset(), flags
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.flags.writeable
    return type(value)


def assert_alike(got, wanted):
    got, wanted = list(leaves_of(got)), list(leaves_of(wanted))
    assert [*map(traits, got)] == [*map(traits, wanted)]
    for mine, theirs in zip(got, wanted, strict=True):
        if torch.is_tensor(theirs):
            assert_close(mine, theirs, equal_nan=True)
        elif isinstance(theirs, np.ndarray | np.generic | float):
            np.testing.assert_allclose(mine, theirs, rtol=1e-6, strict=True)
        else:
            assert mine == theirs
    tensors = [i for i, x in enumerate(wanted) if is_tensor(x)]
    for i, j in itertools.combinations(tensors, 2):
        assert (got[i] is got[j]) == (wanted[i] is wanted[j]), f"identity of {i} and {j}"
        assert shares_memory(got[i], got[j]) == shares_memory(wanted[i], wanted[j]), (i, j)


def assert_as_plain(function, make, *, fused=None, fuses=True):
    """`make` gives the arguments. With `fuses`, a call that succeeds must not run eagerly."""
    theirs, mine = (make() for _ in range(2))
    wanted, expected_error = outcome(function, theirs)
    fused, before = fused or wick.fuse(function), wick.stats()["fallbacks"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wick.FallbackWarning)
        got, error = outcome(fused, mine)
    if expected_error is not None:
        assert isinstance(error, type(expected_error)), f"{error!r}, {got}, not {expected_error!r}"
        return
    if error is not None:
        raise error
    assert_alike((got, mine), (wanted, theirs))
    assert not fuses or wick.stats()["fallbacks"] == before, "it ran eagerly"
