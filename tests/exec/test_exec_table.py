"""The table of calls: against NVIDIA's headers, PyTorch's imports, the manual and a rogue guest."""

import re
import shutil
import subprocess
from collections import defaultdict

import pytest
from doubles import HERE, SONAMES
from nvidia_tools import PACKAGES, WHEELS
from workers import BINARY, BUILD, PATIENCE, ROOT


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def exported(soname):
    symbols = output_of("nm", "--dynamic", "--defined-only", BUILD / "guest" / soname)
    return set(re.findall(r" i (\w+)", symbols))


def forwarded():
    rows = defaultdict(list)
    for soname, cost, name in map(str.split, output_of(BINARY, "exec", "--list").splitlines()):
        rows[soname].append((cost, name))
    return rows


def complaints(source):
    command = ["g++", "-std=gnu++20", "-fsyntax-only", "-w", "-DNVML_NO_UNVERSIONED_FUNC_DEFS"]
    command += [f"-isystem{x}" for x in (WHEELS / "include", PACKAGES / "nvidia/cudnn/include")]
    command += ["-I", source, HERE / "table_check.cpp"]
    return subprocess.run(command, capture_output=True, text=True).stderr


def test_it_agrees_with_the_headers():
    assert not complaints(ROOT / "src")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("ONCE_EARLY, OUT(1008), I32", "ONCE_EARLY, OUT(1000), I32"),
        ("cudaDeviceEnablePeerAccess, WAITS, I32, I32", "cudaDeviceEnablePeerAccess, WAITS, I32"),
        ("I64, I64, I32, STREAM)", "I64, I64, I32, DEVICE)"),
        ("(int device), device_set", "(long device), device_set"),
    ],
)
def test_the_check_finds_a_wrong_row(tmp_path, right, wrong):
    for folder in ("forward", "nvidia"):
        shutil.copytree(ROOT / "src" / folder, tmp_path / folder)
    table = tmp_path / "forward" / "table" / "runtime.def"
    assert right in table.read_text()
    table.write_text(table.read_text().replace(right, wrong))
    assert "static assertion failed" in complaints(tmp_path)


def test_each_row_is_in_its_library():
    rows = forwarded()
    assert list(rows) == SONAMES
    for soname, functions in rows.items():
        assert {name for _, name in functions} <= exported(soname)


def test_all_that_pytorch_imports_exists():
    provided = set().union(*map(exported, SONAMES))
    symbols = output_of("nm", "--dynamic", "--undefined-only", *PACKAGES.glob("torch/lib/*.so"))
    versions = "|".join(map(re.escape, SONAMES))
    wanted = re.findall(rf" U (\w+)@(?:{versions})$", symbols, re.MULTILINE)
    wanted += re.findall(r" U ((?:cu|nvml)[A-Z]\w+)$", symbols, re.MULTILINE)
    assert len(set(wanted)) > 600
    assert {name for name in wanted if not name.startswith("cuFile")} <= provided


def test_the_manual_lists_the_table():
    listed = (ROOT / "docs" / "forwarded.txt").read_text()
    assert listed == output_of(BINARY, "exec", "--list"), (
        "run: wick exec --list >docs/forwarded.txt"
    )


def test_a_rogue_guest_is_expelled(serve_double, program):
    worker = serve_double()
    command = [BUILD / "tests" / "exec_rogue", worker.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    outcomes = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert outcomes.pop("sound") == "answered" and len(outcomes) > 15
    for name, outcome in outcomes.items():
        assert "the worker ended the connection at message 7" in outcome, name
    worker.exec(program, "list_devices")
