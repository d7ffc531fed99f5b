"""What is replayed, and when it is recorded. These need no GPU: the programs are only described."""

import operator
import warnings

import pytest
import torch

from wick._compile.program import Call, Program, Value
from wick._compile.replay import Replayer, branching, policy, splitting
from wick._compile.replay.assembly import Sequenced
from wick._compile.replay.stretch import Stretch
from wick._compile.wrapper import link

aten = torch.ops.aten
GPU, OTHER_GPU, CPU = map(torch.device, ("cuda:0", "cuda:1", "cpu"))


@torch.library.custom_op("replay_decisions::custom", mutates_args=())
def custom(x: torch.Tensor) -> torch.Tensor:
    return x + 1


class Builder:
    def __init__(self):
        self.calls, self.inputs, self.count = [], [], 0

    def value(self, device=GPU, size=64, base=None, depends_on_data=False):
        self.count += 1
        return Value(self.count, device, size, base.base if base else self.count, depends_on_data)

    def input(self, *facts):
        self.inputs.append(self.value(*facts))
        return self.inputs[-1]

    def call(self, function, *args, kwargs=None, **facts):
        self.calls.append(Call(function, args, kwargs or {}, (self.value(**facts),)))
        return self.calls[-1].results[0]

    def products(self, x, count=3, **facts):
        for _ in range(count):
            x = self.call(aten.mm.default, x, x, **facts)
        return x

    def program(self, *outputs, kind="inference", result_count=0):
        return Program(
            tuple(self.inputs), tuple(self.calls), outputs, kind, frozenset(), result_count
        )


def pieces_around(middle):
    """The calls in each piece, as a negative number if it is not captured."""
    b = Builder()
    x = b.input()
    y = b.products(x)
    middle(b, x, y)
    b.products(y)
    pieces = splitting.split(b.program())[1]
    return [(stop - start) * (-1 if gpu is None else 1) for start, stop, gpu in pieces]


def attention(op, dropout, tensors):
    return lambda b, x, y: b.call(op.default, *[y] * tensors, kwargs={"dropout_p": dropout})


