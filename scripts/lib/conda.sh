# shellcheck shell=bash
# conda-forge's current C++ libraries, for scripts that have sourced build.sh.

# Prints the environment's folder, and makes it the first time.
conda_prefix() {
  local prefix=${CACHE:?}/conda
  [[ -e $prefix/complete ]] || {
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge cli11 cxx-compiler \
      gmock gtest libabseil libboost-devel libgrpc libnghttp2 libprotobuf libsystemd zlib >&2 &&
      touch "$prefix/complete"
  } || return
  echo "$prefix"
}
