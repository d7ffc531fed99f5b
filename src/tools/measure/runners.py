"""PyTorch's runners, for `wick bench --torch`. The program starts Python on this text.

A request is a line of JSON on one descriptor, and its tensors are in the memory of another. Each
runner gets a line in reply. See runners.c.
"""

import functools
import itertools
import json
import math
import mmap
import os
import re
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.jit._fuser import optimized_execution  # If not, each operator runs as written.

CHANNEL, MEMORY = 3, 4
BATCHES, BATCH_SECONDS = 11, 0.004
FLOAT64, NARROWER_FLOATS = 7, (5, 6, 15)  # As ScalarType numbers.
# A scatter or a pool's gradient refuses a new tensor that is narrower than its other operands.
CHOOSE_DTYPES = {f"aten::{x}" for x in ("to", "_to_copy", "zeros", "ones", "full")}

Runner = Callable[..., Any]


def widest_like(x: Tensor) -> torch.dtype:
    return torch.complex128 if x.is_complex() else torch.float64


class MissingError(Exception):
    """The runner cannot run any graph."""


class Case:
    """A graph, its inputs, and what wick made of them."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.device, self.sets = torch.device(request["device"]), request["sets"]
        self.text = re.sub(r'value="(cpu|cuda(:\d+)?)"', f'value="{self.device}"', request["text"])
        self.has_dropout = "aten::native_dropout(" in self.text
        memory = mmap.mmap(MEMORY, 0)
        self._inputs = [self._read(x, memory) for x in request["inputs"]]
        self.ours = [self._read(x, memory) for x in request["results"]]
        self._result_count = request["result_count"]

    def _read(self, item: Any, memory: mmap.mmap) -> Any:
        if not isinstance(item, dict):
            return item
        data = torch.frombuffer(memory, dtype=torch.uint8)[item["start"] : item["end"]]
        flat = data.to(self.device, copy=True).view(getattr(torch, item["dtype"]))
        return flat.as_strided(item["sizes"], item["strides"])

    def inputs(self, widened: bool = False) -> list[Any]:
        """New ones, since a graph may update them."""

        def copied(x: Tensor) -> Tensor:
            is_float = x.is_floating_point() or x.is_complex()
            dtype = widest_like(x) if widened and is_float else x.dtype
            flat = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1])
            return flat.to(dtype, copy=True).as_strided(x.shape, x.stride())

        made = [copied(x) if isinstance(x, Tensor) else x for x in self._inputs]
        return made or [torch.zeros((), device=self.device)] * ("%unused :" in self.text)

    def function(self, for_checking: bool = False, widened: bool = False) -> Any:
        graph = torch._C.parse_ir(self.text)
        graph.makeMultiOutputIntoTuple()
        for node in list(graph.nodes()):
            operands: list[Any] = list(node.inputs())
            if for_checking and node.kind() == "aten::native_dropout":
                set_operand(graph, node, 2, False)
            if widened and node.kind() in CHOOSE_DTYPES:
                names = [x.name for x in torch._C.parse_schema(node.schema()).arguments]
                position = names.index("dtype") if "dtype" in names else 1
                if operands[position].toIValue() in NARROWER_FLOATS:
                    set_operand(graph, node, position, FLOAT64)
        function = torch._C._create_function_from_graph("forward", graph)
        torch._C._jit_pass_erase_shape_information(function.graph)
        return function

    def outcome(self, run: Runner, widened: bool = False) -> list[Tensor]:
        """The results, then the inputs as they are left, as far as wick's go."""
        inputs = self.inputs(widened)
        results = flattened(run(*inputs))[: self._result_count]
        after = [x for x in inputs if isinstance(x, Tensor)]
        return [torch.as_tensor(x, device=self.device) for x in results + after][: len(self.ours)]

    @functools.cached_property
    def eager(self) -> list[Tensor]:
        with optimized_execution(False):
            return self.outcome(self.function(for_checking=True))

    @functools.cached_property
    def exact(self) -> list[Tensor]:
        with optimized_execution(False):
            return self.outcome(self.function(for_checking=True, widened=True), widened=True)

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def set_operand(graph: Any, node: Any, position: int, value: int) -> None:
    constant = graph.insertConstant(value)
    constant.node().moveBefore(node)
    node.replaceInput(position, constant)


