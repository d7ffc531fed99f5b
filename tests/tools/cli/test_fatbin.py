"""`wick fatbin`, on what nvcc makes of tests/tools/cli/kernels, and on NVIDIA's own libraries."""

import json
import os
import re
import struct
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from nvidia_tools import KERNELS, PACKAGES, WHEELS, cubin_kernels, digest, extracted, nvcc, targets

MIXED, TWIN, NO_KERNELS = (KERNELS / f"{name}.cu" for name in ("mixed", "twin", "no_kernels"))
TARGETS = (
    "sm_75",
    "sm_80",
    "compute_80",
    "sm_90",
    "sm_90a",
    "compute_90",
    "sm_100f",
    "compute_120",
)
PACKED = ["-Xfatbin", "-compress-all"]
RECIPES = {
    "all.fatbin": ["-fatbin", *targets(*TARGETS, "sm_120"), *PACKED, MIXED],
    "lz4.fatbin": [
        "-fatbin",
        *targets("sm_80", "compute_80"),
        "--compress-mode=speed",
        *PACKED,
        MIXED,
    ],
    "plain.fatbin": ["-fatbin", *targets("sm_80", "sm_90", "compute_80"), "-no-compress", MIXED],
    "lto.fatbin": ["-fatbin", "-dc", "-gencode=arch=compute_90,code=lto_90", MIXED],
    "one.cubin": ["-cubin", "-arch=sm_90a", MIXED],
    "one.ptx": ["-ptx", "-arch=sm_90", "-lineinfo", MIXED],
    "mixed.o": ["-c", *targets("sm_90"), MIXED],
    "a_twin_with_a_long_name.o": ["-c", *targets("sm_90"), "-DWORDS=1", "-DLAUNCH=a", TWIN],
    "b.o": ["-c", *targets("sm_90"), "-DWORDS=5", "-DLAUNCH=b", TWIN],
    "none.o": ["-c", *targets("sm_90"), NO_KERNELS],
    "debug.o": ["-dc", "-G", *targets("sm_90"), MIXED],
    "twin_rdc.o": ["-dc", *targets("sm_90"), "-DWORDS=1", "-DLAUNCH=a", TWIN],
    "lib.so": ["-shared", "-arch=sm_90", "mixed.o", "a_twin_with_a_long_name.o", "b.o", "none.o"],
    "program": ["-arch=sm_90", "mixed.o", "none.o"],
    "linked.so": ["-shared", "-arch=sm_90", "twin_rdc.o"],
}
ENTRY = 16  # Where a fatbin's first entry starts.


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("binaries")

    def build(name):
        if not (folder / name).exists():
            for word in RECIPES[name]:
                if word in RECIPES:
                    build(word)
            nvcc(*RECIPES[name], "-o", name, cwd=folder)
        return folder / name

    return build


@pytest.fixture
def rows(wick):
    def call(action, path, *words, **options):
        printed = wick("fatbin", action, path, "--json", *words, **options).stdout
        return [json.loads(line) for line in printed.splitlines()]

    return call


def layouts(kernels):
    return {x["name"]: x["params"] for x in kernels}


def assert_as_cuobjdump_has_it(wick, rows, path):
    """It looks only in the usual sections, and not at code that has been linked."""
    listed = rows("list", path)
    usual = {".nv_fatbin", "__nv_relfatbin", None}
    seen = [x for x in listed if x.get("section") in usual and not x.get("superseded")]
    kernels = defaultdict(dict)
    for x in rows("kernels", path, "--kind", "elf"):
        kernels[x["fatbin"], x["entry"]][x["name"]] = (x["params"], x["registers"], x["shared"])
    cubins = [(x["fatbin"], x["entry"]) for x in seen if x["kind"] == "elf"]
    assert cubins
    for place, theirs in zip(cubins, cubin_kernels(path), strict=True):
        assert kernels[place] == theirs, place
    for kind, form in (("elf", "cubin"), ("ptx", "ptx")):
        wick("fatbin", "dump", path, "--format", form, "--all", "--out", form)
        names = [
            f"{x['fatbin']:05}-{x['entry']:02}.{x['arch']}.{form}"
            for x in seen
            if x["kind"] == kind
        ]
        ours = [digest(Path(form) / name) for name in names]
        subprocess.run(["rm", "-r", form], check=True)
        assert ours == extracted(path, kind)


