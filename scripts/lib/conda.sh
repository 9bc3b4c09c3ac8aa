# shellcheck shell=bash
# conda-forge's current compiler and C++ libraries, for scripts that have sourced build.sh.

# Prints the environment's folder, and makes it unless it has these packages.
conda_prefix() {
  # Debian's libzip would load Debian's OpenSSL into tbctl, which is too old for this gRPC.
  local packages=(cxx-compiler libabseil libgrpc libprotobuf libzip)
  local prefix=${CACHE:?}/conda
  # Root's tests run the daemon as another user, who cannot reach root's home.
  ((EUID != 0)) || prefix=/var/cache/tensorbroker-conda
  grep -qsxF "${packages[*]}" "$prefix/complete" || {
    micromamba create --yes --prefix "$prefix" --channel conda-forge "${packages[@]}" >&2 &&
      echo "${packages[*]}" >"$prefix/complete"
  } || return
  echo "$prefix"
}
