"""Nothing that a fused function reads goes stale: it is an input, or guarded, or refused."""

import dataclasses
import functools
import gc
import random
import time
import weakref

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import wick

SCALE, MODE, TABLE = 2.0, "add", {"rate": 1.0, "steps": [1, 2]}
ONE, GENERATOR = torch.ones(2), np.random.default_rng(0)


def helper(x):
    return x * SCALE if MODE == "add" else x - SCALE


def test_globals_through_a_helper(monkeypatch, counted):
    function = wick.fuse(lambda x: helper(x) + TABLE["rate"] * TABLE["steps"][-1])
    assert function(ONE)[0] == 4
    with counted(compiles=0):
        monkeypatch.setitem(globals(), "SCALE", 3.0)
        assert function(ONE)[0] == 5
        monkeypatch.setitem(TABLE, "rate", 10.0)
        assert function(ONE)[0] == 23
        monkeypatch.setitem(TABLE, "steps", [1, 2, 3])
        assert function(ONE)[0] == 33
    monkeypatch.setitem(globals(), "MODE", "subtract")
    assert function(ONE)[0] == 28
    monkeypatch.setitem(globals(), "helper", torch.neg)
    assert function(ONE)[0] == 29


def test_closures():
    bias, repeats, activation = torch.zeros(2), 1, torch.relu

    @wick.fuse
    @torch.no_grad()
    def function(x):
        for _ in range(repeats):
            x = x + bias
        return activation(x)

    assert function(ONE)[0] == 1
    bias.fill_(2)
    assert function(ONE)[0] == 3
    bias, repeats = torch.full((2,), -4.0), 2
    assert function(ONE)[0] == 0
    activation = functools.partial(torch.mul, other=2)
    assert function(ONE)[0] == -14
    bias = 1.5
    assert function(ONE)[0] == 8


@dataclasses.dataclass
class Config:
    rate: float = 1.0
    axes: list = dataclasses.field(default_factory=lambda: [0])

    @property
    def doubled(self):
        return 2 * self.rate

    def apply(self, x):
        return x.sum(self.axes) * self.doubled + getattr(self, "extra", 0)


def test_objects_captured_or_given():
    config, x = Config(), torch.ones(2, 3)
    captured, given = wick.fuse(lambda x: config.apply(x)), wick.fuse(lambda x, c: c.apply(x))
    for change in ({}, {"rate": 4.0}, {"axes": [0, 1]}, {"extra": 7}):
        vars(config).update(change)
        assert_close(captured(x), config.apply(x))
        assert_close(given(x, config), config.apply(x))
    assert_close(given(x, Config(9.0)), Config(9.0).apply(x))


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.LayerNorm(4), torch.nn.GELU(), torch.nn.Dropout()
        )
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.layers(x) * SCALE


class FusedBlock(Block):
    @wick.fuse
    def forward(self, x):
        return super().forward(x) + (1 if isinstance(x, torch.Tensor) else 100)


def test_modules(falls_back, monkeypatch):
    block, x = FusedBlock().eval().requires_grad_(False), torch.randn(3, 4)
    for _ in range(2):
        assert_close(block(x), Block.forward(block, x) + 1)
        block.layers[0].weight = torch.nn.Parameter(torch.randn(4), requires_grad=False)
        block.layers[0].eps = 0.5
        monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert block.calls == 4
    block.layers[1].register_forward_hook(lambda *_: torch.zeros(3, 4))
    with falls_back("has hooks"):
        assert_close(block(x), torch.ones(3, 4))


def test_types_are_seen_as_they_are():
    @wick.fuse
    def function(x, n):
        import math

        return x * (math.pi if type(n) is float else 2 if isinstance(n, int | bool) else 3)

    assert [function(ONE, n)[0].item() for n in (1.0, 1, ONE)] == pytest.approx([np.pi, 2, 3])


def counting():
    count = 0

    def function(x):
        nonlocal count
        count += 1
        return x * count

    return function


def appending(seen):
    return lambda x: seen.append(0) or x * len(seen)


