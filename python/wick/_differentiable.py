"""The kernels of users' own graphs, which are differentiable."""

import functools
from collections.abc import Callable

from ._fallback import Fallbacks
from ._kernel import Inputs, Kernel, TrackedCall
from ._values import Graph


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
    def tracked_call(self) -> Callable[[bytes, Inputs], TrackedCall]:
        """The differentiator's own method, which spares each call a frame."""
        from ._gradients import Differentiator  # It imports PyTorch.

        return Differentiator(self, self._untracked, self._fallbacks).call_for
