"""Gradients through fused functions that update tensors in place, or return views."""

import pytest
import torch
from compiling import leaf
from torch.nn import functional
from torch.testing import assert_close
from training import (
    assert_trains_alike,
    interleaved_rotary,
    outcome,
    rms_norm,
    rotary,
    updates_a_value,
    updates_its_input,
)

import wick


def keeps_running_statistics(x, w, mean, variance):
    return functional.batch_norm(x, mean, variance, w, w, training=True).relu_()


def test_updates_of_values_and_of_inputs(device):
    x, w = leaf(3, 4, device=device), leaf(4, device=device)
    assert_trains_alike(updates_a_value, x, w)
    assert_trains_alike(updates_its_input, x, w)
    assert_trains_alike(updates_its_input, x.detach(), w)
    assert_trains_alike(keeps_running_statistics, x, w, w.detach(), w.detach().abs())


@pytest.mark.parametrize("layer", [rotary, interleaved_rotary])
def test_pieces_that_read_each_other_may_be_written_in_place(device, layer):
    x, w = leaf(37, 140, device=device), leaf(140, device=device)
    assert_trains_alike(lambda x, w: x.copy_(layer(x.clone(), w)), x, w.detach())


def test_an_update_of_a_leaf_raises_and_changes_nothing():
    x, other = leaf(2, 3), leaf(2, 3) * 1
    before = x.detach().clone(), other.detach().clone()
    calls = [
        lambda: wick.fuse(updates_its_input)(x, 2),
        lambda: wick.fuse(updates_its_input)(x[0], 2),
        lambda: wick.parse("x += 1; return")(x),
        lambda: wick.foreach.add_([other, x], 1),
    ]
    for call in calls:
        with pytest.raises(RuntimeError, match="leaf Variable that requires grad is being used"):
            call()
    assert_close((x, other), before, rtol=0, atol=0)


def test_an_update_of_a_saved_input_raises_in_the_backward_pass():
    for update in (lambda x: x.add_(1), lambda x: wick.foreach.add_([x], 1)):
        x = leaf(3, 4) * 1
        result = wick.fuse(rms_norm)(x, leaf(4))
        update(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def test_a_second_backward_pass_needs_the_graph_to_be_retained():
    x = leaf(3)
    loss = wick.fuse(lambda x: x.exp().sum())(x)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(x.grad, 2 * x.exp())
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_independent_results_may_each_have_a_backward_pass():
    x, y = leaf(3), leaf(3)
    for call in (
        lambda: wick.fuse(lambda x: x.exp())([x, y]),
        lambda: wick.fuse(lambda x, y: (x.exp(), y.exp()))(x, y),
    ):
        x.grad = y.grad = None
        first, second = call()
        first.sum().backward()
        assert y.grad is None
        with pytest.raises(RuntimeError, match="a second time"):
            first.sum().backward()
        second.sum().backward()
        assert_close((x.grad, y.grad), (first, second))


def test_updates_that_autograd_could_not_follow_run_eagerly(falls_back):
    def twice(x, y):
        x += 1
        return y * x

    def through_data(x):
        x.data.mul_(2)
        return x * x

    def agree(wrap, function):
        got = outcome(wrap(wick.fuse(function)), [x])
        assert_close(got, outcome(wrap(function), [x]))

    x = leaf(3, 4)
    with falls_back("given twice"):
        agree(lambda f: lambda x: f(x, x), twice)
    with falls_back("a view"):
        agree(lambda f: lambda x: f(x[0], 2), updates_its_input)
    with falls_back("autograd's sight"):
        agree(lambda f: f, through_data)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x, x.double(), x.T, x[1], x.view(-1), x.detach()[0]),
        lambda x: (lambda y: (y[:2], y[1:]))(x * 2),
        lambda x: (lambda y: (y, y[0], y.view(4, 3), y.contiguous()))(x * 2),
        lambda x: ((x * 2).view(2, 6), (x + 1)[:, 1], (x * 3).T),
    ],
)
def test_results_that_share_memory_may_be_updated(function):
    def updated(wrapped):
        def run(x):
            results = wrapped(x)
            results[1].mul_(3)
            return [each + 1 for each in results]

        return run

    x = leaf(3, 4)
    assert_close(
        outcome(updated(wick.fuse(function, strict=True)), [x]), outcome(updated(function), [x])
    )


def test_one_tensor_may_be_given_twice():
    x = leaf(3)
    for second in (x, x.detach()):
        for function in (lambda a, b: a * b.exp(), lambda a, b: b[:2] * a[0], lambda a, b: a[1:]):
            found = (
                torch.autograd.grad(f(x, second).sum(), x) for f in (wick.fuse(function), function)
            )
            assert_close(*found)
