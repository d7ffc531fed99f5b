"""The graph that one run of a function records."""

import enum
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._errors import CannotFuse, InvalidArgument
from .._refusals import is_too_large
from .._values import Node, devices_of, dtype_name, is_remote, is_torch
from .guards import Guards, Register
from .origins import is_replacement

# These never become inputs, since operators such as pow have fast paths for them as constants.
_COMMON_LITERALS = (-1, -0.5, 0, 0.5, 1, 2, 3)


class Detail(enum.IntEnum):
    """How much the function has asked about its tensors. Later calls must match in that much."""

    NOTHING = 0
    KINDS = 1  # Dtypes, devices and ranks.
    SIZES = 2


class Options(NamedTuple):
    """How to trace."""

    # It is the user's own function, and not an optimizer's, whose numbers may be tensors too.
    is_user_code: bool
    # Take no shortcut, such as leaving arithmetic on numbers to the engine, which may refuse it.
    is_careful: bool = False


def _start_together(first: Any, second: Any) -> bool:
    are_torch = is_torch(first) and is_torch(second)
    return first is second or (are_torch and first.data_ptr() == second.data_ptr())


class Trace:
    """`position` is the index into the call's lists whose items serve as examples."""

    def __init__(
        self, guards: Guards, position: int, options: Options, check_move: Callable[..., None]
    ) -> None:
        self.guards, self.position = guards, position
        self.check_move = check_move  # It is shown each move of PyTorch's tensors, and may raise.
        self.is_user_code, self.is_careful = options
        self.took_shortcut = False
        self.catches = False  # Some of the code has an `except` or a `finally`.
        self.compares_identities = False  # Some of it has an `is`.
        self.deferred: list[Any] = []  # The numbers that may fail, and were left to the engine.
        self.errstate: dict[str, Any] | None = None  # NumPy's at the start, if it matters.
        self.inference_modes: set[bool] = set()  # In which its operators ran.
        self.nodes: list[Node] = []
        self.inputs: dict[Register, int] = {}  # Their nodes, in order.
        self.tensors: dict[Register, str] = {}  # All that the function has been shown, with labels.
        # The operators that chose their own dtype: the result, and the operands that are tensors.
        self.promotions: list[tuple[int, list[int]]] = []
        self.tracked: set[Register] = set()  # Those that a gradient would flow from.
        self.untracked: list[int] = []  # The operators that were recorded under no_grad.
        # The nodes that own what it updates, through `.data` and otherwise.
        self.updated_as_data: set[int] = set()
        self.updated: set[int] = set()
        self.warnings: list[tuple[int, str]] = []  # NumPy's, each with the flag that raises it.
        self.seeds: list[Register] = []  # Of each dropout: see dropout.py.
        self.detail = Detail.NOTHING
        # Once the function has read a number's value, any literal may come from it, and so vary.
        self.distrusts_literals = False
        self._layouts: dict[int, tuple[str, tuple[int, ...]]] = {}
        self._strides: dict[int, tuple[int, ...]] = {}

    def example(self, register: Register) -> Any:
        value = self.guards.value(register)
        return value[self.position] if register.per_position else value

    def add(self, kind: str, detail: Any, operands: tuple[int, ...] = ()) -> int:
        torch = sys.modules.get("torch")
        if kind == "op" and torch and not torch.is_grad_enabled():
            self.untracked.append(len(self.nodes))
        self.nodes.append((kind, detail, operands))
        return len(self.nodes) - 1

    def input(self, register: Register, name: str) -> int:
        if register not in self.inputs:
            self.inputs[register] = self.add("input", name)
        return self.inputs[register]

    def literal(self, value: Any) -> int:
        is_number = type(value) in (int, float, complex)
        if is_number and self.distrusts_literals and value not in _COMMON_LITERALS:
            return self.input(self.guards.constant(value), "a number")
        return self.add("constant", value)

    def decide(self, register: Register) -> Any:
        """The value of a register, which later calls are then held to."""
        self.guards.pin(register)
        return self.example(register)

    def guard_errstate(self) -> None:
        """Holds later calls to NumPy's present handling of errors, and to the warning filters."""
        if not self.is_user_code or self.errstate is not None:
            return
        geterr = sys.modules["numpy"].geterr
        self.errstate = dict(geterr())
        # What this holds is replaced whenever the settings are, and is far quicker to ask.
        settings = getattr(sys.modules.get("numpy._core.umath"), "_extobj_contextvar", None)
        quick = (settings.get, settings.get()) if settings else (object, None)
        self.guards.require("{}() is {} or {}() == {}", *quick, geterr, self.errstate)
        self.guards.require("{}.filters == {}", warnings, list(warnings.filters))

    def own_errstate(self) -> dict[str, Any] | None:
        """NumPy's handling of errors, if the function itself has changed it."""
        now: dict[str, Any] | None = self.errstate and sys.modules["numpy"].geterr()
        return None if now == self.errstate else now

    def guard_method(self, name: str) -> Any:
        """A method of torch.Tensor, which later calls must still find. A patched one is refused."""
        kind = getattr(sys.modules.get("torch"), "Tensor", None)
        method = getattr(kind, name, None)
        if method is not None and self.is_user_code:
            self.guards.pin_attribute(kind, name)
            if is_replacement(method):
                raise CannotFuse(f"Tensor.{name} has been replaced")
        return method

    def are_one(self, first: int, second: int) -> bool:
        """Whether two nodes are one value, or inputs that start at one address."""
        registers = [register for register, node in self.inputs.items() if node in (first, second)]
        if len(registers) < 2 or not self.is_user_code:
            return first == second
        return bool(self.decide(self.guards.apply(_start_together, *registers)))

    def is_remote(self) -> bool:
        return any(is_remote(self.example(register)) for register in self.inputs)

    def layout(self, node: int, detail: Detail) -> tuple[str, tuple[int, ...]]:
        """The dtype and the shape of a tensor, of which only so much detail may be used."""
        self.detail = max(self.detail, detail)
        if node not in self._layouts:
            self._layouts[node] = self._infer(node)
        return self._layouts[node]

    def strides(self, node: int) -> tuple[int, ...]:
        """Those that a tensor has in this call. The caller guards what it makes of them."""
        self.layout(node, Detail.KINDS)
        if node not in self._strides:
            self._ask_engine(node)
        return self._strides[node]

    def _infer(self, node: int) -> tuple[str, tuple[int, ...]]:
        for register, own in self.inputs.items():
            example = self.example(register)
            if own == node and (name := dtype_name(example.dtype)):
                return name, tuple(example.shape)
        return self._ask_engine(node)

    def _ask_engine(self, node: int) -> tuple[str, tuple[int, ...]]:
        examples = tuple(self.example(register) for register in self.inputs)
        if any(map(is_remote, examples)):
            names = (name for kind, name, _ in self.nodes if kind == "input")
            devices_of(zip(names, examples, strict=True))
        function = _core.Function((tuple(self.nodes), (node,)))
        try:
            layouts, pinned, strides = function.infer(examples, ())
        except (InvalidArgument, CannotFuse) as error:
            if isinstance(error, InvalidArgument) or is_too_large(error):
                self._guard_refusal(function)
            raise
        for register, is_pinned in zip(self.inputs, pinned, strict=True):
            if is_pinned:
                self.guards.pin(register)
        self._strides[node] = strides[0]
        return layouts[0]

    def _guard_refusal(self, function: _core.Function) -> None:
        """A refusal may be due to any size or number, so later calls ask the engine again."""
        picks = (f"{{}}[{self.position}], " if x.per_position else "{}, " for x in self.inputs)
        self.guards.compute("{}((" + "".join(picks) + "), ())", function.infer, *self.inputs)

    def device(self) -> Any:
        """The one device of PyTorch's tensors, not counting CPU ones with no dimensions."""
        self.detail = max(self.detail, Detail.KINDS)
        examples = {register: self.example(register) for register in self.tensors}
        found = {
            x.device: register
            for register, x in reversed(examples.items())
            if is_torch(x) and (x.ndim or x.device.type != "cpu")
        }
        if len(found) > 1:
            raise CannotFuse("its tensors are on several devices")
        for device, register in found.items():
            if device.type != "cpu":  # The engine runs where its inputs are.
                self.input(register, self.tensors[register])
            return device
        return sys.modules["torch"].device("cpu")
