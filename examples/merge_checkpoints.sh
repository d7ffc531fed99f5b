#!/bin/sh
# Blends two checkpoints of one architecture, and says how far the blend is from each.
#
#     merge_checkpoints.sh FIRST SECOND OUT.safetensors [SHARE_OF_SECOND]
#
# Each is a safetensors file or a folder of shards, and may be far larger than memory.
set -eu

wick run -e 'w = lerp(a, b, t)' a="$1" b="$2" t="${4:-0.5}" -o "$3"
wick run -e 'first = total_norm(w - a); second = total_norm(w - b); return first, second' w="$3" a="$1" b="$2"
