"""Counting and reporting the calls that could not be fused."""

import threading
import warnings

from . import _core
from ._errors import CannotFuse, FallbackWarning, Message, callers_level, cannot_fuse_and
from ._values import is_remote, leaves_of

_lock = threading.Lock()
_fallbacks = 0


def stats() -> dict[str, int]:
    """Since import: graphs specialised into kernels, kernel runs, and calls that ran eagerly."""
    compiles, launches = _core.counts()
    return {"compiles": compiles, "launches": launches, "fallbacks": _fallbacks}


class Fallbacks:
    """One function's fallbacks. Each is counted, and each reason is warned about once."""

    def __init__(self, name: str, strict: bool = False) -> None:
        self._name, self._strict = name, strict
        self._reasons: set[str] = set()

    def check_possible(self, reason: str, arguments: object) -> None:
        """A worker runs only graphs."""
        if any(map(is_remote, leaves_of(arguments))):
            raise CannotFuse(
                f"{self._name} cannot be fused, and so cannot run on a worker: {reason}"
            ) from None

    def note(self, reason: str, kinds: tuple[type[Exception], ...] = ()) -> None:
        """`kinds` are the errors that an eager run is expected to raise."""
        global _fallbacks
        if self._strict:
            raise cannot_fuse_and(kinds)(f"{self._name} cannot be fused: {reason}") from None
        kind = reason.gist if isinstance(reason, Message) else reason
        if kind not in self._reasons:
            message = f"wick runs {self._name} eagerly: {reason}"
            warnings.warn(message, FallbackWarning, stacklevel=callers_level())
        with _lock:
            self._reasons.add(kind)
            _fallbacks += 1
