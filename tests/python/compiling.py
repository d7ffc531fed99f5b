"""What the tests of the torch.compile back end share."""

import torch

import wick


def compiled(function, **options):
    return torch.compile(function, backend="wick", fullgraph=True, **options)


def outcome(function, inputs):
    """The results, the gradients and the inputs afterwards."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    losses = [x.sin().sum() for x in results if x is not None and x.requires_grad]
    if losses:
        sum(losses).backward()
    return results, [x.grad for x in inputs], inputs


def assert_agrees(function, *inputs, **options):
    got = outcome(compiled(function, **options), inputs)
    torch.testing.assert_close(got, outcome(function, inputs), equal_nan=True)


def leaf(*shape, device="cpu", dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)


def left_to_aten(function, *inputs):
    """The names of those operators, in either pass."""
    return {x.operators for graph in wick.explain(function, *inputs).graphs for x in graph.aten}
