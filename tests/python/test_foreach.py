"""wick.foreach against PyTorch a tensor at a time, on PyTorch's own sample inputs."""

import random

import eager
import pytest
import rule
import torch
from torch.testing import assert_close
from torch.testing._internal import common_methods_invocations as samples

import wick

OPERATORS = {
    info.name.removeprefix("_foreach_"): info
    for name in dir(samples)
    if name.startswith("foreach_") and name.endswith("_op_db")
    for info in getattr(samples, name)
}
DTYPES = [getattr(torch, name) for name in wick._core.DTYPES if "float8" not in name]
MAIN_DTYPES = [torch.int32, torch.bfloat16, torch.float32, torch.complex64]
# With a complex operand these run eagerly, as wick has no transcendentals of complex numbers.
REAL_ONLY = """exp expm1 log log2 log10 log1p sqrt rsqrt sigmoid pow sin cos tan sinh cosh tanh asin
    acos atan""".split()  # noqa: SIM905


def reference(name, row, kwargs, in_place):
    if name == "mm":
        return torch.mm(*row)
    if name == "norm":
        return torch.linalg.vector_norm(*row, **kwargs)
    if name in ("addcmul", "addcdiv") and len(row) == 4:
        row, kwargs = row[:3], {"value": row[3]}
    return getattr(torch.Tensor, name + "_" * in_place)(*row, **kwargs)


def per_tensor(name, args, kwargs, in_place):
    if name in ("addcmul", "addcdiv") and "scalars" in kwargs:
        args, kwargs = [*args, kwargs["scalars"].tolist()], {}
    if name in ("minimum", "maximum"):
        name = "clamp_max" if name == "minimum" else "clamp_min"
    rows = ([x[i] if isinstance(x, list) else x for x in args] for i in range(len(args[0])))
    return [reference(name, row, kwargs, in_place) for row in rows]


def is_complex(value):
    if isinstance(value, list):
        return any(map(is_complex, value))
    return value.is_complex() if torch.is_tensor(value) else isinstance(value, complex)


def check_sample(name, sample, device, in_place, falls_back):
    """Gives whether eager accepts it."""
    args = [sample.input, *sample.args]
    kwargs = {key: value for key, value in sample.kwargs.items() if key != "disable_fastpath"}
    if name == "norm" and kwargs.get("dtype") is None:
        kwargs.pop("dtype", None)
    try:
        wanted = per_tensor(name, eager.copied(args), kwargs, in_place)
    except (RuntimeError, TypeError, AttributeError):
        return False
    if any(x.dtype not in DTYPES for x in wanted):
        return False
    function, given = getattr(wick.foreach, name + "_" * in_place), eager.copied(args, device)
    if name in REAL_ONLY and is_complex(args):
        wanted = eager.copied(per_tensor(name, eager.copied(args, device), kwargs, in_place))
        with falls_back("complex numbers", calls=None):
            got = function(*given, **kwargs)
    else:
        got = function(*given, **kwargs)
    assert len(got) == len(wanted)
    for i, tensor in enumerate(given[0] if in_place else got):
        wide = {key: None if key == "dtype" else value for key, value in kwargs.items()}
        found = rule.fault(
            tensor,
            wanted[i],
            lambda i=i, wide=wide: per_tensor(name, eager.copied(args, widen=True), wide, in_place)[
                i
            ],
        )
        assert not found, (
            f"{name}, {in_place=}, position {i} of {args[1:]!r:.200} {kwargs}: {found}"
        )
    return True


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    "dtype",
    [pytest.param(d, marks=[] if d in MAIN_DTYPES else pytest.mark.wide) for d in DTYPES],
    ids=str,
)
def test_pytorchs_samples(device, name, dtype, falls_back):
    random.seed(0)
    info, checked = OPERATORS[name], 0
    forms = [each for each in (False, True) if hasattr(torch, f"_foreach_{name}" + "_" * each)]
    for noncontiguous in (False, True):
        options = {"noncontiguous": noncontiguous, "allow_higher_dtype_scalars": True}
        for sample in info.sample_inputs("cpu", dtype, num_input_tensors=[5], **options):
            checked += sum(check_sample(name, sample, device, each, falls_back) for each in forms)
    if not checked:
        with falls_back("", calls=None), pytest.raises((RuntimeError, TypeError)):
            getattr(wick.foreach, name)(*eager.copied([sample.input, *sample.args], device))


