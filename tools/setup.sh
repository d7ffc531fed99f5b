#!/bin/sh
# Installs the Debian or Ubuntu packages that are missing: `setup.sh` for what `pip install .`
# needs, or any of `build`, `python`, `test`, `bench` and `fuzz`.
set -eu

build="gcc libc6-dev cmake ninja-build libssl-dev libjansson-dev liblz4-dev libzstd-dev"
build="$build libiberty-dev libxxhash-dev"
python="python3 python3-dev python3-venv"
test="g++ pkg-config xz-utils libcmocka-dev clang-format-14 clang-tidy-14"
# A node that came by other means will do.
command -v node >/dev/null || test="$test nodejs"
fuzz="clang-14 libclang-rt-14-dev"

if ! command -v dpkg-query >/dev/null; then
    echo "Not Debian or Ubuntu. wick needs the equivalents of: $build; for Python: $python; for tests: $test" >&2
    exit 0
fi

[ $# -gt 0 ] || set -- build python
missing=""
for group in "$@"; do
    case $group in
    build) packages=$build ;;
    python) packages=$python ;;
    test) packages=$test ;;
    bench) packages=time ;;
    *) packages=$fuzz ;;
    esac
    for package in $packages; do
        dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed ||
            missing="$missing $package"
    done
done
[ -n "$missing" ] || exit 0

echo "Installing:$missing" >&2
as_root=""
[ "$(id -u)" = 0 ] || as_root=sudo
$as_root apt-get update -qq
# The sources are held to version 14. Where that is gone, the distribution's own has to do.
apt-cache show clang-tidy-14 >/dev/null 2>&1 || missing=$(echo "$missing" | sed 's/-14//g')
# shellcheck disable=SC2086 # The names are separate words.
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
