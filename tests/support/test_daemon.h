// A private daemon, and what tests ask of it through the Admin service.

#ifndef TENSORBROKER_TESTS_SUPPORT_TEST_DAEMON_H_
#define TENSORBROKER_TESTS_SUPPORT_TEST_DAEMON_H_

#include <string>

#include "gtest/gtest.h"
#include "tensorbroker/client.h"
#include "tensorbroker/v1/admin.pb.h"
#include "tests/support/private_daemon.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::test {

// It sets $TENSORBROKER_DIR, so Connect() and every child find it. Its log is printed if the test
// fails.
class TestDaemon : public PrivateDaemon {
 public:
  // With `options.start`, it returns once the daemon serves.
  explicit TestDaemon(const DaemonOptions& options = {});
  ~TestDaemon();

  void Start();  // Launches it, and returns once it serves.

  v1::Stats Stats() const;
  v1::ListBuffersResponse Buffers() const;
  v1::ListStreamsResponse Streams() const;
  v1::ListServicesResponse Services() const;
  size_t CountObjectDescriptors() const;  // Of memory, and of clients' processes.

  // Waits until it has no buffer, stream, hold or charge.
  testing::AssertionResult BecomesEmpty() const;

 private:
  void AwaitServing() const;
};

inline Client Connect() { return Must(Client::Connect({.timeout = absl::Seconds(30)})); }

// A fixture with a daemon. After the test it removes the names and tickets that are left; the
// daemon must then be empty, and stop cleanly.
class DaemonTest : public testing::Test {
 protected:
  explicit DaemonTest(const DaemonOptions& options = {}) : daemon_(options) {}
  void TearDown() override;

  TestDaemon daemon_;
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_TEST_DAEMON_H_
