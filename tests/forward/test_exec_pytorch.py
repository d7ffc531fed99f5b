"""The stock CUDA wheel of PyTorch as a guest of the double. One process serves most of these."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from doubles import HERE, Calls, added_waits, guest, read_stats, started
from workers import PATIENCE, ROOT

COMMAND = [sys.executable, HERE / "torch_guest.py"]


@pytest.fixture(scope="module")
def run(far, tmp_path_factory):
    """Runs a function of torch_guest.py, and gives the calls that the double got."""
    folder = tmp_path_factory.mktemp("guest")
    names = ("PYTORCH_KERNEL_CACHE_PATH", "WICK_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    caches = dict.fromkeys(names, folder)
    with contextlib.ExitStack() as stack, (folder / "errors").open("w") as errors:
        process = None

        def call(name):
            nonlocal process
            process = process or stack.enter_context(
                started(far, *COMMAND, errors=errors, **caches)
            )
            start = far.record.stat().st_size
            said = (folder / "errors").stat().st_size
            print(name, file=process.stdin)
            if process.stdout.readline() != "passed\n":
                process = None  # An error may stick.
                pytest.fail((folder / "errors").read_bytes()[said:].decode(), pytrace=False)
            assert b"wick: " not in (folder / "errors").read_bytes()[said:]
            return Calls(far.record.read_bytes()[start:].decode())

        yield call


@pytest.mark.parametrize(
    "name",
    [
        "devices",
        "nothing_of_nvidias_runs_here",
        "copies",
        "default_attention",
        "threads",
        "data_loader",
        "out_of_memory",
        "attribute_with_less_room_than_claimed",
        "refused_product",
    ],
)
def test_runs(run, name):
    run(name)


def test_products(run):
    single, batched, wide = run("products").of("gemm")
    assert (single.m, single.n, single.k, batched.batch) == ("24", "8", "16", "3")
    assert (wide.type, wide.alpha, wide.beta) == ("1", "1", "0")
    # The workspace sways cuBLAS's choice of kernel, and so the bits.
    assert single.workspace == batched.workspace == wide.workspace != "0"


def test_a_heuristic_depends_on_alignment_but_not_on_the_bias(run):
    calls = run("linear")
    assert len(calls.of("cublasLtMatmul")) == 6
    assert [call.alignment for call in calls.of("cublasLtMatmulAlgoGetHeuristic")] == ["256", "16"]


def test_semi_structured_products(run):
    calls = run("semi_structured")
    products = calls.of("cusparseLtMatmul")
    assert {(x.m, x.n, x.k) for x in products} == {("32", "48", "64")}
    assert [(x.bias, x.alpha, x.algorithm, x.stream == "0") for x in products] == [
        *[("1", "1", "0", True)] * 4,
        ("0", "-1", "2", False),
        ("0", "1", "3", True),
        ("0", "1", "0", True),
    ]
    # Neither a new bias nor a repeated product asks again.
    assert [x.algorithm for x in calls.of("cusparseLtMatmulGetWorkspace")] == ["0", "2", "0"]


def test_convolution_takes_the_first_engine_that_has_a_plan(run):
    calls = run("convolution")
    executed = calls.of("cudnnBackendExecute")
    assert [call.engine for call in executed] == ["1"] * 10
    assert [call.stream == "0" for call in executed] == [True] * 9 + [False]
    assert [call.engine for call in calls.of("plan")].count("1") <= 4
    for name in ("ForwardTrainingEx", "BackwardEx", "ForwardInference"):
        last = calls.of(f"cudnnBatchNormalization{name}")[-1]
        assert (last.channels, last.alpha, last.epsilon) == ("6", "1", "1e-05")


def test_attention_passes_its_scale_by_value(run):
    executed = run("attention").of("cudnnBackendExecute")
    for call, scale in zip(executed, ["0.25", "0.25", "0.5", "0.5"], strict=True):
        assert scale in call.values.split(",")


def test_graph(run):
    assert [call.nodes for call in run("graph").of("cuGraphLaunch")] == ["3"] * 3


def test_jiterator(run):
    assert "i1e" in run("jiterator").of("launch")[-1].name


def test_wicks_own_optimizer(run):
    assert sum(call.name.startswith("wick") for call in run("wick_adamw").of("launch")) == 2


def test_inductor(run):
    assert any(call.name.startswith("triton_") for call in run("inductor").of("launch"))


def test_lstm(run):
    calls = run("lstm")
    for name in ("cudnnRNNForward", "cudnnRNNBackwardData_v8", "cudnnRNNBackwardWeights_v8"):
        shapes = [(x.inputs, x.hidden, x.dropout, x.batch, x.last_length) for x in calls.of(name)]
        assert shapes == [("12", "20", "0.25", "3", "7")] * 2
    assert len(calls.of("cudnnSetDropoutDescriptor")) == 1


def test_fft(run):
    executed = [(x.size, x.batch, x.direction) for x in run("fft").of("cufftXtExec")]
    assert executed == [("48", "5", "-1"), ("48", "5", "1")]


def test_linear_algebra(run):
    calls = run("linear_algebra")
    for name in ("cusolverDnSgetrf", "cusolverDnXgeqrf", "cusolverDnSorgqr", "cusparseSpMM"):
        assert [(call.m, call.n) for call in calls.of(name)] == [("24", "24")]


def test_batched_determinants(run):
    calls = run("batched_determinants")
    by_magma = any("getrf_batched" in call.name for call in calls.of("launch"))
    assert by_magma or [(x.n, x.batch) for x in calls.of("cublasSgetrfBatched")] == [("24", "20")]


def test_eigenvalues(run):
    calls = run("eigenvalues")
    solved = calls.of("cusolverDnSsyevj") + calls.of("cusolverDnXsyevBatched")
    assert [call.n for call in solved] == ["48"]


def test_kernels_from_libraries_leave_other_gpus_alone(serve_double):
    done = serve_double().exec(*COMMAND, input="library_kernels\n")
    assert done.stdout == "passed\n" and "wick: " not in done.stderr, done.stderr
    assert [call.board for call in done.calls.of("cuDevicePrimaryCtxRetain")] == ["0"]


def test_a_step_waits_no_more_than_it_synchronises(far):
    def stats(steps):
        names = ("train gpt2", "train resnet18", "decode gpt2", "recur lstm")
        lines = "".join(f"{name} {steps}\n" for name in names)
        path = os.pathsep.join([str(ROOT / "bench"), *sys.path])
        options = {"flags": ["--stats"], "timeout": 3 * PATIENCE, "PYTHONPATH": path}
        done = guest(far, *COMMAND, input=lines, **options)
        assert done.stdout.split() == ["passed"] * len(names), done.stderr
        return done.stderr

    stats(3)  # A module that the worker lacks costs a wait more.
    with ThreadPoolExecutor() as pool:
        few, many = pool.map(stats, (3, 8))
    before, after = (read_stats(text)["cudaStreamSynchronize"].calls for text in (few, many))
    assert after - before >= 4 * 5
    # A copy to pageable memory waits, and leaves the synchronisation after it nothing to do.
    added = added_waits(few, many)
    assert set(added) <= {"cudaStreamSynchronize", "cudaMemcpyAsync"}
    assert sum(added.values()) == after - before


def test_expandable_segments(serve_double):
    worker = serve_double("--max-memory", "1G")
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    done = worker.exec(*COMMAND, input="products\nhold 600\nhold 1200\nhold 700\n", **settings)
    assert done.stdout.split() == ["passed", "passed", "failed", "passed"], done.stderr
    assert "CUDA out of memory" in done.stderr and done.calls.of("cuMemMap")
