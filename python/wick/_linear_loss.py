"""A product, a loss of each of its rows, and their gradients, a chunk of rows at a time.

A language model's logits are its largest tensor. Here only one chunk of them ever exists, and it is
overwritten by its own gradient, so the work is the same three products as eager's.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# It takes a chunk of the logits, then those rows of each other tensor, and gives values by row. If
# any gradient is wanted, it writes the logits' gradient over them.
RowFunction = Callable[..., Sequence[Tensor]]

_HALVES = (torch.float16, torch.bfloat16)
LEAST_BYTES = 1 << 24  # Of the logits. Fewer do not repay the launches.
USUAL_CHUNKS = 4
# Of a chunk. With fewer, adding to the weight's gradient is a large part of its product's time.
LEAST_ROWS = {"cuda": 2048, "cpu": 256}
MOST_ROWS = {"cuda": 8192, "cpu": 1024}
# Of a chunk of the hidden rows' gradient, so that each multiprocessor gets a tile of its product.
ENOUGH_ELEMENTS = {"cuda": 1 << 21, "cpu": 0}
ROW_MULTIPLE = 256  # cuBLAS's largest tile.
CLASS_MULTIPLE = 8  # A product of halves is several times slower if rows do not start on 16 bytes.
WIDENED_BLOCK = 2048


class Wanted(NamedTuple):
    """Whose gradients."""

    hidden: bool
    weight: bool
    bias: bool


class Gradients(NamedTuple):
    """Where they are written, if they are wanted. The last two have the `padded_classes`."""

    hidden: Tensor | None
    weight: Sequence[Tensor]  # In pieces, which follow each other along the classes.
    bias: Tensor | None


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    """Of the gradients that are sums over the chunks, which are so rounded once, as eager's are."""
    return torch.float32 if dtype in _HALVES else dtype


