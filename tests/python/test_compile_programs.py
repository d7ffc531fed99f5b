"""A compiled graph as plain data, and the extension's way of running it."""

import operator
import sys
import weakref

import pytest
import torch
from compiling import compiled

import wick
from wick import _core
from wick._compile.program import Call, Program, Value
from wick._compile.views import ViewChain
from wick._compile.wrapper import link

aten = torch.ops.aten
A, B, C, D = map(Value, range(4))


def test_values_are_found_in_every_kind_of_argument():
    def echo(*args, **kwargs):
        return args, kwargs

    call = Call(echo, ([A, 1], slice(A, B), {"b": (B,)}), {"key": [B]}, (C, D), is_unpacked=True)
    inputs = [3, 4]
    outputs = link(Program((A, B), (call,), [C, D, None]))(inputs)
    assert outputs == [([3, 1], slice(3, 4), {"b": (4,)}), {"key": [4]}, None]
    assert inputs == []


def test_values_are_freed_at_their_last_use_and_when_a_call_raises():
    inputs = [torch.ones(1) for _ in range(3)]
    watched = list(map(weakref.ref, inputs))
    alive = []

    def look(*_):
        alive.append([x() is not None for x in watched])

    calls = [Call(look, (x,), {}, (None,)) for x in (A, 0)]
    calls += [Call(operator.truediv, (1, 0), {}, (D,))]
    with pytest.raises(ZeroDivisionError):
        link(Program((A, B, C), tuple(calls), (B, D)))(inputs)
    look()
    assert alive == [[True, True, False], [False, True, False], [False] * 3]


def test_stretches_give_what_the_whole_does():
    calls = Call(operator.neg, (A,), {}, (B,)), Call(operator.mul, (B, B), {}, (C,))
    whole = Program((A,), (*calls, Call(operator.sub, (C, A), {}, (D,))), (D,))
    first, second = whole.stretch(0, 2), whole.stretch(2, 3)
    assert (first.inputs, first.outputs, second.inputs) == ((A,), (C,), (C, A))
    assert link(second)([*link(first)([5]), 5]) == link(whole)([5]) == (20,)


def test_malformed_steps_are_refused():
    for operands, results in (((1,), ()), ((-2,), ()), ((0,), (-1,))):
        with pytest.raises(wick.InvalidArgument, match="malformed"):
            _core.Program(((abs, operands, -1, results, False, None, ()),), (None,), 1, 1, 0)
    with pytest.raises(TypeError, match="has 1 inputs"):
        link(Program((A,), (), A))([])


def test_a_chain_of_views_follows_its_tensor_and_its_numbers():
    chain = ViewChain((Call(aten.slice.Tensor, (0, A), {}, ()), Call(aten.t.default, (), {}, ())))
    memory = torch.arange(48.0).view(8, 6)
    bases = memory[:4], memory[4:], memory[::2], memory.T, memory[:0], memory.to(torch.uint16)
    for base in bases:
        for start in (1, 1, 3, 9):
            view, wanted = chain(base, start), base[start:].T
            torch.testing.assert_close(view, wanted, check_stride=True)
            assert view.storage_offset() == wanted.storage_offset()
    with pytest.raises(RuntimeError, match="<= 2 dimensions"):
        chain(torch.ones(2, 2, 2), 0)


@pytest.mark.slow
def test_groups_views_and_products_run_no_python(fresh_compiler):
    def layers(count):
        def function(x, weight):
            for _ in range(count):
                x = torch.nn.functional.linear(x, weight).tanh()
            return x

        return function

    def python_calls(function):
        run, events = compiled(function, dynamic=True), []
        inputs = torch.ones(3, 7, 5), torch.ones(5, 5)
        for _ in range(2):
            run(*inputs)
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            run(*inputs)
        finally:
            sys.setprofile(None)
        torch.compiler.reset()
        return events.count("call")

    assert python_calls(layers(2)) == python_calls(layers(6))
