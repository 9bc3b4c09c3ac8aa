// The library in a process that has a seccomp filter, or has locked its memory.

#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/integration/stream_fixture.h"
#include "tests/support/seccomp.h"

namespace tensorbroker::test {
namespace {

class SandboxTest : public StreamFixture {
 protected:
  SandboxTest() : StreamFixture({.store_size = 1024}) {}
  void SetUp() override { SKIP_UNLESS_SECCOMP(); }
};

// What `systemd-analyze syscall-filter @resources` lists, and every 64-bit system has.
std::vector<uint32_t> ResourceCalls() {
  return {SYS_ioprio_set,    SYS_mbind,          SYS_migrate_pages,     SYS_move_pages,
          SYS_sched_setattr, SYS_sched_setparam, SYS_sched_setaffinity, SYS_set_mempolicy,
          SYS_setpriority,   SYS_setrlimit,      SYS_sched_setscheduler};
}

// Any user may do this, and undo all but the niceness.
void BecomeUnusual() {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  const sched_param none = {};
  EXPECT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  EXPECT_EQ(sched_setscheduler(0, SCHED_BATCH, &none), 0);
  EXPECT_EQ(setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 1), 0);
}

// Uses buffers, streams and services, and gives the policy of each of the library's threads.
std::vector<int> UseEverything() {
  const Client client = Connect();
  Must(client.Redeem(Must(Must(client.CreateTensor(Bytes(8))).Share())));
  const std::string name = std::to_string(getpid());
  Publisher publisher = Must(client.CreateStream(name, {.layout = LayoutOf(Bytes(64))}));
  Subscriber subscriber = Must(client.Subscribe(name));
  PublishStamped(publisher, 7);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kPatience))), 7);
  const Server server = Must(client.Serve("service" + name));
  Must(Must(client.CreateCaller("service" + name)).Acquire(publisher.layout(), kPatience));

  std::vector<int> policies;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string thread;
    std::ifstream(task.path() / "comm") >> thread;
    if (thread.starts_with("tb-"))
      policies.push_back(sched_getscheduler(std::stoi(task.path().filename())));
  }
  return policies;
}

TB_ROLE(OrdinaryUnderAFilter) {
  ForbidCalls(ResourceCalls(), kKill);
  EXPECT_THAT(UseEverything(), testing::SizeIs(2));
}

TB_ROLE(UnusualUnderMoreAndMoreFilters) {
  BecomeUnusual();
  std::signal(SIGCHLD, [](int) { _exit(3); });
  ForbidCalls({SYS_reboot}, kKill);  // As in a container.
  EXPECT_THAT(UseEverything(), testing::ElementsAre(SCHED_OTHER, SCHED_OTHER));
  ForbidCalls({SYS_setpriority, SYS_sched_setaffinity}, SECCOMP_RET_TRAP);
  EXPECT_THAT(UseEverything(), testing::ElementsAre(SCHED_OTHER, SCHED_OTHER));
  ForbidCalls(ResourceCalls(), kKill);
  EXPECT_THAT(UseEverything(), testing::ElementsAre(SCHED_BATCH, SCHED_BATCH));
  EXPECT_EQ(waitpid(-1, nullptr, __WALL | WNOHANG), -1);  // No child is left.
}

TEST_F(SandboxTest, AFilterThatKillsForResourceCallsKillsNobody) {
  EXPECT_EQ(Spawn("OrdinaryUnderAFilter").Wait(), 0);
}

TEST_F(SandboxTest, ThreadsBecomeOrdinaryAsFarAsTheFiltersAllow) {
  EXPECT_EQ(Spawn("UnusualUnderMoreAndMoreFilters").Wait(), 0);
}

TB_ROLE(ContendWithoutPriorityFutexes) {
  ForbidPriorityFutexes(kFailWithEnosys);
  Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(8)), .loans = 4}));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&publisher] {
      for (int frame = 0; frame < 50'000; ++frame) PublishStamped(publisher, frame);
    });
  }
  threads.clear();
  EXPECT_EQ(PublishStamped(publisher, 0), 200'001);
}

