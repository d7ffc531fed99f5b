"""Runs one call through a back end of its own, which counts what each graph does."""

import contextlib
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list, reset_code
from torch._dynamo import convert_frame, eval_frame, guards, pgo, utils
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import CheckpointFunction

from .. import _core
from .._explanation import Explanation, GraphBreak, GraphReport, Work
from . import compile_observed
from .eager_errors import guard_arithmetic
from .flex import FlexKernel
from .higher_order import runs_subgraphs
from .journal import Journal
from .nodes import Layout, example, has_known_layout, is_alias, is_getitem, tensors_in
from .program import Program
from .schedule import Members, Schedule, Step
from .wrapper import Compiled, Wrapper

_NOWHERE = "an unknown place"
MOST_NAMES = 8  # Of the operators that a group is shown with.


def _bytes_touched(nodes: Iterable[Node]) -> int:
    """An element that is broadcast counts once. A size that depends on data counts as nothing."""
    total = 0
    for tensor in (x for node in nodes for x in tensors_in(example(node)) if has_known_layout(x)):
        layout = Layout.of(tensor)
        distinct = tuple(n if stride else min(n, 1) for n, stride in zip(*layout, strict=True))
        total += Layout(distinct, layout.strides).length * tensor.itemsize
    return total


def _name(node: Node) -> str:
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", type(target).__name__))


def _work_of_group(members: Members) -> Work:
    names = list(
        dict.fromkeys(_name(x) for x in members.nodes if not is_alias(x) and not is_getitem(x))
    )
    shown = " ".join(names[:MOST_NAMES]) + (" ..." if names[MOST_NAMES:] else "")
    return Work(shown, 1, _bytes_touched((*members.inputs, *members.results)))


def _work_of_step(step: Step) -> Work:
    node, reason = step.node, step.verdict.refusal
    if isinstance(node.target, FlexKernel):
        reason = node.target.failure or "it runs PyTorch's own compiled kernel"
    elif hasattr(node.target, "is_wicks"):  # Such as a loss in chunks, which runs its own groups.
        reason = ""
    elif isinstance(node.target, OpOverload) and _name(node) not in _core.OPERATORS:
        reason = "wick lacks this operator"
    touched = 0 if is_alias(node) else _bytes_touched((node, *node.all_input_nodes))
    return Work(_name(node), 1, touched, reason)


def _is_work(step: Step) -> bool:
    """Its subgraphs have reports of their own, and reading a size or an item costs nothing."""
    has_tensors = any(tensors_in(example(x)) for x in (step.node, *step.node.all_input_nodes))
    is_free = _name(step.node).startswith(("sym_", "getitem"))
    return step.node.op != "output" and has_tensors and not (runs_subgraphs(step.node) or is_free)


def _ranked(rows: Iterable[Work], runs: int) -> list[Work]:
    calls: Counter[tuple[str, str]] = Counter()
    touched: Counter[tuple[str, str]] = Counter()
    for row in rows:
        calls[row.operators, row.reason] += runs
        touched[row.operators, row.reason] += runs * row.bytes
    return [Work(key[0], calls[key], total, key[1]) for key, total in touched.most_common()]


class _Recorder:
    """Dynamo takes it as a back end."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._graph_count = 0
        self._counted_launches = 0
        self._reports: list[GraphReport] = []

    def __call__(self, module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        number = self._graph_count

        def observe(name: str, schedule: Schedule, program: Program) -> Wrapper:
            return self._counting(f"graph {number}, {name}", schedule, Compiled(program))

        guard_arithmetic(module)
        compiled = compile_observed(module, inputs, observe)
        self._graph_count += 1

        def run(*operands: Any) -> Any:
            self._journal.note([x for x in operands if getattr(x, "grad_fn", None) is None])
            return compiled(*operands)

        return run

    def _counting(self, name: str, schedule: Schedule, run: Wrapper) -> Wrapper:
        report = GraphReport(name)
        report.groups = [_work_of_group(x) for x in schedule.order if isinstance(x, Members)]
        steps = (x for x in schedule.order if isinstance(x, Step))
        for step in filter(_is_work, steps):
            work = _work_of_step(step)
            (report.aten if work.reason else report.groups).append(work)

        def uncounted_launches() -> int:
            return _core.counts()[1] - self._counted_launches

        def counted(inputs: list[Any]) -> Any:
            if not report.runs:
                self._reports.append(report)
            report.runs += 1
            before = uncounted_launches()
            results = run(inputs)
            own = uncounted_launches() - before  # Those of its subgraphs have been counted.
            report.launches += own
            self._counted_launches += own
            return results

        counted._boxed_call = True  # type: ignore[attr-defined]
        return counted

    def reports(self) -> list[GraphReport]:
        """Of the graphs that ran, in the order in which they first did."""
        return [
            GraphReport(
                x.name, x.runs, x.launches, _ranked(x.groups, x.runs), _ranked(x.aten, x.runs)
            )
            for x in self._reports
        ]


# ---- Dynamo's own state ----


def _entries() -> dict[Any, list[Any]]:
    """The guards of all that Dynamo has compiled, by the function's code."""
    codes = filter(None, (reference() for reference in convert_frame.input_codes.seen))
    return {code: [x.guard_manager for x in _debug_get_cache_entry_list(code)] for code in codes}


