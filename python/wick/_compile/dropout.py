"""Dropout as a function of a seed.

Each run of a graph draws its seeds from PyTorch's generator, as one tensor on the device. So they
follow manual_seed, a restored generator and a CUDA graph's replay, and a backward pass that repeats
a dropout gets the same mask.
"""

from collections import defaultdict

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .. import _core
from .nodes import aten, device_of, example, has_hints, insert, replace


def _mask(shape: torch.Size, p: float, seed: int) -> Tensor:
    """The one that a kernel would draw. The CPU's interpreter makes it, and needs no compiler."""
    nodes = (
        ("input", "x", ()),
        ("input", "p", ()),
        ("constant", True, ()),
        ("input", "seed", ()),
        ("op", "native_dropout", (0, 1, 2, 3)),
        ("constant", 1, ()),
        ("op", "getitem", (4, 5)),
    )
    # With examples it is a group, and so runs under the mode that watches a graph's first call.
    x, mask = ((-1, _core.DTYPES[name], (), ()) for name in ("float32", "bool"))
    function = _core.Function((nodes, (6,)), None, (x, p, seed, mask))
    drawn: Tensor = function.run(
        (torch.empty((), dtype=torch.float32, device="cpu").expand(shape), p, seed), ()
    )[0]
    return drawn


def seeded_dropout(x: Tensor, p: float, train: bool, seed: Tensor) -> tuple[Tensor, Tensor]:
    """Runs only when a group falls back."""
    mask = _mask(x.shape, p, int(seed)).to(x.device)
    return aten.native_dropout_backward(x, mask, 0.0 if p == 1 else 1 / (1 - p)), mask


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
    by_device: dict[torch.device | None, list[Node]] = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        if _can_be_seeded(node):
            by_device[device_of(node)].append(node)
    for device, nodes in by_device.items():
        seeds = insert(nodes[0], aten.randint.default, 2**63 - 1, [len(nodes)], device=device)
        seeds.meta = {"val": example(seeds)}  # They are saved, whatever else is computed again.
        for index, node in enumerate(nodes):
            seed = insert(node, aten.select.int, seeds, 0, index)
            with graph.inserting_before(node):
                seeded = graph.call_function(seeded_dropout, (*node.args[:2], True, seed))
            seeded.meta = node.meta
            replace(node, seeded)
