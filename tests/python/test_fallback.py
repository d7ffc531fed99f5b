"""What cannot be fused runs eagerly, with one warning."""

import agree
import cases
import eager
import numpy as np
import pytest
import torch
from test_fuse import clipped_sgd, randn
from test_operators import axis_inputs, ordinary_inputs, view_inputs
from torch.testing import assert_close

import wick
from wick._interpret import interpret

UNFUSABLE = [
    (lambda x: x @ x, "matmul"),
    (lambda x: x.msort(), "msort"),
    (lambda x: x + 1 if x.sum() > 0 else x - 1, "branches on a tensor's data"),
    (lambda x: x * x.max().item(), "reads it"),
    (lambda x: x[x > 0], "mask picks"),
    (lambda x: x.view(torch.uint32), "torch.uint32"),
    (lambda x: (x * 1j).exp(), "complex"),
    (lambda x: x.norm("nuc"), "norm"),
    (lambda x: x.clone().chunk(3)[0].add_(1), "view"),
    (lambda x: x.to(torch.float8_e4m3fnuz).float(), "float8"),
]


@pytest.mark.parametrize(("function", "reason"), UNFUSABLE)
def test_one_warning_gives_the_reason(device, function, reason, falls_back, counted):
    fused, x = wick.fuse(function), torch.randn(3, 3, device=device)
    with falls_back(reason, calls=21), counted(compiles=0, launches=0):
        for _ in range(20):
            assert_close(fused(x), function(x))
        assert_close(fused([x, -x]), [function(x), function(-x)])
    with pytest.raises(wick.CannotFuse, match=reason):
        wick.fuse(strict=True)(function)(x)


def test_a_failure_is_traced_once(falls_back, capsys):
    fused = wick.fuse(lambda x: print(type(x) is torch.Tensor) or x.msort())
    with falls_back("msort", calls=1000):
        for _ in range(1000):
            fused(torch.ones(2))
    assert len(capsys.readouterr().out.split()) == 1001


def test_the_warning_points_at_the_call(falls_back):
    with falls_back("", calls=None), pytest.warns(wick.FallbackWarning) as seen:
        wick.fuse(lambda x: x.msort())(torch.ones(2))
    assert seen[0].filename == __file__


def test_a_shared_tensors_results_keep_their_attributes(falls_back):
    fused = wick.fuse(lambda x, w: x @ w.max(0).values * w.shape.numel())
    with falls_back("matmul"):
        assert fused([torch.ones(3)], torch.ones(2, 3)) == [18]


@pytest.mark.parametrize("ones", [torch.ones, np.ones])
def test_a_shared_tensor_times_a_positions_number_differs_by_position(ones, falls_back):
    fused = wick.fuse(lambda x, w, rate: (x @ x, (w * rate)[:1], w * x.shape[0], w * 5))
    with falls_back("matmul"):
        _, by_rate, by_size, same = fused([ones(2), ones(3)], ones(1), [1.0, 4.0])
    assert [x.item() for x in (*by_rate, *by_size, same)] == [1, 4, 2, 3, 5]


def test_gradients_flow(device):
    fused = wick.fuse(lambda x, w: (x * w).tanh())
    x, w = torch.ones(3, device=device), torch.zeros(3, device=device, requires_grad=True)
    sum(fused([x, 2 * x], w)).sum().backward()
    assert w.grad.tolist() == [3, 3, 3]
    with torch.no_grad():
        assert not fused(x, w).requires_grad
    assert not wick.fuse(lambda w: w.detach() * (w > 0))(w).requires_grad


@pytest.mark.parametrize(
    "predicate",
    [torch.signbit, torch.logical_not, torch.any, torch.all, lambda w: w.logical_xor(w > 0)],
)
def test_no_gradient_flows_through_a_predicate(predicate):
    w = torch.tensor([-1.0, 0.0, 2.0], requires_grad=True)
    result = wick.fuse(lambda w: predicate(w) * 2.0, strict=True)(w)
    assert torch.equal(result, predicate(w) * 2.0)


def test_totals_mean_the_same_eagerly(device, falls_back):
    def step(p, g, count):
        count += 1
        p += 1
        norm = clipped_sgd(p, g, count)
        return wick.total(p / norm, "max") * count, p.sum()

    def unfusable(p, g, count):
        return step(p, g + 0 * g.sort().values, count)

    params, grads = (randn(3, 50, 0, 7, device=device) for _ in range(2))
    counts, copies = torch.zeros(2, device=device).unbind(), [p.clone() for p in params]
    wanted = wick.fuse(step)(copies, grads, counts[0])
    with falls_back("sort"):
        assert_close(wick.fuse(unfusable)(params, grads, counts[1]), wanted)
    assert_close(params, copies)
    assert counts[0] == counts[1] == 1


def test_totals_of_arrays_eagerly(falls_back):
    fused = wick.fuse(lambda x: (np.nancumsum(x) / wick.total(x), np.sqrt(wick.total(x))))
    with falls_back("nancumsum"):
        shares, root = fused([np.ones(1), np.ones(3)])
    assert (shares[1].tolist(), root) == ([0.25, 0.5, 0.75], 2)


