"""The backward pass of a call on lists, whose outputs may have gradients at only some positions.

As in eager, what no gradient reaches gets None. Zeros in its place could give NaNs, and would make
an optimizer take a step.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._kernel import Inputs
from .._values import grouped
from .facts import Position
from .passes import Output, Passes, Target

Piece = tuple[int, int | None, Tensor]  # An input, a position unless it is for all, and a gradient.


def _at(value: Any, positions: Sequence[int]) -> Any:
    return [value[at] for at in positions] if isinstance(value, list | tuple) else value


def _reach_of(upstream: Any) -> bool | None:
    if not isinstance(upstream, list):
        return upstream is not None
    missing = sum(x is None for x in upstream)
    return not missing if missing in (0, len(upstream)) else None


def _with_zeros(output: Output, upstream: list[Any], positions: list[Position]) -> list[Tensor]:
    assert output.value.origin is not None
    some = next(x for x in upstream if x is not None)
    wanted = (at[output.value.origin] for at in positions)
    return [
        some.new_zeros((), dtype=getattr(torch, like.dtype)).expand(like.shape) if x is None else x
        for x, like in zip(upstream, wanted, strict=True)
    ]


def _run(
    passes: Passes, positions: list[Position], upstreams: Inputs, kept: Inputs
) -> Iterator[tuple[Target, Any]]:
    reach = tuple(map(_reach_of, upstreams))
    backward = passes.backward(reach)
    if backward is None:
        return iter(())
    given = [x if has else None for x, has in zip(upstreams, reach, strict=True)]
    gates = []
    for index in (index for index, has in enumerate(reach) if has is None):
        given[index] = _with_zeros(passes.outputs[index], upstreams[index], positions)
        gates.append([x is not None for x in upstreams[index]])
    return zip(backward.targets, backward.kernel.run((*given, *kept, *gates)), strict=True)


def _pieces(
    passes: Passes, positions: list[Position], upstreams: Inputs, kept: Inputs
) -> Iterator[Piece]:
    """Positions whose outputs are reached alike run together, the first with the shared outputs."""
    everything, lists = range(len(positions)), [x for x in upstreams if isinstance(x, list)]
    groups: Sequence[Sequence[int]] = [everything]
    if not passes.needs_all_positions and None in map(_reach_of, lists):
        groups = grouped(everything, lambda at: tuple([x[at] is None for x in lists]))
    for group in groups:
        given, own = upstreams, kept
        if group is not everything:
            is_first = group is groups[0]
            given = tuple(_at(x, group) if is_first or isinstance(x, list) else None for x in given)
            own = tuple(_at(x, group) for x in kept)
        for (number, is_per_position, gate), result in _run(passes, positions, given, own):
            if not is_per_position:
                yield number, None, result
                continue
            each = result if isinstance(result, list) else [result] * len(group)
            for at, gradient in zip(group, each, strict=True):
                if gate is None or upstreams[gate][at] is not None:
                    yield number, at, gradient


def backward_of_lists(
    passes: Passes, positions: list[Position], upstreams: Inputs, kept: Inputs
) -> dict[int, Any]:
    """By input. The parts of a shared input's gradient are wide, and autograd rounds their sum."""
    listed: dict[int, list[Any]] = {x: [None] * len(positions) for x in passes.signature.lists}
    shared: dict[int, list[Tensor]] = {}
    for number, at, gradient in _pieces(passes, positions, upstreams, kept):
        if at is None or number not in listed:
            shared.setdefault(number, []).append(gradient)
        else:
            earlier = listed[number][at]
            listed[number][at] = gradient if earlier is None else earlier + gradient
    return listed | {i: torch.stack(x).sum(0) if x[1:] else x[0] for i, x in shared.items()}
