"""The max pool that keeps offsets in its kernel, in eager PyTorch: see ops/windows.def."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class _Axis(NamedTuple):
    size: int
    kernel: int
    dilation: int
    starts: Any  # Of the windows, in a shape that broadcasts to the pool's output.


def _for_each_axis(given: Any, rank: int) -> list[int]:
    numbers = [given] if isinstance(given, int) else list(given)
    return numbers * (rank // len(numbers))


def _windows(kernel_size: Sequence[int], stride: Any, *others: Any) -> list[list[int]]:
    given = kernel_size, stride or kernel_size, *others
    return [_for_each_axis(x, len(kernel_size)) for x in given]


def _axes_from_last(sizes: Sequence[int], output: Any, windows: list[list[int]]) -> Iterator[_Axis]:
    for back in range(1, len(windows[0]) + 1):
        kernel, stride, padding, dilation = (x[-back] for x in windows)
        numbers = sys.modules["torch"].arange(output.shape[-back], device=output.device)
        starts = (numbers * stride - padding).view(-1, *[1] * (back - 1))
        yield _Axis(sizes[-back], kernel, dilation, starts)


def max_pool_with_offsets(
    input: Any,
    kernel_size: Sequence[int],
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Any, Any]:
    torch, windows = sys.modules["torch"], _windows(kernel_size, stride, padding, dilation)
    if math.prod(kernel_size) > 256:
        raise ValueError("a kernel with offsets has at most 256 elements")
    pool = getattr(torch.ops.aten, f"max_pool{len(kernel_size)}d_with_indices")
    maxima, indices = pool(input, *windows, ceil_mode)
    offsets, unit = torch.zeros_like(indices), 1
    for axis in _axes_from_last(input.shape, maxima, windows):
        offsets += (indices % axis.size - axis.starts) // axis.dilation * unit
        indices, unit = indices // axis.size, unit * axis.kernel
    return maxima, offsets.to(torch.uint8)


def max_pool_with_offsets_backward(
    grad_output: Any,
    offsets: Any,
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    torch, windows = sys.modules["torch"], _windows(kernel_size, stride, padding, dilation)
    rest = offsets.long()
    indices, unit = torch.zeros_like(rest), 1
    is_inside = torch.ones_like(rest, dtype=torch.bool)
    for axis in _axes_from_last(input_size, grad_output, windows):
        at = axis.starts + rest % axis.kernel * axis.dilation
        is_inside &= (at >= 0) & (at < axis.size)
        indices += at * unit
        rest, unit = rest // axis.kernel, unit * axis.size
    # An offset that names no element of the input passes on nothing.
    is_inside &= rest == 0
    gradient, indices = (torch.where(is_inside, x, 0) for x in (grad_output, indices))

    layout = torch.contiguous_format
    if len(input_size) == len(kernel_size) + 2:
        layout = torch._prims_common.suggest_memory_format(grad_output)
    like = torch.empty(
        input_size, dtype=gradient.dtype, device=gradient.device, memory_format=layout
    )
    backward = getattr(torch.ops.aten, f"max_pool{len(kernel_size)}d_with_indices_backward")
    return backward(gradient, like, *windows, ceil_mode, indices)
