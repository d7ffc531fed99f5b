import contextlib
import os
import sys
import threading
from collections.abc import Iterator

_thread = threading.local()


class _Noticed(Exception):
    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        getattr(_thread, "raised", []).append((type(self), args))


@contextlib.contextmanager
def uncatchable() -> Iterator[None]:
    """Raises the first of wick's errors at the end, even if a traced function has caught it."""
    outer, raised = (
        vars(_thread).pop("raised", None),
        list[tuple[type[Exception], tuple[object, ...]]](),
    )
    _thread.raised = raised
    try:
        yield
    finally:
        del _thread.raised
        if outer is not None:
            _thread.raised = outer
        for kind, args in raised:
            raise kind(*args) from None


class InvalidArgument(_Noticed, ValueError, RuntimeError):
    """A call's arguments do not fit together. PyTorch raises either base class for that."""


class OutOfRange(IndexError, RuntimeError):
    """An index in a tensor is out of range. PyTorch raises either base class for that."""


class CannotFuse(_Noticed, NotImplementedError):
    """The call may be valid, but it is not something that wick does. Nothing was written."""


class TraceFailed(CannotFuse):
    """The function raised while it was traced. Only an eager run can tell whose fault that is."""


class MixedDevices(Exception):
    """The extension runs on one device at a time, so the positions must be split."""


class FallbackWarning(UserWarning):
    """A call that could not be fused runs eagerly."""


class ProfileWarning(UserWarning):
    """A profile does not hold quite what was asked for."""


def callers_level() -> int:
    """The `stacklevel` for a warning that points at the user's own line."""
    level, frame, package = 1, sys._getframe(1), os.path.dirname(__file__) + os.sep
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    return level
