"""Formulas run by Python and eager PyTorch, which is what wick's must agree with."""

import bisect
import math
import operator
import re
import runpy
import textwrap

import torch
from block_cases import BLOCK_OPS
from libwick import ROOT, at_position, list_length

TABLES = "".join(path.read_text() for path in sorted(ROOT.glob("src/compiler/graph/**/*.def")))
OP_NAMES = re.findall(r"^(?:POINTWISE|CUSTOM|ALIAS)\((\w+),", TABLES, re.MULTILINE)


class SkippedError(Exception):
    pass


class NeedsTotalError(Exception):
    """Stops one position at a list-wide reduction whose value is not known yet."""


def skip_if(condition):
    if condition:
        raise SkippedError


def subscript(tensor, indices):
    return tensor[tuple(slice(*i) if isinstance(i, list) else i for i in indices)]


def segments(keys, count, dtype=None):
    keys = [key if 0 <= key < count else count for key in keys.flatten().tolist()]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    keys.sort()
    starts = [bisect.bisect_left(keys, each) for each in range(count + 1)]
    return torch.tensor(order + starts, dtype=dtype)


# These are written in PyTorch's operators, and need none of the package.
WINDOW_OPS = runpy.run_path(ROOT / "python/wick/_window_ops.py")
WICKS_OWN = {
    **{name: function for name, function in WINDOW_OPS.items() if name in OP_NAMES},
    **BLOCK_OPS,
    "segments": segments,
    "with_segments": lambda index, segments: index,
    "trunc_divide": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "gelu_erf": torch.nn.functional.gelu,
    "gelu_tanh": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "gelu_erf_backward": torch.ops.aten.gelu_backward,
    "gelu_tanh_backward": lambda g, x: torch.ops.aten.gelu_backward(g, x, approximate="tanh"),
    "getitem": operator.getitem,
    "subscript": subscript,
    "check_length": lambda items, count: None,
    "dtype": lambda x: x.dtype,
    "skip_if": skip_if,
    "check": lambda condition: torch._assert_async(condition.all()),
    "widen": lambda x: x.to(torch.promote_types(x.dtype, torch.float32)),
    "view_dtype": torch.Tensor.view,
    "unrounded_as": torch.Tensor.type_as,
    "stochastic_round": lambda x, seed: x,
    "__not__": torch.logical_not,
}
TOTALS = {
    "total": torch.sum,
    "total_mean": torch.mean,
    "total_max": torch.amax,
    "total_min": torch.amin,
    "total_var": torch.var,
    "total_std": torch.std,
    "total_norm": lambda x, p=2: torch.linalg.vector_norm(x, p),
}


def pytorch_function(name):
    # F.batch_norm is the one that formulas follow; torch.batch_norm has another order.
    for module in (torch.nn.functional, torch, torch.linalg, torch.special):
        if callable(found := vars(module).get(name)):
            return found
    return getattr(torch.ops.aten, name)


NAMESPACE = {
    "torch": torch,
    "F": torch.nn.functional,
    "inf": math.inf,
    "nan": math.nan,
    **{
        name: WICKS_OWN.get(name) or pytorch_function(name)
        for name in OP_NAMES
        if name not in TOTALS
    },
}


def storage_of(tensor):
    """All of the memory that `tensor` is a view of, as a vector."""
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)


def copied(value, device="cpu", widen=False):
    """A copy with the same strides and offset. `widen` makes floats 64 bits wide."""
    if isinstance(value, dict):
        return {name: copied(item, device, widen) for name, item in value.items()}
    if isinstance(value, list):
        return [copied(item, device, widen) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    dtype = value.dtype
    if widen and (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.promote_types(dtype, torch.float64)
    storage = storage_of(value).to(device, dtype, copy=True)
    return storage.as_strided(value.shape, value.stride(), value.storage_offset())


def evaluate(expression, inputs):
    return eval(expression, NAMESPACE, inputs)


def run_position(formula, inputs, totals):
    known = iter(totals)

    def total_by(reduce):
        def total(tensor, *args, **kwargs):
            if (value := next(known, None)) is not None:
                return value
            raise NeedsTotalError(tensor, lambda whole: reduce(whole, *args, **kwargs))

        return total

    scope = NAMESPACE | {name: total_by(reduce) for name, reduce in TOTALS.items()}
    body = textwrap.indent(textwrap.dedent(formula), " ")
    exec(f"def formula({', '.join(inputs)}):\n{body}", scope)
    try:
        results = scope["formula"](**inputs)
    except SkippedError:
        results = None
    return () if results is None else results if isinstance(results, tuple) else (results,)


def run(formula, inputs):
    """Gives the results at each position, and copies of the inputs as the formula leaves them.

    A list-wide reduction needs every position to reach it. So the formula is run afresh for each
    one, up to there, with the values of the earlier ones known.
    """
    totals = []
    while True:
        updated, results, waiting = copied(inputs), [], []
        for position in range(list_length(inputs.values()) or 1):
            here = {name: at_position(value, position) for name, value in updated.items()}
            try:
                results.append(run_position(formula, here, totals))
            except NeedsTotalError as stop:
                waiting.append(stop.args)
        if not waiting:
            return results, updated
        reduce = waiting[0][1]
        totals.append(reduce(torch.cat([tensor.flatten() for tensor, _ in waiting])))
