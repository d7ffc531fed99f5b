"""How often a guest waits as it starts, and that not waiting changes nothing that it is told."""

import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from doubles import DNN, HERE, DoubledWorker, guest, read_stats
from workers import PATIENCE, ROOT

# With as many engines as this, PyTorch makes as many calls as it does of the real library.
ENGINES = 40
DNN_GUEST = [sys.executable, "-S", HERE / "dnn_guest.py", DNN / "include" / "cudnn_graph.h"]


@pytest.fixture(scope="module")
def worker(double, token, tmp_path_factory):
    with DoubledWorker(tmp_path_factory.mktemp("worker"), double, DOUBLE_ENGINES=ENGINES) as own:
        yield own


def waits_of(done):
    return Counter({name: row.waits for name, row in read_stats(done.stderr).items()})


def train(worker, cache, *numbers, **settings):
    """The result's `waits` are those for descriptors and plans, `first_runs` among them."""
    command = [*DNN_GUEST, "train", *map(str, numbers or (1, 2))]
    done = worker.exec(*command, flags=["--stats"], WICK_CACHE_DIR=cache, **settings)
    names = "cudnnBackendSetAttribute cudnnBackendGetAttribute cudnnBackendFinalize"
    names += " cudnnBackendExecute cudnnGetLastErrorString"
    done.waits = sum(waits_of(done)[name] for name in names.split())
    done.first_runs = waits_of(done)["cudnnBackendExecute"]
    return done


def executed(done):
    return [(call.identity, call.sound) for call in done.calls.of("cudnnBackendExecute")]


@pytest.mark.parametrize("is_deterministic", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_program_is_told_the_same_however_it_asks(worker, tmp_path, is_deterministic):
    layers = 1, 12, is_deterministic
    asked = train(worker, "off", *layers, CUDA_LAUNCH_BLOCKING=1)
    cold, warm = (train(worker, tmp_path, *layers) for _ in range(2))
    assert "makes no plan" in asked.stdout and len(executed(asked)) == 36
    for done in (cold, warm):
        assert done.stdout == asked.stdout and executed(done) == executed(asked)
    # Each plan's first run waits, and so does each forward graph. The first graph shows the habits.
    assert asked.waits > 3000 and cold.waits <= 36 + 12 + 20 and warm.waits <= 12 + 20
    assert cold.first_runs == 36 and warm.first_runs == 0
    built = Counter(call.identity for call in cold.calls.of("plan"))
    assert all(built[identity] == 1 for identity, _ in executed(cold))


@pytest.mark.parametrize("count", [60, pytest.param(500, marks=pytest.mark.slow)])
def test_the_guest_vouches_only_for_what_the_real_cudnn_accepts(serve_double, double, count):
    """The library needs no GPU to check tensors, convolutions and their operations."""
    real = serve_double(WICK_CUDA_LIBRARIES=f"{DNN / 'lib'}:{double}")
    command = [*DNN_GUEST, "random_convolutions", str(count), str(count)]
    asked = real.exec(*command, flags=["--stats"], CUDA_LAUNCH_BLOCKING=1, timeout=3 * PATIENCE)
    told = real.exec(*command, flags=["--stats"], timeout=3 * PATIENCE)
    lines = asked.stdout.splitlines()
    operations = Counter(x.split()[-1] == "0" for x in lines if x.startswith("OPERATION_CONV"))
    assert operations[True] > count / 10 and operations[False] > count / 100
    assert told.stdout.splitlines() == lines
    assert waits_of(told)["total"] < waits_of(asked)["total"] / 4


# ---- The cache ----


def test_a_damaged_cache_costs_only_time(worker, tmp_path):
    cold = train(worker, tmp_path)
    for damage in (lambda x: x[:-1], lambda x: x[:99] + bytes([x[99] ^ 1]) + x[100:]):
        (file,) = tmp_path.glob("*.wick")
        file.write_bytes(damage(file.read_bytes()))
        again = train(worker, tmp_path)
        assert (again.stdout, again.waits) == (cold.stdout, cold.waits)
    assert train(worker, tmp_path).first_runs == 0


@pytest.mark.slow
def test_answers_are_of_one_gpu_driver_library_and_environment(serve_double, double, tmp_path):
    copy = shutil.copytree(double, tmp_path / "copy", symlinks=True)
    cache, usual = tmp_path / "cache", serve_double()
    cold = train(usual, cache).first_runs
    assert train(serve_double(), cache).first_runs == 0 < cold
    assert train(usual, cache, CUDA_VISIBLE_DEVICES=1).first_runs == cold
    assert train(usual, cache, NVIDIA_TF32_OVERRIDE=0).first_runs == cold
    for change in (
        {"DOUBLE_DRIVER_VERSION": 13990},
        {"CUDNN_FORWARD_COMPAT_DISABLE": 1},
        {"WICK_CUDA_LIBRARIES": copy, "WICK_LIBCUDA": copy / "libcuda.so.1"},
    ):
        other = serve_double(**change)
        assert train(other, cache).first_runs == cold
    (copy / "double.so").touch()
    assert train(other, cache).first_runs == cold
    assert train(usual, cache).first_runs == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{"DOUBLE_WORKSPACE_UNIT": 8192}, {"DOUBLE_REFUSED_ENGINE": 1}, {"DOUBLE_ENGINES": 9}]
)
def test_a_library_that_changes_its_mind_unseen_costs_only_time(serve_double, tmp_path, change):
    """As when a plan that loaded in an earlier run cannot now, and the program takes the next."""
    before = train(serve_double(), tmp_path)
    changed = serve_double(**change)
    stale, asked = train(changed, tmp_path), train(changed, "off", CUDA_LAUNCH_BLOCKING=1)
    assert stale.stdout == asked.stdout != before.stdout
    assert executed(stale) == executed(asked) and "wick: an earlier" not in stale.stderr


