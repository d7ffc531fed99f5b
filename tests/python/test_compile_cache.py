"""A graph that was compiled before is loaded, and only if all that decided it is the same."""

import contextlib
import gc
import json
import os
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
from compiling import assert_agrees, compiled, leaf, outcome
from torch._dynamo import compiled_autograd
from torch._functorch import config
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

import wick
from wick import _compile
from wick._compile import cache_key, chunked_loss, group, warm_start

slow = pytest.mark.slow
pytestmark = pytest.mark.usefixtures("fresh_compiler")
CHECKSUM_BYTES = 32


class Cache:
    """A folder of the test's own, and a count of the graphs that were traced."""

    def __init__(self, folder):
        self.folder, self.traced = folder, 0

    def entries(self):
        files = self.folder.glob("*.wick")
        return [x for x in files if x.read_bytes()[CHECKSUM_BYTES:].startswith(pickle.PROTO)]

    @contextlib.contextmanager
    def restarted(self, traces):
        """As in a new process, which must trace that many graphs."""
        torch.compiler.reset()
        group._known.clear()
        torch.manual_seed(2)
        before = self.traced
        yield
        assert self.traced - before == traces


@pytest.fixture
def cache(tmp_path, monkeypatch):
    own = Cache(tmp_path / "cache")
    monkeypatch.setenv("WICK_CACHE_DIR", str(own.folder))
    monkeypatch.setattr(config._config["enable_autograd_cache"], "env_value_force", True)
    original = _compile.compile_observed

    def counted(*args):
        own.traced += 1
        return original(*args)

    monkeypatch.setattr(_compile, "compile_observed", counted)
    return own


def assert_loaded_alike(cache, function, *inputs, is_random=False, **options):
    found = []
    for traces in (1, 0):
        with cache.restarted(traces):
            found.append(outcome(compiled(function, **options), inputs))
    torch.testing.assert_close(*found, rtol=0, atol=0, check_stride=True)
    if not is_random:
        torch.testing.assert_close(found[1], outcome(function, inputs))


def layer(x, weight, count):
    count += 1
    return (x @ weight.T).tanh() * torch.tensor([2.0], device=x.device), x[0]


def test_a_training_graph_is_loaded(cache, device):
    count = torch.zeros((), device=device)
    assert_loaded_alike(cache, layer, leaf(3, 4, device=device), leaf(5, 4, device=device), count)


@slow
def test_the_first_calls_inputs_are_not_kept(cache):
    weight = leaf(4, 4)
    for traces in (1, 0):
        with cache.restarted(traces):
            function, x = compiled(lambda x: (x @ weight).sin()), leaf(3, 4).detach()
            memory = weakref.ref(x.untyped_storage())
            function(x).sum().backward()
            del x
            gc.collect()
            assert memory() is None


def test_a_damaged_entry_costs_only_time(cache):
    x = torch.randn(5)
    assert_agrees(torch.sin, x)
    (entry,) = cache.entries()
    entry.write_bytes(entry.read_bytes()[:-9])
    for traces in (1, 0):
        with cache.restarted(traces):
            assert_agrees(torch.sin, x)


# ---- What is served ----


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


region = torch.compiler.nested_compile_region(lambda x: (x * x).tanh())
SERVED = {
    "branch": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    "region": lambda x: region(region(x)),
    "checkpoint": lambda x: checkpoint(lambda y: (y @ y).sigmoid(), x, use_reentrant=False),
    "function": Doubled.apply,
    "pool": lambda x: functional.max_pool2d(x[None], 2),
    "scatter": lambda x: x.index_add(0, x.argmax(1), x.cos()),
    "mask": lambda x: x[x > 0].exp(),
    "attention": lambda x: functional.scaled_dot_product_attention(*[x[None, None]] * 3),
}


@slow
@pytest.mark.parametrize("name", SERVED)
def test_each_kind_of_graph_is_loaded(cache, device, name):
    assert_loaded_alike(cache, SERVED[name], leaf(6, 6, device=device))


