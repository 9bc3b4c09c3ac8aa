#include "shm/os/interruption.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "shm/status_macros.h"

namespace tensorbroker {
namespace {

constexpr absl::Duration kBetweenLooks = absl::Milliseconds(50);

}  // namespace

constinit thread_local InterruptScope* innermost_scope = nullptr;

struct InterruptScopeAccess {
  static Deadline NextLook(InterruptScope& scope) {
    if (scope.next_look_ns_ == 0) scope.next_look_ns_ = Deadline::After(kBetweenLooks).nanos();
    return Deadline::At(scope.next_look_ns_);
  }

  static void Ask(InterruptScope& scope) {
    innermost_scope = nullptr;  // Its own calls do not ask it again.
    scope.interrupted_ = scope.ask_(scope.context_);
    innermost_scope = &scope;
    if (!scope.interrupted_) scope.next_look_ns_ = 0;
  }
};

Deadline NextLook(Deadline deadline) {
  if (innermost_scope == nullptr) return deadline;
  return std::min(deadline, InterruptScopeAccess::NextLook(*innermost_scope));
}

bool InterruptionDue() {
  return innermost_scope != nullptr && NextLook(Deadline::Never()).passed();
}

absl::Status CheckInterruption() {
  if (!InterruptionDue()) return absl::OkStatus();
  InterruptScope& scope = *innermost_scope;
  if (!scope.interrupted()) InterruptScopeAccess::Ask(scope);
  return scope.interrupted() ? absl::CancelledError("the call was interrupted") : absl::OkStatus();
}

absl::StatusOr<std::unique_lock<std::mutex>> LockUnlessInterrupted(std::mutex& mutex) {
  if (innermost_scope == nullptr) return std::unique_lock(mutex);
  while (!mutex.try_lock()) {
    TB_RETURN_IF_ERROR(CheckInterruption());
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return std::unique_lock(mutex, std::adopt_lock);
}

}  // namespace tensorbroker
