"""The derivatives of views, joins and copies: each element's gradient goes back where it was."""

from collections.abc import Callable
from typing import Any

from . import facts
from .extraction import has_own_seed
from .rules import RULES, derivative
from .tape import Operand, Value


def by_tracing_places(g: Value, x: Value, move: Callable[[Value], Value]) -> Value:
    """For any operator that only copies elements. Moving their numbers shows where each went."""
    places = move(x.numel().arange().reshape_as(x))
    return x.zeros_like().flatten().index_add(0, places.flatten(), g.flatten()).reshape_as(x)


@derivative("reshape", "reshape_as", "flatten", "squeeze", "unsqueeze", takes_complex=True)
def _reshape(g: Value, y: Value, x: Value, *_: Value) -> Any:
    return g.reshape_as(x)


@derivative("expand", "expand_as", takes_complex=True)
def _expand(g: Value, y: Value, x: Value, *_: Value) -> Any:
    return g.sum_to_size(x.size())


@derivative("transpose", "t", "numpy_T", "flip", takes_complex=True)
def _own_inverse(g: Value, y: Value, x: Value, *axes: Value) -> Any:
    return y.tape.apply(y.op, g, *axes)


@derivative("permute", takes_complex=True)
def _permute(g: Value, y: Value, x: Value, dims: Value) -> Any:
    order = [dim.constant % len(dims.items) for dim in dims.items]
    return g.permute([order.index(axis) for axis in range(len(order))])


@derivative("repeat", "tile", takes_complex=True)
def _repeat(g: Value, y: Value, x: Value, _: Value) -> Any:
    sizes: list[Any] = [1] * (y.rank - x.rank) + [x.size(axis) for axis in range(x.rank)]
    pairs: list[Operand] = []
    for axis, size in enumerate(sizes):
        pairs += [y.size(axis) // y.tape.value_of(size).max(other=1), size]
    return g.reshape(pairs).sum(list(range(0, len(pairs), 2))).reshape_as(x)


@derivative("repeat_interleave", takes_complex=True)
def _repeat_interleave(
    g: Value, y: Value, x: Value, repeats: Value, dim: Value, size: Value
) -> Any:
    if repeats.is_tensor:
        return by_tracing_places(g, x, lambda places: places.repeat_interleave(repeats, dim, size))
    if dim.is_none or x.rank == 0:
        return g.reshape([x.numel(), repeats]).sum(1).reshape_as(x)
    axis = dim.constant % x.rank
    sizes = [x.size(each) for each in range(x.rank)]
    return g.reshape([*sizes[: axis + 1], repeats, *sizes[axis + 1 :]]).sum(axis + 1)


# ---- Parts ----


@derivative("slice")
def _slice(g: Value, y: Value, x: Value, *place: Value) -> Any:
    return x.zeros_like().slice_scatter(g, *place)


@derivative("select")
def _select(g: Value, y: Value, x: Value, *place: Value) -> Any:
    return x.zeros_like().select_scatter(g, *place)


@derivative("narrow")
def _narrow(g: Value, y: Value, x: Value, dim: Value, start: Value, length: Value) -> Any:
    first = (start < 0).where(start + x.size(dim), start)
    return x.zeros_like().slice_scatter(g, dim, first, first + length)


@derivative("slice_scatter", "select_scatter")
def _scatter_part(g: Value, y: Value, x: Value, source: Value, *place: Value) -> Any:
    part = y.tape.apply(y.op.removesuffix("_scatter"), g, *place)
    return y.tape.apply(y.op, g, part.zeros_like(), *place), part


@derivative("chunk", "split", "unbind", takes_complex=True)
def _pieces(g: list[Value | None], y: Value, *_: Value) -> Any:
    pieces = [
        item.zeros_like() if own is None else own for own, item in zip(g, y.items, strict=True)
    ]
    return y.tape.apply("stack" if y.op == "unbind" else "cat", pieces, y.arguments["dim"])


@derivative("stack", takes_complex=True)
def _stack(g: Value, y: Value, tensors: Value, dim: Value) -> Any:
    return [g.select(dim, index) for index in range(len(tensors.items))]


@derivative("cat", takes_complex=True)
def _cat(g: Value, y: Value, tensors: Value, dim: Value) -> Any:
    gradients, start = [], y.tape.value_of(0)
    for tensor in tensors.items if tensors.kind == "list" else ():
        if tensor.ask(facts.is_left_out_of_cat):
            gradients.append(tensor.zeros_like())
            continue
        gradients.append(g.narrow(dim, start, tensor.size(dim)))
        start += tensor.size(dim)
    return gradients


# ---- Subscripts ----


@derivative("getitem", "subscript")
def _subscript(g: Value, y: Value, x: Value, index: Value) -> Any:
    """The view is taken an axis at a time, and then undone in the opposite order."""
    indices = [index] if y.op == "getitem" else index.items
    named = sum(not _is_ellipsis(each) and not each.is_none for each in indices)
    views: list[Value] = [x]
    tensors: list[Value | None] = []  # By axis of the view.
    for each in indices:
        if _is_ellipsis(each):
            tensors += [None] * (x.rank - named)
        elif each.is_none:
            views.append(views[-1].unsqueeze(len(tensors)))
            tensors.append(None)
        elif each.is_tensor:
            tensors.append(each)
        elif each.is_list:
            if not all(bound.is_none for bound in each.items):
                start, end, step = each.items
                views.append(views[-1].slice(len(tensors), start, end, 1 if step.is_none else step))
            tensors.append(None)
        else:
            views.append(views[-1].select(len(tensors), each))
    if any(each is not None for each in tensors):
        g = views[-1].zeros_like().index_put(tensors, g, True)
    for view in reversed(views[1:]):
        g = RULES[view.op](g, view, *view.operands)
    return g


def _is_ellipsis(index: Value) -> bool:
    return index.kind == "constant" and isinstance(index.detail, str)


# ---- Dropout ----


def dropout_scale(p: Value, train: Value) -> Operand:
    if train.constant is not None and not train.constant:
        return 1.0
    return (p < 1).where(1 / (p < 1).where(1 - p, 1.0), 0.0)


@derivative("native_dropout")
def _dropout(g: list[Value], y: Value, x: Value, p: Value, train: Value, seed: Value) -> Any:
    """The mask is drawn again. With a seed of its own, that does not take the input's elements."""
    drawn = x.ones_like().native_dropout(p, train, seed) if has_own_seed(y) else y
    return g[0].native_dropout_backward(drawn.item(1), dropout_scale(p, train))
