// What a forked child does with the library's objects.
//
// A child has its parent's objects but only one of its threads, so it may find any lock held and
// what that lock guards half changed. It therefore never touches state that its parent could
// change: it abandons that, and starts its own. So a fork does not wait for calls that are under
// way, which may be waiting for a stopped daemon. It takes one lock, that of the ForkCleanups.
//
// Nor is anything made under a lock at its first use: see shm/singleton.h and
// proto/ready_messages.cc.in.

#ifndef TENSORBROKER_CLIENT_SRC_FORK_H_
#define TENSORBROKER_CLIENT_SRC_FORK_H_

#include <atomic>
#include <boost/intrusive/list_hook.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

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

// Like make_shared, but a forked child never destroys the object.
template <typename T, typename... Args>
std::shared_ptr<T> MakeUninheritable(Args&&... args) {
  return std::shared_ptr<T>(new T(std::forward<Args>(args)...), [creator = Creator()](T* object) {
    if (!creator.is_ancestor()) delete object;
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

// While it lives, a forked child cleans up after one resource as it starts. Declare it after the
// resource, so that it goes first, in an object that a child never destroys.
class ForkCleanup : public boost::intrusive::list_base_hook<
                        boost::intrusive::link_mode<boost::intrusive::normal_link>> {
 public:
  // The child runs this, which may take no lock and allocate nothing.
  explicit ForkCleanup(std::function<void()> run);

  // The child closes this descriptor.
  explicit ForkCleanup(int fd);

  // A mapping that is MADV_DONTFORK leaves a hole in the child. The child reserves that range for
  // good, or its own new mappings could appear under the pointers that it has inherited.
  ForkCleanup(void* address, size_t size);

  ForkCleanup(const ForkCleanup&) = delete;
  ForkCleanup& operator=(const ForkCleanup&) = delete;
  ~ForkCleanup();

  void Run() const { run_(); }

 private:
  const std::function<void()> run_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_FORK_H_
