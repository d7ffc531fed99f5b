"""Muon, with AdamW for the groups that ask for it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import torch
import torch.distributed as dist

from ._adam import Adam
from ._buffers import Initial
from ._drop_in import DropIn, init_like
from ._formula import State
from ._muon_step import (
    MOMENTUM,
    MuonStepper,
    apply_direction,
    find_direction,
    no_matrix,
    uses_muon,
)
from ._optimizer import Subset
from ._options import BETAS, Group, Range, check_ranges, plain
from ._step import name_of

# What a group with "use_muon": False has unless it says otherwise. Muon's eps is another thing.
_ADAMW_DEFAULTS: Group = {"betas": (0.9, 0.999), "eps": 1e-8, "amsgrad": False}
_RANGES: dict[str, Range] = {
    "use_muon": ("True or False", lambda x: x in (True, False)),
    "differentiable": ("False", lambda x: not x),
}


def _with_process_group(init: Callable[..., None]) -> Callable[..., None]:
    """It is no option of a parameter group, since a checkpoint could not hold it."""

    @functools.wraps(init)
    def wider(self: "Muon", /, *args: Any, process_group: Any = None, **kwargs: Any) -> None:
        if process_group is not None and not isinstance(process_group, dist.ProcessGroup):
            raise TypeError(f"process_group must be a ProcessGroup or None, not {process_group!r}")
        init(self, *args, **kwargs)
        cast(MuonStepper, self._stepper).process_group = process_group

    signature = inspect.signature(init)
    added = inspect.Parameter("process_group", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = [*signature.parameters.values(), added]
    vars(wider).update(__signature__=signature.replace(parameters=parameters))
    return wider


class Muon(DropIn, torch.optim.Muon):
    """torch.optim.Muon, with matrices of one shape orthogonalised together. See docs/muon.md.

    A group with `"use_muon": False` is stepped by AdamW. The ranks of `process_group`, which must
    hold replicas and step together, share the work. So do those that hold a DTensor's shards.
    """

    __init__ = _with_process_group(init_like(torch.optim.Muon))

    def _set_transient_state(self, defaults: Group) -> None:
        super()._set_transient_state(defaults)
        self._stepper = MuonStepper(type(self).__name__)

    def buffers(self, group: Group) -> Initial:
        if uses_muon(group):
            return {MOMENTUM: 0.0}
        moments = ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if group["amsgrad"] else [])]
        return dict.fromkeys(moments, 0.0)

    def scalars(self, group: Group) -> Initial:
        return {} if uses_muon(group) else {"step": 0.0}

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        if not uses_muon(group):
            Adam.update(cast(Adam, self), p, g, state, group)
        elif "call" not in group:
            state[MOMENTUM].lerp_(g, 1 - group["momentum"])  # A trial of the state's dtype.
        elif group["call"] == "before":
            find_direction(p, g, state, group)
        else:
            apply_direction(p, g, group)

    def _subsets(self, params: list[Any], options: Group) -> list[Subset]:
        if not uses_muon(options):
            options = _ADAMW_DEFAULTS | options | {"decoupled_weight_decay": True}
        elif complex_ones := [p for p in params if p.is_complex() and p.grad is not None]:
            name = name_of(self, complex_ones[0])
            raise RuntimeError(f"Muon does not support complex parameters, such as {name}")
        return super()._subsets(params, options)

    def _step_in_pytorch(self) -> bool:
        return all(map(uses_muon, self.param_groups)) and super()._step_in_pytorch()

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        check_ranges(group, _RANGES if uses_muon(group) else _RANGES | {"betas": BETAS})

    def add_param_group(self, param_group: Group) -> None:
        check_ranges(self.defaults, _RANGES)
        if isinstance(param_group, dict) and not uses_muon(param_group):
            for name, value in _ADAMW_DEFAULTS.items():
                param_group[name] = plain(param_group.get(name, value))
        super().add_param_group(param_group)
        names = param_group.get("param_names")
        for at, p in enumerate(param_group["params"] if uses_muon(param_group) else ()):
            if p.ndim != 2:
                message = no_matrix(repr(names[at]) if names else name_of(self, p), p)
                self.param_groups.pop()
                raise ValueError(message)
