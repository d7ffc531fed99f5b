"""torch.compile's back end "wick".

attention        keeps a mask from ruling out the fused attention kernels
decompositions   take apart a few operators that wick lacks, into ones that it has
(AOTAutograd traces the forward and backward passes, as ATen's operators)
dropout          gives each dropout a seed, so that a backward pass can repeat it
saving           lets a backward pass do with less
layouts          gives convolutions and matrix products the layouts that they are fast on
merging          makes one node of equal ones
(PyTorch's min-cut partitioner parts the forward pass from the backward)
sizes            computes sizes from the inputs', so that no tensor is kept for its size
support          asks the engine which nodes it can run, by way of `script`
schedule         gathers those in groups, between the nodes that stay with ATen
group, program   make a function that calls each in turn
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule

from .attention import densify_masks
from .decompositions import decompositions
from .dropout import seed_dropouts
from .layouts import pad_products, use_channels_last
from .merging import merge_equal_nodes
from .program import Program, write_program
from .report import report
from .saving import save_less
from .schedule import Schedule
from .sizes import compute_sizes_from_inputs


def backend(module: GraphModule, inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    compiler = aot_autograd(
        fw_compiler=_compile,
        bw_compiler=_compile,
        inference_compiler=_compile_for_inference,
        partition_fn=_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    densify_masks(module)
    return compiler(module, inputs, **options)


def _rewrite(graph: Graph) -> None:
    seed_dropouts(graph)
    save_less(graph)
    use_channels_last(graph)
    pad_products(graph)
    merge_equal_nodes(graph)


def _partition(joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    _rewrite(joint.graph)
    with config.patch(cse=False):
        return min_cut_rematerialization_partition(joint, inputs, **options)


def _compile_for_inference(module: GraphModule, inputs: Sequence[Any]) -> Program:
    _rewrite(module.graph)
    return _compile(module, inputs)


def _compile(module: GraphModule, inputs: Sequence[Any]) -> Program:
    graph = module.graph
    compute_sizes_from_inputs(graph)
    schedule = Schedule(graph)
    report(schedule)
    return write_program(module, schedule)
