"""A step of Muon: sorting the matrices into stacks, and the fused calls around their products.

The first call updates the momenta, and writes each matrix's direction into a stack. The products
orthogonalise the stacks. The second call updates the weights. A large model takes several passes
of that through the same scratch memory.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim._muon import _adjust_lr

from .. import _core
from .._errors import InvalidArgument
from .._values import Columns, PerPosition, grouped
from ._muon_iteration import (
    LEAST_NORM,
    Iteration,
    Shape,
    aligned_bytes,
    carve,
    divisor_of,
    fraction_of,
    iteration_of,
    root_of,
)
from ._muon_ranks import (
    Layout,
    Loads,
    Route,
    check_replicas,
    layout_of_dtensor,
    layout_of_replica,
    norms_over_shards,
)
from ._options import Group
from ._quantised import CODES_SUFFIX
from ._sharding import WHOLE
from ._step import Batch, Refused, StepInputs, Stepper, _with_norm, name_of

if TYPE_CHECKING:
    from ._optimizer import Optimizer

MOMENTUM = "momentum_buffer"
STACK_BYTES, PASS_BYTES = 64 << 20, 256 << 20


def uses_muon(group: Group) -> bool:
    return bool(group.get("use_muon", True))


# ---- What the two calls do to one matrix. Both are traced ----


def find_direction(direction: Any, g: Any, state: dict[str, Any], group: Group) -> None:
    momentum = group["momentum"]
    average = state[MOMENTUM].lerp_(g.to(state[MOMENTUM].dtype), 1 - momentum)
    ahead = g.to(average.dtype).lerp(average, momentum) if group["nesterov"] else average
    norm = ahead.double().square().sum().sqrt()  # The squares may be beyond float32's range.
    root = root_of(norm, group["least_divisor"])
    direction.copy_(ahead * root * root)
    group["root"].copy_(root)
    if "step" in state:
        state["step"] -= 1  # The second call counts the step.


def apply_direction(p: Any, direction: Any, group: Group) -> None:
    fraction = fraction_of(group["root"], group["eps"])
    p *= 1 - group["lr"] * group["weight_decay"]
    p -= direction.to(p.dtype) * (fraction * (group["lr"] * group["rate_factor"]))


# ---- The plan ----


@dataclass(eq=False)
class _Kind:
    """What the matrices of a stack have in common. A step has one object for each."""

    layout: Layout
    iteration: Iteration

    def __post_init__(self) -> None:
        # A shard is divided by its own norm, however small, until the whole matrix's is known.
        is_sharded = bool(self.layout.sharded_axes)
        self.least_divisor = LEAST_NORM if is_sharded else self.iteration.least_divisor


@dataclass(slots=True)
class _Matrix:
    batch: Batch
    position: int
    shape: torch.Size  # Of this rank's part.
    kind: _Kind
    rate_factor: float
    direction: Tensor = field(init=False)
    root: Tensor = field(init=False)


class _Stack:
    """Matrices of one shape, which are orthogonalised together."""

    def __init__(self, members: list[_Matrix]) -> None:
        self.members = members
        self.layout, self.iteration = members[0].kind.layout, members[0].kind.iteration
        rows, columns = self.layout.padded
        self.shape: Shape = len(members), rows, columns
        self.bytes = aligned_bytes(self.shape, self.iteration.dtype)

    def place(self, directions: Tensor) -> None:
        self.directions = directions
        self.roots = directions.new_empty(len(self.members), dtype=torch.float32)
        self.is_padded = False
        views = zip(self.members, directions.unbind(), self.roots.unbind(), strict=True)
        for matrix, direction, root in views:
            if matrix.shape != self.layout.padded:
                direction, self.is_padded = direction[: matrix.shape[0], : matrix.shape[1]], True
            matrix.direction, matrix.root = direction, root

    def normalise_over_shards(self) -> None:
        """Each rank has divided its shards by their own norms."""
        norms = norms_over_shards(divisor_of(self.roots), self.layout)
        roots = root_of(norms, self.iteration.least_divisor)
        self.directions *= (roots / self.roots).square_().view(-1, 1, 1)
        self.roots.copy_(roots)


def _stacks(matrices: list[_Matrix]) -> Iterator[_Stack]:
    for alike in grouped(matrices, lambda matrix: matrix.kind):
        layout, dtype = alike[0].kind.layout, alike[0].kind.iteration.dtype
        each = max(math.prod(layout.padded) * dtype.itemsize, 1)
        most = max(STACK_BYTES // (each * layout.ranks), 1) * layout.ranks
        for start in range(0, len(alike), most):
            yield _Stack(alike[start : start + most])


class _Pass:
    """Stacks that are in scratch memory at once."""

    def __init__(self) -> None:
        self.stacks: list[_Stack] = []
        self.routes: list[Route] = []
        self.bytes = self.work_bytes = 0
        self._loads: Loads = {}

    def add(self, stack: _Stack) -> None:
        route = Route(stack.layout, len(stack.members), self._loads)
        self.stacks.append(stack)
        self.routes.append(route)
        self.bytes += stack.bytes
        self.work_bytes = max(self.work_bytes, stack.iteration.work_bytes(route.own_shape))

    def place(self, scratch: Tensor) -> None:
        wanted = [(stack.shape, stack.iteration.dtype) for stack in self.stacks]
        for stack, directions in zip(self.stacks, carve(scratch, wanted), strict=True):
            stack.place(directions)
        self._work = scratch[self.bytes :]
        matrices = (matrix for stack in self.stacks for matrix in stack.members)
        calls = [_calls(members) for members in grouped(matrices, lambda x: id(x.batch))]
        self.before, self.after = [x for x, _ in calls], [x for _, x in calls]

    def clear_padding(self) -> None:
        for stack in self.stacks:
            if stack.is_padded:
                stack.directions.zero_()

    def orthogonalise(self) -> None:
        """No message lies between two stacks' products, where ranks would wait for each other."""
        shares = []
        for stack, route in zip(self.stacks, self.routes, strict=True):
            if stack.layout.sharded_axes:
                stack.normalise_over_shards()
            shares.append(route.collect(stack.directions))
        for stack, route, share in zip(self.stacks, self.routes, shares, strict=True):
            if share.numel():
                stack.iteration.run(share, stack.roots[route.own], self._work)
        for route, share in zip(self.routes, shares, strict=True):
            route.give_back(share)


