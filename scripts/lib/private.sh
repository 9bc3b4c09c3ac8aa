# shellcheck shell=bash
# Private copies of Protobuf lite and Abseil, for the libraries to hide inside themselves. A shared
# Protobuf has no symbol versions, so a program's own copy would take the library's calls. Debian's
# static archives are not position-independent, so these are built from its source packages.
# Scripts source this after packages.sh and build.sh.

# build_archives SOURCE TARGETS [CMAKE_OPTION...]: builds them into SOURCE.build.
build_archives() {
  local targets
  read -ra targets <<<"$2"
  cmake -S "$1" -B "$1.build" -G Ninja --log-level=ERROR -Wno-dev -Wno-deprecated \
    --no-warn-unused-cli -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
    -DCMAKE_CXX_FLAGS='-O2 -DNDEBUG -w -ffunction-sections -fdata-sections' "${@:3}" >/dev/null
  build "$1.build" "${targets[@]}"
}

# private_archives ARCHITECTURE [CMAKE_OPTION...]: prints the folder for
# TENSORBROKER_PRIVATE_ARCHIVES, and fills it unless that was done for these versions.
private_archives() (
  set -e
  architecture=$1
  versions=$(dpkg-query -W -f '-${Version}' {libprotobuf-dev,libabsl-dev}:"$architecture")
  folder=${CACHE:?}/private/$architecture${versions//:/.}
  echo "$folder"
  [[ ! -d $folder ]] || exit 0
  exec >&2
  echo "Building private copies of Protobuf lite and Abseil in $folder"
  install_missing dpkg-dev
  mkdir -p "${folder%/*}"
  work=$(mktemp -d "$folder.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  mkdir -m 755 "$work/archives"

  fetch_source libprotobuf-dev "$work/protobuf" "$(origins_of libprotobuf-dev)"
  build_archives "$work/protobuf/cmake" libprotobuf-lite -Dprotobuf_BUILD_TESTS=OFF "${@:2}"
  cp "$work/protobuf/cmake.build/libprotobuf-lite.a" "$work/archives"

  fetch_source libabsl-dev "$work/abseil" "$(origins_of libabsl-dev)"
  build_archives "$work/abseil" "hash raw_hash_set statusor time" -DCMAKE_CXX_STANDARD=17 -DBUILD_TESTING=OFF \
    -DABSL_ENABLE_INSTALL=ON "${@:2}"
  cd "$work" # ar's scripts cannot quote a path.
  {
    echo create archives/libabsl.a
    find abseil.build -name 'libabsl_*.a' -printf 'addlib %p\n'
    echo save
  } | ar -M
  mv -T "$work/archives" "$folder"
)
