"""PyTorch's functions and methods that are not simply one row of ops.def."""

import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._aliases import VIEWS
from .._errors import CannotFuse, TraceFailed
from .._values import dtype_name
from .graph import Trace
from .modes import as_autocast, check_device
from .numbers import Number, is_number
from .recording import bind, record, symbols_in
from .symbols import Tensor, apply, constant_tensor, dtype_named
from .updates import update

_CASTS = {method: name for name, (_, _, method) in _core.DTYPE_TRAITS.items() if method}

Handler = Callable[..., Any]
HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


@handles(*_CASTS)
def _cast(trace: Trace, name: str, x: Tensor, **kwargs: Any) -> Tensor:
    return x.apply("to", dtype_named(_CASTS[name], "torch" not in sys.modules), **kwargs)


@handles("to", "type", "cpu", "cuda")
def _to(trace: Trace, name: str, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if name in ("cpu", "cuda"):
        args = args or (name,)
    if name == "type" and not (args and dtype_name(args[0])):
        raise CannotFuse("type is fused only with a dtype")
    flags = [value for value in args if isinstance(value, bool)]
    for value in args[: len(args) - len(flags)]:
        if isinstance(value, (Tensor, sys.modules["torch"].dtype)):
            kwargs["dtype"] = value
        else:
            check_device(trace, value)
    return x.apply("to", **{"copy": any(flags[1:]), **kwargs})


@handles("real", "imag", "conj")
def _part(trace: Trace, name: str, x: Tensor) -> Tensor:
    return x.part(name)


@handles("conj_physical")
def _conj_physical(trace: Trace, _: str, x: Tensor) -> Tensor:
    return x.apply("conj").apply("clone") if "complex" in str(x.dtype) else x


@handles("view_as")
def _view_as(trace: Trace, _: str, x: Tensor, other: Tensor) -> Tensor:
    return x.apply("view", Tensor(trace, record(trace, "size", other), x.is_array))


@handles("size")
def _size(trace: Trace, _: str, x: Tensor, dim: Any = None) -> Any:
    return x.shape if dim is None else Number(trace, "size", x, int(dim))


@handles("numel", "nelement")
def _numel(trace: Trace, _: str, x: Tensor) -> Number:
    return Number(trace, "numel", x)


@handles("dim", "ndimension")
def _dim(trace: Trace, _: str, x: Tensor) -> int:
    return x.ndim


@handles("is_floating_point", "is_complex")
def _is_of_kind(trace: Trace, name: str, x: Tensor) -> bool:
    return bool(getattr(x.dtype, name))


@handles("is_tensor")
def _is_tensor(trace: Trace, _: str, x: Any) -> bool:
    return isinstance(x, Tensor) and not x.is_array


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


def items_of(x: Tensor, node: int, count: int) -> list[Tensor]:
    whole = Tensor(x.trace, node, x.is_array)
    whole.is_writable = x.is_writable or x.trace.nodes[node][1] not in VIEWS
    return [whole.apply("getitem", i) for i in range(count)]


@handles("max", "min")
def _extreme(trace: Trace, name: str, *args: Any, **kwargs: Any) -> Any:
    if not is_number(bind(name, args, kwargs)["dim"]):
        return apply(trace, name, *args, **kwargs)
    return Extremes(*items_of(args[0], record(trace, name, *args, **kwargs), 2))


@handles("var_mean", "std_mean")
def _variance_and_mean(trace: Trace, name: str, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = items_of(args[0], record(trace, "var_mean", *args, **kwargs), 2)
    # A variance leaves its dtype's range much sooner than its root does.
    return variance if name == "var_mean" else apply(trace, "std", *args, **kwargs), mean


@handles("native_layer_norm", "native_batch_norm")
def _with_statistics(trace: Trace, name: str, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    args, kwargs = as_autocast(trace, name, (args, kwargs))
    return tuple(items_of(args[0], record(trace, name, *args, **kwargs), 3))


@handles("chunk", "split", "split_with_sizes", "unbind")
def _pieces(trace: Trace, name: str, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    x, *operands, dim = bind(name, args, kwargs).values()
    if x.whole is not None:
        return tuple(map(x.as_part, _pieces(trace, name, x.whole, *operands, dim)))
    node = record(trace, name, *args, **kwargs)
    if operands and not is_number(operands[0]):
        return tuple(items_of(x, node, len(operands[0])))
    # Only how many pieces there are is decided here.
    length: Any = Number(trace, "size", x, int(dim))
    each = 1 if name == "unbind" else -(-length // operands[0]) if name == "chunk" else operands[0]
    return tuple(items_of(x, node, trace.decide((-(-length // each)).register)))


@handles("softmax", "log_softmax")
def _softmax(trace: Trace, name: str, x: Tensor, dim: Any = None, dtype: Any = None) -> Tensor:
    if dim is None:
        raise CannotFuse(f"{name} is fused only with a 'dim'")
    return apply(trace, name, *as_autocast(trace, name, (x,)), dim, dtype)


@handles("addcdiv", "addcdiv_")
def _addcdiv(trace: Trace, name: str, x: Any, *args: Any, **kwargs: Any) -> Tensor:
    has_value_first = len(args) == 3 and is_number(args[0])
    args = (x, *args[1:], args[0]) if has_value_first else (x, *args)
    in_place = name.endswith("_")
    return update(name, *args, **kwargs) if in_place else apply(trace, name, *args, **kwargs)


@handles("normalize")
def _normalize(
    trace: Trace, _: str, x: Tensor, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12
) -> Any:
    return x / x.norm(p, dim, keepdim=True).clamp_min(eps)


def _axis(x: Tensor, dim: Any) -> int:
    if not -x.ndim <= int(dim) < x.ndim:
        raise CannotFuse(f"a tensor of {x.ndim} dimensions has no axis {int(dim)}")
    return int(dim) % x.ndim


def _check_floats(name: str, x: Tensor) -> None:
    if "float" not in str(x.dtype):
        raise TraceFailed(f"{name} takes only real floats")


@handles("glu")
def _glu(trace: Trace, _: str, x: Tensor, dim: Any = -1) -> Any:
    if operator.mod(x.shape[_axis(x, dim)], 2) != 0:
        raise TraceFailed("glu takes only an even size")
    _check_floats("glu", x)
    first, second = items_of(x, record(trace, "chunk", x, 2, dim), 2)
    return first.apply("mul", second.apply("sigmoid"))


def linalg_norm(x: Tensor, ord: Any = None, dim: Any = None, keepdim: Any = False) -> Tensor:
    if ord is not None and not is_number(dim) and (dim is not None or x.ndim != 1):
        raise CannotFuse("a matrix norm is not an operator that wick fuses")
    return x.apply("vector_norm", 2 if ord is None else ord, dim, keepdim)


@handles("linalg_norm")
def _linalg_norm(trace: Trace, _: str, *args: Any, **kwargs: Any) -> Tensor:
    return linalg_norm(*as_autocast(trace, "vector_norm", args), **kwargs)


@handles("mse_loss", "l1_loss")
def _loss(
    trace: Trace, name: str, x: Any, target: Any, reduction: str = "mean", **others: Any
) -> Any:
    if any(value is not None for value in others.values()):
        raise CannotFuse(f"{name} is fused only with a 'reduction'")
    if reduction not in ("none", "mean", "sum"):
        raise CannotFuse(f"{name} has no reduction {reduction!r}")
    x, target = as_autocast(trace, name, (x, target))
    errors = (x - target).apply("square" if name == "mse_loss" else "abs")
    if name == "mse_loss":
        _check_floats(name, errors)
    return errors if reduction == "none" else errors.apply(reduction)


@handles("unflatten")
def _unflatten(trace: Trace, _: str, x: Tensor, dim: Any, sizes: Any) -> Tensor:
    axis = _axis(x, dim)
    return x.apply("reshape", [*x.shape[:axis], *sizes, *x.shape[axis + 1 :]])


@handles("empty_like")
def _empty_like(trace: Trace, _: str, x: Tensor, dtype: Any = None) -> Tensor:
    if not trace.guards.pin(trace.guards.apply(_fills_empty_memory)):
        return x.apply("zeros_like", dtype)
    return x.apply("full_like", unset_value(trace, dtype or x.dtype), dtype)


def unset_value(trace: Trace, dtype: Any) -> Any:
    """What the elements of an empty tensor hold. Deterministic mode gives them a mark."""
    if not trace.guards.pin(trace.guards.apply(_fills_empty_memory)):
        return 0
    return sys.modules["torch"].empty((), dtype=dtype, device="cpu").item()


def _fills_empty_memory() -> bool:
    torch = sys.modules["torch"]
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    return bool(is_deterministic and torch.utils.deterministic.fill_uninitialized_memory)


@handles("new_zeros", "new_ones", "new_full")
def _new(
    trace: Trace, name: str, x: Tensor, *args: Any, dtype: Any = None, **kwargs: Any
) -> Tensor:
    return apply(trace, name.removeprefix("new_"), *args, dtype=dtype or x, **kwargs)


@handles("tensor", "as_tensor")
def _tensor(trace: Trace, name: str, data: Any, dtype: Any = None) -> Tensor:
    if isinstance(data, Tensor):
        copies = name == "tensor"
        return data.apply("detach").apply("to", dtype, True) if copies else data.apply("to", dtype)
    if is_number(data):
        return apply(trace, "full", [], data, dtype)
    if symbols_in(data):
        raise CannotFuse(f"{name} is fused only on one number, or on constants")
    made = sys.modules["torch"].tensor(data, dtype=dtype, device=trace.device())
    return constant_tensor(trace, made, is_of_literals=True)
