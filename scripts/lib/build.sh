# shellcheck shell=bash
# Configuring and building, for scripts that have set `root` to the project's folder.

# What is downloaded, or built from others' sources, is kept outside the checkout for the next one.
# shellcheck disable=SC2034
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/tensorbroker

# So that builds in other copies of the checkout, such as pip's, find these objects in ccache.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-${root:?}}

# As many jobs as there are cores, and at most one for each GiB: a file with gRPC needs that.
build_jobs() {
  local cores gibibytes
  cores=$(nproc)
  gibibytes=$(awk '/^MemTotal:/ { print int($2 / 1048576 + 0.5) }' /proc/meminfo)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((gibibytes < 1 ? 1 : gibibytes < cores ? gibibytes : cores))}"
}

# configure DIRECTORY [CMAKE_OPTION...]
configure() {
  local generator=(-G Ninja)
  [[ ! -e $1/CMakeCache.txt ]] || generator=()
  cmake -S "${root:?}" -B "$1" "${generator[@]}" --log-level=WARNING "${@:2}" >&2
}

# As configure, for scripts that do not install the tests' packages: a new folder gets no tests.
configure_for_use() {
  local options=()
  [[ -e $1/CMakeCache.txt ]] || options=(-DTENSORBROKER_TESTS=OFF)
  configure "$@" "${options[@]}"
}

# build DIRECTORY [TARGET...]
build() {
  local targets=("${@:2}")
  cmake --build "$1" -j "$(build_jobs)" --target "${targets[@]:-all}" >&2
}