@pytest.mark.parametrize("name", [x for x in RECIPES if not re.match("one|lto|a_twin|b", x)])
def test_it_agrees_with_cuobjdump(wick, rows, built, name):
    assert_as_cuobjdump_has_it(wick, rows, built(name))


@pytest.mark.parametrize(
    "library",
    [
        WHEELS / "lib" / "libcusparse.so.12",
        WHEELS / "lib" / "libcublasLt.so.13",
        PACKAGES / "torch" / "lib" / "libtorch_cuda.so",
    ],
    ids=lambda path: path.name,
)
def test_real_libraries_agree_with_cuobjdump(wick, rows, library):
    if not os.environ.get("WICK_FULL_SWEEP") or not library.exists():
        pytest.skip("takes cuobjdump minutes: set WICK_FULL_SWEEP")
    assert_as_cuobjdump_has_it(wick, rows, library)


def test_cuffts_fatbins_are_among_its_data(rows):
    library = WHEELS / "lib" / "libcufft.so.12"
    if not library.exists():
        pytest.skip("no cuFFT")
    entries = [x for x in rows("list", library) if x["section"] == ".ldata"]
    assert (
        len({x["fatbin"] for x in entries})
        == library.read_bytes().count(b"\x50\xed\x55\xba\1\0\x10\0") - 1
    )
    assert {x["kind"] for x in entries} == {"elf", "ptx", "lto-ir"}


def test_both_abis_of_cubins(wick, rows):
    library = WHEELS / "lib" / "libcusparse.so.12"
    if not library.exists():
        pytest.skip("no cuSPARSE")
    wick("fatbin", "dump", library, "--arch", "sm_80", "--format", "cubin", "--all", "--out", "out")
    by_abi = {path.read_bytes()[8]: path for path in Path("out").glob("*.cubin")}
    assert by_abi.keys() == {7, 8}
    assert [rows("list", path)[0]["arch"] for path in by_abi.values()] == ["sm_80"] * 2


def test_list(wick, rows, built):
    found = rows("list", built("all.fatbin"))
    wanted = [
        ("ptx" if "compute" in x else "elf", f"sm_{x.split('_')[1]}") for x in (*TARGETS, "sm_120")
    ]
    assert sorted((x["kind"], x["arch"]) for x in found) == sorted(wanted)
    assert {x["compression"] for x in found} == {"zstd"}
    assert sum(x["stored_size"] for x in found) + ENTRY == built("all.fatbin").stat().st_size
    assert {x["compression"] for x in rows("list", built("lz4.fatbin"))} == {"lz4"}
    assert "9 entries in 1 fatbin" in wick("fatbin", "list", built("all.fatbin")).stdout
    assert rows("list", built("debug.o"))[0]["source"].endswith("mixed.cu")


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_ptx_has_the_layouts_of_its_cubin(rows, built, arch):
    cubin, ptx = (
        rows("kernels", built("all.fatbin"), "--arch", arch, "--kind", x) for x in ("elf", "ptx")
    )
    assert layouts(ptx) == layouts(cubin) and len(ptx) == 8
    assert layouts(ptx)["no_parameters"] == []


def test_ptx_is_laid_out_for_the_gpu_that_would_compile_it(rows, built):
    on_hopper = rows("kernels", built("lz4.fatbin"), "--gpu", "sm_90")
    assert {x["kind"] for x in on_hopper} == {"ptx"}
    assert layouts(on_hopper) == layouts(rows("kernels", built("one.cubin")))


