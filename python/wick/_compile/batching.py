"""Joins small groups that need no place of their own, since each would cost a call and a launch.

Under autocast, most groups only cast one weight, or one weight's gradient.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import layouts
from .nodes import (
    Layout,
    bytes_of,
    example,
    has_known_layouts,
    is_update,
    likely_bytes_of,
    tensors_in,
)

if TYPE_CHECKING:
    from .schedule import Step

Steps = list["Step"]

MOST_GROUPS = 16  # Their records then still travel among a kernel's arguments.
MOST_STEPS = 3
MOST_BYTES = 1 << 25  # Of a batch's results.
# A group that makes no more than this takes a GPU about as long as its launch does.
MOST_RIDING_BYTES = 1 << 23
MOST_STEPS_BACK = 2  # ATen's, between a group and the one that it rides with.


def _kind_of(steps: Steps) -> Any:
    """Equal for groups that the same program will probably serve."""
    nodes = (x for step in steps for x in (step.node, *step.reads))
    tensors = [x for node in nodes for x in tensors_in(example(node))]
    orders = [Layout.of(x).order for x in tensors]
    is_plain = all(x == orders[0] for x in orders)
    targets = [step.node.target for step in steps]
    return repr((steps[0].device, targets, [x.dtype for x in tensors], is_plain or orders))


def _is_simple(steps: Steps) -> bool:
    return len(steps) <= MOST_STEPS and all(
        x.is_fused and not (x.verdict.reduces or x.can_fail or is_update(x.node)) for x in steps
    )


def _size(steps: Steps) -> int:
    return sum(bytes_of(x.node) for x in steps if not set(steps).issuperset(x.after))


def _can_run_first(steps: Steps) -> bool:
    return all(x in steps for step in steps for x in step.before)


def _can_run_last(steps: Steps) -> bool:
    """And waiting holds no more memory than running would."""
    if not all(x in steps or x.node.op == "output" for step in steps for x in step.after):
        return False
    own = {x.node for x in steps}
    operands = {x for step in steps for x in step.reads if x not in own}
    return sum(map(bytes_of, operands)) <= _size(steps)


def _batches(candidates: list[Steps], most_bytes: int) -> Iterator[list[Steps]]:
    filling: dict[Any, list[Steps]] = {}
    for steps in candidates:
        batch = filling.setdefault(_kind_of(steps), [])
        if len(batch) == MOST_GROUPS or sum(map(_size, (*batch, steps))) > most_bytes:
            yield batch.copy()
            batch.clear()
        batch.append(steps)
    yield from filling.values()


def with_small_groups_batched(order: list[Steps]) -> list[Steps]:
    """`order` has the steps of each group, and each of ATen's steps alone."""
    nodes = (x.node for steps in order for x in steps if x.node.op != "output")
    largest = max(map(likely_bytes_of, nodes), default=0)
    most_bytes = min(largest // 2, MOST_BYTES)
    simple = [x for x in order if _is_simple(x) and 2 * _size(x) <= most_bytes]
    simple = [x for x in simple if all(has_known_layouts(y) for step in x for y in step.reads)]
    early = [x for x in simple if _can_run_first(x)]
    late = [x for x in simple if not _can_run_first(x) and _can_run_last(x)]
    joined: dict[Step, Steps] = {}  # By a group's first step: what takes the group's place.
    for candidates, place in ((early, 0), (late, -1)):
        for batch in _batches(candidates, most_bytes):
            joined |= {steps[0]: [] for steps in batch}
            joined[batch[place][0]] = [step for steps in batch for step in steps]
    return [x for x in (joined.get(steps[0], steps) for steps in order) if x]


def _is_brief(steps: Steps) -> bool:
    is_plain = all(x.is_fused and not is_update(x.node) for x in steps)
    return is_plain and _size(steps) <= MOST_RIDING_BYTES


def with_riders_joined(order: list[Steps], most_steps: int) -> list[Steps]:
    """A group that needs only inputs, such as a weight's copy, joins the group just before it."""
    joined: list[Steps] = []
    for steps in order:
        device = steps[0].device
        rides = _is_simple(steps) and _can_run_first(steps) and _is_brief(steps)
        recent = reversed(joined[-1 - MOST_STEPS_BACK :])
        host = next((x for x in recent if x[0].is_fused), None)
        if (
            rides
            and device
            and layouts.has_tensor_cores(device)
            and host
            and host[0].device == device
            and _is_brief(host)
            and len(host) + len(steps) <= most_steps
        ):
            host += steps
        else:
            joined.append(steps.copy())
    return joined
