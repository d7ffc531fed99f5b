#!/bin/sh
# Runs libFuzzer under ASan and UBSan: `fuzz.sh FOLDER SECONDS [TARGET...]`. The targets are `fatbin`,
# which needs nvcc on the PATH, and `worker`, which decodes and serves a client's requests.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
cd "$1"
seconds=$2
shift 2
[ $# -gt 0 ] || set -- fatbin worker

cmake -S "$root" -B . -G Ninja --log-level=WARNING -DWICK_FUZZ=ON -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_COMPILER="$(command -v clang-14 || command -v clang)" -DCMAKE_C_FLAGS=-O1 \
    -DWICK_SANITIZE=fuzzer-no-link,address,undefined

seed() {
    name=corpus/fatbin/$1
    shift
    [ -f "$name" ] || nvcc -DWORDS=2 -DLAUNCH=launch "$@" "$root/tests/cli/kernels/twin.cu" -o "$name"
}

seed_fatbins() {
    seed a.cubin -cubin -arch=sm_90a
    seed a.ptx -ptx -arch=sm_80
    seed plain.fatbin -fatbin -arch=sm_80 -no-compress
    seed lz4.fatbin -fatbin -arch=sm_80 -Xfatbin -compress-all --compress-mode=speed
    seed a_relocatable_object.o -dc -arch=sm_100
    (cd corpus/fatbin && ar rc a.a a_relocatable_object.o a.ptx)
}

for target in "$@"; do
    cmake --build . --target "fuzz_$target"
    mkdir -p "corpus/$target"
    [ "$target" != fatbin ] || seed_fatbins
    "./fuzz_$target" "corpus/$target" -max_total_time="$seconds" -timeout=10 -malloc_limit_mb=300
done
