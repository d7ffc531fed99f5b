"""State of one byte an element: codes, and a scale for each block of them.

A block's scale is the power of two above its largest value. A code is the square root of a value's
share of that, with a sign, plus 128. In a block with no negative value it is the fourth root,
in all 8 bits. Either is read as an unsigned byte.
A root is taken by shifting a float's bits, so it is exact on every device, and linear between
powers of two. The codes are then a float whose precision tapers: 32 values between two powers at
the top of a block's range, and one at the bottom. Those values stay the same while the scale does,
and a larger scale only leaves some out, so a moment that hardly changes is hardly disturbed.

A scale is an int32: a float32's exponent in bits 0 to 7, bit 8 if the codes have signs, and bit 9
if the block had a NaN. Neither NCCL nor gloo could send an int16. Zeros in both tensors are zeros.

The functions are traced, where a constant of the module would become an argument of the kernel. So
their numbers are written out.
"""

from collections.abc import Collection
from typing import Any

import torch

from .._errors import InvalidArgument
from .._fuse import Fused
from .._optimizer_ops import BLOCK_LENGTH, axes_in_memory_order, block_amax, block_expand
from ._sharding import local, shard_of, sharded_like, spread_like

# Under the buffer's own name, whoever does not know them would take the codes for values.
CODES_SUFFIX, SCALE_SUFFIX = "_block_codes", "_block_scale"

# The most elements of a saved tensor that are on another device at once, while it is encoded.
_CHUNK_LENGTH = 1 << 20


def packed_names(name: str) -> tuple[str, str]:
    """The keys of a quantised buffer's codes and scales."""
    return name + CODES_SUFFIX, name + SCALE_SUFFIX


def quantised_names(keys: Collection[str]) -> list[str]:
    """The buffers whose codes and scales are both among the keys."""
    stems = [key.removesuffix(CODES_SUFFIX) for key in keys if str(key).endswith(CODES_SUFFIX)]
    return [name for name in stems if name + SCALE_SUFFIX in keys]


def _form_of(scale: Any) -> tuple[Any, Any, Any]:
    """The exponent, whether the codes have signs, and how far a root shifts a float's bits."""
    has_signs = (scale >> 8) & 1
    return scale & 0xFF, has_signs, 2 - has_signs


def decode_with(codes: Any, scale: Any) -> Any:
    """As float32. `scale` has the int32 of its block for each element."""
    exponent, has_signs, shift = _form_of(scale)
    # The last bits of this float count ones, so a code becomes a float with no conversion.
    counted = ((codes.int() & 0xFF) | 0x4B400000).view(torch.float32)
    zero = (0x4B400000 + (has_signs << 7)).view(torch.float32)
    # The unit takes the code after the last to where the shift gives an exponent of 256.
    unit = (((256 >> shift) - 8 + has_signs) << 23).view(torch.float32)
    root = (unit * -zero).addcmul(counted, unit).view(torch.int32)
    least = ((scale >> 9) & 1) * 0x7FC00000  # 0, or a NaN.
    # The product undoes the shift and drops the sign, in a unit of a GPU that is less busy.
    bits = torch.maximum(root * (4 - 2 * has_signs) + ((exponent - 255) << 23), least)
    return (bits | (root & -0x80000000)).view(torch.float32).clone()  # A view takes no update.


def decode(codes: Any, scales: Any) -> Any:
    own = shard_of(codes)
    return spread_like(decode_with(own, block_expand(scales.reshape(-1), own)), codes)


def encode_(codes: Any, scales: Any, value: Any, noise: Any, is_square: bool = False) -> None:
    """`noise` is from _precision.rounding_noise, or None for the nearest code.

    If `is_square`, no value is negative, and the work on signs is saved.
    """
    value, codes = shard_of(value, codes).float(), shard_of(codes)
    bits, infinity = value.clone().view(torch.int32), 0x7F800000
    peak = block_amax(value.abs(), codes).view(torch.int32) & 0x7FFFFFFF  # A NaN may have a sign.
    # The last code is 63/64 of the scale, so a peak above that takes the next power of two.
    scale = (peak.clamp(max=infinity) + 0x3FFFF) >> 23
    if not is_square:
        scale = scale | ((block_amax(-value, codes) > 0).int() << 8)
    scale = torch.where(peak > infinity, 1 << 9, scale)

    exponent, has_signs, shift = _form_of(block_expand(scale, codes))
    magnitude, sign = value.abs().view(torch.int32), bits & -0x80000000
    middle = 128 * has_signs.float()
    if is_square:
        magnitude, sign, middle, has_signs, shift = bits, 0, 0, 0, 2
    offset = ((127 + 8 - has_signs) << 23) - ((exponent + 1) << (23 - shift))
    # An update may divide by a value that has no sign, so none becomes 0. Its least code is 2,
    # whose square root is the least signed value: a rounded mean over its root stays near 1.
    root = ((magnitude >> shift) + offset).clamp(min=(1 - has_signs) * 0x40000000)
    signed, is_kept = (root | sign).view(torch.float32), (value != 0).float()
    zero = 1.5 * 2**23 + middle  # A sum with this is rounded to a whole number.
    if noise is None:
        code = signed * is_kept + zero
    else:
        # It lies between 2.5 and 3.5. The last code less that is exact, so it is never rounded up.
        fraction = ((noise >> 10) + 0x40400000).view(torch.float32)
        code = (-fraction).addcmul(signed, is_kept) + (zero + 3)
    codes.copy_(code.view(torch.int32))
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
    return codes, own.new_zeros(shape_of_scales(own.shape), dtype=torch.int32)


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
    flat, source = (
        own.permute(axes).view(-1),
        local(sharded_like(value, p)).permute(axes).reshape(-1),
    )
    pieces = scales.view(-1).split(_CHUNK_LENGTH // BLOCK_LENGTH)
    for chunk in zip(flat.split(_CHUNK_LENGTH), pieces, source.split(_CHUNK_LENGTH), strict=True):
        _encode_nearest(chunk[0], chunk[1], chunk[2].to(own.device))
    return codes, scales
