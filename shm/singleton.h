#ifndef TENSORBROKER_SHM_SINGLETON_H_
#define TENSORBROKER_SHM_SINGLETON_H_

#include <atomic>
#include <memory>

namespace tensorbroker {

// The one default-constructed T, made at its first use. It is never destroyed, since handles may be
// globals. A function's static would do, but it is made under a lock, and a child that was forked
// at that moment would wait for the lock for ever.
template <typename T>
T& Singleton() {
  static constinit std::atomic<T*> made = nullptr;
  T* found = made.load(std::memory_order_acquire);
  if (found != nullptr) return *found;
  auto fresh = std::make_unique<T>();
  return made.compare_exchange_strong(found, fresh.get()) ? *fresh.release() : *found;
}

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_SINGLETON_H_
