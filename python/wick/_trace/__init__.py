"""Turns a Python function into a graph, by running it on symbols.

variant     Runs the function for each class of position, and assembles the result
guards      The code that fetches a call's inputs, and checks what the trace assumed
graph       The graph being recorded
returns     What the function returned, and how a call builds that again

recording   What all symbols share, and how an operator joins the graph
symbols     What stands for tensors, with assignment and views for their updates
numbers     What stands for numbers, with arithmetic for Python's part, and scalars for math and max
spellings   PyTorch's functions as operators, with composites, modes, signatures and dtypes
arrays      The same for NumPy, with errstate

captures    What stands for all else that the function can reach: functions, a proxy or library,
            as origins tells them apart
"""
