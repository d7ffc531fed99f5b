"""State of one byte an element: codes, and a scale for each block of them.

A block's scale is the power of two above its largest value. A code is the square root of a value's
share of that, with a sign. In a block with no negative value it is the fourth root, in all 8 bits.
A root is taken by shifting a float's bits, so it is exact on every device, and linear between
powers of two. The codes are then a float whose precision tapers: 32 values between two powers at
the top of a block's range, and one at the bottom. Those values stay the same while the scale does,
and a larger scale only leaves some out, so a moment that hardly changes is hardly disturbed.

A scale is an int16: a float32's exponent in bits 0 to 7, bit 8 if the codes have signs, and bit 9
if the block had a NaN. Zeros in both tensors are zeros.

The functions are traced, where a constant of the module would become an argument of the kernel. So
their numbers are written out.
"""

from typing import Any

import torch

from .._errors import InvalidArgument
from .._fuse import Fused
from .._optimizer_ops import BLOCK_LENGTH, axes_in_memory_order, block_amax, block_expand
from ._sharding import local, shard_of, spread_like

SCALE_SUFFIX = "_block_scale"

# The most elements of a saved tensor that are on another device at once, while it is encoded.
_CHUNK_LENGTH = 1 << 20


def _root_of(scale: Any) -> tuple[Any, Any, Any]:
    """`(bits >> shift) + offset` are those of an unrounded code. The last is its sign bit."""
    exponent, has_signs = scale & 0xFF, (scale >> 8) & 1
    shift, code_limit = 2 - has_signs, (127 + 8 - has_signs) << 23
    return shift, code_limit - ((exponent + 1) << (23 - shift)), has_signs << 31


def decode_with(codes: Any, scale: Any) -> Any:
    """As float32. `scale` has the int32 of its block for each element."""
    shift, offset, sign_bit = _root_of(scale)
    codes = (codes | 0).int()  # This refuses floats that were put in the codes' place.
    magnitude = (codes & (0xFF >> (2 - shift))).float().view(torch.int32)
    least = (((scale >> 9) & 1) * 0x7FC00000) >> shift  # 0, or what becomes a NaN.
    bits = torch.maximum(magnitude - offset, least) << shift
    return (bits | (codes & sign_bit)).view(torch.float32).clone()  # A view takes no update.


def decode(codes: Any, scales: Any) -> Any:
    own = shard_of(codes)
    return spread_like(decode_with(own, block_expand(scales.reshape(-1), own).int()), codes)


def encode_(codes: Any, scales: Any, value: Any, noise: Any) -> None:
    """`noise` is from _precision.rounding_noise, or None for the nearest code."""
    value, codes = shard_of(value, codes).float(), shard_of(codes)
    bits = value.clone().view(torch.int32)
    magnitude, infinity = bits & 0x7FFFFFFF, 0x7F800000
    peak = block_amax(magnitude, codes)
    has_signs = block_amax((-value).view(torch.int32), codes) > 0
    # The last code is 63/64 of the scale, so a peak above that takes the next power of two.
    exponent = (peak.clamp(max=infinity) + 0x3FFFF) >> 23
    scale = torch.where(peak > infinity, 1 << 9, exponent | (has_signs.int() << 8))

    shift, offset, sign_bit = _root_of(block_expand(scale, codes))
    # An update may divide by a value that has no sign, so none becomes 0. Its least code is 2,
    # whose square root is the least signed value: a rounded mean over its root stays near 1.
    least = (shift - 1) * 0x40000000
    root = torch.where(magnitude == 0, 0, torch.maximum((magnitude >> shift) + offset, least))
    # The sum has 14 bits of fraction, and the product moves the code to the top byte.
    fixed = (root.view(torch.float32) + 512.0).view(torch.int32) * 1024
    rounded = fixed + (1 << 23 if noise is None else noise)
    codes.copy_((rounded | (bits & sign_bit)) >> 24)
    scales.copy_(scale.reshape_as(scales))


# ---- Outside a step ----


@Fused
def _decode_by_itself(codes: Any, scales: Any) -> Any:
    return decode(codes, scales)


def plain_buffer(codes: torch.Tensor, scales: torch.Tensor) -> Any:
    return spread_like(_decode_by_itself(local(codes), scales), codes)


@Fused
def _encode_nearest(codes: Any, scales: Any, value: Any) -> None:
    encode_(codes, scales, value, None)


def shape_of_scales(shape: torch.Size) -> tuple[int, ...]:
    """If its rows are whole blocks, they have its first axis, so that both shard alike."""
    row_length = shape[1:].numel()
    if row_length % BLOCK_LENGTH == 0:
        return shape[0], row_length // BLOCK_LENGTH
    return (-(-shape.numel() // BLOCK_LENGTH),)


def zeros_like(p: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Codes and scales. Blocks belong to a rank's own shard, so the scales are a plain tensor."""
    codes = torch.zeros_like(p, dtype=torch.int8)
    own = local(codes)
    return codes, own.new_zeros(shape_of_scales(own.shape), dtype=torch.int16)


@torch.no_grad()
def encoded(value: torch.Tensor | float, p: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The nearest codes for a buffer of `p`, and their scales. It makes no copy of `value`."""
    codes, scales = zeros_like(p)
    own = local(codes)
    if not isinstance(value, torch.Tensor):
        if value != 0:
            _encode_nearest(
                own, scales, own.new_full((), value, dtype=torch.float32).expand_as(own)
            )
        return codes, scales
    if value.shape != p.shape:
        raise InvalidArgument(f"a buffer has the shape {list(value.shape)}, not {list(p.shape)}")
    value = value.to_dense() if value.is_sparse else value
    axes = axes_in_memory_order(own)
    flat, source = own.permute(axes).view(-1), shard_of(value, codes).permute(axes).reshape(-1)
    pieces = scales.view(-1).split(_CHUNK_LENGTH // BLOCK_LENGTH)
    for chunk in zip(flat.split(_CHUNK_LENGTH), pieces, source.split(_CHUNK_LENGTH), strict=True):
        _encode_nearest(chunk[0], chunk[1], chunk[2].to(own.device))
    return codes, scales
