// What the tests of streams share.

#ifndef TENSORBROKER_TESTS_INTEGRATION_STREAM_FIXTURE_H_
#define TENSORBROKER_TESTS_INTEGRATION_STREAM_FIXTURE_H_

#include <linux/futex.h>
#include <poll.h>
#include <sys/syscall.h>

#include <fstream>
#include <string>
#include <tuple>

#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {

inline constexpr absl::Duration kAtOnce = absl::ZeroDuration();

class StreamFixture : public DaemonTest {
 protected:
  using DaemonTest::DaemonTest;

  static Publisher Create(const std::string& name = "s", StreamOptions options = {}) {
    options.layout = LayoutOf(Bytes(4096));
    return Must(Connect().CreateStream(name, options));
  }
  // Its frames are not small, so each has a buffer of its own.
  static constexpr int64_t kLarge = 128 << 10;
  static Publisher CreateLarge(const std::string& name = "s", StreamOptions options = {}) {
    options.layout = LayoutOf(Bytes(kLarge));
    return Must(Connect().CreateStream(name, options));
  }

  v1::StreamInfo Info() const { return daemon_.Streams().streams(0); }

  static Subscriber Join(const SubscribeOptions& options = {}, const std::string& name = "s") {
    return Must(Connect().Subscribe(name, options));
  }
  static void PublishUpTo(Publisher& publisher, uint64_t first, uint64_t last) {
    for (uint64_t stamp = first; stamp <= last; ++stamp) PublishStamped(publisher, stamp);
  }
  // Delivered, dropped and pending.
  template <typename AnySubscriber>
  static std::tuple<int, int, int> Counts(const AnySubscriber& subscriber) {
    const SubscriberStats stats = subscriber.stats();
    return {stats.delivered, stats.dropped, stats.pending};
  }
  // The next frame's stamp, whatever news comes before it.
  static uint64_t NextStamp(Subscriber& subscriber) {
    absl::StatusOr<Frame> frame;
    Eventually([&] { return (frame = subscriber.Receive(absl::Milliseconds(100))).ok(); });
    return StampOf(Must(std::move(frame)));
  }
  // Whether a thread of this process is in a futex that processes share, as Receive's is.
  static bool IsAsleep(pid_t thread) {
    int64_t call = -1;
    std::string word;
    int operation = 0;
    std::ifstream("/proc/self/task/" + std::to_string(thread) + "/syscall") >> call >> word >>
        std::hex >> operation;
    return call == SYS_futex && (operation & FUTEX_PRIVATE_FLAG) == 0;
  }
  static bool IsReadable(int fd) {
    pollfd readable{fd, POLLIN, 0};
    return poll(&readable, 1, 0) == 1;
  }
  // Whether it has no frame to give, and its fd() is then unreadable. Another thread's wake-up
  // can come after Receive has reported the news, so it may take more than one Receive.
  template <typename AnySubscriber>
  static bool FallsQuiet(AnySubscriber& subscriber) {
    return Eventually([&] {
      EXPECT_FALSE(subscriber.Receive(kAtOnce).ok());
      return !IsReadable(subscriber.fd());
    });
  }
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_INTEGRATION_STREAM_FIXTURE_H_
