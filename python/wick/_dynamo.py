"""Keeps torch.compile out of wick's own code.

Dynamo follows a compiled function into whatever it calls. In wick it would compile the tracer a
frame at a time, and fail on the tensors of an eager run. So each entry point asks
`is_dynamo_tracing` first: a decorator would cost every small call more.
"""

import sys
from typing import TypeVar, cast

Function = TypeVar("Function")


def is_dynamo_tracing() -> bool:
    """Always false in a caller that has no tensor among its arguments and does not name `torch`.

    Dynamo passes over such a frame, though it still follows the calls that the frame makes.
    """
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def hidden_from_dynamo(function: Function) -> Function:
    """A call of the result breaks Dynamo's graph, and runs as it would outside."""
    return cast(Function, sys.modules["torch"].compiler.disable(function))
