"""Decides how the programs of one of Dynamo's graphs are run."""

import warnings
from collections.abc import Mapping
from typing import Any

from .program import Program
from .wrapper import Wrapper, link


class Replayer:
    """The forward and backward passes share one. It is never stored."""

    def __init__(self, mode: str | None, options: Mapping[str, Any]) -> None:
        if mode or options:
            warnings.warn("wick ignores torch.compile's mode and options", stacklevel=2)

    def __call__(self, program: Program) -> Wrapper:
        return link(program)
