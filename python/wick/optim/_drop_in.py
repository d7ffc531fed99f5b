"""The base of the optimizers that PyTorch has too. Each is a subclass of PyTorch's class.

Its signature, defaults and checks are those of the PyTorch that is installed.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch._subclasses.fake_tensor import is_fake

from .._values import leaves_of
from ._optimizer import Optimizer
from ._options import SHARED, SHARED_RANGES, Group, check_ranges, plain
from ._stored import FORMAT_KEY

# These choose among PyTorch's kernels, whose limits are not wick's.
_KERNEL_CHOICES = ("foreach", "fused")


def init_like(torch_class: type[torch.optim.Optimizer]) -> Callable[..., None]:
    """An `__init__` with the parameters of PyTorch's class, and after them wick's own."""
    theirs = inspect.signature(torch_class.__init__)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in SHARED.items()
        if name not in theirs.parameters
    ]
    signature = theirs.replace(parameters=[*theirs.parameters.values(), *added])
    withheld = {*_KERNEL_CHOICES, *(each.name for each in added)}

    def init(self: "DropIn", /, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(self, *args, **kwargs).arguments
        params = given.pop("params")
        options = {name: plain(value) for name, value in given.items() if name != "self"}
        if "betas" in options:  # A config's 0 is an int, which PyTorch would refuse.
            options["betas"] = tuple(float(x) if type(x) is int else x for x in options["betas"])
        own = {name: options.pop(name) for name in list(options) if name in withheld}
        defaults = torch_class([torch.empty(0, 0, device="cpu")], **options).defaults
        check_ranges(own, SHARED_RANGES)
        self._set_up(params, defaults | own)

    init.__name__, init.__qualname__ = "__init__", f"{torch_class.__name__}.__init__"
    vars(init).update(__signature__=signature)
    return init


class DropIn(Optimizer):
    """A group holds one of wick's options only if that was given, so PyTorch can load it."""

    _torch_class: ClassVar[type[torch.optim.Optimizer]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._torch_class = next(x for x in cls.__mro__ if x.__module__.startswith("torch.optim"))
        theirs = inspect.signature(cls._torch_class).parameters
        cls._optional = frozenset({*SHARED, FORMAT_KEY} - theirs.keys())

    def _check_group(self, group: Group) -> None:
        """PyTorch holds a group's own values to no range, and some programs rely on that."""
        check_ranges(group, SHARED_RANGES)

    def _step_in_pytorch(self) -> bool:
        """Leaves the step to PyTorch if only PyTorch can take it, and says whether it did."""
        reason = next(filter(None, map(_need_of_pytorch, self.param_groups)), None)
        has_options = any(
            group.get(name, SHARED.get(name)) not in (None, False)
            for group in self.param_groups
            for name in ("max_grad_norm", "state_dtype", "master_bits", "stochastic_rounding")
        )
        if not reason or has_options or not self._has_builtin_update:
            return False
        self._stepper.fallbacks.note(reason)
        with torch.set_grad_enabled(bool(self.defaults.get("differentiable"))):
            inspect.unwrap(self._torch_class.step)(self)  # Without its hooks, which have run.
        return True


def _need_of_pytorch(group: Group) -> str | None:
    active = (p for p in group["params"] if p.grad is not None)
    if any(p.layout != torch.strided or p.is_meta or is_fake(p) for p in active):
        return "a parameter is sparse, or is a meta or fake tensor"
    values = leaves_of([group[key] for key in group.keys() - {"params"}])
    if group.get("differentiable") and any(getattr(x, "requires_grad", False) for x in values):
        return "an option requires a gradient"
    return None
