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
mkdir -p "$top"/{bin,lib,share/kb,python}

strip=$(command -v llvm-strip || command -v strip)
"$strip" -o "$top/bin/kb-run" "$build/bin/kb-run"
"$strip" -o "$top/lib/libkb_runtime.so" "$build/lib/libkb_runtime.so"
cp "$build/share/kb/libdevice.10.bc" "$top/share/kb/"
cp -r "$root/cases" "$top/"
cp -r "$root/python/kb_bench" "$top/python/"

# The host has its own C library, and a C++ library as new as a distribution's.
ldd "$build/bin/kb-run" "$build/lib/libkb_runtime.so" | awk '$2 == "=>" { print $1, $3 }' | sort -u |
  while read -r name path; do
    case $name:$path in
      lib[cm].so.* | libdl.so.* | libpthread.so.* | librt.so.*) ;;
      libstdc++*:/lib* | libstdc++*:/usr/lib* | libgcc_s*:/lib* | libgcc_s*:/usr/lib*) ;;
      *) "$strip" -o "$top/lib/$name" "$path" ;;
    esac
  done

archive=$build/kb-bundle.tar.xz
tar -C "$stage" --owner=0 --group=0 --exclude=__pycache__ -c kb | xz "-$level" -T0 >"$stage/archive"
mv "$stage/archive" "$archive"

size_kib=$(($(stat -c %s "$archive") / 1024))
echo "$archive: $size_kib KiB"
if ((size_kib >= limit_mib * 1024)); then
  echo "error: the bundle must be under $limit_mib MiB; try a higher XZ_LEVEL" >&2
  exit 1
fi
