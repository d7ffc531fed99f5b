"""A call as one node of autograd's graph.

All that follows from the inputs' layouts is worked out once, and found again by the engine's key.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from .. import _core
from .._dynamo import hidden_from_dynamo
from .._errors import CannotFuse, InvalidArgument, message_of
from .._fallback import Fallbacks
from .._kernel import Inputs
from .._values import is_torch, leaves_of
from .eagerly import gradients_eagerly
from .facts import Layout, Position
from .leftovers import Leftovers, keeps_graph
from .lists import backward_of_lists
from .passes import Output, Passes
from .rebinding import Form, as_they_were, offset_of, saving_hooks, storage_of, without_unneeded
from .sharing import separated
from .tape import Value
from .views import view_of

Place = tuple[int, int | None]  # A slot, and a position if there is a list in it.


class FusedFunction(torch.autograd.Function):
    """`tensors` are only there for autograd to see. The results go back through `shuttle`.

    On small tensors each call of a Python function is a hundredth of both passes, so the usual way
    through them is written out here.
    """

    @staticmethod
    def forward(ctx: Any, shuttle: list[Any], *tensors: Tensor) -> Any:
        call, inputs = shuttle
        slots = shuttle[1] = inputs + call.forward(inputs, ())
        ctx.materialize_grads = False
        ctx.to_save = saved = call.take_saved(slots)
        watched = () if saving_hooks(True) else saved[: call.saved_input_count]
        ctx.memory = (*map(storage_of, watched), *map(offset_of, watched))
        ctx.unsaved = call, call.take_numbers(slots)
        if call.updated:
            ctx.mark_dirty(*call.take_updated(slots))
        return call.take_outputs(slots)

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> Any:
        if is_dynamo_compiling():
            return hidden_from_dynamo(FusedFunction.backward)(ctx, *upstreams)
        call, numbers = ctx.unsaved
        is_whole = True
        for upstream in upstreams:
            is_whole &= upstream is not None
        memory = ctx.memory
        saved = ctx.saved_tensors if is_whole else call.saved_for_part(ctx, upstreams, numbers)
        if is_whole and not keeps_graph():
            ctx.memory = ()
        kept = saved + numbers + call.stand_ins
        watched, earlier = saved[: call.saved_input_count], None
        if memory and memory != (*map(storage_of, watched), *map(offset_of, watched)):
            earlier = as_they_were(kept, call.saved_forms, memory)
        elif is_whole and call.usual_backward and not is_grad_enabled():
            try:
                return call.arrange((*call.usual_backward(upstreams + kept, ()), None))
            except (CannotFuse, InvalidArgument):
                pass
        gradients = call.backward(upstreams, kept, earlier)
        if call.passes.may_share_gradients:
            gradients = separated(gradients, ctx.next_functions)
        return None, *gradients


class FusedFunctionBackward(FusedFunction._backward_cls):  # type: ignore[name-defined,misc]
    """The node. PyTorch's own would make a dict, and look `backward` up, at every call."""

    __slots__ = ("leftovers", "memory", "unsaved")
    apply = FusedFunction.backward


FusedFunction._backward_cls = FusedFunctionBackward
# Function.apply first looks for torch.func's transforms, under which no call gets this far.
_apply: Any = super(torch.autograd.Function, FusedFunction).apply


def _taker(places: Sequence[Place]) -> Callable[[Inputs], Inputs]:
    if not places:
        return operator.itemgetter(slice(0))
    if len(places) > 1 and all(position is None for _, position in places):
        return operator.itemgetter(*(slot for slot, _ in places))
    if len(places) == 1 and places[0][1] is None:
        return operator.itemgetter(slice(places[0][0], places[0][0] + 1))
    return lambda slots: tuple([slots[i] if at is None else slots[i][at] for i, at in places])


