"""torch.compile's back end "wick": its passes, in the order in which they run.

Dynamo's graph goes to AOTAutograd, which traces it down to ATen's operators. For training that is a
joint graph, which PyTorch's partitioner splits into a forward and a backward graph. Each is then
cut into groups for the engine to fuse, between the nodes that stay with ATen.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule

from .attention import densify_masks
from .decompositions import decompositions
from .dropout import seed_dropouts
from .eager_errors import check_one_hot_classes, guard_arithmetic, has_refused_write
from .failures import cancel_updates_on_bad_indices
from .layouts import pad_products, use_channels_last
from .merging import merge_equal_nodes
from .native import operators_kept_whole
from .partition import Partition, mark_origins
from .randomness import repeat_random_numbers
from .report import report
from .rounding import round_repeated_halves, round_stored_halves
from .saved_tensors import shrink_saved_tensors
from .schedule import Schedule
from .sizes import compute_sizes_from_inputs
from .snapshots import MutableMemory, Role, role_of, take_snapshots
from .wrapper import Wrapper, write_wrapper


def backend(module: GraphModule, inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """The passes over Dynamo's graph, which need what AOTAutograd's tracing would lose."""
    if has_refused_write(module):
        return module.forward  # It raises eager's error.
    densify_masks(module)
    check_one_hot_classes(module)
    guard_arithmetic(module)
    trace_and_compile = aot_autograd(
        decompositions=decompositions(),
        partition_fn=functools.partial(_partition, list(map(role_of, inputs))),
        fw_compiler=_compile,
        bw_compiler=_compile,
        inference_compiler=_compile_for_inference,
        keep_inference_input_mutations=True,
    )
    with operators_kept_whole():
        return trace_and_compile(module, inputs, **options)


def _rewrite(graph: Graph) -> None:
    """The passes over a joint graph, or over one for inference."""
    seed_dropouts(graph)
    shrink_saved_tensors(graph)
    use_channels_last(graph)
    pad_products(graph)
    merge_equal_nodes(graph)


def _partition(
    roles: Sequence[Role],
    joint: GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    static_lifetime_input_indices: Sequence[int] | None = None,
    **options: Any,
) -> tuple[GraphModule, GraphModule]:
    """Splits a joint graph, then sees that the backward graph gets the forward graph's values."""
    mutable = MutableMemory(joint.graph, roles, num_fwd_outputs)
    _rewrite(joint.graph)
    mark_origins(joint.graph)
    with config.patch(cse=False):  # merge_equal_nodes has done what of that is safe.
        forward, backward = min_cut_rematerialization_partition(
            joint,
            inputs,
            num_fwd_outputs=num_fwd_outputs,
            static_lifetime_input_indices=mutable.free_to_save(static_lifetime_input_indices),
            **options,
        )
    partition = Partition(forward.graph, backward.graph, num_fwd_outputs)
    repeat_random_numbers(partition)
    take_snapshots(partition, mutable)
    round_repeated_halves(partition)
    forward.recompile()
    backward.recompile()
    return forward, backward


def _compile_for_inference(module: GraphModule, inputs: Sequence[Any]) -> Wrapper:
    _rewrite(module.graph)
    return _compile(module, inputs)


def _compile(module: GraphModule, inputs: Sequence[Any]) -> Wrapper:
    """The passes over a forward, backward or inference graph, which end in a Python function."""
    graph = module.graph
    round_stored_halves(graph)
    cancel_updates_on_bad_indices(graph)
    compute_sizes_from_inputs(graph)
    schedule = Schedule(graph)
    report(schedule)
    return write_wrapper(module, schedule)
