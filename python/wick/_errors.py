import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Error = TypeVar("Error", bound=BaseException)

_thread = threading.local()


class Message(str):
    """An error's text, with the facts that code acts on, so that nothing reads its words.

    `pieces` are the text up to its `notes`, with a number for each position in a list that it
    names. `reason` is one of WICK_REASONS in wick.h, and `operator` the one that refused, if any.
    """

    pieces: tuple[str | int, ...]
    reason: str
    operator: str
    notes: str

    def __new__(
        cls, pieces: Iterable[str | int], reason: str = "OTHER", operator: str = "", notes: str = ""
    ) -> "Message":
        pieces = tuple(pieces)
        text = "".join(x if isinstance(x, str) else f"position {x}" for x in pieces)
        made = super().__new__(cls, text + notes)
        made.pieces, made.reason, made.operator, made.notes = pieces, reason, operator, notes
        return made

    def __reduce__(self) -> Any:
        return Message, (self.pieces, self.reason, self.operator, self.notes)

    @property
    def position(self) -> int | None:
        return next((x for x in self.pieces if isinstance(x, int)), None)

    @property
    def gist(self) -> str:
        """What failures of one kind share, at any position and for any shapes."""
        return "".join(x for x in self.pieces if isinstance(x, str)).removeprefix(": ")

    def with_positions(self, rename: Callable[[int], str | int]) -> "Message":
        pieces = (x if isinstance(x, str) else rename(x) for x in self.pieces)
        return Message(pieces, self.reason, self.operator, self.notes)


def message_of(error: BaseException) -> Message:
    first = error.args[0] if error.args else None
    return first if isinstance(first, Message) else Message([str(error)])


class _Noticed(Exception):
    """An error that `uncatchable` learns of as soon as it is made."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        noticed(self)


@contextlib.contextmanager
def uncatchable() -> Iterator[None]:
    """Raises the first of wick's errors at the end, even if a traced function has caught it."""
    outer = getattr(_thread, "raised", None)
    raised: list[tuple[type[Exception], tuple[object, ...], dict[str, Any]]] = []
    _thread.raised = raised
    try:
        yield
    finally:
        _thread.raised = outer
        for kind, args, attributes in raised:
            raise _remade(kind, args, attributes) from None


def _remade(kind: type[Exception], args: tuple[object, ...], attributes: Any) -> Exception:
    error = kind(*args)
    vars(error).update(attributes)
    return error


@contextlib.contextmanager
def forgiven() -> Iterator[None]:
    """Around an attempt of wick's own: `uncatchable` does not learn of the errors made in it."""
    outer = getattr(_thread, "raised", None)
    _thread.raised = None
    try:
        yield
    finally:
        _thread.raised = outer


def noticed(error: Exception) -> Exception:
    """Tells `uncatchable` of an error: a new one, or a forgiven one that is raised after all."""
    if isinstance(error, _Noticed) and (raised := getattr(_thread, "raised", None)) is not None:
        # Not the error itself, whose traceback would keep the call's tensors alive.
        raised.append((type(error), error.args, vars(error)))
    return error


class InvalidArgument(_Noticed, ValueError, RuntimeError):
    """A call's arguments do not fit together. PyTorch raises either base class for that."""


class OutOfRange(IndexError, RuntimeError):
    """An index in a tensor is out of range. PyTorch raises either base class for that."""


class CannotFuse(_Noticed, NotImplementedError):
    """The call may be valid, but it is not something that wick does. Nothing was written."""


class TraceFailed(CannotFuse):
    """The function raised, or the engine refused. Only an eager run can tell whose fault that is.

    `kinds` are what an eager run is expected to raise.
    """

    def __init__(self, reason: str, kinds: tuple[type[Exception], ...] = ()) -> None:
        super().__init__(reason)
        self.kinds = kinds


class Repeated(_Noticed):
    """The function compares identities, and one tensor has already been shown to it as two."""


def cannot_fuse_and(kinds: tuple[type[Exception], ...]) -> type[CannotFuse]:
    """A strict function's refusal, which the handlers of eager's own error catch too."""
    others = tuple(kind for kind in kinds if kind in _MIX_WITH_CANNOT_FUSE)
    members = {"__reduce__": lambda error: (CannotFuse, error.args), "__module__": __name__}
    return type("CannotFuse", (CannotFuse, *others), members) if others else CannotFuse


_MIX_WITH_CANNOT_FUSE = (
    ZeroDivisionError, OverflowError, FloatingPointError, ValueError, IndexError, KeyError,
    TypeError, AssertionError,
)  # fmt: skip


def as_in_eager(error: Error) -> Error:
    """Marks an error that a trace meets as one that the plain function would meet too."""
    vars(error)["wick_is_eagers"] = True
    return error


@contextlib.contextmanager
def blaming_symbols() -> Iterator[None]:
    """Around wick's stand-in for a function, which may lack a parameter or an attribute."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        if is_eagers(error):
            raise
        raise TraceFailed(f"{type(error).__name__}: {error}") from None


def is_eagers(error: BaseException) -> bool:
    return "wick_is_eagers" in vars(error)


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