@slow
def test_random_numbers_are_the_same_when_loaded(cache, device):
    def function(x):
        noisy = checkpoint(lambda y: y * torch.rand_like(y), x, use_reentrant=False)
        return functional.dropout(noisy, 0.5)

    assert_loaded_alike(cache, function, leaf(9, 9, device=device), is_random=True)


@slow
def test_a_loss_in_chunks_is_loaded(cache):
    def loss(hidden, weight, target):
        return functional.cross_entropy(hidden @ weight.T, target)

    inputs = leaf(512, 4), leaf(4200, 4), torch.randint(4200, (512,))
    assert_loaded_alike(cache, loss, *inputs)
    assert chunked_loss.RowGraph.__module__.encode() in cache.entries()[0].read_bytes()


@slow
def test_a_loaded_graph_has_the_guards_that_tracing_added(cache, device, monkeypatch):
    def ask_about_the_length(graph):
        examples = (x.meta["val"] for x in graph.find_nodes(op="placeholder"))
        return bool(next(x for x in examples if isinstance(x, torch.Tensor)).shape[0] < 15)

    monkeypatch.setattr(_compile, "merge_equal_nodes", ask_about_the_length)
    for traces in (2, 0):
        torch._dynamo.utils.counters.clear()
        with cache.restarted(traces):
            run = compiled(lambda x: x.cos().view(-1, 1), dynamic=True)
            for length in (12, 4, 21, 16):
                x = leaf(length, device=device)
                torch.testing.assert_close(run(x), x.cos().view(-1, 1))
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2


@slow
def test_a_loaded_graph_can_be_retained_and_traced_by_compiled_autograd(cache):
    def function(x):
        return functional.max_pool2d((x @ x).tanh()[None], 2).sum()

    x = leaf(200, 200)
    (wanted,) = torch.autograd.grad(function(x), x)
    for traces in (1, 0):
        with cache.restarted(traces):
            loss = compiled(function)(x)
            for _ in range(2):
                torch.testing.assert_close(
                    torch.autograd.grad(loss, x, retain_graph=True), (wanted,)
                )
            x.grad = None
            with compiled_autograd._enable(lambda graph: graph):
                loss.backward()
            torch.testing.assert_close(x.grad, wanted)


@slow
def test_a_loaded_graph_reports_a_bad_index_and_updates_nothing(cache):
    def function(table, index, total):
        table[index[:1]] = 1.0
        total += table[index].sum()

    for traces in (1, 0):
        table, total = torch.zeros(1 << 17), torch.zeros(())
        with cache.restarted(traces), pytest.raises(wick.OutOfRange):
            compiled(function)(table, torch.tensor([0, 1 << 17]), total)
        assert not table.any() and not total


@slow
def test_a_loaded_graph_updates_the_tensors_of_its_own_process(cache):
    """Dynamo makes a tensor whose address it guards an attribute of the graph, and no input."""
    for traces in (1, 0):
        total, x = torch.randn(4) + traces, torch.rand(4)
        torch._dynamo.mark_static_address(total, guard=True)
        wanted = total + x
        with cache.restarted(traces):
            compiled(lambda a, b: a.add_(b))(total, x)
        torch.testing.assert_close(total, wanted)


@slow
def test_a_loaded_group_can_fall_back(cache, falls_back, monkeypatch):
    x = leaf(4, 5)
    assert_agrees(lambda x: x.T.softmax(0), x)
    monkeypatch.setattr(group.Group, "compile", lambda self: None)
    with cache.restarted(0), falls_back("has not been compiled", calls=None):
        assert_agrees(lambda x: x.T.softmax(0), x)


@slow
def test_an_entry_holds_nothing_of_the_trace(cache):
    assert_agrees(layer, leaf(3, 4), leaf(5, 4), torch.zeros(()), dynamic=True)
    stored = cache.entries()[0].read_bytes()
    assert b"FakeTensor" not in stored and b"torch.fx.node" not in stored


