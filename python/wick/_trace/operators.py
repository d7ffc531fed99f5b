"""Python's operators on symbols: each goes by the rules of numbers, of NumPy or of PyTorch."""

import sys
from typing import Any

from .._errors import CannotFuse
from .._values import is_tensor, is_torch
from . import spellings
from .arithmetic import NEVER_FAIL
from .numbers import Number, is_number, on_numbers
from .recording import Operand, require, trace_of
from .symbols import Tensor, apply, dtype_named


def operate(op: str, *operands: Operand, in_place: bool = False) -> Any:
    """An operator on whatever its operands are: numbers, arrays or tensors."""
    if any(isinstance(x, Tensor) and x.is_array for x in operands):
        asarray = sys.modules["numpy"].asarray
        operands = tuple(asarray(x) if isinstance(x, list | tuple) else x for x in operands)
    if not all(is_number(x) or is_tensor(x) or isinstance(x, Tensor) for x in operands):
        return NotImplemented
    trace = trace_of(operands)
    if all(map(is_number, operands)):
        return on_numbers(trace, op, *operands)
    if any(isinstance(x, Tensor) and x.is_number for x in operands):
        return _operate_on_read(op, operands, in_place)
    if all(x.is_array if isinstance(x, Tensor) else not is_torch(x) for x in operands):
        from . import arrays

        updates = in_place and not operands[0].is_numpy_scalar
        return arrays.python_operator(trace, op, operands, operands[0] if updates else None)
    return spellings.python_operator(trace, op, operands, in_place)


# ---- Numbers that are read from tensors ----


def check_one_element(x: Tensor) -> None:
    if x.ndim and (x.is_array or operate("ne", Number(x.trace, "numel", x), 1)):
        x.needs_values()


def _read(x: Any) -> Any:
    """As the double that Python would hold."""
    if not isinstance(x, Tensor) or x.is_number:
        return x
    check_one_element(x)
    if "complex" in str(x.dtype):
        x.needs_values()
    return x.apply("detach").apply("reshape", []).apply("to", dtype_named("float64", x.is_array))


def on_read_numbers(op: str, operands: tuple[Any, ...]) -> Tensor:
    """Python raises only where the result would not be finite, so such a call runs eagerly."""
    trace = trace_of(operands)
    if op not in NEVER_FAIL and "torch" in sys.modules and trace.device().type != "cpu":
        raise CannotFuse("it reads a tensor's data, as a number that Python must check")
    result = apply(trace, op, *map(_read, operands))
    if op not in NEVER_FAIL:
        require(result.apply("isfinite"))
    result.is_number = True
    return result


def _operate_on_read(op: str, operands: tuple[Any, ...], in_place: bool) -> Any:
    """An operator of Python's, one of whose operands was read from a tensor."""
    tensors = [x for x in operands if isinstance(x, Tensor) and not x.is_number]
    if not tensors:
        return on_read_numbers(op, operands)
    (tensor,) = tensors

    def as_tensor(x: Tensor) -> Tensor:
        """A number has a say in the kind of the result, and none in its precision."""
        if tensor.is_array:
            dtype = sys.modules["numpy"].result_type(tensor.dtype, 1.0)
        elif tensor.dtype.is_floating_point or tensor.dtype.is_complex:
            dtype = x.dtype if tensor.ndim else tensor.dtype
        else:
            dtype = sys.modules["torch"].get_default_dtype()
        made = x.apply("to", dtype, True)
        made.is_array = tensor.is_array
        return made

    mixed = (x if x is tensor else as_tensor(x) for x in operands)
    return operate(op, *mixed, in_place=in_place and operands[0] is tensor)
