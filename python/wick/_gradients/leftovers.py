"""Backward passes through a call's independent outputs, one after another.

Eager has a graph for each, and frees only the one that it ran. A call is one node, whose saved
tensors all go after its first backward pass. So those that the remaining outputs need are held
here.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class Leftovers:
    def __init__(self, saved: tuple[Tensor, ...], remaining: set[int]) -> None:
        self.saved, self.remaining = saved, remaining
        self._versions = [x._version for x in saved]

    def serves(self, upstreams: Sequence[Any]) -> bool:
        """False if eager would raise too."""
        reached = {i for i, x in enumerate(upstreams) if x is not None}
        return reached <= self.remaining and self._versions == [x._version for x in self.saved]


keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
