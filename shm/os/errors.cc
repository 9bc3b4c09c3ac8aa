#include "shm/os/errors.h"

#include <sys/resource.h>

#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

#include "shm/format.h"

namespace tensorbroker {
namespace {

// The oldest Abseil that we support has no ErrnoToStatus. These are its codes.
absl::StatusCode CodeOfErrno(int number) {
  using Code = absl::StatusCode;
  // clang-format off
  switch (number) {
    case EDESTADDRREQ: case EFAULT: case EINVAL: case ENAMETOOLONG: case ENOTSOCK: case ENOTTY:
    case EPROTOTYPE: case ESPIPE: case E2BIG:
      return Code::kInvalidArgument;
    case ETIME: case ETIMEDOUT:
      return Code::kDeadlineExceeded;
    case ENODEV: case ENOENT: case ENOMEDIUM: case ENXIO: case ESRCH:
      return Code::kNotFound;
    case EADDRNOTAVAIL: case EALREADY: case EEXIST:
      return Code::kAlreadyExists;
    case EACCES: case ENOKEY: case EPERM: case EROFS:
      return Code::kPermissionDenied;
    case EADDRINUSE: case EBADF: case EBADFD: case EBUSY: case EISDIR: case ENOTCONN: case ENOTDIR:
    case ENOTEMPTY: case EPIPE: case ETXTBSY:
      return Code::kFailedPrecondition;
    case EDQUOT: case EMLINK: case ENFILE: case ENOBUFS: case ENODATA: case ENOMEM: case ENOSPC:
      return Code::kResourceExhausted;
    case EFBIG: case EOVERFLOW: case ERANGE:
      return Code::kOutOfRange;
    case EAFNOSUPPORT: case ENOSYS: case ENOTSUP: case EXDEV:
      return Code::kUnimplemented;
    case EAGAIN: case ECONNABORTED: case ECONNREFUSED: case ECONNRESET: case EINTR: case ENOLCK:
      return Code::kUnavailable;
    case EDEADLK: case ESTALE:
      return Code::kAborted;
    case ECANCELED:
      return Code::kCancelled;
    default:
      return Code::kUnknown;
  }
  // clang-format on
}

}  // namespace

absl::Status SystemError(std::string_view what) { return SystemError(what, errno); }

absl::Status SystemError(std::string_view what, int number) {
  if (number == EMFILE) return OutOfDescriptors(what);
  return {CodeOfErrno(number), std::string(what) + ": " + std::generic_category().message(number)};
}

absl::Status OutOfDescriptors(std::string_view what) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return absl::ResourceExhaustedError(Sprintf(
      "%s: %s has reached its limit of %d open files (RLIMIT_NOFILE); raise it with ulimit -n or "
      "LimitNOFILE=",
      std::string(what), program_invocation_short_name, limit.rlim_cur));
}

absl::Status OutOfMappings(std::string_view what) {
  std::string limit = "memory";  // If there is no /proc, or no descriptor to read it with.
  std::ifstream("/proc/sys/vm/max_map_count") >> limit;
  return absl::ResourceExhaustedError(Sprintf(
      "%s: %s has reached its limit of %s mappings (vm.max_map_count); drop handles, pack small "
      "tensors into sets, or raise it with sysctl",
      std::string(what), program_invocation_short_name, limit));
}

}  // namespace tensorbroker
