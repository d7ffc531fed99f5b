"""One CUDA graph of a stretch, with the way in for its arguments and the way out for its results.

An input that stays where it is, as a parameter does, is read there. One that moves is copied to a
stand-in before each replay.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _core
from ..._pytorch import allocator_of, reinterpret
from ..program import Program
from ..wrapper import Wrapper
from .capture import capture
from .draws import Draws
from .memory import Arena, Pool
from .policy import REPLAYS_THAT_PAY, History, Ledger, Placement
from .results import CannotMake, Planner, Results, span_of

DRIVER_BYTES_A_LAUNCH = 8 << 10  # An estimate of what the driver keeps for each of a graph's nodes.

_C: Any = torch._C
_clock = itertools.count(1)
replay_count = 0


def current_settings() -> tuple[Any, ...]:
    """What ATen's choice of kernels depends on. Dynamo guards only some, and none for backward."""
    return (
        _C._get_fp32_precision_getter("cuda", "matmul"),
        _C._get_fp32_precision_getter("cuda", "conv"),
        _C._get_cublas_allow_fp16_reduced_precision_reduction(),
        _C._get_cublas_allow_bf16_reduced_precision_reduction(),
        _C._get_cublas_allow_fp16_accumulation(),
        _C._get_blas_preferred_backend(),
        _C._get_cudnn_enabled(),
        _C._get_cudnn_benchmark(),
        _C._get_cudnn_deterministic(),
        _C._get_deterministic_algorithms(),
        _C._get_deterministic_algorithms_warn_only(),
        torch.get_default_dtype(),
        torch.is_inference_mode_enabled(),
    )


class Conditions(NamedTuple):
    """All that a capture freezes, but for its arguments."""

    stream: int
    may_lend: bool
    settings: tuple[Any, ...]


def current_conditions(gpu: int, saves: bool) -> Conditions | None:
    """None if the call must run plainly, for someone who watches or changes its operators."""
    stream = _core.replay_stream(gpu)
    if stream is None or torch.is_grad_enabled() or torch.is_autocast_enabled("cuda"):
        return None
    # A hook may give a saved tensor to another stream, whose work would not hold it.
    may_lend = saves and _C._autograd._top_saved_tensors_default_hooks(True) is None
    return Conditions(stream, may_lend, current_settings())


class Refused(Exception):
    """A call is not recorded, though nothing has failed."""


class Request(NamedTuple):
    program: Program
    run: Wrapper
    launches: int
    written: Collection[int]  # Indices of inputs, as are the next.
    copied: frozenset[int]
    lendable: Collection[int]  # Numbers of values.
    most_copied_bytes: int
    draws: Draws | None = None


