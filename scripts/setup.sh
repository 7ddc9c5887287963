#!/usr/bin/env bash
# Installs what is missing, and is quick when nothing is.
#
#   scripts/setup.sh toolchain   compilers and libraries; writes .toolchain/env.sh
#   scripts/setup.sh wheel       the same, for pip: it changes nothing outside the checkout
#   scripts/setup.sh python      the same, and the Python tools in .venv/
#   scripts/setup.sh lint        the same, and clang-format and clang-tidy
#   scripts/setup.sh fuzz        the toolchain, and libFuzzer and the sanitizers
#   scripts/setup.sh torch       PyTorch for the CPU in .toolchain/torch/, if it can be had
#   scripts/setup.sh browser     a headless Chromium for the tests of `kb report`, likewise
#
# KB_TOOLCHAIN=debian or conda overrides the choice between the two sources.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/.toolchain
prefix=$home/conda

debian_packages=(ca-certificates ccache clang-22 cmake libgtest-dev libmlir-22-dev
  libsqlite3-dev libzstd-dev lld-22 llvm-22-dev llvm-22-tools mlir-22-tools ninja-build
  nlohmann-json3-dev patchelf python3 python3-venv xz-utils zlib1g-dev)
debian_lint_packages=(clang-format-22 clang-tidy-22 git)

llvm_version=22.1.0
mlir_file=mlir-$llvm_version-hea31c11_0.conda
# Later builds of SQLite depend on ICU, which would add 10 MiB to the bundle.
conda_packages=(ccache "clangxx=$llvm_version" cmake gtest "libsqlite<3.50" "lld=$llvm_version"
  "llvmdev=$llvm_version" ninja nlohmann_json patchelf pip python=3.12 xz zlib zstd)

# PyPI's wheel needs 4 GiB of CUDA libraries, and this build about 200 MiB.
torch_packages=(jsonschema ml_dtypes numpy pytest python=3.12 "pytorch=2.13.*=cpu_generic*"
  transformers=5.17)

cuda_wheels=(nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88)

say() { echo "setup: $*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }

debian_has() {
  have dpkg-query &&
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" -ge $# ]
}

debian_install() {
  debian_has "$@" && return
  [ -z "${leave_system:-}" ] && [ "$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release || return 1
  say "installing Debian's packages"
  apt-get update -qq || say "some package lists could not be updated"
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

download() {
  if have curl; then curl -fsSL --retry 3 "$1"
  elif have wget; then wget -qO- "$1"
  else python3 -c 'import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(sys.argv[1]).read())' "$1"
  fi
}

channel_alias() {
  local alias=${MAMBA_CHANNEL_ALIAS:-${CONDA_CHANNEL_ALIAS:-}} file
  for file in "${CONDARC:-}" ~/.mambarc ~/.condarc /etc/conda/.condarc; do
    if [ -z "$alias" ] && [ -r "$file" ]; then
      alias=$(sed -nE "s/^channel_alias:[ \"']*([^ \"']+).*/\1/p" "$file")
    fi
  done
  echo "${alias%/}"
}

# From the user's conda mirror if there is one, else from its makers' releases.
fetch_micromamba() {
  local platform=linux-64 alias
  [ "$(uname -m)" = x86_64 ] || platform=linux-$(uname -m)
  alias=$(channel_alias)
  say "downloading micromamba"
  mkdir -p "$home/bin"
  if [ -n "$alias" ]; then
    download "$alias/conda-forge/$platform/micromamba-2.9.0-0.tar.bz2" | tar -xjO bin/micromamba
  else
    download "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform"
  fi >"$home/bin/partial" ||
    die "micromamba could not be downloaded: put it, mamba or conda on PATH, or set CONDA_CHANNEL_ALIAS"
  chmod +x "$home/bin/partial"
  mv "$home/bin/partial" "$home/bin/micromamba"
}

# conda_run create|install PACKAGE...
conda_run() {
  local client
  for client in micromamba mamba conda "$home/bin/micromamba" ""; do
    have "$client" && break
  done
  if [ -z "$client" ]; then
    fetch_micromamba
    client=$home/bin/micromamba
  fi
  CONDA_PKGS_DIRS=${CONDA_PKGS_DIRS:-$home/packages} "$client" "$1" --quiet --yes \
    --prefix "$prefix" --override-channels --channel conda-forge "${@:2}" >&2
}

conda_install() {
  local wanted="${conda_packages[*]} $mlir_file" channel
  [ "$(cat "$prefix/installed" 2>/dev/null)" = "$wanted" ] && return
  say "installing the toolchain from conda-forge into $prefix"
  rm -rf "$prefix"
  conda_run create "${conda_packages[@]}"
  # Named as a file, MLIR comes without its shared library, which kb never loads
  # and some mirrors lack. It is fetched from wherever LLVM came from.
  channel=$("$prefix/bin/python" -c \
    'import json, sys; print(json.load(open(sys.argv[1]))["url"].rpartition("/")[0])' \
    "$prefix"/conda-meta/llvmdev-*.json)
  conda_run install "$channel/$mlir_file" || conda_run install "mlir=$llvm_version"
  echo "$wanted" >"$prefix/installed"
}

# Once conda-forge is in use it stays so, since the build folder points into it.
choose_toolchain() {
  toolchain=${KB_TOOLCHAIN:-}
  [ -z "$toolchain" ] && [ -e "$prefix/installed" ] && toolchain=conda
  case $toolchain in
    conda) ;;
    debian) debian_install "${debian_packages[@]}" ||
      die "as root, run: apt-get install ${debian_packages[*]}" ;;
    "") if debian_install "${debian_packages[@]}"; then toolchain=debian; else toolchain=conda; fi ;;
    *) die "KB_TOOLCHAIN is '$toolchain', must be 'debian' or 'conda'" ;;
  esac
}

