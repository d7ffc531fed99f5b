"""Which files of a model's folder are read, replaced and copied."""

import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tensor_files import INDEX, load_shards, printed, save_shards

DEVICES = ["cpu"]
UNET = "diffusion_pytorch_model"


def weights(value, names="ab"):
    return {name: np.full(2, value, np.float32) for name in names}


def values(tensors):
    return {name: np.ravel(tensor)[0] for name, tensor in tensors.items()}


def put(files):
    """Writes text, or tensors, at each path."""
    for path, contents in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            Path(path).write_text(contents)
        else:
            save_file(contents, path, {"format": "pt"})


def names_in(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def read(run):
    return lambda path: values(printed(run("w = x", f"x={path}")))


# ---- Reading ----


@pytest.mark.parametrize(
    ("wanted", "other"),
    [
        ("model", "model.fp16"),
        ("model", "adapter_model"),
        ("model", "consolidated"),
        ("model.fp16", "adapter_model"),
        (UNET, f"{UNET}.non_ema"),
        ("unet", "unet.fp16"),
    ],
)
def test_a_folder_is_one_checkpoint(read, wanted, other):
    put({f"m/{wanted}.safetensors": weights(1), f"m/{other}.safetensors": weights(2, "abc")})
    assert read("m") == {"a": 1, "b": 1}
    assert read(f"m/{other}.safetensors") == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize(("stem", "value"), [("model", 2), (UNET, 1)])
def test_each_library_has_its_own_order(run, read, stem, value):
    save_shards("m", weights(1), 2, f"{stem}.safetensors.index.json", stem)
    put({f"m/{stem}.safetensors": weights(2)})
    assert read("m")["a"] == value
    assert "without m/" in run("w = x", "x=m").stderr
    os.remove(f"m/{stem}-00002-of-00002.safetensors")
    assert read("m")["a"] == 2


def test_a_config_may_name_the_weights(read):
    config = '{"limit": Infinity, "transformers_weights": "ema.safetensors"}'
    put({"m/config.json": config, "m/ema.safetensors": weights(2)})
    put({"m/model.safetensors": weights(1)})
    assert read("m")["a"] == 2


@pytest.mark.parametrize("index", ["model.safetensors.index.fp16.json", None])
def test_sharded_variants(run, read, refused, index):
    save_shards("m", weights(2), 2, index, "model.fp16")
    assert read("m")["a"] == 2
    run("w = x", "x=m -o out")
    assert names_in("out") == names_in("m") | {"model.safetensors.index.fp16.json"}
    put({"m/model.bf16.safetensors": weights(3)})
    if not index:
        assert "give its path" in refused("w = x", "x=m")
    save_shards("m", weights(1), 2)
    assert read("m")["a"] == 1


def test_two_variants_are_ambiguous(refused):
    save_shards("m", weights(2), 2, "model.safetensors.index.fp16.json", "model.fp16")
    put({"m/model.bf16.safetensors": weights(3)})
    assert "several checkpoints" in refused("w = x", "x=m")


@pytest.mark.parametrize("lost", [1, 2, 3])
@pytest.mark.parametrize(("index", "stem"), [(INDEX, "model"), (None, "model"), (None, "llama")])
def test_a_missing_shard_is_refused(refused, index, stem, lost):
    save_shards("m", weights(1, "abc"), 3, index, stem)
    os.remove(f"m/{stem}-0000{lost}-of-00003.safetensors")
    assert "incomplete" in refused("n = total(x)", "x=m")


def test_pickles_are_named(refused):
    put({"m/pytorch_model.bin": "PK"})
    assert "pytorch_model.bin" in refused("w = x", "x=m")


def test_a_pipeline_is_its_components(run, read, refused):
    manifest = '{"unet": ["diffusers", "U"], "text_encoder": ["t", "T"], "tokenizer": ["t", "K"]}'
    for folder, value in ("p", 1), ("q", 3):
        put(
            {
                f"{folder}/model_index.json": manifest,
                f"{folder}/unet/config.json": "{}",
                f"{folder}/unet/{UNET}.safetensors": weights(value),
                f"{folder}/text_encoder/config.json": '{"dtype": "float32"}',
                f"{folder}/tokenizer/merges.txt": "a b",
            }
        )
        save_shards(f"{folder}/text_encoder", weights(value), 2)
    wanted = names_in("p")
    put({"p/v1-5.safetensors": weights(9), "p/checkpoint-5/model.safetensors": weights(9)})
    for _ in range(2):
        run("w = (p + q) / 2", "p=p q=q --only unet/* --dtype float16 -o out")
    assert names_in("out") == wanted
    assert read("out") == {"unet/a": 2, "unet/b": 2, "text_encoder/a": 1, "text_encoder/b": 1}
    assert load_file(f"out/unet/{UNET}.safetensors").keys() == {"a", "b"}
    assert load_shards("out/text_encoder")["a"].dtype == np.float32
    assert Path("out/text_encoder/config.json").read_text() == '{"dtype": "float32"}'
    os.remove(f"q/unet/{UNET}.safetensors")
    assert "q/unet: the folder holds no" in refused("w = q", "q=q")


# ---- Replacing ----


@pytest.mark.parametrize("layout", ["whole", "shards", "no index", "diffusers"])
@pytest.mark.parametrize(
    ("formula", "source"),
    [
        ("w = x", "x=adapter_model.safetensors"),
        ("w = x", "x=part.safetensors"),
        ("n = total_norm(x)", "x=m"),
        ("n = x.sum()", "x=m"),
        ("return x + 1, x - 1", "x=m"),
        ("w = x", "x=m --only a --rest drop"),
    ],
)
def test_a_folder_is_replaced_only_whole(run, refused, read, layout, formula, source):
    put({"adapter_model.safetensors": weights(2, "z"), "part.safetensors": weights(2, "a")})
    if layout in ("shards", "no index"):
        save_shards("m", weights(1), 2, layout == "shards" and INDEX)
    else:
        put({f"m/{'model' if layout == 'whole' else UNET}.safetensors": weights(1)})
    assert "--force" in refused(formula, f"{source} -o m/")
    wanted = values(printed(run(formula, source)))
    run(formula, f"{source} -o m/ --force")
    stored = {}
    for path in Path("m").glob("*.safetensors"):
        stored |= values(load_file(path))
    assert read("m") == stored == wanted


@pytest.mark.parametrize("old", [0, 2, 3])
@pytest.mark.parametrize("new", [0, 2, 3])
def test_a_new_layout_leaves_nothing_of_the_old(run, read, old, new):
    for folder, count, value in ("m", old, 1), ("x", new, 2):
        if count:
            save_shards(folder, weights(value, "abc"), count)
        else:
            put({f"{folder}/model.safetensors": weights(value, "abc")})
    others = {"model.fp16.safetensors", "adapter_model.safetensors"}
    put({f"m/{name}": weights(5, "z") for name in others})
    run("w = x", "x=x -o m")
    assert names_in("m") == names_in("x") | others
    assert read("m") == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize("name", ["model.fp16.safetensors", "adapter_model.safetensors"])
def test_a_variant_or_adapter_replaces_only_itself(run, read, name):
    config = '{"dtype": "float32"}'
    put({"m/model.safetensors": weights(1), f"m/{name}": weights(2), "m/config.json": config})
    run("w = x + 1", f"x=m/{name} --dtype float16 -o m")
    assert (read("m")["a"], read(f"m/{name}")["a"]) == (1, 3)
    assert Path("m/config.json").read_text() == config


def test_a_lone_file_takes_the_folders_names(run, read):
    put({f"m/{UNET}.safetensors": weights(1), "tuned.safetensors": weights(2)})
    run("w = x", "x=tuned.safetensors -o m")
    assert names_in("m") == {f"{UNET}-00001-of-00001.safetensors", f"{UNET}.safetensors.index.json"}
    assert read("m")["a"] == 2


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("a.safetensors", "ab.safetensors"),
        ("a.safetensors", "m/model.safetensors"),
        ("a.safetensors", "m/model-00002-of-00002.safetensors"),
        ("ab.safetensors", "m/model-00002-of-00002.safetensors"),
        ("a.safetensors", "damaged.safetensors"),
    ],
)
def test_a_file_costs_no_tensor(run, refused, source, target):
    save_shards("m", weights(1), 2)
    put({"a.safetensors": weights(2, "a"), "ab.safetensors": weights(2)})
    Path("damaged.safetensors").write_bytes(Path("ab.safetensors").read_bytes()[:-1])
    assert "--force" in refused("w = x", f"x={source} -o {target}")
    run("w = x", f"x={source} -o {target} --force")
    assert load_file(target).keys() == load_file(source).keys()


