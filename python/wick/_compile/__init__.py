"""torch.compile's back end "wick": its passes, in the order in which they run.

Dynamo's graph goes to AOTAutograd, which traces it down to ATen's operators. For training that is a
joint graph, which PyTorch's partitioner splits into a forward and a backward graph. Each is then
cut into groups for the engine to fuse, between the nodes that stay with ATen.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch.fx import Graph, GraphModule

from .attention import simplify_attention
from .biases import peel_biases
from .cancelling import cancel_updates_on_bad_indices
from .chunked_loss import chunk_losses
from .decompositions import decompositions
from .dropout import seed_dropouts
from .eager_errors import check_one_hot_classes, guard_arithmetic, has_refused_write
from .flex import compile_flex_attention
from .foreign_writes import skip_copies_for_foreign_writes
from .higher_order import compile_subgraphs, expose_aliases, live_copy_of
from .host_indices import move_host_indices
from .layouts import pad_products, use_channels_last
from .leaf_gradients import separate_gradients_of_leaves
from .lowering import lower
from .merging import merge_equal_nodes
from .native import operators_kept_whole
from .norms import resolve_results_of_norms
from .partition import Partition
from .pools import keep_offsets_of_maxima
from .products import fuse_small_products
from .program import Program
from .randomness import repeat_random_numbers
from .recomputation import postpone_readers_of_repeated_values, split
from .replay import Replayer
from .report import report
from .roles import described_as, mark_roles
from .rounding import round_repeated_halves, round_stored_halves
from .saved_tensors import shrink_saved_tensors
from .schedule import Schedule
from .segments import share_sorts, share_sorts_between
from .siblings import join_sibling_products
from .sizes import compute_sizes_from_inputs
from .snapshots import MutableMemory, Role, role_of, take_snapshots
from .storage_offsets import with_checked_offsets
from .subclasses import with_plain_inputs
from .updates import update_in_place
from .warm_start import Entry, Runner
from .wrapper import Compiled, Wrapper

# It is shown each graph's name, schedule and program, and gives the function to call.
Observer = Callable[[str, Schedule, Program], Wrapper]

_REWRITTEN = "wick_rewritten"


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Tracing makes millions of objects, which Python would search again and again for cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    runner = functools.partial(Compiled, linker=Replayer(mode, options or {}))
    guard_arithmetic(module)  # Its guards may be on floats, which an entry cannot restore.
    with _collector_paused():
        entry = Entry(module, inputs)
        compiled = entry.load(runner) or _compile_and_store(module, inputs, entry, runner)
    return with_plain_inputs(inputs, with_checked_offsets(module, inputs, compiled))


def _compile_and_store(
    module: GraphModule, inputs: Sequence[Any], entry: Entry, runner: Runner
) -> Callable[..., Any]:
    with entry.storing(runner) as storing_runner:

        def run_of(name: str, schedule: Schedule, program: Program) -> Wrapper:
            return Compiled(program) if program.kind == "subgraph" else storing_runner(program)

        return compile_observed(module, inputs, run_of)


def compile_observed(
    module: GraphModule, inputs: Sequence[Any], observe: Observer
) -> Callable[..., Any]:
    """The passes over Dynamo's graph, which need what AOTAutograd's tracing would lose."""
    if has_refused_write(module):
        return module.forward  # It raises eager's error.
    simplify_attention(module)
    check_one_hot_classes(module)
    non_leaves = {i for i, x in enumerate(inputs) if getattr(x, "grad_fn", None)}
    trace_and_compile = aot_autograd(
        decompositions=decompositions(),
        partition_fn=functools.partial(_partition, list(map(role_of, inputs)), non_leaves),
        fw_compiler=lambda graph, _: _compile(graph, "forward", observe),
        bw_compiler=lambda graph, _: _compile(graph, "backward", observe),
        inference_compiler=lambda graph, _: _compile_whole(graph, "inference", observe),
        keep_inference_input_mutations=True,
    )
    with operators_kept_whole():
        return trace_and_compile(module, inputs)


def _rewrite(graph: Graph) -> None:
    """The passes over a joint graph, or over one for inference."""
    move_host_indices(graph)
    seed_dropouts(graph)
    chunk_losses(graph)
    shrink_saved_tensors(graph)
    use_channels_last(graph)
    keep_offsets_of_maxima(graph)
    peel_biases(graph)
    pad_products(graph)
    merge_equal_nodes(graph)


def _partition(
    roles: Sequence[Role],
    non_leaves: set[int],
    joint: GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    **options: Any,
) -> tuple[GraphModule, GraphModule]:
    """Splits a joint graph, then sees that the backward graph gets the forward graph's values."""
    expose_aliases(joint)
    mutable = MutableMemory(joint.graph, roles, num_fwd_outputs)
    _rewrite(joint.graph)
    separate_gradients_of_leaves(joint.graph, num_fwd_outputs, non_leaves)
    forward, backward = split(joint, inputs, mutable, num_fwd_outputs=num_fwd_outputs, **options)
    partition = Partition(forward.graph, backward.graph, num_fwd_outputs)
    repeat_random_numbers(partition)
    take_snapshots(partition, mutable)
    round_repeated_halves(partition)
    resolve_results_of_norms(partition)
    postpone_readers_of_repeated_values(backward.graph)
    share_sorts_between(partition)
    mark_roles(partition, num_fwd_outputs)
    for half in (forward, backward):
        half.meta[_REWRITTEN] = True
        half.recompile()
    return forward, backward


def _compile_whole(module: GraphModule, name: str, observe: Observer) -> Wrapper:
    _rewrite(module.graph)
    join_sibling_products(module.graph)
    share_sorts(module.graph)
    return _compile(module, name, observe)


def _compile_subgraph(module: GraphModule, name: str, observe: Observer) -> Wrapper:
    """A region's halves have been through the partitioner. A branch or a loop's body has not.

    The passes get a copy, since both the forward and the backward graph may hold the subgraph.
    """
    compile_copy = _compile if _REWRITTEN in module.meta else _compile_whole
    return compile_copy(live_copy_of(module), f"{name}, subgraph", observe)


def _compile(module: GraphModule, name: str, observe: Observer) -> Wrapper:
    """The passes over a forward, backward or inference graph, which end in a program."""
    graph = module.graph
    compile_subgraphs(module, lambda subgraph: _compile_subgraph(subgraph, name, observe))
    compile_flex_attention(module)
    skip_copies_for_foreign_writes(graph)
    fuse_small_products(graph)
    round_stored_halves(graph)
    update_in_place(graph)
    cancel_updates_on_bad_indices(graph)
    compute_sizes_from_inputs(graph)
    schedule = Schedule(graph)
    report(schedule)
    return observe(name, schedule, described_as(name, lower(module, schedule), graph))
