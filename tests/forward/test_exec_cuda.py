"""CUDA C programs as guests of the double."""

import re
import sys

import pytest
from doubles import CHECKS, Relay, added_waits, guest, read_stats, started
from workers import PATIENCE, Trace


@pytest.mark.parametrize("name", CHECKS)
def test_check(far, program, name):
    far.exec(program, name)


def test_large_copies_are_whole_with_stripes(serve_double, program):
    serve_double(WICK_STRIPES=3).exec(program, "copies_keep_their_bytes", WICK_STRIPES=3)


def test_a_launch_arrives_as_it_was_made(far, program):
    calls = far.exec(program, "launches_keep_their_shape").calls
    unmangled, shaped, extended = calls.of("launch")
    assert (unmangled.name, unmangled.grid, unmangled.stream) == ("scale", "3,1,1", "0")
    assert (shaped.grid, shaped.block, shaped.shared) == ("2,3,4", "5,6,7", "60000")
    (stream,) = (x for x in calls.of("cuStreamCreateWithPriority") if x.stream == shaped.stream)
    assert (stream.flags, stream.priority) == ("1", "-1")
    assert (extended.stream, extended.attributes) == (shaped.stream, "2:1,")


def test_a_question_is_asked_once(far, program):
    calls = far.exec(program, "questions_about_a_kernel").calls
    asked = calls.of("cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
    assert [call.threads for call in asked] == ["512", "128"]
    calls = far.exec(program, "tensor_maps_follow_their_arguments").calls
    assert [call.stride for call in calls.of("cuTensorMapEncodeTiled")] == ["256"] * 3


def test_only_the_code_that_runs_is_loaded(far, program):
    calls = far.exec(program, "steps", STEPS=1).calls
    assert [call.entries for call in calls.of("cuModuleLoadData")] == ["1"]


def test_a_second_run_sends_no_fatbin(serve_double, program):
    worker, sent = serve_double(), []
    for _ in range(2):
        with Relay(worker) as proxy:
            guest(proxy, program, "steps", STEPS=1)
            sent.append(len(proxy.up.seen))
    sizes = re.findall(r"cuModuleLoadData size=(\d+)", worker.record.read_text())
    assert sizes[0] == sizes[1]
    assert sent[0] - sent[1] > 0.9 * int(sizes[0])


def test_a_kernels_words_reach_the_guest(far, program):
    assert far.exec(program, "a_kernel_prints").stdout == "the kernel says 42\n"
    assert "Assertion `truth` failed" in far.exec(program, "a_kernel_asserts").stderr


@pytest.mark.parametrize(
    ("lent", "chosen", "boards"),
    [
        (None, None, "AB"),
        (None, "1", "B"),
        (None, "1,0", "BA"),
        (None, "0,7,1", "A"),
        (None, "GPU-bbbbbbbb", "B"),
        (None, "", ""),
        ("1", None, "B"),
        ("1,0", "1", "A"),
    ],
)
def test_visible_devices(serve_double, program, lent, chosen, boards):
    worker = serve_double(CUDA_VISIBLE_DEVICES=lent)
    done = worker.exec(program, "list_devices", CUDA_VISIBLE_DEVICES=chosen)
    names = [f"NVIDIA H100 Double {letter}" for letter in boards]
    assert done.stdout.splitlines() == (names or ["cudaErrorNoDevice"])
    assert "".join("AB"[int(call.board)] for call in done.calls.of("launch")) == boards


def test_an_unsupported_function_names_itself_once(far, program):
    done = far.exec(program, "call_the_unsupported")
    assert done.stdout.split() == ["cudaErrorNotSupported"] * 2
    first, last = done.stderr.splitlines()
    assert first == "wick: wick exec does not support cudaMallocArray"
    assert last.startswith("wick: shared met a refusal") and "cudaMallocArray" in last


def test_the_last_line_tells_of_a_refusal_that_the_program_passed_over(far):
    text = """if True:
        import ctypes, os, sys
        cuda = ctypes.CDLL("libcudart.so.13")
        cuda.cudaMallocArray(), cuda.cudaMallocManaged()
        if os.fork() == 0:
            sys.exit()
        os.wait()
        print("Going on with the CPU", file=sys.stderr)
    """
    *_, own, last = far.exec(sys.executable, "-c", text, flags=["--stats"]).stderr.splitlines()
    assert own == "Going on with the CPU"
    assert "(and 1 more above), so some of its work may have run on the CPU" in last


def test_a_host_function_holds_up_its_stream_alone(far, program):
    far.exec(program, "hold_up_one_stream_with_a_host_function")


def test_a_pool_gives_up_what_it_keeps_when_memory_runs_out(far, program):
    far.exec(program, "allocate_from_a_pool_until_it_must_give_way")


def test_managed_memory_is_refused(far, program):
    done = far.exec(program, "allocate_managed_memory")
    assert done.stdout == "cudaErrorNotSupported\n"
    assert "cudaMallocManaged" in done.stderr


@pytest.mark.parametrize(
    ("action", "status"),
    [
        ("give_a_kernel_much_pinned_memory", "cudaErrorNotSupported"),
        ("give_cublas_a_pinned_workspace", "CUBLAS_STATUS_NOT_SUPPORTED"),
    ],
)
def test_pinned_memory_that_cannot_be_copied_is_refused(far, program, action, status):
    done = far.exec(program, action)
    assert done.stdout == f"{status}\n" and "was given pinned memory" in done.stderr


def test_a_late_error_names_its_call_and_does_not_stick(far, program):
    done = far.exec(program, "make_a_bad_product")
    at_once, at_the_wait, afterwards = map(int, done.stdout.split())
    assert (at_once or at_the_wait) and not afterwards
    assert "cublasSgemm" in done.stderr


def test_a_late_error_reaches_a_program_that_only_polls_events(far, program):
    done = far.exec(program, "make_a_bad_product_and_poll_an_event")
    assert done.stdout.split() == ["999", "0"] and "cublasSgemm" in done.stderr


def test_a_late_error_comes_before_a_result_that_it_may_have_spoiled(far, program):
    done = far.exec(program, "make_a_bad_product_and_read_a_sum")
    assert done.stdout.split() == ["13", "0"] and "cublasSgemm" in done.stderr


def test_naming_an_error_does_not_undo_the_choice_of_gpu(far, program):
    done = far.exec(program, "name_an_error_then_choose_a_device", CUDA_VISIBLE_DEVICES="1")
    assert done.stdout == "NVIDIA H100 Double B\n"


@pytest.mark.parametrize(
    ("workers", "given", "seen"),
    [(None, None, "unset 0 unset"), (None, "1", "1 0 unset"), ("2", "1", "1 0 2")],
)
def test_the_libraries_see_the_programs_variables(serve_double, program, workers, given, seen):
    worker = serve_double(NVIDIA_TF32_OVERRIDE=workers)
    done = worker.exec(program, "override_tf32_between_handles", NVIDIA_TF32_OVERRIDE=given)
    assert [call.tf32 for call in done.calls.of("cublasCreate_v2")] == seen.split()


@pytest.mark.parametrize(("workers", "guests"), [("1", None), (None, "1"), ("1", "0")])
def test_a_driver_that_ignores_cubins_gets_the_ptx(serve_double, program, workers, guests):
    worker = serve_double(CUDA_FORCE_PTX_JIT=workers)
    done = worker.exec(program, "steps", STEPS=1, CUDA_FORCE_PTX_JIT=guests)
    assert [call.entries for call in done.calls.of("cuModuleLoadData")] == [
        "1" if guests == "0" else "2"
    ]


@pytest.mark.parametrize(("lent", "order"), [(None, "PCI_BUS_ID"), ("1", "unset")])
def test_a_guest_orders_only_gpus_that_are_all_lent(serve_double, program, lent, order):
    worker = serve_double(CUDA_VISIBLE_DEVICES=lent, CUDA_DEVICE_ORDER=None)
    done = worker.exec(program, "list_devices", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert {call.order for call in done.calls.of("cuDevicePrimaryCtxRetain")} == {order}


@pytest.mark.parametrize("status", ["226", "810", "911"])
def test_every_kind_of_fault_sticks(serve_double, program, status):
    done = serve_double(DOUBLE_FAULT=status).exec(program, "go_on_after_a_fault")
    assert done.stdout.split() == [status] * 4


def test_a_copy_between_gpus_names_them(far, program):
    calls = far.exec(program, "an_asynchronous_copy_between_gpus_is_in_its_stream").calls
    assert [(call.to, vars(call)["from"]) for call in calls.of("cudaMemcpyPeerAsync")] == [
        ("1", "0")
    ]


def test_an_answer_follows_contents_and_not_history_or_addresses(far, program):
    runs = [far.exec(program, "repeat_a_product", flags=["--stats"], STEPS=n) for n in (2, 40)]
    assert not added_waits(*(run.stderr for run in runs))
    calls = far.exec(program, "ask_for_heuristics").calls
    assert len(calls.of("cublasLtMatmulAlgoGetHeuristic")) == 2
    calls = far.exec(program, "ask_for_occupancy_as_the_cache_changes").calls
    assert len(calls.of("cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")) == 3


def test_blocking_gives_a_failure_at_its_call(far, program):
    done = far.exec(program, "make_a_bad_product", CUDA_LAUNCH_BLOCKING=1)
    assert done.stdout.split() == ["7", "0", "0"]


def test_the_workers_limit_of_memory_holds(serve_double, program):
    done = serve_double("--max-memory", "8M").exec(program, "allocate_megabytes")
    assert done.stdout == "8 cudaErrorMemoryAllocation\n"


def test_a_fault_harms_only_its_own_client(far, program):
    with started(far, program, "go_on_after_a_line") as other:
        assert other.stdout.readline() == "ready\n"
        far.exec(program, "a_fault_sticks")
        assert other.communicate("\n", PATIENCE)[0].split() == ["cudaSuccess"] * 2


def test_stats_count_calls_bytes_and_waits(far, program):
    few, many = (far.exec(program, "steps", flags=["--stats"], STEPS=n) for n in (2, 52))
    assert added_waits(few.stderr, many.stderr) == {"cudaStreamSynchronize": 50}
    rows = read_stats(many.stderr)
    assert rows["cudaStreamSynchronize"].calls == 52
    assert rows["cudaMemcpyAsync"].calls == 104 and rows["cudaMemcpyAsync"].bytes >= 4 * 104
    assert sum(row.calls for name, row in rows.items() if "LaunchKernel" in name) == 520


def test_a_step_takes_one_round_trip(far, program):
    """By the clock, whatever `--stats` says."""
    with Relay(far, delay_down=0.1) as proxy:
        times = [float(x) for x in guest(proxy, program, "steps", STEPS=6).stdout.split()]
    assert 0.1 <= min(times[1:]) < 0.19


def test_a_profile_has_guest_worker_and_gpu(far, program, tmp_path):
    far.exec(program, "streams_wait_for_events", flags=["--profile", tmp_path / "trace.json"])
    trace = Trace(tmp_path / "trace.json")
    (nap,) = (span for span in trace.find(kind="cuda") if "nap" in span.name)
    (wait,) = trace.find(kind="wait", name="cudaStreamSynchronize", node="caller")
    assert nap.node != "caller" and nap.dur >= 45e6
    assert nap.cause.start <= nap.start and nap.end <= wait.end
    assert any(span.kind != "cuda" for span in trace.find(node=nap.node))
