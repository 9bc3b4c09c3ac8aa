#ifndef TENSORBROKER_SHM_SINGLETON_H_
#define TENSORBROKER_SHM_SINGLETON_H_

#include <atomic>
#include <memory>

namespace tensorbroker {

// This library's one default-constructed T, made at its first use. It is never destroyed, since
// handles may be globals. Use it in place of a function's static, which is made under a lock that a
// forked child could inherit held. Threads that race may each make a T, and all but one are
// deleted.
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
