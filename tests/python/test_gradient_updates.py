"""Gradients through fused functions that update tensors in place, or return views."""

import weakref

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


@pytest.mark.parametrize("is_list", [False, True])
def test_a_result_that_remains_keeps_only_what_its_own_gradient_reads(is_list):
    def norm(x):
        return x * x.square().sum().rsqrt()

    leaves = [leaf(3) for _ in range(3)]
    given = [x.clone() for x in leaves]
    memories = [weakref.ref(x.untyped_storage()) for x in given]
    results = wick.fuse(norm)(given) if is_list else wick.fuse(lambda *xs: [*map(norm, xs)])(*given)
    del given
    for count, (result, x) in enumerate(zip(results, leaves, strict=True), 1):
        result[0].backward()
        assert [each() is None for each in memories] == [True] * count + [False] * (3 - count)
        assert_close(x.grad, torch.autograd.grad(norm(x)[0], x)[0])


def test_what_only_a_finished_result_needed_may_be_updated():
    x, y = leaf(3), leaf(3)
    first, second = wick.fuse(lambda x, y: (x.sin(), y.sin() + x))(x, y)
    first.sum().backward()
    with torch.no_grad():
        x.zero_()
    assert_close(torch.autograd.grad(second.sum(), y)[0], y.cos())


REBOUND = [lambda x, w: x.exp() * w, lambda x, w: (x * w).relu() * x, rms_norm]


def gradients_after_rebinding(function, index, values, is_list=False, **options):
    inputs = [torch.arange(-3.0, 5).view(2, 4) / 4, torch.arange(1.0, 5)]
    inputs = [x.requires_grad_() for x in inputs]
    result = function([inputs[0]], inputs[1])[0] if is_list else function(*inputs)
    inputs[index].data = values(inputs[index].detach())
    return torch.autograd.grad(result.square().sum(), inputs, **options)


@pytest.mark.parametrize("function", REBOUND)
def test_an_input_that_is_given_other_values_through_data(function, falls_back):
    for index, is_list, create_graph in [(1, False, False), (0, True, False), (0, False, True)]:
        wanted = gradients_after_rebinding(function, index, torch.cos)
        with falls_back("through .data"):
            got = gradients_after_rebinding(
                wick.fuse(function), index, torch.cos, is_list, create_graph=create_graph
            )
        assert_close(got, wanted)


def test_an_input_that_is_moved_through_data_stays_fused():
    def moved_and_freed(x):
        copy = x.clone()
        x.untyped_storage().resize_(0)
        return copy

    wanted = gradients_after_rebinding(rms_norm, 1, torch.clone)
    for move in (torch.clone, moved_and_freed):
        assert_close(gradients_after_rebinding(wick.fuse(rms_norm, strict=True), 1, move), wanted)


def test_an_input_that_eager_has_no_more_use_for_may_be_emptied_through_data(falls_back):
    x = leaf(3)
    hidden = x * 2
    result = wick.fuse(lambda x: x.exp())(hidden)
    hidden.data = torch.empty(0)
    with falls_back("through .data"):
        result.sum().backward()
    assert_close(x.grad, 2 * result.detach())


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
