// Turns the ledger's changes into the events of Admin/Watch.

#ifndef TENSORBROKER_DAEMON_SERVICES_WATCHERS_H_
#define TENSORBROKER_DAEMON_SERVICES_WATCHERS_H_

#include <condition_variable>
#include <list>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "daemon/core.h"
#include "tensorbroker/v1/admin.pb.h"

namespace tensorbroker::daemon {

// Thread-safe.
class Watchers {
 public:
  explicit Watchers(Core& core);

  // Passes events to `send` until that returns false. With nothing to tell, it passes none now and
  // then, so that the caller can give up.
  absl::Status Watch(absl::FunctionRef<bool(const std::vector<v1::Event>&)> send);

  // Ends every watch.
  void Stop();

 private:
  // Sends from `queue` until the watch ends. It lets go of `lock` only while it waits or sends.
  absl::Status Relay(std::unique_lock<std::mutex>& lock, std::vector<v1::Event>& queue,
                     absl::FunctionRef<bool(const std::vector<v1::Event>&)> send);

  std::mutex mutex_;
  std::condition_variable news_;
  std::list<std::vector<v1::Event>> queues_;
  bool stopped_ = false;
  Registration observer_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_WATCHERS_H_