def test_files_that_lose_nothing_are_replaced(run, read):
    save_shards("m", weights(1), 2)
    shard = "m/model-00001-of-00002.safetensors"
    run("w = x + 1", f"x={shard} -o {shard}")
    assert read("m") == {"a": 2, "b": 1}
    Path("empty.safetensors").touch()
    run("w = x", "x=m -o empty.safetensors")
    assert "loaders will read m/model.s" in run("w = -x", "x=m -o m/model.safetensors").stderr
    run("w = x * 2", "x=m -o m")
    assert read("m") == {"a": -4, "b": -2}
    assert values(load_shards("m")) == {"a": 2, "b": 1}


def test_a_cache_keeps_its_blobs(run, read):
    put({"blobs/1": weights(1), "blobs/2": '{"dtype": "float32"}'})
    Path("snapshot").mkdir()
    os.symlink("../blobs/1", "snapshot/model.safetensors")
    os.symlink("../blobs/2", "snapshot/config.json")
    before = [path.read_bytes() for path in sorted(Path("blobs").iterdir())]
    run("w = x", "x=snapshot -o copy")
    assert not Path("copy/config.json").is_symlink()
    run("w = x + 1", "x=snapshot --dtype float16 -o snapshot")
    assert read("snapshot")["a"] == 2
    assert [path.read_bytes() for path in sorted(Path("blobs").iterdir())] == before


