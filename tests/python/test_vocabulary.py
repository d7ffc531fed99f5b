"""Whatever the back end fuses, wick.fuse fuses, and it gives what eager does."""

import subprocess
import sys
import warnings

import pytest
import torch
from back_end import fuses_whole
from operator_samples import operators, samples_of
from plain import assert_alike, assert_as_plain, outcome
from torch.nn import functional as F
from torch.testing import assert_close

import wick

# Their results are random, or are whatever the memory held.
UNREPEATABLE = ("empty", "dropout")
# The back end fuses these, and wick.fuse has reason not to.
EXCUSED = {
    "resize_": "It changes the tensor's own sizes",
    "__getitem__": "The sample calls a slot of the class, where a program would write x[i]",
    "_native_batch_norm_legit": "Only AOTAutograd makes this form of batch_norm",
    "nn.functional.batch_norm": "One sample has no axis of channels, and no elements",
    "nn.functional.batch_norm.without_cudnn": "It has the same sample",
    "nn.functional.triplet_margin_with_distance_loss": "It calls a function that it is given",
}
SHARES = 4


def copies(tensors):
    def copy(x):
        if x.layout != torch.strided or 0 in x.stride():
            return x
        return x.new_empty_strided(x.shape, x.stride()).copy_(x)

    return [copy(x) for x in tensors]


def fault_of(name, function, tensors):
    mine, theirs = copies(tensors), copies(tensors)
    got, error = outcome(wick.fuse(function, strict=True), mine)
    if isinstance(error, wick.CannotFuse):
        is_gap = name not in EXCUSED and fuses_whole(function, theirs)
        return f"the back end fuses it, but {error}" if is_gap else None
    wanted, expected_error = outcome(function, theirs)
    if error or expected_error:
        return None if error and expected_error else f"it raises {error!r}, not {expected_error!r}"
    if any(word in name for word in UNREPEATABLE):
        return None
    return outcome(assert_alike, [(got, mine), (wanted, theirs)])[1]


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_it_refuses_none_of_pytorchs_samples_that_the_back_end_fuses(device, share):
    faults = {}
    for name, info in list(operators().items())[share::SHARES]:
        dtypes = [x for x in (torch.float32, torch.int64) if x in info.supported_dtypes(device)]
        for function, tensors in samples_of(info, device, dtypes[0], 3) if dtypes else ():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if fault := fault_of(name, function, tensors):
                    faults[name] = fault
    assert not faults


@pytest.mark.slow
def test_the_question_to_the_back_end_has_both_answers(device):
    x = torch.randn(4, 6, device=device)
    assert fuses_whole(lambda x: F.group_norm(x.tril(), 2).roll(1, 0), [x])
    assert not fuses_whole(lambda x: x.sort()[0], [x])
    assert not fuses_whole(lambda x: x.t(), [x])


def scores(n, device):
    return torch.randn(n, n + 1, device=device), torch.rand(n, n + 1, device=device)


def labelled(n, device):
    classes = n + 1
    targets = torch.randint(classes, (n, 5), device=device)
    return torch.randn(n, classes, 5, device=device), targets, torch.rand(classes, device=device)


def images(n, device):
    return torch.randn(n, 6, n + 1, 5, device=device), torch.randn(6, device=device)


def last_channels(n, device):
    x, w = images(n, device)
    return x.contiguous(memory_format=torch.channels_last), w


NAMED = {
    "smoothed": (
        lambda x, t, w: F.cross_entropy(x, t, w, ignore_index=2, label_smoothing=0.1),
        labelled,
    ),
    "probabilities": (lambda x, t: F.cross_entropy(x, t, x[0].abs(), label_smoothing=0.1), scores),
    "with logits": (lambda x, t: F.binary_cross_entropy_with_logits(x, t, pos_weight=t[0]), scores),
    "kl_div": (lambda x, t: F.kl_div(x.log_softmax(1), t, reduction="batchmean"), scores),
    "group_norm": (lambda x, w: F.group_norm(x, 3, w, w), images),
    "channels last": (lambda x, w: F.group_norm(x, 3, w, w), last_channels),
    "shuffled": (lambda x, w: F.channel_shuffle(x, 3), last_channels),
    "pad": (lambda x, t: F.pad(x, (1, x.shape[0])), scores),
    "tril": (lambda x, t: x.tril(-1) + t.triu(), scores),
    "in place": (lambda x, t: x.tril_(1), scores),
    "roll": (lambda x, t: x.roll((x.shape[0] - 1, -2), (0, 1)), scores),
    "one_hot": (lambda x, t, w: F.one_hot(t, x.shape[1]), labelled),
    "aminmax": (lambda x, t: x.aminmax(dim=1).max, scores),
    "an overload": (lambda x, t: torch.ops.aten.huber_loss.default(x, t, 0), scores),
}


@pytest.mark.parametrize("name", NAMED)
def test_one_trace_serves_every_size(device, counted, name):
    function, make = NAMED[name]
    fused = wick.fuse(function)
    for n in (17, 19, 21):
        # On a GPU, sizes such as these may differ in their layout class.
        with counted(**{"compiles": 0} if n > 17 and device == "cpu" else {}):
            inputs = make(n, device)
            assert_as_plain(function, lambda inputs=inputs: copies(inputs), fused=fused)
    assert len(fused._variants) == len(fused._kernels) == 1


