"""Training through fused layers. test_gradient_samples.py has each operator's derivative."""

import gc
import weakref

import numpy as np
import pytest
import rule
import torch
from compiling import leaf
from torch.nn import functional
from torch.testing import assert_close
from training import (
    assert_trains_alike,
    interleaved_rotary,
    layer_norm,
    on_lists,
    outcome,
    rms_norm,
    rotary,
    saved_by,
    tensors_in,
    updates_a_value_unseen,
)

import wick

# ---- Layers ----


def residual_and_norm(x, w):
    residual = x + w
    return residual, functional.rms_norm(residual, x.shape[-1:], w)


LAYERS = [
    rms_norm,
    layer_norm,
    rotary,
    interleaved_rotary,
    residual_and_norm,
    lambda x, w: functional.layer_norm(x, x.shape[-1:], w, w),
    lambda x, w: functional.silu(x) * w,
    lambda x, w: torch.softmax(x * w, -1) * w,
    lambda x, w: (x.logsumexp(-1) - (x * w).log_softmax(-1)[..., 3]).mean(),
    lambda x, w: x / x.softmax(-1).amax(-1, keepdim=True) + x.std(-1, keepdim=True) * w,
]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer(device, layer):
    arguments = (
        leaf(3, 5, 64, dtype=torch.bfloat16, device=device),
        leaf(64, dtype=torch.bfloat16, device=device),
    )
    got, wanted = (outcome(f, arguments)[-1] for f in (wick.fuse(layer, strict=True), layer))
    exact = outcome(layer, arguments, dtype=torch.float64)[-1]
    for index in range(2):
        assert not rule.value_fault(got[index], wanted[index], lambda index=index: exact[index])
    assert_trains_alike(
        layer,
        leaf(3, 5, 64, dtype=torch.float32, device=device),
        leaf(64, dtype=torch.float32, device=device),
    )


@pytest.mark.parametrize("layer", LAYERS)
def test_only_inputs_and_two_numbers_a_row_are_saved(layer):
    x, w = leaf(15, 64), leaf(64)
    others = [each for each in saved_by(wick.fuse(layer), x, w) if each is not x and each is not w]
    assert sum(each.numel() for each in others) <= 2 * 15


def test_what_the_backward_pass_does_not_read_is_freed():
    x, angles = leaf(4, 8), torch.randn(8, dtype=torch.float64)
    assert [*map(id, saved_by(wick.fuse(rotary), x, angles))] == [id(angles)]
    hidden = x * 2
    watched, result = weakref.ref(hidden), wick.fuse(rotary)(hidden, angles)
    del hidden
    assert watched() is None
    assert_close(
        torch.autograd.grad(result.sum(), x), torch.autograd.grad(rotary(x * 2, angles).sum(), x)
    )


def test_an_input_that_is_not_saved_may_be_viewed_as_complex(falls_back):
    def function(x, turns):
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns) * 2

    x, turns = leaf(3, 8), torch.randn(4, dtype=torch.complex128)
    assert_trains_alike(function, x, turns)
    with falls_back("in turn", calls=None):
        assert torch.autograd.gradgradcheck(wick.fuse(function), (x, turns), fast_mode=True)


def test_saved_inputs_are_freed_by_the_backward_pass_with_no_collection():
    gc.disable()
    try:
        hidden = leaf(4, 8) * 2
        watched, result = weakref.ref(hidden), wick.fuse(rms_norm)(hidden, leaf(8))
        del hidden
        assert watched() is not None
        result.sum().backward()
        assert watched() is None
    finally:
        gc.enable()


def test_a_reduction_of_a_broadcast_is_not_saved():
    x = leaf(40, 8)
    distances = wick.fuse(lambda x: (x[:, None] - x).square().sum(-1).exp())
    assert [*map(id, saved_by(distances, x))] == [id(x)]


