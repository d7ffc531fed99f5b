"""The kernels of users' own graphs, which are differentiable."""

import functools
from typing import TYPE_CHECKING

from ._fallback import Fallbacks
from ._kernel import Inputs, Kernel, TrackedCall
from ._values import Graph

if TYPE_CHECKING:
    from ._gradients import Differentiator


class DifferentiableKernel(Kernel):
    """`fallbacks` counts the backward passes that run eagerly.

    `untracked` is the nodes that were made under no_grad.
    """

    def __init__(
        self,
        source: bytes | Graph,
        fallbacks: Fallbacks,
        tracked: tuple[int, ...] | None = None,
        unversioned: tuple[int, ...] = (),
        untracked: tuple[int, ...] = (),
    ) -> None:
        super().__init__(source, tracked, unversioned=unversioned, takes_turns=True)
        self._fallbacks, self._untracked = fallbacks, untracked

    @functools.cached_property
    def _differentiator(self) -> "Differentiator":
        from ._gradients import Differentiator  # It imports PyTorch.

        return Differentiator(self, self._untracked, self._fallbacks)

    def tracked_call(self, key: bytes, inputs: Inputs) -> TrackedCall:
        return self._differentiator.call_for(key, inputs)
