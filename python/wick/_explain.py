"""wick.explain."""

from collections.abc import Callable
from typing import Any

from ._explanation import Explanation


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Compiles and runs `model(*args, **kwargs)`, and its backward pass if it has one.

    The model, its gradients, the arguments and the generators are then put back as they were.
    """
    from ._compile.explain import explain_call  # It needs PyTorch.

    return explain_call(model, args, kwargs)
