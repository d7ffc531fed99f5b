import re

import pytest


def test_version_and_help(wick):
    assert re.fullmatch(r"wick \d+\.\d+\.\d+\n", wick("--version").stdout)
    commands = re.findall(r"^  (\w+) ", wick("--help").stdout, re.MULTILINE)
    assert {"info", "run", "extract", "bench"} <= set(commands)
    for command in commands:
        assert f"wick {command}" in wick(command, "--help").stdout
        assert wick("help", command).stdout == wick(command, "-h").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Usage"),
        ("frobnicate", "unknown command 'frobnicate'"),
        ("info now", "'now'"),
        ("run", "give a formula"),
        ("run -e", "-e needs FORMULA"),
        ("run -e y=x --fast", "unknown option '--fast'"),
        ("run -e y=x -e y=x", "given twice"),
        ("run -e y=x x=1 --dtype int8", "--dtype takes"),
        ("run -e y=x x", "expected name=value"),
        ("run -e y=x x=1 x=2", "x is given twice"),
        ("run -e y=x x=99999999999999999999", "int64"),
        ("extract", "at least one log"),
        ("extract a.log --graphs first", "takes integers"),
        ("extract a.log --graphs 99999999999999999999", "too large"),
    ],
)
def test_wrong_usage(wick, words, message):
    done = wick(*words.split(), status=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_options_go_anywhere(wick, device):
    assert (
        wick("run", "x=2", f"--device={device}", "-ey = x + k", "--", "k=-3").stdout == "y = -1\n"
    )


def test_unknown_device(wick):
    assert "tpu" in wick("run", "-e", "y = x", "x=1", "--device", "tpu", status=1).stderr


def test_full_stdout_is_a_failure(wick):
    with open("/dev/full", "w") as full:
        assert "standard output" in wick("info", stdout=full, status=1).stderr


def test_info_explains_a_missing_gpu(wick, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    info = wick("info").stdout
    assert re.search(r"^  cpu +\S", info, re.MULTILINE)
    assert re.search(r"^  cuda +missing: \S", info, re.MULTILINE)
    assert "Kernel cache" in info