@functools.cache
def _one(dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.ones((), dtype=dtype, device=device)


def _stand_in(given: Any) -> Any:
    """A tensor with that shape, dtype and device, and no memory of its own."""
    if isinstance(given, list | tuple):
        return [_stand_in(x) for x in given]
    return _one(given.dtype, given.device).expand(given.shape)


def _with_stand_ins(saved: Inputs, needs: list[bool]) -> Inputs:
    """Integers stay, since they may be seeds, or be checked whether or not their result is read."""
    return tuple(
        x if is_needed or not (x.is_floating_point() or x.is_complex()) else _stand_in(x)
        for x, is_needed in zip(saved, needs, strict=True)
    )


def _with_memory(upstream: Tensor | None) -> Tensor | None:
    """Some of PyTorch's derivatives, such as sgn's, give zeros that have none."""
    if upstream is None or not upstream._is_zerotensor():
        return upstream
    return torch.zeros(upstream.shape, dtype=upstream.dtype, device=upstream.device)


class Call:
    """The calls on single tensors that have one key."""

    def __init__(
        self, passes: Passes, positions: list[Position], inputs: Inputs, fallbacks: Fallbacks
    ) -> None:
        self.passes, self.positions, self._fallbacks = passes, positions, fallbacks
        self.forward = passes.forward.function.run
        self.outputs = [at for x in passes.outputs for at in self._tracked_places(x, inputs)]
        self.updated = [place for place in self.outputs if place[0] < len(inputs)]
        active = (at for i in sorted(passes.signature.active) for at in self._places(i, inputs))
        requiring = [at for at in active if _taker([at])(inputs)[0].requires_grad]
        self.arguments = list(dict.fromkeys([*requiring, *self.updated]))
        saved = (
            at for i in passes.saved_slots if i < len(inputs) for at in self._places(i, inputs)
        )
        self._saved_constants = list(set(saved) - set(requiring))
        saved_inputs = passes.kept[: len(passes.saved_slots) - len(passes.statistics)]
        tensors = leaves_of([inputs[passes.inputs.index(x)] for x in saved_inputs])
        self.saved_forms = [Form(x.dtype, x.shape, x.stride()) for x in tensors]
        self.saved_input_count = len(self.saved_forms)
        self.take_outputs, self.take_updated = _taker(self.outputs), _taker(self.updated)
        self._take_arguments = _taker(self.arguments)
        self.take_saved = _taker([(slot, None) for slot in passes.saved_slots])
        self.take_numbers = _taker([(slot, None) for slot in passes.number_slots])
        self.stand_ins = tuple(_stand_in(inputs[slot]) for slot in passes.stand_in_slots)
        self._has_views = any(x.is_view for x in passes.returned)
        self._take_results = _taker([(x.slot, None) for x in passes.returned])
        self.usual_backward: Callable[[Inputs, tuple[()]], Inputs] | None = None
        self._check_views(inputs)

    def _places(self, slot: int, inputs: Inputs) -> list[Place]:
        is_list = isinstance(inputs[slot], list | tuple)
        return [(slot, at) for at in range(len(self.positions))] if is_list else [(slot, None)]

    def _tracked_places(self, output: Output, inputs: Inputs) -> list[Place]:
        """In a list, a result requires a gradient only if what it comes from does."""
        if not output.is_list:
            return [(output.slot, None)]
        sources = output.value.sources
        own = [inputs[x.input] for x in sources if not x.is_through_total]
        is_everywhere = len(own) < len(sources) or any(map(is_torch, own))
        positions = range(len(self.positions))
        tracked = (at for at in positions if is_everywhere or any(x[at].requires_grad for x in own))
        return [(output.slot, at) for at in tracked]

    def _check_views(self, inputs: Inputs) -> None:
        """PyTorch's as_strided would share a gradient out among the elements that overlap."""
        for each in self.passes.returned:
            is_tracked_view = each.slot < len(inputs) and not (each.may_be_same or each.is_detached)
            for x in leaves_of(inputs[each.slot]) if is_tracked_view else ():
                if any(
                    size > 1 and step == 0 for size, step in zip(x.shape, x.stride(), strict=True)
                ):
                    raise CannotFuse("it returns a view of an expanded tensor, with a gradient")

    # ---- Forward ----

    def check(self, inputs: Inputs) -> None:
        for slot, at in self._saved_constants:
            # Eager may save only something that it computes from this, and otherwise it raises.
            if (inputs[slot] if at is None else inputs[slot][at]).is_inference():
                raise CannotFuse("it would save an inference tensor for its backward pass")
        if self.passes.updated:
            self._check_updates(inputs)

    def _check_updates(self, inputs: Inputs) -> None:
        for (slot, _), tensor in zip(self.updated, self.take_updated(inputs), strict=True):
            whole = tensor._base if tensor._is_view() and tensor.requires_grad else tensor
            if whole.requires_grad and whole.is_leaf:
                raise RuntimeError(
                    f"{'' if whole is tensor else 'a view of '}a leaf Variable that requires grad "
                    f"is being used in an in-place operation: '{self.passes.inputs[slot].detail}'"
                )
        if any(x._is_view() for x in self.take_updated(inputs)):
            raise CannotFuse("it updates a view of another tensor, with a gradient")
        written = [inputs[slot] for slot in self.passes.updated]
        others = [x for slot, x in enumerate(inputs) if slot not in self.passes.updated]
        first, rest = ([x for x in leaves_of(some) if is_torch(x)] for some in (written, others))
        if _core.find_overlaps(first + rest, len(first)):
            raise CannotFuse("it updates memory that it is given twice, and needs gradients")

    def run(self, inputs: Inputs) -> Inputs:
        if self._saved_constants or self.passes.updated:
            self.check(inputs)
        if self.outputs:
            shuttle: list[Any] = [self, inputs]
            _apply(shuttle, *self._take_arguments(inputs))
            slots = shuttle[1]
        else:
            slots = inputs + self.forward(inputs, ())
        return self._with_views(slots) if self._has_views else self._take_results(slots)

    def _with_views(self, slots: Inputs) -> Inputs:
        results = []
        for index, each in enumerate(self.passes.returned):
            owner = slots[each.slot]
            layouts: list[Layout] = [x.results[index] for x in self.positions]
            if not each.is_view:
                results.append(owner)
            elif index in self.passes.signature.listed_results:
                owners = [owner] * len(layouts) if is_torch(owner) else owner
                results.append([view_of(*x, each) for x in zip(owners, layouts, strict=True)])
            else:
                results.append(view_of(owner, layouts[0], each))
        return tuple(results)

    # ---- Backward ----

    def saved_for_part(self, ctx: Any, upstreams: Inputs, numbers: Inputs) -> Inputs:
        """For a backward pass in which some outputs have no gradient."""
        is_reached = [x is not None for x in upstreams]
        leftovers: Leftovers | None = getattr(ctx, "leftovers", None)
        if leftovers is not None and not leftovers.serves(upstreams):
            leftovers = None
        saved: Inputs = ctx.saved_tensors if leftovers is None else leftovers.saved
        if keeps_graph():
            return saved
        if leftovers is not None:
            remaining = {i for i in leftovers.remaining if not is_reached[i]}
        elif self.passes.updated:
            remaining = set()  # The copy of an updated input would keep its own node alive.
        else:
            remaining = self._independent_of(is_reached)
        memory, ctx.memory, ctx.leftovers = ctx.memory, (), None
        if remaining:
            needs = self._needs_of(remaining, numbers)
            ctx.leftovers = Leftovers(_with_stand_ins(saved, needs), remaining)
            ctx.memory = without_unneeded(memory, needs)
        return saved

    def _needs_of(self, outputs: set[int], numbers: Inputs) -> list[bool]:
        """For each saved tensor: whether a backward pass through those outputs may read it."""
        slots = {self.outputs[i][0] for i in outputs}
        return self.passes.needed_for(tuple(x.slot in slots for x in self.passes.outputs))

    def _independent_of(self, is_reached: list[bool]) -> set[int]:
        """The outputs that have no operator in common with those that are reached."""
        operators = self.passes.operators_by_slot
        used: dict[int | None, set[Value]] = {}
        for slot, at in itertools.compress(self.outputs, is_reached):
            used.setdefault(at, set()).update(operators[slot])
        everywhere: set[Value] = set().union(*used.values())

        def is_apart(slot: int, at: int | None) -> bool:
            if at is None or self.passes.has_total:
                return operators[slot].isdisjoint(everywhere)
            return all(operators[slot].isdisjoint(used.get(x, ())) for x in (at, None))

        return {i for i, place in enumerate(self.outputs) if is_apart(*place)}

    def _prepare_usual_backward(self) -> None:
        """For when every output has a gradient. `arrange` takes its results, and then a None."""
        backward = self.passes.backward((True,) * len(self.outputs))
        if backward is not None and not self.passes.may_share_gradients:
            places = {number: index for index, number in enumerate(backward.inputs)}
            self.arrange = operator.itemgetter(-1, *(places.get(i, -1) for i, _ in self.arguments))
            self.usual_backward = backward.kernel.function.run

    def backward(
        self, upstreams: Inputs, kept: Inputs, earlier: Inputs | None
    ) -> list[Tensor | None]:
        """`earlier` is what was kept as the forward pass saw it, if that has changed."""
        found = self._gradients(tuple(map(_with_memory, upstreams)), kept, earlier)
        if self.usual_backward is None and all(x is not None for x in upstreams):
            self._prepare_usual_backward()
        return [found.get(slot) for slot, _ in self.arguments]

    def _fused_gradients(self, upstreams: Inputs, kept: Inputs) -> dict[int, Any]:
        backward = self.passes.backward(tuple([x is not None for x in upstreams]))
        if backward is None:
            return {}
        return dict(zip(backward.inputs, backward.kernel.run(upstreams + kept)))  # noqa: B905

    def _gradients(self, upstreams: Inputs, kept: Inputs, earlier: Inputs | None) -> dict[int, Any]:
        """By input."""
        reason: str = "its gradients are to be differentiated in turn"
        if earlier is not None:
            reason = "an input was given other values through .data before its backward pass"
        elif not is_grad_enabled():
            try:
                return self._fused_gradients(upstreams, kept)
            except (CannotFuse, InvalidArgument) as error:
                reason = message_of(error)
        self._fallbacks.note(reason)
        return gradients_eagerly(self.passes, upstreams, kept, earlier)


class ListCall(Call):
    """The calls on lists that have one key. Autograd takes and gives their tensors one by one."""

    def __init__(
        self, passes: Passes, positions: list[Position], inputs: Inputs, fallbacks: Fallbacks
    ) -> None:
        super().__init__(passes, positions, inputs, fallbacks)
        self._take_whole, self._take_lists = self.take_saved, self.take_numbers
        self.take_saved, self.take_numbers = self._flattened, self._numbers_and_nesting

    def _flattened(self, slots: Inputs) -> Inputs:
        saved = self._take_whole(slots)
        return tuple([x for each in saved for x in ([each] if is_torch(each) else each)])

    def _numbers_and_nesting(self, slots: Inputs) -> Inputs:
        """Lists of numbers are copied, since the caller may change them."""
        numbers = (list(x) if isinstance(x, list) else x for x in self._take_lists(slots))
        return *numbers, [not is_torch(x) for x in self._take_whole(slots)]

    def _nested(self, kept: Inputs) -> Inputs:
        end = len(kept) - len(self.stand_ins) - 1
        count, start, saved = len(self.positions), 0, []
        for is_list in kept[end]:
            saved.append(list(kept[start : start + count]) if is_list else kept[start])
            start += count if is_list else 1
        return *saved, *kept[start:end], *self.stand_ins

    def _needs_of(self, outputs: set[int], numbers: Inputs) -> list[bool]:
        positions = {self.outputs[i][1] for i in outputs}
        has_all = None in positions or self.passes.needs_all_positions
        by_position = [has_all or at in positions for at in range(len(self.positions))]
        by_slot = zip(super()._needs_of(outputs, numbers), numbers[-1], strict=True)
        return [
            is_needed and is_needed_there
            for is_needed, is_list in by_slot
            for is_needed_there in (by_position if is_list else [True])
        ]

    def backward(
        self, upstreams: Inputs, kept: Inputs, earlier: Inputs | None
    ) -> list[Tensor | None]:
        count = len(self.positions)
        by_slot: dict[int, Any] = {
            x.slot: [None] * count if x.is_list else None for x in self.passes.outputs
        }
        for (slot, at), upstream in zip(self.outputs, map(_with_memory, upstreams), strict=True):
            if at is None:
                by_slot[slot] = upstream
            else:
                by_slot[slot][at] = upstream
        earlier = None if earlier is None else self._nested(earlier)
        found = self._gradients(tuple(by_slot.values()), self._nested(kept), earlier)
        return [
            found.get(slot) if at is None or slot not in found else found[slot][at]
            for slot, at in self.arguments
        ]

    def _fused_gradients(self, upstreams: Inputs, kept: Inputs) -> dict[int, Any]:
        return backward_of_lists(self.passes, self.positions, upstreams, kept)
