"""Turns a Python function into a graph, by running it on symbols.

| guards    | The code that fetches a call's inputs, and checks what the trace assumed |
| graph     | The graph being recorded |
| symbols   | What stands for tensors and numbers |
| spellings | PyTorch's functions and methods as operators |
| arrays    | The same for NumPy |
| captures  | What stands for everything else that the function can reach |
| library   | Builtins and libraries, as they behave on symbols |
| variant   | Runs the function, for each kind of position, and assembles the result |
"""
