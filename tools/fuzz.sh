#!/bin/sh
# Fuzzes the fatbin reader under ASan and UBSan: `fuzz.sh FOLDER SECONDS`. It needs nvcc on the PATH.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1/corpus"
cd "$1"
clang=$(command -v clang-14 || command -v clang)
"$clang" -std=gnu11 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -D_GNU_SOURCE -DWICK_FUZZ -I"$root/include" -I"$root/src" -I"$root/tests" \
    -isystem "$root/third_party/dlpack" "$root"/src/base/*.c "$root"/src/fatbin/*.c \
    "$root/tests/fatbin/exercise.c" -llz4 -lzstd -lm -o fuzz-fatbin

seed() {
    name=$1
    shift
    [ -f "corpus/$name" ] ||
        nvcc -DWORDS=2 -DLAUNCH=launch "$@" "$root/tests/cli/kernels/twin.cu" -o "corpus/$name"
}
seed a.cubin -cubin -arch=sm_90a
seed a.ptx -ptx -arch=sm_80
seed plain.fatbin -fatbin -arch=sm_80 -no-compress
seed lz4.fatbin -fatbin -arch=sm_80 -Xfatbin -compress-all --compress-mode=speed
seed a_relocatable_object.o -dc -arch=sm_100
ar rc corpus/a.a corpus/a_relocatable_object.o corpus/a.ptx

exec ./fuzz-fatbin -max_total_time="$2" -timeout=5 -malloc_limit_mb=300 corpus