class Recording:
    def __init__(
        self,
        graph: _core.CapturedGraph,
        results: Results,
        pool: Pool,
        arena: Arena,
        request: Request,
    ) -> None:
        self._graph, self._results, self.pool = graph, results, pool
        self._gpu, self._budget = arena.gpu, arena.budget
        self._claim = threading.Lock()  # Between finding that nothing is lent, and lending it.
        self._replays = 0
        self.copied, self._draws = request.copied, request.draws
        self.driver_bytes = graph.workspace_bytes() + request.launches * DRIVER_BYTES_A_LAUNCH
        self.last_used = next(_clock)
        self.is_dropped = False
        self.is_lent = results.is_lent
        lent_addresses = arena.budget.lent_addresses
        lent_addresses |= results.view_addresses
        weakref.finalize(self, lent_addresses.difference_update, results.view_addresses)

    def enter(
        self, ledger: Ledger, history: History, conditions: Conditions, placement: Placement
    ) -> None:
        """Those hold it, so it holds them weakly: its memory then goes as soon as they do."""
        self.conditions, self._placement = conditions, placement
        for other in history.recordings:
            is_alike = other._placement is placement and other.conditions == conditions
            if is_alike and other.copied < self.copied and not other.is_lent():
                other.drop()  # This one serves all the calls that it did, and takes over its debt.
                ledger.add_unpaid(-(other._replays < REPLAYS_THAT_PAY))
        self._ledger, self._history = weakref.ref(ledger), weakref.ref(history)
        history.recordings += (self,)
        ledger.add_unpaid(1)
        self._budget.add(self)

    def drop(self) -> None:
        self.is_dropped = True
        if history := self._history():
            history.recordings = tuple(x for x in history.recordings if x is not self)

    def replay(self, inputs: list[Any]) -> list[Any] | None:
        """Gives None, having done nothing, if it cannot serve this call."""
        if not self._results.lent:
            return self._launch(inputs) if self._graph.fits(inputs) else None
        with self._claim:
            can_serve = not self.is_lent() and self._graph.fits(inputs)
            return self._launch(inputs) if can_serve else None

    def _launch(self, inputs: list[Any]) -> list[Any] | None:
        """All memory is found first, so a call that lacks some has updated nothing."""
        global replay_count
        new = list(itertools.starmap(allocator_of(self._gpu), self._results.layouts))
        if self._draws:
            with self._draws.lock:
                if not self._draws.advance():
                    self.drop()
                    return None
                self._graph.launch(inputs, new)
        else:
            self._graph.launch(inputs, new)
        outputs = self._results.make(inputs, new)
        replay_count += 1
        self.last_used = next(_clock)
        self._replays += 1
        if self._replays == REPLAYS_THAT_PAY and (ledger := self._ledger()):
            ledger.add_unpaid(-1)
        if self._replays.bit_count() == 1 and self._copies_what_is_lent(inputs):
            self.drop()
        inputs.clear()
        return outputs

    def _copies_what_is_lent(self, inputs: list[Any]) -> bool:
        """Then it was recorded before its forward pass was, and is in a better one's way."""
        return any(inputs[i].data_ptr() in self._budget.lent_addresses for i in self.copied)


def _stand_in_for(tensor: Tensor) -> Tensor:
    """Its layout and alignment are the tensor's, so the kernels are those of a plain run."""
    offset = tensor.data_ptr() % _core.KEPT_ALIGNMENT // tensor.itemsize
    length = offset + span_of(tensor) // tensor.itemsize
    memory = allocator_of(tensor.device.index)((length,), (1,), tensor.dtype)
    return reinterpret(memory, tuple(tensor.shape), tensor.stride(), offset)


def _capture_in(
    pool: Pool, arena: Arena, request: Request, inputs: Sequence[Any]
) -> tuple[_core.CapturedGraph, Results]:
    """No tensor of the capture's outlives this function, but for those that will be lent."""
    beside = request.draws.capturing() if request.draws else contextlib.nullcontext()
    with beside, pool.allocating():
        given = [_stand_in_for(x) if i in request.copied else x for i, x in enumerate(inputs)]
        graph, outputs = capture(arena, lambda: request.run(list(given)))
    if request.draws:
        request.draws.require_effect()
    results = Planner(request.program, given, request.copied, arena.gpu).plan(
        outputs, request.lendable
    )
    facts = [
        (
            x.data_ptr() if i in request.copied else 0,
            span_of(x) if isinstance(x, Tensor) else 0,
            i in request.written,
        )
        for i, x in enumerate(given)
    ]
    copied_in = sum(size for address, size, _ in facts if address)
    if copied_in + sum(size for _, size in results.copied) > request.most_copied_bytes:
        raise Refused("copying its arguments and results would take longer than its launches")
    graph.declare(list(inputs), facts, results.copied)
    return graph, results


def record(arena: Arena, request: Request, inputs: Sequence[Any]) -> Recording:
    """Nothing runs on the GPU. What is lent must outlast other replays, so it has a pool apart."""
    pool = Pool(arena) if request.lendable else arena.shared_pool()
    if not pool.serves():
        raise Refused("PyTorch's allocator is not caching, or is set to use another pool")
    try:
        graph, results = _capture_in(pool, arena, request, inputs)
    finally:
        ranges, in_use = pool.survey()
    if in_use.difference(results.lent_addresses):
        arena.keep_for_good(pool)
        raise Refused("an operator has kept memory from the capture")
    for address, value in results.owners.items():
        if not any(address in x for x in ranges):
            raise CannotMake(value)
    return Recording(graph, results, pool, arena, request)
