"""Turns a Python function into a graph, by running it on symbols.

variant     Runs the function for each class of position, and assembles the result
guards      The code that fetches a call's inputs, and checks what the trace assumed
graph       The graph being recorded
returns     What the function returned, and how a call builds that again

symbols     What stands for tensors and numbers, with assignment and views for their updates
arithmetic  What Python computes of numbers at each call, with scalars for math, max and min
spellings   PyTorch's functions as operators, with composites, modes, signatures and dtypes
arrays      The same for NumPy, with errstate

captures    What stands for all else that the function can reach: functions, a proxy or library,
            as origins tells them apart
"""