TEST_F(SandboxTest, ThreadsShareAPublisherWithoutPriorityFutexes) {
  EXPECT_EQ(Spawn("ContendWithoutPriorityFutexes").Wait(), 0);
}

TB_ROLE(HoldWithoutPidfds) {
  ForbidCalls({SYS_pidfd_open}, std::stoul(args[0]));
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(8)));
  const pid_t child = fork();
  if (child == 0) {
    Listen();
    _exit(0);
  }
  Say("holding");
  pause();
}

TEST_F(SandboxTest, WithoutPidfdsHoldsOutlastARestartAndEndWithTheirProcessThoughItsChildLives) {
  for (const uint32_t action : {kFailWithEnosys, kFailWithEperm}) {
    Process holder = Spawn("HoldWithoutPidfds", {std::to_string(action)});
    ASSERT_EQ(holder.ReadLine(), "holding");
    daemon_.Kill();
    daemon_.Start();
    EXPECT_EQ(daemon_.Stats().holds(), 1);
    holder.Signal(SIGKILL);
    EXPECT_TRUE(Eventually([&] { return daemon_.Stats().holds() == 0; }));
    EXPECT_GT(daemon_.Stats().lingering_bytes(), 0);  // The child's mapping.
  }
}

TB_ROLE(StartADaemonWithoutPidfds) {
  ForbidCalls({SYS_pidfd_open}, kFailWithEnosys);
  const Process daemon({ProgramPath("tensorbrokerd"), "--runtime-dir", args[0], "--config",
                        "/dev/null", "--exit-with", std::to_string(getpid())},
                       {.death_signal = 0});
  Must(Must(Client::Connect({.runtime_dir = args[0], .timeout = kPatience})).ListNames());
  _exit(0);
}

TEST_F(SandboxTest, WithoutPidfdsAPrivateDaemonEndsWithItsOwner) {
  const std::string directory = daemon_.Scratch("private");
  EXPECT_EQ(Spawn("StartADaemonWithoutPidfds", {directory}).Wait(), 0);
  EXPECT_TRUE(Eventually([&] { return !std::filesystem::exists(directory); }));
}

class LockedMemoryTest : public DaemonTest {
 protected:
  void SetUp() override {
    SKIP_UNLESS_ROOT();
    if (kSanitized) GTEST_SKIP() << "a sanitizer ignores mlockall";
  }
};

int64_t AnonymousKib() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "RssAnon:";) continue;
  int64_t kib = 0;
  status >> kib;
  return kib;
}

TB_ROLE(ConnectWithLockedMemory) {
  ASSERT_EQ(mlockall(MCL_FUTURE), 0);
  const int64_t before = AnonymousKib();
  ASSERT_GT(before, 0);
  const Client client = Connect();
  Must(client.ListNames());
  EXPECT_LT(AnonymousKib() - before, 2048);
}

TEST_F(LockedMemoryTest, AConnectionPinsUnderTwoMebibytes) {
  EXPECT_EQ(Spawn("ConnectWithLockedMemory").Wait(), 0);
}

TB_ROLE(LockLittleMemory) {
  const auto limit = [](rlim_t bytes) {
    const rlimit locked = {bytes, 4 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &locked), 0);
  };
  limit(256 << 10);
  ASSERT_EQ(mlockall(MCL_FUTURE), 0);
  EXPECT_ERROR(Client::Connect(), kResourceExhausted, "RLIMIT_MEMLOCK");
  limit(4 << 20);
  const Client client = Connect();
  EXPECT_ERROR(client.CreateTensor(Bytes(8 << 20)), kResourceExhausted, "RLIMIT_MEMLOCK");
  EXPECT_ERROR(Tensor::CreateLocal(Bytes(8 << 20)), kResourceExhausted, "RLIMIT_MEMLOCK");
  EXPECT_OK(client.CreateTensor(Bytes(8)));
}

TEST_F(LockedMemoryTest, EachErrorNamesTheLimit) {
  rlimit locked = {};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  if (locked.rlim_max < 4 << 20) GTEST_SKIP() << "RLIMIT_MEMLOCK is too low";
  EXPECT_EQ(Spawn("LockLittleMemory", {}, {.uid = 61078}).Wait(), 0);
}

}  // namespace
}  // namespace tensorbroker::test
