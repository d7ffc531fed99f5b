"""Loads four modules, launches the kernel of each twice over, and prints how each round ended."""

import ctypes
from ctypes import byref, c_void_p

driver = ctypes.CDLL("libcuda.so.1")
PTX = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry {}()\n{{\nret;\n}}\n"


def load(name):
    module, kernel = c_void_p(), c_void_p()
    assert driver.cuModuleLoadData(byref(module), PTX.format(name).encode()) == 0
    assert driver.cuModuleGetFunction(byref(kernel), module, name.encode()) == 0
    return kernel


def launch(kernel):
    assert driver.cuLaunchKernel(kernel, *[1] * 6, 0, None, None, None) == 0


kernels = []
for number in range(4):
    kernels.append(load(f"kernel{number}"))
    launch(kernels[-1])
print(driver.cuCtxSynchronize())
for kernel in kernels:
    launch(kernel)
print(driver.cuCtxSynchronize())
