"""Which calls a capture may hold, and so where a program is cut into stretches.

A replay repeats a call's launches and nothing else. So a call is captured only if it is known to do
nothing more: to wait for nothing, and leave the host's memory alone. draws.py can make up for the
generator's advance.
"""

import dataclasses
import enum
import functools
import operator
import re
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from .. import higher_order
from ..flex import FlexKernel
from ..group import Group
from ..nodes import arguments_of, gives_views, is_random
from ..program import Call, Program, Value, values_in
from ..views import ViewChain
from .policy import BYTES_A_LAUNCH

# ATen's families that only launch kernels, besides those that it tags as pointwise, reductions or
# core. One that waits for the GPU after all fails its capture, and is then left out.
_ONLY_LAUNCH = re.compile(
    """ mm | mv$ | dot$ | addr$ | conv | attention | norm | pool | upsample | grid_sampler | softmax
    | loss | entropy | pad | embedding | sort | topk | kthvalue | bucketize | index | scatter
    | gather | take | put_?$ | cum | _backward$ | copy_?$ | fill | zero | ones | empty | full
    | arange | linspace | eye | iota | tri[lu]_?$ | roll | flip | repeat$ | stack | glu | prelu
    | sigmoid | col2im | im2col | shuffle | cdist | isin | laid_out | segments | convert_element
    | thnn_fused | assert | ^sym_ | ^is_ | ^detach | lift_fresh | ^rand(n|int)?(_like)?$
    | bernoulli | uniform | exponential | dropout""",
    re.VERBOSE,
)
# These keep plans on the GPU that may be dropped, or send tables from the host.
_DO_MORE = re.compile("fft|ctc|rnn|sparse|nested|foreach|split.*copy|^_?linalg_(?!vector_norm)")
_KNOWN_TAGS = {torch.Tag.pointwise, torch.Tag.reduction, torch.Tag.core}
_UNFIT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.cudagraph_unsafe}
_READS_STORAGE = re.compile("as_strided|storage_offset|^set_|^resize")
_REGIONS = (
    *(higher_order.invoke_subgraph, higher_order.call_subgraph),
    *(higher_order.hints_wrapper, higher_order.scan),
)
_NAMESPACES = ("aten", "prims", "wick")


class Work(enum.Enum):
    NONE = enum.auto()  # Arithmetic on sizes, or a view.
    KERNELS = enum.auto()  # Launches on one GPU, and nothing else.
    DRAWS = enum.auto()  # Those, and it advances that GPU's default generator.
    KNOWN = enum.auto()  # PyTorch's or wick's, but it works on the host, or waits.
    FOREIGN = enum.auto()  # It may do anything, and may keep its operands.


def name_of(function: Any) -> str:
    return str(function.overloadpacket.__name__) if isinstance(function, OpOverload) else ""


def label_of(call: Call) -> str:
    function = call.function
    if isinstance(function, Group):
        return function.recipe.name
    return name_of(function) or getattr(function, "__name__", type(function).__name__)


@functools.cache
def _only_launches(op: OpOverload) -> bool:
    name = name_of(op)
    if _DO_MORE.search(name) or _UNFIT_TAGS.intersection(op.tags):
        return False
    return bool(_KNOWN_TAGS.intersection(op.tags) or _ONLY_LAUNCH.search(name))


def _work_of_random(call: Call, op: OpOverload) -> Work:
    given, name = arguments_of(op, call.args, call.kwargs), name_of(op)
    if given.get("dropout_p") == 0:
        return Work.KERNELS
    # The memory-efficient attention saves its seed on the GPU if it is captured, and otherwise on
    # the host. Its gradient looks in the same way, so neither may be captured without the other.
    if "efficient" in name or given.get("generator") is not None:
        return Work.KNOWN
    return Work.KERNELS if name.endswith("attention_backward") else Work.DRAWS


def _is_arithmetic(call: Call) -> bool:
    function = call.function
    is_symbolic = getattr(function, "__name__", "").startswith("sym_")
    module = getattr(function, "__module__", None)
    is_pythons = module in ("_operator", "math") or (module == "torch" and is_symbolic)
    return is_pythons and not any(x.device for x in call.reads)