def rows_per_chunk(rows: int, width: int, device: torch.device) -> int:
    """The chunks are as nearly equal as whole tiles allow."""
    least, most = LEAST_ROWS[device.type], MOST_ROWS[device.type]
    wanted = max(rows // USUAL_CHUNKS, least, ENOUGH_ELEMENTS[device.type] // max(width, 1))
    count = max(rows // min(wanted, most), min(rows // least, 2), 1)
    return -(-max(rows, 1) // (count * ROW_MULTIPLE)) * ROW_MULTIPLE


def padded_classes(weight: Tensor, dtype: torch.dtype) -> int:
    """How many the products have, if they are of that dtype. The extra logits are zeros."""
    classes = weight.shape[0]
    return classes + -classes % CLASS_MULTIPLE if weight.is_cuda and dtype in _HALVES else classes


def _add_product(total: Tensor, a: Tensor, b: Tensor, is_first: bool) -> None:
    beta = 0 if is_first else 1
    if total.dtype == a.dtype:
        torch.addmm(total, a, b, beta=beta, out=total)
    elif total.is_cuda:
        torch.addmm(total, a, b, out_dtype=total.dtype, beta=beta, out=total)
    else:
        _add_widened_product(total.zero_() if is_first else total, a, b)


def _add_widened_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    """A CPU has no product of halves that gives floats, so it widens them, a block at a time."""
    for rows, of_rows in zip(total.split(WIDENED_BLOCK), a.split(WIDENED_BLOCK), strict=True):
        for x, y in zip(of_rows.split(WIDENED_BLOCK, 1), b.split(WIDENED_BLOCK), strict=True):
            rows.addmm_(x.to(total.dtype), y.to(total.dtype))


def _blocks_for_two_chunks(pieces: Sequence[Tensor], hidden: Tensor, step: int) -> list[Tensor]:
    """Room for the logits of the first two chunks together, or nothing if there is none.

    Every chunk after the first reads the weight's sum and writes it again. But until then the sum's
    second piece is free, so it can hold the logits of the first piece's classes.
    """
    if len(pieces) != 2 or len(hidden) <= 2 * step:
        return []
    free, count = pieces[1].view(hidden.dtype).view(-1), 2 * step * len(pieces[0])
    if not 0 < count <= len(free):
        return []
    return [free[:count].view(2 * step, -1), hidden.new_empty(2 * step, len(pieces[1]))]


def _chunks(
    hidden: Tensor, classes: int, step: int, pieces: Sequence[Tensor]
) -> Iterator[tuple[slice, list[Tensor]]]:
    """The rows of each, and room for their logits in blocks of classes, which the next reuses."""
    rows, first = len(hidden), 0
    if blocks := _blocks_for_two_chunks(pieces, hidden, step):
        first, room = 2 * step, blocks[1].view(-1)
        yield slice(first), blocks
    else:
        room = hidden.new_empty(min(step, rows) * classes)
    for start in range(first, max(rows, 1), step):
        count = min(step, rows - start)
        yield slice(start, start + count), [room[: count * classes].view(count, classes)]


def _write_logits(
    blocks: list[Tensor], inputs: Tensor, weight: Tensor, bias: Tensor | None
) -> None:
    for block, classes in zip(blocks, _ranges([x.shape[1] for x in blocks]), strict=True):
        if bias is None:
            torch.mm(inputs, weight[classes].T, out=block)
        else:
            torch.addmm(bias[classes], inputs, weight[classes].T, out=block)


def _add_gradients(
    gradients: Gradients, blocks: list[Tensor], inputs: Tensor, weight: Tensor, part: slice
) -> None:
    """The weight's comes last, since it may be written over a block."""
    for block, classes in zip(blocks, _ranges([x.shape[1] for x in blocks]), strict=True):
        if gradients.hidden is not None:
            _add_product(gradients.hidden[part], block, weight[classes], block is blocks[0])
        if gradients.bias is not None:
            gradients.bias[classes].add_(block.sum(0, dtype=gradients.bias.dtype))
    ranges = _ranges([len(x) for x in gradients.weight])
    by_piece = blocks if len(blocks) > 1 else [blocks[0][:, x] for x in ranges]
    for piece, block in zip(gradients.weight, by_piece, strict=True):
        _add_product(piece, block.T, inputs, is_first=not part.start)


def _ranges(lengths: list[int]) -> list[slice]:
    return [slice(*x) for x in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def run_in_chunks(
    function: RowFunction,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    by_row: Sequence[Tensor],
    step: int,
    gradients: Gradients,
) -> list[Tensor]:
    """Applies `function` to `hidden @ weight.T + bias`, `step` rows at a time. Gives its values.

    It gets the logits as a list of blocks that follow each other along the classes. There is only
    one, unless the weight's gradient is in pieces.
    """
    if padding := padded_classes(weight, weight.dtype) - len(weight):
        weight = torch.constant_pad_nd(weight, [0, 0, 0, padding])
        bias = None if bias is None else torch.constant_pad_nd(bias, [0, padding])
    if gradients.bias is not None:
        gradients.bias.zero_()
    values = []
    for part, blocks in _chunks(hidden, len(weight), step, gradients.weight):
        _write_logits(blocks, hidden[part], weight, bias)
        unpadded = [*blocks[:-1], blocks[-1][:, : blocks[-1].shape[1] - padding]]
        values.append(function(unpadded, *(x[part] for x in by_row)))
        _add_gradients(gradients, blocks, hidden[part], weight, part)
    return [torch.cat(x) for x in zip(*values, strict=True)]


def linear_loss(
    function: RowFunction,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    by_row: Sequence[Tensor],
    wanted: Wanted,
) -> tuple[list[Tensor], list[Tensor | None]]:
    """Applies `function` to `hidden @ weight.T + bias`. Gives its values, and the three gradients.

    All are contiguous. The gradients of the weight and the bias have the `sum_dtype`.
    """
    rows, width = hidden.shape
    classes, wide = padded_classes(weight, weight.dtype), sum_dtype(weight.dtype)
    of_hidden = hidden.new_empty(hidden.shape) if wanted.hidden else None
    of_weight = weight.new_empty(classes, width, dtype=wide) if wanted.weight else None
    of_bias = weight.new_empty(classes, dtype=wide) if wanted.bias else None
    gradients = Gradients(of_hidden, [] if of_weight is None else [of_weight], of_bias)
    step = rows_per_chunk(rows, width, hidden.device)

    def on_blocks(blocks: list[Tensor], *others: Tensor) -> Sequence[Tensor]:
        return function(blocks[0], *others)

    values = run_in_chunks(on_blocks, hidden, weight, bias, by_row, step, gradients)
    sums = [None if x is None else x[: len(weight)] for x in (of_weight, of_bias)]
    return values, [of_hidden, *sums]
