#!/bin/sh
# Runs the linters that take seconds. tools/tidy.sh runs clang-tidy, which takes minutes.
set -eu

format=$(command -v clang-format-14 || command -v clang-format)

find include src tests bench examples -regex '.*\.\([ch]\|cpp\)' -print0 | xargs -0 "$format" --dry-run --Werror
ruff format --check .
ruff check .
mypy
