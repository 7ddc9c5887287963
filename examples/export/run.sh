#!/usr/bin/env bash
# Builds and runs the example where there is no CMake.
#
#   run.sh KB_RUN BUILD_FOLDER [FLAGS OF kb-run...]
set -euo pipefail

here=$(dirname "$0")
kb_run=${1:?give the path of kb-run}
build=${2:?give a folder to build in}
shift 2

"$kb_run" "$here/model.mlir" --export "$build" "$@"
for name in layer keep; do
  "${CC:-cc}" -std=c11 -c "$build/kbx_$name.c" -o "$build/$name.o"
done
"${CXX:-c++}" -std=c++17 -I "$build" "$here/main.cpp" "$build"/{layer,keep}.o -ldl -o "$build/example"
"$build/example"
