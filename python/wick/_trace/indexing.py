"""PyTorch's functions with indices that are not simply one row of ops/indexing.def."""

from typing import Any

from .._errors import CannotFuse, TraceFailed
from .composites import handles
from .graph import Trace
from .numbers import Number
from .recording import require
from .symbols import Tensor, apply
from .updates import update


@handles("scatter", "scatter_")
def _scatter(trace: Trace, name: str, *args: Any, **kwargs: Any) -> Tensor:
    kwargs = {"src" if key == "value" else key: value for key, value in kwargs.items()}
    in_place = name.endswith("_")
    return update(name, *args, **kwargs) if in_place else apply(trace, name, *args, **kwargs)


@handles("one_hot")
def _one_hot(trace: Trace, _: str, x: Tensor, num_classes: Any = -1) -> Tensor:
    """PyTorch's own pieces would give zeros for a class that is out of range."""
    if str(x.dtype) != "torch.int64":
        raise TraceFailed("one_hot takes only int64")
    if isinstance(num_classes, int) and num_classes <= 0:
        raise CannotFuse("one_hot is fused only with a positive 'num_classes'")
    require(Number(trace, "gt", num_classes, 0))
    require(x.apply("ge", 0).apply("bitwise_and", x.apply("lt", num_classes)))
    classes = apply(trace, "arange", num_classes, dtype=x.dtype)
    return x.apply("unsqueeze", -1).apply("eq", classes).apply("to", x.dtype).apply("contiguous")
