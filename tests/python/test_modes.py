"""A fused function obeys the modes, hooks and patches of each call, whatever they were at first."""

import builtins
import contextlib
import math
from unittest import mock

import numpy as np
import pytest
import torch
from plain import assert_as_plain
from torch.nn import functional
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import wick

LAYERS = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.Dropout(1.0), torch.nn.Tanh())
LAYERS.eval().requires_grad_(False)


def function(x, n):
    y = functional.relu(LAYERS(x) * 2) + torch.sin(x).sum() + abs(x) * math.sqrt(n)
    return y + torch.nn.Softsign()(x), x.long() / 2, functional.mse_loss(x.bfloat16(), y.bfloat16())


class NoProducts(TorchFunctionMode):
    def __torch_function__(self, called, types, args=(), kwargs=None):
        return args[0] if "mul" in called.__name__ else called(*args, **kwargs or {})


class NoSines(TorchDispatchMode):
    def __torch_dispatch__(self, called, types, args=(), kwargs=None):
        return args[0] if called is torch.ops.aten.sin.default else called(*args, **kwargs or {})


@contextlib.contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


def doubled(original):
    return lambda *args, **kwargs: original(*args, **kwargs).add(7)


def patch(owner, name):
    return mock.patch.object(owner, name, doubled(getattr(owner, name)))


