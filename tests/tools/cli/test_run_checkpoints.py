import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from tensor_files import (
    INDEX,
    assert_close,
    load_raw,
    load_shards,
    model,
    noise,
    printed,
    save_raw,
    save_shards,
)

A, B = model(0), model(10)
FLOATS = [name for name in A if A[name].dtype.kind == "f"]
BOTH = "a=a.safetensors b=b.safetensors"


@pytest.fixture(autouse=True)
def inputs(wick):
    save_file(A, "a.safetensors", {"format": "pt", "note": 'a "quoted" é'})
    save_file(B, "b.safetensors", {"note": "b"})


def assert_is_average(got):
    assert got.keys() == A.keys()
    for name in A:
        wanted = (A[name] + B[name]) / 2 if name in FLOATS else A[name]
        assert_close(got[name], np.asarray(wanted), 1e-6 if name in FLOATS else 0)


@pytest.mark.parametrize("formula", ["lerp(a, b, 0.5)", "0.5 * b + 0.5 * a", "(a + b) / 2"])
def test_merge_copies_integers_through(run, formula):
    done = run(f"w = {formula}", f"{BOTH} -o w.safetensors")
    assert_is_average(load_file("w.safetensors"))
    assert "2 integer or bool tensors copied through" in done.stderr
    assert "bn.num_batches_tracked" in done.stderr
    with safe_open("w.safetensors", "np") as merged:
        assert merged.metadata() == {"format": "pt", "note": 'a "quoted" é'}


def test_integer_formulas_apply_to_integers(run):
    assert run("w = a + b", f"{BOTH} -o w.safetensors").stderr == ""
    name = "bn.num_batches_tracked"
    assert load_file("w.safetensors")[name] == A[name] + B[name]


def test_a_checkpoint_of_only_integers_divides(run):
    save_file({"n": np.arange(3)}, "n.safetensors")
    assert printed(run("y = n / 2", "n=n.safetensors")) == {"n": [0, 0.5, 1]}


def test_dtype_rounds_once_and_spares_integers(run):
    # 1 + 2^-8 + 2^-10 rounds up in bfloat16, though each addition alone would round down.
    one = b"\x80\x3f"
    save_raw("x.safetensors", {"w": ("BF16", [1], one), "n": ("I8", [1], b"\7")})
    formula, n = "y = x + 0.00390625 + 0.0009765625", ("I8", [1], b"\7")
    run(formula, "x=x.safetensors -o y.safetensors")
    assert load_raw("y.safetensors") == {"w": ("BF16", [1], b"\x81\x3f"), "n": n}
    run(formula, "x=x.safetensors -o y.safetensors --dtype float32")
    exact = np.float32(1 + 2**-8 + 2**-10).tobytes()
    assert load_raw("y.safetensors") == {"w": ("F32", [1], exact), "n": n}


def test_misaligned_data(run):
    entries = {"flag": ("U8", [1], b"\1"), "w": ("F64", [5], np.arange(5.0).tobytes())}
    save_raw("x.safetensors", entries, misalign=2)
    assert printed(run("y = x * 2", "x=x.safetensors")) == {"flag": [2], "w": [0, 2, 4, 6, 8]}


def test_an_npy_file_is_shared(run):
    save_file({"p": noise(2, 3), "q": noise(3, seed=1)}, "x.safetensors")
    np.save("s.npy", np.float32([1, 2, 3]))
    run("y = x * s; n = s.sum(); return y, n", "x=x.safetensors s=s.npy -o y.safetensors")
    got = load_file("y.safetensors")
    assert got.keys() == {"y.p", "y.q", "n"}
    assert_close(got["y.p"], noise(2, 3) * np.float32([1, 2, 3]))
    assert got["n"] == 6


def test_each_update_keeps_its_own_integers(run):
    run("a *= 0.5; b *= 0.25; return a, b", f"{BOTH} -o b=b2.safetensors -o a=a2.safetensors")
    for path, source, factor in ("a2.safetensors", A, 0.5), ("b2.safetensors", B, 0.25):
        for name, got in load_file(path).items():
            wanted = source[name] * factor if name in FLOATS else source[name]
            assert_close(got, np.asarray(wanted), 0)


@pytest.mark.parametrize("first", ["a", f"a/{INDEX}"])
def test_shards_split_differently(run, first):
    save_shards("a", A, 2)
    save_shards("b", B, 3, index=False)
    run("w = lerp(a, b, t)", f"a={first} b=b t=0.5 -o merged")
    assert_is_average(load_shards("merged"))
    index, old = (json.loads(Path(folder, INDEX).read_text()) for folder in ("merged", "a"))
    assert index["weight_map"] == old["weight_map"]
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in A.values())
    with safe_open("merged/model-00002-of-00002.safetensors", "np") as shard:
        assert shard.metadata() == {"format": "pt"}


