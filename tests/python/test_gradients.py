"""Training through fused functions. test_gradient_samples.py has each operator's derivative."""

import gc
import weakref

import numpy as np
import pytest
import rule
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint

import wick
from wick._eager import run_eagerly


def leaf(*shape, dtype=torch.float64, device="cpu"):
    return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if torch.is_tensor(x)]


def outcome(function, arguments, used=None, dtype=None):
    """The results, the arguments afterwards, and the gradients. `used` picks the results' uses."""

    def copy(x):
        typed = x.to(dtype) if dtype and x.is_floating_point() else x
        return typed.detach().clone().requires_grad_(x.requires_grad)

    leaves = tree_map(lambda x: copy(x) if torch.is_tensor(x) else x, arguments)
    given = tree_map(lambda x: x.clone() if torch.is_tensor(x) else x, leaves)
    results = function(*given)
    outputs = tensors_in((results, given) if used is None else used(results))
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in outputs]
    pairs = [(x, weight) for x, weight in zip(outputs, weights, strict=True) if x.requires_grad]
    torch.autograd.backward(*zip(*pairs, strict=True))
    flags = [x.requires_grad for x in tensors_in((results, given))]
    return results, given, flags, [x.grad for x in tensors_in(leaves)]


def on_lists(function):
    return lambda *args: run_eagerly(function, args, {}, [str(i) for i in range(len(args))])


def assert_trains_alike(function, *arguments, used=None, strict=True):
    got = outcome(wick.fuse(function, strict=strict), arguments, used)
    assert_close(got, outcome(on_lists(function), arguments, used), equal_nan=True)


def saved_by(function, *arguments):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*arguments)
    return saved


# ---- Layers ----


def rms_norm(x, w):
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def layer_norm(x, w):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * w + w


def rotary(x, w):
    first, second = x.chunk(2, -1)
    return x * w.cos() + torch.cat([-second, first], -1) * w.sin()


def interleaved_rotary(x, w):
    even, odd, angle = x[..., ::2], x[..., 1::2], w[::2]
    pairs = even * angle.cos() - odd * angle.sin(), even * angle.sin() + odd * angle.cos()
    return torch.stack(pairs, -1).flatten(-2)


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


# ---- What stops a gradient ----


def without_gradient_inside(x, w):
    with torch.no_grad():
        scale, same = x.abs().amax(), w.double()
    return x / scale * same, scale


def updates_a_value_unseen(x, w):
    y = x * w
    with torch.no_grad():
        y.clamp_(min=0.5)
    return y.log()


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


# ---- Updates and views ----


def updates_a_value(x, w):
    y = x * w
    flat = y.view(-1)
    y += w
    y[0] = w * 3
    y[:, 1] *= 2
    return flat.exp()


def updates_its_input(x, w):
    return x.mul_(w).sin_()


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


# ---- Lists ----


def parameters(device="cpu", dtype=torch.float64):
    return [leaf(*shape, device=device, dtype=dtype) for shape in ((3, 4), (4,), (2, 1, 4), (0, 4))]


def clipped(x, w):
    norm = wick.total(x * x).sqrt()
    return x * w / norm.clamp(min=1.0), norm, w * 2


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


# ---- The rest of PyTorch ----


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
