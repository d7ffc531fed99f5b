"""The nvidia-smi of a guest's shell."""

import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import torch
from doubles import guest, started


def smi(worker, *arguments, **options):
    return guest(worker, "nvidia-smi", *arguments, **options)


def test_the_list(far):
    lines = smi(far, "-L").stdout.splitlines()
    assert [x.split(" (UUID: GPU-")[0] for x in lines] == [
        "GPU 0: NVIDIA H100 Double A",
        "GPU 1: NVIDIA H100 Double B",
    ]


def test_a_query(far):
    query = "--query-gpu=index,gpu_name,memory.used,power.draw,compute_cap,fan.speed"
    assert smi(far, query, "--format=csv").stdout.splitlines() == [
        "index, name, memory.used [MiB], power.draw [W], compute_cap, fan.speed [%]",
        "0, NVIDIA H100 Double A, 100 MiB, 71.25 W, 9.0, [N/A]",
        "1, NVIDIA H100 Double B, 101 MiB, 71.25 W, 9.0, [N/A]",
    ]


@pytest.mark.parametrize("chosen", [["-i", "1"], ["--id=00000000:11:00.0"], ["-i1,7"]])
def test_one_gpu_with_no_header_or_units(far, chosen):
    query = ["--query-gpu", "memory.total, memory.free", "--format=csv,noheader,nounits"]
    assert smi(far, *query, *chosen).stdout == "4096, 3994\n"


def test_the_plain_form(far):
    table = smi(far).stdout
    assert re.search(r"Driver Version: 580\.1\.2 +CUDA Version: 13\.\d ", table)
    assert re.findall(r"(\d+)MiB / +(\d+)MiB", table) == [("100", "4096"), ("101", "4096")]
    assert len({len(line) for line in table.splitlines()[1:]}) == 1


def test_it_shows_what_every_worker_lends(serve_double):
    workers = serve_double(CUDA_VISIBLE_DEVICES="1"), serve_double()
    both = SimpleNamespace(address=",".join(x.address for x in workers), log=workers[0].log)
    rows = smi(both, "--query-gpu=index,count,name", "--format=csv,noheader").stdout.splitlines()
    assert rows == [f"{i}, 3, NVIDIA H100 Double {x}" for i, x in enumerate("BAB")]


def test_a_loop(far):
    with started(far, "nvidia-smi", "--query-gpu=index", "--format=csv", "-lms", "1") as process:
        assert [process.stdout.readline() for _ in range(5)] == [
            f"{x}\n" for x in ("index", 0, 1, 0, 1)
        ]


@pytest.mark.parametrize("words", [["-r"], ["topo", "-m"], ["--query-gpu=size"], ["-l", "soon"]])
def test_what_it_lacks_is_an_error(far, words):
    done = smi(far, *words, status=2)
    assert not done.stdout and "It has these options" in done.stderr


def test_a_gpu_that_is_not_there(far):
    assert smi(far, "-L", "-i", "2", status=6).stdout == "No devices were found\n"


@pytest.mark.skipif(
    not torch.cuda.is_available() or not shutil.which("nvidia-smi"), reason="no GPU"
)
def test_it_agrees_with_nvidias(serve):
    worker = serve(gpu=True)
    changing = (
        "timestamp|used|free|utilization|fan|temperature|draw|current\\.|pstate|link.*current"
    )
    fields = smi(worker, "--help-query-gpu").stdout.split()
    steady = [x for x in fields if not re.search(changing, x) and x != "display_mode"]
    for words in (["-L"], [f"--query-gpu={','.join(steady)}", "--format=csv"]):
        native = subprocess.check_output(["nvidia-smi", *words], text=True)
        assert smi(worker, *words).stdout.split(", ") == native.split(", ")
