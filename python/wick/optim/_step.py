"""One step of an optimizer: batching its tensors, and the formula around its own."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from .._errors import CannotFuse, InvalidArgument
from .._fuse import Fused
from .._primitives import round_stochastically_, skips_if
from ._clipping import Places, clipping_factor, norm_of_places, norm_over_list
from ._options import Group, merge_options
from ._scalars import HostScalars
from ._sharding import WHOLE, Shards

if TYPE_CHECKING:
    from ._optimizer import Optimizer

# Spreads seeds apart, so that the steps of one do not repeat those of the next.
_SEED_STRIDE = 0x1E3779B97F4A7C15


def _formula(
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
        g, own_norm = grad if grad_scale is None else grad.div_(grad_scale), None
        if group["max_grad_norm"] is not None:
            if norm is None:
                norm = own_norm = norm_over_list(g, 2)
            g = g * clipping_factor(norm, group["max_grad_norm"])
        if found_inf is not None and skips_if(found_inf):
            return own_norm, ()

        state = dict(stored)
        buffers = [name for name in stored if name not in scalars]
        for name in buffers if group["differentiable"] else ():
            state[name] = stored[name].clone()  # Autograd may need it after it is overwritten.
        for name in scalars if not on_host else ():
            state[name] = stored[name].to(torch.float64, copy=True)
        if "step" in scalars:
            state["step"] += 1
        optimizer.update(param, -g if group["maximize"] else g, state, group)

        for name in state.keys() - stored.keys():
            raise InvalidArgument(f"update adds {name!r} to the state: declare it in buffers()")
        for name in buffers if on_host else stored:
            if state[name] is not stored[name]:
                stored[name][...] = state[name]
        if group["stochastic_rounding"]:
            step = torch.as_tensor(state["step"], dtype=torch.float64).long()
            for tensor in (param, *(stored[name] for name in buffers)):
                round_stochastically_(tensor, step + group["seed"] * _SEED_STRIDE)
        return own_norm, tuple(state[name] for name in scalars) if on_host else ()


@dataclass
class Batch:
    """Parameters of one group that can share a call, with their gradients and state."""

    options: Group
    params: Sequence[Any]
    grads: Sequence[Any]
    state: Mapping[str, Sequence[Any]]
    scalars: tuple[str, ...]
    numbers: dict[str, Any] | None  # The scalars' values, if they are on the host.
    device: torch.device
    shards: Shards = WHOLE
    members: Sequence["Batch"] = ()  # What it was merged from.

    @property
    def kind(self) -> tuple[Any, ...]:
        return tuple(self.state), self.scalars, self.numbers is None, self.device, self.shards


def _merge(batches: list[Batch]) -> Batch:
    def joined(lists: Any) -> list[Any]:
        whole: list[Any] = []
        for each in lists:
            whole += each
        return whole

    def numbers(name: str) -> Any:
        found = [(each.numbers or {})[name] for each in batches]
        # The others may follow the groups' rates: see merge_options.
        if name == "step" and all(type(x) is float and x == found[0] for x in found):
            return found[0]
        return joined(
            x if isinstance(x, list) else [x] * n for x, n in zip(found, counts, strict=True)
        )

    first, counts = batches[0], [len(each.params) for each in batches]
    return replace(
        first,
        members=batches,
        options=merge_options([each.options for each in batches], counts),
        params=joined(each.params for each in batches),
        grads=joined(each.grads for each in batches),
        state={
            name: joined(each.state[name] for each in batches if name not in (each.numbers or ()))
            for name in first.state
        },
        numbers=first.numbers and {name: numbers(name) for name in first.scalars},
    )


class Stepper:
    """Runs batches."""

    def __init__(self, name: str) -> None:
        self._name, self.scalars = name, HostScalars()
        self._formulas: dict[Shards, Fused] = {}

    def _fused(self, shards: Shards) -> Fused:
        if shards not in self._formulas:
            # Eagerly, a formula would take its own shard for the whole tensor.
            is_split = shards != WHOLE
            self._formulas[shards] = Fused(
                _formula, is_split, shards if is_split else None, self._name
            )
        return self._formulas[shards]

    def _finish(self, batch: Batch, returned: Any) -> Any:
        (norm, numbers), start = returned, 0
        for member in batch.members or [batch]:
            own = slice(start, start := start + len(member.params))
            for name, values in zip(batch.scalars, numbers, strict=False):
                self.scalars.write(
                    member.state[name], values[own] if isinstance(values, list) else values
                )
        return norm

    def step(
        self, optimizer: "Optimizer", batches: list[Batch], found_inf: Any, grad_scale: Any
    ) -> Any:
        """Gives the norm of the gradients that it clipped, or None."""

        def arguments(batch: Batch, norm: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
            shared = [
                x if x is None or x.device == batch.device else x.to(batch.device)
                for x in (found_inf, grad_scale, norm)
            ]
            args = optimizer, batch.options, batch.scalars, batch.numbers is not None, *shared
            return (*args, batch.params, batch.grads), {**batch.state, **(batch.numbers or {})}

        kinds: dict[tuple[Any, ...], list[Batch]] = {}
        for batch in batches:
            kinds.setdefault(batch.kind, []).append(batch)
        clipped = [batch for batch in batches if batch.options["max_grad_norm"] is not None]

        # Usually all is one call, which takes the norm too.
        if len(kinds) == 1:
            batch = _merge(batches) if batches[1:] else batches[0]
            with contextlib.suppress(CannotFuse), _Naming(optimizer, batch):
                return self._finish(
                    batch, self._fused(batch.shards).attempt(*arguments(batch, None))
                )

        norm = None
        if clipped:
            norm = _norm_of(clipped)
            norm = norm if grad_scale is None else norm / grad_scale.to(norm.device)

        def can_fuse(fused: Fused, batch: Batch) -> bool:
            """It raises for bad arguments, so that none is found after another call has written."""
            with contextlib.suppress(CannotFuse), _Naming(optimizer, batch):
                fused.check(*arguments(batch, norm))
                return True
            return False

        calls = []
        for members in kinds.values():
            fused = self._fused(members[0].shards)
            if members[1:] and can_fuse(fused, merged := _merge(members)):
                calls.append((fused, merged))
                continue
            for batch in members:
                can_fuse(fused, batch)
                calls.append((fused, batch))
        for fused, batch in calls:
            args, kwargs = arguments(batch, norm)
            self._finish(batch, fused(*args, **kwargs))
        return norm


class _Naming:
    """Positions count only the parameters that have gradients. This says which one that is."""

    def __init__(self, optimizer: "Optimizer", batch: Batch) -> None:
        self._groups, self._params = optimizer.param_groups, batch.params

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not isinstance(error, InvalidArgument):
            return
        places = {
            id(p): f"position {i} of group {number}"
            for number, group in enumerate(self._groups)
            for i, p in enumerate(group["params"])
        }
        named = re.sub(
            r"position (\d+)", lambda n: places.get(id(self._params[int(n[1])]), n[0]), str(error)
        )
        raise InvalidArgument(named) from None


def _norm_of(batches: list[Batch]) -> torch.Tensor:
    places: Places = {}
    for batch in batches:
        places.setdefault((batch.device, batch.shards), []).extend(batch.grads)
    return norm_of_places(places, 2.0)
