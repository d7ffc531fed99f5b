"""Tensors are one object, or share memory, exactly where they would in the plain function."""

import cases
import numpy as np
import pytest
import torch
from plain import assert_alike, assert_as_plain

import wick

RESULTS = cases.lines("""
    x; x.float(); x.to(x.dtype).contiguous(); x.t().contiguous(); +x; x.detach(); x[:]; x[...]
    x.view(4, 6); x.flatten(); x.flatten(1); x.type_as(x), x.clone(); x.conj(), x.real; x.data
    x * 2, x * 2; (y := x * 2), y; (y := x * 2), y.float(); (y := x * 2), y.detach(), y.view(4, 6)
    (x * 2)[1]; (x * 2)[:, 1::2]; (x * 2).chunk(2, -1); (y := (x * 2).chunk(2, -1)[1]), y[0]
    (x * 2).unbind(1); x.sum(0).expand(3, 6); (y := x + 1)[1:], y[:-1]; (x * 2).t()[1:].t()
    (x * 2)[1:].contiguous(); (x * 2)[:, 1:].contiguous(); (x * 2)[:, 1:].reshape(-1)[2:]
    (x * 2)[1:].float(); (x * 2)[1:].double()[1:]; x.max(0).values[1:]; x.t().reshape(-1)[3:9]
    (y := x * 2)[0].reshape(2, 3), y.t(); (x * 2).narrow(1, 2, 3).split(1); x.double()[1], x[1]
    (x * 2).sum().expand_as(x); torch.var_mean(x, 0)[1][2:]; x.repeat_interleave(2, 0)
    (y := x * 2).t(), y; (y := x[1:]), y.float(), y.flatten(), y.contiguous()
""")
OF_COMPLEX = cases.lines("""
    x.real; x.imag; x.conj(); torch.real(x), torch.imag(x); (x * 2).real; (y := x * x).real, y.imag
    x.conj().imag; x.conj().conj(); x.real[1:].t(); (x * 2).imag.chunk(2); x.real.contiguous()
    x.conj_physical(); x.real.double(); x.imag.float(); x.conj() * 2; x.real.reshape(-1)
    (c := x.conj()), (r := x.real), c, r, x.real
    (r := x.real) is None, x.mul_(2) is None, r * 1; (c := x.conj()[0]) + x.add_(1j)[0]
""")
OF_ARRAYS = cases.lines("""
    x[...]; x[:]; x.T; x.real; x.conj(); np.conj(x); +x; x.astype(x.dtype, copy=False); x.copy()
    x.astype(x.dtype); x.ravel(); x[0, ::2].ravel(); x.flatten(); (x * 2)[1:, ::2]; x[0, 0, ...]
    (y := x * 2)[1:], y[0], y[0, 0]; np.broadcast_to(x.sum(0), (2, 6))
    np.broadcast_to(x, (4, 6))[0]
    np.where(x.sum() == 0, 1, 2); np.zeros_like(x.sum()); x[0, 0].reshape(1); np.clip(x, None, None)
    (y := x * 1j).real, y.imag; np.asarray(x); x.reshape(-1)[:1].reshape(()); x.sum().copy()
""")


def ramp(device="cpu", dtype=torch.float32):
    return torch.arange(24, device=device).view(4, 6).to(dtype)


def function_of(expression):
    return eval(f"lambda x: ({expression})", {"torch": torch, "np": np})


@pytest.mark.parametrize("expression", RESULTS)
def test_results(device, expression):
    assert_as_plain(function_of(expression), lambda: (ramp(device),))


@pytest.mark.parametrize("expression", OF_COMPLEX)
def test_parts_of_complex_numbers(device, expression):
    assert_as_plain(function_of(expression), lambda: (ramp(device) * (1 + 2j),))


@pytest.mark.parametrize("expression", OF_ARRAYS)
def test_results_of_arrays(expression):
    assert_as_plain(function_of(expression), lambda: (ramp().numpy(),))


def test_each_position_shares_for_itself(device):
    def function(x):
        return x.contiguous(), (x * 2)[1:], x.reshape(-1)[1:]

    xs = [ramp(device), ramp(device).t(), ramp(device)[:2]]
    wanted = [list(each) for each in zip(*map(function, xs), strict=True)]
    assert_alike((wick.fuse(function)(xs), xs), (wanted, xs))


def test_a_slice_that_is_copied_stores_no_more_than_itself(device):
    got = wick.fuse(lambda x: (x * 2)[:, :2].contiguous())(ramp(device))
    assert got.untyped_storage().nbytes() == 4 * got.numel()


