#include "client/src/session/fork.h"

#include <pthread.h>

#include <mutex>

namespace tensorbroker::internal {

std::atomic<bool> in_forked_child = false;

void WatchForks() {
  static std::once_flag once;
  std::call_once(once, [] { pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; }); });
}

absl::Status ForkedError() {
  return absl::FailedPreconditionError(
      "this process was forked after its parent had connected to tensorbrokerd, so it cannot use "
      "the library; fork before connecting, or exec, and pass tensors by ticket or name");
}

}  // namespace tensorbroker::internal
