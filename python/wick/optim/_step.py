"""One step of an optimizer: running its batches in as few calls as they allow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch._subclasses import FakeTensor

from .. import _core
from .._errors import CannotFuse, InvalidArgument, message_of
from .._fallback import Fallbacks
from .._fuse import Fused
from .._values import find_lists, grouped
from ._clipping import Places, norm_of_places
from ._formula import formula
from ._options import Group, merge_options
from ._scalars import HostScalars, new_scalar, refuse_capture
from ._sharding import WHOLE, Shards, among_dtensors

if TYPE_CHECKING:
    from ._optimizer import Optimizer


class Refused(InvalidArgument):
    """The batches cannot be stepped as they are, and nothing has been written."""


# What all of a step's calls share: a scaler's found_inf and grad_scale, and the gradients' norm.
# Each may be None.
StepInputs: TypeAlias = tuple[Any, Any, Any]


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
    dtensors: "Batch | None" = None  # The same batch as DTensors, where this holds their shards.
    afterwards: tuple[Callable[[], object], ...] = ()  # What is left to do once it has run.
    is_first: bool = False  # Its state is new, and is kept only if the step is not skipped.

    def kind(self) -> tuple[Any, ...]:
        """Equal for batches that can be merged."""
        return tuple(self.state), self.scalars, self.numbers is None, self.device, self.shards


def _merge(batches: list[Batch]) -> Batch:
    def numbers(name: str) -> Any:
        found = [(each.numbers or {})[name] for each in batches]
        # The others may follow the groups' rates: see merge_options.
        if name == "step" and all(type(x) is float and x == found[0] for x in found):
            return found[0]
        joined: list[Any] = []  # A tuple of numbers would be one value that all positions share.
        for x, count in zip(found, counts, strict=True):
            joined += x if isinstance(x, list) else [x] * count
        return joined

    first, counts = batches[0], [len(each.params) for each in batches]
    return replace(
        first,
        members=batches,
        dtensors=None,
        options=merge_options([each.options for each in batches], counts),
        params=_core.join(each.params for each in batches),
        grads=_core.join(each.grads for each in batches),
        state={
            name: _core.join(
                each.state[name] for each in batches if name not in (each.numbers or ())
            )
            for name in first.state
        },
        numbers=first.numbers and {name: numbers(name) for name in first.scalars},
    )


class Stepper:
    """Runs an optimizer's batches, and keeps the functions that it traced for them."""

    def __init__(self, name: str) -> None:
        self._name, self.scalars = name, HostScalars()
        self.fallbacks = Fallbacks(name)  # Whole steps that were left to PyTorch.
        self._formulas: dict[Shards, Fused] = {}

    def _fused(self, shards: Shards) -> Fused:
        if shards not in self._formulas:
            combine = None if shards == WHOLE else shards
            self._formulas[shards] = Fused(formula, combine=combine, name=self._name)
        return self._formulas[shards]

    def place_scalars(self, batch: Batch, needs_device: bool) -> None:
        """Step counts stay on the host, which is exact and cheap, until the GPU needs them."""
        if not batch.scalars:
            batch.numbers = {}
            return
        numbers = {name: self.scalars.read(batch.state[name]) for name in batch.scalars}
        on_cpu = batch.device.type == "cpu"
        if None not in numbers.values() and (on_cpu or not needs_device):
            if not on_cpu:
                refuse_capture("its step counts are on the host", "make it with capturable=True")
            batch.numbers = numbers
            return
        for name in batch.scalars:
            column, device = batch.state[name], batch.device
            if isinstance(column[0], FakeTensor):
                raise Refused(f"{name!r} is a fake tensor, which has no value")
            if device.type != "cuda" or not _core.are_numbers_on(column, device.index):
                refuse_capture("its step counts are on the host", "take a step first")
                for scalar in column:
                    scalar.data = new_scalar(scalar, device)
        if on_cpu:
            batch.numbers = {name: self.scalars.read(batch.state[name]) for name in batch.scalars}

    def _finish(self, batch: Batch, returned: Any) -> Any:
        norm, numbers = returned
        start = 0
        for member in batch.members or [batch]:
            end = start + len(member.params)
            for name, values in zip(batch.scalars, numbers, strict=False):
                own = values[start:end] if isinstance(values, list) else values
                self.scalars.write(member.state[name], own)
            start = end
            for action in member.afterwards:
                action()
        return norm

    def step(self, optimizer: "Optimizer", batches: list[Batch], given: StepInputs) -> Any:
        """Gives the norm of the gradients that it clipped, if it had to take that."""
        first, *others = grouped(batches, Batch.kind)
        calls: list[Batch] = []
        if others:
            _refuse_ties(batches)
            given = _with_norm(given, batches)
            calls = self._plan(optimizer, others, given)
        # Usually the whole step is this one call, which computes the norm for clipping too.
        batch = _merge(first) if first[1:] else first[0]
        try:
            returned = self._fused(batch.shards).attempt(*_arguments(optimizer, batch, given))
        except InvalidArgument as error:
            raise _naming_parameters(error, optimizer, batch) from None
        except CannotFuse:
            _refuse_ties(first)
            given = _with_norm(given, batches)
            calls = self._plan(optimizer, [first], given) + calls
        else:
            norm = self._finish(batch, returned)
            if not others:
                return norm

        for batch in calls:
            self._run(optimizer, batch, given)
        return given[-1]

    def check(self, optimizer: "Optimizer", batches: list[Batch], given: StepInputs) -> None:
        """Raises what `step` would, and writes nothing."""
        self._plan(optimizer, grouped(batches, Batch.kind), _with_norm(given, batches))

    def _run(self, optimizer: "Optimizer", batch: Batch, given: StepInputs) -> None:
        """Fused if it can be, and else eagerly."""
        args, kwargs = _arguments(optimizer, batch, given)
        if batch.shards == WHOLE:
            self._finish(batch, self._fused(WHOLE)(*args, **kwargs))
            return
        try:
            self._finish(batch, self._fused(batch.shards).attempt(args, kwargs))
        except CannotFuse:
            # Eagerly, a formula would take its own shard for the whole tensor, so it gets DTensors.
            for member in batch.members or [batch]:
                assert member.dtensors
                dtensors = replace(member.dtensors, numbers=member.numbers)
                args, kwargs = _arguments(optimizer, dtensors, given)
                with among_dtensors():
                    self._finish(member, self._fused(WHOLE)(*args, **kwargs))

    def _plan(
        self, optimizer: "Optimizer", kinds: list[list[Batch]], given: StepInputs
    ) -> list[Batch]:
        """The batch of each call. Bad arguments are found here, before any is run."""

        def can_fuse(batch: Batch) -> bool:
            args, kwargs = _arguments(optimizer, batch, given)
            try:
                try:
                    self._fused(batch.shards).attempt(args, kwargs, dry_run=True)
                except CannotFuse:
                    find_lists({"param": batch.params, "grad": batch.grads})
                    return False
            except InvalidArgument as error:
                raise _naming_parameters(error, optimizer, batch) from None
            return True

        calls = []
        for members in kinds:
            if members[1:] and can_fuse(merged := _merge(members)):
                calls.append(merged)
                continue
            for batch in members:
                can_fuse(batch)  # Only for what it raises.
            calls += members
        return calls


