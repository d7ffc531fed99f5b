"""Fuses tensor formulas, over one tensor or thousands, into single kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _core, foreach
from ._eager import total
from ._errors import CannotFuse, FallbackWarning, InvalidArgument, OutOfRange, ProfileWarning
from ._explain import explain
from ._explanation import Explanation
from ._fallback import stats
from ._fuse import fuse
from ._parse import parse
from ._profile import Profile, profile
from ._remote import RemoteTensor, Worker, connect
from ._replay import replay_stats

if TYPE_CHECKING:
    from . import optim as optim
    from ._cross_entropy import linear_cross_entropy as linear_cross_entropy

__version__ = _core.VERSION
__all__ = [
    "CannotFuse",
    "Explanation",
    "FallbackWarning",
    "InvalidArgument",
    "OutOfRange",
    "Profile",
    "ProfileWarning",
    "RemoteTensor",
    "Worker",
    "connect",
    "explain",
    "foreach",
    "fuse",
    "parse",
    "profile",
    "replay_stats",
    "stats",
    "total",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Only these need PyTorch.
        if name == "optim":
            return importlib.import_module("wick.optim")
        if name == "linear_cross_entropy":
            return importlib.import_module("wick._cross_entropy").linear_cross_entropy
        raise AttributeError(f"module 'wick' has no attribute {name!r}")