def test_a_late_failure_leaves_the_old_model(refused):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    save_shards("m", weights(1) | {"c": np.full(2000, 1e6, np.float32)}, 3)
    put({"m/config.json": '{"dtype": "float32"}'})
    for target in "m", "new":
        assert "tensor 'c'" in refused("w = x", f"x=m --dtype float16 -o {target}")
        assert "cannot write" in refused("w = -x", f"x=m -o {target}", preexec_fn=limit_file_size)


# ---- Config and tokenizer ----

NEEDED = ["config.json", "generation_config.json", "tokenizer.json", "vocab.txt", "spiece.model"]
NEEDED += ["chat_template.jinja", "additional_chat_templates/tools.jinja"]


@pytest.mark.parametrize("source", ["m", "m/model.safetensors"])
def test_only_what_loaders_need_is_copied(run, source):
    unrelated = ["optimizer.pt", "trainer_state.json", "train.py", "adapter_config.json"]
    unrelated += ["pytorch_model.bin.index.json", "checkpoint-5/config.json", "onnx/vocab.txt"]
    put({f"m/{name}": f"{name}\0é" for name in NEEDED + unrelated})
    put({"m/model.safetensors": weights(1), "n/model.safetensors": weights(2), "n/merges.txt": ""})
    run("w = b + x", f"x={source} b=n -o out")
    assert names_in("out") == {*NEEDED, "model.safetensors"}
    assert all(Path("out", name).read_text() == f"{name}\0é" for name in NEEDED)


def test_code_and_modules_that_a_config_names_are_copied(run):
    put(
        {
            "m/config.json": '{"auto_map": {"AutoModel": "net.Net"}}',
            "m/net.py": "",
            "m/modules.json": '[{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}]',
            "m/1_Pooling/config.json": "{}",
            "m/2_Dense/model.safetensors": weights(1),
            "m/model.safetensors": weights(1),
        }
    )
    run("w = x * 2", "x=m -o out")
    assert names_in("out") == names_in("m")
    assert values(load_file("out/2_Dense/model.safetensors")) == {"a": 2, "b": 2}


def test_an_adapter_keeps_its_own_config(run):
    put({"m/adapter_model.safetensors": weights(1), "m/adapter_config.json": "{}"})
    run("w = x", "x=m -o out")
    assert names_in("out") == names_in("m")


@pytest.mark.parametrize(("formula", "option"), [("x", "--dtype bfloat16"), ("x.bfloat16()", "")])
def test_the_config_tells_the_new_dtype(run, formula, option):
    config = '{"eps": 1e-05, "top": Infinity, "text": {"dtype" : "T"},\r\n "torch_dtype": "T", '
    config += '"ssm_dtype": "float32", "quantization": {"dtype": "int8"}}'
    save_shards("m", weights(1), 2)
    Path("m/config.json").write_bytes(config.replace('"T"', '"float32"').encode())
    run(f"w = {formula}", f"x=m {option} -o out")
    assert Path("out/config.json").read_bytes().decode() == config.replace('"T"', '"bfloat16"')
    assert run("w = x", "x=m -o out").stderr == ""
    assert Path("out/config.json").read_bytes() == Path("m/config.json").read_bytes()


def test_a_folders_own_settings_stay(run):
    put({"m/model.safetensors": weights(1), "m/config.json": '{"dtype": "float32"}'})
    put({"m/tokenizer.json": "base", "m/chat_template.jinja": "base", "m/params.json": "base"})
    put({"out/config.json": '{"dtype": "float32", "mine": 1}', "out/tokenizer.json": "mine"})
    assert "keeps its own config.json, tokenizer" in run("w = x.half()", "x=m -o out").stderr
    assert names_in("out") == names_in("m") - {"chat_template.jinja"}
    assert json.loads(Path("out/config.json").read_text()) == {"dtype": "float16", "mine": 1}
    assert Path("out/tokenizer.json").read_text() == "mine"
    run("w = x", "x=m -o out --force")
    assert all(Path("out", n).read_bytes() == Path("m", n).read_bytes() for n in names_in("m"))


