"""Dropout as a function of a seed, which each call draws from PyTorch's generator.

The seed is a tensor on the device. So masks follow manual_seed and a checkpoint's restored
generator, and are new at each replay of a CUDA graph.
"""

import sys
from typing import Any

from .._errors import CannotFuse, TraceFailed
from .composites import handles, items_of
from .graph import Trace
from .guards import Register
from .recording import record
from .symbols import Tensor
from .updates import update

_SEEDS = 2**62  # Later dropouts add their number to the seed, so this leaves room.
_UNDRAWN: dict[Any, Any] = {}  # By device: what stands for a seed until the call is known to run.


def _undrawn(device: Any, *_: Any) -> Any:
    if device not in _UNDRAWN:
        with sys.modules["torch"].inference_mode(False):
            _UNDRAWN[device] = sys.modules["torch"].empty((), dtype=int, device=device)
    return _UNDRAWN[device]


def with_drawn_seeds(values: tuple[Any, ...], slots: tuple[int, ...]) -> tuple[Any, ...]:
    """A call's values. Each position of a list gets a seed of its own."""
    drawn, randint = list(values), sys.modules["torch"].randint
    for slot in slots:
        undrawn = values[slot]
        if isinstance(undrawn, list):
            drawn[slot] = list(randint(_SEEDS, [len(undrawn)], device=undrawn[0].device).unbind())
        else:
            drawn[slot] = randint(_SEEDS, (), device=undrawn.device)
    return tuple(drawn)


def _next_seed(trace: Trace) -> Any:
    if trace.is_remote():
        raise CannotFuse("dropout draws from PyTorch's generator")
    lists = [register for register in trace.inputs if register.per_position]
    register: Register = trace.guards.apply(_undrawn, trace.device(), *lists[:1])
    seed, earlier = Tensor.of_input(trace, register, "the seed"), len(trace.seeds)
    trace.seeds.append(register)
    return seed.apply("add", earlier) if earlier else seed


def _dropped(trace: Trace, x: Tensor, p: Any) -> list[Tensor]:
    if x.is_array or not x.dtype.is_floating_point:
        raise TraceFailed("dropout is fused only on tensors of real floats")
    return items_of(x, record(trace, "native_dropout", x, p, True, _next_seed(trace)), 2)


def _check_probability(p: Any) -> None:
    if not (p >= 0 and p <= 1):
        raise TraceFailed("dropout takes a probability from 0 to 1", (ValueError,))


@handles("dropout", "dropout_")
def _dropout(
    trace: Trace, name: str, x: Tensor, p: Any = 0.5, training: Any = True, train: Any = True
) -> Tensor:
    """torch.nn.functional's has `training`, and torch's has `train`."""
    _check_probability(p)
    if not (training and train) or p == 0:
        return x
    dropped, _ = _dropped(trace, x, p)
    return update("copy_", x, dropped) if name.endswith("_") else dropped


@handles("native_dropout")
def _native_dropout(trace: Trace, _: str, x: Tensor, p: Any, train: Any) -> tuple[Tensor, ...]:
    _check_probability(p)
    if train is False:
        return x.apply("clone"), x.apply("ones_like", sys.modules["torch"].bool)
    return tuple(_dropped(trace, x, p))