def flattened(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [] if value is None else [value]
    return [x for item in value for x in flattened(item)]


# ---- Runners: each gives a function, and the calls that it takes to be compiled ----


def nnc(strategy: str, case: Case) -> tuple[Runner, int]:
    if case.device.type == "cpu" and not torch._C._llvm_enabled():
        raise MissingError("this PyTorch has no LLVM, which NNC needs on a CPU")
    torch._C._jit_set_texpr_fuser_enabled(True)
    torch._C._jit_override_can_fuse_on_cpu(True)
    torch._C._jit_set_fusion_strategy([(strategy, 10)])
    return case.function(), 3  # It profiles first.


@functools.cache
def start_inductor(device: torch.device) -> None:
    """What a process pays once is not counted against the first graph."""
    from torch._inductor import compile as compile_graph
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(3, device=device)
    try:
        started: Any = compile_graph(make_fx(lambda x: (x.sinh() * 7,))(x), [x])
        started(x)
    except Exception as error:
        raise MissingError(summary_of(error)) from None


def inductor(case: Case) -> tuple[Runner, int]:
    """With no Dynamo before it, so that neither its time nor its guards count."""
    from torch._inductor import compile as compile_graph
    from torch.fx.experimental.proxy_tensor import make_fx

    start_inductor(case.device)
    function, inputs = case.function(), case.inputs()
    places = [i for i, x in enumerate(inputs) if isinstance(x, Tensor)]

    def on_tensors(*tensors: Tensor) -> Any:
        given = dict(zip(places, tensors, strict=True))
        return flattened(function(*(given.get(i, x) for i, x in enumerate(inputs))))

    examples = [inputs[i] for i in places]
    with optimized_execution(False):
        traced = make_fx(on_tensors)(*examples)
    compiled: Any = functools.cache(lambda: compile_graph(traced, examples))
    return lambda *given: compiled()(*[given[i] for i in places]), 1


RUNNERS: dict[str, Callable[[Case], tuple[Runner, int]]] = {
    "eager": lambda case: (case.function(), 1),
    "nnc-static": functools.partial(nnc, "STATIC"),
    "nnc-dynamic": functools.partial(nnc, "DYNAMIC"),
    "inductor": inductor,
}

# ---- Checking and timing ----


def is_close(a: Tensor, b: Tensor) -> bool:
    try:
        torch.testing.assert_close(a, b, equal_nan=True)
    except AssertionError:
        return False
    return True


def worst_error(values: Tensor, exact: Tensor) -> float:
    is_same = (values == exact) | (values.isnan() & exact.isnan())
    errors = (values.to(exact.dtype) - exact).abs().nan_to_num(math.inf, math.inf)
    return float(errors.masked_fill(is_same, 0).max())


def difference(case: Case, judged: list[Tensor], standards: list[list[Tensor]]) -> str:
    """By the rule for a right value: close to a standard, or at most twice as far from exact."""
    for i, got in enumerate(judged):
        others = [standard[i] for standard in standards]
        if (got.dtype, got.shape) != (others[0].dtype, others[0].shape):
            return f"result {i} has another dtype or shape"
        if any(is_close(got, other) for other in others):
            continue
        if not (got.is_floating_point() or got.is_complex()):
            return f"result {i} differs"
        exact = case.exact[i].to(widest_like(got))
        own, allowed = worst_error(got, exact), 2 * max(worst_error(x, exact) for x in others)
        if own > allowed:
            return f"result {i} differs: it is off by {own:.3g}, and {allowed:.3g} is allowed"
    return ""


def microseconds(case: Case, run: Runner) -> float:
    """As wick's own are taken: back to back, on sets of inputs that take turns."""
    sets = itertools.cycle([case.inputs() for _ in range(case.sets)])

    def batch(count: int) -> float:
        start = time.perf_counter()
        for inputs in itertools.islice(sets, count):
            run(*inputs)
        case.wait()
        return (time.perf_counter() - start) / count

    batch(case.sets)
    count = math.ceil(BATCH_SECONDS / batch(2))
    return 1e6 * statistics.median(batch(count) for _ in range(BATCHES))


def measure(case: Case, name: str) -> dict[str, Any]:
    with optimized_execution(name != "eager"):
        run, calls = RUNNERS[name](case)
        inputs = case.inputs()
        case.wait()
        start = time.perf_counter()
        for _ in range(calls):
            run(*inputs)
        case.wait()
        found: dict[str, Any] = {"first_ms": 1e3 * (time.perf_counter() - start)}
        theirs = [] if name == "eager" or case.has_dropout else case.outcome(run)
        found["us"] = microseconds(case, run)
    if name == "eager" and case.ours:
        found["difference"] = difference(case, case.ours, [case.eager])
    elif theirs:
        found["difference"] = difference(case, theirs, [case.ours, case.eager])
    return found


def summary_of(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # TorchScript puts the cause after its traceback.
    cause = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return f"{type(error).__name__}: {cause}"[:200]


def reply_to(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    case = functools.cache(lambda: Case(request))
    for name in request["runners"]:
        try:
            if request["device"] != "cpu" and not torch.cuda.is_available():
                raise MissingError("this PyTorch cannot use the GPU")
            yield measure(case(), name)
        except MissingError as error:
            yield {"error": str(error), "missing": True}
        except Exception as error:
            # A GPU's fault is for good, so the next runner gets a new process.
            yield {"error": summary_of(error), "restart": "CUDA error" in str(error)}


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    os.write(CHANNEL, b"{}\n")
    with open(CHANNEL, closefd=False) as requests:
        for request in map(json.loads, requests):
            torch.set_num_threads(request["threads"])
            for reply in reply_to(request):
                os.write(CHANNEL, json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
