"""Values at the edge of a dtype's range, and dtypes that can only be copied."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from tensor_files import load_raw, printed, save_raw

IN_PLACE = "x=x.safetensors -o x.safetensors"


def save(values, dtype):
    save_file({"fine": np.ones(3, dtype), "w": np.array(values, dtype)}, "x.safetensors")


@pytest.mark.parametrize(
    ("formula", "option", "dtype", "value"),
    [
        ("y = x", "--dtype float16", "f4", 65520),
        ("y = x", "--dtype float16", "f8", -1e300),
        ("y = x", "--dtype bfloat16", "f4", np.finfo("f4").min),
        ("y = x", "--dtype float32", "f8", 1e39),
        ("y = x", "--dtype float8_e4m3fn", "f4", 465),
        ("y = x", "--dtype float8_e5m2", "f2", -61440),
        ("y = x.to(torch.float8_e4m3fn).float()", "", "f4", 465),
        ("y = x.half()", "", "f4", 1e5),
        ("y = x.half().double() * 2", "", "f4", 1e5),
        ("y = x.float()", "", "f8", 1e39),
        ("y = x.to(torch.cfloat)", "", "f8", 1e39),
        ("y = x.type_as(zeros(1, dtype=float16))", "", "f4", 1e5),
        ("y = x * 2", "", "f2", 40000),
        ("y = x * 2; z = y / 4; return y, z", "--force", "f2", 40000),
        ("x += x", "", "f2", 40000),
        ("x += x; y = x * 1", "", "f2", 40000),
        ("y = x * total_max(where(x.isfinite(), x, 0))", "", "f2", 300),
        ("y = x + rand_like(x)", "--dtype float16 --force", "f4", 1e5),
    ],
)
def test_finite_values_never_become_infinite(refused, formula, option, dtype, value):
    save([np.inf, 1, value, np.nan], dtype)
    error = refused(formula, f"{IN_PLACE} {option}")
    assert "tensor 'w': finite values" in error


@pytest.mark.parametrize(
    ("formula", "wanted"),
    [
        ("y = x", [np.inf, -np.inf, np.nan, 0, 65504]),
        ("y = x.half()", [np.inf, -np.inf, np.nan, 0, 65504]),
        ("x *= 1", [np.inf, -np.inf, np.nan, 0, 65504]),
        ("k = 1; k += 1; y = x * k / 2", [np.inf, -np.inf, np.nan, 0, 65504]),
        ("y = x * 4 / 4 + 0 * total_max(x.isnan())", [np.inf, -np.inf, np.nan, 0, 65504]),
        ("y = 1 / x.abs().clamp(max=1)", [1, 1, np.nan, np.inf, 1]),
        ("y = exp(x)", [np.inf, 0, np.nan, 1, np.inf]),
    ],
)
def test_other_infinities_pass(run, formula, wanted):
    save([np.inf, -np.inf, np.nan, 0, 65519], "f4")
    run(formula, f"{IN_PLACE} --dtype float16")
    np.testing.assert_array_equal(load_file("x.safetensors")["w"], np.float16(wanted), strict=True)


def test_an_overflow_in_a_late_slab(run, refused):
    x = np.ones(7_000_001, np.float32)
    x[0] = -np.inf
    np.save("x.npy", x)
    run("y = x", "x=x.npy -o y.npy --dtype float16")
    assert np.array_equal(np.load("y.npy"), x)
    x[-1] = 1e5
    np.save("x.npy", x)
    assert "overflow" in refused("y = x", "x=x.npy -o y.npy --dtype float16")


def test_printed_reductions_are_not_rounded(run, refused):
    save(np.ones(100_001), "f2")
    assert printed(run("n = total(x * x)", "x=x.safetensors")) == {"n": 100_004}
    assert printed(run("n = x.sum()", "x=x.safetensors")) == {"fine": 3, "w": 100_001}
    both = "n = total(x); r = n / 4; return n, r"
    assert printed(run(both, "x=x.safetensors")) == {"n": 100_004, "r": 25_001}
    assert "overflow" in refused(both, "x=x.safetensors -o n.safetensors")
    run(both, "x=x.safetensors -o r=r.npy")
    assert np.load("r.npy") == np.float16(25_001)
    assert "overflow" in refused("n = total(x)", "x=x.safetensors -o n.npy")
    run("n = total(x)", "x=x.safetensors -o n.npy --dtype float32")
    assert np.load("n.npy") == 100_004


def test_a_kahan_sum_reads_the_stored_half(run):
    np.save("s.npy", np.float16([2048]))
    run("t = s + 0.5; lost = 0.5 - (t - s); return t, lost", "s=s.npy -o lost=lost.npy")
    assert np.load("lost.npy") == 0.5


BITS = {"U16": 16, "U32": 32, "U64": 64, "F8_E4M3": 8, "F8_E5M2": 8, "F8_E8M0": 8, "F4": 4}
BUFFERS = {
    name: (name, [2, 3], bytes(range(255, 255 - bits * 6 // 8, -1))) for name, bits in BITS.items()
}


def float32(value):
    return "F32", [1], np.float32(value).tobytes()


@pytest.mark.parametrize("option", ["", "--dtype float32"])
def test_buffers_are_copied_bit_for_bit(run, option):
    save_raw("a.safetensors", BUFFERS | {"w": float32(1)})
    zeros = {name: (*entry[:2], len(entry[2])) for name, entry in BUFFERS.items()}
    save_raw("b.safetensors", zeros | {"w": float32(3)})
    done = run("w = (a + b) / 2", f"a=a.safetensors b=b.safetensors -o w.safetensors {option}")
    assert load_raw("w.safetensors") == BUFFERS | {"w": float32(2)}
    assert "7 fp8, fp4 or unsigned tensors copied" in done.stderr
    assert printed(run("n = total(a)", "a=a.safetensors")) == {"n": 1}


def test_a_checkpoint_of_only_buffers_is_copied(run):
    save_raw("x.safetensors", BUFFERS)
    run("w = x", "x=x.safetensors -o out/")
    assert load_raw("out/model-00001-of-00001.safetensors") == BUFFERS
    save_file({"n": np.uint64([2**64 - 1])}, "n.safetensors")
    assert printed(run("w = x", "x=n.safetensors")) == {"n": [2**64 - 1]}


@pytest.mark.parametrize(("name", "stored"), [("e4m3fn", "F8_E4M3"), ("e5m2", "F8_E5M2")])
def test_float8_is_written_and_read_as_pytorch_casts_it(run, name, stored):
    dtype = getattr(torch, f"float8_{name}")
    values = np.float32([*np.linspace(-448, 448, 999) ** 5 / 448**4, np.inf, np.nan])
    codes = torch.from_numpy(values).to(dtype)
    save_file({"w": values, "steps": np.int64([7])}, "x.safetensors")
    run("y = x", f"x=x.safetensors -o q.safetensors --dtype float8_{name}")
    found = load_raw("q.safetensors")
    assert found["w"][:2] == (stored, [1001]) and found["steps"][0] == "I64"
    assert found["w"][2][:999] == codes.view(torch.uint8).numpy().tobytes()[:999]
    for formula, option in (("y = q", "--dtype float32"), ("y = q.float() * 1", "")):
        run(formula, f"q=q.safetensors -o y.safetensors {option}")
        widened = load_file("y.safetensors")["w"]
        np.testing.assert_array_equal(widened[:999], codes.float()[:999])
        assert not np.isfinite(widened[999:]).any()


def test_fp8_is_not_merged_with_floats(refused):
    save_raw("a.safetensors", {"w": float32(1), "v": float32(1)})
    save_raw("b.safetensors", {"w": ("F8_E5M2", [1], b"\0"), "v": float32(1)})
    assert "'w' is F8_E5M2" in refused("w = a + b", "a=a.safetensors b=b.safetensors")


@pytest.mark.parametrize(
    ("codes", "dtype", "scale"),
    [("p.weight", "F8_E4M3", "p.weight_scale_inv"), ("p.qweight", "I8", "p.scales")],
)
def test_quantized_weights_keep_their_scales(run, refused, codes, dtype, scale):
    layer = {codes: (dtype, [1], b"\7"), scale: float32(2)}
    save_raw("x.safetensors", layer | {"norm": float32(1)})
    assert f"'{codes}' is quantized" in refused("w = x * 0.5", IN_PLACE)
    run("w = x.float()", IN_PLACE)
    run("w = x * 0.5", f"{IN_PLACE} --except p.*")
    assert load_raw("x.safetensors") == layer | {"norm": float32(0.5)}