@pytest.mark.slow
def test_a_saved_algorithm_that_is_refused_costs_only_time(serve_double, program, tmp_path):
    check = "cublaslt_runs_the_algorithm_that_it_chose"
    serve_double().exec(program, check, WICK_CACHE_DIR=tmp_path)
    stale = serve_double(DOUBLE_ALGORITHM=1).exec(program, check, WICK_CACHE_DIR=tmp_path)
    assert not stale.calls.of("cublasLtMatmulAlgoGetHeuristic") and not stale.stderr


@pytest.mark.slow
def test_guests_share_a_cache(worker, tmp_path):
    def run(layer):
        command = [*DNN_GUEST, "train", str(layer), str(layer)]
        return guest(worker, *command, WICK_CACHE_DIR=tmp_path).stdout

    with ThreadPoolExecutor() as pool:
        together = list(pool.map(run, [1, 2, 3] * 2))
    # Of two that save at the same moment, one may have to ask again.
    assert together == [run(layer) for layer in (1, 2, 3)] * 2
    assert train(worker, tmp_path, 1, 3).first_runs == 0


def test_on_a_full_gpu_a_plan_that_once_ran_waits_again(worker, tmp_path):
    train(worker, tmp_path)
    full = train(worker, tmp_path, 1, 2, 0, 3900)
    assert full.first_runs == len(executed(full)) > 0


# ---- Kernels and cuBLASLt ----


def test_a_second_run_asks_nothing_about_kernels_or_products(far, program, tmp_path):
    for name, function in [
        ("questions_about_a_kernel", "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"),
        ("ask_for_a_heuristic", "cublasLtMatmulAlgoGetHeuristic"),
    ]:
        cold, warm = (far.exec(program, name, WICK_CACHE_DIR=tmp_path) for _ in range(2))
        assert cold.calls.of(function) and not warm.calls.of(function)


def load_modules(worker, cache, **settings):
    command = [sys.executable, "-S", HERE / "modules_guest.py"]
    done = worker.exec(*command, flags=["--stats"], WICK_CACHE_DIR=cache, **settings)
    done.waits = waits_of(done)["cuModuleLoadData"] + waits_of(done)["cuModuleGetFunction"]
    done.launched = [call.name for call in done.calls.of("launch")]
    return done


