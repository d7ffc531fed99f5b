"""The table of derivatives.

A rule takes the gradient of an operator's result, that result, and then its operands. It gives the
operands' gradients in the same order, as far as the last that has one. Each is PyTorch's own
formula, so that ties, kinks and infinities come out as in eager. Rules need not mind which
gradients are wanted, nor their dtypes, nor what an elementwise operator has broadcast.

For a result that is a list, the gradient is a list too, with None for each item that has none.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from .._tables import operators_with

Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[str, Rule] = {}
# The operators whose rules are right for complex numbers too.
COMPLEX_RULES: set[str] = set()

# Returned in place of a gradient that eager leaves undefined, though the operand may need one.
UNDEFINED = object()

# The operators whose results never require a gradient, though they are floats.
NO_GRADIENT = {"detach", "view_dtype", "block_amax", *operators_with("CREATES", "LIKE_INPUT")}

# The operators that give several tensors with gradients. Of other lists, only the first has one.
ALL_ITEMS_HAVE_GRADIENTS = {"var_mean", *operators_with("VIEW", "GIVES_LIST")}

# By operator: the parameters of which it reads only the shape, the dtype or the strides.
# Every `dtype` is one too.
SHAPE_ONLY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(operators_with("METADATA"), ("input",)),
    **dict.fromkeys(operators_with("CREATES", "LIKE_INPUT"), ("input",)),
    **dict.fromkeys(("copy", "fill", "zero"), ("input",)),
    **dict.fromkeys(("nll_loss_backward", "nll_loss2d_backward"), ("input",)),
    **dict.fromkeys(("reshape_as", "view_as", "expand_as", "type_as", "unrounded_as"), ("other",)),
    "native_layer_norm_backward": ("bias",),
}


def derivative(*names: str, takes_complex: bool = False) -> Callable[[AnyRule], AnyRule]:
    def register(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(names, rule))
        COMPLEX_RULES.update(names if takes_complex else ())
        return rule

    return register


def is_shape_only(op: str, parameter: str) -> bool:
    return parameter == "dtype" or parameter in SHAPE_ONLY.get(op, ())


def passes_gradient(op: str, parameter: str) -> bool:
    """What is overwritten has a gradient, of zero. So has all that a backward operator takes."""
    if op in ("copy", "fill", "zero") or op.endswith("_backward"):
        return True
    return op not in NO_GRADIENT and not is_shape_only(op, parameter)
