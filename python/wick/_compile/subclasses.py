"""Gives a graph plain tensors in place of subclasses that have only a `__torch_function__`.

Dynamo has already traced that method, and gives the results their types. Left on the inputs, it
would run again on each of ATen's operators, and no group could read them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _has_only_a_function(x: Any) -> bool:
    kind: Any = type(x)
    return (
        isinstance(x, Tensor)
        and kind is not Tensor
        and kind.__torch_dispatch__ is Tensor.__torch_dispatch__
        and kind.__torch_function__ is not torch.nn.Parameter.__torch_function__
    )


def with_plain_inputs(inputs: Sequence[Any], compiled: Callable[..., Any]) -> Callable[..., Any]:
    indices = [index for index, x in enumerate(inputs) if _has_only_a_function(x)]
    if not indices:
        return compiled

    def run(*given: Any) -> Any:
        plain = list(given)
        with torch._C.DisableTorchFunctionSubclass():
            for index in indices:
                plain[index] = Tensor.as_subclass(given[index], Tensor)
        return compiled(*plain)

    return run
