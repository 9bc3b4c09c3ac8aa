// A real tensorbrokerd in a directory of its own.

#ifndef TENSORBROKER_TESTS_SUPPORT_TEST_DAEMON_H_
#define TENSORBROKER_TESTS_SUPPORT_TEST_DAEMON_H_

#include <sys/resource.h>

#include <memory>
#include <optional>
#include <string>

#include "gtest/gtest.h"
#include "tensorbroker/client.h"
#include "tensorbroker/v1/admin.pb.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"
#include "tests/support/store_stand_in.h"

namespace tensorbroker::test {

// Under root the daemon runs as this user, since root is exempt from some limits.
inline constexpr uid_t kDaemonUid = 61000;

struct DaemonOptions {
  std::string config;     // The text of its config file.
  size_t store_size = 0;  // Not 0: it has a descriptor store, and survives restarts.
  rlim_t open_files = 0;  // Not 0: its RLIMIT_NOFILE.
  bool as_root = false;   // For devices that only root may open.
  bool start = true;
  std::function<void()> set_up;  // As in SpawnOptions.
  std::string program = ProgramPath("tensorbrokerd");
};

// It sets $TENSORBROKER_DIR, so Connect() and every child find it.
class TestDaemon {
 public:
  explicit TestDaemon(DaemonOptions options = {});
  ~TestDaemon();

  const std::string& dir() const { return dir_; }  // The runtime directory.
  std::string Scratch(const std::string& name) const { return root_ + "/" + name; }
  Process& process() { return *process_; }
  StoreStandIn& store() { return *store_; }

  void set_program(std::string path) { options_.program = std::move(path); }

  void Launch();  // Does not wait.
  void Start();   // Returns once it serves.
  int Kill(int signal = SIGKILL);

  std::string Log() const;  // It is printed if the test fails.
  v1::Stats Stats() const;
  v1::ListBuffersResponse Buffers() const;
  v1::ListStreamsResponse Streams() const;
  size_t CountObjectDescriptors() const;  // Of memory, and of clients' processes.

  // Waits until it has no buffer, stream, hold or charge.
  testing::AssertionResult BecomesEmpty() const;

 private:
  DaemonOptions options_;
  std::string root_;
  std::string dir_;
  std::unique_ptr<StoreStandIn> store_;
  std::optional<Process> process_;
};

inline Client Connect() { return Must(Client::Connect({.timeout = absl::Seconds(30)})); }

// A fixture with a daemon. After the test it removes the names and tickets that are left; the
// daemon must then be empty, and stop cleanly.
class DaemonTest : public testing::Test {
 protected:
  explicit DaemonTest(DaemonOptions options = {}) : daemon_(std::move(options)) {}
  void TearDown() override;

  TestDaemon daemon_;
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_TEST_DAEMON_H_
