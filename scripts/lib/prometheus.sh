# shellcheck shell=bash
# Debian's Prometheus and promtool, for scripts that have sourced packages.sh and build.sh.

# Prints their folder. The package is only unpacked, since installing it would start its service.
prometheus_programs() (
  folder=${CACHE:?}/prometheus
  if [[ ! -x $folder/usr/bin/promtool ]]; then
    packages=(prometheus)
    [[ ! $(apt-cache madison promtool) ]] || packages+=(promtool) # It is apart since Debian 13.
    apt_from deb "$(origins_of prometheus)" "$folder" apt-get download "${packages[@]}" >&2 || exit
    for package in "$folder"/*.deb; do dpkg-deb --extract "$package" "$folder" || exit; done
  fi
  echo "$folder/usr/bin"
)
