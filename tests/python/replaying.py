"""What the tests of replays share. A replay must have the bits of the same graph run plainly."""

import copy

import torch
from torch import nn

import wick

WARM = 3  # Calls of a shape, the last of which is a replay.


def both(function, twin=None, **options):
    """Compiled to be replayed, and to be run plainly."""
    plain = {k: v for k, v in options.items() if k != "mode"} | {"options": {"replay": False}}
    return (
        torch.compile(function, backend="wick", **options),
        torch.compile(twin or function, backend="wick", **plain),
    )


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


def replays_in(work):
    before = wick.replay_stats()["replays"]
    work()
    return wick.replay_stats()["replays"] - before


def random(*shape, **options):
    return torch.randn(shape, device="cuda", **options)


def mlp(width=64, depth=3):
    layers = [x for _ in range(depth) for x in (nn.Linear(width, width), nn.GELU())]
    return nn.Sequential(*layers).cuda()


def layers(x, w):
    return (((x @ w).tanh() @ w).sin() @ w).cos()


def check(function, make_inputs, replays=1, calls=8, **options):
    """Every result is kept to the end, and so is every input, so that each has a new address."""
    replayed, plain = both(function, **options)
    inputs = [make_inputs() for _ in range(calls + 1)]
    twins = copy.deepcopy(inputs)
    got = [replayed(*x) for x in inputs[:-1]]
    assert replays_in(lambda: got.append(replayed(*inputs[-1]))) == replays
    same((got, inputs), ([plain(*x) for x in twins], twins))
    return replayed
