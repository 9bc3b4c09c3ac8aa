# shellcheck shell=bash disable=SC2034
# The Debian packages that each job needs, and how they are installed. Scripts source this.

BUILD_PACKAGES=(
  ccache cmake g++ libabsl-dev libboost-dev libcli11-dev libgrpc++-dev libnghttp2-dev
  libprotobuf-dev libstb-dev libsystemd-dev libvulkan-dev ninja-build pkg-config protobuf-compiler
  protobuf-compiler-grpc zlib1g-dev
)
TEST_PACKAGES=(
  libdrm-dev libgmock-dev libgtest-dev librapidcheck-dev mesa-vulkan-drivers python3-numpy
  python3-pil spin
)
GSTREAMER_PACKAGES=(
  gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-tools
  libgstreamer-plugins-base1.0-dev libgstreamer1.0-dev
)
OPENCL_PACKAGES=(ocl-icd-opencl-dev opencl-clhpp-headers pocl-opencl-icd)
PYTHON_PACKAGES=(libdlpack-dev pybind11-dev python3-dev python3-numpy python3-venv)
GUEST_PACKAGES=(acl busybox-static cpio dpkg-dev file qemu-system-x86 systemd udev xz-utils)
BENCH_PACKAGES=(
  "${GSTREAMER_PACKAGES[@]}" gstreamer1.0-plugins-bad iceoryx libiceoryx-posh-dev python3-numpy
)
SANITIZER_PACKAGES=(clang-19 libclang-rt-19-dev llvm-19)
LINT_PACKAGES=(clang-format-19 clang-tidy-19 git jq shellcheck)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_missing PACKAGE...: does nothing, and needs no privilege, if all are there.
install_missing() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. It needs the like of: $*" >&2
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f ' ${db:Status-Status}' "$package" 2>/dev/null) == *' installed'* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "Packages are missing and there is no sudo. As root: apt-get install ${missing[*]}" >&2
    return 1
  fi
  echo "Installing ${missing[*]}" >&2
  as_root apt-get -qq update >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >&2
}
