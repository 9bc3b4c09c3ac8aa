# shellcheck shell=bash
# The last release, built from this repository's history. Scripts source this after packages.sh and
# build.sh.

RELEASED_COMMIT=2bd086e

# Prints the folder of its daemon and its tbctl.
released_programs() (
  set -e
  tree=${CACHE:?}/release-$RELEASED_COMMIT
  install_missing "${BUILD_PACKAGES[@]}" git
  if [[ ! -d $tree ]]; then
    mkdir -p "$tree.new"
    git -C "${root:?}" archive "$RELEASED_COMMIT" | tar -x -C "$tree.new"
    mv "$tree.new" "$tree"
  fi
  root=$tree configure_for_use "$tree/build"
  CCACHE_BASEDIR=$tree build "$tree/build" tensorbrokerd tbctl
  # Root's tests run the daemon as another user, who cannot reach root's home.
  mkdir -p "$root/build/released"
  cp -a "$tree"/build/{bin,lib} "$root/build/released"
  echo "$root/build/released/bin"
)
