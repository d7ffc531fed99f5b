"""The table of calls: against NVIDIA's headers, PyTorch's imports, the manual and a rogue guest."""

import re
import shutil
import subprocess
from collections import defaultdict

import pytest
from doubles import DNN, HERE, INCLUDES, SONAMES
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
    command += [f"-isystem{x}" for x in INCLUDES]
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
    for folder in ("forward", "support/nvidia"):
        shutil.copytree(ROOT / "src" / folder, tmp_path / folder)
    table = tmp_path / "forward" / "table" / "runtime.def"
    assert right in table.read_text()
    table.write_text(table.read_text().replace(right, wrong))
    assert "static assertion failed" in complaints(tmp_path)


# ---- Tables that a new header could outgrow ----


def enumerators(header, pattern):
    """Each name that is given a number, with the comment before it and the one after."""
    before, after = r"(?:/\*\*((?:(?!\*/).)*)\*/)?", r",?(?: */\*\*<((?:(?!\*/).)*))?"
    row = rf"{before}\s*\b({pattern})(?: CUDNN_DEPRECATED_ENUM)? += +\d+{after}"
    found = re.findall(row, header.read_text(), re.DOTALL)
    assert found
    return [(name, " ".join((a + b).replace("*", " ").split())) for a, name, b in found]


def falsehoods(folder, claims):
    """Those of these expressions that are false, in C with NVIDIA's names and ours."""
    headers = ["stdio.h", "cuda.h", "cudnn.h", "forward/codes.h", "forward/sizes.h"]
    lines = [f"#include <{name}>" for name in headers] + ["int main(void) {"]
    lines += [f'if (!({claim})) puts("{claim}");' for claim in claims] + ["}"]
    (folder / "claims.c").write_text("\n".join(lines))
    folders = [f"-I{x}" for x in (WHEELS / "include", DNN / "include", ROOT / "src")]
    output_of("cc", "-w", *folders, folder / "claims.c", "-o", folder / "claims")
    return output_of(folder / "claims").splitlines()


def test_every_error_that_ends_a_process_sticks(tmp_path):
    errors = enumerators(WHEELS / "include" / "cuda.h", r"CUDA_ERROR_\w+")
    fatal = [
        name for name, words in errors if re.search("relaunched|cannot be used anymore", words)
    ]
    assert len(fatal) >= 13
    claims = [f"is_sticky({name}) == {int(name in fatal)}" for name, _ in errors]
    assert falsehoods(tmp_path, claims) == ["is_sticky(CUDA_ERROR_ECC_UNCORRECTABLE) == 0"]


def test_every_data_type_of_whole_bytes_has_its_size(tmp_path):
    claims = []
    for name, _ in enumerators(WHEELS / "include" / "library_types.h", r"CUDA_[RC]_\w+"):
        bits = int(re.search(r"\d+", name)[0]) * (2 if name.startswith("CUDA_C") else 1)
        claims.append(f"size_of_data_type({name}) == {'INT32_MAX' if bits % 8 else bits // 8}")
    assert not falsehoods(tmp_path, claims)


def test_every_type_of_cudnns_attributes_has_its_size(tmp_path):
    plain = {"BOOLEAN": "bool", "INT64": "int64_t", "FLOAT": "float", "DOUBLE": "double"}
    plain |= {"VOID_PTR": "void *", "INT32": "int", "CHAR": "char", "FRACTION": "cudnnFraction_t"}
    claims = []
    for name, words in enumerators(DNN / "include" / "cudnn_graph.h", r"CUDNN_TYPE_\w+"):
        short = name.removeprefix("CUDNN_TYPE_")
        # Newer headers name each one's type. In the older, the rest are enumerations.
        size = f"sizeof({plain.get(short) or (words.split() or ['int'])[0]})"
        is_handle = short in ("HANDLE", "BACKEND_DESCRIPTOR")
        claims.append(f"size_of_attribute_type({name}) == {'INT32_MAX' if is_handle else size}")
    assert not falsehoods(tmp_path, claims)


def test_every_attribute_is_within_its_table(tmp_path):
    limits = dict(re.findall(r"(\w+) = (\d+),", (ROOT / "src/forward/messages.h").read_text()))
    claims = [f"CU_DEVICE_ATTRIBUTE_MAX <= {limits['DEVICE_ATTRIBUTES']}"]
    claims += [f"CU_FUNC_ATTRIBUTE_MAX <= {limits['FUNCTION_ATTRIBUTES']}"]
    for name, _ in enumerators(WHEELS / "include" / "cuda.h", r"CU_LAUNCH_ATTRIBUTE_\w+"):
        has_handle = name.endswith(("_EVENT", "_NODE"))
        claims.append(f"is_plain_launch_attribute({name}) == {int(not has_handle)}")
    assert not falsehoods(tmp_path, claims)


def test_every_address_in_a_product_is_known():
    found = enumerators(WHEELS / "include" / "cublasLt.h", r"CUBLASLT_MATMUL_DESC_\w+_POINTER")
    ours = (ROOT / "src" / "forward" / "codes.def").read_text()
    assert not [name for name, _ in found if f"{name})" not in ours]


def test_every_function_of_the_wheels_has_a_stand_in():
    for soname in SONAMES:
        for path in PACKAGES.glob(f"nvidia/*/lib/{soname}"):
            symbols = output_of("nm", "--dynamic", "--defined-only", path)
            theirs = re.findall(r" (?:T |W (?=nccl))(\w+)", symbols)
            assert set(theirs) <= exported(soname), "run: python tools/list_functions.py"


# ---- The library ----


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
    wanted += re.findall(r" U ((?:cu|nccl|nvml)[A-Z]\w+)$", symbols, re.MULTILINE)
    assert len(set(wanted)) > 500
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
