"""nvcc, to make binaries of our own kernels, and cuobjdump, whose reading wick must match."""

import hashlib
import re
import subprocess
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path
from shutil import which

import pytest

PACKAGES = Path(sysconfig.get_path("purelib"))
WHEELS = PACKAGES / "nvidia" / "cu13"
KERNELS = Path(__file__).resolve().parent / "kernels"


def tool(name):
    return which(name, path=WHEELS / "bin") or which(name) or pytest.skip(f"no {name}")


def nvcc(*words, cwd):
    libraries = ["-L", WHEELS / "lib", "-Xcompiler", "-fPIC"]
    subprocess.run([tool("nvcc"), "-std=c++17", *libraries, *words], cwd=cwd, check=True)


def targets(*names):
    """From such as "sm_90a", or "compute_80" for PTX."""
    return [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in names]


def digest(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def extracted(path, kind):
    """The digests of its cubins ("elf") or PTX, in order."""
    with tempfile.TemporaryDirectory() as folder:
        command = [tool("cuobjdump"), f"--extract-{kind}", "all", path]
        printed = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
        return [digest(Path(folder) / name) for name in re.findall(r" \d+: (\S+)", printed)]


def cubin_kernels(path):
    """For each cubin in order: its kernels by name, with parameters, registers and shared bytes."""
    command = [tool("cuobjdump"), "--dump-elf", "--dump-elf-symbols", "--dump-resource-usage", path]
    wanted = r"^Fatbin elf|^\.nv\.|Ordinal|STO_ENTRY|^ Function |^  REG:"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as dump:
        lines = subprocess.run(["grep", "-aE", wanted], stdin=dump.stdout, capture_output=True)
    for text in lines.stdout.decode().split("Fatbin elf code:")[1:]:
        parameters, section = defaultdict(dict), ""
        for line in text.splitlines():
            if line.startswith(".nv."):
                section = line.strip()
            elif "Ordinal" in line:
                _, ordinal, offset, size = (int(x, 16) for x in re.findall(r"0x\w+", line)[:4])
                parameters[section][ordinal] = {"offset": offset, "size": size}
        usage = re.findall(r"^ Function (\S+):\n  REG:(\d+) .*SHARED:(\d+)", text, re.MULTILINE)
        names = set(re.findall(r"^STT_FUNC .*STO_ENTRY +(\S+)$", text, re.MULTILINE))
        yield {
            name: (
                [x for _, x in sorted(parameters[f".nv.info.{name}"].items())],
                int(used),
                int(shared),
            )
            for name, used, shared in usage
            if name in names
        }
