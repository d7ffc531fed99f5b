"""Any function of PyTorch's, as the calls of ATen that PyTorch itself makes of it.

The function runs on placeholders. Each call that it dispatches is recorded if the engine has that
operator, and is otherwise taken apart, by ATen's own definition or by the back end's list of
decompositions. So wick.fuse knows what the back end knows, with no table of its own.
"""

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .._aten.calls import arguments_of, aten, is_random
from .._aten.corrections import corrections_of
from .._aten.differentiable import differentiable_pieces
from .._aten.miniatures import error_of, run_on_miniatures
from .._errors import CannotFuse, InvalidArgument, TraceFailed, forgiven, noticed
from .._tables import operators_with
from .._values import is_numpy_number, map_tree
from .composites import HANDLERS, items_of, unset_value
from .dtypes import conditions_of
from .graph import Detail, Trace
from .modes import check_device, has_autocast
from .numbers import Number
from .overloads import as_wick_operator, functional_twin, is_composite
from .placeholders import (
    QUESTIONS,
    Placeholder,
    examples_of,
    guard_orders,
    guard_short_axes,
    symbols_of,
)
from .recording import StandIn, record, require
from .symbolic import Assumptions, symbolic
from .symbols import Tensor, apply, constant_tensor
from .updates import check_reads_no_view_of, count_updates, update

_AUTOCASTS = {"cpu": DispatchKey.AutocastCPU, "cuda": DispatchKey.AutocastCUDA}
_SPLITS, _RANDOM = operators_with("VIEW", "GIVES_LIST"), operators_with("RANDOM")
# PyTorch's own pieces of these would check no class, or draw in a way that wick cannot.
_HANDLED = ("one_hot", "dropout", "dropout_", "native_dropout")
_PARTS = ("real", "imag", "conj")
# What stands for each of the operators that leave their elements unset.
_FILLED = {"empty": aten.full, "empty_like": aten.full_like, "new_empty": aten.new_full}


