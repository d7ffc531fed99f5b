"""The back end drops masks that it can prove needless, and repeats no grouped keys."""

import math

import pytest
import torch
from compiling import assert_agrees, compiled, leaf
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from wick._compile import attention

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.fixture
def calls(monkeypatch):
    """What became of each call that had a mask or repeated keys."""
    seen = set()

    def watched(*operands, **options):
        kind = "causal" if options["is_causal"] else "open"
        seen.add((kind if options["attn_mask"] is None else "masked", options["enable_gqa"]))
        return functional.scaled_dot_product_attention(*operands, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", watched)
    return seen


def positions(x):
    place = torch.arange(x.shape[2], device=x.device)
    return place[:, None], place[None, :]


def ones(x):
    return x.new_ones(x.shape[2], x.shape[2], dtype=torch.bool)


def packed(x, restart=None):
    """A new text starts wherever a position does not follow the one before."""
    i, j = positions(x)
    ids = (j if restart is None else j % restart).expand(x.shape[0], -1)
    text = (torch.diff(ids, prepend=ids[:, :1] - 1) != 1).cumsum(1)
    batch = torch.arange(x.shape[0], device=x.device)[:, None, None, None]
    return (ids[batch, j] <= ids[batch, i]) & (text[batch, i] == text[batch, j])


def filled_in_place(x):
    bias = x.new_zeros(x.shape[2], x.shape[2])
    bias.masked_fill_(~ones(x).tril(), -math.inf)
    return bias


def changed_through_a_view(x):
    mask = ones(x).tril()
    mask[0].fill_(True)
    return mask


def changed_by_data(x):
    mask = ones(x).tril()
    mask[3, :3] = x[0, 0, :3, 0] > 100
    return mask


def window(x, width):
    i, j = positions(x)
    return (j <= i) & (i - j < width)


# With what each is proved to be at a length of 7, and at any length.
MASKS = {
    "packed": (packed, "causal", "causal"),
    "several texts": (lambda x: packed(x, restart=4), "masked", "masked"),
    "tril": (lambda x: ones(x).tril(), "causal", "causal"),
    "one more diagonal": (lambda x: ones(x).tril(1), "masked", "masked"),
    "transposed": (lambda x: ones(x).tril().t(), "masked", "masked"),
    "triu of infinities": (
        lambda x: x.new_full([x.shape[2]] * 2, -math.inf).triu(1),
        "causal",
        "causal",
    ),
    "a small penalty": (lambda x: x.new_full([x.shape[2]] * 2, -9).triu(1), "masked", "masked"),
    "ones as a bias": (lambda x: ones(x).tril().to(x.dtype), "masked", "masked"),
    "everything": (lambda x: (positions(x)[0] >= 0).expand(-1, x.shape[2]), "open", "open"),
    "a wide window": (lambda x: window(x, 7), "causal", "masked"),
    "a narrow window": (lambda x: window(x, 6), "masked", "masked"),
    "a shifted slice": (
        lambda x: x.new_ones(20, 20).tril()[1:, :][: x.shape[2], : x.shape[2]].bool(),
        "masked",
        "masked",
    ),
    "wrapped round": (
        lambda x: (positions(x)[1] * 50).char() <= (positions(x)[0] * 50).char(),
        "masked",
        "masked",
    ),
    "filled in place": (filled_in_place, "causal", "causal"),
    "changed through a view": (changed_through_a_view, "masked", "masked"),
    "changed by data": (changed_by_data, "masked", "masked"),
}
DYNAMIC = ("packed", "a wide window", "filled in place")


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [
        ("packed", False),
        *(pytest.param(name, False, marks=pytest.mark.slow) for name in MASKS if name != "packed"),
        *(pytest.param(name, True, marks=pytest.mark.slow) for name in DYNAMIC),
    ],
)
def test_a_mask_is_dropped_only_if_it_is_proved_needless(calls, name, dynamic):
    make, *kinds = MASKS[name]

    def function(x):
        return functional.scaled_dot_product_attention(x, x, x, make(x))

    run = compiled(function, dynamic=dynamic)
    for length in (7, 12) if dynamic else (7,):
        x = torch.randn(2, 3, length, 8, dtype=torch.float64)
        torch.testing.assert_close(run(x), function(x), check_stride=True)
    assert calls == {(kinds[dynamic], False)}