# ---- The key ----


def attend(x):
    return functional.scaled_dot_product_attention(x, x, x) + torch.ones(1)


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture
def key_of():
    """Of the graph of a call, which is not compiled."""

    def find(function, *inputs, **options):
        keys = []

        def backend(module, examples):
            keys.append(cache_key.key_of(module, examples, torch._guards.TracingContext.get()))
            return module.forward

        torch.compiler.reset()
        torch.compile(function, backend=backend, fullgraph=True, **options)(*inputs)
        return keys[0]

    return find


@slow
def test_the_key_tells_settings_apart(key_of, monkeypatch):
    x = torch.randn(1, 1, 4, 8)
    keys = [key_of(attend, x)]
    assert key_of(attend, torch.randn_like(x)) == keys[0]
    for setting in (
        torch.no_grad,
        lambda: torch.autocast("cpu", torch.bfloat16),
        lambda: torch.autocast("cpu", torch.float16),
        lambda: default_dtype(torch.float64),
        lambda: sdpa_kernel(SDPBackend.MATH),
        lambda: config.patch(activation_memory_budget=0.5),
        lambda: torch.backends.cudnn.flags(enabled=True, allow_tf32=True),
        lambda: torch.compiler.config.patch(cache_key_tag="other"),
    ):
        with setting():
            keys.append(key_of(attend, x))
    monkeypatch.setattr(cache_key, "_code", lambda: "another build")
    keys.append(key_of(attend, x))
    assert len(set(keys)) == len(keys)


@slow
def test_the_key_tells_graphs_and_inputs_apart(key_of):
    x, y, memory = torch.randn(4, 4), torch.randn(4, 4), torch.randn(8, 4)
    static, bounded = x.clone(), x.clone()
    torch._dynamo.mark_static_address(static)
    torch._dynamo.mark_dynamic(bounded, 0, min=3, max=9)

    def scaled(number):
        return lambda a, b: a.sum() * number + b

    keys = [key_of(scaled(number), x, y) for number in (1, 1.0, True, 0.0, -0.0)]
    firsts = (
        x.T,
        x.double(),
        x[:2],
        x.clone().requires_grad_(),
        torch.nn.Parameter(x),
        static,
        bounded,
    )
    keys += [key_of(scaled(1), first, y) for first in firsts]
    keys += [key_of(scaled(1), memory[:4], memory[:4]), key_of(scaled(1), memory[:4], y)]
    keys += [key_of(scaled(1), memory[:rows], y, dynamic=True) for rows in (5, 6)]
    assert len(set(keys)) == len(keys)


@slow
def test_a_changed_gradient_of_a_custom_operator_is_used(cache):
    @torch.library.custom_op("wick_tests::halved", mutates_args=())
    def halved(x: torch.Tensor) -> torch.Tensor:
        return x / 2

    halved.register_fake(torch.empty_like)
    for factor in (0.5, 3.0):
        halved.register_autograd(lambda _, gradient, factor=factor: gradient * factor)
        with cache.restarted(1):
            assert_agrees(lambda x: halved(x).sin(), leaf(3))
    for traces in (1, 0):
        with cache.restarted(traces), torch.no_grad():
            assert_agrees(lambda x: halved(x).sin(), torch.randn(3))