def consuming(numbers):
    return lambda x: x * next(iter(numbers))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (counting(), "assigns to a global or a captured variable"),
        (appending([]), "seen.append"),
        (consuming(iter(range(9))), "use them up"),
        (lambda x: x * random.random(), "random"),
        (lambda x: x * np.random.rand(), "numpy.random"),
        (lambda x: x + GENERATOR.normal(), "GENERATOR.normal"),
        (lambda x: x + torch.randn(2), "randn"),
        (lambda x: x * (time.perf_counter() % 1), "perf_counter"),
    ],
)
def test_what_changes_by_itself_runs_eagerly(function, reason, falls_back):
    fused = wick.fuse(function)
    with falls_back(reason, calls=3):
        assert len({fused(ONE)[0].item() for _ in range(3)}) == 3


def test_a_constant_is_never_changed_or_given_away(falls_back):
    constant = wick.fuse(lambda: torch.tensor([1.0, 2.0]))
    constant().zero_()
    assert constant().tolist() == [1, 2]
    accumulate = wick.fuse(lambda x: torch.tensor([1.0, 2.0]).add_(x))
    with falls_back("made from constants", calls=2):
        assert accumulate(ONE).tolist() == accumulate(ONE).tolist() == [2, 3]


def test_names_stay_text():
    key = "'); raise SystemExit  # {0}\n"
    table = {key: 3.0}
    assert wick.fuse(lambda x, **rest: x * table[key] * rest[key])(ONE, **{key: 2})[0] == 6


def test_no_tensor_is_kept_alive():
    gc.disable()
    try:
        function, x = wick.fuse(lambda x: x * x.ndim), torch.ones(3)
        alive = weakref.ref(x)
        function([x])
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_a_tensors_own_attributes_and_class():
    @wick.fuse
    @torch.no_grad()
    def scale(p):
        return p * getattr(p, "label", 1.0) + isinstance(p, torch.nn.Parameter)

    tensors = [torch.ones(1), torch.ones(1), torch.nn.Parameter(torch.ones(1))]
    for value in (5.0, 7.0):
        tensors[1].label = value
        assert torch.cat(scale(tensors)).tolist() == [1, value, 2]
        assert scale(tensors[1]) == value


def test_one_tensor_by_two_paths():
    weights = [torch.ones(1), torch.ones(1)]

    @wick.fuse
    def double_all(x):
        for each in weights:
            each.mul_(2)
        return weights[-1] * x

    assert double_all(ONE)[0] == 2
    weights[1] = weights[0]
    assert double_all(ONE)[0] == 8


def test_classes_and_the_attributes_and_defaults_of_functions():
    class Settings:
        rate = 1.0

    def inner(x, shift=0.0):
        return x * getattr(inner, "gain", 1) + shift

    settings = Settings()
    function = wick.fuse(lambda x: inner(x) * type(settings).rate)
    assert function(ONE)[0] == 1
    Settings.rate = 2.0
    assert function(ONE)[0] == 2
    inner.gain = 3
    assert function(ONE)[0] == 6
    inner.__defaults__ = (1.0,)
    assert function(ONE)[0] == 8


def multiplier(factor):
    return lambda x: x * factor


def test_a_fresh_closure_is_traced_once_and_let_go(capsys):
    apply, held = wick.fuse(lambda function, x: print("traced") or function(x)), []
    for value in range(3):
        factor = torch.full((2,), float(value))
        held.append(weakref.ref(factor))
        assert apply(multiplier(factor), ONE)[0] == value
    gc.collect()
    assert [each() is None for each in held] == [True, True, False]
    assert capsys.readouterr().out == "traced\n"


def test_an_error_in_a_guard_holds_only_for_its_values(falls_back):
    function = wick.fuse(lambda x, n: x + 1 if 1 / n > 1 else x)
    with pytest.raises(ZeroDivisionError):
        function(ONE, 0.0)
    assert function(ONE, 0.5)[0] == 2


def swallowing(x):
    try:
        return x.cumsum(0).msort()
    except Exception:
        return x * 0


def matching(x):
    match x:
        case torch.Tensor():
            return x.cumsum(0)
    return x * 0


FROZEN = {ONE}


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (swallowing, "msort"),
        (matching, "match statement"),
        (lambda x: x.cumsum(0) if x in FROZEN else x * 0, "looks for a tensor"),
        (lambda x: x * torch.Tensor([1, 2]), "out of wick's sight"),
    ],
)
def test_what_a_symbol_cannot_feign_runs_eagerly(function, reason, falls_back):
    with falls_back(reason):
        assert wick.fuse(function)(ONE).tolist() == [1, 2]
