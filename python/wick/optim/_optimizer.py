"""The base of the optimizers: their state, and how it is stored."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, TypeAlias, overload

import torch

from .. import _core
from .._dynamo import unfollowed
from ._options import (
    FORMAT,
    FORMAT_KEY,
    RANGES,
    SHARED,
    Group,
    Params,
    Range,
    check_format,
    check_ranges,
    read_options,
)
from ._sharding import WHOLE, Shards, is_dtensor, local, shards_of
from ._step import Batch, Stepper

State: TypeAlias = dict[str, Any]
Initial: TypeAlias = dict[str, Any]  # By name in the state: the number that it starts at.


class _Uncast:
    """Hides a tensor from torch.optim.Optimizer, which would cast it to its parameter's dtype."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


class Subset(NamedTuple):
    params: list[Any]
    buffers: Initial


class Optimizer(torch.optim.Optimizer):
    """A subclass defines `update` for one parameter, and `buffers` for the state that it keeps.

    `options` are those that all optimizers share: see docs/optimizers.md.
    """

    ranges: ClassVar[dict[str, Range]] = {}
    grad_norm: torch.Tensor | None = None  # Of the latest step, before clipping, if it clipped.
    _step_supports_amp_scaling = True

    def __init__(self, params: Params, defaults: Group, **options: Any) -> None:
        for name in options.keys() - SHARED.keys():
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {name!r}")
        defaults = {**SHARED, **defaults, **options, FORMAT_KEY: FORMAT}
        check_ranges(defaults, RANGES | self.ranges)
        super().__init__(params, defaults)
        self._stepper = Stepper(type(self).__name__)

    # ---- What a subclass defines ----

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        """Updates one parameter and its state. It is traced, as wick.fuse traces a function."""
        raise NotImplementedError

    def buffers(self, group: Group) -> Initial:
        """The state that has a value for each element of the parameter."""
        return {}

    def scalars(self, group: Group) -> Initial:
        """The state that is one number for each parameter. "step" is counted before `update`."""
        return {"step": 0.0}

    def _subsets(self, group: Group) -> list[Subset]:
        return [Subset(group["params"], self.buffers(group))]

    def _new_buffer(
        self, p: torch.Tensor, name: str, value: float, dtype: torch.dtype
    ) -> torch.Tensor:
        fill = complex(value, value) if p.is_complex() else value
        return torch.full_like(p, fill, dtype=dtype)

    # ---- Stepping ----

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        if torch.compiler.is_compiling():
            return unfollowed(Optimizer._step)(self, closure)
        return self._step(closure)

    def _step(self, closure: Callable[[], float] | None) -> float | None:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        own = vars(self)
        found_inf, grad_scale = own.get("found_inf"), own.get("grad_scale")
        batches = [
            b for group in self.param_groups for b in self._batches(group, found_inf is not None)
        ]
        # The host can read a flag of its own without waiting, and keeps its counts if it skips.
        if found_inf is not None and found_inf.is_cpu:
            batches, found_inf = [] if found_inf.item() else batches, None
        self.grad_norm = None  # So that the next takes its memory, and no table changes.
        self.grad_norm = self._stepper.step(self, batches, found_inf, grad_scale)
        return loss

    def _scalars(self, group: Group) -> Initial:
        scalars = self.scalars(group)
        return {"step": 0.0, **scalars} if group["stochastic_rounding"] else scalars

    def _batches(self, group: Group, may_skip: bool) -> Iterator[Batch]:
        options, has_device_options = read_options(group)
        scalars = self._scalars(group)
        needs_device = may_skip or has_device_options or group["capturable"]
        for params, buffers in self._subsets(group):
            names = (*scalars, *buffers)
            for (active, grads, *columns), shards in self._gather(group, params, scalars, buffers):
                state, device = dict(zip(names, columns, strict=True)), grads[0].device
                batch = Batch(options, active, grads, state, tuple(scalars), None, device, shards)
                self._place_scalars(batch, needs_device)
                yield batch

    def _gather(
        self, group: Group, params: list[Any], scalars: Initial, buffers: Initial
    ) -> Iterator[tuple[list[tuple[Any, ...]], Shards]]:
        """The parameters with gradients, those, and their state, as real and local tensors."""
        names = (*scalars, *buffers)
        found = _core.gather_state(params, self.state, names)
        if found is None:
            self._fill_states([p for p in params if p.grad is not None], group, buffers)
            found = _core.gather_state(params, self.state, names)
        assert found
        columns, is_plain = found
        if is_plain:
            yield from [(columns, WHOLE)] if columns[0] else []
            return
        places: dict[tuple[torch.device, Shards], list[list[Any]]] = {}
        for p, grad, *state in zip(*columns, strict=True):
            row = [_real(local(x, p), x is grad) for x in (p, grad, *state)]
            places.setdefault((p.device, shards_of(p)), []).append(row)
        torch.autograd.graph.increment_version([p for p in columns[0] if is_dtensor(p)])
        for (_, shards), rows in places.items():
            yield list(zip(*rows, strict=True)), shards

    def _fill_states(self, params: list[Any], group: Group, buffers: Initial) -> None:
        scalars, are_new = self._scalars(group), not any(self.state.get(p) for p in params)
        for p in params:
            self._fill_state(p, group, scalars, buffers)
        for name in scalars if are_new else ():
            self._stepper.scalars.pack([self.state[p] for p in params], name)

    def _fill_state(
        self, p: torch.Tensor, group: Group, scalars: Initial, buffers: Initial
    ) -> None:
        state = self.state[p]
        for name, value in scalars.items():
            if not isinstance(state.get(name), torch.Tensor):
                device = p.device if group["capturable"] else "cpu"
                state[name] = _new_scalar(state.get(name, value), device)
        for name, value in buffers.items():
            if not isinstance(state.get(name), torch.Tensor):
                _refuse_capture("its state does not exist yet", "take a step first")
                state[name] = self._new_buffer(p, name, float(value), _buffer_dtype(p, group))

    def _place_scalars(self, batch: Batch, needs_device: bool) -> None:
        """They stay on the host, which is exact and cheap, until a step needs them on the GPU."""
        if not batch.scalars:
            batch.numbers = {}
            return
        numbers = {name: self._stepper.scalars.read(batch.state[name]) for name in batch.scalars}
        on_cpu = batch.device.type == "cpu"
        if None not in numbers.values() and (on_cpu or not needs_device):
            if not on_cpu:
                _refuse_capture("its step counts are on the host", "make it with capturable=True")
            batch.numbers = numbers
            return
        for name in batch.scalars:
            if batch.device.type != "cuda" or not _core.are_numbers_on(
                batch.state[name], batch.device.index
            ):
                _refuse_capture("its step counts are on the host", "take a step first")
                for scalar in batch.state[name]:
                    scalar.data = _new_scalar(scalar, batch.device)
        if on_cpu:
            batch.numbers = {
                name: self._stepper.scalars.read(batch.state[name]) for name in batch.scalars
            }

    # ---- Storing ----

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            check_ranges(param_group, RANGES | self.ranges)
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # As the last of the hooks, it lets the user's see real tensors.
        with self.register_load_state_dict_pre_hook(_prepare_to_load):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        groups = state["param_groups"]
        before = getattr(self, "param_groups", None) or [state.get("defaults", {})] * len(groups)
        super().__setstate__(state)
        vars(self).setdefault("_stepper", Stepper(type(self).__name__))
        for group, previous in zip(self.param_groups, before, strict=True):
            # PyTorch's checkpoints lack wick's options, and its older ones some of its own.
            for name in self.defaults:
                group.setdefault(name, previous.get(name, self.defaults[name]))
            scalars = self._scalars(group)
            for p in group["params"]:
                for name, value in self.state.get(p, {}).items():
                    if isinstance(value, _Uncast):
                        self.state[p][name] = _loaded(
                            value.tensor, p, group, name == "step" or name in scalars
                        )
            for name in scalars:
                self._stepper.scalars.pack(
                    [x for x in map(self.state.get, group["params"]) if x], name
                )