def _passes(matrices: list[_Matrix]) -> Iterator[_Pass]:
    """All scratch memory is taken here, so a step that lacks it has written nothing."""
    for on_device in grouped(matrices, lambda matrix: matrix.batch.device):
        passes = [_Pass()]
        for stack in _stacks(on_device):
            if passes[-1].stacks and passes[-1].bytes + stack.bytes > PASS_BYTES:
                passes.append(_Pass())
            passes[-1].add(stack)
        size = max(each.bytes + each.work_bytes for each in passes)
        scratch = torch.empty(size, dtype=torch.uint8, device=on_device[0].batch.device)
        for each in passes:
            each.place(scratch)
            yield each


def _calls(matrices: list[_Matrix]) -> tuple[Batch, Batch]:
    """What is run before the products and after them, for some matrices of one batch."""
    batch, iteration = matrices[0].batch, matrices[0].kind.iteration
    positions = [matrix.position for matrix in matrices]

    def picked(column: Any) -> Any:
        return [column[at] for at in positions] if isinstance(column, list | tuple) else column

    state = {name: picked(column) for name, column in batch.state.items()}
    momenta = {name: state.pop(name) for name in batch.state if name.startswith(MOMENTUM)}
    scalars = {name: state[name] for name in batch.scalars}
    numbers = batch.numbers and {name: picked(value) for name, value in batch.numbers.items()}
    local = replace(batch, numbers=numbers, shards=WHOLE, dtensors=None, afterwards=())
    options = batch.options | {
        "eps": iteration.eps,
        "least_divisor": PerPosition(matrix.kind.least_divisor for matrix in matrices),
        "root": PerPosition(matrix.root for matrix in matrices),
        "rate_factor": PerPosition(matrix.rate_factor for matrix in matrices),
    }
    directions = [matrix.direction for matrix in matrices]
    before = replace(
        local,
        options=Columns(options, call="before", half_weights=None),
        params=directions,
        grads=picked(batch.grads),
        state=scalars | momenta,
    )
    after = replace(
        local,
        options=Columns(options, call="after", maximize=False, max_grad_norm=None),
        params=picked(batch.params),
        grads=directions,
        state=state,
    )
    return before, after


# ---- Running it ----

_Call = tuple[Stepper, list[Batch], StepInputs]


