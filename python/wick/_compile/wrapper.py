"""Makes a program callable. A run of it is one call into C, which calls ATen in its turn."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from .. import _core
from .donation import has_other_holders
from .group import Group, finish_compiling
from .nodes import aten, laid_out
from .program import Call, Program, Value, items_of, values_in
from .undo import keep, undone_on_error

# It takes a list of the inputs, and empties it.
Wrapper = Callable[[list[Any]], Sequence[Any]]

_BOUND_IN_TORCH = """
    mm addmm bmm baddbmm convolution
    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention
"""
# The same operators, by ways into ATen that are a microsecond or more shorter.
_BINDINGS: dict[Any, Any] = {
    **{getattr(aten, name).default: getattr(torch, name) for name in _BOUND_IN_TORCH.split()},
    aten.sym_size.int: Tensor.size,
    aten.sym_stride.int: Tensor.stride,
    aten.sym_numel.default: Tensor.numel,
}
_linking = threading.Lock()


def _entry_of(function: Any) -> Any:
    """A plain operator's `__call__` is a Python function that only passes its arguments on."""
    return _BINDINGS.get(function, function._op) if type(function) is OpOverload else function


def _dict_of(keys: tuple[Any, ...], *items: Any) -> dict[Any, Any]:
    return dict(zip(keys, items, strict=True))


def _packer_of(container: Any) -> Any:
    """What makes such a container of its items. The extension knows `list` and `tuple`."""
    if isinstance(container, dict):
        return functools.partial(_dict_of, tuple(container))
    return type(container)


class _Linker:
    """Lays out the steps of a `_core.Program`, whose operands are only ever slots."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self._slots = {value: slot for slot, value in enumerate(inputs)}
        self._input_count = self._slot_count = len(inputs)
        self._constants: list[Any] = []
        self._steps: list[tuple[Any, ...]] = []
        self._last_use = dict.fromkeys(range(len(inputs)), 0)  # By slot: a step.
        self._nothing = self._constant(None)
        self._add(tuple, ())  # After this step, the inputs that nothing reads are freed.

    def add_call(self, call: Call) -> None:
        # ATen changes no list that it is given, so one list can serve every run.
        may_share = isinstance(call.function, OpOverload)
        operands = [self._operand(x, may_share) for x in call.args]
        keywords = self._operand(call.kwargs, may_share) if call.kwargs else self._nothing
        results = [self._new_slot() for _ in call.results]
        self._slots |= {x: slot for x, slot in zip(call.results, results, strict=True) if x}
        function, kernel = _entry_of(call.function), None
        if isinstance(function, Group) and function.kernel:
            taken = (call.args[i] for i in function.donors)
            saved = tuple(self._slots[x] for x in taken if x in call.saved)
            kernel = function.kernel.run, function.kernel.run_over, has_other_holders, saved
        self._add(function, operands, results, call.is_unpacked, keywords, kernel)

    def finish(self, outputs: Any) -> tuple[Any, ...]:
        output = self._operand(outputs, may_share=False)
        self._last_use.pop(output, None)
        frees: list[list[int]] = [[] for _ in self._steps]
        for slot, step in self._last_use.items():
            if slot >= 0:
                frees[step].append(slot)
        steps = tuple((*step, tuple(dead)) for step, dead in zip(self._steps, frees, strict=True))
        return steps, tuple(self._constants), self._input_count, self._slot_count, output

    def _add(
        self,
        function: Any,
        operands: Sequence[int],
        results: Sequence[int] = (),
        is_unpacked: bool = True,
        keywords: int | None = None,
        kernel: Any = None,
    ) -> None:
        keywords = self._nothing if keywords is None else keywords
        self._last_use.update(dict.fromkeys((*operands, keywords, *results), len(self._steps)))
        step = function, tuple(operands), keywords, tuple(results), is_unpacked, kernel
        self._steps.append(step)

    def _new_slot(self) -> int:
        self._slot_count += 1
        return self._slot_count - 1

    def _constant(self, constant: Any) -> int:
        self._constants.append(constant)
        return -len(self._constants)

    def _operand(self, argument: Any, may_share: bool) -> int:
        if isinstance(argument, Value):
            return self._slots[argument]
        is_container = isinstance(argument, list | tuple | dict | slice)
        if not is_container or (may_share and not any(values_in(argument))):
            return self._constant(argument)
        items = [self._operand(x, may_share) for x in items_of(argument)]
        slot = self._new_slot()
        self._add(_packer_of(argument), items, [slot], is_unpacked=False)
        return slot


def link(program: Program) -> Wrapper:
    """Every value is freed at its last use, those that were saved for a backward pass too."""
    linker = _Linker(program.inputs)
    for call in program.calls:
        linker.add_call(call)
    run = _core.Program(*linker.finish(program.outputs))
    return undone_on_error(run) if any(x.function is keep for x in program.calls) else run


class Compiled:
    """What AOTAutograd and the higher-order operators call. It is stored as its program.

    It is linked at its first call, so that its kernels compile beside the work until then.
    """

    def __init__(self, program: Program, linker: Callable[[Program], Wrapper] = link) -> None:
        self.program, self._linker = program, linker
        self._run: Wrapper | None = None
        self._boxed_call = True

    def __reduce__(self) -> Any:
        return Compiled, (self.program,)

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        # A hook, such as that of a pinned save_on_cpu, may give a saved tensor back contiguous.
        for index, order in self.program.saved_orders:
            if inputs[index].is_contiguous():
                inputs[index] = laid_out(inputs[index], order)
        if self._run:
            return _core.run_whole(self._run, inputs)
        try:
            with _linking:
                self._run = self._run or self._linker(self.program)
            return _core.run_whole(self._run, inputs)
        finally:
            finish_compiling()
