"""wick.fuse on PyTorch's tensors."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import cases
import eager
import pytest
import rule
import torch
from test_operators import axis_inputs, ordinary_inputs, view_inputs
from torch.nn import functional
from torch.testing import assert_close

import wick

# Cases that are spelt with ATen's own operators, which no Python program calls.
NOT_PYTHON = ("_unsafe_view", "alias(", "slice(", "__", "getitem(", "subscript(", "dtype(")
NOT_PYTHON += ("log_sigmoid(", "linalg_vector_norm(", "_native_batch_norm_legit", "numpy_T(")
NOT_PYTHON += ("index(", "_unsafe_index", "segments(", "_backward(", "_embedding_bag", "nll_loss2d")
NOT_PYTHON += ("linalg_vecdot(", "_with_offsets", "upsample_", "ion_pad", "_pad_circular")
SPELLINGS = """
    x.where(x > 0, y); x.to(y); x.to(x.device, torch.float64); x.type(torch.float16); 2 / (y + 9)
    F.elu(x.clone(), 0.5, True); F.relu(x.clone(), inplace=True); F.threshold(x, 0.5, 2.0)
    F.normalize(y, dim=-1); F.glu(x); F.dropout(x, 0.5, False) + 1; x.sum(axis=1, keepdims=True)
    torch.add(x, x, out=x.clone()); x.new_full((3,), 2); torch.tensor([1.0, 2.0], device=x.device)
    x * torch.tensor(2.5); torch.std_mean(x, -1)[0]; x.data + 1; x[-1, ..., None]; sum(x.unbind(2))
    x / math.sqrt(x.shape[-1]); x * len(x); x.norm(dim=-1); torch.norm(x, 1); x.split(3, -1)[-1]
    x * torch.arange(x.size(-1), device=x.device); torch.linalg.vector_norm(x, dim=0)
    torch.special.expit(x); torch.max(x, y); x * torch.finfo(x.dtype).eps; torch.nn.ReLU()(x)
    x.half().to(x.dtype); torch.zeros_like(x, memory_format=torch.preserve_format); abs(-x)
    torch.linalg.norm(y, dim=-1); F.mse_loss(x, -x); F.l1_loss(x, x * x, reduction="none")
    x.unflatten(-1, (2, -1)); x.repeat_interleave(2, -1); torch.empty_like(x).fill_(2)
    torch.where(condition=x > 0, input=x, other=y); x.long() * max(x.ndim + x.size(0), 0.5)
    x * max(x.shape); y.mean(dim=tuple(range(1, y.ndim))); x.view(*x.shape[:-1], 2, -1)
