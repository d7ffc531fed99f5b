"""`wick exec` as a command: what passes through it, and what it says when it cannot work."""

import os
import pty
import re
import signal
import subprocess
import sys

import pytest
from doubles import exec_words, guest, started
from workers import BINARY, BUILD, PATIENCE, environment, frozen, until


def test_words_streams_and_status_pass_through(far):
    script = 'cat; echo "$1|$2|$GREETING" >&2; exit 37'
    words = ["sh", "-c", script, "sh", "--stats", "a b"]
    done = far.exec(*words, input="in", status=37, GREETING="hi")
    assert (done.stdout, done.stderr) == ("in", "--stats|a b|hi\n")


def test_the_terminal_passes_through(far):
    ours, theirs = pty.openpty()
    with open(ours), open(theirs):
        command = [*exec_words(far), "sh", "-c", "test -t 0 && test -t 1"]
        subprocess.run(command, stdin=theirs, stdout=theirs, check=True, timeout=PATIENCE)


@pytest.mark.parametrize("flags", [[], ["--stats"]])
def test_death_by_a_signal_passes_through(far, flags):
    far.exec("sh", "-c", "kill -USR1 $$", flags=flags, status=-signal.SIGUSR1)


def test_a_signal_reaches_the_program(far):
    script = "import signal as s, time; s.signal(15, lambda *_: exit(9)); print(); time.sleep(60)"
    with started(far, sys.executable, "-uc", script) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(PATIENCE) == 9


def test_an_interrupt_ends_a_wait_and_frees_the_worker(serve_double, program):
    worker = serve_double()
    with started(worker, program, "wait_for_a_minute") as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
    until(
        lambda: not worker.children(),
    )


def test_the_programs_children_are_guests_too(far, program):
    done = far.exec("sh", "-c", '"$0" list_devices & "$0" list_devices; wait', program)
    assert done.stdout.count("H100") == 4


def test_a_missing_program(far):
    assert "no-such-program" in far.exec("no-such-program", status=127).stderr


def test_no_program(far):
    done = subprocess.run([BINARY, "exec", "--worker", far.address], capture_output=True)
    assert done.returncode == 2


def explanation(worker, *command, **settings):
    """What is said about a program that gets no device."""
    done = guest(worker, *command, "list_devices", status=None, **settings)
    assert "H100" not in done.stdout and done.returncode >= 0
    return done.stderr


def test_a_static_runtime_is_explained(far, program):
    assert "-cudart shared" in explanation(far, program.with_name("static"))


def test_a_worker_with_no_gpu_is_explained(serve_double, program, tmp_path):
    for lack in ({"CUDA_VISIBLE_DEVICES": ""}, {"WICK_LIBCUDA": tmp_path / "absent.so"}):
        assert re.search(r"no (CUDA )?GPU", explanation(serve_double(**lack), program))


def test_an_old_driver_is_explained(serve_double, program):
    said = explanation(serve_double(DOUBLE_DRIVER_VERSION=12040), program)
    assert "12.4" in said and "CUDA 13" in said


def test_a_library_that_the_worker_lacks_is_named(serve_double, double, program, tmp_path):
    (tmp_path / "libcudart.so.13").symlink_to(double / "double.so")
    worker = serve_double(WICK_CUDA_LIBRARIES=tmp_path)
    done = worker.exec(program, "cublas_takes_scalars_from_either_side", status=1)
    assert "libcublas.so.13" in done.stderr


def test_a_worker_may_refuse_guests(serve_double, program):
    assert "does not serve wick exec" in explanation(serve_double("--no-exec"), program)


def test_a_full_worker_is_explained(serve_double, program):
    worker = serve_double("--max-clients", "1")
    with started(worker, program, "go_on_after_a_line") as process:
        assert process.stdout.readline() == "ready\n"
        assert "client" in explanation(worker, program)


def test_another_major_version_is_explained(far, tmp_path):
    """A runtime for CUDA 12 is not replaced, and asks the driver for its private tables."""
    source = (
        "int cuGetExportTable(void *, void *); int start(void) { return !cuGetExportTable(0, 0); }"
    )
    library, folder = tmp_path / "libcudart.so.12", BUILD / "guest"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-L", folder, "-lcuda"]
    subprocess.run(command, input=source, text=True, check=True)
    script = f"import ctypes; ctypes.CDLL({str(library)!r}).start()"
    assert re.search("for CUDA 12.* for CUDA 13", far.exec(sys.executable, "-c", script).stderr)


def test_the_programs_own_flags_need_no_dashes_before_it(far):
    done = subprocess.run(
        [BINARY, "exec", "echo", "--stats", "-h"],
        env=environment(WICK_WORKER=far.address),
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "--stats -h\n"


def test_a_wrong_secret_is_explained(far, program):
    assert "secret" in explanation(far, program, WICK_TOKEN="f" * 64)


def test_a_worker_that_has_gone_is_explained(serve_double, program):
    worker = serve_double()
    worker.process.terminate()
    worker.process.wait()
    assert worker.address in explanation(worker, program)


def fails_with_a_message(process, worker):
    printed, said = process.communicate("\n", 20)
    assert printed and "cudaSuccess" not in printed
    assert worker.address in said


@pytest.mark.parametrize("action", ["go_on_after_a_line", "wait_for_a_minute"])
def test_a_worker_that_dies(serve_double, program, action):
    worker = serve_double()
    with started(worker, program, action) as process:
        assert process.stdout.readline() == "ready\n"
        for pid in [*worker.children(), worker.process.pid]:
            os.kill(pid, signal.SIGKILL)
        fails_with_a_message(process, worker)


def test_a_worker_that_falls_silent(serve_double, program):
    worker = serve_double()
    with started(worker, program, "go_on_after_a_line", WICK_TIMEOUT=1) as process:
        assert process.stdout.readline() == "ready\n"
        until(lambda: len(worker.children()) == 1)
        with frozen(worker.children()[0]):
            fails_with_a_message(process, worker)


def test_neither_an_idle_guest_nor_a_long_kernel_is_silence(serve_double, program):
    worker = serve_double("--timeout", "1")
    with (
        started(worker, program, "go_on_after_a_line", WICK_TIMEOUT=1) as idle,
        started(worker, program, "wait_for_a_minute", WICK_TIMEOUT=1) as waiting,
    ):
        assert idle.stdout.readline() == waiting.stdout.readline() == "ready\n"
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(2.5)
        assert idle.communicate("\n", PATIENCE)[0].split() == ["cudaSuccess"] * 2
