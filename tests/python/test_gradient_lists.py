"""Gradients through calls on lists: fused functions, totals and wick.foreach."""

import pytest
import torch
from compiling import leaf
from torch.nn import functional
from torch.testing import assert_close
from training import assert_trains_alike, clipped, outcome, tensors_in

import wick


def parameters(device="cpu", dtype=torch.float64):
    return [leaf(*shape, device=device, dtype=dtype) for shape in ((3, 4), (4,), (2, 1, 4), (0, 4))]


def test_lists_take_a_launch_for_each_pass(device, counted):
    xs, ys = parameters(device)[:3], parameters(device)[:3]
    with counted(launches=2):
        results = wick.fuse(lambda x, y, n: functional.silu(x) * y * n)(xs, ys, [1.0, 2.0, 3.0])
        torch.autograd.backward(results, [torch.ones_like(x) for x in results])
    assert_close(ys[2].grad, 3 * functional.silu(xs[2]))


@pytest.mark.parametrize("shared", [(4,), ()])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: functional.softplus(x * w.exp()),
        lambda x, w: (x[..., :2].sum(-1) * w.sum(), w * 3),
        lambda x, w: wick.total(w) * x,
        clipped,
    ],
)
def test_lists_with_shared_tensors_and_totals(device, function, shared):
    xs, w = parameters(device), leaf(*shared, device=device)
    assert_trains_alike(function, xs, w)
    assert_trains_alike(function, xs, w, used=lambda results: tensors_in(results)[1])
    assert_trains_alike(function, xs, w, used=lambda results: tensors_in(results)[-1])
    xs[1].requires_grad_(False)
    assert_trains_alike(function, xs, w.detach())


def test_a_list_of_several_dtypes():
    xs = [leaf(4, dtype=dtype) for dtype in (torch.float32, torch.float64)] + [torch.arange(4)]
    assert_trains_alike(lambda x: (x * x).cumsum(0), xs)
    assert_trains_alike(lambda x: wick.total(x * x) * x, xs[:2])


def test_ties_in_a_total():
    xs = [torch.tensor(x, requires_grad=True) for x in ([1.0, 3.0, 3.0], [3.0], [2.0])]
    assert_trains_alike(lambda x: wick.total(x, "max"), xs)


@pytest.mark.parametrize(
    "name",
    ["total", "total_mean", "total_max", "total_min", "total_var", "total_std", "total_norm"],
)
def test_a_formulas_totals(name):
    formula = wick.parse(f"x * {name}(x * w)", strict=True)
    assert torch.autograd.gradcheck(lambda w, *xs: formula(xs, w), (leaf(), leaf(2), leaf(1, 3)))


FOREACH = {
    "exp": (), "norm": (), "max": (), "mul": (list,), "maximum": (list,), "minimum": (1.0,),
    "clamp_min": (1.0,), "pow": ([2.0, 3.0, 1.0],), "lerp": (list, 0.25), "addcdiv": (list, list),
    "mul_": (list,), "maximum_": (list,), "sigmoid_": (), "zero_": (),
}  # fmt: skip


@pytest.mark.parametrize("name", FOREACH)
def test_foreach(device, name):
    def tied():
        return [
            torch.randint(1, 4, [n], device=device).double().requires_grad_() for n in (9, 5, 7)
        ]

    def run(function):
        def results(xs, *others):
            returned = function(xs, *others)
            return xs if name.endswith("_") else list(returned)

        return outcome(results, arguments)

    arguments = [tied(), *(tied() if x is list else x for x in FOREACH[name])]
    assert_close(run(getattr(wick.foreach, name)), run(getattr(torch, f"_foreach_{name}")))
