"""Turns a Python function into a graph, by running it on symbols.

variant     Runs the function for each class of position, and assembles the result
guards      The code that fetches a call's inputs, and checks what the trace assumed
graph       The graph being recorded

symbols     What stands for tensors and numbers
spellings   PyTorch's functions and methods as operators, with composites and modes
arrays      The same for NumPy

captures    What stands for all else that the function can reach: functions, a proxy or library
"""