def test_an_error_at_one_position_ends_them_all(falls_back):
    fused = wick.fuse(lambda x: (x / wick.total(x)) @ torch.ones(2))
    with falls_back("matmul"), pytest.raises(RuntimeError, match="size"):
        fused([torch.ones(2), torch.ones(3), torch.ones(2)])


def test_a_subclass_keeps_its_operators(falls_back):
    class Tagged(torch.Tensor):
        pass

    class Weight(torch.nn.Parameter):
        pass

    fused = wick.fuse(lambda x: x + 1)
    assert fused(Weight(torch.ones(1), requires_grad=False)) == 2
    with falls_back("Tagged"):
        assert type(fused(torch.ones(1).as_subclass(Tagged))) is Tagged


def test_another_default_dtype(falls_back):
    fused, x = wick.fuse(lambda x: x / 2), torch.arange(3)
    assert fused(x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert fused(x.float()).dtype == torch.float32
        with falls_back("default dtype"):
            assert fused(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("expressions", "inputs"),
    [
        (cases.ON_ELEMENTS, lambda: ordinary_inputs(torch.float32)),
        (cases.ON_AXES, lambda: axis_inputs(torch.float32)),
        (cases.VIEWS + cases.COPIES + cases.CREATION + cases.TOTALS, view_inputs),
        *((e, lambda make=make: make(torch.float32)) for e, make in cases.FAMILIES.values()),
    ],
)
def test_every_operator_of_a_parsed_graph_runs_eagerly(expressions, inputs):
    inputs = inputs()
    for expression in expressions:
        if "total" not in expression and not agree.eager_accepts(expression, inputs):
            continue
        parsed = wick.parse(expression)
        row = [eager.copied(inputs[name]) for name in parsed.inputs]
        (got,) = interpret(parsed._kernel.graph, *row)
        assert_close(
            got,
            parsed(*row),
            equal_nan=True,
            rtol=1e-4,
            atol=1e-4,
            msg=lambda m, e=expression: f"{e}: {m}",
        )


def test_a_parsed_graph_gives_gradients():
    w = torch.ones(2, requires_grad=True)
    wick.parse("y = w * 2; y *= y; z = total(y)")([w, w]).backward()
    assert w.grad.tolist() == [16, 16]


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_pytorchs_tracers_and_transforms_see_the_operators(falls_back):
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    double, x = wick.fuse(lambda x: x * (1 + x.ndim)), torch.ones(1)
    with falls_back("must see each operator", calls=None):
        if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none.
            assert torch.jit.trace(lambda x: double(x) + 1, x, check_trace=False)(5 * x) == 11
        assert make_fx(lambda x: double(x) + 1)(x)(5 * x) == 11
        assert torch.vmap(double)(torch.ones(2, 1)).tolist() == [[2], [2]]
        with forward_ad.dual_level():
            assert forward_ad.unpack_dual(double(forward_ad.make_dual(x, x))).tangent == 2
    assert double(x) == 2


def test_inside_torch_compile(device):
    double, p = wick.fuse(lambda x: x * 2), torch.zeros(2, device=device)
    optimizer, p.grad = wick.optim.SGD([p], lr=1.0), torch.ones_like(p)

    @torch.compile(backend="eager")
    def train(x):
        optimizer.step()
        return wick.foreach.add([double(x + 1)], p[0])[0] + 1

    assert [train(p.new_ones(1)).item() for _ in range(2)] == [4, 3]


def with_gradient(x):
    p = torch.zeros_like(x)
    p.grad = x
    return p


def clipped(x):
    p = with_gradient(x)
    return wick.optim.clip_grad_norm_([p], 1.0) + p.grad


def averaged(x):
    average = wick.optim.EMA([x], decay=0.5)
    x.mul_(3)
    average.update()
    return average.averages[0]


@pytest.mark.filterwarnings("error:Dynamo")
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: wick.optim.get_total_norm([x]).expand(2), [5, 5]),
        (clipped, [5.6, 5.8]),
        (averaged, [6, 8]),
    ],
    ids=["get_total_norm", "clip_grad_norm_", "EMA"],
)
def test_torch_compile_does_not_follow_a_call_into_wick(device, call, expected):
    torch.compiler.reset()
    before, given = wick.stats(), torch.tensor([2.0, 3.0], device=device)
    result = torch.compile(lambda x: call(x + 1), backend="eager")(given)
    assert_close(result, given.new_tensor(expected))
    assert wick.stats()["fallbacks"] == before["fallbacks"]
    assert wick.stats()["launches"] > before["launches"]
    followed = [code() for code in torch._dynamo.convert_frame.input_codes.seen]
    assert followed
    assert wick._kernel.Kernel.run.__code__ not in followed


def test_bad_shapes_are_found_before_a_call_runs_eagerly():
    tensors = [torch.ones(3), torch.ones(3)]
    with pytest.raises(wick.InvalidArgument, match="position 1"):
        wick.foreach.add_(tensors, [torch.ones(3, requires_grad=True), torch.ones(2)])
    assert tensors[0]._version == 0
