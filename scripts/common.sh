# shellcheck shell=bash
# What the scripts share: installing missing packages, and configuring a build. Sourcing it enters the project.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

missing=()

# need PACKAGE COMMAND...: notes the package as missing unless the command succeeds.
need() {
  "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

has_asio() {
  g++ -E -x c++ - <<<$'#include <boost/version.hpp>\n#if BOOST_VERSION < 108100\n#error\n#endif'
}

has_static_busybox() { command -v busybox && ! ldd "$(command -v busybox)"; }

need_test_tools() {
  need g++ command -v g++
  need 'meson (>= 1.0)' command -v meson
  need ninja-build command -v ninja
  need python3 command -v python3
  need pkg-config command -v pkg-config
  need 'libcatch2-dev | catch2' pkg-config --exists catch2
  need libcli11-dev pkg-config --exists CLI11
  need 'libboost-dev (>= 1.81) | libboost1.81-dev' has_asio
  need cmake command -v cmake
  need git command -v git
  need spin command -v spin
  need iproute2 command -v ip
  need libucx-dev pkg-config --exists ucx
  need libopenmpi-dev pkg-config --exists ompi-c
  need openmpi-bin command -v mpirun
  need libpmix-dev pkg-config --exists pmix
  need_soft_roce
}

# What scripts/with-soft-roce takes, and what the tests that run in it link.
need_soft_roce() {
  need libibverbs-dev pkg-config --exists libibverbs
  need librdmacm-dev pkg-config --exists librdmacm
  need ibverbs-providers test -f /etc/libibverbs.d/rxe.driver
  [[ $(uname -m) == x86_64 ]] || return 0
  need qemu-system-x86 command -v qemu-system-x86_64
  need busybox-static has_static_busybox
  need xz-utils command -v xz
  need zstd command -v zstd
}

install_missing() {
  ((${#missing[@]})) || return 0
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  echo "Missing packages: ${missing[*]}" >&2
  if ! command -v apt-get >/dev/null || ! command -v "${apt[0]}" >/dev/null; then
    echo "Install them and run this again: doing it for you takes apt-get, and root or sudo." >&2
    exit 1
  fi
  # One broken third-party source fails the update, though the lists that matter have arrived.
  "${apt[@]}" update || true
  "${apt[@]}" satisfy --no-install-recommends "${missing[@]}"
  missing=()
}

# configure DIRECTORY MESON_OPTION...
# Unoptimised, with line tables for back traces and no other debug information: the quickest to compile.
configure() {
  local output
  set -- "$1" -Dtests=true -Dexamples=true -Dbenchmarks=true -Dtools=enabled "-Ducx_prefixes=${UCX_PREFIXES:-}" "${@:2}"
  if [[ ! -f $1/build.ninja ]]; then
    CXXFLAGS="-g1 ${CXXFLAGS:-}" meson setup "$@" --buildtype=plain
  elif ! output=$(meson setup --reconfigure "$@"); then # Finds new files, and rebuilds nothing.
    echo "$output"
    return 1
  fi
}

# combining ARGUMENT...: prints the Meson option that suits a run of all the tests, or of those named.
combining() {
  if [[ $* =~ ^(--build-only)?$ ]]; then echo -Dcombine_tests=true; else echo -Dcombine_tests=false; fi
}

need_sanitizers() {
  need_test_tools
  need clang-19 command -v clang++-19
  need libclang-rt-19-dev compgen -G '/usr/lib/llvm-19/lib/clang/19/lib/*/libclang_rt.asan*'
  need llvm-19 command -v llvm-symbolizer-19
}

need_arm_compiler() { need g++-aarch64-linux-gnu command -v aarch64-linux-gnu-g++; }

need_linters() {
  local tool
  for tool in g++-12 clang-format-19 clang-tidy-19 mypy shellcheck; do
    need "$tool" command -v "$tool"
  done
  need_arm_compiler
}

# configure_sanitized DIRECTORY MESON_OPTION...
configure_sanitized() {
  need_sanitizers
  install_missing
  CXX=clang++-19 CXXFLAGS=-fno-sanitize-recover=all \
    configure "$@" --werror -Db_sanitize=address,undefined -Db_lundef=false
}
