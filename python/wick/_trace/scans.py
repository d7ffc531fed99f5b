"""The cumulative operators that give their indices too."""

from typing import Any

from .composites import Extremes, handles, items_of
from .graph import Trace
from .recording import record


@handles("cummax", "cummin")
def _cumulative_extreme(trace: Trace, name: str, *args: Any, **kwargs: Any) -> Extremes:
    return Extremes(*items_of(args[0], record(trace, name, *args, **kwargs), 2))