def _regions_of(call: Call) -> list[Program]:
    subgraphs = (x for x in call.args if isinstance(x, higher_order.CompiledSubgraph))
    return [x.run.program for x in subgraphs]  # type: ignore[attr-defined]


def _is_capturable_region(region: Program) -> bool:
    pieces = split(region)[1]
    is_whole = len(pieces) == 1 and pieces[0].gpu is not None
    return is_whole and not region.updated() and not any(map(reads_host_scalar, region.calls))


def _results_of(call: Call) -> list[Value]:
    return [x for x in call.results if x]


def gpus_of(call: Call) -> set[int]:
    devices = {x.device for x in (*call.reads, *_results_of(call))}
    return {x.index for x in devices if x and x.type == "cuda"}


def _is_on_host(value: Value) -> bool:
    return value.device is not None and value.device.type != "cuda"


def reads_host_scalar(call: Call) -> bool:
    return any(map(_is_on_host, call.reads))


def _constant_devices(argument: Any) -> set[str]:
    if isinstance(argument, list | tuple):
        return set().union(*map(_constant_devices, argument))
    return {argument.device.type} if isinstance(argument, torch.Tensor) else set()


def _work_of_function(call: Call) -> Work:
    op = call.function
    if isinstance(op, ViewChain) or gives_views(op) or op is operator.getitem:
        return Work.NONE
    if isinstance(op, Group):
        return Work.KNOWN if op.falls_back else Work.KERNELS
    if isinstance(op, FlexKernel):
        return Work.KNOWN if op.failure else Work.KERNELS
    if op in _REGIONS:
        return Work.KERNELS if all(map(_is_capturable_region, _regions_of(call))) else Work.FOREIGN
    if not isinstance(op, OpOverload):
        return Work.NONE if _is_arithmetic(call) else Work.FOREIGN
    if op.namespace not in _NAMESPACES or name_of(op) == "record_stream":
        return Work.FOREIGN
    if not _only_launches(op):
        return Work.KNOWN
    if is_random(op):
        return _work_of_random(call, op)
    sized_by_data = {torch.Tag.dynamic_output_shape}.intersection(op.tags)
    if sized_by_data and any(x.depends_on_data for x in _results_of(call)):
        return Work.KNOWN
    is_about_sizes = name_of(op).startswith(("sym_", "_assert_scalar", "_assert_tensor_metadata"))
    return Work.NONE if is_about_sizes else Work.KERNELS


def work_of(call: Call) -> Work:
    work = _work_of_function(call)
    if work in (Work.KNOWN, Work.FOREIGN):
        return work
    if any(map(_is_on_host, (*_results_of(call), *call.updates))) or len(gpus_of(call)) > 1:
        return Work.KNOWN
    if work is not Work.NONE and not gpus_of(call):
        return Work.KNOWN
    # These take a tensor of the host's by its value. Any other call would copy from its address.
    op = call.function
    takes_values = isinstance(op, Group) or torch.Tag.pointwise in getattr(op, "tags", ())
    operands = (*call.args, *call.kwargs.values())
    reads_host = reads_host_scalar(call) or _constant_devices(operands) - {"cuda"}
    return Work.KNOWN if reads_host and not takes_values else work


_stages: weakref.WeakKeyDictionary[Group, int] = weakref.WeakKeyDictionary()


def _launches_of(call: Call) -> int:
    """A group may be several layers' products, one to a stage. A call of ATen counts as one."""
    group = call.function
    if isinstance(group, Group) and group.kernel:
        if group not in _stages:
            source = group.recipe.source
            _stages[group] = group.kernel.estimate(source.inputs, source.place)[0]
        return max(_stages[group], 1)
    return max(sum(launches_in(region.calls) for region in _regions_of(call)), 1)


def launches_in(calls: Collection[Call]) -> int:
    return sum(_launches_of(x) for x in calls if work_of(x) in (Work.KERNELS, Work.DRAWS))


def traced_bytes_of(calls: Collection[Call]) -> int:
    return sum(x.bytes for call in calls for x in _results_of(call) if x.base == x.number)


def draws_in(calls: Sequence[Call]) -> list[int]:
    return [i for i, x in enumerate(calls) if work_of(x) is Work.DRAWS]


