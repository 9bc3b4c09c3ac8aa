# shellcheck shell=bash
# Release 0.1.0, built from this repository's history. Scripts source this after packages.sh and
# build.sh. That release builds on Debian 12 only.

RELEASED_COMMIT=ea10637

has_released_commit() { git -C "${root:?}" cat-file -e "$RELEASED_COMMIT^{commit}" 2>/dev/null; }

# Prints the build folder, which has the daemon, the library and tbctl.
released_build() (
  set -e
  tree=${CACHE:?}/release-$RELEASED_COMMIT
  install_missing "${BUILD_PACKAGES[@]}" git grpc-proto libstb-dev
  if [[ ! -d $tree ]]; then
    mkdir -p "$tree.new"
    git -C "${root:?}" archive "$RELEASED_COMMIT" | tar -x -C "$tree.new"
    mv "$tree.new" "$tree"
  fi
  root=$tree configure_for_use "$tree/build" -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16
  CCACHE_BASEDIR=$tree build "$tree/build" tensorbrokerd tbctl
  echo "$tree/build"
)

# pack_released_library FOLDER: makes libtensorbroker0 there. That release was one package, so an
# upgrade would otherwise take its library away from the programs that were built with it.
pack_released_library() (
  set -e
  released=$(released_build)
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  (cd "$work" && cpack --config "$released/CPackConfig.cmake" >/dev/null)
  dpkg-deb --raw-extract "$work"/tensorbroker_*.deb "$work/whole"
  mkdir -p "$work"/library/{DEBIAN,usr/lib}
  cp -a "$work"/whole/usr/lib/libtensorbroker.so.0* "$work/library/usr/lib"
  install -m 644 "${root:?}/deploy/debian/triggers" "$work/library/DEBIAN"
  sed -e 's/^Package: .*/Package: libtensorbroker0/' -e '/^Installed-Size:/d' -e '/^$/d' \
    -e 's/acl, init-system-helpers, systemd, //' \
    -e 's/^Section: .*/&\nReplaces: tensorbroker (<< 0.2.0)/' \
    "$work/whole/DEBIAN/control" >"$work/library/DEBIAN/control"
  dpkg-deb --root-owner-group --build "$work/library" "$1"
)
