"""The cases for ops/windows.def. See FAMILIES in cases.py."""

import torch
from agree import sample


def lines(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


# s is a batch of signals, x and c of images, and v of volumes. c has its channels last.
SHAPES = {"s": (2, 3, 11), "x": (2, 4, 6, 10), "c": (2, 4, 6, 10), "v": (2, 2, 4, 5, 6)}


def inputs(dtype):
    tensors = {name: sample(shape, dtype) for name, shape in SHAPES.items()}
    return tensors | {"c": tensors["c"].contiguous(memory_format=torch.channels_last)}


COPIES = lines("""
    flip(x, [1, -1]); (-c).flip(2); x.repeat(2, 1, 1, 1, 3); tile(s, [2]); repeat_interleave(s, 3)
    c.repeat_interleave(2, 1); slice_scatter(x, -x[..., ::2], 3, 1, None, 2)
    slice_scatter(c, x[:, :, :2], 2, 1, 5, 3); unfold_backward(x[..., :3], [2, 9, 6], 1, 3, 2)
""")

# Devices differ in the layout of a padding of `c`, which test_windows.py checks by itself.
PADDINGS = lines("""
    pad(x, [1, -2, 0, 3], value=2); pad(c, [2, 3, 1, 5], 'reflect').contiguous()
    pad(s, [4, -1], 'replicate')
    pad(x, [3, -1, 6, 2], 'circular'); _pad_circular(s, [1, 2]); reflection_pad1d(s, [3, 0])
    reflection_pad2d(x, [1, 1, -1, 2]); reflection_pad3d(v, [1, 2, 3, 0, 1, 1])
    replication_pad1d(s[0], [0, 20]); replication_pad2d(c, [1, 1, 2, 0]).contiguous()
    replication_pad3d(v, [1, 0, 0, 1, -1, 2]); reflection_pad1d_backward(s, s[..., :5], [4, 2])
    reflection_pad2d_backward(c, c[:, :, 2:, 2:].clone(), [1, 1, 2, 0]).contiguous()
    reflection_pad3d_backward(v, v[:, :, 1:, 1:, 1:], [1, 0, 0, 1, 1, 0])
    replication_pad1d_backward(s, s[..., :3], [7, 1])
    replication_pad2d_backward(x, x[:, :, 2:, 2:], [1, 1, 1, 1])
    replication_pad3d_backward(v, v[:, :, 1:, :, 3:], [3, 0, 1, -1, 0, 1])
""")

AVERAGES = lines("""
    avg_pool1d(s, 3, 2, 1); avg_pool2d(x, 2); avg_pool2d(c, 3, 2, 1, True, False)
    avg_pool2d(x[0], [5, 7], 1, divisor_override=3); avg_pool3d(v, [2, 3, 2], padding=1)
    avg_pool2d_backward(x[:, :, :3, :5], x, [2, 2], [], [0, 0], False, True, None)
    avg_pool2d_backward(x[:, :, :4, :6], c, [3, 3], [2, 2], [1, 1], True, False, None)
    avg_pool3d_backward(v, v, [3, 3, 3], [1, 1, 1], [1, 1, 1], False, True, None)
    adaptive_avg_pool1d(s, 4); adaptive_avg_pool2d(c, [None, 3]); adaptive_avg_pool2d(x, 1)
    adaptive_avg_pool3d(v, [2, 7, 4]); _adaptive_avg_pool2d(x, [12, 4])
    _adaptive_avg_pool3d(v, [1, 2, 3]); _adaptive_avg_pool2d_backward(x[:, :, :4, :7], c)
    _adaptive_avg_pool3d_backward(v[:, :, :2, :2, :4], v)
""")

WINDOWS_2D = "[3, 3], [2, 2], [1, 1], [1, 1], False"
WINDOWS_3D = "[2, 2, 2], [1, 2, 2], [0, 1, 0], [2, 1, 1], True"
MAXIMA = lines(f"""
    max_pool1d(s, 3, 2); max_pool2d(c, 2); max_pool2d(x, 3, 2, 1, return_indices=True)[1]
    max_pool2d(x, [5, 9], 1, 2); max_pool3d(v, 2, 1, 1, 2); max_pool1d_with_indices(s, 2, 3)[1]
    max_pool2d_with_indices(c, 3, 1, 1, 2)[1]; max_pool3d_with_indices(v, 3, 2, 0, 1, True)[1]
    adaptive_max_pool1d(s, 3); adaptive_max_pool2d(c, [4, None]); adaptive_max_pool3d(v, 3)
    adaptive_max_pool2d(x, 1, True)[1]; adaptive_max_pool1d_with_indices(s, 5)[1]
    adaptive_max_pool2d_with_indices(x, [1, 3])[1]; adaptive_max_pool3d_with_indices(v, 2)[0]
    max_pool_with_offsets(c, {WINDOWS_2D})[1]; max_pool_with_offsets(v, {WINDOWS_3D})[1]
""")
for name, windows in (("c", WINDOWS_2D), ("v", WINDOWS_3D)):
    rank = 2 if name == "c" else 3
    pool, offsets = f"max_pool{rank}d_with_indices", "max_pool_with_offsets"
    pooled, adapted = f"{pool}({name}, {windows})", f"adaptive_max_pool{rank}d({name}, 3, True)"
    kept = f"{offsets}({name}, {windows})"
    MAXIMA += [
        f"{pool}_backward({pooled}[0], {name}, {windows}, {pooled}[1])",
        f"{offsets}_backward({kept}[0], {kept}[1], {name}.shape, {windows})",
        f"adaptive_max_pool{rank}d_backward({adapted}[0], {name}, {adapted}[1])",
    ]

RESIZINGS = lines("""
    interpolate(x, scale_factor=2); interpolate(c, [7, 4], mode='bilinear', align_corners=True)
    interpolate(s, scale_factor=1.7, mode='linear'); interpolate(v, 3, mode='area')
    interpolate(x, None, [0.7, 2.5], 'bicubic', None, True); interpolate(v, 7, mode='nearest-exact')
""")
for name, tensor, sizes in (
    *((f"{kind}1d", "s", [2, 3, 7]) for kind in ("nearest", "nearest_exact", "linear")),
    *(
        (f"{kind}2d", "c", [2, 4, 3, 13])
        for kind in ("nearest", "nearest_exact", "bilinear", "bicubic")
    ),
    *((f"{kind}3d", "v", [2, 2, 2, 9, 4]) for kind in ("nearest", "nearest_exact", "trilinear")),
):
    name = f"{'_' * ('exact' in name)}upsample_{name}"
    corners = "" if "nearest" in name else ", False"
    RESIZINGS += [
        f"{name}({tensor}, {sizes[2:]}{corners})",
        f"{name}_backward({tensor}, {list(SHAPES[tensor][2:])}, {sizes}{corners})",
    ]

FAMILIES = {
    "copies": (COPIES + PADDINGS, inputs),
    "pools": (AVERAGES + MAXIMA, inputs),
    "resizings": (RESIZINGS, inputs),
}
