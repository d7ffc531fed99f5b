"""A backward pass in PyTorch, which first computes the outputs again from what was saved.

It serves when the gradients are to be differentiated in turn, and when the engine refuses.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._eager import run_eagerly
from .._interpret import interpret
from .._kernel import Kernel
from .._values import is_torch, leaves_of, map_tree
from .extraction import Extraction
from .moves import dropout_scale
from .passes import Passes
from .tape import Value


def _own_name(tensor: Any) -> Any:
    """A gradient of this is a partial derivative, even if the inputs depend on each other."""
    tracked = tensor if tensor.requires_grad else tensor.detach().requires_grad_()
    return tracked.view_as(tracked)


def _detached(given: Any) -> Any:
    """An input that is read only under no_grad may require a gradient all the same."""
    return given.detach() if is_torch(given) else given


def _with_the_same_draws(passes: Passes, inputs: list[Any]) -> tuple[dict[Value, Value], list[Any]]:
    """PyTorch cannot repeat the engine's random numbers, so those become further inputs."""
    substitutes, drawn = {}, []
    for draw in passes.draws:
        given = draw.tape.add("input", "drawn")
        if draw.op == "native_dropout":
            x, p, train, _ = draw.operands
            kept = x.native_dropout_backward(given, dropout_scale(p, train))
            substitutes[draw] = draw.tape.value_of([kept, given])
        else:
            substitutes[draw] = given
        drawn.append((given, draw.item(1) if draw.op == "native_dropout" else draw))
    if not drawn:
        return {}, []
    values = [value for _, value in drawn]
    kernel = Kernel(Extraction(values).graph(passes.inputs, values), ())
    return substitutes, list(zip((x for x, _ in drawn), kernel.run(tuple(inputs)), strict=True))


def _outputs(passes: Passes, inputs: list[Any]) -> Any:
    substitutes, drawn = _with_the_same_draws(passes, inputs)
    outputs = [x.value for x in passes.outputs]
    for update in outputs[0].tape.unseen_updates:
        old, new, _ = update.operands
        substitutes[update] = new + (old - old.detach()).nan_to_num()
    declared = [*passes.inputs, *(value for value, _ in drawn)]
    graph = Extraction(outputs, (), substitutes).graph(declared, outputs)
    given = (*inputs, *(tensor for _, tensor in drawn))
    names = [f"input {i}" for i in range(len(given))]
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        return run_eagerly(functools.partial(interpret, graph), given, {}, names)


def _inputs_among(passes: Passes, kept: Sequence[Any]) -> list[Any]:
    by_value = dict(zip(passes.kept, kept, strict=True))
    return [by_value[x] for x in passes.inputs]


def _rebind(inputs: list[Any], memory: list[Any]) -> None:
    for own, other in zip(leaves_of(inputs), leaves_of(memory), strict=True):
        if is_torch(own):
            own.data = other.data


def gradients_eagerly(
    passes: Passes, upstreams: Sequence[Any], kept: Sequence[Any], earlier: Sequence[Any] | None
) -> dict[int, Any]:
    """By input. `upstreams` has one for each output, or a list, with None where there is none.

    `earlier` is what was kept as the forward pass saw it, if that has changed: see rebinding.py.
    """
    active = sorted(passes.signature.active)
    is_differentiated = torch.is_grad_enabled()
    # Only the inputs themselves have a history to be differentiated through.
    inputs = _inputs_among(passes, kept if is_differentiated or earlier is None else earlier)
    with torch.enable_grad():
        for number, given in enumerate(inputs):
            inputs[number] = map_tree(_own_name if number in active else _detached, given)
        if earlier is not None:
            _rebind(inputs, _inputs_among(passes, earlier))
        outputs = _outputs(passes, inputs)
        if earlier is not None:
            _rebind(inputs, _inputs_among(passes, kept))
    pairs = [
        (output, upstream)
        for made, given in zip(outputs, upstreams, strict=True)
        for output, upstream in _paired(made, given)
        if upstream is not None and output.requires_grad
    ]
    if not pairs:
        return {}
    wanted = [inputs[number] for number in active]
    gradients = torch.autograd.grad(
        [output for output, _ in pairs],
        list(leaves_of(wanted)),
        [upstream for _, upstream in pairs],
        create_graph=is_differentiated,
        allow_unused=True,
    )
    remaining = iter(gradients)
    return dict(zip(active, map_tree(lambda _: next(remaining), wanted), strict=True))


def _paired(outputs: Any, upstreams: Any) -> list[tuple[Any, Any]]:
    """The engine and an eager run may differ on whether a result is the same at every position."""
    if not isinstance(upstreams, list):
        return [(outputs if is_torch(outputs) else outputs[0], upstreams)]
    listed = [outputs] * len(upstreams) if is_torch(outputs) else outputs
    return list(zip(listed, upstreams, strict=True))
