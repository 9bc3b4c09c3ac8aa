# shellcheck shell=bash
# conda-forge's current compiler and C++ libraries, for scripts that have sourced build.sh.

# Prints the environment's folder, and makes it the first time.
conda_prefix() {
  local prefix=${CACHE:?}/conda
  # Root's tests run the daemon as another user, who cannot reach root's home.
  ((EUID != 0)) || prefix=/var/cache/tensorbroker-conda
  [[ -e $prefix/complete ]] || {
    micromamba create --yes --prefix "$prefix" --channel conda-forge cxx-compiler libabseil \
      libgrpc libprotobuf >&2 && touch "$prefix/complete"
  } || return
  echo "$prefix"
}
