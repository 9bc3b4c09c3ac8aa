// Finding out whether a seccomp filter would kill the process for a system call.

#ifndef TENSORBROKER_SHM_OS_SECCOMP_H_
#define TENSORBROKER_SHM_OS_SECCOMP_H_

namespace tensorbroker {

// A process cannot read its filters, and a container's allows much that a systemd unit's kills for.
// So where there is a filter, a short-lived child process makes the call first. Filters belong to
// threads, so each thread needs a probe of its own.
class SeccompProbe {
 public:
  // `call` makes the system call. As in any forked child, it may take no lock.
  explicit constexpr SeccompProbe(void (*call)()) : call_(call) {}

  // False if the call would kill, or no child can be made. The caller has blocked all signals, so
  // that the child runs none of the program's handlers. The answer is kept until a filter is added.
  bool IsSafe();

 private:
  void (*call_)();
  int filters_ = 0;  // How many the thread had when `safe_` was found.
  bool safe_ = true;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_SECCOMP_H_
