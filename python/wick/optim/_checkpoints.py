"""The hooks through which an optimizer's state dict passes, on its way out and on its way in."""

import warnings
from typing import TYPE_CHECKING, Any

import torch

from .._errors import callers_level
from ._buffers import Initial, as_buffer, is_quantised
from ._formula import State
from ._master import LOW_NAMES
from ._options import SHARED, Group, plain, read_options
from ._precision import find_underflow
from ._quantised import SCALE_SUFFIX, encoded, plain_buffer
from ._scalars import new_scalar
from ._stored import MissingState, Uncast, loaded_buffer, loaded_group, saved_group
from ._stored_blocks import (
    BLOCKS_KEY,
    loaded_blocks,
    quantised_names,
    records_of,
    save_blocks,
    with_strides_of,
)

if TYPE_CHECKING:
    from ._optimizer import Optimizer


def prepare_to_save(optimizer: Any, saved: dict[str, Any]) -> None:
    states = saved["state"]
    for group in saved["param_groups"]:
        if group.get("state_dtype") is torch.int8:
            # PyTorch gives the optimizer's own dicts.
            states.update({at: dict(states[at]) for at in group["params"] if at in states})
            group[BLOCKS_KEY] = save_blocks([states.get(at, {}) for at in group["params"]])
    saved["param_groups"] = [saved_group(x, optimizer._optional) for x in saved["param_groups"]]


def prepare_to_save_plainly(optimizer: Any, saved: dict[str, Any]) -> None:
    for at, state in saved["state"].items():
        names = quantised_names(state)
        dropped = {*LOW_NAMES, *(name + SCALE_SUFFIX for name in names)}
        decoded = {name: plain_buffer(state[name], state[name + SCALE_SUFFIX]) for name in names}
        saved["state"][at] = {
            key: decoded.get(key, state[key]) for key in state if key not in dropped
        }
    for group in saved["param_groups"]:
        group.pop("master_bits", None)
        group.pop(BLOCKS_KEY, None)
        if group.get("state_dtype") is torch.int8:
            del group["state_dtype"]
    prepare_to_save(optimizer, saved)


def prepare_to_load(optimizer: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """Makes the state all that it will be, so that a bad one is refused before any is replaced."""
    groups = [loaded_group(each, optimizer._optional) for each in saved["param_groups"]]
    states = dict(saved["state"])
    for group, live in zip(groups, optimizer.param_groups, strict=False):
        if len(group["params"]) != len(live["params"]):
            break  # PyTorch goes on to refuse groups that do not match.
        _complete_options(optimizer, group, live)
        records = records_of(group.pop(BLOCKS_KEY, None), len(live["params"]))
        if group.get("state_dtype") is torch.int8:
            group[BLOCKS_KEY] = None
        places = dict(zip(live["params"], zip(group["params"], records, strict=True), strict=True))
        for params, options, buffers in optimizer._split(list(places), read_options(group)[0]):
            scalars = {"step", *optimizer.scalars(options)}
            for p in params:
                at, record = places[p]
                if at in states:
                    state = optimizer._migrated(states[at], options)
                    states[at] = _loaded(state, p, options, buffers, scalars, record)
    return {**saved, "state": states, "param_groups": groups}


def _complete_options(optimizer: "Optimizer", group: Group, live: Group) -> None:
    # PyTorch's checkpoints lack wick's options, and its older ones some of its own.
    own = {**optimizer.defaults, **live}
    for name in own:
        if name in optimizer.defaults or name in SHARED:
            group[name] = plain(group.get(name, own[name]))
    if lost := find_underflow(optimizer, group | {"params": live["params"]}):
        group["state_dtype"] = torch.float32
        message = f"{lost!r} underflows in float16, so the saved state goes on in float32"
        warnings.warn(message, stacklevel=callers_level())


def _loaded(
    saved: State, p: torch.Tensor, options: Group, buffers: Initial, scalars: set[str], record: Any
) -> State:
    state = dict(saved)
    quantised = [name for name in quantised_names(saved) if name + SCALE_SUFFIX not in buffers]
    scales = {name + SCALE_SUFFIX for name in quantised}
    for name, value in saved.items():
        declared = buffers.get(name, 0.0)
        if not isinstance(value, torch.Tensor) or name in scales:
            continue
        if name in scalars:
            state[name] = new_scalar(value, p.device if options["capturable"] else "cpu")
        elif name in quantised:
            state[name], state[name + SCALE_SUFFIX] = loaded_blocks(saved, name, record, p)
            if not is_quantised(declared, options):
                value = plain_buffer(state[name], state.pop(name + SCALE_SUFFIX))
                state[name] = loaded_buffer(value, p, options["state_dtype"])
        elif name in buffers and is_quantised(declared, options):
            if not value.is_floating_point():
                raise MissingState(f"the saved state lacks {name + SCALE_SUFFIX!r}")
            state[name], state[name + SCALE_SUFFIX] = encoded(value, p)
        elif name in LOW_NAMES and name not in buffers:
            state[name] = with_strides_of(p, value)
        elif dtype := as_buffer(declared).dtype:
            state[name] = value.to(p.device, dtype)
        else:
            state[name] = loaded_buffer(value, p, options["state_dtype"])
    return {key: Uncast(x) if isinstance(x, torch.Tensor) else x for key, x in state.items()}
