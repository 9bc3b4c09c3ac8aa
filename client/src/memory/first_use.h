#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_FIRST_USE_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_FIRST_USE_H_

#include <atomic>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/src/fork.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

// A T that each process makes at its first use, and again if that fails. Thread-safe.
template <typename T>
class FirstUse {
 public:
  absl::StatusOr<T*> Get(absl::FunctionRef<absl::StatusOr<std::shared_ptr<T>>()> make) {
    State& state = state_.get();
    if (T* const made = state.made.load(std::memory_order_acquire)) return made;
    const std::lock_guard lock(state.mutex);
    if (state.owner == nullptr) {
      TB_ASSIGN_OR_RETURN(state.owner, make());
      state.made.store(state.owner.get(), std::memory_order_release);
    }
    return state.owner.get();
  }

 private:
  struct State {
    std::mutex mutex;
    std::shared_ptr<T> owner;
    std::atomic<T*> made = nullptr;
  };

  PerProcess<State> state_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_FIRST_USE_H_