def uses_libraries(calls: Collection[Call]) -> bool:
    return any(not isinstance(x.function, Group) and work_of(x) is Work.KERNELS for x in calls)


def products_in(calls: Collection[Call]) -> int:
    """The calls of cuBLAS."""
    inside = sum(products_in(region.calls) for x in calls for region in _regions_of(x))
    return inside + sum(name_of(x.function).endswith(("mm", "mv", "dot")) for x in calls)


def uses_cudnn(calls: Collection[Call]) -> bool:
    in_regions = any(uses_cudnn(region.calls) for x in calls for region in _regions_of(x))
    return in_regions or any(re.search("convolution|cudnn", name_of(x.function)) for x in calls)


def lendable_values(program: Program) -> frozenset[int]:
    """The numbers of the values that own memory which only a backward pass will see."""
    if program.kind != "forward":
        return frozenset()
    results, saved = (
        program.outputs[: program.result_count],
        program.outputs[program.result_count :],
    )
    shown = [x for call in program.calls if work_of(call) is Work.FOREIGN for x in call.reads]
    seen = {x.base for x in (*values_in(results), *shown)}
    return frozenset(x.base for x in values_in(saved)) - seen


class Piece(NamedTuple):
    start: int
    stop: int
    gpu: int | None  # None for calls that cannot be captured.


class _Cutter:
    def __init__(self, captures_draws: bool) -> None:
        self._captures_draws = captures_draws
        self._has_drawn = False  # The open stretch has.
        self.calls: list[Call] = []
        self.pieces: list[Piece] = []
        self._open: list[Call] = []  # The stretch so far, which is not yet among `calls`.
        self._made: set[int] = set()  # By those.
        self._gpu: int | None = None

    def add(self, call: Call, is_excluded: bool) -> None:
        work = work_of(call)
        can_go_first = work is not Work.FOREIGN and self._can_go_first(call)
        draws = work is Work.DRAWS and self._captures_draws and not can_go_first
        is_fit = draws or work in (Work.NONE, Work.KERNELS)
        if is_fit and not is_excluded and not self._looks_outside(call):
            gpu = next(iter(gpus_of(call)), self._gpu)
            if self._gpu not in (None, gpu):
                self.close()
            self._gpu = gpu
            self._has_drawn |= draws
            self._open.append(call)
            self._made.update(x.number for x in _results_of(call))
            return
        if not can_go_first:
            self.close()
        self._append([call], None)

    def close(self) -> None:
        self._append(self._open, self._gpu)
        self._open, self._made, self._gpu, self._has_drawn = [], set(), None, False

    def _append(self, calls: list[Call], gpu: int | None) -> None:
        if calls:
            start = len(self.calls)
            self.calls += calls
            self.pieces.append(Piece(start, len(self.calls), gpu))

    def _looks_outside(self, call: Call) -> bool:
        """At more of an input's storage than its elements, which are all that a stand-in has."""
        reads_storage = _READS_STORAGE.search(name_of(call.function))
        return bool(reads_storage) and any(x.base not in self._made for x in call.reads if x.device)

    def _can_go_first(self, call: Call) -> bool:
        """Before the open stretch, which writes only to the GPU. Draws keep their order."""
        if self._has_drawn and isinstance(call.function, OpOverload) and is_random(call.function):
            return False
        if call.updates or call.donors or any(x.number in self._made for x in call.reads):
            return False
        if gives_views(call.function):
            return True
        reads_gpu = any(x.device and not _is_on_host(x) for x in call.reads)
        return not reads_gpu and traced_bytes_of([call]) <= BYTES_A_LAUNCH


def split(
    program: Program, captures_draws: bool = False, excluded: Collection[int] = ()
) -> tuple[Program, list[Piece]]:
    """The program, with some calls moved out of a stretch's way, and the pieces of that.

    `excluded` has the indices of more calls that must not be captured.
    """
    if any(getattr(x.function, "namespace", "") == "streams" for x in program.calls):
        return program, [Piece(0, len(program.calls), None)]  # The current stream changes midway.
    cutter = _Cutter(captures_draws)
    for index, call in enumerate(program.calls):
        cutter.add(call, index in excluded)
    cutter.close()
    return dataclasses.replace(program, calls=tuple(cutter.calls)), cutter.pieces
