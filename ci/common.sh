# shellcheck shell=bash
# What the scripts in ci/ share. Sourcing this moves to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# ci/setup puts here what the machine's own packages cannot give.
tools=$PWD/.tools
export PATH="$tools/python/bin:$PATH"

# build PRESET [TARGET...]; QUANTCHECK_WERROR and QUANTCHECK_BATCH_SIZE set the CMake options of those names.
build() {
  local preset=$1
  shift
  cmake --preset "$preset" --log-level=WARNING ${QUANTCHECK_WERROR:+"-DQUANTCHECK_WERROR=$QUANTCHECK_WERROR"} \
    ${QUANTCHECK_BATCH_SIZE:+"-DQUANTCHECK_BATCH_SIZE=$QUANTCHECK_BATCH_SIZE"}
  cmake --build --preset "$preset" --parallel "$(nproc)" ${1:+--target "$@"}
}

# cuda_programs BUILD: the folder of the nvcc that a build uses.
cuda_programs() { dirname "$(readlink -f "$(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' "$1/CMakeCache.txt")")"; }

# A regular expression for the tests that CI leaves to ci/full.
slow_tests() { sed -e '/^#/d' -e '/^$/d' ci/slow-tests.txt | paste --serial --delimiters='|'; }

# For scripts whose `parts` lists their functions part_NAME.
require_parts() {
  local part
  for part in "$@"; do
    # shellcheck disable=SC2154
    declare -F "part_$part" >/dev/null || { echo "usage: $0 [${parts[*]}]" >&2 && exit 2; }
  done
}