def test_bare_files_however_they_are_saved(rows, built):
    assert [(x["kind"], x["arch"]) for x in rows("list", built("one.cubin"))] == [("elf", "sm_90a")]
    text = built("one.ptx").read_text()
    Path("windows.ptx").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "  \r\n").encode())
    Path("terse.ptx").write_text(
        ".version 8.0\n.target sm_70 /* .entry a() {} */\n.extern .entry b();\n"
        '.entry c .maxntid 1 .pragma "{"; {{}}\n'
        ".entry d(.param.u8 a,.param.v2.f32 b,.param.b16 c[2][0x3],.param.texref t,"
        ".param.u64.ptr.global.align 64 p)"
        "{}"
    )
    assert layouts(rows("kernels", "windows.ptx")) == layouts(rows("kernels", built("one.cubin")))
    pairs = [(0, 1), (8, 8), (16, 12), (0xFFFF, 0), (32, 8)]
    assert layouts(rows("kernels", "terse.ptx")) == {
        "c": [],
        "d": [{"offset": a, "size": b} for a, b in pairs],
    }
    assert rows("list", "-", input=text)[0]["size"] == len(text)


def test_one_name_with_two_layouts(rows, built):
    twins = rows("kernels", built("lib.so"), "--match", "^twin", "--demangle")
    assert [x["params"][0]["size"] for x in twins] == [4, 20]
    assert {x["demangled"] for x in twins} == {"twin(Options, int*)"}
    assert twins[0]["name"] == twins[1]["name"] and twins[0]["fatbin"] != twins[1]["fatbin"]
    assert [x["demangled"] for x in rows("kernels", built("twin_rdc.o"), "-C")] == [
        "twin(Options, int*)"
    ]


@pytest.mark.parametrize("flags", ["rc", "rcT"])
def test_archives(rows, built, flags):
    members = [built(name) for name in ("a_twin_with_a_long_name.o", "none.o", "b.o")]
    subprocess.run(["ar", flags, "lib.a", *members], check=True)
    assert [Path(x["member"]).name for x in rows("list", "lib.a")] == [x.name for x in members]
    assert [x["params"][0]["size"] for x in rows("kernels", "lib.a")] == [4, 20]


def test_fatbins_among_other_data_and_unaligned(rows, built):
    Path("data").write_bytes(
        b"odd" + built("lz4.fatbin").read_bytes() + b"\x50\xed\x55\xba\1\0\x10\0" * 20
    )
    subprocess.run(["ld", "-r", "-b", "binary", "data", "-o", "data.o"], check=True)
    assert [x["section"] for x in rows("list", "data.o")] == [".data"] * 2
    assert len(rows("kernels", "data.o")) == 16


def test_what_has_no_kernels_is_ordinary(wick, rows, built, binary):
    assert rows("kernels", built("none.o")) == rows("kernels", built("lto.fatbin")) == []
    assert [x["compression"] for x in rows("list", built("lto.fatbin"))] == ["obfuscated"]
    assert "no CUDA code" in wick("fatbin", "size", binary).stderr
    Path("empty.fatbin").write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 0))
    assert "with no entries" in wick("fatbin", "list", "empty.fatbin").stdout
    assert rows("dump", "empty.fatbin", "--out", "a") == [{"files": 0, "skipped": 1}]
    unknown = patched(built("plain.fatbin"), ENTRY, "<H", 0x80)
    assert [x["kind"] for x in rows("list", unknown)] == ["unknown-0x80", "elf", "elf"]
    assert rows("dump", unknown, "--format", "entry", "--out", "b") == [{"files": 3, "skipped": 0}]


@pytest.mark.parametrize(
    ("gpu", "used"),
    [
        ("sm_70", []),
        ("sm_89", [("elf", "sm_80")]),
        ("sm_87", [("ptx", "sm_80")]),
        ("9.0", [("elf", "sm_90a")]),
        ("103", [("elf", "sm_100f")]),
        ("sm_110", [("ptx", "sm_90")]),
        ("sm_130", [("ptx", "sm_120")]),
    ],
)
def test_the_entry_that_a_gpu_would_use(rows, built, gpu, used):
    assert [(x["kind"], x["arch"]) for x in rows("list", built("all.fatbin"), "--gpu", gpu)] == used


