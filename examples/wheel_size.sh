#!/bin/sh
# Shows what makes a CUDA wheel large: the targets and kernels of its largest library.
#
#     wheel_size.sh WHEEL
set -eu

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
python3 -m zipfile -e "$1" "$folder"
cd "$folder"
wick fatbin size "$(find . -name '*.so*' -printf '%s %p\n' | sort -rn | sed -n '1s/^[0-9]* //p')"
