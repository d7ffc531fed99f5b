#!/bin/sh
# Runs clang-tidy: `tidy.sh BUILD [PATH...]`, where BUILD is a build folder that was configured with
# the tests. It checks the C files at or under the paths, or else all of them.
set -eu

tidy=$(command -v clang-tidy-14 || command -v clang-tidy)
build=$1
shift
[ $# -gt 0 ] || set -- src tests bench examples

# The interpreter's instructions and the stand-ins are built many times, and one build is enough.
mkdir -p "$build/lint"
python - "$build" <<'PYTHON'
import glob, json, os, sys, sysconfig
entries = json.load(open(f"{sys.argv[1]}/compile_commands.json"))
once = {entry["file"]: entry for entry in entries}
for entry in once.values():
    entry["command"] = entry["command"].replace("-Wshadow=local", "-Wshadow")
    entry["command"] = entry["command"].replace("-fno-fat-lto-objects", "").replace("-fno-ipa-ra", "")
# The tests build their double of NVIDIA's libraries themselves, against the wheels' headers.
wheels = sysconfig.get_path("purelib") + "/nvidia"
headers = ["-isystem" + wheels + "/cu13/include", "-isystem" + wheels + "/cudnn/include",
           "-isystem" + wheels + "/nccl/include", "-D_GNU_SOURCE",
           "-isystem" + os.path.abspath("third_party/dlpack"), "-I" + os.path.abspath("include"),
           "-I" + os.path.abspath("src")]
for file in glob.glob(os.path.abspath("tests/forward/double/*.c")):
    once[file] = {"directory": entries[0]["directory"], "file": file, "arguments": ["cc", *headers, file]}
json.dump(list(once.values()), open(f"{sys.argv[1]}/lint/compile_commands.json", "w"))
PYTHON
find "$@" -name '*.c' -print0 |
    xargs -0 -n 4 -P "$(nproc)" "$tidy" --quiet -p "$build/lint" --extra-arg=-fno-caret-diagnostics
