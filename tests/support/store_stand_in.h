// systemd's descriptor store in small, for quick restart tests. tests/guest has the real one.

#ifndef TENSORBROKER_TESTS_SUPPORT_STORE_STAND_IN_H_
#define TENSORBROKER_TESTS_SUPPORT_STORE_STAND_IN_H_

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "shm/os/unique_fd.h"

namespace tensorbroker::test {

// Like systemd, it says nothing when it is full.
class StoreStandIn {
 public:
  StoreStandIn(std::string socket_path, size_t capacity);
  ~StoreStandIn();

  // For a new daemon, once the last is dead: adds to its environment, and gives what to run between
  // fork and exec.
  std::function<void()> Bequeath(std::vector<std::string>& environment);

  // The descriptor with this name, or -1. It stays the store's.
  int Peek(const std::string& name);
  std::vector<std::string> Names();
  void Lose(const std::string& name);
  void Clear();  // As `systemctl stop` does.

 private:
  void Drain();  // It needs the lock.

  const std::string path_;
  const size_t capacity_;
  UniqueFd socket_;
  std::mutex mutex_;
  std::map<std::string, UniqueFd> fds_;
  std::jthread thread_;
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_STORE_STAND_IN_H_
