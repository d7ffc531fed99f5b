#!/bin/sh
# Installs the Debian or Ubuntu packages of tools/packages.txt that are missing. The arguments are
# that table's groups. With none, it installs what `pip install .` needs.
set -eu

tools=$(dirname "$0")
[ $# -gt 0 ] || set -- build python
groups=$*

# Prints one column of the groups' rows as a line of words.
column() {
    for group in $groups; do
        grep "^$group " "$tools/packages.txt" | cut -d '|' -f "$1"
    done | xargs
}

for group in $groups; do
    grep -q "^$group " "$tools/packages.txt" || {
        echo "$tools/packages.txt has no group named $group" >&2
        exit 2
    }
done

if ! command -v dpkg-query >/dev/null; then
    echo "Not Debian or Ubuntu, so nothing is installed. On Fedora: sudo dnf install $(column 6)" >&2
    exit 0
fi

missing=""
for package in $(column 5); do
    # A node that came by other means will do.
    if [ "$package" = nodejs ] && command -v node >/dev/null; then
        continue
    fi
    dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing:$missing" >&2
as_root=""
[ "$(id -u)" = 0 ] || as_root=sudo
$as_root "$tools/quietly.sh" apt-get update
# The sources are held to version 14. Where that is gone, the distribution's own has to do.
apt-cache show clang-tidy-14 >/dev/null 2>&1 || missing=$(echo "$missing" | sed 's/-14//g')
# shellcheck disable=SC2086 # The names are separate words.
$as_root env DEBIAN_FRONTEND=noninteractive "$tools/quietly.sh" \
    apt-get install -y --no-install-recommends $missing
