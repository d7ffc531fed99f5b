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
from ._quantised import encoded, packed_names, plain_buffer, quantised_names
from ._scalars import new_scalar
from ._stored import MissingState, Uncast, loaded_buffer, loaded_group, saved_group
from ._stored_blocks import (
    BLOCKS_KEY,
    loaded_blocks,
    records_of,
    save_blocks,
    with_strides_of,
)

if TYPE_CHECKING:
    from ._optimizer import Optimizer

# PyTorch's other classes raise for a missing moment, but SGD and Muon would start this one afresh.
# So beside its codes it is saved as something that is no tensor, with which they cannot step.
_RESTARTED, _NO_VALUES = "momentum_buffer", False


def prepare_to_save(optimizer: Any, saved: dict[str, Any]) -> None:
    states = saved["state"]
    for group in saved["param_groups"]:
        if group.get("state_dtype") is torch.int8:
            # These are copies, since PyTorch gives the optimizer's own dicts.
            states.update({at: _marked(states[at]) for at in group["params"] if at in states})
            group[BLOCKS_KEY] = save_blocks([states.get(at, {}) for at in group["params"]])
    saved["param_groups"] = [saved_group(x, optimizer._optional) for x in saved["param_groups"]]


def _marked(state: State) -> State:
    return state | {_RESTARTED: _NO_VALUES} if _RESTARTED in quantised_names(state) else dict(state)


def prepare_to_save_plainly(optimizer: Any, saved: dict[str, Any]) -> None:
    for at, state in saved["state"].items():
        plain_state = {key: state[key] for key in state if key not in LOW_NAMES}
        for name in quantised_names(state):
            plain_state[name] = plain_buffer(*map(plain_state.pop, packed_names(name)))
        saved["state"][at] = plain_state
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
    state: State = {}
    quantised = _saved_as_codes(saved, buffers)
    packed_keys = {key for name in quantised for key in (name, *packed_names(name))}
    for name in quantised:
        tensors = loaded_blocks(saved, name, record, p)
        if is_quantised(buffers.get(name, 0.0), options):
            state.update(zip(packed_names(name), tensors, strict=True))
        else:
            state[name] = loaded_buffer(plain_buffer(*tensors), p, options["state_dtype"])
    for name in (name for name in saved if name not in packed_keys):
        value, declared = saved[name], buffers.get(name, 0.0)
        if not isinstance(value, torch.Tensor):
            state[name] = value
        elif name in scalars:
            state[name] = new_scalar(value, p.device if options["capturable"] else "cpu")
        elif name in buffers and is_quantised(declared, options):
            state.update(zip(packed_names(name), encoded(value, p), strict=True))
        elif name in LOW_NAMES and name not in buffers:
            # PyTorch's class passes them on in the parameter's dtype, which holds any int8.
            state[name] = with_strides_of(p, value.to(torch.int8))
        elif dtype := as_buffer(declared).dtype:
            state[name] = value.to(p.device, dtype)
        else:
            state[name] = loaded_buffer(value, p, options["state_dtype"])
    return {key: Uncast(x) if isinstance(x, torch.Tensor) else x for key, x in state.items()}


def _saved_as_codes(saved: State, buffers: Initial) -> list[str]:
    """The names of those buffers. A user's own may have names like those of codes."""
    keys = [key for key in saved if key not in buffers]
    quantised = quantised_names(keys)
    for name in buffers.keys() - quantised:
        lacking = [key for key in packed_names(name) if key not in keys]
        if len(lacking) == 1 or (name == _RESTARTED and saved.get(name) is _NO_VALUES):
            raise MissingState(f"the saved state lacks {lacking}")
    return quantised
