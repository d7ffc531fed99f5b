"""The pools, resizings and repeats that take more than recording their row of ops/windows.def."""

from typing import Any

from .._errors import CannotFuse
from .._tables import operators_with
from .composites import handles, items_of
from .graph import Trace
from .modes import as_autocast
from .numbers import is_number
from .recording import bind, record
from .symbols import Tensor, apply

_MAX_POOLS = [
    name
    for name in operators_with("GIVES_LIST") | operators_with("MAY_GIVE_LIST")
    if "max_pool" in name
]
# By the mode: the start of the name of ATen's operator, which is the one that autocast knows.
_IN_ATEN = {
    "nearest": "upsample_nearest",
    "nearest-exact": "_upsample_nearest_exact",
    "area": "adaptive_avg_pool",
    "reflect": "reflection_pad",
    "replicate": "replication_pad",
    **{mode: f"upsample_{mode}" for mode in ("linear", "bilinear", "trilinear", "bicubic")},
}


@handles(*_MAX_POOLS)
def _max_pool(trace: Trace, name: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    plain = name.removesuffix("_with_indices")
    if name != plain:
        kwargs.pop("return_indices", None)
    gives_pair = bool(bind(name, (x, *args), kwargs).get("return_indices", True))
    in_aten = f"{plain}_with_indices" if gives_pair and "adaptive" not in name else plain
    x = as_autocast(trace, in_aten, x)
    if not gives_pair:
        return apply(trace, name, x, *args, **kwargs)
    return tuple(items_of(x, record(trace, name, x, *args, **kwargs), 2))


@handles("interpolate", "pad")
def _by_mode(trace: Trace, name: str, *args: Any, **kwargs: Any) -> Tensor:
    given = bind(name, args, kwargs)
    x = given.pop("input")
    if given["mode"] in _IN_ATEN:
        rank = len(given["pad"]) // 2 if name == "pad" else x.ndim - 2
        x = as_autocast(trace, f"{_IN_ATEN[given['mode']]}{rank}d", x)
    return apply(trace, name, x, **given)


@handles("repeat_interleave")
def _repeat_interleave(trace: Trace, name: str, *args: Any, **kwargs: Any) -> Tensor:
    if not is_number(bind(name, args, kwargs)["repeats"]):
        raise CannotFuse("repeat_interleave is fused only with one count")
    return apply(trace, name, *args, **kwargs)


@handles("repeat")
def _repeat(trace: Trace, name: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """NumPy's method of this name repeats each element, and PyTorch's the whole tensor."""
    if x.is_array:
        return _repeat_interleave(trace, "repeat_interleave", x, *args, **kwargs)
    return apply(trace, name, x, *args, **kwargs)