def test_size(wick, rows, built):
    path = built("plain.fatbin")
    found = rows("size", path)
    by = lambda what: [x for x in found if x["by"] == what]  # noqa: E731
    for what in ("target", "fatbin"):
        assert sum(x["stored_size"] for x in by(what)) + ENTRY == path.stat().st_size
    assert sum(x["size"] for x in by("family")) == sum(
        x["code_size"] for x in rows("kernels", path)
    )
    assert (by("family")[0]["family"], by("family")[0]["kernels"]) == ("outer::inner::shares", 6)
    runs = {x["arch"]: x["runs"] for x in by("gpu")}
    assert [runs[x] for x in ("sm_75", "sm_86", "sm_120")] == ["no", "yes", "jit"]
    Path("both.fatbin").write_bytes(path.read_bytes() + built("all.fatbin").read_bytes())
    printed = wick("fatbin", "size", "both.fatbin", env=os.environ | {"LC_ALL": "C"}).stdout
    assert re.search(r"sm_75 .* partly", printed) and "#" * 24 in printed and printed.isascii()


def test_dump(wick, rows, built):
    done = wick("fatbin", "dump", built("lib.so"), "--out", "out")
    assert "skipped 2 fatbins with no kernel" in done.stderr
    index = json.loads(Path("out/index.json").read_text())
    assert (index["format"], index["version"], index["skipped"]) == ("wick-fatbin-index", 1, 2)
    assert sorted(os.listdir("out")) == [x["file"] for x in index["files"]] + ["index.json"]
    for file in index["files"]:
        assert (Path("out") / file["file"]).read_bytes() in built("lib.so").read_bytes()
        assert layouts(file["entries"][0]["kernels"]) == layouts(
            rows("kernels", f"out/{file['file']}")
        )
    assert rows("dump", built("lib.so"), "--all", "--out", "out") == [{"files": 5, "skipped": 0}]
    assert rows("dump", built("lib.so"), "--match", "twin", "--out", "two")[0]["files"] == 2


@pytest.mark.parametrize(
    ("name", "kind"), [("all.fatbin", "elf"), ("one.cubin", "elf"), ("one.ptx", "ptx")]
)
def test_cuobjdump_reads_a_fatbin_of_chosen_entries(wick, rows, built, name, kind):
    wick("fatbin", "dump", built(name), "--gpu", "sm_90", "--out", "cut")
    wick("fatbin", "dump", built(name), "--gpu", "sm_90", "--format", "entry", "--out", "one")
    (entry,) = Path("one").glob("0*")
    assert len(rows("list", "cut/00000.fatbin")) == 1
    assert extracted(Path("cut/00000.fatbin").resolve(), kind) == [digest(entry)]


# ---- Bad input ----


def patched(path, offset, form, value):
    data = bytearray(Path(path).read_bytes())
    struct.pack_into(form, data, offset, value)
    Path("patched").write_bytes(data)
    return "patched"


@pytest.mark.parametrize("name", ["plain.fatbin", "lib.so", "lib.a"])
def test_a_file_that_is_cut_off(wick, rows, built, name):
    subprocess.run(["ar", "rc", "lib.a", built("mixed.o"), built("b.o")], check=True)
    path = built(name) if name in RECIPES else Path(name)
    *sound, last = rows("list", path)
    Path("cut").write_bytes(path.read_bytes()[: last["offset"] + 100])
    done = wick("fatbin", "list", "cut", "--json", status=1)
    assert [json.loads(x)["offset"] for x in done.stdout.splitlines()] == [
        x["offset"] for x in sound
    ]
    assert re.search(f"offset {last['offset']:#x}: fatbin .* is cut off", done.stderr)


