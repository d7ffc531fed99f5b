"""Stores what AOTAutograd and the passes make of Dynamo's graph, so that later processes skip both.

An entry is that of PyTorch's AOTAutogradCache, which makes it and rebuilds its wrappers and guards
from it. It has wick's key and wick's programs, and lies in wick's cache. PyTorch's own folder is in
/tmp by default, where another user may have made it, and reading an entry runs what it says.
"""

import contextlib
import dataclasses
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.utils import counters
from torch._functorch import config
from torch._functorch._aot_autograd import autograd_cache, graph_compile
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._guards import TracingContext
from torch.fx import GraphModule

from .. import _core
from .._dynamo import hidden_from_dynamo
from .cache_key import NotStored, key_of, tensors_held_by
from .pickling import Deferred, dumps
from .program import Program
from .wrapper import Wrapper

Runner = Callable[[Program], Wrapper]


def _note(words: str) -> None:
    _core.log("cache", words)


def _gist(error: Exception) -> str:
    return str(error) if isinstance(error, NotStored) else f"{type(error).__name__}: {error}"


class _Half(NamedTuple):
    """What an entry asks of its forward or backward pass."""

    program: Program
    backward_state_indices: Any
    num_symints_saved_for_bw_: Any

    def load(self, _: Any) -> Program:
        return self.program

    def post_compile(self, program: Program, given: dict[str, Any]) -> Any:
        run = given["runner"](program)
        # Autograd calls it, outside the forward pass's own shield from Dynamo.
        return hidden_from_dynamo(run) if program.kind == "backward" else run


@contextlib.contextmanager
def _replaced(owner: Any, name: str, ours: Callable[..., Any]) -> Iterator[None]:
    """On this thread alone, since another may be compiling a backward pass for Inductor."""
    kept, theirs, thread = vars(owner)[name], getattr(owner, name), threading.get_ident()

    def either(*args: Any, **kwargs: Any) -> Any:
        return (ours if threading.get_ident() == thread else theirs)(*args, **kwargs)

    setattr(owner, name, either)
    try:
        yield
    finally:
        setattr(owner, name, kept)


def _require_cache(module: GraphModule, context: Any) -> None:
    if not autograd_cache.should_use_local_autograd_cache() or not _core.has_cache():
        raise NotStored("the cache is off")
    if autograd_cache.should_bundle_autograd_cache():
        raise NotStored("PyTorch is set to bundle its entries")
    if context is None or "dynamo_compile_id" not in module.meta or context.fakify_first_call:
        raise NotStored("it is not a whole graph of Dynamo's")
    if any(x for name, x in config.get_config_copy().items() if name.endswith("_cross_ranks")):
        raise NotStored("the ranks compile together")


class Entry:
    """The place of one of Dynamo's graphs in the cache. Whatever goes wrong with it is a miss."""

    def __init__(self, module: GraphModule, inputs: Sequence[Any]) -> None:
        self._inputs, self._held = list(inputs), tensors_held_by(module)
        context: Any = TracingContext.try_get()
        self._context = context
        self._name = f"graph {module.meta.get('dynamo_compile_id')}"
        self._programs: dict[str, Program] = {}
        self._key = ""
        self._old_guards = 0  # How many there were before tracing.
        try:
            _require_cache(module, self._context)
            self._key = key_of(module, inputs, self._context)
        except Exception as error:
            _note(f"{self._name} is not stored: {_gist(error)}")

    def load(self, runner: Runner) -> Callable[..., Any] | None:
        # Only the passes can tell what these topics ask for.
        is_logged = _core.log("groups") or _core.log("breaks")
        stored = _core.cache_get(self._key) if self._key and not is_logged else None
        if stored is None:
            return None
        try:
            entry = pickle.loads(stored)
            run = entry.wrap_post_compile(
                self._inputs, entry.sanitized_aot_config, {"runner": runner}
            )
        except Exception as error:
            _note(f"{self._name} cannot be loaded: {_gist(error)}")
            return None
        _note(f"{self._name} is loaded")
        counters["aot_autograd"]["autograd_cache_hit"] += 1
        held = self._held
        return hidden_from_dynamo(lambda *inputs: run([*held, *inputs]))

    @contextlib.contextmanager
    def storing(self, runner: Runner) -> Iterator[Runner]:
        """Stores the graph that is compiled within, whose programs must go to what this gives."""
        if not self._key:
            yield runner
            return

        # The compiled graph keeps this function, which so must not hold the first call's inputs.
        programs = self._programs

        def noted(program: Program) -> Wrapper:
            run: Any = runner(program)
            programs[program.kind] = program
            run._fx_graph_cache_key = "wick"  # Without one, PyTorch makes no entry.
            return run  # type: ignore[no-any-return]

        self._old_guards = len(self._context.fake_mode.shape_env.guards)
        with (
            # An entry has both passes. The backward one is otherwise compiled at its first call.
            config.patch(force_autograd_cache=True, force_non_lazy_backward_lowering=True),
            _replaced(autograd_cache, "autograd_cache_key", lambda *_, **__: (self._key, [])),
            _replaced(AOTAutogradCache, "_lookup", lambda *_, **__: None),
            _replaced(AOTAutogradCache, "save", self._save),
            _replaced(graph_compile, "serialize_graph_module", lambda module: module),
        ):
            yield noted

    def _save(self, _: str, entry: Any, **__: Any) -> None:
        try:
            self._require_stored_guards()
            _core.cache_put(self._key, dumps(self._with_programs(entry)))
        except Exception as error:
            _note(f"{self._name} is not stored: {_gist(error)}")
            return
        _note(f"{self._name} is stored")
        counters["aot_autograd"]["autograd_cache_saved"] += 1

    def _require_stored_guards(self) -> None:
        """An entry has only the guards on the integers among the inputs."""
        if self._context.guards_context.aotautograd_guards:
            raise NotStored("it updates an input that shares its memory with another")
        integers = (x.node._expr for x in self._inputs if isinstance(x, torch.SymInt))
        symbols = {x for integer in integers for x in integer.free_symbols}
        guards = self._context.fake_mode.shape_env.guards[self._old_guards :]
        if any(not x.expr.free_symbols <= symbols for x in guards):
            raise NotStored("it depends on a number that is not one of its inputs")

    def _with_programs(self, entry: Any) -> Any:
        forward = self._programs.get("forward") or self._programs["inference"]
        changes: dict[str, Any] = {"compiled_fw": _Half(forward, None, None)}
        if theirs := entry.compiled_bw:
            counts = theirs.backward_state_indices, theirs.num_symints_saved_for_bw_
            changes["compiled_bw"] = _Half(self._programs["backward"], *counts)
            # Compiled autograd traces the backward graph again.
            changes["serialized_bw_module"] = Deferred(dumps(entry.serialized_bw_module))
        texts = (x.name for x in dataclasses.fields(entry) if x.name.endswith("_str"))
        return dataclasses.replace(entry, **changes, **dict.fromkeys(texts))