def test_every_operator_is_there_and_sampled():
    names = {name.removeprefix("_foreach_") for name in dir(torch) if name.startswith("_foreach_")}
    assert [name for name in names if not hasattr(wick.foreach, name)] == []
    assert {name.rstrip("_") for name in names} - OPERATORS.keys() <= {"powsum", "mm"}


def mixed(device):
    """Dtypes, layouts, odd lengths, offsets and empty tensors, in one list."""
    return [
        torch.randn(67, device=device)[3:],
        torch.randn(0, device=device),
        torch.randn(5, 7, device=device).bfloat16().t(),
        torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last),
        torch.randn(65_537, device=device, dtype=torch.float64)[1:],
        torch.randn((), device=device),
        torch.randn(9),
    ]


@pytest.mark.parametrize(
    ("fused", "one"),
    [
        (lambda f, xs: f.add(xs, 1.5), lambda x: x + 1.5),
        (lambda f, xs: f.add(xs, torch.tensor(2.0), alpha=3), lambda x: x + 6),
        (lambda f, xs: f.pow(2, xs), lambda x: 2**x),
        (
            lambda f, xs: f.addcmul(xs, xs, xs, torch.full((7,), 2.0)),
            lambda x: x.addcmul(x, x, value=2),
        ),
        (lambda f, xs: f.sum(xs), torch.sum),
        (lambda f, xs: f.sum(xs, torch.float64), lambda x: x.double().sum()),
        (lambda f, xs: f.mean(xs), torch.mean),
        (lambda f, xs: f.powsum(xs, 3), lambda x: torch._foreach_powsum([x], 3)[0]),
        (lambda f, xs: f.sgn(xs), torch.sgn),
        (lambda f, xs: f.where(f.gt(xs, 0), xs, -1.0), lambda x: torch.where(x > 0, x, -1.0)),
        *[
            (
                lambda f, xs, op=op: getattr(f, op)(xs, f.round(xs)),
                lambda x, op=op: getattr(x, op)(x.round()),
            )
            for op in ("eq", "ne", "lt", "le", "gt", "ge")
        ],
    ],
)
def test_mixed_lists_stay_fused(device, fused, one):
    tensors = mixed(device)
    assert_close(fused(wick.foreach, tensors), [one(x) for x in tensors], equal_nan=True)


def test_min(device):
    tensors = [x for x in mixed(device) if x.numel()]
    assert_close(wick.foreach.min(tensors), [x.min() for x in tensors])
    with pytest.raises(wick.InvalidArgument, match="position 1: .*no elements"):
        wick.foreach.min(mixed(device))


def test_copy_converts_and_crosses_devices(device):
    targets = [
        torch.zeros(3, dtype=dtype, device=device) for dtype in (torch.float32, torch.bfloat16)
    ]
    wick.foreach.copy_(targets, [torch.ones(3, device=device), torch.ones(3)])
    assert [x.tolist() for x in targets] == [[1, 1, 1]] * 2


def test_a_long_list_is_one_launch(device, counted):
    tensors = [torch.zeros(n + 2, device=device) for n in range(2000)]
    with counted(launches=1):
        assert wick.foreach.add_(tensors, list(range(2000))) is tensors
    assert [x[-1].item() for x in tensors] == list(range(2000))


def test_empty_lists():
    assert wick.foreach.add([], 1) == wick.foreach.norm([]) == wick.foreach.neg_([]) == []


def test_lengths_and_offsets(device):
    """This is also the run for compute-sanitizer: see docs/architecture.md."""
    lengths = [*range(71), 65_535, 65_536, 65_537]
    for dtype in (torch.float32, torch.bfloat16, torch.int8):
        wholes = [
            torch.ones(n + offset, dtype=dtype, device=device)
            for n in lengths
            for offset in range(8)
        ]
        views = [whole[i % 8 :] for i, whole in enumerate(wholes)]
        assert (torch.cat(wick.foreach.add(views, 2)) == 3).all()
        assert torch.stack(wick.foreach.sum(views, torch.float32)).tolist() == [
            len(x) for x in views
        ]
        wick.foreach.zero_(views)
        assert torch.cat(wholes).long().sum() == len(lengths) * sum(range(8))