def _retire(entry: Any) -> None:
    """One entry cannot be removed. It can be emptied, and counted as some other object's."""
    dead: Any = guards.DeletedGuardManagerWrapper("wick.explain has finished with it")
    dead.id_matched_objs = {"<wick.explain>": weakref.ref(_Recorder)}
    if invalidate := getattr(guards, "_invalidate_cache_entry", None):  # In later PyTorches.
        invalidate(entry, dead)
    elif entry.extra_state:
        entry.extra_state.invalidate(entry.cache_entry, dead)


def _forget_entries_since(earlier: dict[Any, list[Any]]) -> None:
    """Dynamo gives up on a function that has too many."""
    for code, entries in _entries().items():
        known = set(map(id, earlier.get(code, ())))
        new = [x for x in entries if id(x) not in known]
        if known:
            for entry in new:
                _retire(entry)
        elif new:
            reset_code(code)


@contextlib.contextmanager
def _dynamo_apart(backend: Any) -> Iterator[list[GraphBreak]]:
    """Dynamo learns nothing of shapes from this, and keeps nothing. It gives the graph breaks."""
    config: Any = torch._dynamo.config
    limit = config.accumulated_recompile_limit
    breaks: list[GraphBreak] = []
    with contextlib.ExitStack() as stack:
        stack.callback(_forget_entries_since, _entries())
        stack.enter_context(mock.patch.object(pgo, "_CODE_STATE", defaultdict(pgo.CodeState)))
        stack.enter_context(config.patch(recompile_limit=limit, error_on_recompile=False))
        stack.enter_context(torch.compiler.set_stance("default", force_backend=backend))
        first, counts = len(utils.graph_break_reasons), Counter(utils.counters["graph_break"])
        yield breaks
        breaks += map(_described, utils.graph_break_reasons[first:])
        del utils.graph_break_reasons[first:]
        # Where it gives up on a whole function, Dynamo only counts the reason.
        reasons = map(_gist, utils.counters["graph_break"] - counts)
        placed = {x.reason for x in breaks}
        breaks += [GraphBreak(_NOWHERE, x) for x in reasons if x not in placed]


def _gist(reason: str) -> str:
    return reason.strip().partition("\n")[0]


def _described(found: Any) -> GraphBreak:
    frame = found.user_stack[-1] if found.user_stack else None
    place = f"{frame.filename}:{frame.lineno}" if frame else _NOWHERE
    return GraphBreak(place, _gist(found.reason))


# ---- The call ----


def _without_history(tensor: Tensor) -> Tensor:
    """The backward pass must not run through, and so free, the caller's own graph."""
    if tensor.grad_fn is None:
        return tensor
    with torch.enable_grad():
        return tensor.detach().requires_grad_().clone()


def _autograd_nodes(results: list[Tensor]) -> set[Any]:
    seen: set[Any] = set()
    waiting: list[Any] = [x.grad_fn for x in results]
    while waiting:
        function = waiting.pop()
        if function is not None and function not in seen:
            seen.add(function)
            waiting += (x for x, _ in function.next_functions)
    return seen


def _run_backward(output: Any, journal: Journal) -> None:
    """From the loss if the output names one."""
    loss = getattr(output, "loss", None)
    tensors = tensors_in(tree_leaves(loss if isinstance(loss, Tensor) else output))
    results = [x for x in tensors if x.grad_fn is not None]
    gradients = list(map(torch.ones_like, results))
    nodes = _autograd_nodes(results)
    leaves = [x.variable for x in nodes if hasattr(x, "variable")]
    # Accumulating runs hooks that may step an optimizer, but a reentrant checkpoint insists on it.
    if any(getattr(x, "_forward_cls", None) is CheckpointFunction for x in nodes):
        journal.note(leaves)
        torch.autograd.backward(results, gradients)
    elif leaves:
        torch.autograd.grad(results, leaves, gradients, allow_unused=True)


def _is_compiled(model: Any) -> bool:
    """Such a one keeps its options, such as `dynamic`, and only its back end is replaced."""
    is_module = isinstance(model, eval_frame.OptimizedModule)
    return is_module or eval_frame.innermost_fn(model) is not model


def explain_call(model: Callable[..., Any], args: Any, kwargs: Any) -> Explanation:
    if not callable(model):
        raise TypeError(f"wick.explain needs a module or a function, not {type(model).__name__}")
    if any(x.grad_fn for x in tensors_in(tree_leaves((args, kwargs)))):
        args, kwargs = tree_map_only(Tensor, _without_history, (args, kwargs))
    with Journal() as journal:
        journal.note_generators()
        journal.note(eval_frame.innermost_fn(model))
        journal.note((args, kwargs), in_any_object=True)
        recorder = _Recorder(journal)
        with _dynamo_apart(recorder) as breaks:
            run = model if _is_compiled(model) else torch.compile(model, backend=recorder)
            output = run(*args, **kwargs)
            with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
                _run_backward(output, journal)
    return Explanation(recorder.reports(), list(dict.fromkeys(breaks)))
