# shellcheck shell=bash disable=SC2034
# The Debian packages that each job needs, and how they are installed. Scripts source this.

BUILD_PACKAGES=(
  ccache cmake g++ libabsl-dev libboost-dev libcli11-dev libgrpc++-dev libjpeg-dev libnghttp2-dev
  libpng-dev libprotobuf-dev libsystemd-dev libvulkan-dev libyuv-dev libzip-dev ninja-build
  nlohmann-json3-dev pkg-config prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
  zlib1g-dev
)
TEST_PACKAGES=(
  libdlpack-dev libdrm-dev libgmock-dev libgtest-dev librapidcheck-dev mesa-vulkan-drivers
  python3-numpy python3-pil spin
)
GSTREAMER_PACKAGES=(
  gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-tools
  libgstreamer-plugins-base1.0-dev libgstreamer1.0-dev
)
GSTREAMER_TEST_PACKAGES=("${GSTREAMER_PACKAGES[@]}" gstreamer1.0-plugins-bad weston)
OPENCL_PACKAGES=(ocl-icd-opencl-dev opencl-clhpp-headers pocl-opencl-icd)
PYTHON_PACKAGES=(python3-dev python3-numpy python3-venv)
NETWORK_TEST_PACKAGES=(iproute2 nftables openssl)
GUEST_PACKAGES=(acl busybox-static cpio dpkg-dev file qemu-system-x86 systemd udev xz-utils)
BENCH_PACKAGES=(
  "${GSTREAMER_PACKAGES[@]}" gstreamer1.0-plugins-bad iceoryx libiceoryx-posh-dev python3-numpy
)
SANITIZER_PACKAGES=(clang-19 libclang-rt-19-dev llvm-19)
# clang-tidy 22 is the first to pass over system headers, which took most of its time.
LINT_PACKAGES=(clang-22 clang-format-19 clang-tidy-22 git jq shellcheck)

drop_build_package() {
  mapfile -t BUILD_PACKAGES < <(printf '%s\n' "${BUILD_PACKAGES[@]}" | grep -vx "$1")
}

BACKPORTED_PACKAGES=()
if grep -qsx VERSION_CODENAME=bullseye /etc/os-release; then
  # shellcheck source=scripts/lib/debian11.sh
  source "${BASH_SOURCE[0]%/*}/debian11.sh"
fi

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# is_installed PACKAGE[:ARCHITECTURE]: with none named, for this machine's architecture.
is_installed() {
  local architecture=${1#*:} copies
  [[ $1 == *:* ]] || architecture=$(dpkg --print-architecture)
  copies=$(dpkg-query -W -f ' ${db:Status-Status}:${Architecture} ' "$1" 2>/dev/null) || return
  [[ $copies =~ \ installed:($architecture|all)\  ]]
}

# install_missing PACKAGE...: does nothing, and needs no privilege, if all are there.
install_missing() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. It needs the like of: $*" >&2
    return
  fi
  local package missing=() backports=()
  for package; do
    if [[ " ${BACKPORTED_PACKAGES[*]} " == *" $package "* ]]; then
      backports+=("$package")
      continue
    fi
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
  for package in "${backports[@]}"; do backport "$package"; done
}

install_packages() {
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "Packages are missing and there is no sudo. As root: apt-get install $*" >&2
    return 1
  fi
  echo "Installing $*" >&2
  as_root apt-get -qq update >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@" >&2
}

# origins_of PACKAGE [SUITE]: where apt gets PACKAGE from, each as "URL SUITE COMPONENT". With SUITE,
# that suite of the first such mirror.
origins_of() {
  local origins
  [[ $(apt-cache madison "$1") ]] || as_root apt-get -qq update >&2
  origins=$(apt-cache madison "$1" | sed -En 's,.*\| *(\S+) (\S+)/(\S+) \S+ Packages$,\1 \2 \3,p')
  awk -v suite="${2:-}" 'suite { $2 = suite; if (NR > 1) next } !seen[$0]++' <<<"$origins"
}

# apt_from deb|deb-src ORIGINS FOLDER COMMAND...: runs an apt command in FOLDER with only those
# origins. It leaves apt's own configuration alone.
apt_from() (
  mkdir -p "$3/lists/partial"
  cd "$3" || exit
  awk -v type="$1" '{ print type, $0 }' <<<"$2" >sources.list
  options=(-qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::Cache=$PWD" -o "Dir::State::Lists=$PWD/lists" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${options[@]}" update >&2 && "$4" "${options[@]}" "${@:5}"
)

# fetch_source PACKAGE FOLDER ORIGINS: unpacks the source of PACKAGE as FOLDER.
fetch_source() {
  apt_from deb-src "$3" "$2.apt" apt-get source --download-only "$1"
  dpkg-source --no-check --extract "$2.apt"/*.dsc "$2" >/dev/null # apt has checked it.
}