def test_a_formulas_results_share_too(device):
    x = ramp(device)
    got = wick.parse("a, b = (x * 2).chunk(2, -1); return b, b[0], x.float()")(x)
    half = (x * 2).chunk(2, -1)[1]
    assert_alike((got, x), ((half, half[0], x), x))


def decay_both(a, b):
    a *= 0.5
    b *= 0.5


def read_after(a, b):
    before = b * 1
    a += 1
    return before, b * 1, b[1:]


def swap(a, b):
    kept = a * 3
    a[...] = b + 1
    b[...] = b - kept


def last_write(a, b):
    a += b * b


def asking(a, b):
    return a * 2 if a is b else a * 3


def asking_later(a, b):
    a += 1
    return asking(a, b)


UPDATES = [decay_both, read_after, swap, last_write, asking, asking_later]


@pytest.mark.parametrize("function", UPDATES)
def test_one_tensor_as_two_arguments(device, function):
    fused = wick.fuse(function, strict=True)
    for second in (torch.clone, lambda x: x, torch.detach, torch.clone, lambda x: x):
        assert_as_plain(function, lambda f=second: (x := ramp(device), f(x)), fused=fused)
    assert_as_plain(function, lambda: (x := ramp().numpy(), x))


@pytest.mark.parametrize("function", UPDATES)
def test_a_captured_tensor_that_is_passed_too(device, function):
    state = {}

    def make(is_passed):
        state["w"] = ramp(device)
        return state["w"] if is_passed else ramp(device), dict(state)

    def with_state(x, state):
        return function(x, state["w"])

    fused = wick.fuse(with_state, strict=True)
    for is_passed in (False, True, False):
        assert_as_plain(with_state, lambda p=is_passed: make(p), fused=fused)


@pytest.mark.parametrize("function", UPDATES)
@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:, :4], x[:, :4].t()),
        lambda x: (x[:2], x[0].expand(2, 6)),
        lambda x: (x[:, :3], x[:, 3:]),
        lambda x: ((z := x * 1j), z.conj()),
    ],
)
def test_overlapping_views(device, function, views, falls_back):
    if device == "cuda":
        pytest.skip("eager's own answer is a race there")
    with falls_back("", calls=None):
        assert_as_plain(function, lambda: views(ramp(device)), fuses=False)


LISTS = {
    "within": lambda a, b, c: ([a, b, c], [a, c.clone(), c]),
    "repeated": lambda a, b, c: ([a, b, a, a], [c, c, c, c]),
    "crossed": lambda a, b, c: ([a, b, c], [b, c, a]),
    "slices": lambda a, b, c: ([a[1:], a[:3]], [b[1:], c[1:]]),
}


def lists_of(kind, device):
    return LISTS[kind](*(ramp(device) + i for i in range(3)))


@pytest.mark.parametrize("function", UPDATES)
@pytest.mark.parametrize("kind", LISTS)
def test_positions_take_turns(device, function, kind, falls_back):
    mine, theirs = (lists_of(kind, device) for _ in range(2))
    wanted = list(map(function, *theirs))
    with falls_back("", calls=None if function in (asking, asking_later) else 0, warnings_wanted=0):
        got = wick.fuse(function)(*mine)
    if function is read_after:
        got = list(zip(*got, strict=True))
    assert_alike((got or wanted, mine), (wanted, theirs))


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize("name", ["add_", "mul_", "copy_", "sub"])
def test_foreach_on_repeated_tensors(device, name, kind):
    mine, theirs = lists_of(kind, device), lists_of(kind, "cpu")
    got = getattr(wick.foreach, name)(*mine)
    wanted = getattr(torch, f"_foreach_{name}")(*theirs)
    torch.testing.assert_close((got, mine), (list(wanted), theirs), check_device=False)


def test_foreach_by_one_of_its_own_tensors(falls_back):
    mine, theirs = ([torch.tensor(x) for x in (2.0, 3.0, 4.0)] for _ in range(2))
    with falls_back("overlaps"):
        wick.foreach.mul_(mine, mine[1])
    torch._foreach_mul_(theirs, theirs[1])
    assert mine == theirs


def test_a_formula_on_one_tensor_twice(device):
    x = torch.ones(2, device=device)
    assert wick.parse("a += 1; b *= 3; return a + b")(x, x).tolist() == [12, 12]
    assert x.tolist() == [6, 6]


def test_tied_tensors_each_get_a_new_version():
    a = torch.ones(2)
    b = a.data
    wick.fuse(decay_both)(a, b)
    assert (a.tolist(), a._version, b._version) == ([0.25, 0.25], 1, 1)