@slow
def test_a_changed_rule_is_used_though_the_graph_itself_asks_for_it(cache):
    @torch.library.custom_op("wick_tests::copied", mutates_args=())
    def copied(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    @torch.enable_grad()
    def with_gradient(x):
        return copied(x) + 1

    copied.register_fake(torch.empty_like)
    for factor in (2, 3):
        copied.register_autograd(lambda _, gradient, factor=factor: gradient * factor)
        x = leaf(1)
        with cache.restarted(1), torch.no_grad():
            result = compiled(with_gradient)(x)
        assert torch.autograd.grad(result, x)[0] == factor
    for factor in (2, 3):
        copied.register_vmap(lambda _, axes, x, factor=factor: (x * factor, axes[0]))
        with cache.restarted(1), torch.no_grad():
            assert compiled(torch.vmap(lambda x: copied(x)))(torch.ones(1)) == factor


@slow
def test_a_function_that_dynamo_does_not_look_into_is_traced_again(cache):
    factors = []

    @torch.compiler.allow_in_graph
    def scaled(x):
        return x * factors[-1]

    for factor in (2, 3):
        factors.append(factor)
        with cache.restarted(1):
            assert_agrees(lambda x: scaled(x), torch.randn(3))


@slow
def test_updated_inputs_that_overlap_are_not_given_the_graph_of_those_that_do_not(cache):
    def function(a, b):
        a.mul_(2)
        return a + b

    compiled(function)(torch.ones(4), torch.ones(6)[2:])
    for traces in (1, 0):
        memory, wanted = torch.ones(6), torch.ones(6)
        with cache.restarted(traces):
            got = compiled(function)(memory[:4], memory[2:])
        torch.testing.assert_close(got, function(wanted[:4], wanted[2:]))


@slow
def test_a_region_that_updates_its_input_survives_a_restart(cache):
    """With PyTorch 2.11 its program holds a schema that would come back in part, so it is traced
    again. With 2.16 it is stored.
    """
    count = torch.compiler.nested_compile_region(lambda x, total: x * total.add_(1))
    for traces in 1, int(torch.__version__ < (2, 12)):
        with cache.restarted(traces), torch.no_grad():
            assert_agrees(lambda x, total: count(x, total), torch.randn(3), torch.zeros(3))


@slow
def test_flex_attention_is_not_stored(key_of):
    with pytest.raises(Exception, match="it calls flex_attention"):
        key_of(flex_attention, *[torch.randn(1, 1, 16, 16)] * 3)


# ---- The folder ----


@slow
def test_an_entry_that_cannot_be_read_is_replaced(cache, monkeypatch):
    x = torch.randn(5)
    with monkeypatch.context() as patch:
        patch.setattr(warm_start, "dumps", lambda _: b"\x80\x05cwick\nnothing\n.")
        assert_agrees(torch.sin, x)
    assert len(cache.entries()) == 1
    for traces in (1, 0):
        with cache.restarted(traces):
            assert_agrees(torch.sin, x)


@slow
def test_a_folder_that_others_can_write_to_is_not_read(cache):
    x = torch.randn(5)
    assert_agrees(torch.sin, x)
    cache.folder.chmod(0o777)
    with cache.restarted(1):
        assert_agrees(torch.sin, x)


@slow
def test_pytorchs_switch_turns_it_off(cache):
    with torch.compiler.config.patch(force_disable_caches=True):
        assert_agrees(torch.sin, torch.randn(5))
    assert not cache.entries()


@slow
def test_a_loaded_graph_is_freed(cache):
    for traces in (1, 0):
        with cache.restarted(traces):
            assert_agrees(lambda x: x.sinh(), leaf(3))
    assert group._known
    torch.compiler.reset()
    gc.collect()
    assert not group._known


SCRIPT = """
import json, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.LayerNorm(8), torch.nn.GELU())
x = torch.randn(6, 4)
torch._dynamo.mark_dynamic(x, 0)
torch.compile(model, backend="wick")(x).square().sum().backward()
hits = torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]
print(json.dumps([hits, model[0].weight.grad.tolist()]))
"""


@slow
def test_a_later_process_loads_what_two_stored_at_once(cache, tmp_path):
    def start(seed):
        settings = {"TORCHINDUCTOR_AUTOGRAD_CACHE": "1", "PYTHONHASHSEED": str(seed)}
        settings["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "inductor")
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | settings)

    def finish(process):
        return json.loads(process.communicate(timeout=300)[0])

    (_, first), (_, second) = map(finish, [start(1), start(2)])
    assert finish(start(3)) == [1, first] and second == first
    assert len(cache.entries()) == 1 and not (tmp_path / "inductor" / "aotautograd").exists()
