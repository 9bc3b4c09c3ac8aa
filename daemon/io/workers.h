// Threads for work that may take long, such as committing or freeing a gigabyte.

#ifndef TENSORBROKER_DAEMON_IO_WORKERS_H_
#define TENSORBROKER_DAEMON_IO_WORKERS_H_

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace tensorbroker::daemon {

// Jobs with one key run in order, on one thread. Jobs with different
// keys never wait for each other, so no client's work can hold up another's. Thread-safe.
class Workers {
 public:
  ~Workers() { Drain(); }

  // Gives how many jobs now wait with that key.
  size_t Post(uint64_t key, std::function<void()> job);

  // Destroys `garbage` on the worker that clears up after `uid`. Closing a socket that a client has
  // had, or any descriptor that it sent, can block for as long as it likes.
  template <typename T>
  size_t Discard(uid_t uid, T garbage) {
    return Post(kDiscardKeys | uid, Destroying(std::move(garbage)));
  }

  // The same for memory, which is slow to free but cannot be held up.
  template <typename T>
  void DiscardMemory(T garbage) {
    Post(kMemoryKey, Destroying(std::move(garbage)));
  }

  // Blocks until the memory that was discarded so far is closed, or for a few seconds.
  void AwaitDiscardedMemory();

  // Blocks until no job or thread is left.
  void Drain();

 private:
  static constexpr uint64_t kDiscardKeys = uint64_t{1} << 63;
  static constexpr uint64_t kMemoryKey = kDiscardKeys - 1;

  template <typename T>
  static std::function<void()> Destroying(T garbage) {
    return [last = std::make_shared<T>(std::move(garbage))] {};
  }

  void StartThread();
  void Work();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable ended_;
  std::map<uint64_t, std::deque<std::function<void()>>> queues_;
  std::deque<uint64_t> unserved_;  // The keys that have jobs and no thread yet.
  size_t threads_ = 0;
  size_t free_threads_ = 0;
  bool draining_ = false;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_WORKERS_H_
