// The library's own threads, and the name that a client goes by.

#include <sched.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

namespace {

using ThreadsTest = StreamFixture;

// A real-time thread on one core, which never gives that up.
TB_ROLE(PublishWithoutRest) {
  cpu_set_t usual;
  cpu_set_t one;
  sched_getaffinity(0, sizeof(usual), &usual);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  const sched_param priority{.sched_priority = 80};
  if (CPU_COUNT(&usual) < 2 || sched_setaffinity(0, sizeof(one), &one) != 0 ||
      setpriority(PRIO_PROCESS, 0, 5) != 0 || sched_setscheduler(0, SCHED_FIFO, &priority) != 0) {
    return Say("cannot");
  }
  Publisher publisher = Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(8))}));
  Say("publishing");
  const int64_t end = MonotonicNanos() + absl::ToInt64Nanoseconds(kPatience);
  for (uint64_t stamp = 1; MonotonicNanos() < end; ++stamp) PublishStamped(publisher, stamp);
}

TEST_F(ThreadsTest, TheyTakeNeitherThePriorityNorTheCoreOfTheirCreator) {
  SKIP_UNLESS_ROOT();
  Process publisher = Spawn("PublishWithoutRest");
  if (publisher.ReadLine() == "cannot") GTEST_SKIP() << "this needs two cores and SCHED_FIFO";
  for (int join = 0; join < 3; ++join)
    EXPECT_OK(Join({.delivery = Delivery::kLatest}).Receive(kPatience));

  int threads = 0;
  for (const auto& task :
       std::filesystem::directory_iterator(absl::StrCat("/proc/", publisher.pid(), "/task"))) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (!name.starts_with("tb-")) continue;
    const pid_t thread = std::stoi(task.path().filename());
    cpu_set_t cores;
    sched_getaffinity(thread, sizeof(cores), &cores);
    EXPECT_GT(CPU_COUNT(&cores), 1) << name;
    EXPECT_EQ(sched_getscheduler(thread), SCHED_OTHER) << name;
    EXPECT_EQ(getpriority(PRIO_PROCESS, thread), 0) << name;
    ++threads;
  }
  EXPECT_EQ(threads, 2);
}

TEST_F(ThreadsTest, AClientsNameIsInListingsAndErrors) {
  const Client camera = Must(Client::Connect({.name = "caméra avant"}));
  const Publisher publisher = Must(camera.CreateStream("s", {.layout = LayoutOf(Bytes(8))}));
  EXPECT_EQ(daemon_.Streams().streams(0).publisher().name(), "caméra avant");
  EXPECT_ERROR(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(8)), .wait = kAtOnce}),
               kAlreadyExists, "caméra avant");
  EXPECT_ERROR(Client::Connect({.name = std::string(65, 'n')}), kInvalidArgument, "64 bytes");
  EXPECT_ERROR(Client::Connect({.name = "a\nb"}), kInvalidArgument, "");
}

}  // namespace

}  // namespace tensorbroker::test