CHANGES = {
    "function mode": NoProducts,
    "dispatch mode": NoSines,
    "default dtype": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "autocast": lambda: torch.autocast("cuda" if LAYERS[0].weight.is_cuda else "cpu"),
    "inference": torch.inference_mode,
    "training": lambda: setting(LAYERS.train, True, False),
    "hook": lambda: LAYERS[2].register_forward_hook(lambda _, x, y: y + 1),
    "global hook": lambda: modules.register_module_forward_hook(lambda _, x, y: y + 1),
    "global pre-hook": lambda: modules.register_module_forward_pre_hook(lambda _, x: x[0] + 1),
    "torch function": lambda: patch(torch, "sin"),
    "another's function": lambda: mock.patch.object(torch, "sin", torch.cos),
    "functional": lambda: patch(functional, "relu"),
    "beneath functional": lambda: patch(torch, "relu"),
    "method": lambda: patch(torch.Tensor, "sum"),
    "operator": lambda: patch(torch.Tensor, "__mul__"),
    "forward": lambda: patch(torch.nn.Tanh, "forward"),
    "new module's forward": lambda: patch(torch.nn.Softsign, "forward"),
    "call": lambda: patch(torch.nn.Tanh, "__call__"),
    "math": lambda: mock.patch.object(math, "sqrt", lambda n: n + 1),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("comes_first", [False, True])
def test_a_change_is_obeyed(device, change, comes_first, falls_back):
    LAYERS.to(device)
    fused, x = wick.fuse(function), torch.arange(8.0, device=device).view(2, 4) / 4
    for is_changed in [True, False] if comes_first else [False, True, False]:
        changed = CHANGES[change] if is_changed else contextlib.nullcontext
        with changed(), falls_back("", calls=None):
            got, wanted = fused(x, 4.0), function(x, 4.0)
        torch.testing.assert_close(got, wanted, rtol=0.02, atol=1e-3)
    assert_as_plain(function, lambda: (x, 4.0), fused=fused)


def test_a_patched_builtin_and_ufunc():
    fused, x = wick.fuse(lambda x: np.exp(x) + abs(x)), np.array([0.0, -1.0])
    assert_as_plain(fused.__wrapped__, lambda: (x,), fused=fused)
    with mock.patch.object(np, "exp", np.sin):
        assert_as_plain(fused.__wrapped__, lambda: (x,), fused=fused)
    with mock.patch.object(builtins, "abs", np.square):
        got = fused(x * 2)
    assert got[1] == pytest.approx(4 + math.exp(-2))


@pytest.mark.parametrize("mode", [NoProducts, NoSines])
def test_a_mode_reaches_every_position_of_a_total(mode, falls_back):
    fused, x = wick.fuse(lambda x: (x * 3).sin() / wick.total(x)), torch.ones(1)
    with mode(), falls_back("must see"):
        got, wanted = fused([x, x]), (x * 3).sin() / 2
    assert got == [wanted, wanted]


def test_foreach_and_formulas_under_a_function_mode(falls_back):
    x = torch.ones(2)
    with NoProducts(), falls_back("must see", calls=2, warnings_wanted=2):
        assert wick.foreach.mul([x], 2)[0] is x
        assert wick.parse("x * 2 + 1")(x).tolist() == [2, 2]


def test_foreach_and_formulas_under_another_default_dtype(falls_back):
    x = torch.arange(2)
    with setting(torch.set_default_dtype, torch.float64, torch.float32):
        assert wick.foreach.div([x.float()], 2)[0].dtype == torch.float32
        with falls_back("default dtype", calls=2, warnings_wanted=2):
            assert wick.foreach.sqrt([x])[0].dtype == wick.parse("x / 2")(x).dtype == torch.float64


@pytest.mark.parametrize("name", ["signbit", "logical_not", "any", "all"])
def test_a_formula_makes_floats_of_the_default_dtype_from_a_predicate(name, falls_back):
    x = torch.tensor([-1.0, 0.0])
    with setting(torch.set_default_dtype, torch.float64, torch.float32):
        with falls_back("default dtype"):
            result = wick.parse(f"{name}(x) * 0.1")(x)
        torch.testing.assert_close(result, getattr(torch, name)(x) * 0.1, rtol=0, atol=0)


def test_the_default_device(device, falls_back):
    fused = wick.fuse(lambda x: (x + torch.arange(2), x * torch.tensor(2.0)))
    x = torch.ones(2, device=device)
    with torch.device(device):
        assert_as_plain(fused.__wrapped__, lambda: (x,), fused=fused)
    with falls_back("moves a tensor", calls=None):  # Beside a GPU's tensor, eager raises.
        assert_as_plain(fused.__wrapped__, lambda: (x,), fused=fused)
    made = wick.fuse(lambda x: (x + 1, torch.zeros(2)))
    with torch.device("meta"), falls_back("meta"):
        assert [y.device.type for y in made(x)] == [device, "meta"]


def test_a_new_tensor_is_on_the_device_that_it_names(device):
    made = wick.fuse(lambda x: torch.zeros(2, device=x.device))
    assert made(torch.ones(1, device=device)).device.type == device


def test_a_function_of_no_tensors_follows_the_default_dtype(falls_back):
    made = wick.fuse(lambda n: torch.full((2,), n))
    assert made(0.5).dtype == torch.float32
    with setting(torch.set_default_dtype, torch.float64, torch.float32), falls_back("default"):
        assert made(0.5).dtype == torch.float64


def test_deterministic_mode_fills_what_is_empty():
    empty, x = wick.fuse(lambda x: torch.empty_like(x)), torch.ones(2)
    empty(x)
    with setting(torch.use_deterministic_algorithms, True, False):
        for each in (x, x.int(), x.bool()):
            assert_as_plain(empty.__wrapped__, lambda each=each: (each,), fused=empty)


def test_inference_mode(device):
    def update(x):
        return x.add_(1) * 2

    def inferred():
        with torch.inference_mode():
            return (torch.ones(2, device=device),)

    assert_as_plain(update, inferred)
    assert_as_plain(torch.inference_mode()(update), inferred)
    assert_as_plain(lambda x: x * 2, inferred)
    with pytest.raises(RuntimeError, match="inference"):
        wick.foreach.add_(inferred(), 1)


def test_a_cast_with_nothing_to_do_keeps_its_gradient():
    def function(w):
        with torch.no_grad():
            same = w.float()
        return same * 2

    w = torch.ones(1, requires_grad=True)
    wick.fuse(function)(w).backward()
    assert w.grad == 2


@pytest.mark.parametrize("make", [lambda x: x.to("meta"), lambda x: x.to_sparse()])
def test_a_tensor_with_no_dense_memory_runs_eagerly(make, falls_back):
    x = make(torch.ones(2))
    for function in (lambda x: x * 2, lambda x: x * x.ndim):
        with falls_back(""):
            got = wick.fuse(function)(x)
        assert (got.device, got.layout) == (x.device, x.layout)


def test_tensors_on_two_devices(gpu, falls_back):
    def function(near, far, step):
        step += 1
        near.copy_(far * 2)
        return near + 1, far + 1

    with falls_back("", calls=None):
        assert_as_plain(
            function,
            lambda: (torch.ones(2), torch.ones(2, device=gpu), torch.zeros(())),
            fuses=False,
        )
