"""The cases for ops/indexing.def. See FAMILIES in cases.py."""

import torch
from agree import sample


def lines(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def lookup_inputs(dtype):
    """Every index is below 6, and those of `n` may be negative."""
    indices = {"i": torch.randint(6, (9,)), "j": torch.randint(6, (4, 1))}
    indices |= {"n": torch.randint(-6, 6, (9,)), "e": torch.randint(6, (7, 3, 20))}
    return {"x": sample((7, 6, 20), dtype), "w": sample((6, 40), dtype)} | indices


LOOKUPS = lines("""
    x[i]; x[:, n]; x[..., j]; x[j, n]; x[n, :, j]; x[2, :, n]; x[1:, None, i, ::2]; x[i[:0]]
    x[i.int()]; (x * 2).mT[j][..., n]; w[i][j]; w[:, :2].T.contiguous().T[None, i]
    index(x, [None, n]); _unsafe_index(x, [i, j])
    x.index_select(1, i); x.index_select(-1, i[0]); x[0, 0, 0].index_select(0, 0 * i[:1])
    take(x, 20 * n); x.mT.take(j); take_along_dim(x, e, 1); take_along_dim(x, e[:1, :1], -1)
    take_along_dim(x[:1], e, 1); take_along_dim(x, j); embedding(e, w); embedding(i.int(), w, -2)
""")


def scatter_inputs(dtype):
    """`y` and `e` go with `x` along its second axis, and `i` and `n` with `y`.

    Their first 3 positions are written out, 12 are compared in a loop, and all 70 are sorted.
    With more elements, eager would use threads, and any of equal indices might set a place.
    """
    indices = {"i": torch.randint(30, (70,)), "n": torch.randint(-5, 5, (70,))}
    indices |= {"e": torch.randint(30, (5, 70, 7)), "c": sample((5, 30), torch.bool)}
    return {"x": sample((5, 30, 7), dtype), "y": sample((5, 70, 7), dtype)} | indices


REDUCTIONS = ("prod", "mean", "amax", "amin")
SCATTERS_OF_ANY_LENGTH = [
    *lines("""
        x.index_add(1, {i}, {y}); x.index_copy(1, {i}, {y}); x.index_fill(1, {n}, 3)
        x.mT.index_put([{n}], {y}[0, :, :, None], True)
        x.index_put([{n}, {i}], {y}[0]); x.scatter(1, {e}, y); x.scatter_add(1, {e}, y)
        x.scatter_reduce(1, {e}, y, 'amax', include_self=False)
    """),
]
SCATTERS = [
    case.format(i=f"i[:{count}]", n=f"n[:{count}]", y=f"y[:, :{count}]", e=f"e[:, :{count}]")
    for count in (3, 12, 70)
    for case in SCATTERS_OF_ANY_LENGTH
]
SCATTERS += lines("""
    x.index_add(1, i.int(), y, alpha=2); x.index_fill(-1, n, y[0, 0, 0])
    _unsafe_index_put(x, [n[:, None], i[:4]], y[0, 0], True); x.index_put([c], y[0, 0])
    x.index_put([c], y[0, 0, 0], True); x.scatter(1, e, value=2); x.scatter(1, e[:4, :, :5], y)
    x.scatter(1, e, 2, reduce='add'); x.scatter_add(1, i[None, :, None].expand(5, 70, 7), y)
    x.scatter_add(1, e[:, :, :1].expand(5, 70, 7), y); x.scatter_add(1, e[:1].expand(5, 70, 7), y)
    zeros_like(x).index_add(1, i, ones_like(y)); x.index_add(1, i[:0], y[:, :0])
    x.scatter_reduce(1, e, y, 'sum', include_self=False)
    x[0, 0, 0].scatter_add(0, 0 * i, y[0, :, 0])
""")
SCATTERS += [
    f"x.{call}, '{reduction}', include_self={includes})"
    for reduction, includes in zip(REDUCTIONS * 2, [True] * 4 + [False] * 4, strict=True)
    for call in (["scatter_reduce(1, e, y"] if includes else ["index_reduce(1, i, y"])
]
# Its fallback sorts, so PyTorch can read that and wick cannot.
SORTED_BEFOREHAND = "x.index_add(1, with_segments(i, segments(i, 30, torch.int32)), y)"


def bag_inputs(dtype):
    """There are 6 bags of the 90 indices in `i`, and the second is empty."""
    indices = {"i": torch.randint(11, (90,)), "o": torch.tensor([0, 4, 4, 5, 70, 81, 90])}
    shapes = {"w": (11, 20), "p": (90,), "g": (6, 20), "r": (90, 20)}
    return {name: sample(shape, dtype) for name, shape in shapes.items()} | indices


BAGS = lines("""
    embedding_bag(i, w, o[:6]); embedding_bag(i, w, o, mode='max', include_last_offset=True)
    embedding_bag(i, w, o[:6], mode='sum', per_sample_weights=p); embedding_bag(i.view(9, 10), w)
    embedding_bag(i, w, o[:6], padding_idx=-1)
    embedding_bag(i.view(30, 3), w, mode='max', padding_idx=2)
""")
# ATen's own, which no Python program calls.
BAG = "_embedding_bag(w, i, o[:6], False, {0}, False, None, False, 3)"
EMBEDDING_GRADIENTS = [
    "embedding_dense_backward(r, i, 11, -1, False)",
    "embedding_dense_backward(r.view(9, 10, 20), i.view(9, 10), 14, 3, True)",
    "_embedding_bag_forward_only(w, i, o[:6])[0]",
    f"_embedding_bag_per_sample_weights_backward(g, w, i, o[:6], {BAG.format(0)}[1], 0, 3)",
    "_embedding_bag_backward(g, i, o[:6], i[:0], o[:6], o[:6], 11, False, 0, False, p)",
    *(
        f"_embedding_bag_backward(g, i, o[:6], {BAG}[1], {BAG}[2], {BAG}[3], 11, False, {{0}},"
        " False, None, 3)".format(mode)
        for mode in (1, 2)
    ),
]


def image_inputs(dtype):
    shapes = {"x": (3, 5, 4, 19), "w": (5,), "g": (3, 4, 19)}
    targets = {"t": torch.randint(5, (3, 4, 19))}
    return {name: sample(shape, dtype) for name, shape in shapes.items()} | targets


IMAGE_LOSSES = [
    case.format(options=f"{weight}, {reduction}, 2")
    for weight, reduction, upstream in (("None", 0, "g"), ("w.abs()", 1, "w[0]"))
    for case in (
        "nll_loss2d_forward(x, t, {options})[0]",
        f"nll_loss2d_backward({upstream}, x, t, {{options}}, w[1])",
    )
]

FAMILIES = {
    "lookups": (LOOKUPS, lookup_inputs),
    "scatters": (SCATTERS, scatter_inputs),
    "bags": (BAGS + EMBEDDING_GRADIENTS, bag_inputs),
    "image_losses": (IMAGE_LOSSES, image_inputs),
}
