#!/bin/sh
# Runs libFuzzer under ASan and UBSan: `fuzz.sh FOLDER SECONDS [TARGET...]`. The targets are `formats`
# (formulas, IR and logs), `files` (npy, safetensors and an index), `fatbin`, `service` (a client's
# frames and requests), `wire` (segments, greetings and joinings) and `host` (a guest's descriptors,
# memory and saved answers). Their first inputs need nvcc, NumPy and safetensors.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
cd "$1"
seconds=$2
shift 2
[ $# -gt 0 ] || set -- formats files fatbin service wire host

# A plan that breaks the compiler's own rules is a finding too.
export WICK_VERIFY=1

quietly=$root/tools/quietly.sh
"$quietly" cmake -S "$root" -B . -G Ninja -DWICK_FUZZ=ON -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_COMPILER="$(command -v clang-14 || command -v clang)" -DCMAKE_C_FLAGS=-O1 \
    -DWICK_SANITIZE=fuzzer-no-link,address,undefined

seed() {
    name=corpus/fatbin/$1
    shift
    [ -f "$name" ] || nvcc -DWORDS=2 -DLAUNCH=launch "$@" "$root/tests/tools/cli/kernels/twin.cu" -o "$name"
}

seed_formats() {
    sed -n '/<GRAPH_EXPORT>/,/<.GRAPH_EXPORT>/{s/, scope.*//;p}' "$root/samples/llama.log" |
        (cd corpus/formats && csplit -sz - '/<GRAPH_EXPORT>/' '{*}')
    sed '/GRAPH_EXPORT/d; s/^[^]]*] //' corpus/formats/xx00 >corpus/formats/ir
    echo "h = layer_norm(x[1:, None] + r, [8], eps=1e-5); p -= h.to(half); return h.T" >corpus/formats/formula
    sed -n 's/^[A-Z]*(\([a-z_0-9]*\),.*/"\1"/p' "$root"/src/compiler/graph/*.def >formats.words
}

seed_files() {
    python - <<'PYTHON'
import json, numpy as np, safetensors.numpy
tensors = {"a": np.ones((2, 3), np.float32), "b": np.array(1, np.int8)}
for path in ("shard.safetensors", "corpus/files/a.safetensors"):
    safetensors.numpy.save_file(tensors, path, {"format": "pt"})
json.dump({"weight_map": dict.fromkeys(tensors, "shard.safetensors")}, open("corpus/files/a.json", "w"))
np.save("corpus/files/a.npy", np.ones((2, 3), ">c8").T)
PYTHON
}

seed_service() { :; }

seed_host() { :; }

# A whole greeting, and a segment that holds a heartbeat.
seed_wire() {
    { printf '\002\120'; head -c 76 /dev/zero; printf '\241\0\0\0\024'; head -c 31 /dev/zero; } >corpus/wire/greeting
}

seed_fatbin() {
    seed a.cubin -cubin -arch=sm_90a
    seed a.ptx -ptx -arch=sm_80
    seed plain.fatbin -fatbin -arch=sm_80 -no-compress
    seed lz4.fatbin -fatbin -arch=sm_80 -Xfatbin -compress-all --compress-mode=speed
    seed a_relocatable_object.o -dc -arch=sm_100
    (cd corpus/fatbin && ar rc a.a a_relocatable_object.o a.ptx)
}

for target in "$@"; do
    "$quietly" cmake --build . --target "fuzz_$target"
    mkdir -p "corpus/$target"
    printf '%s\n' '"\x00"' >"$target.words"
    "seed_$target"
    echo "Fuzzing $target for $seconds seconds"
    "$quietly" "./fuzz_$target" "corpus/$target" -dict="$target.words" -max_total_time="$seconds" \
        -timeout=10 -malloc_limit_mb=300
done