def test_modules_load_with_no_wait_only_if_the_worker_has_them(serve_double, tmp_path):
    names = [f"kernel{i}" for i in range(4)] * 2
    worker = serve_double(WICK_CACHE_DIR=tmp_path / "images")
    cold, warm = (load_modules(worker, tmp_path / "answers") for _ in range(2))
    shutil.rmtree(tmp_path / "images")
    emptied = load_modules(worker, tmp_path / "answers")
    assert cold.launched == warm.launched == emptied.launched == names
    # The first load also starts CUDA, asks for the fingerprint, and may find no image.
    assert [cold.waits, warm.waits, emptied.waits] == [3 + 4 + 4, 3, 3 + 4]


def test_a_module_that_cannot_load_this_time_says_so_and_is_tried_again(serve_double, tmp_path):
    load_modules(serve_double(WICK_CACHE_DIR=tmp_path / "images"), tmp_path / "answers")
    full = serve_double(WICK_CACHE_DIR=tmp_path / "images", DOUBLE_FULL_LOADS=3)
    done = load_modules(full, tmp_path / "answers")
    assert done.stdout.split() == ["2", "0"] and "cuModuleLoadData" in done.stderr
    assert done.launched == [f"kernel{i}" for i in (0, 2, 3, 0, 1, 2, 3)]


# ---- PyTorch ----


def for_plans(waits):
    """Those that no cache of answers spares."""
    return waits["cudnnBackendFinalize"] + waits["cudnnBackendGetAttribute"]


def first_steps(worker, cache, *words):
    command = [sys.executable, ROOT / "bench" / "first_steps.py", "--steps=2", "--batch=64", *words]
    return worker.exec(*command, flags=["--stats"], WICK_CACHE_DIR=cache, timeout=5 * PATIENCE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "plans", "queries"), [("resnet50", 68, 6228), ("efficientnet_b0", 101, 15706)]
)
def test_waits_before_the_third_step(serve_double, tmp_path, model, plans, queries):
    """The queries were counted on the real library. The plans are those that the double runs."""
    pytest.importorskip("torchvision")
    worker = serve_double(DOUBLE_ENGINES=queries // plans // 2)
    cold, warm = (first_steps(worker, tmp_path, model) for _ in range(2))
    assert len(set(executed(cold))) == plans and executed(warm) == executed(cold)
    assert read_stats(cold.stderr)["cudnnBackendGetAttribute"].calls >= queries
    assert waits_of(cold)["total"] < 300
    assert waits_of(cold)["cudaMalloc"] < read_stats(cold.stderr)["cudaMalloc"].calls / 2
    warm = waits_of(warm)
    assert for_plans(warm) < 2 * plans / 3 and not warm["cudnnBackendExecute"]
    assert warm["total"] - warm["cudaMalloc"] - for_plans(warm) < 25


@pytest.mark.slow
def test_weights_attention_and_recurrent_layers(worker, tmp_path):
    names = ["weights", "moving_lstm", "attention"]
    options = {"flags": ["--stats"], "timeout": 3 * PATIENCE, "WICK_CACHE_DIR": tmp_path}
    command = [sys.executable, HERE / "torch_guest.py"]
    cold, warm = (worker.exec(*command, input="\n".join(names), **options) for _ in range(2))
    assert cold.stdout.split() == warm.stdout.split() == ["passed"] * len(names), cold.stderr
    assert executed(warm) == executed(cold) != []
    cold, warm = waits_of(cold), waits_of(warm)
    assert cold["cudaStreamSynchronize"] < 10 and cold["total"] < 250
    assert cold["cudnnGetRNNWeightParams"] <= 16 and not warm["cudnnGetRNNWeightParams"]
    assert for_plans(warm) < 20 and warm["total"] - warm["cudaMalloc"] - for_plans(warm) < 25


@pytest.mark.slow
def test_grouped_and_transposed_convolutions(worker):
    """The newest PyTorch takes the best engine first, and lists the others only if that fails."""
    done = first_steps(worker, "off", "convolutions")
    waits = waits_of(done)
    assert len(set(executed(done))) == waits["cudnnBackendExecute"] == 20
    assert waits["cudnnBackendFinalize"] <= 16 and waits["cudnnBackendGetAttribute"] <= 16
