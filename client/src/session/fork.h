// A forked child has the library's objects but none of its threads, and any use of gRPC there can
// hang it or crash its parent. So in a child every call fails, and nothing is ever destroyed.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_FORK_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_FORK_H_

#include <atomic>
#include <memory>
#include <utility>

#include "absl/status/status.h"

namespace tensorbroker::internal {

extern std::atomic<bool> in_forked_child;

// Call it before the first thread starts. A child that is forked earlier is unaffected.
void WatchForks();

inline bool InForkedChild() { return in_forked_child.load(std::memory_order_relaxed); }

absl::Status ForkedError();

inline absl::Status CheckNotForked() { return InForkedChild() ? ForkedError() : absl::OkStatus(); }

// Like make_shared, but a forked child abandons the object.
template <typename T, typename... Args>
std::shared_ptr<T> MakeUninheritable(Args&&... args) {
  return std::shared_ptr<T>(new T(std::forward<Args>(args)...), [](T* object) {
    if (!InForkedChild()) delete object;
  });
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_FORK_H_
