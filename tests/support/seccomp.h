// Seccomp filters, as systemd and container runtimes install them. Each lasts for the rest of the
// calling thread's life, and passes to the threads and processes that it starts.

#ifndef TENSORBROKER_TESTS_SUPPORT_SECCOMP_H_
#define TENSORBROKER_TESTS_SUPPORT_SECCOMP_H_

#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <system_error>
#include <vector>

namespace tensorbroker::test {

inline constexpr uint32_t kKill = SECCOMP_RET_KILL_PROCESS;
inline constexpr uint32_t kFailWithEnosys = SECCOMP_RET_ERRNO | ENOSYS;
inline constexpr uint32_t kFailWithEperm = SECCOMP_RET_ERRNO | EPERM;

// Appends rules that do `action` if the loaded word is one of `values` and allow the rest, and
// installs the result.
inline void InstallFilter(std::vector<sock_filter> rules, const std::vector<uint32_t>& values,
                          uint32_t action) {
  for (const uint32_t value : values) {
    rules.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1));
    rules.push_back(BPF_STMT(BPF_RET | BPF_K, action));
  }
  rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program = {static_cast<uint16_t>(rules.size()), rules.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    throw std::system_error(errno, std::generic_category(), "seccomp");
  }
}

// An emulator has none.
inline bool HasSeccomp() {
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, nullptr) != 0 && errno == EFAULT;
}

inline void ForbidCalls(const std::vector<uint32_t>& calls, uint32_t action) {
  InstallFilter({BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))}, calls, action);
}

inline void ForbidPriorityFutexes(uint32_t action) {
  InstallFilter({BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                 BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 1, 0),
                 BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                 BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1]))},
                {FUTEX_LOCK_PI_PRIVATE, FUTEX_UNLOCK_PI_PRIVATE}, action);
}

}  // namespace tensorbroker::test

#define SKIP_UNLESS_SECCOMP() \
  if (!::tensorbroker::test::HasSeccomp()) GTEST_SKIP() << "this needs seccomp filters"

#endif  // TENSORBROKER_TESTS_SUPPORT_SECCOMP_H_
