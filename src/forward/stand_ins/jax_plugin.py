"""JAX passes over its CUDA back end, in silence, unless the machine has NVIDIA's device files.

A guest's has none. `wick exec` puts this where JAX looks for plug-ins.
"""

import importlib


def initialize() -> None:
    hardware = importlib.import_module("jax._src.hardware_utils")
    vars(hardware)["has_visible_nvidia_gpu"] = lambda: True
