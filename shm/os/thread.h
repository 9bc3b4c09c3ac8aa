// The library's own threads.

#ifndef TENSORBROKER_SHM_OS_THREAD_H_
#define TENSORBROKER_SHM_OS_THREAD_H_

#include <pthread.h>

#include <functional>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"

namespace tensorbroker {

// A thread that takes no signal. Its stack is small, since mlockall pins all of it. It has ordinary
// priority and the system's default cores, whatever its creator has: a real-time creator that polls
// would otherwise starve it. Only a seccomp filter that forbids the change leaves it its creator's.
class Thread {
 public:
  // `name` is a literal of at most 15 bytes. The error names the limits that can be the cause.
  static absl::StatusOr<Thread> Start(const char* name, std::function<void()> body);

  Thread() = default;
  Thread(Thread&& other) noexcept : handle_(std::exchange(other.handle_, std::nullopt)) {}
  Thread& operator=(Thread&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  // Waits for the thread to end, unless it was detached.
  ~Thread();

  bool started() const { return handle_.has_value(); }
  bool is_current() const { return handle_ && pthread_equal(*handle_, pthread_self()) != 0; }

  void Detach() { pthread_detach(*std::exchange(handle_, std::nullopt)); }

 private:
  explicit Thread(pthread_t handle) : handle_(handle) {}

  std::optional<pthread_t> handle_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_THREAD_H_
