"""The derivatives of the operators whose indices are data: a gather's is a scatter, and back."""

from typing import Any

from .._errors import CannotFuse
from . import facts
from .pointwise import scaled
from .rules import derivative
from .tape import Operand, Value

_BAG_MODES = ("sum", "mean", "max")


def _refuse_sparse(flag: Value) -> None:
    if flag.constant:
        raise CannotFuse("wick does not make sparse gradients")


# ---- Reading ----


@derivative("gather", takes_complex=True)
def _gather(g: Value, y: Value, x: Value, dim: Value, index: Value, sparse: Value) -> Any:
    _refuse_sparse(sparse)
    return x.zeros_like().scatter_add(dim, index, g)


def _counts_from_zero(index: Value) -> bool:
    if index.op != "arange":
        return False
    start, end, step, _ = index.operands
    is_from_zero = end.is_none or (start.kind == "constant" and start.detail == 0)
    return is_from_zero and step.kind == "constant" and step.detail == 1


def _picks_from_each_row(x: Value, indices: list[Value]) -> bool:
    """As `x[arange(n), target]` does."""
    if x.rank != 2 or len(indices) != 2 or not _counts_from_zero(indices[0]):
        return False
    rows, columns = indices
    is_line = columns.is_tensor and columns.rank == 1 and not columns.ask(facts.is_mask)
    return is_line and not rows.ask(facts.is_broadcast_line)


@derivative("index", takes_complex=True)
def _index(g: Value, y: Value, x: Value, indices: Value) -> Any:
    if _picks_from_each_row(x, indices.items):
        # Each place then compares itself with its row's one index, and nothing is sorted.
        given = indices.item(1).to(y.tape.dtype_named("int64"))
        columns = (given < 0).where(given + x.size(1), given).expand_as(y)
        return x.zeros_like().scatter_add(1, columns.unsqueeze(1), g.unsqueeze(1))
    return x.zeros_like().index_put(indices, g, True)


@derivative("index_select", takes_complex=True)
def _index_select(g: Value, y: Value, x: Value, dim: Value, index: Value) -> Any:
    return x.zeros_like().index_add(dim, index, g)


@derivative("take", takes_complex=True)
def _take(g: Value, y: Value, x: Value, index: Value) -> Any:
    return x.zeros_like().flatten().index_put([index.flatten()], g.flatten(), True).reshape_as(x)


@derivative("take_along_dim", takes_complex=True)
def _take_along_dim(g: Value, y: Value, x: Value, indices: Value, dim: Value) -> Any:
    if dim.is_none:
        return _take(g, y, x, indices)
    axis = dim.constant % x.rank
    sizes = [(x if each == axis else y).size(each) for each in range(x.rank)]
    wrapped = (indices < 0).where(indices + x.size(axis), indices).expand_as(y)
    return x.expand(sizes).zeros_like().scatter_add(axis, wrapped, g).sum_to_size(x.size())


# ---- Writing ----


@derivative("index_put", takes_complex=True)
def _index_put(g: Value, y: Value, x: Value, indices: Value, values: Value, adds: Value) -> Any:
    of_input = g if adds.constant else g.index_put(indices, 0)
    if not values.sources:
        return of_input
    *_, last = indices.items
    if len(indices.items) == 1 and last.is_tensor and last.ask(facts.is_mask):
        mask = last.reshape(
            [*(last.size(i) for i in range(last.rank)), *[1] * (x.rank - last.rank)]
        )
        return of_input, None, mask.where(g, 0).sum_to_size(values.size())
    return of_input, None, g.index(indices).sum_to_size(values.size())


def _rows_of(g: Value, dim: Value, index: Value, source: Value) -> Value:
    return g.index_select(dim, index).reshape_as(source)


@derivative("index_add", takes_complex=True)
def _index_add(
    g: Value, y: Value, x: Value, dim: Value, index: Value, source: Value, alpha: Value
) -> Any:
    return g, None, None, scaled(_rows_of(g, dim, index, source), alpha)


@derivative("index_copy", takes_complex=True)
def _index_copy(g: Value, y: Value, x: Value, dim: Value, index: Value, source: Value) -> Any:
    return g.index_fill(dim, index, 0), None, None, _rows_of(g, dim, index, source)


@derivative("index_fill", takes_complex=True)
def _index_fill(g: Value, y: Value, x: Value, dim: Value, index: Value, value: Value) -> Any:
    is_filled = g.zeros_like(y.tape.dtype_named("bool")).index_fill(dim, index, True)
    return g.index_fill(dim, index, 0), None, None, is_filled.where(g, 0).sum()


@derivative("scatter_add", takes_complex=True)
def _scatter_add(g: Value, y: Value, x: Value, dim: Value, index: Value, source: Value) -> Any:
    return g, None, None, _fitting(g.gather(dim, index), source)


@derivative("scatter", takes_complex=True)
def _scatter(
    g: Value, y: Value, x: Value, dim: Value, index: Value, source: Value, reduce: Value
) -> Any:
    if not reduce.is_none:
        raise CannotFuse("scatter has no gradient with 'reduce'")
    return g.scatter(dim, index, 0), None, None, _fitting(g.gather(dim, index), source)


