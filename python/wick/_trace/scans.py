"""The cumulative operators that give their indices too."""

from typing import Any

from .composites import Extremes, _handles, _items
from .graph import Trace
from .recording import record


@_handles("cummax", "cummin")
def _cumulative_extreme(trace: Trace, name: str, *args: Any, **kwargs: Any) -> Extremes:
    return Extremes(*_items(args[0], record(trace, name, *args, **kwargs), 2))
