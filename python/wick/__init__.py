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

if TYPE_CHECKING:
    from . import optim as optim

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
    "stats",
    "total",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Only the optimizers need PyTorch.
        if name == "optim":
            return importlib.import_module("wick.optim")
        raise AttributeError(f"module 'wick' has no attribute {name!r}")
