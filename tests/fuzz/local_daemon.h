// A whole daemon inside a fuzzer's own process, where its coverage is seen. The fuzzer sets the
// stage with real clients, and then calls the daemon's code directly, which is many times quicker.

#ifndef TENSORBROKER_TESTS_FUZZ_LOCAL_DAEMON_H_
#define TENSORBROKER_TESTS_FUZZ_LOCAL_DAEMON_H_

#include <memory>
#include <string>
#include <thread>

#include "daemon/daemon.h"
#include "daemon/services/reports.h"

namespace tensorbroker::fuzz {

class LocalDaemon {
 public:
  // It sets $TENSORBROKER_DIR, and runs the main loop on a thread.
  explicit LocalDaemon(daemon::Settings settings = {});
  ~LocalDaemon() { StopThread(); }

  // From then on, the loop runs only in Settle.
  void StopThread();
  // Handles every event that is waiting.
  void Settle();

  daemon::Daemon& parts() { return *daemon_; }
  daemon::Core& core() { return daemon_->core(); }

  // The descriptor of a stream's board, which stays the daemon's.
  int BoardOf(const std::string& stream);
  // A writable mapping of the first buffer of one of its blocks, and a slot's part of that.
  struct SlotBytes {
    Region region;
    absl::Span<char> bytes = {};
  };
  SlotBytes MapSlot(const std::string& stream, uint64_t block, uint32_t slot);
  // Writable mappings of its seats, oldest first.
  std::vector<stream::Seat> SeatsOf(const std::string& stream);
  // Has the daemon read its board and seats, as it does for ListStreams and before it frees a pool.
  v1::StreamInfo Inspect(const std::string& stream);

 private:
  const daemon::Settings settings_;
  std::unique_ptr<daemon::EventLoop> loop_;
  std::unique_ptr<daemon::Daemon> daemon_;
  daemon::Timer stop_timer_;
  std::thread thread_;
};

}  // namespace tensorbroker::fuzz

#endif  // TENSORBROKER_TESTS_FUZZ_LOCAL_DAEMON_H_