class MuonStepper(Stepper):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.process_group: Any = None
        self._shared_steps = 0
        # Each keeps its own traces, so that the one which it tries first is the right one.
        self._before, self._after, self._adamw = (Stepper(name) for _ in range(3))
        for stepper in (self._before, self._after, self._adamw):
            stepper.scalars = self.scalars

    def check(self, optimizer: "Optimizer", batches: list[Batch], given: StepInputs) -> None:
        _, calls, given = self._plan_step(optimizer, batches, given)
        for stepper, members, inputs in calls:
            stepper.check(optimizer, members, inputs)

    def step(self, optimizer: "Optimizer", batches: list[Batch], given: StepInputs) -> Any:
        passes, calls, given = self._plan_step(optimizer, batches, given)
        for stepper, members, inputs in calls[1:]:  # The first checks itself as it runs.
            stepper.check(optimizer, members, inputs)
        self._check_replicas(batches)

        for each in passes:
            each.clear_padding()
            self._before.step(optimizer, each.before, given)
            each.orthogonalise()
            self._after.step(optimizer, each.after, (given[0], None, None))
        for stepper, members, inputs in calls[2 * len(passes) :]:
            stepper.step(optimizer, members, inputs)
        for batch in batches:
            for action in batch.afterwards if uses_muon(batch.options) else ():
                action()
        return given[-1]

    def _plan_step(
        self, optimizer: "Optimizer", batches: list[Batch], given: StepInputs
    ) -> tuple[list[_Pass], list[_Call], StepInputs]:
        """The passes, all the fused calls in order, and what is given with the norm to clip by."""
        _refuse_ties(batches)
        matrices = self._matrices(optimizer, [x for x in batches if uses_muon(x.options)])
        passes, given = list(_passes(matrices)), _with_norm(given, batches)
        calls: list[_Call] = []
        for each in passes:
            calls.append((self._before, each.before, given))
            calls.append((self._after, each.after, (given[0], None, None)))
        if others := [batch for batch in batches if not uses_muon(batch.options)]:
            calls.append((self._adamw, others, given))
        return passes, calls, given

    def _matrices(self, optimizer: "Optimizer", batches: list[Batch]) -> list[_Matrix]:
        matrices = []
        kind_of = functools.cache(_Kind)
        for batch in batches:
            iteration = iteration_of(batch.options, batch.device)
            known: dict[Any, tuple[_Kind, float]] = {}
            params = (batch.dtensors or batch).params
            momenta = batch.state.get(MOMENTUM) or batch.state[MOMENTUM + CODES_SUFFIX]
            for at, (p, local) in enumerate(zip(params, batch.params, strict=True)):
                shape, momentum = local.shape, momenta[at]
                if len(shape) != 2:
                    raise InvalidArgument(no_matrix(name_of(optimizer, p), p))
                if momentum.shape != shape:
                    raise InvalidArgument(
                        f"{name_of(optimizer, p)} has the shape {tuple(shape)}, "
                        f"and its {MOMENTUM!r} has {tuple(momentum.shape)}"
                    )
                key = (p.shape, p.device_mesh, p.placements) if batch.dtensors else shape
                if key not in known:
                    layout = (
                        layout_of_dtensor(p)
                        if batch.dtensors
                        else layout_of_replica(shape, self.process_group)
                    )
                    rate_factor = _adjust_lr(1.0, batch.options["adjust_lr_fn"], p.shape)
                    known[key] = kind_of(layout, iteration), rate_factor
                matrices.append(_Matrix(batch, at, shape, *known[key]))
        return matrices

    def _check_replicas(self, batches: list[Batch]) -> None:
        """Only at steps 1, 2, 4, 8 and so on, since it waits for the GPU."""
        is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if self.process_group is None or is_capturing:
            return
        if (self._shared_steps + 1).bit_count() == 1:
            whole = (x for x in batches if uses_muon(x.options) and x.shards == WHOLE)
            grads = [grad for batch in whole for grad in batch.grads]
            check_replicas(grads, self.process_group, batches[0].device)
        self._shared_steps += 1


def _refuse_ties(batches: list[Batch]) -> None:
    """The optimizer then steps tied parameters in turn. A gradient may be another's weights."""
    params = [p for batch in batches for p in batch.params]
    grads = [grad for batch in batches for grad in batch.grads]
    pairs = _core.find_overlaps(params + grads, len(params))
    if any(a % len(params) != b % len(params) for a, b in pairs):
        raise Refused("some parameters share memory")


def no_matrix(name: str, p: Tensor) -> str:
    return (
        f"Muon only supports 2D parameters, and {name} has the shape {tuple(p.shape)}. "
        'Put it in a group with "use_muon": False, which AdamW steps'
    )