def test_a_size_that_pytorchs_code_reads_as_a_plain_number_compiles_nothing(counted):
    def function(x, t):
        return torch.kron(x, t)

    fused = wick.fuse(function)
    fused(*scores(17, "cpu"))
    inputs = scores(19, "cpu")
    with counted(compiles=0):
        assert_close(fused(*inputs), function(*inputs))


def test_a_list_of_many_shapes_is_one_launch(device, counted):
    xs = [torch.randn(n, 8 * n, device=device) for n in range(8, 64, 8)]
    with counted(launches=1):
        got = wick.fuse(lambda x: x.tril(1) * 2)(xs)
    assert_close(got, [x.tril(1) * 2 for x in xs])


@pytest.mark.parametrize("sizes", [(4, 1, 0, 5), (1, 0, 4, 5)])
def test_a_size_that_takes_another_branch_of_pytorchs_code(device, sizes):
    def function(x):
        return x.roll(3, 0), F.cosine_similarity(x, x.flip(1))

    fused = wick.fuse(function)
    for x in (torch.randn(n, 3, device=device) for n in sizes):
        assert_close(fused(x), function(x))


@pytest.mark.slow
def test_the_commonest_functions_import_neither_dynamo_nor_sympy():
    program = """if True:
        import sys, torch, wick
        from torch.nn import functional as F
        def loss(x):
            y = F.group_norm(F.dropout(x).tril().roll(1, 0), 2)
            return F.kl_div(y, x, reduction="sum") + F.binary_cross_entropy_with_logits(y, x)
        wick.fuse(loss, strict=True)(torch.rand(4, 4, requires_grad=True)).backward()
        assert not {"sympy", "torch._dynamo"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_function_of_sizes_alone(device):
    def mask(n, device):
        return torch.ones(n, n, device=device).triu(1) + torch.eye(n, device=device)

    assert_close(wick.fuse(mask)(5, device), mask(5, device))


def test_a_layout_that_changes_between_calls(device):
    function = NAMED["group_norm"][0]
    fused = wick.fuse(function)
    for make in (images, last_channels, images):
        inputs = make(4, device)
        assert_as_plain(function, lambda inputs=inputs: inputs, fused=fused)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: F.binary_cross_entropy_with_logits(x, t),
        lambda x, t: F.cosine_similarity(x, t) + F.prelu(x.float(), t[0, :1].float())[:, 0],
        lambda x, t: F.kl_div(x, t, reduction="sum"),
    ],
)
def test_autocast(device, function):
    x, t = (each.bfloat16() for each in scores(6, device))
    with torch.autocast(device, torch.bfloat16):
        assert_close(wick.fuse(function)(x, t), function(x, t), atol=0.02, rtol=0.02)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.group_norm(x, 4),
        lambda x: F.group_norm(x.long(), 2),
        lambda x: x[0].tril(),
        lambda x: x.roll((1, 2), 0),
        lambda x: F.one_hot(x.long() + 3, 3),
        lambda x: F.one_hot(x.int(), 3),
        lambda x: F.binary_cross_entropy_with_logits(x, x[0]),
        lambda x: F.cross_entropy(x, x[:1]),
        lambda x: F.cross_entropy(x, x, x[:, 0]),
        lambda x: F.cross_entropy(x, x[:, 0].long(), label_smoothing=1.5),
        lambda x: F.cross_entropy(x, x[:, 0].long() + 9, label_smoothing=0.5),
        lambda x: F.huber_loss(x, x, delta=-1.0),
    ],
)
def test_where_eager_raises(function):
    assert outcome(function, [torch.ones(3, 6)])[1]
    assert_as_plain(function, lambda: [torch.ones(3, 6)])


def test_an_out_of_another_dtype_is_left_to_eager_to_refuse(falls_back):
    fused = wick.fuse(lambda x, low, high: torch.aminmax(x, dim=0, out=(low, high)))
    with falls_back("aminmax"), pytest.raises(RuntimeError, match="dtype"):
        fused(torch.ones(3, 2), torch.ones(2).double(), torch.ones(2).double())


def test_sizes_that_only_a_later_call_gets_wrong():
    def function(x, t):
        return F.binary_cross_entropy_with_logits(x.add_(1), t)

    fused = wick.fuse(function)
    for rows in (3, 1, 3):
        assert_as_plain(function, lambda n=rows: (torch.ones(3, 2), torch.ones(n, 2)), fused=fused)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.is_contiguous(),
        lambda x: x * x.stride(0),
        lambda x: (x * 2).requires_grad_(),
        lambda x: x + torch.eye(3, requires_grad=True),
    ],
)
def test_what_is_not_an_operator_on_tensors_runs_eagerly(function, falls_back):
    x = torch.randn(3, 3)
    with falls_back("not an operator"):
        got = wick.fuse(function)(x)
    assert_close(got, function(x))
    assert got.requires_grad == function(x).requires_grad
