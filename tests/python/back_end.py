"""Whether the back end fuses all of a call, asked without the seconds that compiling takes."""

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import make_fx

from wick._compile.decompositions import decompositions
from wick._compile.native import operators_kept_whole
from wick._compile.nodes import is_view
from wick._compile.support import verdict_on


def fuses_whole(function, tensors):
    """A view is no work, whoever takes it. A call with no work is not counted as fused."""
    trace = make_fx(torch.func.functionalize(function), decompositions(), tracing_mode="fake")
    try:
        with operators_kept_whole(), enable_python_dispatcher():
            graph = trace(*tensors).graph
    except Exception:
        return False  # Such as for a size that depends on data.
    graph.eliminate_dead_code()
    work = [x for x in graph.nodes if isinstance(x.target, OpOverload) and not is_view(x)]
    return bool(work) and not any(verdict_on(node).refusal for node in work)
