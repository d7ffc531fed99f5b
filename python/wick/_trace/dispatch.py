"""Any function of PyTorch's, as the calls of ATen that PyTorch itself makes of it.

The function runs on placeholders. Each call that it dispatches is recorded if the engine has that
operator, and is otherwise taken apart, by ATen's own definition or by the back end's list of
decompositions. So wick.fuse knows what the back end knows, with no table of its own.
"""

import collections
import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .. import _core
from .._aliases import MAY_SHARE
from .._aten.calls import ENUMERATORS, arguments_of, aten, is_random
from .._aten.corrections import corrections_of
from .._aten.decompositions import differentiable_pieces
from .._aten.miniatures import error_of, run_on_miniatures
from .._errors import CannotFuse, InvalidArgument, TraceFailed, forgiven, noticed
from .._tables import operators_with, parameters_of
from .._values import Node, is_numpy_number, map_tree
from .composites import HANDLERS, items_of, unset_value
from .dtypes import conditions_of
from .graph import Detail, Trace
from .modes import check_device, has_autocast
from .numbers import Number
from .placeholders import QUESTIONS, Placeholder, guard_orders, guard_short_axes
from .recording import StandIn, record, require
from .symbolic import Assumptions, number_of, symbolic
from .symbols import Tensor, apply, constant_tensor
from .updates import check_reads_no_view_of, count_updates, update

