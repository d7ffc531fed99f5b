"""PyTorch's own samples of its operators, as functions of tensors."""

import functools
import types
import warnings

import torch
from torch.utils._pytree import tree_flatten


@functools.cache
def operators():
    from torch.testing._internal.common_methods_invocations import op_db  # It takes seconds.

    return {info.full_name: info for info in op_db}


def spread(items, count):
    return items[:: max(1, -(-len(items) // count))]


def samples_of(info, device, dtype, count):
    """Pairs of a function and the tensors to call it with."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = list(info.sample_inputs(device, dtype))
    return [as_call(as_users_code(info.op), sample) for sample in spread(samples, count)]


def as_users_code(op):
    """The samples wrap some operators in functions of their own, a few of which set the seed."""
    if not isinstance(op, types.FunctionType) or "testing" not in op.__globals__["__name__"]:
        return op
    names = op.__globals__ | {"__name__": __name__, "wrapper_set_seed": _call}
    return types.FunctionType(op.__code__, names, op.__name__, op.__defaults__, op.__closure__)


def _call(function, /, *args, **kwargs):
    return function(*args, **kwargs)


def as_call(op, sample):
    leaves, tree = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    names = [f"x{i}" if torch.is_tensor(x) else f"k{i}" for i, x in enumerate(leaves)]
    args, kwargs = tree.unflatten([_Name(name) for name in names])
    tensors = [x for x in leaves if torch.is_tensor(x)]
    parameters = ", ".join(name for name in names if name.startswith("x"))
    constants = {name: x for name, x in zip(names, leaves, strict=True) if name.startswith("k")}
    return eval(f"lambda {parameters}: op(*{args}, **{kwargs})", {"op": op, **constants}), tensors


class _Name:
    def __init__(self, name):
        self._name = name

    def __repr__(self):
        return self._name