@pytest.mark.slow
def test_a_language_models_own_mask_is_dropped(calls):
    networks = pytest.importorskip("networks")  # It needs transformers.
    model, batch = networks.network("llama", "cpu", small=True)
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(**batch).logits, model(**batch).logits)
    assert calls == {("causal", True)}


def test_a_mask_that_changes_between_two_calls(calls):
    def function(x):
        mask = ones(x)
        first = functional.scaled_dot_product_attention(x, x, x, mask)
        mask.tril_()
        return first, functional.scaled_dot_product_attention(x, x, x, mask)

    assert_agrees(function, leaf(2, 3, 7, 8).detach())


@pytest.mark.slow
def test_a_result_that_is_reshaped_in_place():
    def function(x):
        return functional.scaled_dot_product_attention(x, x, x, ones(x).tril()).squeeze_(0)

    assert_agrees(function, leaf(1, 3, 7, 8).detach())


def expanded(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).reshape(x.shape[0], -1, *x.shape[2:])


def doubled_in_place(x):
    return expanded(x).mul_(2)


REPEATS = {
    "expand": (expanded, True),
    "repeat_interleave": (lambda x: x.repeat_interleave(2, dim=1), True),
    "tiled": (lambda x: x[:, None].expand(-1, 2, -1, -1, -1).flatten(1, 2), False),
    "changed": (doubled_in_place, False),
}


@pytest.mark.parametrize(
    "name", [x if x == "expand" else pytest.param(x, marks=pytest.mark.slow) for x in REPEATS]
)
def test_grouped_keys_are_not_repeated_even_in_a_checkpoint(calls, name):
    repeat, is_grouped = REPEATS[name]

    def layer(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, repeat(k), repeat(v), attn_mask=mask)

    def function(q, k, v):
        if name == "changed":  # A checkpoint takes no update.
            return layer(q, k, v, packed(q))
        return checkpoint(layer, q, k, v, packed(q), use_reentrant=False)

    assert_agrees(function, leaf(2, 4, 7, 8), leaf(2, 2, 7, 8), leaf(2, 2, 7, 8))
    assert calls == {("causal", is_grouped)}


def repeated_without_gradient(x):
    with torch.no_grad():
        return x.repeat_interleave(2, 1)


def repeated_as_integers(x):
    return x.detach().view(torch.int64).repeat_interleave(2, 1).view(torch.float64)


@pytest.mark.slow
@pytest.mark.parametrize("repeat", [repeated_without_gradient, repeated_as_integers])
def test_a_repeat_that_does_more_is_kept(repeat):
    def function(q, k, v):
        return functional.scaled_dot_product_attention(q, repeat(k), repeat(v))

    assert_agrees(function, leaf(2, 4, 7, 8), leaf(2, 2, 7, 8), leaf(2, 2, 7, 8))


def test_grouped_keys_are_repeated_for_a_kernel_that_needs_it(gpu, calls):
    def function(q, k):
        return functional.scaled_dot_product_attention(q, expanded(k), expanded(k), is_causal=True)

    q, k = (torch.randn(2, heads, 64, 64, device=gpu) for heads in (4, 2))
    torch.testing.assert_close(compiled(function)(q, k), function(q, k))
    assert calls == {("causal", False)}
    calls.clear()
    with torch.autocast(gpu, torch.bfloat16):
        torch.testing.assert_close(compiled(function)(q, k), function(q, k))
    assert calls == {("causal", True)}