def test_from_pretrained_loads_the_output(run):
    transformers = pytest.importorskip("transformers")
    import torch

    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=64, n_positions=8)
    a, b = transformers.GPT2LMHeadModel(config), transformers.GPT2LMHeadModel(config)
    a.save_pretrained("a", max_shard_size="2KB")
    b.save_pretrained("b", max_shard_size="2KB")
    b.save_pretrained("b")
    for inputs in "a=a b=b", "b=b a=a":
        run("w = (a + b) / 2", f"{inputs} --dtype bfloat16 -o out")
        merged = transformers.AutoModelForCausalLM.from_pretrained("out").state_dict()
        wanted = {k: ((v + b.state_dict()[k]) / 2).bfloat16() for k, v in a.state_dict().items()}
        torch.testing.assert_close(merged, wanted, rtol=0, atol=0)


# ---- Choosing tensors ----


@pytest.fixture
def pair(wick):
    put({"a.safetensors": weights(1, ["h.0.w", "h.1.w", "head", "ids"])})
    put({"b.safetensors": weights(3, ["h.0.w", "h.1.w", "extra"]) | {"head": np.ones(5, "f4")}})
    return "a=a.safetensors b=b.safetensors"


@pytest.mark.parametrize(
    ("options", "target", "wanted"),
    [
        ("--only h.*", "o.safetensors", {"h.0.w": 2, "h.1.w": 2}),
        ("--only h.* --except *.1.?", "o.safetensors", {"h.0.w": 2}),
        ("--only h.[1-9].w", "o/", {"h.0.w": 1, "h.1.w": 2, "head": 1, "ids": 1}),
        ("--except [ie]* --except head --rest drop", "o/", {"h.0.w": 2, "h.1.w": 2}),
        ("--only *0.w --rest keep", "o.safetensors", {"h.0.w": 2, "h.1.w": 1, "head": 1, "ids": 1}),
        ("--only *0.w", "a.safetensors", {"h.0.w": 2, "h.1.w": 1, "head": 1, "ids": 1}),
    ],
)
def test_only_and_except(run, read, pair, options, target, wanted):
    run("w = (a + b) / 2", f"{pair} {options} -o {target}")
    assert read(target) == wanted


def test_in_place_the_rest_stays_as_it_was(run, read):
    put({"base/model.safetensors": weights(1), "tuned/model.safetensors": weights(3)})
    run("w = (p + q) / 2", "p=base q=tuned --except b -o tuned")
    assert read("tuned") == {"a": 2, "b": 3}


def test_dropped_shards_leave_no_gap(run):
    save_shards("m", weights(1, "abc"), 3)
    run("w = x", "x=m --except b --rest drop -o out")
    assert names_in("out") == {INDEX, *(f"model-0000{n}-of-00002.safetensors" for n in (1, 2))}


def test_totals_are_of_the_chosen(run, pair):
    assert printed(run("t = total(b - a)", f"{pair} --only h.*")) == {"t": 8}


def test_globs_that_choose_nothing(run, refused, pair):
    assert "--except GLOB" in refused("w = a + b", pair)
    assert "'w' matches no tensor" in refused("w = a + b", f"{pair} --only w")
    assert "leave no tensor" in refused("w = a + b", f"{pair} --except *")
    assert "'w' matches no tensor" in run("w = a", "a=a.safetensors --except w").stderr
    assert "no input is one" in refused("w = a", "a=1 --only *", status=2)


@pytest.mark.parametrize("shape", [(1, 2), (2,), ()])
def test_shapes_must_agree(run, refused, shape):
    put({"a.safetensors": {"w": np.ones((3, 2))}, "b.safetensors": {"w": np.ones(shape)}})
    inputs = "a=a.safetensors b=b.safetensors"
    assert f"w: [3, 2] in a.safetensors, and {list(shape)} in b" in refused("y = a + b", inputs)
    assert printed(run("y = a + b", f"{inputs} --broadcast")) == {"w": [[2, 2]] * 3}


# ---- Paths ----


@pytest.mark.parametrize("target", ["lr=0.1/y.npy", "y=2/y.npy", "lr=0.1.npy", "run-a=b.npy"])
def test_paths_with_an_equals_sign(wick, target):
    put({"lr=0.1/f.txt": "y = x * k", "y=2/other": ""})
    np.save("lr=0.1/x.npy", np.ones(2))
    wick("run", "k=\N{MINUS SIGN}2", "lr=0.1/f.txt", "x=lr=0.1/x.npy", "-o", target)
    assert np.load(target).tolist() == [-2, -2]


def test_the_home_folder(run, tmp_path):
    put({"home/x.safetensors": weights(1)})
    settings = os.environ | {"HOME": str(tmp_path / "home")}
    run("w = x", "x=~/x.safetensors -o w=~/Llama-3.1", env=settings)
    assert values(load_shards("home/Llama-3.1")) == {"a": 1, "b": 1}