def test_each_pass_is_a_launch_and_a_new_size_compiles_nothing(device, counted):
    fused = wick.fuse(rms_norm)

    def step(rows, columns):
        x = leaf(rows, columns, dtype=torch.float32, device=device)
        fused(x, torch.ones(columns, device=device)).backward(torch.ones_like(x))

    step(40, 512)
    with counted(launches=2, compiles=0):
        step(72, 480)


def test_an_input_that_needs_no_gradient_gets_none():
    for needs in ((True, False), (False, True)):
        x, w = leaf(4, 8).requires_grad_(needs[0]), leaf(8).requires_grad_(needs[1])
        assert_trains_alike(layer_norm, x, w)


def test_one_function_serves_calls_of_other_ranks_numbers_and_broadcasts():
    def function(x, w, dim, power):
        return (x * w).abs().pow(power).amax(dim)[..., :2]

    fused = wick.fuse(function, strict=True)
    for shapes, dim, power in [
        (((3, 4), (4,)), 0, 2),
        (((3, 4), (4,)), 1, 2.5),
        (((3, 4), (3, 1)), 1, 0),
        (((2, 1, 4), (5, 1)), -2, 3),
        (((0, 4), ()), 1, 3),
    ]:
        arguments = *(leaf(*shape) for shape in shapes), dim, power
        assert_close(outcome(fused, arguments), outcome(function, arguments))


def test_a_result_that_is_not_used_adds_no_nan():
    x = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    assert_trains_alike(lambda x, w: (x * 2, x.sqrt() * w), x, leaf(3), used=lambda both: both[0])


def test_the_branch_that_where_did_not_take_gives_eagers_nan():
    x = torch.tensor([-1.0, 0.0, 4.0], requires_grad=True)
    assert_trains_alike(lambda x: torch.where(x > 0, x.sqrt(), 0), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, low, high: x.clamp(low, high),
        lambda x, low, high: x.clamp(torch.nan, 1.0) + low.clamp(0.0, torch.nan),
        lambda x, low, high: x.clamp(min=low).maximum(high),
    ],
)
def test_clamp_shares_its_gradient_among_nans_as_eager_does(device, function):
    values = torch.tensor([0, 1, 2, torch.nan], device=device)
    operands = [x.clone().requires_grad_() for x in torch.cartesian_prod(values, values, values).T]
    got, wanted = (
        torch.autograd.grad(each(*operands).sum(), operands, allow_unused=True)
        for each in (wick.fuse(function, strict=True), function)
    )
    assert_close(got, wanted, rtol=0, atol=0)


def test_the_upstream_gradient_may_have_any_strides():
    x, w = leaf(6, 4), leaf(4)
    for upstream in (torch.ones((), dtype=x.dtype).expand(6, 4), leaf(4, 6).detach().T):
        found = (
            torch.autograd.grad(f(x, w), (x, w), upstream)
            for f in (wick.fuse(layer_norm), layer_norm)
        )
        assert_close(*found)


def test_an_upstream_gradient_of_zeros_with_no_memory():
    x = leaf(3)
    wick.fuse(lambda x: x.exp())(x).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_a_result_sees_only_its_gradient_from_outside_the_call():
    x = leaf(3)
    y, z = wick.fuse(lambda x: (y := x.exp(), y * 2))(x)
    assert torch.autograd.grad(z.sum(), y, allow_unused=True, retain_graph=True) == (None,)
    y.retain_grad()
    (y + z).sum().backward()
    assert_close((y.grad, x.grad), (torch.ones_like(y), 3 * x.exp()))


def test_two_leaves_never_share_a_gradient():
    x, y = leaf(2, 3), leaf(6)
    (wick.fuse(lambda x, y: (x + y.view(2, 3)).exp())(x, y) * 2).sum().backward()
    assert x.grad.data_ptr() != y.grad.data_ptr()


