# shellcheck shell=bash
# What comes from conda-forge, for scripts that have sourced build.sh.

# Makes $CACHE/onnxruntime.
prepare_onnxruntime() {
  [[ -e ${CACHE:?}/onnxruntime/lib/libonnxruntime.so ]] ||
    micromamba create --yes --quiet --prefix "$CACHE/onnxruntime" --channel conda-forge \
      'onnxruntime-cpp=*=*cpu'
}

# Puts grpcurl on the PATH.
prepare_grpcurl() {
  ! command -v grpcurl >/dev/null || return 0
  [[ -x ${CACHE:?}/grpcurl/bin/grpcurl ]] ||
    micromamba create --yes --quiet --prefix "$CACHE/grpcurl" --channel conda-forge grpcurl
  PATH=$PATH:$CACHE/grpcurl/bin
}

# Prints the folder of an environment with the current compiler and C++ libraries, and makes it
# unless it has them.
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
