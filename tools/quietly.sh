#!/bin/bash
# `quietly.sh COMMAND...` runs a command, and prints its output only if it fails. Meanwhile a
# terminal shows the latest line of that output, each in the place of the last.
set -u

log=$(mktemp) || exit
trap 'rm -f "$log"' EXIT

show_latest_line() {
    if [ ! -t 2 ] || [ "${TERM:-dumb}" = dumb ]; then
        cat >/dev/null
        return
    fi
    local erase=$'\r\e[K' columns line
    read -r _ columns < <(stty size <&2)
    [ "${columns:-0}" -gt 0 ] || columns=80
    while IFS= read -r line; do
        # A line that wrapped could not be erased.
        printf '%s%s' "$erase" "${line:0:columns-1}" >&2
    done
    printf '%s' "$erase" >&2
}

"$@" 2>&1 | tee "$log" | show_latest_line
status=${PIPESTATUS[0]}
if [ "$status" != 0 ]; then
    # Ninja's line for each step that succeeded would bury the error.
    grep -av '^\[[0-9]*/[0-9]*\] ' "$log" >&2
fi
exit "$status"