_Key = torch._C.DispatchKey
_AUTOCASTS = {"cpu": _Key.AutocastCPU, "cuda": _Key.AutocastCUDA}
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
        super().__init__()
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
        symbols = _symbols(result)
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
        if op is aten.as_strided.default and _is_reshape(*args, **kwargs):
            return self._placeholder(args[0].symbol.apply("view", _symbols(args[1])))
        if name in _HANDLED and op.namespace == "aten":
            given = _symbols(arguments_of(op, args, kwargs)).values()
            return map_tree(self._placeholder, HANDLERS[name](self._trace, name, *given))
        if name == "tensordot" and not args[0].is_floating_point():
            # On placeholders it does without the product, whose kernels lack most other dtypes.
            raise CannotFuse("tensordot is fused only on real floats")
        is_composite = op.namespace == "aten" and _is_composite(op)
        if found := _as_wick_operator(op, args, kwargs):
            start = len(self._trace.nodes)
            try:
                with forgiven():
                    return self._record(op, args, kwargs, *found)
            except CannotFuse as error:
                if not _drop_refused(self._trace, found[0], start) or not is_composite:
                    raise noticed(error) from None
        if is_composite:
            with self._watching(self._autocasts and not has_autocast(name, self._device)):
                return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
        if op in differentiable_pieces():
            return self._decompose(op, args, kwargs)
        if twin := _functional_twin(op):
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
        if name in _RANDOM or (is_random(op) and not _is_composite(op)):
            raise CannotFuse(f"{name} draws from PyTorch's generator")
        if not _is_composite(op) and (error := error_of(op, *_examples((args, kwargs)))):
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
        wanted = run_on_miniatures(op, *_examples((args, kwargs)))
        if wanted.error:
            raise TraceFailed(wanted.error)
        with self._watching(autocasts=False):
            traced = differentiable_pieces()[op](*args, **kwargs)
        if traced is NotImplemented:
            raise CannotFuse(f"{op.overloadpacket.__name__} is not fused with these arguments")
        results = list(traced) if isinstance(traced, list | tuple) else [traced]
        for index, (dtype, order) in enumerate(corrections_of(_examples(traced), wanted)):
            if dtype or order:
                results[index] = self._placeholder(_as_wanted(results[index].symbol, dtype, order))
        return tuple(results) if isinstance(traced, list | tuple) else results[0]

    def _write(self, twin: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        """An operator that works in place, or has an `out`, as the plain one and then a copy."""
        options = dict(kwargs)
        target = options.pop("out") if "out" in options else args[0]
        check_reads_no_view_of(target.symbol, _symbols((args, options)))
        with self._watching(autocasts=False):
            result = twin(*args, **options)
            if result.dtype != target.dtype or result.shape != target.shape:
                raise TraceFailed(f"the result of {twin} does not fit the tensor that it updates")
        update("copy_", target.symbol, result.symbol.apply("clone"))
        return target


def _is_reshape(x: Placeholder, size: Any, stride: Any, storage_offset: Any = None) -> bool:
    """Whether as_strided only gives a contiguous tensor other sizes."""
    if storage_offset is not None or not x.is_surely_contiguous():
        return False
    step = 1
    for length, given in zip(size[::-1], stride[::-1], strict=True):
        if given != step:
            return False
        step = step * length
    return bool(step == math.prod(x.symbolic_sizes()))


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


def _symbols(tree: Any) -> Any:
    return map_tree(lambda x: x.symbol if type(x) is Placeholder else number_of(x), tree)


def _examples(tree: Any) -> Any:
    return map_tree(lambda x: x.example if type(x) is Placeholder else x, tree)


@functools.cache
def _is_composite(op: OpOverload) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(has_kernel(op.name(), _Key.CompositeImplicitAutograd))


@functools.cache
def _functional_twin(op: OpOverload) -> OpOverload | None:
    """The operator that gives what this one writes to its first operand, or to `out`."""
    changes_layout = torch.Tag.inplace_view in op.tags
    if op.namespace != "aten" or not op._schema.is_mutable or changes_layout or is_random(op):
        return None
    wanted = [(x.name, x.type) for x in op._schema.arguments if x.name != "out"]
    packet = getattr(aten, op.overloadpacket.__name__.removesuffix("_"), None)
    for twin in (getattr(packet, name) for name in packet.overloads()) if packet else ():
        if not twin._schema.is_mutable and wanted == [
            (x.name, x.type) for x in twin._schema.arguments
        ]:
            return twin  # type: ignore[no-any-return]
    return None


def _as_wick_operator(op: Any, args: Any, kwargs: Any) -> tuple[str, dict[str, Any]] | None:
    """Its name and its operands by name, as the engine's table of spellings reads ATen's call."""
    if op.namespace != "aten" or any(x.is_out for x in op._schema.arguments):
        return None
    # The table is held to the overloads that the back end meets. Another of the same name may
    # take other operands, so it is taken apart, unless what that gives depends on strides.
    is_unusual = _is_composite(op) and op._overloadname != "default"
    if is_unusual and op.overloadpacket.__name__ not in MAY_SHARE:
        return None
    if op is aten.sum_to_size.default:  # The engine's is always a copy, and PyTorch's may not be.
        return None
    nodes: list[Node] = []
    values: list[Any] = []  # What each node stands for.

    def add(value: Any) -> int:
        node: Node
        if isinstance(value, list | tuple):
            node = "list", None, tuple(map(add, value))
        elif isinstance(value, torch.Tensor):
            node = "input", f"x{len(nodes)}", ()
        elif isinstance(value, torch.dtype | torch.memory_format | torch.layout | torch.device):
            if value not in ENUMERATORS and not isinstance(value, torch.device):
                raise CannotFuse(f"wick lacks {value}")
            node = "constant", ENUMERATORS.get(value), ()
        else:
            node = "constant", value.node.hint if hasattr(value, "node") else value, ()
        nodes.append(node)
        values.append(value)
        return len(nodes) - 1

    operands = tuple(map(add, arguments_of(op, args, kwargs).values()))
    scalar = -1, ENUMERATORS[torch.float32], (), ()  # Only that it is a tensor matters here.
    examples = tuple(scalar for kind, _, _ in nodes if kind == "input")
    try:
        with forgiven():
            graph = (*nodes, ("aten", op._schema.name, operands)), ()
            read, _ = _core.Function(graph, None, examples).nodes()
    except (CannotFuse, InvalidArgument):
        return None
    _, name, indices = read[-1]
    keys = (key.lstrip("*") for key in parameters_of(name.removesuffix("_")))
    given = (_symbols(values[i]) if i < len(values) else read[i][1] for i in indices)
    return name, dict(zip(keys, given, strict=True))