def test_an_update_through_data_is_hidden_from_autograd():
    w = torch.ones(2, requires_grad=True)
    loss = (w * w).sum()
    wick.fuse(lambda w: w.data.clamp_(max=0.5) is None)(w)
    loss.backward()
    assert w.grad.tolist() == [1, 1]


@pytest.mark.parametrize(
    "statement",
    cases.lines("""
        x[0].add_(1); x[1:] *= 2; x.t().mul_(y[:, :1].t()); x.view(-1).zero_(); x[:] += y; x -= x[0]
        x[...] = y[None, None]; x[:] = y[:1][None]; x[...] = y.expand(2, 4, 6); x[0, 0][:] = 1
        x[y > 5] = 0; x[y[0] > 2] = 0; x[y[:1] > 2] = 0; x[y.t() > 2] = 0; x[y[:, 0] > 7] = -1
        x.narrow(1, 0, 4).copy_(x[:, :4].t()); x[:1].expand(4, 6).zero_(); x += x.view_as(x)
        x = x * 2|x[1:] += x[:-1]; x = x * 2|x[::2] = 0; x = x * 2|x.chunk(2)[0].zero_()
    """),
)
def test_updates_of_parts(statement, falls_back):
    scope = {}
    exec(f"def function(x, y):\n {statement.replace('|', '; ')}\n return x * 1", scope)
    with falls_back("", calls=None):
        assert_as_plain(scope["function"], lambda: (ramp(), ramp() + 1), fuses=False)


OF_VIEWS = cases.lines("""
    y[0] += 1; y[1:3, 2:] *= x[:2, :4]; y[..., -1] = 7; y[None, 1:, None, 2] = x[:3, :1]
    y.T[1:] = x[0, :4]; y[1:][0][2:] -= 3; y[:, 1] = x[:, 0][None]; y[1, 1] += 5; y[-3:-1, :] = 0
    v = x.T|v += 1; v = x[None]|v *= y; v = y[1]|y += 1|v *= 2|y -= x
    v = y.swapaxes(0, 1)[2]|v *= 0; y[2, 3] = 9; v = y[2:]|v -= 3|y[2:] = v
""")
OF_TENSORS_VIEWS = cases.lines("""
    x.view(-1).mul_(2); x.view(2, 2, 6).permute(2, 0, 1).add_(y[:2, :2]); y.narrow(1, -4, 2).zero_()
    y.select(1, 2).clamp_(max=9); x.t().masked_fill_(y.t() > 9, 1)
""")


def updating(statements):
    scope = {}
    exec(f"def function(x): y = x * 2; {statements.replace('|', '; ')}; return y", scope)
    return scope["function"]


@pytest.mark.parametrize("statements", OF_VIEWS + OF_TENSORS_VIEWS)
def test_updates_of_views_fuse(device, statements):
    assert_as_plain(updating(statements), lambda: (ramp(device),))
    if statements in OF_VIEWS:
        assert_as_plain(updating(statements), lambda: (ramp().numpy(),))


@pytest.mark.parametrize(
    "statements",
    ["x.real *= 2", "y.imag = x.real", "x.imag += y.real", "v = y.conj().imag|v += 1"],
)
def test_updates_of_parts_of_complex_numbers_fuse(device, statements):
    assert_as_plain(updating(statements), lambda: (ramp(device) * (1 + 2j),))
    assert_as_plain(updating(statements), lambda: (ramp().numpy() * (1 + 2j),))


@pytest.mark.parametrize("library", [torch, np])
def test_an_assignment_drops_leading_ones(library):
    def function(running, x):
        running[...] = x * 2

    fused = wick.fuse(function, strict=True)
    for shape in [(3,), (1, 3), (1, 1, 1), (3,), (1, 3), (2, 3)]:
        assert_as_plain(function, lambda s=shape: (library.zeros(3), library.ones(s)), fused=fused)


def test_a_bad_index_in_a_later_turn_updates_nothing():
    def function(x, index):
        x += x.gather(0, index)

    x, good, bad = torch.ones(2), torch.tensor([1, 0]), torch.tensor([0, 2])
    with pytest.raises(wick.OutOfRange):
        wick.fuse(function)([x, x, x], [good, good, bad])
    assert x.tolist() == [1, 1]


def test_an_update_from_a_view_of_the_same_argument():
    def function(a, b):
        a += b.t()

    fused = wick.fuse(function)
    for second in (torch.clone, lambda x: x, torch.detach, torch.clone):
        assert_as_plain(function, lambda f=second: (x := ramp()[:, :4].clone(), f(x)), fused=fused)
