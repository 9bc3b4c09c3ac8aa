# shellcheck shell=bash
# What Debian 11 lacks, installed under /usr/local: CMake 3.22 from PyPI, and CLI11, libyuv and
# RapidCheck from later Debians' sources. packages.sh sources this there.

# shellcheck disable=SC2034 # install_missing reads it.
BACKPORTED_PACKAGES=(cmake libcli11-dev librapidcheck-dev libyuv-dev)

# backport PACKAGE: one of those.
backport() (
  set -e
  done=/usr/local/share/tensorbroker-backports/$1
  [[ ! -e $done ]] || exit 0
  echo "Installing $1 under /usr/local, since Debian 11 has none that will do" >&2
  exec >&2
  if [[ $1 == cmake ]]; then
    install_missing python3-pip
    as_root python3 -m pip install --quiet 'cmake==3.22.*'
  else
    declare -A suites=([libcli11-dev]=bookworm [librapidcheck-dev]=trixie [libyuv-dev]=bookworm)
    install_missing cmake dpkg-dev g++ ninja-build
    [[ $1 == libyuv-dev ]] && unity=OFF || unity=ON
    work=$(mktemp -d)
    trap 'as_root rm -rf "$work"' EXIT
    fetch_source "$1" "$work/source" "$(origins_of libboost-dev "${suites[$1]}")"
    cmake -S "$work/source" -B "$work/build" -G Ninja --log-level=ERROR --no-warn-unused-cli \
      -DCLI11_BUILD_{DOCS,EXAMPLES,TESTS}=OFF "-DCMAKE_UNITY_BUILD=$unity" >/dev/null
    as_root "$(command -v cmake)" --build "$work/build" --target install >/dev/null
    as_root ldconfig
  fi
  as_root install -D -m 644 /dev/null "$done"
)

# It has no prometheus-cpp either, so tbctl is built without its command "metrics".
drop_build_package prometheus-cpp-dev