def _fitting(gradient: Value, source: Value) -> Value:
    """As in eager, there is no gradient for a source that is larger than the index."""
    return gradient.reshape_as(source) if source.is_tensor else gradient


class _Places:
    """The places of a reducing scatter, whether those are elements or rows."""

    def __init__(self, y: Value) -> None:
        self._is_of_rows = y.op == "index_reduce"
        _, self._dim, self._index, self._source, *_ = y.operands

    def read(self, whole: Value) -> Value:
        if self._is_of_rows:
            return _rows_of(whole, self._dim, self._index, self._source)
        return _fitting(whole.gather(self._dim, self._index), self._source)

    def fill(self, whole: Value, number: int) -> Value:
        name = "index_fill" if self._is_of_rows else "scatter"
        return whole.tape.apply(name, whole, self._dim, self._index, number)

    def add(self, whole: Value, parts: Value) -> Value:
        name = "index_add" if self._is_of_rows else "scatter_add"
        return whole.tape.apply(name, whole, self._dim, self._index, parts)

    def multiply(self, whole: Value, parts: Value) -> Value:
        name = "index_reduce" if self._is_of_rows else "scatter_reduce"
        return whole.tape.apply(name, whole, self._dim, self._index, parts, "prod")


@derivative("scatter_reduce", "index_reduce")
def _reducing_scatter(g: Value, y: Value, x: Value, *operands: Value) -> Any:
    *_, source, reduce, include_self = operands
    places, has_own = _Places(y), include_self.constant
    counts = y.tape.dtype_named("int64")
    if reduce.constant == "sum":
        of_input, of_source = g, places.read(g)
    elif reduce.constant == "mean":
        count = places.add(x.full_like(int(has_own), counts), source.ones_like(counts))
        of_input = g / count.clamp_min(1)
        of_source = places.read(of_input)
    elif reduce.constant == "prod":
        own = x if has_own else places.fill(x, 1)
        of_input, of_source = _of_product(g, own, source, places)
    else:
        is_own, is_given = x.eq(y), source.eq(places.read(y))
        share = g / places.add(is_own.to(counts), is_given.to(counts))
        of_input, of_source = is_own * share, is_given * places.read(share)
    return of_input if has_own else places.fill(of_input, 0), None, None, of_source


def _of_product(g: Value, x: Value, source: Value, places: _Places) -> tuple[Value, Value]:
    """Each gets the product of the others. Only a lone zero has one that is not zero."""
    counts = g.tape.dtype_named("int64")
    zeros = places.add(x.eq(0).to(counts), source.eq(0).to(counts))
    rest = g * places.multiply(x.eq(0).where(1, x), source.eq(0).where(1, source))

    def others(own: Value, zeros: Value, rest: Value) -> Value:
        return zeros.eq(0).where(rest / own, (zeros.eq(1) & own.eq(0)).where(rest, 0))

    return others(x, zeros, rest), others(source, places.read(zeros), places.read(rest))


# ---- Embeddings ----


def _padding_row(padding_idx: Value, weight: Value) -> Operand:
    if padding_idx.is_none:
        return -1
    return (padding_idx < 0).where(padding_idx + weight.size(0), padding_idx)


@derivative("embedding")
def _embedding(
    g: Value, y: Value, indices: Value, weight: Value, padding_idx: Value, *_: Value
) -> Any:
    given = y.arguments
    _refuse_sparse(given["sparse"])
    options = weight.size(0), _padding_row(padding_idx, weight), given["scale_grad_by_freq"]
    return None, g.embedding_dense_backward(indices, *options)


@derivative("_embedding_bag")
def _native_bag(
    g: list[Value], y: Value, weight: Value, indices: Value, offsets: Value, *options: Value
) -> Any:
    by_frequency, mode, sparse, weights, _, padding = options
    _refuse_sparse(sparse)
    if by_frequency.constant:
        raise CannotFuse("a bag has no gradient in wick with 'scale_grad_by_freq'")
    bags, sizes, maxima = (y.item(i) for i in (1, 2, 3))
    of_table = g[0]._embedding_bag_backward(
        indices, offsets, bags, sizes, maxima, weight.size(0), False, mode, False, weights, padding
    )
    of_weights = g[0]._embedding_bag_per_sample_weights_backward(
        weight, indices, offsets, bags, mode, padding
    )
    return of_table, *[None] * 5, of_weights


@derivative("embedding_bag")
def _bag(g: Value, y: Value, indices: Value, weight: Value, offsets: Value, *_: Value) -> Any:
    given = y.arguments
    weights, has_end = given["per_sample_weights"], given["include_last_offset"]
    if indices.rank == 2:
        offsets = indices.size(0).arange(dtype=indices) * indices.size(1)
        has_end = y.tape.value_of(False)
    flat = weights if weights.is_none else weights.flatten()
    mode = _BAG_MODES.index(given["mode"].constant)
    options = given["scale_grad_by_freq"], mode, given["sparse"], flat, has_end
    native = weight._embedding_bag(
        indices.flatten(), offsets, *options, _padding_row(given["padding_idx"], weight)
    )
    of_table, *_, of_weights = _native_bag([g], native, *native.operands)
    gradients = {"weight": of_table, "per_sample_weights": of_weights.reshape_as(indices)}
    return tuple(map(gradients.get, given))
