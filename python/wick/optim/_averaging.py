"""Averages of weights over the steps of training."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from .. import foreach
from .._errors import InvalidArgument
from .._fuse import Fused
from .._optimizer_ops import widen
from ._options import FRACTION, SHARED_RANGES, Rate, check_ranges, plain
from ._precision import is_narrower, store
from ._rounds import in_rounds
from ._sharding import local
from ._stored import FORMAT_KEY, check_format

# Format 2 adds the count of updates, which only an average that rounds at random needs.
_FORMAT, _FORMAT_WITH_COUNT = 1, 2

Tensors = list[torch.Tensor]
Averager = Callable[[Tensors, Tensors, Any], None]


@Fused
def _blend(average: Any, current: Any, weight: Any) -> None:
    with torch.no_grad():
        if average.is_floating_point() or average.is_complex():
            average.lerp_(current, weight)
        else:
            # In floats, since the difference of two bytes wraps, and bools have none.
            average.copy_(average.double().lerp(current.double(), weight))


@Fused
def _decay(average: Any, current: Any, decay: Any) -> None:
    """Integers are truncated, so they need PyTorch's very formula to come out as its do."""
    with torch.no_grad():
        if average.is_floating_point() or average.is_complex():
            average.lerp_(current, 1 - decay)
        else:
            average.copy_(average * decay + current * (1 - decay))


@Fused
def _blend_stochastically(average: Any, current: Any, weight: Any, count: int, seed: int) -> None:
    with torch.no_grad():
        store(average, widen(average).lerp_(current, weight), (count, seed))


def _locals(tensors: Tensors) -> Tensors:
    is_whole = not tensors or type(tensors[0]) in (torch.Tensor, torch.nn.Parameter)
    return tensors if is_whole else list(map(local, tensors))


def _copy(targets: Tensors, sources: Tensors) -> None:
    with torch.no_grad():
        in_rounds(foreach.copy_, _locals(targets), _locals(sources))


def get_ema_multi_avg_fn(decay: float = 0.999) -> Averager:
    """For the `multi_avg_fn` of torch.optim.swa_utils.AveragedModel."""
    check_ranges({"decay": decay}, {"decay": FRACTION})
    return lambda averages, current, _: in_rounds(_decay, averages, current, decay)


def get_swa_multi_avg_fn() -> Averager:
    """The same, for an average in which all steps count equally."""
    return lambda averages, current, count: in_rounds(_blend, averages, current, 1 / (count + 1))


class EMA:
    """An exponential moving average of a module's parameters, or of any tensors.

    `averages` starts as a copy of them. Halves are averaged in float32 unless `dtype` says
    otherwise, since they cannot hold a change of one part in a thousand. Averages
    that are narrower than their weights are rounded stochastically, unless told otherwise.
    """

    def __init__(
        self,
        params: torch.nn.Module | Iterable[torch.Tensor],
        decay: Rate = 0.999,
        dtype: torch.dtype | None = None,
        *,
        stochastic_rounding: bool | None = None,
        seed: int = 0,
    ) -> None:
        self.decay, self._seed, self._updates = plain(decay), plain(seed), 0
        check_ranges({"decay": self.decay, "seed": self._seed}, {"decay": FRACTION} | SHARED_RANGES)
        self.params = list(params.parameters() if isinstance(params, torch.nn.Module) else params)
        self.averages = [p.detach().to(_average_dtype(p, dtype), copy=True) for p in self.params]
        if stochastic_rounding is None:
            stochastic_rounding = any(is_narrower(dtype, p.dtype) for p in self.params)
        self._is_stochastic = stochastic_rounding

    def update(self) -> None:
        averages, params, weight = _locals(self.averages), _locals(self.params), 1 - self.decay
        self._updates += 1
        if self._is_stochastic:
            _blend_stochastically(averages, params, weight, self._updates, self._seed)
        else:
            _blend(averages, params, weight)

    def copy_to(self, params: Iterable[torch.Tensor] | None = None) -> None:
        _copy(self.params if params is None else list(params), self.averages)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """The parameters hold the averages inside this, and their own values again after it."""
        saved = [p.detach().clone() for p in self.params]
        self.copy_to()
        try:
            yield
        finally:
            _copy(self.params, saved)

    def state_dict(self) -> dict[str, Any]:
        saved = {FORMAT_KEY: _FORMAT, "decay": plain(self.decay), "averages": list(self.averages)}
        if self._is_stochastic:
            saved |= {FORMAT_KEY: _FORMAT_WITH_COUNT, "updates": self._updates}
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_format(state_dict, _FORMAT_WITH_COUNT)
        saved = state_dict["averages"]
        if [x.shape for x in saved] != [x.shape for x in self.averages]:
            raise InvalidArgument("the saved averages do not have the shapes of these parameters")
        for average, values in zip(self.averages, saved, strict=True):
            average.copy_(values)
        self.decay, self._updates = state_dict["decay"], state_dict.get("updates", 0)


def _average_dtype(p: torch.Tensor, wanted: torch.dtype | None) -> torch.dtype:
    is_float = p.is_floating_point()
    return (wanted or torch.promote_types(p.dtype, torch.float32)) if is_float else p.dtype
