"""Nodes of an FX graph as TorchScript IR, which the engine reads as it would any log."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node

from .. import _core
from .._errors import CannotFuse
from .halves import is_rounded
from .nodes import Layout, arguments_of, example, hint, is_item, laid_out

_TYPE_NAMES = {getattr(torch, name): spelt for name, spelt in _core.SCRIPT_DTYPES.items()}
_NUMBERED: dict[Any, int] = {
    **{getattr(torch, name): number for name, number in _core.DTYPES.items()},
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
    torch.strided: 0,
}


def place_of(device: torch.device) -> tuple[int]:
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        raise CannotFuse(f"wick does not run on {device}")
    return (-1 if device.type == "cpu" else device.index,)


def type_of(value: Any) -> str:
    if not isinstance(value, Tensor):
        if type(hint(value)) not in (bool, int, float):
            raise CannotFuse(f"an operand is a {type(value).__name__}")
        return type(hint(value)).__name__
    if value.dtype not in _TYPE_NAMES:
        raise CannotFuse(f"wick lacks {value.dtype}")
    if value.layout != torch.strided or value.is_nested or value.is_conj() or value.is_neg():
        raise CannotFuse("a tensor is not plain strided memory")
    sizes, strides = Layout.of(value)
    layout = "".join(f"{size}, " for size in sizes) + f"strides={list(strides)}, " * bool(sizes)
    return f"{_TYPE_NAMES[value.dtype]}({layout}device={value.device})"


class _Name(str):
    """Of a value that the script has defined."""


class Script:
    """`stand_ins` is the inputs, as Function.probe takes them."""

    def __init__(self, inputs: Sequence[Node], nodes: Sequence[Node], results: Sequence[Node]):
        self._names = {node: f"%x{i}" for i, node in enumerate(inputs)}
        self._lines: list[str] = []
        for node in nodes:
            is_declared = node in results and isinstance(example(node), Tensor)
            type_name = type_of(example(node)) if is_declared else "Tensor"
            kind, operands = self._call(node)
            if is_rounded(node) and not is_declared:
                kind, operands = self._rounded(kind, operands, example(node).dtype)
            self._names[node] = self._define(type_name, kind, operands)
        declared = ", ".join(f"{self._names[x]} : {type_of(example(x))}" for x in inputs)
        returned = ", ".join([name for x in results for name in self._tensors_of(x)])
        self.text = f"graph({declared}):\n{''.join(self._lines)}  return ({returned})\n"
        self.stand_ins = tuple(
            place_of(x.device) if isinstance(x, Tensor) else hint(x) for x in map(example, inputs)
        )

    def _tensors_of(self, node: Node) -> list[str]:
        if isinstance(example(node), Tensor):
            return [self._names[node]]
        items = [(i, x) for i, x in enumerate(example(node)) if isinstance(x, Tensor)]
        return [self._define(type_of(x), "aten::__getitem__", (node, i)) for i, x in items]

    def _call(self, node: Node) -> tuple[str, Sequence[Any]]:
        op = node.target
        if is_item(node):
            return "aten::__getitem__", node.args
        if not isinstance(op, OpOverload):
            return getattr(op, "spelling", "python::function"), node.args
        if op is laid_out:  # A result is laid out as it is declared.
            return "aten::clone", [node.args[0], None]
        return op._schema.name, list(arguments_of(op, node.args, node.kwargs).values())

    def _rounded(
        self, kind: str, operands: Sequence[Any], dtype: torch.dtype
    ) -> tuple[str, Sequence[Any]]:
        """The engine rounds a half when it is cast."""
        half = _Name(self._define("Tensor", kind, operands))
        wide = _Name(self._define("Tensor", "aten::to", [half, torch.float32, False, False, None]))
        return "aten::to", [wide, dtype, False, False, None]

    def _define(self, type_name: str, kind: str, operands: Sequence[Any] = ()) -> str:
        names = ", ".join([self._operand(x) for x in operands])
        name = f"%{len(self._lines)}"
        self._lines.append(f"  {name} : {type_name} = {kind}({names})\n")
        return name

    def _operand(self, value: Any) -> str:
        if isinstance(value, _Name):
            return value
        if isinstance(value, Node):
            return self._names[value]
        if isinstance(value, list | tuple):
            return self._define("Any[]", "prim::ListConstruct", value)
        # A group has one device, so none need be named.
        if value is None or isinstance(value, torch.device):
            return self._define("NoneType", "prim::Constant")
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            value = _NUMBERED.get(value, value)
        if isinstance(value, str) and value.isascii() and value.isalpha():
            return self._define("str", f'prim::Constant[value="{value}"]')
        if type(value) is complex:
            return self._define("complex", f"prim::Constant[value={value.real}{value.imag:+}j]")
        if type(value) not in (bool, int, float):
            raise CannotFuse(f"wick takes no such operand as {value!r}")
        return self._define(type(value).__name__, f"prim::Constant[value={value!r}]")
