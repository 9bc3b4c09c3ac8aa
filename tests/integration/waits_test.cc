// Waits on streams: each can be interrupted, and none costs anything while it lasts.

#include <filesystem>
#include <fstream>
#include <future>

#include "absl/base/config.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tensorbroker/interrupt.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

constexpr absl::Duration kForEver = absl::InfiniteDuration();

using WaitsTest = StreamFixture;

// What `wait` gives when it is interrupted in its sleep.
template <typename Wait>
absl::Status Interrupted(Wait wait) {
  Interrupter interrupter;
  auto outcome = std::async(std::launch::async, [&] {
    const InterruptScope scope(&interrupter);
    return StatusOf(wait());
  });
  EXPECT_EQ(outcome.wait_for(std::chrono::milliseconds(30)), std::future_status::timeout);
  interrupter.Interrupt();
  return outcome.get();
}

TEST_F(WaitsTest, EachCanBeInterruptedAndLosesNothing) {
  const Client client = Connect();
  Publisher publisher = Create("s", {.depth = 1, .loans = 1, .allow_lossless = true});
  Subscriber subscriber = Join({.delivery = Delivery::kLossless});
  Subscriber other = Join();
  PrefixSubscriber all = Must(client.SubscribeAll("none/"));
  TimeJoin join = Must(TimeJoin::Create({&subscriber, &other}));
  const auto expect_cancelled = [](auto wait) { EXPECT_ERROR(Interrupted(wait), kCancelled, ""); };
  expect_cancelled([&] { return subscriber.Receive(kForEver); });
  expect_cancelled([&] { return all.Receive(kForEver); });
  expect_cancelled([&] { return join.Receive(kForEver); });
  expect_cancelled([&] { return WaitAny({&subscriber, &other}, kForEver); });
  expect_cancelled([&] { return client.Subscribe("none", {.wait = kForEver}); });
  expect_cancelled([&] { return publisher.WaitForSubscribers(3, kForEver); });

  PublishStamped(publisher, 1);
  Loan loan = Must(publisher.Acquire());
  Stamp(loan, 2);
  const auto publish = [&] { return publisher.Publish(std::move(loan), {.timeout = kForEver}); };
  expect_cancelled([&] { return publisher.Acquire(kForEver); });
  expect_cancelled(publish);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kAtOnce))), 1);
  EXPECT_EQ(Must(publish()), 2);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kAtOnce))), 2);
}

TEST_F(WaitsTest, APublishersDescriptorIsReadableWhenACallThatTimedOutMaySucceed) {
  Publisher publisher = Create("s", {.depth = 1, .loans = 1, .allow_lossless = true});
  const int fd = publisher.fd();
  const auto becomes_readable = [fd] { return Eventually([fd] { return IsReadable(fd); }); };
  EXPECT_TRUE(IsReadable(fd));

  EXPECT_ERROR(publisher.WaitForSubscribers(1, kAtOnce), kDeadlineExceeded, "");
  EXPECT_FALSE(IsReadable(fd));
  Subscriber subscriber = Join({.delivery = Delivery::kLossless});
  EXPECT_TRUE(becomes_readable());

  std::optional<Loan> loan = Must(publisher.Acquire());
  EXPECT_ERROR(publisher.Acquire(kAtOnce), kResourceExhausted, "");
  EXPECT_FALSE(IsReadable(fd));
  loan.reset();
  EXPECT_TRUE(becomes_readable());

  PublishStamped(publisher, 1);
  loan = Must(publisher.Acquire());
  const auto publish = [&] { return publisher.Publish(*std::move(loan), {.timeout = kAtOnce}); };
  EXPECT_ERROR(publish(), kDeadlineExceeded, "");
  EXPECT_FALSE(IsReadable(fd));
  Must(subscriber.Receive(kAtOnce));
  EXPECT_TRUE(becomes_readable());
  EXPECT_OK(publish());
}

// How often the threads of a process have gone to sleep.
int64_t CountSleeps(pid_t process) {
  int64_t sum = 0;
  for (const auto& task :
       std::filesystem::directory_iterator(absl::StrCat("/proc/", process, "/task"))) {
    std::ifstream status(task.path() / "status");
    int64_t count = 0;
    for (std::string word; status >> word && word != "voluntary_ctxt_switches:";) {
    }
    if (status >> count) sum += count;
  }
  return sum;
}

TB_ROLE(WaitInEveryWay) {
  const Client client = Connect();
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(1 << 20))}));
  Subscriber subscriber = Must(client.Subscribe("s"));
  PrefixSubscriber all = Must(client.SubscribeAll(""));
  PublishStamped(publisher, 1);
  Must(subscriber.Receive(kPatience));
  Must(all.Receive(kPatience));
  const std::jthread receive([&] { Must(subscriber.Receive(kForEver)); });
  const std::jthread receive_any([&] { Must(all.Receive(kForEver)); });
  Say("waiting");
  Must(publisher.WaitForSubscribers(9, kForEver));
}

TEST_F(WaitsTest, AnIdleProcessNeverWakes) {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  GTEST_SKIP() << "TSan has a thread that wakes ten times a second";
#endif
  Process idle = Spawn("WaitInEveryWay");
  ASSERT_EQ(idle.ReadLine(), "waiting");
  EXPECT_TRUE(Eventually([&] {
    const int64_t before = CountSleeps(idle.pid());
    absl::SleepFor(absl::Seconds(3));
    return before != 0 && CountSleeps(idle.pid()) == before;
  }));
}

}  // namespace
}  // namespace tensorbroker::test
