"""Telling what a library wrote from what the user did."""

import functools
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

_LIBRARIES = {
    "torch", "numpy", "math", "cmath", "builtins", "operator", "_operator", "functools",
    "_functools", "itertools", "contextlib", "typing",
}  # fmt: skip
_DEFINITIONS = (ModuleType, FunctionType, BuiltinFunctionType, MethodDescriptorType, type)
_OPERATOR_TYPES = ("ufunc", "_ArrayFunctionDispatcher", "OpOverload", "OpOverloadPacket")


def module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    owner = getattr(value, "__objclass__", value)
    return getattr(owner, "__module__", None) or type(value).__module__


def is_library(value: Any) -> bool:
    """Whether it is a library's module, function or class, and not an object made with them."""
    is_method = (
        isinstance(value, BuiltinFunctionType)
        and not isinstance(value.__self__, ModuleType | type | None)
        and type(value.__self__).__name__ != "PyCapsule"
    )
    # From PyTorch 2.16 an autograd.Function's `apply` is built in. It would hide its own gradient.
    is_method |= isinstance(value, BuiltinFunctionType) and value.__name__ == "apply"
    is_operator = type(value).__name__ in _OPERATOR_TYPES
    if is_method or not (isinstance(value, _DEFINITIONS) or is_operator) or _is_decorated(value):
        return False
    return comes_from_library(value)


def comes_from_library(value: Any) -> bool:
    module = module_of(value)
    is_listed = module.partition(".")[0] in _LIBRARIES
    return is_listed or module == "wick" or module.startswith("wick._")


def _is_decorated(value: Any) -> bool:
    """A library's wrapper, such as that of torch.no_grad, around the user's own function."""
    inner = getattr(value, "__wrapped__", None) if isinstance(value, FunctionType) else None
    return inner is not None and not is_library(inner)


def is_replacement(value: Any) -> bool:
    """Whether what was found in a library is code that the user has put there."""
    if isinstance(value, functools.partial):
        return is_replacement(value.func)
    return callable(value) and (not comes_from_library(value) or _is_decorated(value))