def _arguments(
    optimizer: "Optimizer", batch: Batch, given: StepInputs
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    shared = [x if x is None or x.device == batch.device else x.to(batch.device) for x in given]
    args = optimizer, batch.options, batch.scalars, batch.numbers is not None, *shared
    return (*args, batch.params, batch.grads), {**batch.state, **(batch.numbers or {})}


def name_of(optimizer: "Optimizer", param: Any) -> str:
    places = (
        f"position {at} of group {number}"
        for number, group in enumerate(optimizer.param_groups)
        for at, p in enumerate(group["params"])
        if p is param
    )
    return next(places, "a parameter")


def _naming_parameters(error: InvalidArgument, optimizer: "Optimizer", batch: Batch) -> Refused:
    """Positions count only the parameters that have gradients. This says which one that is."""
    params = (batch.dtensors or batch).params
    return Refused(message_of(error).with_positions(lambda at: name_of(optimizer, params[at])))


def _with_norm(given: StepInputs, batches: list[Batch]) -> StepInputs:
    """A step of several calls must compute the norm for clipping before any of them."""
    found_inf, grad_scale, norm = given
    places = Places()
    for batch in batches if norm is None else ():
        if batch.options["max_grad_norm"] is not None:
            places.setdefault((batch.device, batch.shards), []).extend(batch.grads)
    if not places:
        return given
    try:
        norm = norm_of_places(places, 2.0)
    except InvalidArgument as error:
        raise Refused(str(error)) from None
    return found_inf, grad_scale, norm if grad_scale is None else norm / grad_scale.to(norm.device)


def _refuse_ties(batches: list[Batch]) -> None:
    """Several calls would step tied parameters out of order. One call checks that itself."""
    params = _core.join(batch.params for batch in batches)
    if _core.find_overlaps(params, len(params)):
        raise Refused("some parameters share memory")
