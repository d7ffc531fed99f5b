"""Inputs for the tests, made without wick."""

import json
import struct
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

INDEX = "model.safetensors.index.json"


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def model(seed):
    return {
        "conv.weight": noise(4, 3, 2, 2, seed=seed),
        "bn.bias": noise(5, seed=seed + 1, dtype=np.float16),
        "bn.num_batches_tracked": np.array(2**40 + 1 + seed),
        "mask": np.array([True, seed == 0]),
        "scale": noise(seed=seed + 2),
        "unused": noise(0, 3),
    }


def save_shards(folder, tensors, shard_count, index=INDEX, stem="model"):
    Path(folder).mkdir(exist_ok=True, parents=True)
    weight_map = {}
    for n in range(shard_count):
        shard = f"{stem}-{n + 1:05}-of-{shard_count:05}.safetensors"
        names = list(tensors)[n::shard_count]
        save_file({name: tensors[name] for name in names}, f"{folder}/{shard}", {"format": "pt"})
        weight_map |= dict.fromkeys(names, shard)
    if index:
        Path(folder, index).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def load_shards(folder):
    weight_map = json.loads(Path(folder, INDEX).read_text())["weight_map"]
    return {name: load_file(f"{folder}/{shard}")[name] for name, shard in weight_map.items()}


def save_raw(path, entries, misalign=0):
    """Writes `{name: (dtype, shape, data)}`. An integer for the data leaves a hole of that size."""
    header, end = {}, 0
    for name, (dtype, shape, data) in entries.items():
        size = data if isinstance(data, int) else len(data)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        end += size
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8 + misalign)
    with open(path, "wb") as out:
        out.write(struct.pack("<Q", len(encoded)) + encoded)
        for _, _, data in entries.values():
            if isinstance(data, int):
                out.seek(data, 1)
            else:
                out.write(data)
        out.truncate()


def load_raw(path):
    contents = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", contents)[0]
    return {
        name: (entry["dtype"], entry["shape"], contents[start:][slice(*entry["data_offsets"])])
        for name, entry in json.loads(contents[8:start]).items()
        if name != "__metadata__"
    }


def printed(done):
    """The `name = value` lines of a run without -o."""
    lines = (line.split(" = ") for line in done.stdout.splitlines())
    return {name: eval(value, {"inf": np.inf, "nan": np.nan}) for name, value in lines}


def assert_close(got, wanted, tolerance=1e-5):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    tolerance = 2e-3 if got.dtype == np.float16 else tolerance
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
