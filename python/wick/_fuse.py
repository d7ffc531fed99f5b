"""wick.fuse."""

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, overload

from . import _core
from ._differentiable import DifferentiableKernel
from ._dynamo import hidden_from_dynamo, is_dynamo_tracing
from ._eager import run_eagerly
from ._errors import CannotFuse, TraceFailed, message_of
from ._fallback import Fallbacks
from ._kernel import Combiner, Inputs, Kernel
from ._own_frame import OwnFrame
from ._refusals import REFUSALS
from ._tables import parameters_of
from ._trace.captures import Inlined
from ._trace.graph import Options
from ._trace.variant import Tracer, Variant
from ._values import Graph, is_tensor_list

MOST_VARIANTS = MOST_KERNELS = 64
_NOT_PLAIN = list, tuple, _core.Remote


class Fused(Inlined, OwnFrame):
    """A function that runs as fused kernels where it can."""

    def __init__(
        self,
        function: Callable[..., Any],
        strict: bool = False,
        combine: Combiner | None = None,
        name: str = "",
        is_user_code: bool = False,
    ) -> None:
        """`is_user_code` is for the user's function, as against an optimizer's formula."""
        if not callable(function):
            raise TypeError(f"wick.fuse takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._strict, self._combine, self._is_user_code = strict, combine, is_user_code
        name = name or getattr(function, "__qualname__", repr(function))
        self._fallbacks = Fallbacks(name, strict)
        # Both are replaced, not changed, so that threads need no lock. The latest used come first.
        self._variants: tuple[Variant, ...] = ()
        self._kernels: dict[str, Kernel] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if is_dynamo_tracing():
            return functools.partial(self, instance)  # Dynamo cannot make a bound method.
        return types.MethodType(self._as_function, instance)

    @functools.cached_property
    def _as_function(self) -> Callable[..., Any]:
        """Dynamo takes only methods that are made of Python's own functions."""
        return functools.update_wrapper(self.own_caller(), self.__wrapped__, updated=())

    def __reduce__(self) -> Any:
        """By name where it decorates a definition, as the function itself would be."""
        name = getattr(self, "__qualname__", "")
        found: Any = inspect.getmodule(self.__wrapped__)
        for part in name.split("."):
            found = getattr(found, part, None)
        options = self._strict, None, "", self._is_user_code
        return name if found is self else (Fused, (self.__wrapped__, *options))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_tracing():
            return self._for_dynamo([*args, *kwargs.values()])(*args, **kwargs)
        try:
            return self.attempt(args, kwargs)
        except CannotFuse as error:
            reason = message_of(error)
            kinds = error.kinds if isinstance(error, TraceFailed) else None
        self._fallbacks.check_possible(reason, (args, kwargs))
        # Empty lists give a trace no examples, and leave nothing to run.
        is_empty = any(is_tensor_list(x) and not x for x in (*args, *kwargs.values()))
        warns_later = kinds is not None and not self._strict
        if not is_empty and not warns_later:
            self._fallbacks.note(reason, kinds or ())
        result = run_eagerly(self.__wrapped__, args, kwargs, self._names(args, kwargs))
        if not is_empty and warns_later:
            self._fallbacks.note(reason)
        return result

    def _for_dynamo(self, arguments: list[Any]) -> Callable[..., Any]:
        """What stands for it inside torch.compile, where it joins the caller's graph.

        All that this reads becomes a guard, which each compiled call pays for.
        """
        if not self._is_user_code:
            return self._call_outside_graph
        for value in arguments:
            if isinstance(value, _NOT_PLAIN):
                from ._positions import stand_in_for

                return stand_in_for(self.__wrapped__, self._call_outside_graph, arguments)
        return self.__wrapped__

    def _call_outside_graph(self, /, *args: Any, **kwargs: Any) -> Any:
        return hidden_from_dynamo(Fused.__call__)(self, *args, **kwargs)

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any], dry_run: bool = False) -> Any:
        """Runs fused, or raises CannotFuse before anything is written. A dry run only raises."""
        known = self._variants
        if not known or (values := (variant := known[0]).fetch(args, kwargs)) is None:
            variant, values = self._find(args, kwargs, known[1:])
        try:
            return variant.check(values) if dry_run else variant.run(values)
        except REFUSALS as error:
            # No variable may keep an error, whose traceback would keep the call's tensors alive.
            if not variant.may_blame_shortcut(error, values):
                raise variant.verdict(error, values) from None
        careful_ones = [x for x in self._variants if x.facts.is_careful]
        careful, values = self._find(args, kwargs, careful_ones, is_careful=True)
        try:
            return careful.check(values) if dry_run else careful.run(values)
        except REFUSALS as error:
            self._put_first(variant)
            raise careful.verdict(error, values) from None

    def _find(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        candidates: Sequence[Variant],
        is_careful: bool = False,
    ) -> tuple[Variant, Inputs]:
        for variant in candidates:
            values = variant.fetch(args, kwargs)
            if values is not None:
                break
        else:
            _core.refuse_if_watched()  # Raises for this call only, so it leaves no variant.
            options, names = Options(self._is_user_code, is_careful), self._names(args, kwargs)
            variant = Tracer(self.__wrapped__, args, kwargs, names, options).trace(self._kernel)
            values = variant.fetch(args, kwargs)
            if values is None:
                raise CannotFuse("something that it reads is new every time")
        self._put_first(variant)
        return variant, values

    def _put_first(self, variant: Variant) -> None:
        self._variants = (variant, *(x for x in self._variants if x is not variant))[:MOST_VARIANTS]

    def _kernel(
        self,
        graph: Graph,
        tracked: tuple[int, ...],
        unversioned: tuple[int, ...],
        untracked: tuple[int, ...],
    ) -> Kernel:
        if self._combine:
            _check_suits_shards(graph)
        # Unlike ==, this tells 1 from 1.0 and 0.0 from -0.0.
        key = repr((graph, tracked, unversioned, untracked))
        kernel = self._kernels.get(key)
        if kernel is None and self._is_user_code:
            kernel = DifferentiableKernel(graph, self._fallbacks, tracked, unversioned, untracked)
        elif kernel is None:
            kernel = Kernel(graph, tracked, self._combine, unversioned)
        others = [item for item in self._kernels.items() if item[0] != key]
        self._kernels = dict([(key, kernel), *others][:MOST_KERNELS])
        return kernel

    def _names(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        try:
            parameters = list(inspect.signature(self.__wrapped__).parameters.values())
        except ValueError:
            parameters = []
        positional = (x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD)
        named = [name for name in positional if name not in kwargs]
        return [named[i] if i < len(named) else f"args[{i}]" for i in range(len(args))] + [*kwargs]


def _check_suits_shards(graph: Graph) -> None:
    """Only reductions over a whole tensor cross ranks. Any one axis may be the split one."""
    for kind, name, operands in graph[0]:
        if kind != "op":
            continue
        op, _, _, axes = _core.OPERATORS[name.removesuffix("_")]
        given = dict(zip(parameters_of(op), operands, strict=True))
        has_axes = axes and graph[0][given[axes]][:2] != ("constant", None)
        if has_axes or op in ("size", "numel"):
            raise CannotFuse(f"{name} would see only this rank's shard of the tensor")


@overload
def fuse(function: Callable[..., Any], /, *, strict: bool = False) -> Fused: ...
@overload
def fuse(*, strict: bool = False) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, strict: bool = False) -> Any:
    """Makes a function of tensors or arrays run as fused kernels.

    Write it for one tensor, and call it on tensors or on lists of them. What cannot be fused runs
    eagerly, with one warning that gives the reason. With `strict`, it raises CannotFuse instead.
    """
    if function is None:
        return functools.partial(fuse, strict=strict)
    return Fused(function, strict, is_user_code=True)
