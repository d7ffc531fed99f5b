"""A norm's result, computed again from the statistics that its backward pass has anyway.

A layer or batch norm is one operator, which the partitioner could only repeat whole. So while it
chooses, the result is a node of its own that reads the statistics.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .nodes import HALVES, arguments_of, aten, calls_of, example, insert, is_getitem, replace
from .partition import Partition, mark_repeated
from .support import verdict_on

_LAYER_NORM = aten.native_layer_norm.default
_BATCH_NORMS = (
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
    aten.native_batch_norm.default,
)


def _formula(call: Callable[..., Any], x: Any, *operands: Any, by_channel: bool) -> Any:
    """In the engine's order of operations. `call` applies an operator to tensors or to nodes."""
    dtype = example(x).dtype

    def prepared(value: Any) -> Any:
        if value is not None and by_channel and value is not x:
            value = call(aten.view.default, value, [-1] + [1] * (example(x).ndim - 2))
        is_half = value is not None and example(value).dtype in HALVES
        return call(aten._to_copy.default, value, dtype=torch.float32) if is_half else value

    wide, mean, scale, weight, bias = map(prepared, (x, *operands))
    centred = call(aten.sub.Tensor, wide, mean)
    if weight is not None and by_channel:
        scale = call(aten.mul.Tensor, scale, weight)
    elif weight is not None:
        centred, scale = call(aten.mul.Tensor, centred, scale), weight
    if bias is None:
        result = call(aten.mul.Tensor, centred, scale)
    else:
        result = call(aten.addcmul.default, bias, centred, scale)
    return call(aten._to_copy.default, result, dtype=dtype) if dtype in HALVES else result


def normalised(x: Tensor, *operands: Tensor | None, by_channel: bool) -> Any:
    """The operands are the mean, the inverse deviation, the weight and the bias."""
    return _formula(operator.call, x, *operands, by_channel=by_channel)


def _detach_result(norm: Node) -> None:
    given = arguments_of(norm.target, norm.args, norm.kwargs)
    items = {x.args[1]: x for x in norm.users if is_getitem(x)}
    if not given.get("training", True) or not {0, 1, 2} <= items.keys():
        return
    # On a CPU, statistics that are traced as halves are floats only if the weight is.
    typed = (x for x in (items[1], given["weight"]) if x is not None)
    if all(example(x).dtype in HALVES for x in typed) or verdict_on(norm).refusal:
        return
    result = items[0]
    result.prepend(items[1])
    result.prepend(items[2])
    result.target = normalised
    result.args = (given["input"], items[1], items[2], given["weight"], given["bias"])
    result.kwargs = {"by_channel": norm.target is not _LAYER_NORM}


def detach_results_from_norms(joint: Graph) -> None:
    for target in (_LAYER_NORM, *_BATCH_NORMS):
        for norm in calls_of(joint, target):
            if "recompute" not in norm.meta:  # A checkpoint has decided already.
                _detach_result(norm)


def resolve_results_of_norms(partition: Partition) -> None:
    """The forward pass takes each from its norm after all, and the backward pass computes it."""
    for result in [x for x in partition.forward.nodes if x.target is normalised]:
        statistics: Any = result.args[1:3]
        norm = statistics[0].args[0]
        result.target, result.args, result.kwargs = operator.getitem, (norm, 0), {}
        for unused in (x for x in statistics if not x.users):
            partition.forward.erase_node(unused)
    for result in [x for x in partition.backward.nodes if x.target is normalised]:
        _expand(result)


def _expand(result: Node) -> None:
    def call(function: Any, *args: Any, **kwargs: Any) -> Node:
        return mark_repeated(insert(result, function, *args, **kwargs))

    formula: Any = functools.partial(_formula, call)
    computed = formula(*result.args, **result.kwargs)
    computed.meta["val"] = example(result)
    replace(result, computed)
