#!/usr/bin/env bash
# Packs a finished build as BUILD/kb-bundle.tar.xz, for a host with only a GPU driver.
#
#   scripts/bundle.sh [BUILD [XZ_LEVEL]]
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
build=$(cd "${1:-$root/build}" && pwd)
level=${2:-6}
limit_mib=30

stage=$(mktemp -d "$build/bundle.XXXXXX")
trap 'rm -rf "$stage"' EXIT
top=$stage/kb
mkdir -p "$top/python"
for component in core vendored; do
  cmake --install "$build" --prefix "$top" --component $component --strip >/dev/null
done
cp -r "$root"/{cases,examples} "$top/"
cp -r "$root"/python/{kb,kb_bench} "$top/python/"

archive=$build/kb-bundle.tar.xz
tar -C "$stage" --owner=0 --group=0 --exclude=__pycache__ -c kb | xz "-$level" -T0 >"$stage/archive"
mv "$stage/archive" "$archive"

size_kib=$(($(stat -c %s "$archive") / 1024))
echo "$archive: $size_kib KiB"
if ((size_kib >= limit_mib * 1024)); then
  echo "error: the bundle must be under $limit_mib MiB; try a higher XZ_LEVEL" >&2
  exit 1
fi