def test_pytorchs_keywords():
    xs = [torch.full((2,), 3.0)]
    for name, keywords in [
        ("add", {"scalar": 2}),
        ("add", {"scalars": [2]}),
        ("sub", {"other": xs, "alpha": 2}),
        ("pow", {"exponent": 2}),
        ("lerp", {"tensors1": [-xs[0]], "weights": xs}),
        ("abs", {}),
        ("addcdiv", {"tensor1": xs, "tensor2": xs, "scalars": [2]}),
    ]:
        wanted = getattr(torch, f"_foreach_{name}")(self=xs, **keywords)
        assert_close(getattr(wick.foreach, name)(self=xs, **keywords), list(wanted))


def test_the_keywords_of_torch_foreach():
    xs = [torch.full((2,), 3.0)]
    assert_close(wick.foreach.clamp_min(inputs=xs, min=4), [xs[0] + 1])
    assert_close(wick.foreach.clamp_max(inputs=xs, max=[2]), [xs[0] - 1])
    assert_close(wick.foreach.lerp(inputs=xs, end=[-xs[0]], weight=0.5), [xs[0] * 0])
    assert_close(wick.foreach.pow(input=2, exponent=xs), [2 ** xs[0]])
    assert_close(wick.foreach.add(inputs=xs, other=1, alpha=2), [xs[0] + 2])
    for first in ("inputs", "self"):
        assert_close(wick.foreach.norm(**{first: xs}, ord=1), [xs[0].sum()])


def test_clone(device, counted):
    tensors = [*mixed(device), torch.randn(4, 6, device=device).t()[::2]]
    for memory_format in (None, torch.preserve_format, torch.contiguous_format):
        got = wick.foreach.clone(tensors, memory_format=memory_format)
        wanted = [x.clone(memory_format=memory_format) for x in tensors]
        assert_close(got, wanted, rtol=0, atol=0, check_stride=True)
        assert not {x.data_ptr() for x in got if x.numel()} & {x.data_ptr() for x in tensors}
    with pytest.raises(RuntimeError):
        wick.foreach.clone(tensors, memory_format=torch.channels_last)


def test_mm(device):
    left, right = (
        [torch.randn(size, device=device) for size in sizes]
        for sizes in ([(2, 3), (8, 8)], [(3, 5), (8, 1)])
    )
    assert_close(wick.foreach.mm(left, right), [left[0] @ right[0], left[1] @ right[1]])
    assert_close(wick.foreach.mm(left[:1], mat2=right[0]), [left[0] @ right[0]])
    for bad in (right[::-1], right[:1], [right[0], right[1][:, 0]]):
        with pytest.raises(wick.InvalidArgument):
            wick.foreach.mm(left, bad)


def test_lerp_takes_the_dtypes_that_pytorchs_does():
    x = torch.ones(2)
    for start, end in [(x, x.double()), (x.long(), x.long())]:
        with pytest.raises(RuntimeError, match="position 1: lerp:? .*take"):
            wick.foreach.lerp([x, start], [x, end], 0.5)
    assert_close(wick.foreach.lerp([x], 3, 0.5), [x * 2])
    assert wick.foreach.lerp_([x], x.double() * 3, 0.5)[0] is x
    assert x.tolist() == [2, 2]


@pytest.mark.parametrize("name", ["maximum", "minimum_", "clamp_min", "clamp_max_"])
def test_a_bound_that_the_dtype_cannot_hold(device, name):
    x = torch.tensor([1, 200], dtype=torch.uint8, device=device)
    with pytest.raises(RuntimeError, match="uint8 cannot hold"):
        getattr(wick.foreach, name)([x], 300)
    assert x.tolist() == [1, 200]


def test_a_norms_order_may_be_a_tensor():
    assert wick.foreach.norm([torch.tensor([3.0, 4.0])], torch.tensor(1.0)) == [7]