def call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Some of PyTorch's code takes no symbolic numbers, and then gets this call's plain ones."""
    if torch._C._is_any_autocast_enabled():
        trace.guards.pin(trace.guards.apply(torch.get_autocast_dtype, trace.device().type))
    updates = count_updates(trace)
    try:
        with forgiven():
            return _Recorder(trace, Assumptions(trace)).call(function, args, kwargs)
    except Exception as error:
        is_final = type(error) in (CannotFuse, InvalidArgument)
        if is_final or count_updates(trace) != updates:
            raise _as_refusal(error) from None
    trace.detail = Detail.SIZES
    try:
        return _Recorder(trace, None).call(function, args, kwargs)
    except Exception as error:
        raise _as_refusal(error) from None


def _as_refusal(error: Exception) -> Exception:
    """The placeholders may be to blame for any other error, so the function must not handle it."""
    if isinstance(error, CannotFuse | InvalidArgument):
        return noticed(error)
    return TraceFailed(f"{type(error).__name__}: {error}", (type(error),))


class _Recorder(TorchDispatchMode):
    def __init__(self, trace: Trace, assumptions: Assumptions | None) -> None:
        """With no assumptions, PyTorch sees plain numbers, and later calls are held to those."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._trace, self._assumptions = trace, assumptions
        self._name = ""  # Of the function that the user called.
        # Dispatching to a mode turns autocast off, so it is turned on again for ATen's pieces.
        self._autocast_keys = [key for x, key in _AUTOCASTS.items() if torch.is_autocast_enabled(x)]
        self._autocasts = bool(self._autocast_keys)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operator would import Dynamo, which takes seconds.

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = map_tree(self._shown, (args, kwargs))
        updates, name = count_updates(self._trace), function.__name__
        self._name = name
        with self._watching(self._autocasts):
            result = function(*args, **kwargs)
        # Anything else was the function's answer or its effect, and a later call would lack that.
        results = tree_leaves(result)
        is_done = results and all(type(x) is Placeholder and not x.requires_grad for x in results)
        is_update = name.endswith("_") and not name.endswith("__")
        if not is_done or (is_update and count_updates(self._trace) == updates):
            raise CannotFuse(f"{name} is not an operator that wick fuses")
        if self._assumptions and self._assumptions.are_of_sizes:
            guard_short_axes(self._trace)
        symbols = symbols_of(result)
        fields = getattr(result, "__match_args__", None)
        return _named_tuple(type(result).__name__, fields)(*symbols) if fields else symbols

    @contextlib.contextmanager
    def _watching(self, autocasts: bool) -> Iterator[None]:
        """Below autograd, an operator arrives whole, before ATen has taken it apart."""
        outer, self._autocasts = self._autocasts, autocasts
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch._C._AutoDispatchBelowADInplaceOrView())
            for key in self._autocast_keys if autocasts else ():
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
            stack.enter_context(self)
            stack.callback(setattr, self, "_autocasts", outer)
            yield

    # ---- Between symbols and what PyTorch sees ----

    def _shown(self, value: Any) -> Any:
        if isinstance(value, StandIn):
            return map_tree(self._shown, value.wick_contents())
        if isinstance(value, Number):
            return symbolic(self._assumptions, value) if self._assumptions else value.concrete()
        if not isinstance(value, Tensor):
            return value.item() if is_numpy_number(value) else value
        if value.is_array or value.is_number:
            raise CannotFuse("it gives PyTorch an array, or a number read from a tensor")
        return self._placeholder(value)

    def _placeholder(self, symbol: Tensor) -> Placeholder:
        return Placeholder.of(symbol, self._assumptions)

    # ---- Dispatching ----

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if name in QUESTIONS:
            return QUESTIONS[name](*args, **kwargs)
        if op is aten.lift_fresh.default:
            if self._assumptions and self._assumptions.gave_plain_number:
                raise TraceFailed("torch.tensor keeps only 32 bits of a symbolic number")
            made = constant_tensor(self._trace, args[0], is_of_literals=True)
            return self._placeholder(made)
        if op is aten.detach_.default and not args[0].symbol.is_writable:
            return args[0]  # This is how torch.tensor ends.
        if name in _FILLED and "out" not in kwargs:
            return self._filled(name, args, kwargs)
        if name in _HANDLED and op.namespace == "aten":
            given = symbols_of(arguments_of(op, args, kwargs)).values()
            return map_tree(self._placeholder, HANDLERS[name](self._trace, name, *given))
        if name == "tensordot" and not args[0].is_floating_point():
            # On placeholders it does without the product, whose kernels lack most other dtypes.
            raise CannotFuse("tensordot is fused only on real floats")
        has_pieces = op.namespace == "aten" and is_composite(op)
        if found := as_wick_operator(op, args, kwargs):
            start = len(self._trace.nodes)
            try:
                with forgiven():
                    return self._record(op, args, kwargs, *found)
            except CannotFuse as error:
                if not _drop_refused(self._trace, found[0], start) or not has_pieces:
                    raise noticed(error) from None
        if has_pieces:
            with self._watching(self._autocasts and not has_autocast(name, self._device)):
                return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if op in differentiable_pieces() and not op._schema.is_mutable:
            return self._decompose(op, args, kwargs)
        if twin := functional_twin(op):
            return self._write(twin, args, kwargs)
        cause = "" if name == self._name else f", since it calls {name}"
        raise CannotFuse(f"{self._name} is not an operator that wick fuses{cause}")

    @property
    def _device(self) -> str:
        return str(self._trace.device().type)

    def _filled(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        options = {key: x for key, x in kwargs.items() if key != "memory_format"}
        dtype = torch.get_default_dtype() if name == "empty" else args[0].dtype
        options["dtype"] = kwargs.get("dtype") or dtype
        value, layout = unset_value(self._trace, options["dtype"]), kwargs.get("memory_format")
        with self._watching(autocasts=False):
            made = _FILLED[name](*args, value, **options)
            keeps_layout = layout in (None, torch.preserve_format)
            return made if keeps_layout else made.contiguous(memory_format=layout)

    def _record(self, op: Any, args: Any, kwargs: Any, name: str, operands: dict[str, Any]) -> Any:
        trace = self._trace
        if name in _RANDOM or (is_random(op) and not is_composite(op)):
            raise CannotFuse(f"{name} draws from PyTorch's generator")
        if not is_composite(op) and (error := error_of(op, *examples_of((args, kwargs)))):
            raise TraceFailed(error)
        for condition in conditions_of(trace, name.removesuffix("_"), (), operands):
            require(condition)
        self._check_options(arguments_of(op, args, kwargs), name, operands)
        first = operands.pop(next(iter(operands)))
        if name.endswith("_"):
            update(name, first, **operands)
            return args[0]
        results: Any
        if name in _SPLITS or name in _PARTS:
            results = HANDLERS[name](trace, name, first, **operands)
            results = list(results) if name in _SPLITS else results
        elif (count := len(op._schema.returns)) > 1:
            like = first if isinstance(first, Tensor) else args[0].symbol
            results = tuple(items_of(like, record(trace, name, first, **operands), count))
        else:
            results = apply(trace, name, first, **operands)
        return map_tree(self._placeholder, results)

    def _check_options(self, given: dict[str, Any], name: str, operands: dict[str, Any]) -> None:
        """The engine drops these, since they mean nothing to a graph."""
        if given.get("pin_memory") or given.get("layout") not in (None, torch.strided):
            raise CannotFuse("it makes a tensor that is pinned or sparse")
        is_new = "device" in given and not any(map(torch.is_tensor, given.values()))
        device = given.get("device") or ("cpu" if is_new else None)
        is_scalar = is_new and (name == "scalar_tensor" or operands.get("size") in ([], ()))
        if device and not (is_scalar and str(device) == "cpu"):  # Such a tensor goes with any.
            check_device(self._trace, device)

    def _decompose(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Its results get the dtypes and layouts that eager's kernel gives them."""
        guard_orders(self._trace)
        wanted = run_on_miniatures(op, *examples_of((args, kwargs)))
        if wanted.error:
            raise TraceFailed(wanted.error)
        with self._watching(autocasts=False):
            traced = differentiable_pieces()[op](*args, **kwargs)
        if traced is NotImplemented:
            raise CannotFuse(f"{op.overloadpacket.__name__} is not fused with these arguments")
        results = list(traced) if isinstance(traced, list | tuple) else [traced]
        for index, (dtype, order) in enumerate(corrections_of(examples_of(traced), wanted)):
            if dtype or order:
                results[index] = self._placeholder(_as_wanted(results[index].symbol, dtype, order))
        return tuple(results) if isinstance(traced, list | tuple) else results[0]

    def _write(self, twin: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        """An operator that works in place, or has an `out`, as the plain one and then a copy."""
        options = dict(kwargs)
        target = options.pop("out") if "out" in options else args[0]
        check_reads_no_view_of(target.symbol, symbols_of((args, options)))
        with self._watching(autocasts=False):
            result = twin(*args, **options)
            if result.dtype != target.dtype or result.shape != target.shape:
                raise TraceFailed(f"the result of {twin} does not fit the tensor that it updates")
        update("copy_", target.symbol, result.symbol.apply("clone"))
        return target


def _drop_refused(trace: Trace, name: str, start: int) -> bool:
    """Blanks a call that the engine has refused, and its results, unless it is an update."""
    if name.endswith("_"):
        return False
    dropped: set[int] = set()
    for index in range(start, len(trace.nodes)):
        kind, detail, operands = trace.nodes[index]
        if (kind, detail) == ("op", name) or dropped.intersection(operands):
            trace.nodes[index] = "constant", None, ()
            dropped.add(index)
    trace.promotions = [x for x in trace.promotions if x[0] not in dropped]
    return True


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """In place of one of torch.return_types, which a trace could not build again."""
    return collections.namedtuple(name, fields)


def _as_wanted(x: Tensor, dtype: Any, order: list[int] | None) -> Tensor:
    if dtype:
        x = x.apply("to", dtype)
    if not order:
        return x
    dense = x.apply("permute", order).apply("contiguous")
    return dense.apply("permute", [order.index(axis) for axis in range(len(order))])