def test_between_a_file_and_shards(run):
    run("w = (a + b) / 2", f"{BOTH} -o sharded/")
    run("w = x", "x=sharded -o whole.safetensors")
    assert_is_average(load_file("whole.safetensors"))


def test_a_folder_may_be_replaced(run):
    save_shards("a", A, 2)
    Path("a/config.json").write_text("{}")
    before = sorted(Path("a").iterdir())
    run("w = (a + b) / 2", "a=a b=b.safetensors -o a")
    assert_is_average(load_shards("a"))
    assert sorted(Path("a").iterdir()) == before


def test_totals_span_the_floats(run):
    formula = "n = total_norm(a); s = total_std(a); m = total_max(a); return n, s, m"
    done = run(formula, "a=a.safetensors")
    everything = np.concatenate([A[name].ravel() for name in FLOATS]).astype(np.float64)
    wanted = {"n": np.linalg.norm(everything), "s": everything.std(ddof=1), "m": everything.max()}
    assert printed(done) == pytest.approx(wanted, rel=1e-5)
    assert "left out of the totals" in done.stderr


def test_totals_feed_later_work(run):
    run("c = a - total_mean(a); w = c / total_max(abs(c))", "a=a.safetensors -o w.safetensors")
    everything = np.concatenate([A[name].ravel() for name in FLOATS]).astype(np.float64)
    mean, reach = everything.mean(), abs(everything - everything.mean()).max()
    for name, got in load_file("w.safetensors").items():
        wanted = (A[name] - mean) / reach if name in FLOATS else A[name]
        assert_close(got, np.asarray(wanted, A[name].dtype), 1e-5 if name in FLOATS else 0)


def test_integer_totals_are_exact(run):
    save_file({"p": np.array([2**60, 1]), "q": np.int8([100, 100])}, "n.safetensors")
    assert printed(run("t = total(n)", "n=n.safetensors")) == {"t": 2**60 + 201}


def test_noise_follows_the_name_and_the_seed(run):
    zeros = {name: np.zeros(50, np.float32) for name in "pqr"}
    save_file(zeros, "z.safetensors")
    save_shards("z", zeros, 2)
    formula = "y = x + randn_like(x, seed=s)"
    first = printed(run(formula, "x=z.safetensors s=1"))
    assert printed(run(formula, "x=z s=1")) == first
    other = printed(run(formula, "x=z s=2"))
    assert len({tuple(draw) for draw in [*first.values(), *other.values()]}) == 6


def test_lists_every_unmatched_name(refused):
    extra = {f"extra.{n}": noise(1) for n in range(300)}
    save_file({name: B[name] for name in FLOATS} | extra, "b.safetensors")
    lines = refused("w = a + b", f"{BOTH} -o w.safetensors").splitlines()
    listed = {line.strip() for line in lines if line.startswith("  ")}
    assert listed == {"bn.num_batches_tracked", "mask", *extra}


def test_names_a_tensor_of_the_wrong_shape(refused):
    save_file(B | {"bn.bias": noise(6)}, "b.safetensors")
    assert "tensor 'bn.bias': line 1" in refused("w = a + b", f"{BOTH} -o merged/")


def test_refuses_fp8_by_name(refused):
    save_raw("q.safetensors", {"proj.weight": ("F8_E4M3", [2], b"\0\0")})
    error = refused("w = q * 2", "q=q.safetensors -o w.safetensors")
    assert all(word in error for word in ("q.safetensors", "proj.weight", "F8_E4M3", "fp8"))


def test_refuses_a_cut_shard(refused):
    save_shards("a", A, 2)
    shard = Path("a/model-00002-of-00002.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1])
    error = refused("w = a * 2", "a=a -o a")
    assert str(shard) in error
    assert "truncated" in error


def test_a_list_does_not_fit_in_npy(refused):
    assert "holds one tensor, not 6" in refused("w = a", "a=a.safetensors -o w.npy", status=2)


def test_a_mistyped_suffix_makes_no_folder_of_shards(run, refused):
    save_file({"w": np.ones(3, np.float32)}, "a.safetensors")
    run("w = a", "a=a.safetensors -o shards/")
    assert "in / for a folder" in refused("w = a", "a=shards -o merged.safetensor", status=2)
    run("w = a", "a=shards -o Llama-3.1")
    assert Path("Llama-3.1").is_dir()