def _prepare_to_load(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    for group in saved["param_groups"]:
        check_format(group)
    ours = {index for group in saved["param_groups"] for index in group["params"]}
    hidden = {
        index: {k: _Uncast(v) if isinstance(v, torch.Tensor) else v for k, v in state.items()}
        for index, state in saved["state"].items()
        if index in ours
    }
    return {**saved, "state": {**saved["state"], **hidden}}


def _loaded(saved: torch.Tensor, p: torch.Tensor, group: Group, is_scalar: bool) -> torch.Tensor:
    if is_scalar:
        return _new_scalar(saved, p.device if group["capturable"] else "cpu")
    dtype = _buffer_dtype(p, group)
    # float32 moments beside half weights are on purpose, and rounding would lose them.
    is_wider = group["state_dtype"] is None and p.itemsize == 2 and saved.itemsize > 2
    return saved.to(p.device, saved.dtype if is_wider or not saved.is_floating_point() else dtype)


def with_decay(g: Any, p: Any, group: Group) -> Any:
    """The gradient with the L2 penalty's. This is no branch, so all groups share a kernel."""
    return torch.where(
        torch.as_tensor(group["weight_decay"] != 0), g + group["weight_decay"] * p, g
    )


def _buffer_dtype(p: torch.Tensor, group: Group) -> torch.dtype:
    dtype: torch.dtype = p.dtype if p.is_complex() else group["state_dtype"] or p.dtype
    return dtype


def _new_scalar(value: Any, device: torch.device | str) -> torch.Tensor:
    dtype = torch.float64 if torch.get_default_dtype() == torch.float64 else torch.float32
    if isinstance(value, torch.Tensor):
        return value.detach().reshape(()).to(device, dtype, copy=True)
    return torch.full((), value, dtype=dtype, device=device)


def _real(tensor: torch.Tensor, only_read: bool) -> torch.Tensor:
    """PyTorch's optimizers treat a complex number as two real ones."""
    if not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.resolve_conj() if only_read else tensor)


def _refuse_capture(problem: str, remedy: str) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(f"this optimizer's step cannot be captured, as {problem}: {remedy}")
