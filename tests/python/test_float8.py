"""Eight-bit floats and bit casts have PyTorch's bits, from every way in."""

import functools

import pytest
import torch
from torch.nn import functional

import wick

FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2]
HALVES = [torch.float16, torch.bfloat16]
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
slow = pytest.mark.slow


def quantise(x):
    blocks = x.float().unflatten(-1, (-1, 128))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return (blocks / scale).to(torch.float8_e4m3fn).flatten(-2), scale


def assert_same_bits(got, wanted):
    if isinstance(wanted, tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same_bits(*pair)
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    assert torch.equal(*(x.view(INTEGERS[x.itemsize]).cpu() for x in (got, wanted)))


def every(dtype, device):
    count = 1 << 8 * dtype.itemsize
    return torch.arange(count, device=device).to(INTEGERS[dtype.itemsize]).view(dtype)


def any_bits(shape, dtype, device):
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    return torch.randint(256, size, dtype=torch.uint8, device=device).view(dtype)


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_every_half_and_many_floats_cast_as_in_pytorch(device, dtype):
    cast = wick.fuse(lambda x: x.to(dtype))
    near = (every(torch.bfloat16, device).float().view(torch.int32) + k for k in (-1, 1))
    inputs = [every(half, device) for half in HALVES]
    inputs += [torch.cat([*near]).view(torch.float32), inputs[1][1:], inputs[1][::3]]
    inputs += [inputs[0].nan_to_num().double() * (1 + 2**-40), every(torch.int16, device)]
    for x in inputs:
        assert_same_bits(cast(x), x.to(dtype))


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_every_code_widens_as_in_pytorch(device, dtype):
    codes, cast = every(dtype, device), wick.fuse(lambda x, to: x.to(to))
    for target in (*HALVES, torch.float32, torch.float64, torch.bool):
        got, wanted = cast(codes, target), codes.to(target)
        assert torch.equal(got.isnan(), wanted.isnan())
        assert_same_bits(got[~got.isnan()], wanted[~got.isnan()])
    for target in FLOAT8S:
        assert_same_bits(cast(codes, target), codes.to(target))


@pytest.mark.parametrize("half", HALVES)
def test_a_double_beside_a_tie_becomes_the_half_that_this_pytorch_makes(device, half):
    values = every(half, device)[: 0x7C00 if half == torch.float16 else 0x7F80].double()
    ties = (values[1:] + values[:-1]) / 2
    x = torch.cat([ties, ties * (1 + 2**-40), ties * (2**-40 - 1)])
    assert_same_bits(wick.fuse(lambda x: x.to(half))(x), x.to(half))


def test_a_cast_rounds_inside_a_kernel_and_on_the_host(device):
    def function(x, number):
        filled = torch.full_like(x, number, dtype=torch.float8_e5m2)
        return x.to(torch.float8_e4m3fn).float() - x, filled, filled == 0.3

    x = torch.randn(1000, device=device)
    assert_same_bits(wick.fuse(function)(x, 0.31), function(x, 0.31))


def test_the_block_quantiser_is_one_launch(device, counted):
    x = (torch.randn(64, 512, device=device) * torch.rand(64, 1, device=device) ** 40).bfloat16()
    x[3], x[5] = 0, x[5].relu()
    with counted(launches=1):
        got = wick.fuse(quantise)(x)
    assert_same_bits(got, quantise(x))


MOVES = [
    lambda x, i: (x.t().contiguous(), x[::2, 1::3].clone(), torch.cat([x, x[:3]])),
    lambda x, i: (x[i], x.index_select(1, i), functional.embedding(i, x), x.repeat(2, 1)),
    lambda x, i: (torch.where(i[0] > 3, x, x.t()), functional.pad(x, (1, 2), value=2)),
    lambda x, i: (x == x.t(), x != 1.1, x.isnan(), torch.zeros_like(x)),
    lambda x, i: x.clone().index_put_((i,), x[:3]),
    lambda x, i: x.index_put_((i,), x[:3].clone()),
]


@pytest.mark.parametrize("dtype", [pytest.param(FLOAT8S[0], marks=slow), FLOAT8S[1]])
@pytest.mark.parametrize("function", MOVES)
def test_moving_and_comparing(device, function, dtype):
    x, index = every(dtype, "cpu").roll(-120).view(16, 16), torch.tensor([7, 0, 9])
    x, index = x.to(device), index.to(device)
    assert_same_bits(wick.fuse(function)(x.clone(), index), function(x.clone(), index))


def assign_by_mask(x, index):
    x[index > 7] = 1.0
    return x


# On a CPU, PyTorch 2.11 has a kernel for the first of these alone.
MOVES_THAT_EAGER_MAY_LACK = [
    lambda x, i: x.flip(0),
    lambda x, i: x.flip(1),
    lambda x, i: x.float().to(torch.float8_e4m3fn).t().flip(0),
    lambda x, i: x.gather(1, i),
    lambda x, i: x.take_along_dim(i, 1),
    lambda x, i: x.scatter(1, i, x),
    lambda x, i: x.scatter_(1, i, 1.0),
    lambda x, i: x.index_put((i > 7,), x[0, 1]),
    assign_by_mask,
]


def assert_moves_or_raises_as_eager(wrapped, function, x, index):
    given = x.clone()
    try:
        wanted = function(x.clone(), index)
    except NotImplementedError:
        with pytest.raises(NotImplementedError, match="not implemented for"):
            wrapped(given, index)
        assert_same_bits(given, x)
    else:
        assert_same_bits(wrapped(given, index), wanted)


@pytest.mark.parametrize("function", MOVES_THAT_EAGER_MAY_LACK)
def test_a_move_raises_where_eager_has_no_kernel(device, function):
    fused, index = wick.fuse(function), torch.rand(16, 16, device=device).argsort()
    x = torch.randn(16, 16, device=device).to(torch.float8_e5m2)
    # Neither the trace of another dtype nor that of other strides may stand for the next call's.
    for each in (x.float(), x, x.t(), x):
        assert_moves_or_raises_as_eager(fused, function, each, index)


@slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("function", MOVES_THAT_EAGER_MAY_LACK)
def test_a_move_raises_in_the_back_end_where_eager_has_no_kernel(device, function):
    x = torch.randn(16, 16, device=device).to(torch.float8_e5m2)
    index = torch.rand(16, 16, device=device).argsort()
    assert_moves_or_raises_as_eager(torch.compile(function, backend="wick"), function, x, index)


def test_a_formula_gathers_and_scatters(device):
    x = every(torch.float8_e5m2, device).view(16, 16)
    index, bits = torch.rand(16, 16, device=device).argsort(), x.view(torch.uint8)
    wanted = bits.gather(1, index).view(x.dtype), bits.scatter(1, index, bits).view(x.dtype)
    formula = wick.parse("return gather(x, 1, index), scatter(x, 1, index, x)")
    assert_same_bits(formula(x, index), wanted)


REFUSED = [
    *(lambda x: x + x, lambda x: x.exp(), lambda x: x.float() - x, lambda x: x.amax()),
    *(lambda x: x < x, lambda x: torch.cat([x, x.float()]), lambda x: x.add_(1)),
    *(lambda x: x.fill_(1000), lambda x: x.fill_(torch.inf), lambda x: x.float().mul_(x)),
]


@pytest.mark.parametrize("function", REFUSED)
def test_what_pytorch_refuses_is_refused(device, function):
    x = torch.ones(4, device=device).to(torch.float8_e4m3fn)
    with pytest.raises(RuntimeError) as eager:
        function(x)
    with pytest.raises(eager.type):
        wick.fuse(function)(x)
    assert (x.float() == 1).all()


def test_a_formula_refuses_arithmetic():
    with pytest.raises(wick.InvalidArgument, match="does not take float8_e5m2"):
        wick.parse("y = x * 2")(torch.ones(4).to(torch.float8_e5m2))


def test_on_a_worker(worker):
    x, codes = every(torch.bfloat16, "cpu"), every(torch.float8_e5m2, "cpu")
    function = wick.fuse(lambda x, y: (x.to(torch.float8_e4m3fn), y.view(torch.int16)))
    with wick.connect(worker.address) as far:
        got = function(far.put(x), far.put(codes))
        assert_same_bits(tuple(each.cpu() for each in got), function.__wrapped__(x, codes))
        with pytest.raises(TypeError, match="NumPy has no float8_e4m3fn"):
            got[0].numpy()


@slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_back_end_fuses_casts_and_bit_casts(device, dynamic, counted):
    def function(x):
        codes, scale = quantise(x)
        power = (scale.view(torch.int32) & 0x7F800000).view(torch.float32)
        return codes, power, codes.view(torch.uint8) >> 7

    compiled = torch.compile(function, backend="wick", fullgraph=True, dynamic=dynamic)
    for rows in (8, 12) if dynamic else (8,):
        x = torch.randn(rows, 256, device=device, dtype=torch.bfloat16)
        with counted(launches=1):
            assert_same_bits(compiled(x), function(x))


@slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("wrap", [wick.fuse, functools.partial(torch.compile, backend="wick")])
def test_a_gradient_is_rounded_as_it_passes_a_cast(device, wrap):
    def gradient(function):
        leaf = x.clone().requires_grad_()
        (function(leaf) * x).sum().backward()
        return leaf.grad

    def function(x):
        return (x * 4).to(torch.float8_e4m3fn).float() * 2

    x = torch.randn(300, device=device)
    assert_same_bits(gradient(wrap(function)), gradient(function))


# ---- Bit casts ----

DTYPES = [*INTEGERS.values(), torch.int8, *FLOAT8S, *HALVES, torch.float32, torch.float64]


@pytest.mark.parametrize(
    "source", [x if x == torch.float16 else pytest.param(x, marks=slow) for x in DTYPES], ids=str
)
def test_a_bit_cast_changes_no_bit(device, source):
    def function(x):
        return tuple(x[1:].view(target).clone() for target in DTYPES)

    x = any_bits((40, 64), source, device)
    assert_same_bits(wick.fuse(function)(x), function(x))


def test_a_bit_cast_of_a_computed_half_is_of_the_rounded_one(device):
    def function(x):
        bits = (x * 1.01).view(torch.int16)
        return bits >> 3, (bits & 0x7F80).view(x.dtype) * 2, (x > 0).view(torch.uint8) + 1

    x = torch.randn(999, device=device, dtype=torch.bfloat16)
    assert_same_bits(wick.fuse(function)(x), function(x))


def test_a_bit_cast_is_a_view(device, falls_back):
    def sees_update(x):
        bits = x.view(torch.int16)[1:]
        x += 1
        return bits.clone()

    def updates(x):
        x.view(torch.int32).bitwise_and_(0x7FFFFFFF)

    x = torch.randn(6, device=device)
    assert_same_bits(wick.fuse(sees_update)(x.clone()), sees_update(x.clone()))
    assert wick.fuse(lambda x: x.view(dtype=torch.uint8))(x).data_ptr() == x.data_ptr()
    y, bits = wick.fuse(lambda x: (y := x * 2, y.view(torch.int32)))(x)
    assert y.data_ptr() == bits.data_ptr() and bits.dtype == torch.int32
    with falls_back("bit cast"):
        assert wick.fuse(lambda x: x.view(torch.int32)[:2])(x).data_ptr() == x.data_ptr()
    wanted = x.abs()
    with falls_back("view"):
        wick.fuse(updates)(x)
    assert torch.equal(x, wanted)


@slow
@pytest.mark.usefixtures("fresh_compiler")
def test_a_bit_cast_is_a_view_in_the_back_end(device):
    def function(x):
        halves = x.view(torch.int16)
        x.view(torch.int32).bitwise_and_(0x7FFFFFFF)
        return halves + 1, (x.t() * 2).t().view(torch.int64) >> 3, halves

    x = torch.randn(8, 16, device=device)
    wanted = function(x.clone())
    got = torch.compile(function, backend="wick", fullgraph=True)(x)
    assert_same_bits(got, wanted)
    assert got[2].data_ptr() == x.data_ptr()


def test_a_bit_cast_needs_no_gradient_and_takes_no_elements(device):
    function = wick.fuse(lambda x: x.view(torch.float16) * 2)
    assert not function(torch.ones(2, device=device, requires_grad=True)).requires_grad
    assert function(torch.ones(0, 3, device=device)).shape == (0, 6)


@pytest.mark.parametrize(
    "take", [lambda x: x[:, :3], lambda x: x[:, 1:3], lambda x: x.t(), lambda x: x[0, 0]]
)
def test_a_bit_cast_needs_eagers_layout(take):
    def function(x):
        return take(x).view(torch.int64) + 1

    for each in (function, wick.fuse(function)):
        with pytest.raises(RuntimeError):
            each(torch.ones(4, 4))


WIDENINGS = [
    lambda x: x.view(torch.int64) + 1,
    lambda x: x.float()[2:].view(torch.uint8).view(torch.int64) + 1,
    lambda x: torch.view_as_complex(x.view(4, 2)).clone(),
]


@pytest.mark.parametrize("function", WIDENINGS)
def test_a_wider_view_needs_an_input_that_starts_at_a_whole_element(device, function):
    fused, storage = wick.fuse(function), torch.randn(10, device=device)
    assert_same_bits(fused(storage[:8]), function(storage[:8]))
    for each in (function, fused, lambda x: fused([storage[:8], x])):
        with pytest.raises(RuntimeError, match="storage_offset"):
            each(storage[1:9])
    assert_same_bits(fused(storage[2:]), function(storage[2:]))


def test_a_wider_view_of_a_result_does_not_mind_where_the_input_starts(device):
    function = wick.fuse(lambda x: (x * 2).view(torch.int64) + 1, strict=True)
    x = torch.randn(9, device=device)[1:]
    assert_same_bits(function(x), function.__wrapped__(x))


@slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", WIDENINGS)
def test_the_back_end_checks_where_each_calls_input_starts(device, function, dynamic):
    compiled = torch.compile(function, backend="wick", dynamic=dynamic)
    storage = torch.randn(10, device=device)
    assert_same_bits(compiled(storage[:8]), function(storage[:8]))
    with pytest.raises(RuntimeError, match="storage_offset"):
        compiled(storage[1:9])
    assert_same_bits(compiled(storage[2:]), function(storage[2:]))