"""


def assert_traces(expressions, inputs, device):
    scope, faults = eager.NAMESPACE | {"math": math, "sum": sum, "max": max, "abs": abs}, []
    for expression in expressions:
        names = eager.NAMESPACE | {"math": math} if expression in cases.ALL else scope
        function = eval(f"lambda {', '.join(inputs)}: {expression}", names)
        try:
            wanted = function(**inputs)
        except (RuntimeError, TypeError, ValueError):
            continue
        try:
            on_device = eager.copied(inputs, device).values()
            with torch.device(device):  # For the tensors that it makes.
                got = wick.fuse(function, strict=True)(*on_device)
            found = rule.fault(
                got, wanted, lambda f=function: f(**eager.copied(inputs, widen=True))
            )
        except Exception as error:
            found = repr(error)
        if found:
            faults.append(f"{expression}: {found}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("expressions", "inputs"),
    [
        (cases.ON_ELEMENTS, lambda: ordinary_inputs(torch.float32)),
        pytest.param(
            cases.ON_ELEMENTS, lambda: ordinary_inputs(torch.int32), marks=pytest.mark.wide
        ),
        (cases.ON_AXES, lambda: axis_inputs(torch.float32)),
        (cases.VIEWS + cases.COPIES + cases.CREATION, view_inputs),
        (cases.lines(SPELLINGS), view_inputs),
    ],
    ids=["floats", "integers", "axes", "indexing", "spellings"],
)
def test_every_operator_traces(device, expressions, inputs):
    assert_traces([e for e in expressions if not any(x in e for x in NOT_PYTHON)], inputs(), device)


@pytest.mark.parametrize("family", cases.FAMILIES)
def test_every_family_traces(device, family):
    expressions, make_inputs = cases.FAMILIES[family]
    expressions = [e for e in expressions if not any(x in e for x in NOT_PYTHON)]
    assert_traces(expressions, make_inputs(torch.float32), device)


def test_eager_accepts_every_spelling():
    scope = eager.NAMESPACE | {"math": math, "sum": sum, "max": max, "abs": abs} | view_inputs()
    assert all(torch.is_tensor(eval(each, scope)) for each in cases.lines(SPELLINGS))


@wick.fuse
def rmsnorm(x, w, eps):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * w


def clipped_sgd(p, g, lr):
    norm = wick.total(g * g).sqrt()
    p -= lr * g / norm.clamp(min=1.0)
    return norm


def randn(*sizes, device="cpu"):
    return [torch.randn(size, device=device) for size in sizes]


def test_numbers_and_sizes_compile_nothing(device, counted):
    x, w = randn((8, 64), 64, device=device)
    rmsnorm(x, w, 1e-6)
    with counted(compiles=0, launches=3):
        for rows, eps in [(8, 0.5), (31, 1e-3), (500, 2.0)]:
            x = torch.randn(rows, 64, device=device)
            assert_close(rmsnorm(x, w, eps=eps), rmsnorm.__wrapped__(x, w, eps))


def test_a_list_is_two_launches_however_long(device, counted):
    step = wick.fuse(clipped_sgd)
    with counted(compiles=1, launches=4):
        for length in (200, 201):
            params, grads = (randn(*range(5, 5 + length), device=device) for _ in range(2))
            norm = torch.cat(grads).norm()
            wanted = [p - length * g / norm for p, g in zip(params, grads, strict=True)]
            assert_close(step(params, grads, float(length)), norm)
            assert_close(params, wanted)


def test_kinds_of_argument(device):
    @wick.fuse
    def blend(x, shared, scale, betas, mode, bias=None):
        y = x * scale + shared * betas[1] if mode == "mix" else x
        return {"y": y if bias is None else y + bias, "sum": [y.sum()], "rate": betas[0] * 2}

    xs, (shared,) = randn((2, 3), (5, 3), device=device), randn(3, device=device)
    got = blend(xs, shared, [2.0, 3], (0.25, 0.5), "mix")
    wanted = [xs[0] * 2 + shared * 0.5, xs[1] * 3 + shared * 0.5]
    assert_close(got, {"y": wanted, "sum": [[y.sum() for y in wanted]], "rate": 0.5})
    assert_close(blend(tuple(xs), shared, 1, (1, 1), "plain", bias=2)["y"], [x + 2 for x in xs])
    assert blend([], shared, 1, (1, 1), "mix")["y"] == []


def test_updates_are_in_place_and_bump_versions(device):
    @wick.fuse
    def update(a, b, c, d):
        a.mul_(2).add_(b)
        c[...] = a
        c[c < 0] = 0
        d.data -= b
        return a

    tensors = a, b, c, d = randn(*[(4, 5)] * 4, device=device)
    wanted = [x.clone() for x in tensors]
    update.__wrapped__(*wanted)
    assert update(a, b, c, d) is a
    assert_close(tensors, wanted)
    assert [x._version for x in tensors] == [1, 0, 1, 0]


def test_autograd_notices_an_overwritten_tensor():
    x, w = torch.randn(3), torch.randn(3, requires_grad=True)
    loss = (x * w).sum()
    wick.foreach.mul_([x], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_tensors_have_no_version_to_bump(device):
    with torch.inference_mode():
        x = torch.ones(3, device=device)
        assert wick.fuse(lambda x: x.add_(1) * 2)(x).tolist() == [4, 4, 4]


def test_a_view_is_a_view(device, counted):
    x = torch.randn(6, 4, device=device)[1:]
    with counted(launches=0):
        view = wick.fuse(lambda x: x[2:].t())(x)
    assert (view.data_ptr(), view.stride()) == (x[2:].data_ptr(), (1, 4))


def test_a_branch_on_a_number_is_guarded(device, counted):
    @wick.fuse
    def decay(x, rate):
        return x * (1 - rate) if rate > 0 else x + 1

    x = torch.ones(3, device=device)
    with counted(compiles=2):
        for rate, wanted in [(0.5, 0.5), (0.0, 2), (0.25, 0.75), (-1.0, 2), (math.nan, 2)]:
            assert decay(x, rate).tolist() == [wanted] * 3
    got = decay([x, x, x], [0.5, 0.0, 0.25])
    assert [y[0].item() for y in got] == [0.5, 2, 0.75]
    assert [y[0].item() for y in decay([x, x, x], [0.0, 0.5, 0.25])] == [2, 0.5, 0.75]


def test_a_branch_on_a_layout_is_taken_at_each_position(device):
    @wick.fuse
    def decay(p):
        p *= 0.5 if p.ndim > 1 else 3 if p.shape[0] == 4 else 5 if p.dtype == torch.float64 else 7

    shapes = [(2, 2), 4, 3, 3, (1, 1, 1)]
    for _ in range(2):
        params = [torch.ones(shape, device=device) for shape in shapes]
        params[2] = params[2].double()
        decay(params)
        assert [p.mean().item() for p in params] == [0.5, 3, 5, 7, 0.5]
    decay(params[::-1])
    assert [p.mean().item() for p in params] == [0.25, 9, 25, 49, 0.25]


def test_a_number_whose_value_is_taken_still_compiles_once(device, counted):
    scale = wick.fuse(lambda x, step: x * float(step) * math.sqrt(step) * round(step / 3, 2))
    x = torch.ones((), device=device)
    with counted(compiles=1):
        for step in (4, 16, 25, 100):
            assert scale(x, step).item() == pytest.approx(step**1.5 * round(step / 3, 2))


def test_an_axis_may_be_an_argument(device):
    reduce = wick.fuse(lambda x, axis: x.sum(axis) / x.sum(axis).shape[0])
    x = torch.randn(3, 5, device=device)
    for axis in (0, 1, 0):
        assert_close(reduce(x, axis), reduce.__wrapped__(x, axis))


def test_the_old_order_of_addcdiv():
    x, y = torch.zeros(1), torch.full((1,), 4.0)
    assert wick.fuse(lambda x, y: x.addcdiv(3, y, y * 2))(x, y).item() == 1.5


def test_conjugate_and_negative_bits(device):
    z = torch.randn(5, dtype=torch.complex64, device=device)
    double = wick.fuse(lambda x: x * 2)
    for lazy in (z.conj(), z.conj().imag, z.real.clone()._neg_view()):
        assert_close(double(lazy), lazy * 2)
        wanted = lazy + 1
        wick.foreach.add_([lazy], 1)
        assert_close(lazy, wanted)


@pytest.mark.parametrize("level", [0, 1])
def test_tensors_are_read_alike_without_the_shortcuts(device, level):
    assert wick._core.use_shortcuts(level) == level
    try:
        test_conjugate_and_negative_bits(device)
        test_updates_are_in_place_and_bump_versions(device)
        test_inference_tensors_have_no_version_to_bump(device)
        with pytest.raises(wick.CannotFuse, match="must see"):
            torch.vmap(wick.fuse(lambda x: x + 1, strict=True))(torch.ones(2, 1))
    finally:
        assert wick._core.use_shortcuts(2) == 2, "this PyTorch lacks a shortcut"


def test_no_grad_inside_the_function_counts(device):
    @wick.fuse
    @torch.no_grad()
    def decorated(p, lr):
        p -= lr * p.grad

    @wick.fuse
    def within(p, lr):
        with torch.no_grad():
            p -= lr * p.grad

    params = [torch.ones(n, device=device, requires_grad=True) for n in (2, 3)]
    for scale, step in [(1.0, decorated), (2.0, within)]:
        for p in params:
            p.grad = torch.full_like(p, scale)
        step(params, 0.25)
    assert torch.cat(params).tolist() == [0.25] * 5


def test_autocast_is_followed(device):
    function = wick.fuse(lambda x: (x.softmax(-1), x.exp() + x, x.sum(), x.prod(), x**2, x.relu()))
    x = torch.randn(4, 8, device=device).bfloat16()
    for enabled in (False, True, False):
        with torch.autocast(device, torch.bfloat16, enabled=enabled):
            assert_close(function(x), function.__wrapped__(x), rtol=0.03, atol=0.02)


def test_threads_share_a_function(device):
    def work(seed):
        x, w = randn((seed + 1, 32), 32, device=device)
        return all(
            torch.allclose(rmsnorm(x, w, i), rmsnorm.__wrapped__(x, w, i)) for i in range(99)
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_it_pickles_and_copies():
    assert pickle.loads(pickle.dumps(rmsnorm)) is rmsnorm
    assert copy.deepcopy(wick.fuse(clipped_sgd))(torch.ones(1), torch.ones(1), 1.0) == 1
    assert pickle.loads(pickle.dumps(wick.parse("y = x + 1")))(torch.ones(1)) == 2


def test_parse(device):
    x, y = randn(5, 5, device=device)
    assert_close(wick.parse("z = lerp(a, b, t)")(x, y, t=0.25), x.lerp(y, 0.25))
    assert_close(
        wick.parse("\ufeffreturn a + 1, a.sum()\r\n")([x, y]), ([x + 1, y + 1], [x.sum(), y.sum()])
    )
    ir = "graph(%x : Tensor):\n  %y : Tensor = aten::silu(%x)\n  return (%y)\n"
    assert_close(wick.parse(ir)(x), functional.silu(x))
    assert wick.parse("a += 1; return")(x) is None


def test_clamp_promotes_with_both_bounds(device):
    x = torch.tensor([0, 1, 9], dtype=torch.uint8, device=device)
    assert wick.fuse(lambda x: x.clamp(-1, 2.5))(x).tolist() == [0, 1, 2.5]


def test_unary_plus_is_its_operand(device):
    def function(x):
        y = +x
        x.add_(1)
        return y * 2

    assert wick.fuse(function)(torch.zeros(2, device=device)).tolist() == [2, 2]


def test_a_default_argument_is_guarded_by_its_type():
    apply, x = wick.fuse(lambda function, x: function(x)), torch.arange(3)
    for factor in (2, 2.0):
        assert_close(apply(lambda x, k=factor: x * k, x), x * factor)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.mul(x, 1.5, out=x.long()),
        lambda x: functional.glu(x),
        lambda x: x.unflatten(5, (3, 1)),
        lambda x: x.repeat_interleave(2, 7),
        lambda x: functional.mse_loss(x, x, reduction="max"),
        lambda x: functional.mse_loss(x.long(), x.long()),
        lambda x: functional.dropout(x, 1.5, training=False),
        lambda x: functional.layer_norm(x, (3,), x.double()),
        lambda x: torch.maximum(x, 0),
        lambda x: x.add(x, alpha=x),
        lambda x: x.lerp(x.double(), 0.5),
        lambda x: x.long().lerp(x.long(), 0.5),
        lambda x: x.heaviside(x.double()),
        lambda x: x.long().hypot(x.long()),
        lambda x: x.bool() ** x.bool(),
        lambda x: x.long().round(decimals=1),
        lambda x: torch.neg(x, out=x.double()),
        lambda x: x.expand(2, 3).view_as(x.new_ones(6)),
    ],
)
def test_what_eager_refuses_gets_no_answer(function):
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)):
        function(torch.ones(3))
    with pytest.raises(wick.CannotFuse):
        wick.fuse(function, strict=True)(torch.ones(3))
