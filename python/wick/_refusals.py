"""What follows when the engine refuses a call, which has then written nothing.

A call that the plain function would fail too is the user's error. Any other runs eagerly, which
gives the answer, the branch or the exception that is eager's own.
"""

from collections.abc import Collection

from ._errors import CannotFuse, InvalidArgument, OutOfRange, TraceFailed, message_of
from ._values import is_remote, is_torch, leaves_of

REFUSALS = InvalidArgument, CannotFuse, OutOfRange

# Eager refuses these too.
_CLASHES = "SHAPES", "CANNOT_STORE", "READ_ONLY"
# What eager raises for the same fault, besides ValueError.
_EAGERS_ERRORS: dict[str, tuple[type[Exception], ...]] = {
    "INDEX": (IndexError,),
    "ZERO_DIVISION": (ZeroDivisionError,),
    "INTEGER_OVERFLOW": (OverflowError, FloatingPointError),
    "FLOAT_OVERFLOW": (OverflowError, FloatingPointError),
    "CHECK": (OverflowError, FloatingPointError),
}


def reason_of(error: Exception) -> str:
    return message_of(error).reason


def is_overlap(error: Exception) -> bool:
    return reason_of(error) == "OVERLAP"


def is_too_large(error: Exception) -> bool:
    return reason_of(error) == "INTEGER_OVERFLOW"


def may_be_a_gap(error: Exception) -> bool:
    """Whether an operator refused arguments that eager's version of it might take."""
    return bool(message_of(error).operator) and reason_of(error) not in _CLASHES


def as_trace_failure(error: Exception) -> TraceFailed:
    kinds: tuple[type[Exception], ...] = (ValueError, *_EAGERS_ERRORS.get(reason_of(error), ()))
    if isinstance(error, OutOfRange) and IndexError not in kinds:
        kinds += (IndexError,)
    return TraceFailed(message_of(error), kinds)


def may_pass_eagerly(error: InvalidArgument, operators: Collection[str], has_lists: bool) -> bool:
    """Whether to try eagerly a call that was refused as a whole, and not by one operator.

    On lists that is done only where eager is known to pass, since an eager failure would leave
    earlier positions updated.
    """
    reason = reason_of(error)
    if not has_lists:
        return reason not in _CLASHES
    if reason == "WRONG_DEVICE":
        return any(name in operators for name in ("copy_", "to", "type_as"))
    if reason == "SELF_OVERLAP":
        return all(name in ("fill_", "zero_") for name in operators if name.endswith("_"))
    return reason in ("OVERLAP", "WRITES_HOST")


def can_repeat(error: Exception, values: object) -> bool:
    """False for a worker's tensors, and for a bad index that a GPU found in an earlier call."""
    is_late = isinstance(error, OutOfRange)
    return not any(
        is_remote(x) or (is_late and is_torch(x) and not x.is_cpu) for x in leaves_of(values)
    )
