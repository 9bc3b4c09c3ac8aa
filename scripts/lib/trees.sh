# shellcheck shell=bash
# Trees of other Debian releases, to chroot into. Scripts source this after packages.sh and build.sh.

# make_tree FOLDER SUITE [DEBOOTSTRAP_OPTION...]: unless it is there.
make_tree() {
  install_missing debootstrap
  [[ ! -d $1 ]] || return 0
  as_root rm -rf "$1.new"
  as_root debootstrap --variant=minbase "${@:3}" "$2" "$1.new" >/dev/null
  as_root mv "$1.new" "$1"
}