@pytest.mark.parametrize("count", [None, 2])
def test_a_leafs_gradient_is_no_part_of_anothers(device, count):
    def embed(token, positions, patches):
        return (torch.cat([token, patches], 1) + positions).sin()

    def accumulated(function):
        torch.manual_seed(0)
        rows = [[leaf(1, n, 4, device=device) for n in (1, 3, 2)] for _ in range(count or 1)]
        arguments = list(map(list, zip(*rows, strict=True))) if count else rows[0]
        for _ in range(3):
            sum(x.sum() for x in tensors_in(function(*arguments))).backward()
        return [x.grad for x in tensors_in(rows)]

    assert_close(accumulated(wick.fuse(embed, strict=True)), accumulated(on_lists(embed)))


# ---- What stops a gradient ----


def without_gradient_inside(x, w):
    with torch.no_grad():
        scale, same = x.abs().amax(), w.double()
    return x / scale * same, scale


@pytest.mark.parametrize(
    "function",
    [
        without_gradient_inside,
        updates_a_value_unseen,
        lambda x, w: x + (x.round() - x).detach() * w,
        lambda x, w: x.data * w,
        lambda x, w: x[...] * w[:],
        lambda x, w: (x.long() * w, x.argmax(-1), x > 0, torch.ones_like(x)),
        lambda x, w: (w * 2).type_as(x),
        lambda x, w: (lambda y: (y.detach(), y))(x * w),
    ],
)
def test_what_has_a_gradient_is_as_in_eager(function):
    assert_trains_alike(function, leaf(3, 4), leaf(4))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize("apply", [lambda x: Reversed.apply(x), Reversed.apply])
def test_a_function_with_a_backward_of_its_own_keeps_it(apply, falls_back):
    with falls_back(""):
        assert_trains_alike(lambda x: apply(x) * 2, leaf(3), strict=False)


def test_what_cannot_be_differentiated_runs_eagerly_with_one_warning(falls_back):
    def lookup(table, indices):
        return functional.embedding(indices, table, sparse=True) * 2

    table, fused = leaf(5, 3), wick.fuse(lookup)
    with falls_back("sparse gradients", calls=2):
        for _ in range(2):
            fused(table, torch.tensor([1, 1])).sum().backward()
    assert table.grad.to_dense().sum() == 24
    with falls_back("floor_divide has no gradient"), pytest.raises(RuntimeError, match="not impl"):
        wick.fuse(lambda x: x // 2)(table).sum().backward()
    with falls_back("PyTorch's"):
        assert wick.parse("x * a")(table, np.ones(3)).requires_grad


# ---- Random numbers ----


@pytest.mark.parametrize(
    "formula",
    [
        "native_dropout(x, 0.5, True)[0]",
        "native_dropout(x, 0.5, True, seed=3)[0]",
        "rand_like(x) * 0 + x * randn_like(x)",
    ],
)
def test_the_backward_pass_draws_the_same_numbers(device, formula, falls_back):
    xs, parsed = [leaf(50, device=device), leaf(60, device=device)], wick.parse(formula)
    results = parsed(xs)
    unused, gradient = torch.autograd.grad(
        results[1].sum(), xs, retain_graph=True, allow_unused=True
    )
    assert unused is None
    assert_close(gradient * xs[1], results[1])
    with falls_back("in turn"):
        assert_close(torch.autograd.grad(results[1].sum(), xs[1], create_graph=True)[0], gradient)


@pytest.mark.parametrize(
    ("rows", "targets"), [(5, [0, -1, 3, 3, -7]), (3, [2, 0, 1]), (5, [-2]), (1, [4, 4, 0])]
)
def test_a_score_that_is_picked_from_each_row(device, rows, targets):
    def by_index(x, target):
        return x.log_softmax(-1)[torch.arange(rows, device=x.device), target]

    def by_gather(x, target):
        return x.log_softmax(1).gather(-1, target[:, None].expand(-1, 2) % 7)

    x, target = leaf(5, 7, device=device), torch.tensor(targets, device=device)
    assert_trains_alike(by_index, x, target)
    assert_trains_alike(by_index, x, target.int())
    assert_trains_alike(by_gather, x, target)
    assert_trains_alike(lambda x, target: x.log_softmax(0).gather(1, target[None] % 7), x, target)
