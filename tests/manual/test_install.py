"""Building on a machine that lacks things, and `cmake --install` used from outside the checkout."""

import os
import pty
import re
import shutil
import subprocess
import termios

import pytest
from workers import BUILD, PATIENCE, ROOT, environment

PRINTED = "0.25 0.5 0.75 1\n"
QUIETLY = ROOT / "tools" / "quietly.sh"
LIBRARIES = "OpenSSL 3, Jansson, LZ4, zstd, libiberty, xxHash"
DEBIAN = "libssl-dev libjansson-dev liblz4-dev libzstd-dev libiberty-dev libxxhash-dev"
FEDORA = "openssl-devel jansson-devel lz4-devel libzstd-devel binutils-devel xxhash-devel"


def refusal(folder, hidden, *flags, **settings):
    """What CMake says when it can find nothing of the hidden kinds: the problem, then the packages
    that it would have Debian and Fedora install."""
    modes = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in hidden]
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", folder / "build", "-GNinja", *modes, *flags]
        + [f"-DCMAKE_FIND_ROOT_PATH={folder}", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}"],
        env=environment(**settings),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode != 0 and done.stderr.count("CMake Error") == 1, done.stderr
    patterns = ["wick cannot be built without (.*)", "apt-get install (.*)", "dnf install (.*)"]
    return [re.search(pattern, done.stderr)[1] for pattern in patterns]


def test_all_that_is_missing_is_named_at_once(tmp_path):
    flags = ["-DWICK_PYTHON=ON", "-DWICK_TESTS=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON"]
    assert refusal(tmp_path, ["INCLUDE", "LIBRARY"], *flags) == [
        f"the headers and libraries of: {LIBRARIES}, Python 3.11+, cmocka.",
        f"{DEBIAN} python3-dev python3-venv libcmocka-dev",
        f"{FEDORA} python3-devel libcmocka-devel",
    ]


def test_a_library_without_its_header_is_missing(tmp_path):
    """The headers that are there are not asked for, and Fedora's place for libiberty's will do."""
    (tmp_path / "usr/include").mkdir(parents=True)
    for header in ("jansson.h", "demangle.h", "xxhash.h"):
        (tmp_path / "usr/include" / header).touch()
    assert refusal(tmp_path, ["INCLUDE"]) == [
        "the headers and libraries of: OpenSSL 3, LZ4, zstd.",
        "libssl-dev liblz4-dev libzstd-dev",
        "openssl-devel lz4-devel libzstd-devel",
    ]


def test_a_header_without_its_library_is_missing(tmp_path):
    problem, _, _ = refusal(tmp_path, ["LIBRARY"])
    assert problem == "the headers and libraries of: OpenSSL 3, Jansson, LZ4, zstd, libiberty."


@pytest.mark.parametrize("compiler", [None, "absent-gcc -pthread"])
def test_without_a_compiler_everything_is_named(tmp_path, compiler):
    problem, debian, fedora = refusal(tmp_path, ["PROGRAM"], CC=compiler)
    assert problem.startswith("a C compiler")
    assert debian.startswith(f"gcc libc6-dev {DEBIAN}")
    assert fedora.startswith(f"gcc glibc-devel {FEDORA}")


@pytest.mark.parametrize("status, shown", [(0, ""), (3, "a.c:1: error\n")])
def test_a_build_shows_only_its_errors(status, shown):
    build = f"echo '[1/2] Building a.o'; echo 'a.c:1: error' >&2; exit {status}"
    done = subprocess.run([QUIETLY, "sh", "-c", build], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (status, "", shown)


def test_a_terminal_shows_a_build_on_one_line():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 11))
    build = "echo '[1/2] Building a.o'; echo '[2/2] Linking a'"
    subprocess.run(
        [QUIETLY, "sh", "-c", build], stderr=terminal, env=environment(TERM="xterm"), check=True
    )
    os.write(terminal, b"the end\n")
    with open(screen, "rb") as shown, open(terminal, "rb"):
        erased_lines = shown.readline().split(b"\r\x1b[K")
    assert erased_lines == [b"", b"[1/2] Buil", b"[2/2] Link", b"the end\r\n"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it is installed."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "second")


def test_pkg_config(prefix, shell, tmp_path):
    shutil.copy(ROOT / "examples" / "formula.c", tmp_path)
    (found,) = prefix.rglob("wick.pc")
    shell("cc formula.c $(pkg-config --cflags --libs wick)", PKG_CONFIG_PATH=found.parent)
    assert shell("./a.out", LD_LIBRARY_PATH=found.parents[1]) == PRINTED


def test_find_package(prefix, shell):
    shell("cmake", "-S", ROOT / "examples", "-B", "b", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake --build b")
    assert shell("b/formula") == PRINTED


def test_the_program_finds_its_guest(prefix):
    """It looks for that before it looks at the address."""
    command = [prefix / "bin" / "wick", "exec", "--worker", "127.0.0.1:port", "true"]
    assert "missing" not in subprocess.run(command, capture_output=True, text=True).stderr
    linked = subprocess.check_output(["ldd", prefix / "lib" / "wick" / "libcuda.so.1"], text=True)
    assert f"{prefix}/lib/wick/libwick-guest.so" in linked
