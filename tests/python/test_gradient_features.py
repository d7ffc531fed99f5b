"""Fused functions' gradients under autocast, checkpoints, double backward and transforms."""

import pytest
import rule
import torch
from compiling import leaf
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from training import (
    assert_trains_alike,
    clipped,
    layer_norm,
    outcome,
    rotary,
    tensors_in,
    updates_a_value,
    updates_a_value_unseen,
    updates_its_input,
)

import wick


def test_a_tensor_from_inference_mode_is_as_in_eager(falls_back):
    with torch.inference_mode():
        bias = torch.ones(3)
    with falls_back("inference tensor"):
        assert wick.fuse(lambda x: (x + bias).exp())(leaf(3)).requires_grad
    with falls_back("inference tensor"), pytest.raises(RuntimeError, match="cannot be saved"):
        wick.fuse(lambda x: x * bias)(leaf(3))


def test_a_scalar_on_the_cpu_gets_its_gradient_from_a_gpu(gpu):
    assert_trains_alike(lambda x, scale: (x * scale).tanh(), leaf(3, 4, device=gpu), leaf())


def test_positions_on_several_devices(gpu):
    assert_trains_alike(lambda x: x.tanh() * x, [leaf(3, device=gpu), leaf(4), leaf(5, device=gpu)])


def test_both_passes_in_a_cuda_graph(gpu):
    x, w = (
        leaf(2048, 1024, dtype=torch.float32, device=gpu),
        leaf(1024, dtype=torch.float32, device=gpu),
    )
    graphed = torch.cuda.make_graphed_callables(wick.fuse(layer_norm), (x, w))
    with torch.no_grad():
        x.normal_()
    upstream = torch.randn_like(x)
    found = (
        torch.autograd.grad(f(x, w), (x, w), upstream) for f in (graphed, wick.fuse(layer_norm))
    )
    assert_close(*found, rtol=0, atol=0)


def test_autocast(device):
    def layer(x, w):
        return functional.gelu(x * w).softmax(-1) + x.pow(2).sum(-1, keepdim=True)

    def run(function, dtype=None):
        return outcome(torch.autocast(device, torch.bfloat16)(function), arguments, dtype=dtype)

    arguments = (
        leaf(6, 8, dtype=torch.bfloat16, device=device),
        leaf(8, dtype=torch.float32, device=device),
    )
    got, wanted, exact = run(wick.fuse(layer)), run(layer), run(layer, torch.float64)
    assert got[0].dtype == wanted[0].dtype
    for i in range(2):
        assert not rule.value_fault(got[-1][i], wanted[-1][i], lambda i=i: exact[-1][i])


@pytest.mark.slow  # Checkpoints import Dynamo.
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(device, reentrant):
    def layer(x, w):
        return torch.fmax(layer_norm(x, w), x).clamp(w, w + 1)

    fused, arguments = (
        wick.fuse(layer, strict=True),
        (leaf(3, 8, device=device), leaf(8, device=device)),
    )
    got = outcome(lambda *x: checkpoint(fused, *x, use_reentrant=reentrant), arguments)
    assert_close(got, outcome(layer, arguments))


@pytest.mark.parametrize(
    "function",
    [
        layer_norm,
        lambda x, w: functional.silu(x) * w.sum(),
        lambda x, w: x.cumsum(0) + w,
        lambda x, w: x.unfold(1, 2, 1) * w.var(False),
        lambda x, w: (x * 1).mul_(w).mul_(x),
    ],
)
def test_double_backward(function, falls_back):
    with falls_back("in turn", calls=None):
        assert torch.autograd.gradgradcheck(
            wick.fuse(function), (leaf(2, 3), leaf(3)), fast_mode=True
        )


def test_a_gradient_to_differentiate_is_the_same_gradient(falls_back):
    arguments = leaf(3, 4), leaf(4)
    for function in (updates_a_value_unseen, updates_a_value, rotary):
        result = wick.fuse(function)(*arguments).sum()
        with falls_back("in turn"):
            eagerly = torch.autograd.grad(result, arguments, create_graph=True)
        assert_close(eagerly, torch.autograd.grad(result, arguments))


def test_double_backward_does_not_reach_what_was_read_under_no_grad(falls_back):
    def function(x, w):
        with torch.no_grad():
            scale = w * w
        return (x * scale).exp().sum()

    x, w = leaf(3), leaf(3)
    with falls_back("in turn"):
        (gradient,) = torch.autograd.grad(wick.fuse(function)(x, w), x, create_graph=True)
    assert torch.autograd.grad(gradient.sum(), w, allow_unused=True) == (None,)


def test_double_backward_through_updates_lists_and_related_inputs(falls_back):
    functions = [
        lambda x, w: wick.fuse(updates_its_input)(x * 1, w),
        lambda x, w: wick.fuse(lambda a, b: a * b.sin())(x, x * w),
        lambda x, w: tuple(tensors_in(wick.fuse(clipped)([x, w * 2], w))),
    ]
    with falls_back("in turn", calls=None):
        for function in functions:
            assert torch.autograd.gradgradcheck(function, (leaf(2, 3), leaf(3)), fast_mode=True)


@pytest.mark.slow  # These import Dynamo.
def test_transforms_and_batched_gradients(falls_back):
    x, w = leaf(2, 3), leaf(3)
    transforms = [
        lambda f: torch.func.grad(lambda x: f(x, w).square().sum())(x),
        lambda f: torch.func.jacrev(f)(x, w),
        lambda f: torch.func.jvp(f, (x, w), (x, w)),
        lambda f: torch.func.vmap(f, (0, None))(x, w),
        lambda f: torch.func.hessian(lambda w: f(x, w).square().sum())(w),
        lambda f: torch.autograd.functional.jacobian(f, (x, w), vectorize=True),
    ]
    with falls_back("", calls=None):
        for transform in transforms:
            assert_close(transform(wick.fuse(layer_norm)), transform(layer_norm))


def test_a_batched_gradient_prints_nothing(falls_back, capfd):
    x, upstream = leaf(4), torch.eye(4, dtype=torch.float64)
    with falls_back("", calls=None):
        results = [each(x) for each in (wick.fuse(torch.sin), torch.sin)]
        assert_close(*(torch.autograd.grad(y, x, upstream, is_grads_batched=True) for y in results))
    assert capfd.readouterr().err == ""
