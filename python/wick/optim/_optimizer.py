"""The base of the optimizers: their groups and state, and the order of a step."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple, TypeAlias, cast, overload

import torch

from .. import _core
from .._dynamo import hidden_from_dynamo
from .._errors import InvalidArgument
from .._values import fault_of, grouped
from ._batching import by_placement, without_sparse
from ._buffers import (
    Buffer,
    Initial,
    as_buffer,
    has_own_shape,
    is_quantised,
    new_buffer,
    stored_names,
)
from ._checkpoints import prepare_to_load, prepare_to_save, prepare_to_save_plainly
from ._clipping import get_total_norm, scale_
from ._formula import State
from ._master import LOW_NAMES, low_names, new_low_bits, read_master, write_master
from ._options import (
    COMMON_RANGES,
    SHARED,
    SHARED_RANGES,
    Group,
    Params,
    Range,
    check_ranges,
    plain,
    read_options,
)
from ._precision import NARROW, options_for, refuse_underflow
from ._quantised import encoded, packed_names, plain_buffer, quantised_names
from ._rounds import find_rounds
from ._scalars import new_scalar, refuse_capture
from ._sharding import local, sharded_like
from ._step import Batch, Refused, StepInputs, Stepper, name_of
from ._stored import FORMAT, FORMAT_KEY, MissingState, Uncast, buffer_dtype
from ._stored_blocks import BLOCKS_KEY

States: TypeAlias = dict[torch.Tensor, State]


class Subset(NamedTuple):
    """Parameters of a group that are stepped alike."""

    params: list[Any]
    options: Group
    buffers: Initial


class Optimizer(torch.optim.Optimizer):
    """A subclass defines `update` for one parameter, and `buffers` for the state that it keeps.

    `options` are those that all optimizers share: see docs/optimizers.md.
    """

    ranges: ClassVar[dict[str, Range]] = {}
    # Keys of a group that some checkpoints lack: PyTorch's, or those of format 1.
    _optional: ClassVar[Collection[str]] = ("master_bits",)
    _takes_sparse: ClassVar[bool] = False
    # The buffers that wick's own updates never make negative.
    _squares: ClassVar[Collection[str]] = ("exp_avg_sq", "max_exp_avg_sq", "square_avg", "sum")

    def __init__(self, params: Params, defaults: Group, **options: Any) -> None:
        for name in options.keys() - SHARED.keys():
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {name!r}")
        given = {**SHARED, **defaults, **options, FORMAT_KEY: FORMAT}
        if given["master_bits"] is None:
            del given["master_bits"]  # A flattened checkpoint must have every key of the group.
        defaults = {name: plain(value) for name, value in given.items()}
        self._check_group(defaults)
        self._set_up(params, defaults)

    def _set_up(self, params: Params, defaults: Group) -> None:
        self._set_transient_state(defaults)
        torch.optim.Optimizer.__init__(self, params, defaults)  # Skips PyTorch's own subclass.

    def _set_transient_state(self, defaults: Group) -> None:
        """Sets what is not pickled. Class defaults would hide these from Lightning's wrapper."""
        self.grad_norm: torch.Tensor | None = None  # Of the latest step, if that clipped.
        self._stepper = Stepper(type(self).__name__)
        self._has_builtin_update = _is_builtin(type(self).update)
        self._needs_slow_path = bool(defaults.get("differentiable"))
        # Trainers leave unscaling and skipping to an optimizer that has this, and refuse to clip.
        self._step_supports_amp_scaling = bool(defaults.get("fused"))

    # ---- What a subclass defines ----

    def update(self, p: Any, g: Any, state: State, group: Group) -> None:
        """Updates one parameter and its state. It is traced, as wick.fuse traces a function."""
        raise NotImplementedError

    def buffers(self, group: Group) -> Initial:
        """The state that is a tensor. A number starts one like the parameter: see Buffer."""
        return {}

    def scalars(self, group: Group) -> Initial:
        """The state that is one number for each parameter. "step" is counted before `update`."""
        return {"step": 0.0}

    # ---- What some of wick's own define ----

    def _subsets(self, params: list[Any], options: Group) -> list[Subset]:
        return [Subset(params, options, self.buffers(options))]

    def _new_buffer(
        self, p: torch.Tensor, name: str, buffer: Buffer, dtype: torch.dtype
    ) -> torch.Tensor:
        return new_buffer(p, buffer, dtype)

    def _may_start_afresh(self, state: State) -> bool:
        """Whether missing entries may be made anew, or mean a damaged checkpoint."""
        return not state.keys() - LOW_NAMES

    def _first_options(self, options: Group) -> Group:
        """The options that differ in a parameter's first step."""
        return {}

    def _moves_without_gradient(self, options: Group) -> bool:
        """Whether a step changes elements whose gradient is 0."""
        return True

    def _migrated(self, state: State, options: Group) -> State:
        """A parameter's saved state, as it is to be loaded."""
        return state

    def _step_in_pytorch(self) -> bool:
        return False

    # ---- Stepping ----

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        if torch.compiler.is_compiling():
            return hidden_from_dynamo(Optimizer._step)(self, closure)
        return self._step(closure)

    def _step(self, closure: Callable[[], float] | None) -> float | None:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        own = vars(self)
        found_inf, grad_scale = own.get("found_inf"), own.get("grad_scale")
        self.grad_norm = None  # The next norm then reuses its memory, so no launch table changes.
        if not self._needs_slow_path:
            try:
                self.grad_norm = self._run(self.param_groups, (found_inf, grad_scale, None))
                return loss
            except Refused:
                pass
        if not self._step_in_pytorch():
            self.grad_norm = self._run_slow_path(found_inf, grad_scale)
        return loss

    def _run(self, groups: list[Group], given: StepInputs, has_sparse: bool = False) -> Any:
        """Gives the norm of the gradients that it clipped, or None."""
        found_inf, grad_scale, norm = given
        batches = self._batches(groups, found_inf is not None, has_sparse)
        # State on the host must not advance in a skipped step, so this waits for found_inf.
        if found_inf is not None and any(b.is_first or b.device.type == "cpu" for b in batches):
            if found_inf:
                return None
            given = None, grad_scale, norm
        return self._stepper.step(self, batches, given) if batches else None

    def _run_slow_path(self, found_inf: Any, grad_scale: Any) -> Any:
        """For sparse gradients and tensors that share memory, which one call cannot take."""
        active = [(g, p) for g in self.param_groups for p in g["params"] if p.grad is not None]
        has_sparse = self._check_sparse()
        rounds = find_rounds(
            [[local(x) for x in (p, *self.state.get(p, {}).values())] for _, p in active],
            [[local(p.grad)] for _, p in active],
            [p for _, p in active],
        )
        is_differentiable = bool(self.defaults.get("differentiable"))
        has_overlaps = len(rounds) > 1 or any(map(_has_repeats, self.param_groups))
        self._needs_slow_path = has_sparse or has_overlaps or is_differentiable
        groups_by_round = [_regrouped([active[at] for at in members]) for members in rounds]
        for groups in groups_by_round[1:]:
            batches = self._batches(groups, found_inf is not None, has_sparse)
            self._stepper.check(self, batches, (found_inf, None, None))

        if grad_scale is not None:
            scale_([p.grad for _, p in active], grad_scale.double().reciprocal().float())
        clipped = [p.grad for group, p in active if group.get("max_grad_norm") is not None]
        norm = get_total_norm(clipped) if clipped else None
        for groups in groups_by_round:
            self._run(groups, (found_inf, None, norm), has_sparse)
        return norm

    def _check_sparse(self) -> bool:
        """Whether any gradient is sparse. It raises where PyTorch's optimizer would."""
        found = False
        for number, group in enumerate(self.param_groups):
            for at, p in enumerate(group["params"]):
                if p.grad is None or not p.grad.is_sparse:
                    continue
                found = True
                where = f"'grad' at position {at} of group {number} is sparse"
                if not self._takes_sparse:
                    name = type(self).__name__
                    raise InvalidArgument(f"{name} does not support sparse gradients: {where}")
                if group["weight_decay"] != 0:
                    raise InvalidArgument(
                        f"weight_decay option is not compatible with sparse gradients: {where}"
                    )
        return found

    def _batches(self, groups: list[Group], may_skip: bool, has_sparse: bool) -> list[Batch]:
        batches = []
        for group in groups:
            options, has_device_options = read_options(group)
            needs_device = may_skip or has_device_options or options["capturable"]
            for subset in self._split(group["params"], options):
                for batch in self._gather(subset, self.state, has_sparse):
                    self._stepper.place_scalars(batch, needs_device)
                    batches.append(batch)
        return batches

    def _split(self, params: list[Any], options: Group) -> list[Subset]:
        subsets = self._subsets(params, options)
        if options["state_dtype"] in NARROW or options["master_bits"]:
            return [each for subset in subsets for each in _by_precision(subset)]
        return subsets

    def _scalars(self, options: Group) -> Initial:
        scalars = self.scalars(options)
        return {"step": 0.0, **scalars} if options["stochastic_rounding"] else scalars

    def _gather(self, subset: Subset, states: States, has_sparse: bool) -> list[Batch]:
        """The parameters that have gradients, with their gradients and state."""
        params, options, buffers = subset
        scalars = tuple(self._scalars(options))
        names = (*scalars, *stored_names(buffers, options))
        found = _core.gather_state(params, states, names)
        if found is None:
            return self._gather_with_new_state(subset, has_sparse)
        (active, grads, *columns), is_plain = found
        if not active:
            return []
        state = dict(zip(names, columns, strict=True))
        batch = Batch(options, active, grads, state, scalars, None, grads[0].device)
        if has_sparse:
            has_rows = not any(
                is_quantised(x, options) or has_own_shape(x) for x in buffers.values()
            )
            batch = without_sparse(batch, self._moves_without_gradient(options) or not has_rows)
        return [batch] if is_plain else list(by_placement(batch))

    def _gather_with_new_state(self, subset: Subset, has_sparse: bool) -> list[Batch]:
        """As _gather, where some state has yet to be made."""
        params, options, buffers = subset
        active = [p for p in params if p.grad is not None]
        new, changes = self._new_states(active, options, buffers), self._first_options(options)
        starting = (p for p in list(new) if buffers.keys() - _held(self.state.get(p, {})))
        first = {p: new.pop(p) for p in starting if changes}
        self._keep(new)
        later = Subset([p for p in active if p not in first], options, buffers)
        beginning = Subset([p for p in active if p in first], options | changes, buffers)
        states = {p: self.state.get(p, {}) | state for p, state in first.items()}
        batches = self._gather(beginning, states, has_sparse)
        for batch in batches:
            batch.is_first = True
            batch.afterwards += (functools.partial(self._keep, first),)
        return self._gather(later, self.state, has_sparse) + batches

    def _new_states(self, params: list[Any], options: Group, buffers: Initial) -> States:
        """What each parameter's state lacks."""
        needed, scalars = [*self.scalars(options), *buffers], self._scalars(options)
        refuse_capture("its state does not exist yet", "take a step first")
        refuse_underflow(self, options | {"params": params})
        new: States = {}
        for p in params:
            state = self.state.get(p, {})
            held = _held(state)
            lacking = [name for name in needed if name not in held and state.get(name) is None]
            if lacking and not self._may_start_afresh(state):
                raise MissingState(
                    f"the state of {name_of(self, p)} lacks {lacking}, and has "
                    f"{list(state)}. To start it afresh, delete it from optimizer.state"
                )
            if p.layout != torch.strided:
                raise Refused(f"{name_of(self, p)} {fault_of(p)}")
            made, device = {}, p.device if options["capturable"] else "cpu"
            for name, value in scalars.items():
                if not isinstance(state.get(name), torch.Tensor):
                    made[name] = new_scalar(state.get(name, value), device)
            for name, declared in buffers.items():
                made |= self._new_tensors(p, state, name, declared, options)
            made |= {
                x: new_low_bits(p) for x in low_names(options["master_bits"]) if x not in state
            }
            if made:
                new[p] = made
        for name in scalars:
            self._stepper.scalars.pack(list(new.values()), name)
        return new

    def _new_tensors(
        self, p: torch.Tensor, state: State, name: str, declared: Any, options: Group
    ) -> State:
        """What the state lacks of one buffer, and None for what it must lose.

        A group may take up int8 state, or give it up, between two steps.
        """
        keys, found = packed_names(name), cast(Any, state.get(name))
        is_packed = name in quantised_names(state)
        buffer, is_held = as_buffer(declared), isinstance(found, torch.Tensor)
        if not is_held and found:
            buffer = dataclasses.replace(buffer, initial=float(found))
        if not is_quantised(declared, options):
            dtype = buffer.dtype or buffer_dtype(p, options["state_dtype"])
            if is_packed and not is_held:
                values = plain_buffer(*(state[key] for key in keys))
                return {name: values.to(dtype), **dict.fromkeys(keys)}
            return {} if is_held else {name: self._new_buffer(p, name, buffer, dtype)}
        if is_packed:
            return {}
        tensors = encoded(found if is_held else buffer.initial, p)
        return {name: None, **dict(zip(keys, tensors, strict=True))}

    def _keep(self, new: States) -> None:
        keys: dict[str, str] = {}
        for p, made in new.items():
            state = self.state.setdefault(p, {})
            for key, tensor in made.items():
                if tensor is None:
                    state.pop(key, None)
                else:
                    # A step finds keys sooner if all the parameters have the very same strings.
                    state[keys.setdefault(key, key)] = tensor

    # ---- Groups ----

    def _check_group(self, group: Group) -> None:
        check_ranges(group, COMMON_RANGES | SHARED_RANGES | self.ranges)

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            for name in param_group.keys() & {*self.defaults, *SHARED}:
                param_group[name] = plain(param_group[name])
            self._check_group(param_group)
        super().add_param_group(param_group)
        if param_group.get("state_dtype") is torch.int8:
            param_group[BLOCKS_KEY] = None  # A flattened checkpoint loads only the keys it finds.
        try:
            options, _ = read_options(param_group)
            for dtype in {p.dtype for p in param_group["params"]}:
                options_for(dtype, options, has_buffers=True)  # Only for what it raises.
            # This check runs `update`, which a user's class may not allow until its first step.
            if _is_builtin(type(self)):
                refuse_underflow(self, param_group)
        except ValueError:
            self.param_groups.pop()
            raise
        self._needs_slow_path |= _has_repeats(param_group)

    # ---- Master weights ----

    def master_weight(self, param: torch.Tensor) -> torch.Tensor:
        """A copy of the parameter with all the bits that are kept of it, as float32 or wider."""
        state = self.state.get(param, {})
        lows = [state[name] for name in self._low_names_of(param) if name in state]
        if not lows:
            return param.detach().to(torch.promote_types(param.dtype, torch.float32), copy=True)
        return read_master(param, lows)

    def set_master_weight(self, param: torch.Tensor, value: torch.Tensor) -> None:
        """Sets the parameter, and its low bits if it has any. `value` may be whole or sharded."""
        names = self._low_names_of(param)
        if value.shape != param.shape:
            raise InvalidArgument(
                f"the value has the shape {list(value.shape)}, and {name_of(self, param)} "
                f"has {list(param.shape)}"
            )
        value = sharded_like(value.detach(), param)
        if not names:
            param.detach().copy_(value)
            return
        if not self.state.get(param):
            self._start_state(param)
        state = self.state.get(param, {})
        lows = {name: state[name] if name in state else new_low_bits(param) for name in names}
        write_master(param, list(lows.values()), value)
        self._keep({param: lows})

    def _start_state(self, param: torch.Tensor) -> None:
        """Makes the state of all that is trained, unless that is for a first gradient to do.

        Once an optimizer has any state, a distributed checkpoint loads only the entries that it
        finds there. With low bits alone, the moments would start afresh and nothing would say so.
        """
        for group in self.param_groups:
            params = [p for p in group["params"] if p.requires_grad or p is param]
            for subset in self._split(params, read_options(group)[0]):
                if not self._first_options(subset.options):
                    self._keep(self._new_states(*subset))

    def _low_names_of(self, param: torch.Tensor) -> tuple[str, ...]:
        for group in self.param_groups:
            if id(param) in map(id, group["params"]):
                return low_names(group.get("master_bits")) if param.dtype == torch.bfloat16 else ()
        raise InvalidArgument("this tensor is not among the optimizer's parameters")

    # ---- Storing ----

    def state_dict(self) -> dict[str, Any]:
        # This hook runs first, so that the user's hooks see what will be stored.
        with self.register_state_dict_post_hook(prepare_to_save, prepend=True):
            return super().state_dict()

    def plain_state_dict(self) -> dict[str, Any]:
        """A state dict that torch.optim can load: int8 state as float32, and no low bits."""
        with self.register_state_dict_post_hook(prepare_to_save_plainly, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # This hook runs last, so that the user's hooks see real tensors and not Uncast.
        with self.register_load_state_dict_pre_hook(prepare_to_load):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.optim.Optimizer.__setstate__(self, state)  # Skips PyTorch's own subclass.
        if "defaults" in state:
            self._set_transient_state(self.defaults)
        for group in self.param_groups:
            self._needs_slow_path |= _has_repeats(group)
            states = [x for x in map(self.state.get, group["params"]) if x]
            for state in states:
                state.update({key: x.tensor for key, x in state.items() if isinstance(x, Uncast)})
            for name in {"step", *self.scalars(read_options(group)[0])}:
                self._stepper.scalars.pack(states, name)


def _is_builtin(definition: Any) -> bool:
    return str(definition.__module__).startswith(f"{__package__}.")


def _has_repeats(group: Group) -> bool:
    """Where its shard is empty a repeat overlaps nothing, yet all ranks must take one path."""
    return len(set(group["params"])) < len(group["params"])


def _held(state: State) -> set[str]:
    """The scalars and buffers that it has tensors for, quantised or not."""
    keys = {key for key, value in state.items() if isinstance(value, torch.Tensor)}
    return {*keys, *quantised_names(keys)}


def _by_precision(subset: Subset) -> list[Subset]:
    params, options, buffers = subset
    dtypes = sorted(_core.dtypes_of(params), key=str)
    owns = {dtype: options_for(dtype, options, bool(buffers)) for dtype in dtypes}
    subsets = []
    for alike in grouped(dtypes, lambda dtype: tuple(owns[dtype].values())):
        members = params if alike == dtypes else [p for p in params if p.dtype in alike]
        subsets.append(Subset(members, options | owns[alike[0]], buffers))
    return subsets


def _regrouped(members: list[tuple[Group, Any]]) -> list[Group]:
    """Copies of the parameters' groups, that hold only them."""
    by_group = grouped(members, lambda member: id(member[0]))
    return [each[0][0] | {"params": [p for _, p in each]} for each in by_group]
