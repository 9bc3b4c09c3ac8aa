// State that a forked child abandons, since one of its parent's threads may have been changing it.

#ifndef TENSORBROKER_SHM_OS_PER_PROCESS_H_
#define TENSORBROKER_SHM_OS_PER_PROCESS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "shm/singleton.h"

namespace tensorbroker::internal {

// How many forks lie between this process and the one that loaded the library.
extern std::atomic<uint32_t> fork_depth;

// Remembers which process made it.
class Creator {
 public:
  bool is_ancestor() const { return depth_ != fork_depth.load(std::memory_order_relaxed); }

 private:
  uint32_t depth_ = fork_depth.load(std::memory_order_relaxed);
};

// The base of an object that a forked child may not use. Make it with MakeUninheritable.
class Uninheritable {
 public:
  bool inherited() const { return creator_.is_ancestor(); }

 private:
  const Creator creator_;
};

// Takes over a new object, which a forked child then never destroys.
template <typename T>
std::shared_ptr<T> OwnUninheritable(T* fresh) {
  return std::shared_ptr<T>(fresh, [creator = Creator()](T* object) {
    if (!creator.is_ancestor()) delete object;
  });
}

// The same, like make_shared.
template <typename T, typename... Args>
std::shared_ptr<T> MakeUninheritable(Args&&... args) {
  return OwnUninheritable(new T(std::forward<Args>(args)...));
}

// Another pointer to `object`, whose last copy calls `last_use(object)`, except in a forked child.
template <typename T, typename LastUse>
std::shared_ptr<T> OnLastUse(std::shared_ptr<T> object, LastUse last_use) {
  T* const address = object.get();
  return std::shared_ptr<T>(
      address, [object = std::move(object), last_use, creator = Creator()](T*) mutable {
        if (!creator.is_ancestor()) last_use(object);
        object.reset();
      });
}

// A T for each process, made at its first use there. Thread-safe.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (IsOurs(instance_)) delete instance_.load();
  }

  T& get() {
    Instance* found = instance_.load(std::memory_order_acquire);
    if (IsOurs(found)) return found->value;
    auto fresh = std::make_unique<Instance>();
    if (instance_.compare_exchange_strong(found, fresh.get())) return fresh.release()->value;
    return found->value;
  }

 private:
  struct Instance {
    Creator creator;
    T value;
  };

  static bool IsOurs(const Instance* instance) {
    return instance != nullptr && !instance->creator.is_ancestor();
  }

  std::atomic<Instance*> instance_ = nullptr;
};

// This process's one T. A forked child gets a new one.
template <typename T>
T& ProcessSingleton() {
  return Singleton<PerProcess<T>>().get();
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_SHM_OS_PER_PROCESS_H_
