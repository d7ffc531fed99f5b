"""`cmake --install`, used from outside the checkout."""

import shutil
import subprocess

import pytest
from workers import BUILD, ROOT

PRINTED = "0.25 0.5 0.75 1\n"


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
