"""What WICK_LOG shows of a schedule."""

import itertools

import torch
from torch.fx import Node

from .. import _core
from .schedule import MOST_NODES, Members, Schedule, Step

_numbers = itertools.count()


def _label(node: Node) -> str:
    return f"{node.name} ({getattr(node.target, 'aten_name', node.target)})"


def _reason_between(earlier: Step, step: Step, aten_steps: list[Step]) -> str:
    if not earlier.is_fused:
        return f"{_label(earlier.node)} runs in ATen: {earlier.verdict.refusal}"
    if earlier.slot != step.slot:
        between = _label(aten_steps[earlier.slot].node)
        return f"{between} runs in ATen between it and {_label(earlier.node)}"
    return (
        step.breaks_because or f"it is past the {MOST_NODES} nodes of a group, or follows a break"
    )


def _is_pointwise_or_reduction(step: Step) -> bool:
    tags = getattr(step.node.target, "tags", ())
    return step.is_fused or torch.Tag.pointwise in tags or torch.Tag.reduction in tags


def report(schedule: Schedule) -> None:
    if not (_core.log("groups") or _core.log("breaks")):
        return
    name = f"graph {next(_numbers)}"
    groups = [x for x in schedule.order if isinstance(x, Members)]
    aten_steps = [x for x in schedule.order if isinstance(x, Step)]
    wanted = sum(map(_is_pointwise_or_reduction, schedule.steps.values()))
    fused = sum(len(x.steps) for x in groups)
    lines = [f"{name}: {fused} of {wanted} pointwise and reduction nodes, in {len(groups)} groups"]
    breaks = []
    for number, members in enumerate(groups):
        nodes = " ".join(step.node.name for step in members.steps)
        lines.append(f"{name}, group {number}: {nodes}")
        breaks += [
            f"{name}, group {number}, before {step.node.name}: "
            + _reason_between(earlier, step, aten_steps)
            for step in members.steps
            for earlier in step.before
            if earlier not in members.steps
        ]
    _core.log("groups", "\n".join(lines))
    _core.log("breaks", "\n".join(breaks))
