#ifndef TENSORBROKER_SHM_EMPTY_H_
#define TENSORBROKER_SHM_EMPTY_H_

#include <atomic>
#include <memory>

namespace tensorbroker::internal {

// A default T that is never destroyed. A function's static would do, but it is made under a lock,
// and a child that was forked at that moment would wait for the lock for ever.
template <typename T>
const T& Empty() {
  static constinit std::atomic<const T*> made = nullptr;
  const T* found = made.load(std::memory_order_acquire);
  if (found != nullptr) return *found;
  auto fresh = std::make_unique<const T>();
  return made.compare_exchange_strong(found, fresh.get()) ? *fresh.release() : *found;
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_SHM_EMPTY_H_
