"""The norm of many gradients as one vector, and clipping by it."""

import math
import types
import warnings
from collections.abc import Iterable
from typing import Any, cast

import torch

from .. import _core
from .._dynamo import hidden_from_dynamo, is_dynamo_tracing
from .._eager import Reduction, total
from .._errors import InvalidArgument
from .._fuse import Fused
from .._optimizer_ops import widen
from ._options import Rate
from ._rounds import in_rounds
from ._sharding import REDUCTIONS, Shards, is_dtensor, local, shards_of

Places = dict[tuple[torch.device, Shards], list[torch.Tensor]]


def _reduction(order: float) -> Reduction:
    return "sum" if math.isfinite(order) else "max" if order > 0 else "min"


def _total_of_powers(g: Any, order: float) -> Any:
    size = widen(g).abs()
    if math.isinf(order):
        return total(size, _reduction(order))
    if order == 0:  # As PyTorch has it: the number of tensors that are not all zero.
        return total((size != 0).any().type_as(size))
    return total(size * size if order == 2 else size**order)


def _root(powers: Any, order: float) -> Any:
    if math.isinf(order):
        return powers.clamp(min=0)  # For tensors with no elements.
    return powers if order == 0 else powers.sqrt() if order == 2 else powers ** (1 / order)


def norm_over_list(g: Any, order: float) -> Any:
    return _root(_total_of_powers(g, order), order)


def clipping_factor(norm: Any, max_norm: Rate) -> Any:
    return (max_norm / (norm + 1e-6)).clamp(max=1.0)


@Fused
def _local_powers(grad: Any, order: float) -> Any:
    with torch.no_grad():
        return _total_of_powers(grad, order)


@Fused
def _clip(grad: Any, max_norm: Rate, order: float) -> Any:
    with torch.no_grad():
        norm = norm_over_list(grad, order)
        grad *= clipping_factor(norm, max_norm)
        return norm


def _summed(tensor: Any) -> Any:
    """A DTensor whose ranks hold terms of a sum, as that sum."""
    if not is_dtensor(tensor) or not any(place.is_partial() for place in tensor.placements):
        return tensor
    from torch.distributed.tensor import Replicate

    return tensor.redistribute(
        placements=[Replicate() if place.is_partial() else place for place in tensor.placements]
    )


def _by_placement(tensors: Iterable[Any]) -> Places:
    places: Places = {}
    for tensor in tensors:
        places.setdefault((tensor.device, shards_of(tensor)), []).append(local(tensor))
    return places


def _dense(tensor: Any, order: float) -> Any:
    """What counts in a norm. The zeros that a sparse tensor leaves out do, if the order is < 0."""
    if tensor.layout == torch.strided:
        return tensor
    return tensor.to_dense() if order < 0 else tensor.to_sparse_coo().coalesce().values()


def norm_of_places(places: Places, order: float) -> torch.Tensor:
    shares = []
    for (_, shards), members in places.items():
        shares.append(_local_powers(members, order))
        shards(shares[-1], REDUCTIONS.index(_reduction(order)))
    if not shares:
        return torch.tensor(0.0)
    if shares[1:]:
        stacked = torch.stack([share.to(shares[0].device) for share in shares])
        shares = [getattr(stacked, _reduction(order))()]
    norm: torch.Tensor = _root(shares[0], order)
    return norm


def get_total_norm(
    tensors: torch.Tensor | Iterable[torch.Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
    dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """The norm of the tensors as one vector, over all their devices and ranks."""
    if is_dynamo_tracing():
        hidden = hidden_from_dynamo(get_total_norm)
        return hidden(tensors, norm_type, error_if_nonfinite, foreach, dtype)
    order = float(norm_type)
    listed = [tensors] if isinstance(tensors, torch.Tensor) else tensors
    members = [_dense(_summed(each), order) for each in listed]
    if dtype == torch.float64:
        members = [each.detach().to(torch.promote_types(each.dtype, dtype)) for each in members]
    norm = norm_of_places(_by_placement(members), order)
    norm = norm if dtype is None else norm.to(dtype.to_real())
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(
            f"The total norm of order {order} of the gradients is non-finite, so they cannot be "
            "clipped. Pass error_if_nonfinite=False to scale them by it anyway"
        )
    return norm


def clip_grad_norm_(
    parameters: torch.Tensor | Iterable[torch.Tensor],
    max_norm: Rate,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> torch.Tensor:
    """Scales the gradients so that their norm is at most `max_norm`, and returns what it was."""
    if is_dynamo_tracing():
        hidden = hidden_from_dynamo(clip_grad_norm_)
        return hidden(parameters, max_norm, norm_type, error_if_nonfinite)
    listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
    if not listed and isinstance(parameters, types.GeneratorType):
        warnings.warn("`parameters` is an empty generator, so nothing is clipped", stacklevel=2)
    if type(max_norm) is not float and not isinstance(max_norm, torch.Tensor):
        max_norm = float(max_norm)
    (_, grads), is_plain = _core.gather_state(listed, {}, ()) or ([(), ()], False)
    if grads and is_plain and not error_if_nonfinite:
        try:
            return cast(torch.Tensor, _clip(grads, max_norm, float(norm_type)))
        except InvalidArgument:
            pass  # Some are sparse, or share memory.
    norm = get_total_norm(grads, norm_type, error_if_nonfinite)
    scale_(grads, clipping_factor(norm, max_norm))
    return norm


@Fused
def _scale(grad: Any, factor: Any) -> None:
    with torch.no_grad():
        grad *= factor


def scale_(grads: Iterable[Any], factor: torch.Tensor) -> None:
    values = (
        g if g.layout == torch.strided else g._values() if g.is_sparse else g.values()
        for g in grads
    )
    for (device, _), members in _by_placement(values).items():
        in_rounds(_scale, members, factor.to(device))
