"""Makes the calls of a graph differentiable, with a backward pass that is a graph too.

Each of these groups of modules imports only those below it.

differentiator  Finds the derivation that serves a call, or makes one, with ahead
calls           A call as one node of autograd's graph, with lists, views, leftovers and rebinding
eagerly         A backward pass in PyTorch, if the engine refuses or it is itself differentiated
passes          A graph's forward and backward kernels, and what the first saves for the second
sharing         Gradients that are views of each other, of which leaves need copies

statistics      Which reductions are saved, and not computed again
reverse         The chain rule, from the results back to the inputs
functional      The graph without its updates, and the inputs that each value has a gradient from

extraction      The part of a tape that some values need, as a graph
rules           The table of derivatives, which the modules imported below fill
tape            The values of both passes, on which the rules are written
facts           What a derivation assumed of a call, which decides what other calls it serves
"""

from . import (  # noqa: F401
    indexing,
    moves,
    norms,
    pointwise,
    reductions,
    scans,
    strided,
    ties,
    windows,
)
from .differentiator import Differentiator

__all__ = ["Differentiator"]
