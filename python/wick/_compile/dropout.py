"""Dropout as a function of a seed.

Each run of a graph draws its seeds from PyTorch's generator, as one tensor on the device. So they
follow manual_seed, a restored generator and a CUDA graph's replay, and a backward pass that repeats
a dropout gets the same mask.
"""

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .. import _core
from .._values import grouped
from .nodes import add_call, aten, calls_of, device_of, example, has_hints, insert, replace


def seeded_dropout(x: Tensor, p: float, train: bool, seed: Tensor) -> tuple[Tensor, Tensor]:
    """The fallback. Its mask must be the kernel's, and the CPU's interpreter needs no compiler."""
    # Only a group can run under the dispatch mode that watches a graph's first call.
    masking = _core.Function(b"return native_dropout(x, p, True, seed)[1]", None, ())
    like = torch.empty((), device="cpu").expand(x.shape)
    mask = masking.run((like, p, int(seed)), ())[0].to(x.device)
    return aten.native_dropout_backward(x, mask, 0.0 if p == 1 else 1 / (1 - p)), mask


# The call that the engine is given. Its native_dropout takes a seed as a fourth argument.
seeded_dropout.aten_name = "aten::native_dropout"  # type: ignore[attr-defined]


def _can_be_seeded(node: Node) -> bool:
    x = example(node.args[0])
    return (
        node.args[2] is not False
        and x.device.type in ("cpu", "cuda")
        and x.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
        and has_hints(x)
    )


def seed_dropouts(graph: Graph) -> None:
    dropouts = filter(_can_be_seeded, calls_of(graph, aten.native_dropout.default))
    for nodes in grouped(dropouts, device_of):
        device = device_of(nodes[0])
        seeds = insert(nodes[0], aten.randint.default, 2**63 - 1, [len(nodes)], device=device)
        seeds.meta = {"val": example(seeds)}  # No tag for recomputing: the seeds must be saved.
        for index, node in enumerate(nodes):
            seed = insert(node, aten.select.int, seeds, 0, index)
            seeded = add_call(node, seeded_dropout, (*node.args[:2], True, seed), example(node))
            seeded.meta = node.meta
            replace(node, seeded)