@pytest.mark.parametrize(
    ("name", "field", "value", "error", "kernels"),
    [
        ("plain.fatbin", 0x08, 2**63, "do not fit", 8),
        ("plain.fatbin", 0x04, 2**32 + 8, "do not fit", 8),
        ("lz4.fatbin", 0x38, 2**40, "at most 1 GiB", 8),
        ("lz4.fatbin", 0x38, 10**6, "but claims 1000000", 8),
        ("lz4.fatbin", 0x38, 10, "LZ4 data is damaged", 8),
        ("all.fatbin", 0x38, 10, "zstd", 64),
        ("all.fatbin", 0x10, 2**31, "packed bytes", 64),
    ],
)
def test_false_sizes(wick, rows, built, name, field, value, error, kernels):
    offset = rows("list", built(name))[1]["offset"]
    done = wick(
        "fatbin", "kernels", patched(built(name), offset + field, "<Q", value), "--json", status=1
    )
    assert re.search(f"offset {offset:#x}: .*{error}", done.stderr)
    assert len(done.stdout.splitlines()) == kernels


def test_a_damaged_cubin_is_left_out_of_a_dump(wick, rows, built):
    section_table = built("plain.fatbin").read_bytes().index(b"\x7fELF") + 0x28
    done = wick(
        "fatbin",
        "dump",
        patched(built("plain.fatbin"), section_table, "<Q", 2**50),
        "--out",
        "out",
        status=1,
    )
    assert re.search(r"offset 0x\w+: entry 1 of fatbin 0: its table of sections", done.stderr)
    assert len(rows("list", "out/00000.fatbin")) == 2


def test_a_dump_that_fails_still_tells_the_faults_of_later_entries(wick, built):
    sound = built("plain.fatbin").read_bytes()
    damaged = patched(built("plain.fatbin"), sound.index(b"\x7fELF") + 0x28, "<Q", 2**50)
    Path("three.fatbin").write_bytes(sound + sound + Path(damaged).read_bytes())
    Path("out/00000.fatbin").mkdir(parents=True)
    done = wick("fatbin", "dump", "three.fatbin", "--out", "out", status=1)
    assert "entry 1 of fatbin 2: its table of sections" in done.stderr
    assert "00000.fatbin: exists, and is not a regular file" in done.stderr


def test_names_are_only_text(wick, rows, built):
    name = b'../\x1b[2J"\x9b\x7f\\\n\xff'[:13]
    Path("evil").write_bytes(built("one.cubin").read_bytes().replace(b"no_parameters", name))
    assert name.decode("latin-1") in layouts(rows("kernels", "evil"))
    for words in (["kernels"], ["kernels", "--json", "-C"], ["size"]):
        printed = wick("fatbin", *words, "evil", env=os.environ | {"LC_ALL": "C"}).stdout
        assert printed.isascii() and printed.replace("\n", "").isprintable()
    wick("fatbin", "dump", "evil", "--format", "cubin", "--out", "out")
    assert sorted(map(str, Path().rglob("*"))) == [
        "evil",
        "out",
        "out/00000-00.sm_90a.cubin",
        "out/index.json",
    ]


def test_a_name_that_would_demangle_to_terabytes_stays_mangled(rows):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    name = "_Z1f1AIiiE" + "".join(f"S_IS{x}_S{x}_E" for x in digits)
    Path("a.ptx").write_text(
        f".version 8.0\n.target sm_90\n.entry {name}() {{}}\n.entry {name[:20]}() {{}}"
    )
    assert [x["demangled"] for x in rows("kernels", "a.ptx", "-C")] == [
        name,
        "f(A<int, int>, A<A<int, int>, A<int, int> >)",
    ]


@pytest.mark.parametrize(
    ("words", "status", "error"),
    [
        ("list missing", 1, "missing: cannot open"),
        ("list .", 1, "is a folder"),
        ("list text", 1, "no ELF file, archive"),
        ("list a.whl", 1, "unpack it first"),
        ("list", 2, "give one file"),
        ("show text", 2, "give one of"),
        ("dump text", 2, "needs --out"),
        ("list text --all", 2, "does not take --all"),
        ("kernels text --arch hopper", 2, "not a target"),
        ("kernels text --match (", 2, "--match"),
    ],
)
def test_wrong_files_and_usage(wick, words, status, error):
    Path("text").write_text("hello")
    Path("a.whl").write_bytes(b"PK\3\4")
    assert error in wick("fatbin", *words.split(), status=status).stderr
