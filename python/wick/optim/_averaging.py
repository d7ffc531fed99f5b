"""Averages of weights over the steps of training."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from .. import foreach
from .._errors import InvalidArgument
from .._fuse import Fused
from ._options import FORMAT, FORMAT_KEY, FRACTION, Rate, check_format, check_ranges
from ._sharding import local

Tensors = list[torch.Tensor]
Averager = Callable[[Tensors, Tensors, Any], None]


@Fused
def _blend(average: Any, current: Any, weight: Any) -> None:
    with torch.no_grad():
        if average.is_floating_point() or average.is_complex():
            average.lerp_(current, weight)
        else:
            average.copy_(average + (current - average) * weight)


def _locals(tensors: Tensors) -> Tensors:
    return tensors if not tensors or type(tensors[0]) in _PLAIN else [local(x, x) for x in tensors]


_PLAIN = (torch.Tensor, torch.nn.Parameter)


def get_ema_multi_avg_fn(decay: float = 0.999) -> Averager:
    """For the `multi_avg_fn` of torch.optim.swa_utils.AveragedModel."""
    check_ranges({"decay": decay}, {"decay": FRACTION})
    return lambda averages, current, _: _blend(averages, current, 1 - decay)


def get_swa_multi_avg_fn() -> Averager:
    """The same, for an average in which all steps count equally."""
    return lambda averages, current, count: _blend(averages, current, 1 / (count + 1))


class EMA:
    """An exponential moving average of a module's parameters, or of any tensors.

    `averages` starts as a copy of them. Halves are averaged in float32 unless `dtype` says
    otherwise, since they cannot hold a change of one part in a thousand.
    """

    def __init__(
        self,
        params: torch.nn.Module | Iterable[torch.Tensor],
        decay: Rate = 0.999,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_ranges({"decay": decay}, {"decay": FRACTION})
        self.decay = decay
        self.params = list(params.parameters() if isinstance(params, torch.nn.Module) else params)
        self.averages = [p.detach().to(_average_dtype(p, dtype), copy=True) for p in self.params]

    def update(self) -> None:
        _blend(_locals(self.averages), _locals(self.params), 1 - self.decay)

    def copy_to(self, params: Iterable[torch.Tensor] | None = None) -> None:
        with torch.no_grad():
            foreach.copy_(
                _locals(self.params if params is None else list(params)), _locals(self.averages)
            )

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """The parameters hold the averages inside this, and their own values again after it."""
        saved = [p.detach().clone() for p in self.params]
        self.copy_to()
        try:
            yield
        finally:
            with torch.no_grad():
                foreach.copy_(_locals(self.params), _locals(saved))

    def state_dict(self) -> dict[str, Any]:
        return {FORMAT_KEY: FORMAT, "decay": self.decay, "averages": list(self.averages)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_format(state_dict)
        saved = state_dict["averages"]
        if [x.shape for x in saved] != [x.shape for x in self.averages]:
            raise InvalidArgument("the saved averages do not have the shapes of these parameters")
        for average, values in zip(self.averages, saved, strict=True):
            average.copy_(values)
        self.decay = state_dict["decay"]


def _average_dtype(p: torch.Tensor, wanted: torch.dtype | None) -> torch.dtype:
    return (
        wanted or torch.promote_types(p.dtype, torch.float32) if p.is_floating_point() else p.dtype
    )
