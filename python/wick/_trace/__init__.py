"""Turns a Python function into a graph, by running it on symbols.

Each of these groups of modules imports only those below it.

variant     Runs the function for each class of position, and assembles the result
returns     What the function returned, and how a call builds that again
captures    What stands for all else that the function can reach: functions, a proxy or library

protocols   The symbols' special methods, which lead to the modules below
operators   Python's operators, with subscripts and assignment, and scalars for math and max
arrays      NumPy's functions as operators, with array_indexing and errstate
spellings   The same for PyTorch, with composites, bit_casts, indexing, losses, dropout, modes,
            signatures and dtypes
dispatch    PyTorch's other functions, which run on placeholders: with overloads and symbolic

symbols     What stands for tensors, with updates for the operators that work in place
numbers     What stands for numbers, with arithmetic for Python's part
recording   What all symbols share, and how an operator joins the graph
graph       The graph being recorded, with origins to tell a library's code from the user's
guards      The code that fetches a call's inputs, and checks what the trace assumed
"""

# These add handlers to those of composites.
from . import dropout, indexing, losses, scans, windows  # noqa: F401
from .protocols import add_special_methods

add_special_methods()
