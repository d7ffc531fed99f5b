"""wick.profile."""

import os
import threading
import warnings
from collections.abc import Iterable
from typing import NamedTuple, Self

from . import _core
from ._errors import InvalidArgument, ProfileWarning, callers_level

Path = str | os.PathLike[str]


class _Columns(NamedTuple):
    node: str
    kind: str
    name: str
    events: int
    failures: int
    seconds: float
    bytes: float


class Row(_Columns):
    """The events of one kind and name, on one machine. `kernels` names those that ran."""

    kernels: tuple[str, ...] = ()


def _row(columns: tuple[str, str, str, int, int, float, float], kernels: str) -> Row:
    row = Row(*columns)
    row.kernels = tuple(kernels.split())
    return row


class Profile:
    """Once it has stopped, it has `rows` and `warnings`, and prints as a table."""

    def __init__(self, path: Path | None, activities: str | Iterable[str] | None) -> None:
        names = activities.split(",") if isinstance(activities, str) else activities or ()
        # PyTorch's ProfilerActivity will do, too.
        self._activities = {getattr(x, "name", str(x)).strip().lower() for x in names}
        if unknown := self._activities - {"cpu", "cuda"}:
            raise InvalidArgument(f"the activities are 'cpu' and 'cuda', not {min(unknown)!r}")
        self._path = None if path is None else os.path.join(os.getcwd(), path)
        self._lock = threading.Lock()
        self._recording: _core.Profile | None = None
        self._summary: str | None = None
        self._process = 0
        self.rows: list[Row] = []
        self.warnings: list[str] = []

    def start(self) -> Self:
        # A mistyped path should show before the work, not after it.
        if self._path and not os.path.isdir(os.path.dirname(self._path)):
            raise FileNotFoundError(f"there is no folder for {self._path}")
        with self._lock:
            self._recording = _core.Profile("cpu" in self._activities, "cuda" in self._activities)
            self._summary, self._process = None, os.getpid()
        return self

    def stop(self) -> None:
        """Waits for the work of its calls, and writes the trace. Any thread may, more than once."""
        if self._process != os.getpid():  # A forked child must leave its parent's trace alone.
            return
        with self._lock:
            if self._recording is None or self._summary is not None:
                return
            self._summary, rows, self.warnings = self._recording.stop()
            self.rows = [_row(*row) for row in rows]
            if self._path:
                self.write(self._path)
        for words in self.warnings:
            warnings.warn(words, ProfileWarning, stacklevel=callers_level())

    def write(self, path: Path) -> None:
        """Chrome's trace JSON, which Perfetto opens."""
        if self._recording is None:
            raise InvalidArgument("the profile has not been started")
        self._recording.write(path)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __str__(self) -> str:
        return self._summary or "The profile has not stopped."


def profile(path: Path | None = None, activities: str | Iterable[str] | None = None) -> Profile:
    """Times wick's calls and kernels within a `with` block, on every thread and worker.

    `activities` is whose kernels: "cpu", "cuda" or both. By default it is whatever they run on.
    """
    return Profile(path, activities)
