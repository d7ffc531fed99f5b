"""What a step does to one parameter, around the optimizer's own `update`. It is traced."""

import contextlib
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from .._errors import InvalidArgument
from .._optimizer_ops import is_traced, skips_if, widen
from ._clipping import clipping_factor, norm_over_list
from ._master import LOW_NAMES, join, split_
from ._options import Group
from ._precision import rounding_noise, store, store_with_noise
from ._quantised import decode, encode_, packed_names, quantised_names

if TYPE_CHECKING:
    from ._optimizer import Optimizer

State: TypeAlias = dict[str, Any]


def formula(
    optimizer: "Optimizer",
    group: Group,
    scalars: tuple[str, ...],
    on_host: bool,
    found_inf: Any,
    grad_scale: Any,
    norm: Any,
    param: Any,
    grad: Any,
    /,
    **stored: Any,
) -> Any:
    """Gives the gradients' norm if it took that itself, and the scalars if they are numbers."""
    with contextlib.nullcontext() if group["differentiable"] else torch.no_grad():
        # wick's own updates round a half once, at the end. A user's sees each rounding, as Kahan
        # summation must, unless it runs eagerly and would leave nothing to round at random.
        is_random = group["stochastic_rounding"]
        # Without those options, the names are a user's own.
        coded = quantised_names(stored) if group["state_dtype"] is torch.int8 else []
        blocks = {name: [stored.pop(key) for key in packed_names(name)] for name in coded}
        lows = [stored.pop(x) for x in LOW_NAMES if x in stored and group["master_bits"]]
        is_packed = bool(blocks or lows)
        is_wide = optimizer._has_builtin_update or is_packed or (is_random and not is_traced(param))
        g, own_norm = grad if grad_scale is None else grad.div_(grad_scale), None
        g = widen(g) if is_wide else g
        if group["max_grad_norm"] is not None:
            if norm is None:
                norm = own_norm = norm_over_list(g, 2)
            g = g * clipping_factor(norm, group["max_grad_norm"])
        if found_inf is not None and skips_if(found_inf):
            return own_norm, ()

        p, state = widen(param) if is_wide else param, dict(stored)
        if lows:
            p = join(param, *lows)
        buffers = [name for name in stored if name not in scalars]
        for name, (codes, scales) in blocks.items():
            state[name] = decode(codes, scales).type_as(p)
        for name in buffers:
            if is_wide:
                state[name] = widen(stored[name])
            elif group["differentiable"]:
                state[name] = stored[name].clone()  # Autograd may need it after it is overwritten.
        for name in scalars if not on_host else ():
            state[name] = stored[name].to(torch.float64, copy=True)
        if "step" in scalars:
            state["step"] += 1
        optimizer.update(p, -g if group["maximize"] else g, state, group)

        for name in state.keys() - stored.keys() - blocks.keys():
            raise InvalidArgument(f"update adds {name!r} to the state: declare it in buffers()")
        for name in buffers if not is_wide else ():
            # What was assigned may be the memory of another, which is about to be overwritten.
            if state[name] is not stored[name] and isinstance(state[name], torch.Tensor):
                state[name] = state[name].clone()
        rounding = (state["step"], group["seed"]) if is_random else None
        noise = rounding_noise(param, *rounding) if rounding and is_packed else None
        if lows:
            split_(p, noise, param, *lows)
        elif noise is not None and group["half_weights"] is not None:
            store_with_noise(param, p, group["half_weights"], noise)
        else:
            store(param, p, None if is_packed else rounding)
        for name, (codes, scales) in blocks.items():
            is_square = optimizer._has_builtin_update and name in optimizer._squares
            encode_(codes, scales, _shaped_like(state[name], p), noise, is_square)
        for name in buffers:
            store(stored[name], state[name], rounding)
        for name in scalars if not on_host else ():
            stored[name][...] = state[name]
        return own_norm, tuple(state[name] for name in scalars) if on_host else ()


def _shaped_like(value: Any, p: Any) -> Any:
    return value.expand_as(p) if isinstance(value, torch.Tensor) else torch.full_like(p, value)


def with_decay(g: Any, p: Any, group: Group) -> Any:
    """The gradient with the L2 penalty's. This is no branch, so all groups share a kernel."""
    decay = group["weight_decay"]
    return torch.where(torch.as_tensor(decay != 0), g + decay * p, g)
