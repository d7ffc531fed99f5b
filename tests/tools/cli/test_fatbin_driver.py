"""`wick fatbin` against the driver, which has the last word on layouts and on what loads."""

import ctypes
import functools
import json
from pathlib import Path

import pytest
import torch
from nvidia_tools import KERNELS, PACKAGES, nvcc, targets

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
INVALID_VALUE = 1


@pytest.fixture(scope="module")
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    torch.zeros(1, device="cuda")
    return "sm_{}{}".format(*torch.cuda.get_device_capability())


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments, allowed=(0,)):
    result = getattr(driver(), name)(*arguments)
    assert result in allowed, f"{name} gave {result}"
    return result


class Library:
    def __init__(self, path):
        self.image, self.handle = Path(path).read_bytes(), POINTER()
        call(
            "cuLibraryLoadData", ctypes.byref(self.handle), self.image, None, None, 0, None, None, 0
        )

    def __del__(self):
        call("cuLibraryUnload", self.handle)

    def kernel(self, name):
        kernel = POINTER()
        call("cuLibraryGetKernel", ctypes.byref(kernel), self.handle, name.encode())
        return kernel

    def kernel_count(self):
        count = ctypes.c_uint()
        call("cuLibraryGetKernelCount", ctypes.byref(count), self.handle)
        return count.value

    def layout(self, name):
        kernel, offset, size, found = self.kernel(name), SIZE(), SIZE(), []
        out = ctypes.byref(offset), ctypes.byref(size)
        while not call(
            "cuKernelGetParamInfo", kernel, SIZE(len(found)), *out, allowed=(0, INVALID_VALUE)
        ):
            found.append({"offset": offset.value, "size": size.value})
        return found

    def run(self, name, *values):
        """On one thread, with somewhere to put an int first. Gives that int."""
        out = torch.zeros(1, dtype=torch.int32, device="cuda")
        arguments = [POINTER(out.data_ptr()), *map(ctypes.c_int, values)]
        pointers = (POINTER * len(arguments))(*map(ctypes.addressof, arguments))
        call("cuLaunchKernel", self.kernel(name), 1, 1, 1, 1, 1, 1, 0, None, pointers, None)
        return out.item()


def dumped(wick, path, gpu):
    """Each cut-down fatbin, loaded, with its one entry. The layouts are held to the driver's."""
    wick("fatbin", "dump", path, "--gpu", gpu, "--out", "out")
    for file in json.loads(Path("out/index.json").read_text())["files"]:
        library, (entry,) = Library(f"out/{file['file']}"), file["entries"]
        assert library.kernel_count() == len(entry["kernels"])
        for kernel in entry["kernels"]:
            assert library.layout(kernel["name"]) == kernel["params"], kernel["name"]
        yield library, entry


def test_the_layouts_of_all_of_pytorchs_kernels(wick, gpu):
    library = PACKAGES / "torch" / "lib" / "libtorch_cuda.so"
    count = sum(len(entry["kernels"]) for _, entry in dumped(wick, library, gpu))
    print(f"{count} kernels for {gpu}")
    assert count > 10_000


@pytest.mark.parametrize("form", ["cubins", "specific first", "ptx", "bare cubin", "bare ptx"])
def test_a_cut_down_fatbin_runs_what_the_whole_one_does(wick, gpu, form, tmp_path):
    specific = [f"{gpu}a"] * (int(gpu[3:]) >= 90)
    words = {
        "cubins": ["-fatbin", *targets("compute_75", gpu, *specific), "-Xfatbin", "-compress-all"],
        "specific first": ["-fatbin", *targets(*specific, gpu)],
        "ptx": ["-fatbin", *targets("compute_75", gpu.replace("sm", "compute"))],
        "bare cubin": ["-cubin", f"-arch={gpu}"],
        "bare ptx": ["-ptx", "-arch=sm_75"],
    }[form]
    nvcc(*words, KERNELS / "mixed.cu", "-o", "whole", cwd=tmp_path)
    ((library, entry),) = dumped(wick, "whole", gpu)
    assert library.run("plain", 42) == 42
    target = 100 * int(entry["arch"][3:].removesuffix("a")) + entry["arch"].endswith("a")
    assert library.run("which_target") == Library("whole").run("which_target") == target
