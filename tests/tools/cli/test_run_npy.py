import resource
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from tensor_files import assert_close, noise, printed

IR = """graph(%x.1 : Float(2, 3, strides=[3, 1], device=cpu), %k : float):
  %y : Float(2, 3, strides=[3, 1], device=cpu) = aten::mul(%x.1, %k)
  return (%y)
"""


@pytest.fixture
def x(wick):
    np.save("x.npy", noise(2, 3))
    return noise(2, 3)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["u1", "i1", "<i2", ">i4", ">i8", ">f2", "<f4", ">f4", ">f8", ">c8", "<c16"]
)
def test_dtypes_and_orders(run, dtype, order):
    x = np.arange(24).reshape(2, 3, 4).astype(dtype, order)
    np.save("x.npy", x)
    run("y = x + x", "x=x.npy -o y.npy")
    assert_close(np.load("y.npy"), x + x, 0)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (7,)])
def test_versions_and_shapes(run, shape, version):
    with open("x.npy", "wb") as out:
        np.lib.format.write_array(out, noise(*shape), version)
    run("y = x * 2", "x=x.npy -o y.npy")
    assert_close(np.load("y.npy"), noise(*shape) * 2, 0)


def test_constants(run, x):
    run("y = where(keep, clamp(x, low, high), 0)", "x=x.npy keep=True low=None high=.5e0 -o y.npy")
    assert_close(np.load("y.npy"), np.minimum(x, 0.5), 0)
    assert printed(run("y = z * w", "z=1-2j w=2j")) == {"y": 4 + 2j}


def test_numbers_are_spelled_as_in_python(run):
    assert run("y = a + b", "a=1_000 b=-0x10").stdout == "y = 984\n"
    Path("500").mkdir()
    assert "for the folder, write 500/" in run("y = a", "a=500").stderr


def test_large_literals(run, refused, x):
    assert printed(run(f"y = -{3 * 10**40} / k", "k=1e38")) == {"y": pytest.approx(-300)}
    assert "64 bits" in refused(f"y = x + {2**63}", "x=x.npy")
    assert "division by zero" in refused("y = x * (1 / 0)", "x=x.npy")


def test_numpys_functions(run):
    x = np.float32([-np.inf, -2, 0, 3, np.nan])
    np.save("x.npy", x)
    for formula in "np.sign(x)", "np.std(np.clip(x[:4], -5, 5))", "np.max(np.mod(x[1:4], 2), 0)":
        run(f"y = {formula}", "x=x.npy -o y.npy")
        assert_close(np.load("y.npy"), np.asarray(eval(formula)))


def test_integers_divide_to_floats(run):
    np.save("x.npy", np.arange(3))
    run("y = x / 2", "x=x.npy -o y.npy")
    assert_close(np.load("y.npy"), np.float32([0, 0.5, 1]), 0)


@pytest.mark.parametrize(
    "source", [IR, "\ufeff# scale\r\ny = x * k  \r\n"], ids=["ir", "windows-formula"]
)
def test_graph_files(wick, device, x, source):
    Path("graph").write_bytes(source.encode())
    name = "x.1" if source == IR else "x"
    wick("run", "graph", f"{name}=x.npy", "k=2", "-o", "y.npy", "--device", device)
    assert_close(np.load("y.npy"), x * 2, 0)


def test_a_file_of_several_graphs_is_refused(wick, device):
    Path("two.ir").write_text(IR + IR)
    assert "wick extract" in wick("run", "two.ir", "--device", device, status=1).stderr


@pytest.mark.parametrize("outputs", ["-o s.npy -o t.npy", "-o t=t.npy -o s=s.npy"])
def test_a_file_for_each_result(run, x, outputs):
    run("s = x + 1; t = x.t(); return s, t", f"x=x.npy {outputs}")
    assert_close(np.load("s.npy"), x + 1, 0)
    assert_close(np.load("t.npy"), x.T, 0)


def test_results_by_name_in_one_file(run, x):
    run("s = x + 1; t = x > 0; return s, t", "x=x.npy -o both.safetensors --dtype f64")
    both = load_file("both.safetensors")
    assert_close(both["s"], (x + 1).astype(np.float64))
    assert both["t"].tolist() == (x > 0).tolist()


def test_prints_small_results_exactly(run, x):
    np.save("n.npy", np.array(2**62 + 1))
    results = printed(run("y = -x; b = x > 0; m = n + 2; return y, b, m", "x=x.npy n=n.npy"))
    assert_close(np.float32(results["y"]), -x, 0)
    assert results["b"] == (x > 0).tolist()
    assert results["m"] == 2**62 + 3


def test_updates_never_reach_the_input(run, x):
    run("x += 1", "x=x.npy -o y.npy")
    assert_close(np.load("x.npy"), x, 0)
    assert_close(np.load("y.npy"), x + 1, 0)


def test_output_may_replace_the_input(run, x):
    run("y = x.t() * 2", "x=x.npy -o x.npy")
    assert_close(np.load("x.npy"), x.T * 2, 0)


@pytest.mark.parametrize(
    ("formula", "arguments", "status", "message"),
    [
        ("y = x +", "x=x.npy -o y.npy", 1, "line 1"),
        ("y = a + b + x", "x=x.npy q=1 r=2", 2, "unknown inputs: q, r\nwick: missing inputs: a, b"),
        ("y = x", "x=nowhere.npy -o y.npy", 1, "x: nowhere.npy: cannot open"),
        ("y = x", "x=cut.npy -o y.npy", 1, "cut.npy: truncated"),
        ("y = x", "x=objects.npy -o y.npy", 1, "object arrays"),
        ("y = x + w", "x=x.npy w=long.npy -o y.npy", 1, "2000"),
        ("y = x", "x=long.npy", 2, "too many to print"),
        ("y = x.bfloat16()", "x=x.npy -o y.npy", 1, "--dtype float32"),
        ("y = x", "x=x.npy -o y.txt", 2, "must be an .npy or a .safetensors"),
        ("y = x", "x=x.npy -o z=y.npy", 2, "no result 'z'"),
        ("y = x", "x=x.npy -o a.npy -o b.npy", 2, "there is 1 result"),
        ("return x + 1, x + 2", "x=x.npy -o y.npy", 2, "an -o for each result"),
        ("return x + 1, x + 2", "x=x.npy -o x.npy -o no/y.npy", 1, "no/y.npy: cannot create"),
    ],
)
def test_bad_input(refused, x, formula, arguments, status, message):
    np.save("long.npy", noise(2000))
    np.save("objects.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    assert message in refused(formula, arguments, status)


def test_no_room_for_the_output(refused, x):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    error = refused("y = x.expand(99999, 2, 3)", "x=x.npy -o x.npy", preexec_fn=limit_file_size)
    assert "x.npy: cannot write" in error


def test_dropouts_with_no_seed_have_masks_of_their_own(run):
    np.save("x.npy", np.ones(10_000, np.float32))
    twice = "a, m = native_dropout(x, 0.5, True); b, n = native_dropout(x, 0.5, True)"
    found = printed(run(f"{twice}; y = (m & n).float().mean()", "x=x.npy"))
    assert found["y"] == pytest.approx(0.25, abs=0.02)


def test_max_drops_no_operand(run, refused, x):
    assert "only two values" in refused("y = max(x, x, x * 2)", "x=x.npy")
    assert "only two values" in refused("y = x * min(3, 2, 1)", "x=x.npy")
    run("y = max(0, other=x)", "x=x.npy -o y.npy")
    assert_close(np.load("y.npy"), np.maximum(x, 0), 0)
