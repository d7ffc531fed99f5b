#!/bin/sh
# Runs every linter. The argument is a build folder that was configured with the tests.
set -eu

format=$(command -v clang-format-14 || command -v clang-format)
tidy=$(command -v clang-tidy-14 || command -v clang-tidy)

find include src tests bench samples -name '*.[ch]' -print0 | xargs -0 "$format" --dry-run --Werror
ruff format --check .
ruff check .
mypy

# The interpreter's instructions are built six times, and one of those builds is enough to check.
mkdir -p "$1/lint"
python - "$1" <<'PYTHON'
import json, sys
entries = json.load(open(f"{sys.argv[1]}/compile_commands.json"))
once = {entry["file"]: entry for entry in entries}
for entry in once.values():
    entry["command"] = entry["command"].replace("-Wshadow=local", "-Wshadow")
    entry["command"] = entry["command"].replace("-fno-fat-lto-objects", "")
json.dump(list(once.values()), open(f"{sys.argv[1]}/lint/compile_commands.json", "w"))
PYTHON
find src tests bench samples -name '*.c' -print0 |
    xargs -0 -n 4 -P "$(nproc)" "$tidy" --quiet -p "$1/lint" --extra-arg=-fno-caret-diagnostics
