"""Backward passes through a call's independent outputs, one after another.

Eager has a graph for each, and frees only the one that it ran. A call is one node, whose saved
tensors all go after its first backward pass. So those are held here for the outputs that remain.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class Leftovers:
    def __init__(self, saved: tuple[Tensor, ...], remaining: set[int]) -> None:
        self._saved, self._remaining = saved, remaining
        self._versions = [x._version for x in saved]

    def saved_for(self, upstreams: Sequence[Any]) -> tuple[Tensor, ...] | None:
        """None if eager would raise too."""
        reached = {i for i, x in enumerate(upstreams) if x is not None}
        saved = self._saved
        if not reached <= self._remaining or self._versions != [x._version for x in saved]:
            return None
        if not keeps_graph():
            self._remaining -= reached
        if not self._remaining:
            self._saved = ()
        return saved


def keeps_graph() -> bool:
    return torch._C._autograd._get_current_graph_task_keep_graph()
