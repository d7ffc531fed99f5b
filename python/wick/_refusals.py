"""What follows when the engine refuses a call, which has then written nothing.

A call that the plain function would fail too is the user's error. Any other runs eagerly, which
gives the answer, the branch or the exception that is eager's own.
"""

import re
from collections.abc import Collection

from . import _core
from ._errors import CannotFuse, InvalidArgument, OutOfRange, TraceFailed
from ._values import is_remote, is_torch, leaves_of

REFUSALS = InvalidArgument, CannotFuse, OutOfRange

_CLASHES = "broadcast|be stored|is read-only"


def is_overlap(error: Exception) -> bool:
    return "is written, but overlaps" in str(error)


def is_too_large(error: Exception) -> bool:
    return "fit in 64 bits" in str(error)


def may_be_a_gap(error: Exception) -> bool:
    """Whether an operator refused what eager's might take. Shapes that clash are bad there too."""
    found = re.match(r"(?:position \d+: )?(\w+?)_?: ", str(error))
    return bool(found and found[1] in _core.OPERATORS) and not re.search(_CLASHES, str(error))


def as_trace_failure(error: Exception) -> TraceFailed:
    kinds: tuple[type[Exception], ...] = (ValueError,)
    if isinstance(error, OutOfRange) or re.search("range|indices|dimensions", str(error)):
        kinds += (IndexError,)
    if re.search("check|too large|64 bits", str(error)):
        kinds += (OverflowError, FloatingPointError)
    if "division by zero" in str(error):
        kinds += (ZeroDivisionError,)
    return TraceFailed(str(error), kinds)


def may_pass_eagerly(error: InvalidArgument, operators: Collection[str], has_lists: bool) -> bool:
    """Of what no operator refused. Eager would have updated some positions before it failed."""
    if not has_lists:
        return not re.search(_CLASHES, str(error))
    if " is on " in str(error):
        return any(name in operators for name in ("copy_", "to", "type_as"))
    if "elements overlap" in str(error):
        return all(name in ("fill_", "zero_") for name in operators if name.endswith("_"))
    return is_overlap(error) or "the function's device" in str(error)


def can_repeat(error: Exception, values: object) -> bool:
    """A worker runs only graphs. What a GPU finds in the data, it tells a later call."""
    is_late = isinstance(error, OutOfRange)
    return not any(
        is_remote(x) or (is_late and is_torch(x) and not x.is_cpu) for x in leaves_of(values)
    )
