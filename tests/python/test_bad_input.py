"""An error names the argument and the position, and nothing has been written."""

import numpy as np
import pytest
import torch

import wick


def ones(*sizes):
    return [torch.ones(size) for size in sizes]


def accumulate(self, other):
    self += other


def by_rank(self, other):
    self += other * (2 if self.ndim > 1 else 3)


WAYS = {
    "fuse": wick.fuse(accumulate),
    "branches": wick.fuse(by_rank),
    "foreach": wick.foreach.add_,
    "parse": wick.parse("self += other"),
}
BAD_OTHERS = {
    "length": (ones(3, 3), "'other' is a list of 2, but 'self' is a list of 3"),
    "shape": (ones(3, 3, 4), r"position 2: .*do not broadcast, .*'other' is float32 \[4\]"),
    "grows": (ones(3, 3, (2, 3)), r"position 2: .*shape \[2, 3\] cannot be stored"),
    "none": ([*ones(3, 3), None], "'other' at position 2 is None"),
    "none first": ([None, *ones(3, 3)], "'other' at position 0 is None"),
    "none among numbers": ([1.0, 2.0, None], "'other' at position 2 is None"),
    "text": ([*ones(3, 3), "3"], "'other' at position 2 is str"),
    "sparse": ([*ones(3, 3), torch.ones(3).to_sparse()], "'other' at position 2 is sparse"),
    "meta": ([*ones(3, 3), torch.ones(3, device="meta")], "'other' at position 2 is a meta"),
    "kind": ([*ones(3, 3), torch.ones(3) * 1j], "position 2: .*complex64 result cannot be stored"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", BAD_OTHERS)
def test_lists_that_do_not_fit(way, case):
    tensors, (other, message) = ones(3, (2, 3), 3), BAD_OTHERS[case]
    for _ in range(2):  # Before and after the function has seen a good call.
        with pytest.raises((wick.InvalidArgument, TypeError), match=message):
            WAYS[way](tensors, other)
        assert all((x == 1).all() and x._version == 0 for x in tensors)
        WAYS[way](ones(3, (2, 3), 3), ones(3, 3, 3))


@pytest.mark.parametrize("way", WAYS)
def test_a_tensor_whose_elements_overlap_is_not_written(way):
    memory = torch.zeros(8)
    with pytest.raises(wick.InvalidArgument, match="position 1: 'self' cannot be written"):
        WAYS[way]([memory[:4], memory[7:].expand(4)], ones(4, 4))
    assert not memory.any()


@pytest.mark.parametrize("way", WAYS)
def test_read_only_arrays(way):
    arrays = [np.zeros(2), np.zeros((1, 2))]
    arrays[1].flags.writeable = False
    with pytest.raises(ValueError, match="'self' at position 1 is written, but is read-only"):
        WAYS[way](arrays, 1.0)
    assert not arrays[0].any()
    WAYS[way](arrays[:1], [arrays[1][0]])


@pytest.mark.parametrize("way", WAYS)
def test_mixed_devices(way, gpu):
    tensors = [torch.zeros(2, device=gpu), torch.zeros(2), torch.zeros((), device=gpu)]
    with pytest.raises(
        wick.InvalidArgument, match="'other' at position 1 is on cuda:0, but 'self'"
    ):
        WAYS[way](tensors, [torch.ones(2, device=gpu), torch.ones(2, device=gpu), torch.ones(())])
    assert not any(x.any() for x in tensors)
    WAYS[way](tensors, [torch.ones(2, device=gpu), torch.ones(2), torch.ones(())])
    assert all(x.all() for x in tensors)


def test_a_sparse_tensor_is_refused_even_where_the_rest_runs_eagerly(falls_back):
    tensors = ones(2, 2)
    fused = wick.fuse(lambda x, y: x.add_(y.sort().values))
    with falls_back("", calls=None), pytest.raises(ValueError, match="'y' at position 1 is sparse"):
        fused(tensors, [torch.ones(2), torch.ones(2).to_sparse()])
    assert tensors[0]._version == 0


def test_misuse():
    with pytest.raises(ValueError, match="line 1"):
        wick.parse("y = x +")
    with pytest.raises(TypeError, match=r"takes \(a, b\)"):
        wick.parse("y = a + b")(1, c=2)
    with pytest.raises(TypeError, match="'self' is Tensor, not a list"):
        wick.foreach.neg(torch.ones(2))
    with pytest.raises(TypeError, match="takes a function"):
        wick.fuse("y = x")
    with pytest.raises(TypeError, match="missing 1 required"):
        WAYS["fuse"](torch.ones(2))
