// A real tensorbrokerd in a directory of its own, for the tests, the chaos program and the
// benchmark. It starts no gRPC in this process, which can therefore still fork.

#ifndef TENSORBROKER_TESTS_SUPPORT_PRIVATE_DAEMON_H_
#define TENSORBROKER_TESTS_SUPPORT_PRIVATE_DAEMON_H_

#include <sys/resource.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tests/support/process.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/store_stand_in.h"

namespace tensorbroker::test {

// Under root the daemon runs as this user, since root is exempt from some limits.
inline constexpr uid_t kDaemonUid = 61000;

struct DaemonOptions {
  std::string config = {};  // The text of its config file.
  size_t store_size = 0;    // Not 0: it has a descriptor store, and survives restarts.
  rlim_t open_files = 0;    // Not 0: its RLIMIT_NOFILE.
  bool as_root = false;     // For devices that only root may open.
  bool start = true;
  std::function<void()> set_up = {};  // As in SpawnOptions.
  std::string program = ProgramPath("tensorbrokerd");
};

class PrivateDaemon {
 public:
  // With `options.start`, it calls Launch.
  explicit PrivateDaemon(DaemonOptions options = {});

  const std::string& dir() const { return dir_; }  // The runtime directory.
  std::string Scratch(const std::string& name) const { return root_.Path(name); }
  Process& process() { return *process_; }
  pid_t pid() const { return process_->pid(); }
  StoreStandIn& store() { return *store_; }

  void set_program(std::string path) { options_.program = std::move(path); }

  void Launch();  // Does not wait until it serves.
  int Kill(int signal = SIGKILL) { return process_->Kill(signal); }

  std::string Log() const;

 private:
  DaemonOptions options_;
  ScratchFolder root_;
  std::string dir_;
  std::unique_ptr<StoreStandIn> store_;
  std::optional<Process> process_;
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_PRIVATE_DAEMON_H_
