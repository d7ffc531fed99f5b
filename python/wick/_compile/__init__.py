"""torch.compile's back end "wick".

calls            keeps the checks of eager's that AOTAutograd would drop
attention        keeps a mask from ruling out the fused attention kernels
numbers          guards Python's arithmetic against the numbers that it raises for
native           keeps whole a few operators that PyTorch would take apart
decompositions   take apart a few that wick lacks, into ones that it has, as `gradients` does
conforming       gives results eager's dtypes and layouts, which `rehearsal` finds out
(AOTAutograd traces the forward and backward passes, as ATen's operators)
dropout          gives each dropout a seed, so that a backward pass can repeat it
saving           lets a backward pass do with less
layouts          gives convolutions and matrix products the layouts that they are fast on
merging          makes one node of equal ones
(PyTorch's min-cut partitioner parts the forward pass from the backward, and `passes` holds them)
draws            gives the backward pass the forward's random numbers
snapshots        gives it tensors as they were before their updates
halves           marks the halves that must be rounded
checks           keeps a call that fails from updating anything
sizes            computes sizes from the inputs', so that no tensor is kept for its size
support          asks the engine which nodes it can run, by way of `subgraph`, and if eager would
schedule         gathers those in groups, between the nodes that stay with ATen
group, program   make a function that calls each in turn
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule

from .attention import densify_masks
from .calls import check_classes, writes_what_does_not_fit
from .checks import cancel_updates_on_bad_indices
from .decompositions import decompositions
from .draws import keep_draws
from .dropout import seed_dropouts
from .halves import round_repeated_halves, round_stored_halves
from .layouts import pad_products, use_channels_last
from .merging import merge_equal_nodes
from .native import native_kernels
from .numbers import guard_arithmetic
from .passes import Passes, mark_origins
from .program import Program, write_program
from .report import report
from .saving import save_less
from .schedule import Schedule
from .sizes import compute_sizes_from_inputs
from .snapshots import Exposure, Role, role_of, take_snapshots


def backend(module: GraphModule, inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    if writes_what_does_not_fit(module):
        return module.forward  # It raises eager's error.
    compiler = aot_autograd(
        fw_compiler=_compile,
        bw_compiler=_compile,
        inference_compiler=_compile_for_inference,
        partition_fn=functools.partial(_partition, list(map(role_of, inputs))),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    densify_masks(module)
    check_classes(module)
    guard_arithmetic(module)
    with native_kernels():
        return compiler(module, inputs, **options)


def _rewrite(graph: Graph) -> None:
    seed_dropouts(graph)
    save_less(graph)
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
    exposure = Exposure(joint.graph, roles, num_fwd_outputs)
    _rewrite(joint.graph)
    mark_origins(joint.graph)
    with config.patch(cse=False):
        forward, backward = min_cut_rematerialization_partition(
            joint,
            inputs,
            num_fwd_outputs=num_fwd_outputs,
            static_lifetime_input_indices=exposure.free_to_save(static_lifetime_input_indices),
            **options,
        )
    passes = Passes(forward.graph, backward.graph, num_fwd_outputs)
    keep_draws(passes)
    take_snapshots(passes, exposure)
    round_repeated_halves(passes)
    forward.recompile()
    backward.recompile()
    return forward, backward


def _compile_for_inference(module: GraphModule, inputs: Sequence[Any]) -> Program:
    _rewrite(module.graph)
    return _compile(module, inputs)


def _compile(module: GraphModule, inputs: Sequence[Any]) -> Program:
    graph = module.graph
    round_stored_halves(graph)
    cancel_updates_on_bad_indices(graph)
    compute_sizes_from_inputs(graph)
    schedule = Schedule(graph)
    report(schedule)
    return write_program(module, schedule)