WHOLE, SPLIT, MOVED_UP = [7], [3, -1, 3], [-1, 6]
MIDDLES = {
    "a convolution": (lambda b, x, y: b.call(aten.convolution.default, y, x), WHOLE),
    "a sort": (lambda b, x, y: b.call(aten.sort.default, y), WHOLE),
    "a view": (lambda b, x, y: b.call(aten.t.default, y, base=y), WHOLE),
    "a size": (lambda b, x, y: b.call(aten.sym_size.int, y, 0, device=None), WHOLE),
    "arithmetic": (lambda b, x, y: b.call(operator.mul, 2, b.input(None), device=None), WHOLE),
    "a scalar of the host's": (lambda b, x, y: b.call(aten.mul.Tensor, y, b.input(CPU)), WHOLE),
    "integer indices": (lambda b, x, y: b.call(aten.index.Tensor, y, [x]), WHOLE),
    "a mask": (lambda b, x, y: b.call(aten.index.Tensor, y, [x], depends_on_data=True), SPLIT),
    "an item": (lambda b, x, y: b.call(aten._local_scalar_dense.default, y, device=None), SPLIT),
    "a download": (lambda b, x, y: b.call(aten._to_copy.default, y, device=CPU), SPLIT),
    "an upload": (lambda b, x, y: b.call(aten._to_copy.default, b.input(CPU)), MOVED_UP),
    "a constant's": (lambda b, x, y: b.call(aten._to_copy.default, torch.ones(2)), MOVED_UP),
    "another GPU": (lambda b, x, y: b.call(aten._to_copy.default, y, device=OTHER_GPU), SPLIT),
    "a solver": (lambda b, x, y: b.call(aten.linalg_inv_ex.default, y), SPLIT),
    "a transform": (lambda b, x, y: b.call(aten._fft_r2c.default, y), SPLIT),
    "noise": (lambda b, x, y: b.call(aten.rand_like.default, y), SPLIT),
    "seeds": (lambda b, x, y: b.call(aten.randint.default, 9, [1]), MOVED_UP),
    "much noise": (lambda b, x, y: b.call(aten.randn.default, [1 << 24], size=1 << 26), SPLIT),
    "attention": (attention(aten._scaled_dot_product_flash_attention, 0.0, 3), WHOLE),
    "its dropout": (attention(aten._scaled_dot_product_flash_attention, 0.1, 3), SPLIT),
    "a saved seed": (attention(aten._scaled_dot_product_flash_attention_backward, 0.1, 6), WHOLE),
    "a seed on the host": (
        attention(aten._scaled_dot_product_efficient_attention_backward, 0.1, 9),
        SPLIT,
    ),
    "a result's storage": (lambda b, x, y: b.call(aten.as_strided.default, y, base=y), WHOLE),
    "an input's storage": (lambda b, x, y: b.call(aten.as_strided.default, x, base=x), MOVED_UP),
    "a custom operator": (lambda b, x, y: b.call(custom._opoverload, b.input(CPU)), SPLIT),
    "a collective": (
        lambda b, x, y: b.call(torch.ops._c10d_functional.all_reduce.default, y),
        SPLIT,
    ),
    "any function": (lambda b, x, y: b.call(print, device=None), SPLIT),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_where_a_program_is_cut(name):
    middle, wanted = MIDDLES[name]
    assert pieces_around(middle) == wanted


def test_draws_keep_their_order():
    b = Builder()
    y = b.products(b.call(aten.rand_like.default, b.products(b.input())))
    b.products(b.call(aten.add.Tensor, y, b.call(aten.randn.default, [2])))
    functions = [x.function for x in splitting.split(b.program())[0].calls]
    assert functions[3:5] == [aten.rand_like.default, aten.randn.default]


def test_draws_are_captured_on_request_unless_they_can_go_first():
    b = Builder()
    y = b.products(b.input())
    seeds = b.call(aten.randint.default, 9, [1])
    b.products(b.call(aten.rand_like.default, y))
    b.call(aten.randn.default, [2])
    b.call(aten.randn.default, [2], device=CPU)
    program, pieces = splitting.split(b.program(), captures_draws=True)
    assert pieces == [(0, 1, None), (1, 9, 0), (9, 10, None)]
    assert program.calls[0].results == (seeds,)


def test_only_what_a_backward_pass_alone_sees_is_lent():
    b = Builder()
    saved, returned, shown = (b.products(b.input(), 1) for _ in range(3))
    b.call(custom._opoverload, shown)
    view = b.call(aten.t.default, returned, base=returned)
    program = b.program(view, saved, returned, shown, kind="forward", result_count=1)
    assert splitting.lendable_values(program) == {saved.number}


def branched(b):
    """Each call's first result by its place in the program, with the side that it is on."""
    names = {x.results[0]: i for i, x in enumerate(b.calls)}

    def describe(call):
        if call.function is branching.join:
            return f"join {call.args[0]}"
        side = call.args[0] if call.function is branching.fork else ""
        return f"{names[call.results[0]]}{side}"

    return ", ".join(map(describe, branching.with_branches(b.program(), "ab")[0].calls))


def test_independent_products_start_together_and_are_joined_before_their_reader():
    b = Builder()
    x, weights = b.input(), [b.input() for _ in range(3)]
    views = (b.call(aten.t.default, w, base=w) for w in weights)
    results = [b.call(aten.mm.default, x, w) for w in views]
    b.call(aten.add.Tensor, results[0], b.call(aten.t.default, results[1], base=results[1]))
    assert branched(b) == "0, 2, 3a, 4, 5b, 1, 6, join a, 7, join b"


@pytest.mark.parametrize("role", ["updates", "donors"])
def test_a_branch_ends_before_its_operand_is_written(role):
    b = Builder()
    x, y = b.input(), b.input()
    b.products(x, 1), b.products(y, 1), b.call(aten.neg.default, x)
    b.calls.append(Call(aten.neg.default, (y,), {}, (b.value(),), **{role: (y,)}))
    assert branched(b) == "1a, 0, 2, join a, 3"


def test_a_product_does_not_start_before_an_update_of_its_operand():
    b = Builder()
    x, y = b.input(), b.input()
    b.products(x, 1)
    b.calls.append(Call(aten.neg_.default, (y,), {}, (b.value(base=y),), updates=(y,)))
    b.products(y, 1)
    assert branched(b) == "0, 1, 2"


def is_replayed(kind="inference", mode=None, options=None, launches=3, size=64, has_sizes=False):
    b = Builder()
    if has_sizes:
        b.input(None)
    program = b.program(b.products(b.input(), launches, size=size), kind=kind)
    return isinstance(Replayer(mode, options or {})(program), Stretch)


@pytest.mark.parametrize(
    "mode, options, serves, trains",
    [
        (None, {}, True, False),
        ("lite", {}, True, False),
        ("reduce-overhead", {}, True, True),
        ("max-autotune", {}, True, True),
        ("max-autotune-no-cudagraphs", {}, False, False),
        (None, {"replay": False}, False, False),
        (None, {"replay": True}, True, True),
        (None, {"triton.cudagraphs": False}, False, False),
    ],
)
def test_modes_and_options(mode, options, serves, trains):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        got = [is_replayed(x, mode, options) for x in ("inference", "forward", "backward")]
    assert got == [serves, trains, trains]


def test_what_is_unknown_is_named():
    with pytest.warns(UserWarning, match="the mode 'fast'"):
        assert is_replayed(mode="fast")
    with pytest.warns(UserWarning, match="the options .'replays'."):
        assert is_replayed(options={"replays": False})


def test_only_a_graph_that_may_be_bound_by_launches_is_replayed():
    assert not is_replayed(launches=2)
    assert not is_replayed(size=8 << 20)
    assert is_replayed(size=8 << 20, mode="reduce-overhead")
    assert is_replayed(size=8 << 20, has_sizes=True)


def test_recordings_that_are_not_replayed_make_the_next_wait():
    ledger, waits = policy.Ledger(), []
    for _ in range(40):
        ledger.add_unpaid(1)
        waits.append(ledger.repeats)
    assert waits[:12] == [2] * 3 + [8] * 4 + [32] * 4 + [128] and waits[-1] == policy.MOST_REPEATS
    ledger.add_unpaid(-40)
    assert ledger.repeats == 2
    for shape in range(9):
        ledger.new_history(shape)
    assert ledger.repeats == 8


def test_shapes_that_have_no_recording_are_forgotten():
    ledger = policy.Ledger()
    ledger.new_history(-1).recordings = ("one",)
    for shape in range(3 * policy.MOST_HISTORIES):
        ledger.new_history(shape)
    assert len(ledger.histories) <= policy.MOST_HISTORIES and ledger.histories[-1].recordings


def test_each_piece_is_handed_the_only_hold_on_what_dies_in_it():
    class Token:
        def __del__(self):
            events.append("freed")

    def note(*_):
        events.append("called")
        return 5

    events, b = [], Builder()
    dying, _, kept = b.input(), b.input(), b.input()
    last = b.call(note, b.call(note, b.call(note, dying)))
    program = b.program(last, None, kept)
    parts = [program.stretch(0, 2), program.stretch(2, 3)]
    run = Sequenced(program, [(x, link(x)) for x in parts])
    assert run([Token(), Token(), "kept"]) == [5, None, "kept"]
    assert events == ["freed", "called", "freed", "called", "called"]