# write_env LLVM_PREFIX CC CXX
write_env() {
  printf 'export PATH=%q:"$PATH" CMAKE_PREFIX_PATH=%q CC=%q CXX=%q\n' "$1/bin" "$@" >"$home/env.$$"
  mv "$home/env.$$" "$home/env.sh"
}

make_venv() {
  "$root/.venv/bin/python" -c 'import pip' 2>/dev/null || "$python" -m venv --clear "$root/.venv"
}

# The same places as cmake/CudaTools.cmake. The tests need a ptxas that knows the newest GPU.
has_cuda_tools() {
  local folder ptxas
  ptxas=$(readlink -f "$(command -v ptxas)") || true
  for folder in "${CUDA_HOME:-}" "${CUDA_PATH:-}" "$home/cuda/nvidia/cu13" "${ptxas%/bin/ptxas}" \
    /usr/local/cuda /opt/cuda; do
    [ -e "$folder/nvvm/libdevice/libdevice.10.bc" ] &&
      [[ $("$folder/bin/ptxas" --help 2>/dev/null) == *sm_120* ]] && return
  done
  return 1
}

setup_toolchain() {
  mkdir -p "$home"
  choose_toolchain
  if [ "$toolchain" = debian ]; then
    python=/usr/bin/python3
    write_env /usr/lib/llvm-22 /usr/bin/clang-22 /usr/bin/clang++-22
  else
    conda_install
    python=$prefix/bin/python
    write_env "$prefix" "$prefix/bin/clang" "$prefix/bin/clang++"
  fi
  if ! has_cuda_tools; then
    say "installing ptxas and libdevice from NVIDIA's wheels"
    make_venv
    "$root/.venv/bin/python" -m pip install --quiet --no-deps --upgrade --target "$home/cuda" \
      "${cuda_wheels[@]}"
  fi
}

setup_python() {
  make_venv
  cmp -s "$root/scripts/requirements.txt" "$root/.venv/requirements.txt" && return
  say "installing the Python tools into .venv/"
  "$root/.venv/bin/python" -m pip install --quiet -r "$root/scripts/requirements.txt"
  cp "$root/scripts/requirements.txt" "$root/.venv/"
}

setup_lint() {
  if [ "$toolchain" = debian ]; then
    debian_install "${debian_lint_packages[@]}" ||
      die "as root, run: apt-get install ${debian_lint_packages[*]}"
  elif [ ! -x "$prefix/bin/clang-tidy" ] || [ ! -x "$prefix/bin/clang-format" ]; then
    conda_run install "clang-format=$llvm_version" "clang-tools=$llvm_version"
  fi
}

setup_fuzz() {
  if [ "$toolchain" = debian ]; then
    debian_install libclang-rt-22-dev || die "as root, run: apt-get install libclang-rt-22-dev"
  elif ! compgen -G "$prefix/conda-meta/compiler-rt-[0-9]*" >/dev/null; then
    conda_run install "compiler-rt=$llvm_version"
  fi
}

# The tests that need it skip without it.
setup_torch() {
  local prefix=$home/torch
  [ -n "${KB_TORCH_PYTHON+set}" ] && return
  [ "$(cat "$prefix/installed" 2>/dev/null)" = "${torch_packages[*]}" ] && return
  say "installing PyTorch from conda-forge into $prefix"
  rm -rf "$prefix"
  if (conda_run create "${torch_packages[@]}"); then
    echo "${torch_packages[*]}" >"$prefix/installed"
  else
    rm -rf "$prefix"
    say "PyTorch could not be installed, so the tests that need it will be skipped"
  fi
}

setup_browser() {
  have chromium-headless-shell || have chromium ||
    debian_install chromium-headless-shell fonts-dejavu-core ||
    say "Chromium could not be installed, so the tests in a browser will be skipped"
}

case ${1:-} in
  browser) setup_browser ;;
  torch) setup_torch ;;
  toolchain) setup_toolchain ;;
  wheel) leave_system=1; setup_toolchain ;;
  python) setup_toolchain; setup_python ;;
  fuzz) setup_toolchain; setup_fuzz ;;
  lint) setup_toolchain; setup_python; setup_lint ;;
  *) die "usage: $0 toolchain|wheel|python|lint|fuzz|torch|browser" ;;
esac
